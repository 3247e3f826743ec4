package cluster

import (
	"context"
	"fmt"
	"log"
	"math/rand/v2"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/waybill-operator/waybill/hack/image"
	"github.com/waybill-operator/waybill/hack/sandbox"
)

const hostPodsEvery = 500 * time.Millisecond

// HostPods stands in for a node where there is no root. It runs the first container of each pod
// as a host process on a loopback address of its own, and reports its status as a kubelet would.
type HostPods struct {
	plane     *ControlPlane
	namespace string
	workers   sync.WaitGroup

	mu     sync.Mutex
	images map[string]image.Spec
	// pods is keyed by UID.
	pods   map[string]*hostPod
	lastIP netip.Addr
}

// StartHostPods runs the pods of one namespace, or of all if that is empty, until ctx ends.
func (c *ControlPlane) StartHostPods(ctx context.Context, namespace string) *HostPods {
	h := &HostPods{
		plane: c, namespace: namespace, images: map[string]image.Spec{}, pods: map[string]*hostPod{},
		// A random start keeps the pods of two sandboxes apart.
		lastIP: netip.AddrFrom4([4]byte{127, byte(1 + rand.IntN(250)), byte(rand.IntN(256)), 0}),
	}
	h.workers.Go(func() {
		every(ctx, func() {
			if err := h.sync(ctx); err != nil && ctx.Err() == nil {
				log.Printf("list pods: %v", err)
			}
		})
	})
	return h
}

// Wait returns once the context has ended and every process has stopped.
func (h *HostPods) Wait() { h.workers.Wait() }

// Processes returns the process of each present pod.
func (h *HostPods) Processes() sandbox.Group {
	h.mu.Lock()
	defer h.mu.Unlock()
	var group sandbox.Group
	for _, p := range h.pods {
		group = append(group, p.process)
	}
	return group
}

func every(ctx context.Context, do func()) {
	for ctx.Err() == nil {
		do()
		select {
		case <-time.After(hostPodsEvery):
		case <-ctx.Done():
		}
	}
}

// Load tells which host files stand for those of an image.
func (h *HostPods) Load(_ context.Context, spec image.Spec) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, tag := range spec.Tags {
		h.images[tag] = spec
	}
	return nil
}

// Import unpacks the image in an archive, for pods to run from.
func (h *HostPods) Import(ctx context.Context, archive string) error {
	dir, err := os.MkdirTemp(h.plane.dir, "image")
	if err != nil {
		return err
	}
	spec, err := image.Unpack(archive, dir)
	if err != nil {
		return err
	}
	return h.Load(ctx, spec)
}

// KillPod crashes a pod's process, which then starts again.
func (h *HostPods) KillPod(_ context.Context, namespace, name string) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, p := range h.pods {
		if p.Metadata.Namespace == namespace && p.Metadata.Name == name && p.process.Running() {
			return p.process.Kill()
		}
	}
	return fmt.Errorf("pod %s/%s is not running", namespace, name)
}

func (h *HostPods) sync(ctx context.Context) error {
	var list struct{ Items []pod }
	path := "/api/v1/pods"
	if h.namespace != "" {
		path = "/api/v1/namespaces/" + h.namespace + "/pods"
	}
	if err := h.plane.call(ctx, http.MethodGet, path, nil, &list); err != nil {
		return err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	present := map[string]*hostPod{}
	for _, item := range list.Items {
		uid := item.Metadata.UID
		if present[uid] = h.pods[uid]; present[uid] == nil {
			h.lastIP = h.lastIP.Next()
			dir := filepath.Join(h.plane.dir, podLogs, item.Metadata.Namespace+"_"+item.Metadata.Name+"_"+uid)
			present[uid] = startHostPod(ctx, h, item, h.lastIP.String(), dir)
		}
	}
	// A pod that is bound to no node is deleted at once, with no grace period to watch for.
	for uid, p := range h.pods {
		if present[uid] == nil {
			p.stop()
		}
	}
	h.pods = present
	return nil
}

// program returns the host file that stands for a path in an image.
func (h *HostPods) program(imageName, path string) (string, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if file := h.images[imageName].Files[path]; file != "" {
		return file, nil
	}
	return "", fmt.Errorf("no image %s with %s has been loaded into the sandbox", imageName, path)
}

// serviceIP returns the address of a Service's oldest pod, whose port must equal the Service's.
func (h *HostPods) serviceIP(ctx context.Context, namespace, name string) (string, error) {
	var service struct {
		Spec struct{ Selector map[string]string }
	}
	if err := h.plane.get(ctx, namespace, "services", name, &service); err != nil {
		return "", err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	var oldest *hostPod
	for _, p := range h.pods {
		selected := p.Metadata.Namespace == namespace
		for key, value := range service.Spec.Selector {
			selected = selected && p.Metadata.Labels[key] == value
		}
		if selected && (oldest == nil || p.created.Before(oldest.created)) {
			oldest = p
		}
	}
	if oldest == nil {
		return "", fmt.Errorf("Service %s/%s has no pod", namespace, name)
	}
	return oldest.ip, nil
}
