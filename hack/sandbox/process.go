// Package sandbox starts real PostgreSQL, Kafka, RabbitMQ, PgBouncer and Valkey servers as child
// processes that can be killed, frozen and restarted, and that end when their parent does.
package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"time"
)

const (
	// startTimeout is generous because a loaded machine starts a JVM slowly.
	startTimeout = 6 * time.Minute
	stopTimeout  = 2 * time.Minute
	probeTimeout = 10 * time.Second
	probeEvery   = 100 * time.Millisecond
)

// Process is a program with its descendants. Set the exported fields, then call Start.
type Process struct {
	Name string
	// Args holds the program's path and its arguments.
	Args []string
	// Env is added to this process's environment.
	Env []string
	Dir string
	// LogFile gathers the output of every run.
	LogFile string
	// Ready, if set, is polled by Start until it returns nil.
	Ready func(context.Context) error
	// StopSignal asks for a clean shutdown. Zero means SIGTERM.
	StopSignal syscall.Signal
	// NotRoot is for programs that refuse to run as root.
	NotRoot bool

	mu      sync.Mutex
	current *run
}

type run struct {
	cmd  *exec.Cmd
	done chan struct{}
	err  error
}

func (r *run) ended() bool {
	select {
	case <-r.done:
		return true
	default:
		return false
	}
}

// Start starts the program and waits until it is ready. If that fails, nothing is left running.
func (p *Process) Start(ctx context.Context) error {
	r, err := p.launch()
	if err != nil {
		return fmt.Errorf("start %s: %w", p.Name, err)
	}
	if p.Ready == nil {
		return nil
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() {
		select {
		case <-r.done:
			cancel(fmt.Errorf("it ended with %s", r.cmd.ProcessState))
		case <-ctx.Done():
		}
	}()
	if err := Await(ctx, p.Ready); err != nil {
		return errors.Join(fmt.Errorf("start %s: %w\nend of %s:\n%s", p.Name, err, p.LogFile, p.LogTail()), p.Kill())
	}
	return nil
}

func (p *Process) launch() (*run, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.current != nil && !p.current.ended() {
		return nil, errors.New("it is running already")
	}
	log, err := os.OpenFile(p.LogFile, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer func() { _ = log.Close() }()
	cmd := exec.Command(p.Args[0], p.Args[1:]...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = p.Dir, append(os.Environ(), p.Env...), log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	if p.NotRoot {
		hideRoot(cmd.SysProcAttr)
	}
	r := &run{cmd: cmd, done: make(chan struct{})}
	started := make(chan error)
	go func() {
		// The death signal comes when the starting thread ends, so that must outlive the child.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		started <- err
		if err == nil {
			r.err = cmd.Wait()
			close(r.done)
		}
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	p.current = r
	return r, nil
}

// hideRoot gives a child of root another user id, in a user namespace of its own. A real change
// of user would lock it out of a tool cache in root's home.
func hideRoot(attr *syscall.SysProcAttr) {
	if os.Geteuid() != 0 {
		return
	}
	const nobody = 65534
	attr.Cloneflags = syscall.CLONE_NEWUSER
	attr.UidMappings = []syscall.SysProcIDMap{{ContainerID: nobody, HostID: 0, Size: 1}}
	attr.GidMappings = []syscall.SysProcIDMap{{ContainerID: nobody, HostID: os.Getegid(), Size: 1}}
}

func (p *Process) latest() *run {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.current
}

// Running reports whether the program has been started and has not ended.
func (p *Process) Running() bool {
	r := p.latest()
	return r != nil && !r.ended()
}

// PID is the process id of the latest run, or 0 before the first.
func (p *Process) PID() int {
	if r := p.latest(); r != nil {
		return r.cmd.Process.Pid
	}
	return 0
}

// Signal sends a signal to the program, and not to its descendants.
func (p *Process) Signal(signal os.Signal) error {
	if !p.Running() {
		return fmt.Errorf("%s is not running", p.Name)
	}
	return p.latest().cmd.Process.Signal(signal)
}

// Wait waits for the program's end and returns what exec.Cmd.Wait does.
func (p *Process) Wait(ctx context.Context) error {
	r := p.latest()
	if r == nil {
		return fmt.Errorf("%s was never started", p.Name)
	}
	select {
	case <-r.done:
		return r.err
	case <-ctx.Done():
		return fmt.Errorf("wait for %s: %w", p.Name, ctx.Err())
	}
}

// Kill crashes the program and its descendants, and returns when they are gone.
func (p *Process) Kill() error {
	r := p.latest()
	if r == nil || r.ended() {
		return nil
	}
	if err := killTree(r.cmd.Process.Pid); err != nil {
		return fmt.Errorf("kill %s: %w", p.Name, err)
	}
	<-r.done
	return nil
}

// Stop asks the program to shut down and waits for that. One that does not is killed, with an error.
func (p *Process) Stop() error {
	if !p.Running() {
		return nil
	}
	signal := p.StopSignal
	if signal == 0 {
		signal = syscall.SIGTERM
	}
	r := p.latest()
	if err := errors.Join(p.Signal(signal), p.Thaw()); err != nil && !r.ended() {
		return err
	}
	select {
	case <-r.done:
		return nil
	case <-time.After(stopTimeout):
		return errors.Join(fmt.Errorf("%s did not stop within %s", p.Name, stopTimeout), p.Kill())
	}
}

// Restart kills the program if it runs, starts it on the same data and ports, and waits until it
// is ready. Call Stop first for a clean restart.
func (p *Process) Restart(ctx context.Context) error {
	if err := p.Kill(); err != nil {
		return err
	}
	return p.Start(ctx)
}

// Freeze suspends the program and its descendants. Their connections stay open and go silent.
func (p *Process) Freeze() error { return p.signalAll(syscall.SIGSTOP) }

// Thaw undoes Freeze.
func (p *Process) Thaw() error { return p.signalAll(syscall.SIGCONT) }

func (p *Process) signalAll(signal syscall.Signal) error {
	if !p.Running() {
		return fmt.Errorf("%s is not running", p.Name)
	}
	_, err := signalTree(p.PID(), signal)
	return err
}

// Log returns all that the program has printed.
func (p *Process) Log() string {
	text, err := os.ReadFile(p.LogFile)
	if err != nil {
		return err.Error()
	}
	return string(text)
}

// LogTail returns the last lines of Log.
func (p *Process) LogTail() string { return Tail(p.Log(), 40) }

// Tail returns the last n lines of a text.
func Tail(text string, n int) string {
	lines := strings.Split(strings.TrimSpace(text), "\n")
	return strings.Join(lines[max(0, len(lines)-n):], "\n")
}

// Await polls a probe until it returns nil, for some minutes at most.
func Await(ctx context.Context, probe func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	for pause := probeEvery / 4; ; pause = min(pause+probeEvery/4, 3*probeEvery) {
		attempt, cancel := context.WithTimeout(ctx, probeTimeout)
		err := probe(attempt)
		cancel()
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%w; last seen: %w", context.Cause(ctx), err)
		case <-time.After(pause):
		}
	}
}

// Group is the processes of one server or cluster.
type Group []*Process

// Kill kills every process.
func (g Group) Kill() error {
	var errs []error
	for _, p := range g {
		errs = append(errs, p.Kill())
	}
	return errors.Join(errs...)
}
