package stack

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/waybill-operator/waybill/hack/image"
	"github.com/waybill-operator/waybill/hack/sandbox"
	"github.com/waybill-operator/waybill/hack/sandbox/cluster"
	"github.com/waybill-operator/waybill/hack/sandbox/tools"
)

// Status waits until the sandbox has started, and describes it.
func (s *Sandbox) Status(ctx context.Context) (Status, error) {
	var status Status
	err := s.call(ctx, http.MethodGet, "/status", nil, &status)
	return status, err
}

// Do acts on one server, such as postgres, kafka-2 or rabbitmq-3.
func (s *Sandbox) Do(ctx context.Context, action Action, server string) error {
	return s.call(ctx, http.MethodPost, "/server", serverRequest{Name: server, Action: action}, nil)
}

// StartKubernetes starts the cluster unless it runs already.
func (s *Sandbox) StartKubernetes(ctx context.Context) error {
	if err := Fetch(ctx, Options{Kubernetes: true}.Tools()...); err != nil {
		return err
	}
	return s.call(ctx, http.MethodPost, "/kubernetes", nil, nil)
}

// Load makes an image known to the cluster.
func (s *Sandbox) Load(ctx context.Context, spec image.Spec) error {
	return s.call(ctx, http.MethodPost, "/image", spec, nil)
}

// Import makes the image in an archive known to the cluster.
func (s *Sandbox) Import(ctx context.Context, archive string) error {
	archive, err := filepath.Abs(archive)
	if err != nil {
		return err
	}
	return s.call(ctx, http.MethodPost, "/image-archive", archive, nil)
}

// KillPod crashes a pod's program, which then starts again.
func (s *Sandbox) KillPod(ctx context.Context, namespace, name string) error {
	return s.call(ctx, http.MethodPost, "/kill-pod/"+namespace+"/"+name, nil, nil)
}

// PodLog returns what a pod has printed. Unlike `kubectl logs`, it works without root too.
func (s *Sandbox) PodLog(namespace, name string) (string, error) {
	return cluster.PodLog(s.kubernetesDir(), namespace, name)
}

// Diagnose prints the pods, the end of each one's log, and the state of Waybill's resources.
func (s *Sandbox) Diagnose(ctx context.Context, out io.Writer) {
	// What cannot be read is left out, because this explains a failure that has been reported already.
	pods, _ := s.Kubectl(ctx, "get", "pods", "--all-namespaces")
	for line := range strings.Lines(pods) {
		fields := strings.Fields(line)
		log, _ := s.PodLog(fields[0], fields[1])
		_, _ = fmt.Fprintf(out, "%s%s\n\n", line, sandbox.Tail(log, 25))
	}
	resources, _ := s.Kubectl(ctx, "get", "waybill", "--all-namespaces", "--output=go-template="+conditionsPage)
	_, _ = fmt.Fprintln(out, resources)
}

const conditionsPage = `{{range .items}}{{.kind}} {{.metadata.namespace}}/{{.metadata.name}}
{{range .status.conditions}}  {{.type}}={{.status}} {{.reason}}: {{.message}}
{{end}}{{range .status.warnings}}  Warning: {{.}}
{{end}}{{end}}`

// Enter puts the sandbox's addresses and programs into this process's environment, and moves the
// calling goroutine into the sandbox's network. Processes that it starts then reach the servers.
func (s *Sandbox) Enter(ctx context.Context) error {
	status, err := s.Status(ctx)
	if err != nil {
		return err
	}
	path, err := programPath(ctx)
	if err != nil {
		return err
	}
	env := slices.Concat(status.Endpoints.Env(), cluster.Env(s.kubernetesDir()), []string{DirEnv + "=" + s.Dir, "PATH=" + path})
	if status.Isolated {
		pid, err := s.supervisorPID(ctx)
		if err != nil {
			return err
		}
		if err := tools.EnterNetwork(fmt.Sprintf("/proc/%d/ns/net", pid)); err != nil {
			return err
		}
		env = append(env, fmt.Sprintf("%s=/proc/%d/fd/%d", tools.HostNetworkEnv, pid, hostNetworkFD))
		for _, name := range []string{"no_proxy", "NO_PROXY"} {
			env = append(env, name+"="+strings.TrimPrefix(os.Getenv(name)+","+status.Host, ","))
		}
	}
	for _, pair := range env {
		name, value, _ := strings.Cut(pair, "=")
		if err := os.Setenv(name, value); err != nil {
			return err
		}
	}
	return nil
}

// programPath returns a PATH that leads first to the checkout's programs, kubectl, Helm and psql.
func programPath(ctx context.Context) (string, error) {
	// Links keep the tools' other programs, such as their openssl, from hiding the machine's.
	links := tools.Tool{Name: "path-" + tools.Kubernetes.Name + "-" + tools.PostgreSQL.Name, Fill: func(ctx context.Context, dir string) error {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
		for _, name := range []string{"kubectl", "helm", "psql"} {
			program, err := tools.ByProgram[name].Program(ctx, name)
			if err != nil {
				return err
			}
			if err := os.Symlink(program, filepath.Join(dir, name)); err != nil {
				return err
			}
		}
		return nil
	}}
	dir, err := links.Install(ctx)
	if err != nil {
		return "", err
	}
	path := dir + ":" + os.Getenv("PATH")
	if root, err := sandbox.RepoRoot(); err == nil {
		path = filepath.Join(root, "bin") + ":" + path
	}
	return path, nil
}

// supervisorPID asks the kernel, because the supervisor knows only its id inside its namespace.
func (s *Sandbox) supervisorPID(ctx context.Context) (int32, error) {
	conn, err := s.dial(ctx)
	if err != nil {
		return 0, err
	}
	defer func() { _ = conn.Close() }()
	file, err := conn.(*net.UnixConn).File()
	if err != nil {
		return 0, err
	}
	defer func() { _ = file.Close() }()
	peer, err := unix.GetsockoptUcred(int(file.Fd()), unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return 0, err
	}
	return peer.Pid, nil
}

func (s *Sandbox) dial(ctx context.Context) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", s.socket())
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ECONNREFUSED) {
		return nil, fmt.Errorf("no sandbox is running in %s; start one with `make sandbox-up`", s.Dir)
	}
	return conn, err
}

func (s *Sandbox) call(ctx context.Context, method, path string, in, out any) error {
	body, err := json.Marshal(in)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, method, "http://sandbox"+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	transport := &http.Transport{
		DisableKeepAlives: true,
		DialContext:       func(ctx context.Context, _, _ string) (net.Conn, error) { return s.dial(ctx) },
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	text, err := io.ReadAll(response.Body)
	switch {
	case err != nil:
		return err
	case response.StatusCode != http.StatusOK:
		return errors.New(strings.TrimSpace(string(text)))
	case out == nil:
		return nil
	}
	return json.Unmarshal(text, out)
}

func pause(ctx context.Context) error {
	select {
	case <-time.After(100 * time.Millisecond):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
