// Package stack runs the whole sandbox: PostgreSQL, Kafka, RabbitMQ and Kubernetes under one
// supervisor, which other processes steer through a socket in the sandbox's folder.
//
// As root the supervisor lives in network, mount and process namespaces of its own, and pods
// really run. Otherwise all listens on loopback, and pods' programs run as host processes.
package stack

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"

	"github.com/waybill-operator/waybill/hack/sandbox"
	"github.com/waybill-operator/waybill/hack/sandbox/cluster"
	"github.com/waybill-operator/waybill/hack/sandbox/tools"
)

// DirEnv names the variable that chooses a sandbox by its folder, so that several can run side by side.
const DirEnv = "WAYBILL_SANDBOX"

// The supervisor's inherited files.
const (
	progressFD = 3 + iota
	lockFD
	hostNetworkFD
)

// Sandbox is a handle on a sandbox, running or not.
type Sandbox struct {
	// Dir holds the control socket, and under waybill-state/ all data and logs.
	Dir string
}

// Options says what a sandbox starts.
type Options struct {
	// Nodes is the size of each broker's cluster.
	Nodes int
	// FullSpeed tunes the servers for benchmarks instead of for a small footprint.
	FullSpeed bool
	// Kubernetes starts the cluster along with the servers. StartKubernetes can add it later.
	Kubernetes bool
}

// Status describes a running sandbox.
type Status struct {
	Options   Options
	Endpoints sandbox.Endpoints
	// Isolated says that the sandbox has its own namespaces and runs real pods.
	Isolated bool
	// Host is the address at which the sandbox's processes and pods reach each other.
	Host    string
	Servers []Server
}

// Server is one node of PostgreSQL, Kafka or RabbitMQ.
type Server struct {
	Name    string
	Running bool
}

// FromEnv returns the sandbox that DirEnv names, or else the default one in the tool cache.
func FromEnv() (*Sandbox, error) {
	if dir := os.Getenv(DirEnv); dir != "" {
		dir, err := filepath.Abs(dir)
		return &Sandbox{Dir: dir}, err
	}
	cache, err := tools.Cache()
	return &Sandbox{Dir: filepath.Join(cache, "sandbox")}, err
}

func (s *Sandbox) socket() string        { return filepath.Join(s.Dir, "control.sock") }
func (s *Sandbox) lockFile() string      { return filepath.Join(s.Dir, "sandbox.lock") }
func (s *Sandbox) stateDir() string      { return filepath.Join(s.Dir, "waybill-state") }
func (s *Sandbox) kubernetesDir() string { return filepath.Join(s.stateDir(), "kubernetes") }

func (s *Sandbox) cgroup() cluster.Cgroup {
	sum := sha256.Sum256([]byte(s.Dir))
	return cluster.Cgroup(fmt.Sprintf("waybill%x", sum[:6]))
}

func isRoot() bool { return os.Geteuid() == 0 }
