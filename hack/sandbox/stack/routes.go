package stack

import (
	"encoding/json"
	"fmt"
	"net/http"

	"github.com/waybill-operator/waybill/hack/image"
)

// Action is something done to one server.
type Action string

// These match the methods of sandbox.Process.
const (
	Kill    Action = "kill"
	Stop    Action = "stop"
	Freeze  Action = "freeze"
	Thaw    Action = "thaw"
	Restart Action = "restart"
)

type serverRequest struct {
	Name   string
	Action Action
}

func (sv *supervisor) routes(stop func()) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /stop", func(http.ResponseWriter, *http.Request) { stop() })
	handle := func(pattern string, handler func(*http.Request) (any, error)) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			<-sv.started
			if result, err := handler(r); err != nil {
				http.Error(w, err.Error(), http.StatusInternalServerError)
			} else {
				_ = json.NewEncoder(w).Encode(result)
			}
		})
	}
	handle("GET /status", func(*http.Request) (any, error) {
		status := sv.status
		for _, p := range sv.servers {
			status.Servers = append(status.Servers, Server{Name: p.Name, Running: p.Running()})
		}
		return status, nil
	})
	handle("POST /server", func(r *http.Request) (any, error) { return nil, sv.act(r) })
	// These start the cluster first.
	withPods := func(pattern string, handler func(*http.Request, podRunner) error) {
		handle(pattern, func(r *http.Request) (any, error) {
			runner, err := sv.kubernetes()
			if err != nil {
				return nil, err
			}
			return nil, handler(r, runner)
		})
	}
	withPods("POST /kubernetes", func(*http.Request, podRunner) error { return nil })
	withPods("POST /image", func(r *http.Request, runner podRunner) error {
		var spec image.Spec
		if err := json.NewDecoder(r.Body).Decode(&spec); err != nil {
			return err
		}
		return runner.Load(r.Context(), spec)
	})
	withPods("POST /image-archive", func(r *http.Request, runner podRunner) error {
		var archive string
		if err := json.NewDecoder(r.Body).Decode(&archive); err != nil {
			return err
		}
		return runner.Import(r.Context(), archive)
	})
	withPods("POST /kill-pod/{namespace}/{name}", func(r *http.Request, runner podRunner) error {
		return runner.KillPod(r.Context(), r.PathValue("namespace"), r.PathValue("name"))
	})
	return mux
}

func (sv *supervisor) act(r *http.Request) error {
	var request serverRequest
	if err := json.NewDecoder(r.Body).Decode(&request); err != nil {
		return err
	}
	var names []string
	for _, p := range sv.servers {
		if p.Name != request.Name {
			names = append(names, p.Name)
			continue
		}
		switch request.Action {
		case Kill:
			return p.Kill()
		case Stop:
			return p.Stop()
		case Freeze:
			return p.Freeze()
		case Thaw:
			return p.Thaw()
		case Restart:
			return p.Restart(r.Context())
		default:
			return fmt.Errorf("%q is none of kill, stop, freeze, thaw and restart", request.Action)
		}
	}
	return fmt.Errorf("there is no server %q, only %v", request.Name, names)
}
