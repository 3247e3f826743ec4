// Package cluster runs a one-node Kubernetes cluster from plain binaries.
package cluster

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/waybill-operator/waybill/hack/sandbox"
	"github.com/waybill-operator/waybill/hack/sandbox/tools"
)

const (
	serviceRange = "10.96.0.0/24"
	apiServiceIP = "10.96.0.1"
)

// ControlPlane is etcd, an API server with RBAC, and the components started on them.
type ControlPlane struct {
	// Kubeconfig is the path of the administrator's kubeconfig.
	Kubeconfig string
	// Server is the API server's URL.
	Server    string
	Processes sandbox.Group

	dir, home, token string
	ca               *sandbox.CA
	serviceAccounts  sandbox.Cert
	client           *http.Client
}

// StartControlPlane starts etcd, and an API server on host with extra flags.
func StartControlPlane(ctx context.Context, dir, host string, flags ...string) (*ControlPlane, error) {
	home, err := tools.Kubernetes.Install(ctx)
	if err != nil {
		return nil, err
	}
	ports, err := sandbox.FreePorts(3)
	if err != nil {
		return nil, err
	}
	c := &ControlPlane{
		Kubeconfig: filepath.Join(dir, "kubeconfig"), Server: "https://" + sandbox.Addr(host, ports[0]),
		dir: dir, home: home, token: rand.Text(),
	}
	serving, err := c.writeCredentials(host)
	if err != nil {
		return nil, err
	}
	c.client = &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: c.ca.Pool()}}}
	etcd, peer := sandbox.Addr(sandbox.Loopback, ports[1]), "http://"+sandbox.Addr(sandbox.Loopback, ports[2])
	err = c.start(ctx, sandbox.Listening(etcd), nil, c.Program("etcd"), "--data-dir=etcd", "--unsafe-no-fsync", "--logger=zap", "--log-level=warn",
		"--listen-client-urls=http://"+etcd, "--advertise-client-urls=http://"+etcd,
		"--listen-peer-urls="+peer, "--initial-advertise-peer-urls="+peer, "--initial-cluster=default="+peer)
	if err != nil {
		return nil, err
	}
	if host == sandbox.Loopback {
		// A Service cannot have a loopback endpoint.
		flags = append(flags, "--endpoint-reconciler-type=none")
	}
	err = c.start(ctx, c.ready, nil, c.Program("kube-apiserver"), append(flags,
		"--etcd-servers=http://"+etcd, "--bind-address="+host, "--advertise-address="+host, "--secure-port="+strconv.Itoa(ports[0]),
		"--tls-cert-file="+serving.CertFile, "--tls-private-key-file="+serving.KeyFile,
		"--token-auth-file=tokens.csv", "--authorization-mode=RBAC", "--service-cluster-ip-range="+serviceRange,
		"--service-account-key-file="+c.serviceAccounts.CertFile, "--service-account-signing-key-file="+c.serviceAccounts.KeyFile,
		"--service-account-issuer=https://kubernetes.default.svc", "--enable-priority-and-fairness=false",
		// Without the controller that lifts it, the taint on a new node would stay.
		"--disable-admission-plugins=TaintNodesByCondition",
		// Some clusters have this on, and it asks more of an operator's RBAC.
		"--enable-admission-plugins=OwnerReferencesPermissionEnforcement")...)
	if err != nil {
		return nil, errors.Join(err, c.Processes.Kill())
	}
	return c, nil
}

// StartControllers starts the controller manager, which turns Deployments into pods and collects garbage.
// It runs the named controllers, or with no names all that suit one node.
func (c *ControlPlane) StartControllers(ctx context.Context, names ...string) error {
	if len(names) == 0 {
		// A late heartbeat on a loaded machine must not evict the only node's pods.
		names = []string{"*", "-node-lifecycle-controller", "-taint-eviction-controller"}
	}
	return c.start(ctx, nil, nil, c.Program("kube-controller-manager"), "--kubeconfig="+c.Kubeconfig, "--leader-elect=false", "--secure-port=0",
		"--service-account-private-key-file="+c.serviceAccounts.KeyFile, "--root-ca-file="+c.ca.File,
		"--flex-volume-plugin-dir="+filepath.Join(c.dir, "volume-plugins"), "--kube-api-qps=200", "--kube-api-burst=400",
		"--controllers="+strings.Join(names, ","))
}

// Kill ends every component.
func (c *ControlPlane) Kill() error {
	c.client.CloseIdleConnections()
	return c.Processes.Kill()
}

// Program returns the path of kubectl, helm or a Kubernetes component.
func (c *ControlPlane) Program(name string) string { return filepath.Join(c.home, "bin", name) }

// Env points kubectl and Helm at the control plane in dir, and away from the user's own settings.
func Env(dir string) []string {
	return []string{
		"KUBECONFIG=" + filepath.Join(dir, "kubeconfig"), "KUBECACHEDIR=" + filepath.Join(dir, "kubectl-cache"), "KUBERC=off",
		"HELM_CACHE_HOME=" + filepath.Join(dir, "helm"), "HELM_CONFIG_HOME=" + filepath.Join(dir, "helm"),
		"HELM_KUBEAPISERVER=", "HELM_KUBECONTEXT=", "HELM_KUBETOKEN=",
	}
}

func (c *ControlPlane) writeCredentials(host string) (serving sandbox.Cert, err error) {
	if c.ca, err = sandbox.NewCA(c.dir); err != nil {
		return serving, err
	}
	if c.serviceAccounts, err = c.ca.Issue("service-accounts"); err != nil {
		return serving, err
	}
	if serving, err = c.ca.Issue("kube-apiserver", host, apiServiceIP, "kubernetes.default.svc"); err != nil {
		return serving, err
	}
	return serving, sandbox.WriteFiles(c.dir, map[string]string{
		"tokens.csv": c.token + ",admin,admin,system:masters\n",
		"kubeconfig": c.kubeconfig(c.token, "default"),
	})
}

func (c *ControlPlane) kubeconfig(token, namespace string) string {
	return fmt.Sprintf(`apiVersion: v1
kind: Config
current-context: sandbox
contexts: [{name: sandbox, context: {cluster: sandbox, user: sandbox, namespace: %q}}]
clusters: [{name: sandbox, cluster: {server: %q, certificate-authority-data: %q}}]
users: [{name: sandbox, user: {token: %q}}]
`, namespace, c.Server, base64.StdEncoding.EncodeToString(c.ca.PEM), token)
}

func (c *ControlPlane) start(ctx context.Context, ready func(context.Context) error, env []string, program string, args ...string) error {
	name := filepath.Base(program)
	p := &sandbox.Process{
		Name: name, Args: append([]string{program}, args...), Env: append(env, "GOGC=200"),
		Dir: c.dir, LogFile: filepath.Join(c.dir, name+".log"), Ready: ready,
	}
	c.Processes = append(c.Processes, p)
	return p.Start(ctx)
}
