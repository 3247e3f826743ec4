// Package kube gives tests a private Kubernetes API server that knows Waybill's resources. It has
// no controller manager and no kubelet: nothing is garbage collected, and no pod runs.
package kube

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/waybill-operator/waybill/hack/sandbox"
	"github.com/waybill-operator/waybill/hack/sandbox/cluster"
)

// Env is a running API server with RBAC.
type Env struct {
	// Config is the administrator's, with no client-side rate limit.
	Config *rest.Config
	// Kubeconfig is the path of the same as a file.
	Kubeconfig string

	dir   string
	plane *cluster.ControlPlane
}

// Start starts an API server with the CRDs of config/crd/bases. It suits TestMain. Unlike envtest's
// own, the server ends with the test process even if that panics or times out.
func Start() (*Env, error) {
	root, err := sandbox.RepoRoot()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "waybill-kube")
	if err != nil {
		return nil, err
	}
	// No controller would make the default service accounts that this admission plugin wants.
	plane, err := cluster.StartControlPlane(context.Background(), dir, sandbox.Loopback, "--disable-admission-plugins=ServiceAccount")
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	env := &Env{Kubeconfig: plane.Kubeconfig, dir: dir, plane: plane}
	if env.Config, err = clientcmd.BuildConfigFromFlags("", env.Kubeconfig); err == nil {
		env.Config.QPS = -1
		_, err = envtest.InstallCRDs(env.Config, envtest.CRDInstallOptions{
			Paths: []string{filepath.Join(root, "config", "crd", "bases")}, ErrorIfPathMissing: true, MaxTime: 2 * time.Minute,
		})
	}
	if err != nil {
		return nil, errors.Join(err, env.Stop())
	}
	return env, nil
}

// New is Start for one test.
func New(t testing.TB) *Env {
	t.Helper()
	env, err := Start()
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, env.Stop()) })
	return env
}

// Stop ends the server and removes its files.
func (e *Env) Stop() error {
	return errors.Join(e.plane.Kill(), os.RemoveAll(e.dir))
}

// Kubectl runs the real kubectl and returns its standard output.
func (e *Env) Kubectl(t testing.TB, args ...string) string {
	t.Helper()
	out, err := e.TryKubectl("", args...)
	require.NoError(t, err)
	return out
}

// TryKubectl is Kubectl with standard input, for a call that may fail. The error holds kubectl's message.
func (e *Env) TryKubectl(stdin string, args ...string) (string, error) {
	cmd := exec.Command(e.plane.Program("kubectl"), args...)
	cmd.Env = append(os.Environ(), cluster.Env(e.dir)...)
	var stderr strings.Builder
	cmd.Stdin, cmd.Stderr = strings.NewReader(stdin), &stderr
	out, err := cmd.Output()
	if err != nil {
		return string(out), fmt.Errorf("kubectl %s: %w: %s", strings.Join(args, " "), err, stderr.String())
	}
	return string(out), nil
}
