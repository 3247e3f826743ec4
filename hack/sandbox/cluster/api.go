package cluster

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"

	"github.com/waybill-operator/waybill/hack/sandbox"
)

// call makes one request as the administrator. Plain HTTP keeps client-go out of the sandbox's
// build, which everything else waits for.
func (c *ControlPlane) call(ctx context.Context, method, path string, in, out any) error {
	var body bytes.Buffer
	if in != nil {
		if err := json.NewEncoder(&body).Encode(in); err != nil {
			return err
		}
	}
	request, err := http.NewRequestWithContext(ctx, method, c.Server+path, &body)
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+c.token)
	request.Header.Set("Content-Type", "application/json")
	if method == http.MethodPatch {
		request.Header.Set("Content-Type", "application/merge-patch+json")
	}
	response, err := c.client.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	text, err := io.ReadAll(response.Body)
	switch {
	case err != nil:
		return err
	case response.StatusCode >= http.StatusMultipleChoices:
		return fmt.Errorf("%s %s: %s: %s", method, path, response.Status, text)
	case out == nil:
		return nil
	}
	return json.Unmarshal(text, out)
}

func objectPath(namespace, resource, name string) string {
	return "/api/v1/namespaces/" + url.PathEscape(namespace) + "/" + resource + "/" + url.PathEscape(name)
}

func (c *ControlPlane) get(ctx context.Context, namespace, resource, name string, out any) error {
	return c.call(ctx, http.MethodGet, objectPath(namespace, resource, name), nil, out)
}

func (c *ControlPlane) ready(ctx context.Context) error {
	if err := c.call(ctx, http.MethodGet, "/readyz", nil, nil); err != nil {
		return err
	}
	return c.call(ctx, http.MethodGet, "/api/v1/namespaces/default", nil, nil)
}

type condition struct {
	Type   string `json:"type"`
	Status string `json:"status"`
}

func (c *ControlPlane) awaitNode(ctx context.Context) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	return sandbox.Await(ctx, func(ctx context.Context) error {
		for _, p := range c.Processes {
			if !p.Running() {
				cancel(fmt.Errorf("%s has ended:\n%s", p.Name, p.LogTail()))
			}
		}
		var node struct {
			Status struct{ Conditions []condition }
		}
		if err := c.call(ctx, http.MethodGet, "/api/v1/nodes/"+NodeIP, nil, &node); err != nil {
			return err
		}
		if !slices.Contains(node.Status.Conditions, condition{"Ready", "True"}) {
			return errors.New("the node is not ready")
		}
		return nil
	})
}
