package cluster

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/waybill-operator/waybill/hack/sandbox"
	"github.com/waybill-operator/waybill/hack/sandbox/tools"
)

// Namespaces are the clone flags of the process tree in which Isolate is called.
const Namespaces = unix.CLONE_NEWNET | unix.CLONE_NEWNS | unix.CLONE_NEWPID

// The kubelet and containerd write to these whatever their settings say.
var fixedFolders = []string{"/run", "/var/lib/kubelet", "/var/lib/cni", "/var/log/containers"}

// The kubelet changes these host-wide settings unless they hold the values that it wants.
var kubeletSysctls = map[string]string{
	"vm/overcommit_memory": "1", "vm/panic_on_oom": "0", "kernel/panic": "10", "kernel/panic_on_oops": "1",
	"kernel/keys/root_maxkeys": "1000000", "kernel/keys/root_maxbytes": "25000000",
}

// Isolate prepares fresh Namespaces for a node, so that the host's network, mounts and kernel
// settings stay as they are.
func Isolate(ctx context.Context) error {
	if os.Getppid() != 1 || sameAsHost() {
		return errors.New("refusing to set up a node outside the sandbox's own namespaces")
	}
	if err := isolateMounts(); err != nil {
		return fmt.Errorf("set up the sandbox's mounts: %w", err)
	}
	ip, err := tools.Prerequisite("ip")
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, ip, "-batch", "-")
	// With no address of its own, the bridge's would change as pods come and go. With no default
	// route, a call to the outside fails at once.
	cmd.Stdin = strings.NewReader(fmt.Sprintf(`link set lo up
link add %[1]s address 02:00:0a:f4:00:01 type bridge
address add %[2]s/24 dev %[1]s
link set %[1]s up
route add %[3]s dev %[1]s
`, bridge, NodeIP, serviceRange))
	return tools.Run(cmd)
}

// sameAsHost reports whether /proc knows this process by the id that it has itself. In a fresh
// process namespace it does not, until /proc is mounted anew.
func sameAsHost() bool {
	self, err := os.Readlink("/proc/self")
	return err != nil || self == fmt.Sprint(os.Getpid())
}

func isolateMounts() error {
	// First cut the tie to the host's mounts; the kubelet then wants them shared with its pods.
	for _, propagation := range []uintptr{unix.MS_PRIVATE, unix.MS_SHARED} {
		if err := unix.Mount("", "/", "", unix.MS_REC|propagation, ""); err != nil {
			return err
		}
	}
	if err := unix.Mount("proc", "/proc", "proc", 0, ""); err != nil {
		return err
	}
	for _, dir := range fixedFolders {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
		if err := unix.Mount("tmpfs", dir, "tmpfs", 0, "mode=0755"); err != nil {
			return err
		}
	}
	for name, value := range kubeletSysctls {
		standIn := "/run/" + filepath.Base(name)
		if err := os.WriteFile(standIn, []byte(value+"\n"), 0o644); err != nil {
			return err
		}
		if err := unix.Mount(standIn, "/proc/sys/"+name, "", unix.MS_BIND, ""); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// Cgroup names the control group of one node's pods. Two kubelets that shared one would remove
// each other's.
type Cgroup string

const cgroupMount = "/sys/fs/cgroup"

// dirs returns the group's folder in each hierarchy: one under cgroup v2, several under v1.
func (g Cgroup) dirs() ([]string, error) {
	if _, err := os.Stat(filepath.Join(cgroupMount, "cgroup.controllers")); err == nil {
		return []string{filepath.Join(cgroupMount, string(g))}, nil
	}
	hierarchies, err := os.ReadDir(cgroupMount)
	var dirs []string
	for _, hierarchy := range hierarchies {
		if hierarchy.IsDir() {
			dirs = append(dirs, filepath.Join(cgroupMount, hierarchy.Name(), string(g)))
		}
	}
	return dirs, err
}

func (g Cgroup) create() error {
	dirs, err := g.dirs()
	for _, dir := range dirs {
		err = errors.Join(err, os.MkdirAll(dir, 0o755))
	}
	return err
}

// Remove removes the group and those below it, as soon as their processes are gone.
func (g Cgroup) Remove(ctx context.Context) error {
	dirs, err := g.dirs()
	if err != nil {
		return err
	}
	return sandbox.Await(ctx, func(context.Context) error {
		var groups []string
		for _, dir := range dirs {
			// A group that is not there needs no removing, so errors can pass.
			_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
				if err == nil && entry.IsDir() {
					groups = append(groups, path)
				}
				return nil
			})
		}
		for _, group := range slices.Backward(groups) {
			if err := os.Remove(group); err != nil {
				return err
			}
		}
		return nil
	})
}
