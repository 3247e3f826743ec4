package stack

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/waybill-operator/waybill/hack/sandbox/cluster"
	"github.com/waybill-operator/waybill/hack/sandbox/tools"
)

// readyLine ends the supervisor's progress report.
const readyLine = "ready"

// ErrRunning says that the sandbox is up already.
var ErrRunning = errors.New("the sandbox is running already")

// Tools lists what a sandbox with these options needs.
func (o Options) Tools() []tools.Tool {
	needed := []tools.Tool{tools.Kafka, tools.PostgreSQL, tools.RabbitMQ42, tools.Kubernetes}
	if o.Kubernetes && isRoot() {
		needed = append(needed, cluster.NodeTools...)
	}
	return needed
}

// Fetch installs tools side by side.
func Fetch(ctx context.Context, needed ...tools.Tool) error {
	installs, ctx := errgroup.WithContext(ctx)
	for _, tool := range needed {
		installs.Go(func() error {
			_, err := tool.Install(ctx)
			return err
		})
	}
	return installs.Wait()
}

// Up starts the sandbox and returns when it is ready. If detach is false, it ends with this
// process at the latest. On an error, or if ctx ends first, nothing is left running. The program
// that calls Up must call Serve when it is run with the argument `serve`.
func (s *Sandbox) Up(ctx context.Context, options Options, detach bool, progress io.Writer) error {
	if options.Nodes != 1 && options.Nodes != 3 {
		return fmt.Errorf("a broker can have 1 or 3 nodes, not %d", options.Nodes)
	}
	if len(s.socket()) >= len(unix.RawSockaddrUnix{}.Path) {
		return fmt.Errorf("the path %s is too long for a socket; set %s to a shorter one", s.socket(), DirEnv)
	}
	lock, err := s.tryLock()
	if err != nil {
		return err
	}
	defer func() { _ = lock.Close() }()
	if err := Fetch(ctx, options.Tools()...); err != nil {
		return err
	}
	if err := s.wipe(ctx); err != nil {
		return err
	}
	report, reportWriter, err := os.Pipe()
	if err != nil {
		return err
	}
	defer func() { _ = report.Close() }()
	supervisor, ended, err := s.spawn(options, detach, reportWriter, lock)
	if err := errors.Join(err, reportWriter.Close()); err != nil {
		return err
	}
	// Every server dies with the supervisor.
	defer context.AfterFunc(ctx, func() { _ = supervisor.Kill() })()
	for lines := bufio.NewScanner(report); lines.Scan(); {
		if lines.Text() == readyLine {
			return nil
		}
		_, _ = fmt.Fprintln(progress, lines.Text())
	}
	<-ended
	if ctx.Err() != nil {
		return errors.Join(ctx.Err(), s.wipe(context.WithoutCancel(ctx)))
	}
	return fmt.Errorf("the sandbox did not start; its logs are in %s", s.stateDir())
}

// tryLock takes the lock that a running supervisor holds.
func (s *Sandbox) tryLock() (*os.File, error) {
	if err := os.MkdirAll(s.Dir, 0o700); err != nil {
		return nil, err
	}
	lock, err := os.OpenFile(s.lockFile(), os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		_ = lock.Close()
		if errors.Is(err, unix.EWOULDBLOCK) {
			return nil, ErrRunning
		}
		return nil, err
	}
	return lock, nil
}

func (s *Sandbox) spawn(options Options, detach bool, report, lock *os.File) (*os.Process, <-chan struct{}, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, nil, err
	}
	encoded, err := json.Marshal(options)
	if err != nil {
		return nil, nil, err
	}
	hostNetwork, err := os.Open("/proc/self/ns/net")
	if err != nil {
		return nil, nil, err
	}
	defer func() { _ = hostNetwork.Close() }()
	if err := os.MkdirAll(s.stateDir(), 0o700); err != nil {
		return nil, nil, err
	}
	log, err := os.Create(filepath.Join(s.stateDir(), "supervisor.log"))
	if err != nil {
		return nil, nil, err
	}
	defer func() { _ = log.Close() }()

	cmd := exec.Command(self, "serve", string(encoded))
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if isRoot() {
		// The first process of a namespace must reap orphans, which a shell does while it waits.
		cmd.Path, cmd.Args = "/bin/sh", append([]string{"sh", "-c", `"$@"; exit`, "waybill-sandbox"}, cmd.Args...)
		cmd.SysProcAttr.Cloneflags = cluster.Namespaces
	}
	if !detach {
		cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
	}
	cmd.Dir, cmd.Env = s.Dir, append(os.Environ(), DirEnv+"="+s.Dir)
	cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = log, log, []*os.File{report, lock, hostNetwork}

	started, ended := make(chan error), make(chan struct{})
	go func() {
		// The death signal comes when the starting thread ends.
		runtime.LockOSThread()
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait()
			close(ended)
		}
	}()
	err = <-started
	if errors.Is(err, unix.EPERM) {
		err = fmt.Errorf("%w: root needs CAP_SYS_ADMIN to make the sandbox's namespaces; use a privileged container, or run as an ordinary user", err)
	}
	return cmd.Process, ended, err
}

// Down stops the sandbox, if it runs, and removes its data.
func (s *Sandbox) Down(ctx context.Context) error {
	for {
		lock, err := s.tryLock()
		if err == nil {
			return errors.Join(s.wipe(ctx), lock.Close())
		}
		if !errors.Is(err, ErrRunning) {
			return err
		}
		// The lock tells whether this worked: a supervisor that is ending may not answer.
		_ = s.call(ctx, http.MethodPost, "/stop", nil, nil)
		if err := pause(ctx); err != nil {
			return err
		}
	}
}

func (s *Sandbox) wipe(ctx context.Context) error {
	if isRoot() {
		if err := s.cgroup().Remove(ctx); err != nil {
			return err
		}
	}
	// Killed servers can go on writing for a moment.
	var err error
	for range 50 {
		if err = errors.Join(os.RemoveAll(s.stateDir()), os.RemoveAll(s.socket())); err == nil || pause(ctx) != nil {
			break
		}
	}
	return err
}
