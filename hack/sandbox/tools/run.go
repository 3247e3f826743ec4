package tools

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"

	"golang.org/x/sys/unix"
)

// HostNetworkEnv names the variable that holds the path of the network namespace from which the
// sandbox was started. The sandbox's own has no route out.
const HostNetworkEnv = "WAYBILL_HOST_NETNS"

// Run runs a command and puts its output into the error if it fails.
func Run(cmd *exec.Cmd) error {
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", filepath.Base(cmd.Path), err, bytes.TrimSpace(out))
	}
	return nil
}

// Download is Run for a command that reaches a package registry, and works inside the sandbox too.
func Download(cmd *exec.Cmd) error {
	host := os.Getenv(HostNetworkEnv)
	if host == "" {
		return Run(cmd)
	}
	result := make(chan error)
	go func() {
		if err := EnterNetwork(host); err != nil {
			result <- err
			return
		}
		result <- Run(cmd)
	}()
	return <-result
}

// EnterNetwork moves the calling goroutine, and the processes that it starts, into a network
// namespace. The goroutine keeps its thread, which ends with it.
func EnterNetwork(path string) error {
	namespace, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = namespace.Close() }()
	runtime.LockOSThread()
	if err := unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET); err != nil {
		return fmt.Errorf("enter the network namespace %s: %w", path, err)
	}
	return nil
}
