// Package relayproc runs the relay's program from a config, for tests and benchmarks that watch it from outside.
package relayproc

import (
	"context"
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"

	"github.com/waybill-operator/waybill/hack/sandbox"
	"github.com/waybill-operator/waybill/internal/relayspec"
)

// Relay is one replica.
type Relay struct {
	*sandbox.Process
	addr string
}

// Start starts the program in dir, with extra flags, and does not wait for it.
func Start(ctx context.Context, program, dir string, config relayspec.Config, flags ...string) (*Relay, error) {
	ports, err := sandbox.FreePorts(1)
	if err != nil {
		return nil, err
	}
	r := &Relay{addr: sandbox.Addr(sandbox.Loopback, ports[0])}
	r.Process = &sandbox.Process{
		Name: "relay", Dir: dir, LogFile: filepath.Join(dir, "log"),
		Args: append([]string{program, "--config", "config.json", "--listen", r.addr}, flags...),
	}
	if err := r.Configure(config); err != nil {
		return nil, err
	}
	return r, r.Start(ctx)
}

// Configure replaces the config file in one step, as the kubelet does. It fills in the version.
func (r *Relay) Configure(config relayspec.Config) error {
	config.Version = relayspec.Version
	text, err := json.Marshal(config)
	if err != nil {
		return err
	}
	if err := sandbox.WriteFiles(r.Dir, map[string]string{"next.json": string(text)}); err != nil {
		return err
	}
	return os.Rename(filepath.Join(r.Dir, "next.json"), filepath.Join(r.Dir, "config.json"))
}

// Status asks the relay what it is doing.
func (r *Relay) Status(ctx context.Context) (status relayspec.Status, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+r.addr+relayspec.StatusPath, nil)
	if err != nil {
		return status, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return status, err
	}
	defer func() { _ = response.Body.Close() }()
	err = json.NewDecoder(response.Body).Decode(&status)
	return status, err
}
