package sandbox

import (
	"context"
	"os"
	"path/filepath"
	"strconv"

	"github.com/waybill-operator/waybill/hack/sandbox/tools"
)

// Valkey is a running server. Unless told otherwise it saves nothing, so a restart empties it.
type Valkey struct {
	*Process
	Addr string
}

// StartValkey starts a server on loopback, with extra command-line arguments.
func StartValkey(ctx context.Context, dir string, args ...string) (*Valkey, error) {
	program, err := tools.Valkey.Program(ctx, "valkey-server")
	if err != nil {
		return nil, err
	}
	ports, err := FreePorts(1)
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	addr := Addr(Loopback, ports[0])
	v := &Valkey{Addr: addr, Process: &Process{
		Name: "valkey", Args: append([]string{program, "--bind", Loopback, "--port", strconv.Itoa(ports[0]), "--save", ""}, args...),
		Dir: dir, LogFile: filepath.Join(dir, "log"), Ready: Listening(addr),
	}}
	return v, v.Start(ctx)
}
