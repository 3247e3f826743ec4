// Package kube gives tests a private Kubernetes API server that knows Waybill's resources. Nothing
// is garbage collected there, and no pod runs unless a test asks for it.
package kube

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/waybill-operator/waybill/hack/image"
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
	// controllers starts the controller manager on its first call.
	controllers func() error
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
	env.controllers = sync.OnceValue(func() error {
		return plane.StartControllers(context.Background(), "deployment-controller", "replicaset-controller")
	})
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

// RunPods runs a namespace's pods as host processes until the test ends. Programs maps paths in
// the image, such as /relay, to files. From the first call on, the Deployments of every namespace
// get pods.
func (e *Env) RunPods(t testing.TB, namespace, imageName string, programs map[string]string) *cluster.HostPods {
	t.Helper()
	require.NoError(t, e.controllers())
	ctx, stop := context.WithCancel(context.Background())
	pods := e.plane.StartHostPods(ctx, namespace)
	t.Cleanup(func() {
		stop()
		for _, p := range pods.Processes() {
			assert.NoError(t, p.Kill())
			if t.Failed() {
				t.Logf("end of the log of pod %s:\n%s", p.Name, p.LogTail())
			}
		}
		pods.Wait()
	})
	require.NoError(t, pods.Load(ctx, image.Spec{Tags: []string{imageName}, Files: programs}))
	return pods
}

// Manager is the manager's program for this server, with its default settings and no ports. It is not yet started.
func (e *Env) Manager(program string, flags ...string) *sandbox.Process {
	return &sandbox.Process{Name: "manager", LogFile: filepath.Join(e.dir, "manager.log"), Args: append([]string{
		program, "--kubeconfig=" + e.Kubeconfig, "--leader-elect=false", "--metrics-bind-address=0", "--health-probe-bind-address=0",
	}, flags...)}
}

// Command is the real kubectl, not yet started.
func (e *Env) Command(args ...string) *exec.Cmd {
	cmd := exec.Command(e.plane.Program("kubectl"), args...)
	cmd.Env = append(os.Environ(), cluster.Env(e.dir)...)
	return cmd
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
	cmd := e.Command(args...)
	var stderr strings.Builder
	cmd.Stdin, cmd.Stderr = strings.NewReader(stdin), &stderr
	out, err := cmd.Output()
	if err != nil {
		return string(out), fmt.Errorf("kubectl %s: %w: %s", strings.Join(args, " "), err, stderr.String())
	}
	return string(out), nil
}
