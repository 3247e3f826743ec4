package observe

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"

	corev1 "k8s.io/api/core/v1"

	"github.com/waybill-operator/waybill/internal/relayspec"
)

const maxRelayStatus = 256 << 10

// podClient goes straight to the pod and nowhere else: no proxy, and no redirect.
var podClient = &http.Client{
	Transport:     &http.Transport{DisableKeepAlives: true},
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

// RelayStatus asks a relay pod, on its port of the given name, how it is doing.
func RelayStatus(ctx context.Context, pod *corev1.Pod, portName string) (*relayspec.Status, error) {
	port := relayspec.Port
	for _, container := range pod.Spec.Containers {
		for _, declared := range container.Ports {
			if declared.Name == portName {
				port = int(declared.ContainerPort)
			}
		}
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+net.JoinHostPort(pod.Status.PodIP, strconv.Itoa(port))+relayspec.StatusPath, nil)
	if err != nil {
		return nil, err
	}
	response, err := podClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("pod %s answered %d", pod.Name, response.StatusCode)
	}
	var status relayspec.Status
	if err := json.NewDecoder(io.LimitReader(response.Body, maxRelayStatus)).Decode(&status); err != nil {
		return nil, fmt.Errorf("read the status of pod %s: %w", pod.Name, err)
	}
	return &status, nil
}
