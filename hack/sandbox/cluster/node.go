package cluster

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/waybill-operator/waybill/hack/image"
	"github.com/waybill-operator/waybill/hack/sandbox"
	"github.com/waybill-operator/waybill/hack/sandbox/tools"
)

const (
	// NodeIP is the bridge's address, at which pods and the node's processes reach the servers.
	NodeIP     = "10.244.0.1"
	podRange   = "10.244.0.0/24"
	bridge     = "cni0"
	pauseImage = "waybill.test/pause:1"
	socket     = "/run/containerd/containerd.sock"
)

// NodeTools are what StartNode needs.
var NodeTools = []tools.Tool{tools.Node, tools.Containerd, tools.Nftables}

// Node runs real pods: it is containerd, a kubelet, a scheduler, kube-proxy and cluster DNS.
type Node struct {
	plane *ControlPlane
	ctr   string
	env   []string
}

// StartNode joins a node to the control plane. The caller must have called Isolate. The program
// that is running becomes the pods' pause program, so it must be static and block on `pause`.
func (c *ControlPlane) StartNode(ctx context.Context, cgroup Cgroup) (*Node, error) {
	var homes []string
	path := os.Getenv("PATH")
	for _, tool := range NodeTools {
		home, err := tool.Install(ctx)
		if err != nil {
			return nil, err
		}
		homes, path = append(homes, home), filepath.Join(home, "bin")+":"+path
	}
	runtimeHome, containerdHome := homes[0], homes[1]
	n := &Node{plane: c, ctr: filepath.Join(containerdHome, "bin", "ctr"), env: []string{"PATH=" + path}}
	if err := c.writeNodeFiles(runtimeHome, cgroup); err != nil {
		return nil, err
	}
	if err := cgroup.create(); err != nil {
		return nil, err
	}
	containerdUp := func(ctx context.Context) error { return n.runCtr(ctx, "version") }
	if err := c.start(ctx, containerdUp, n.env, filepath.Join(containerdHome, "bin", "containerd"), "--config=containerd.toml"); err != nil {
		return nil, err
	}
	pause := image.Spec{Tags: []string{pauseImage}, Files: map[string]string{"/sandbox": "/proc/self/exe"}, Cmd: []string{"/sandbox", "pause"}}
	if err := n.Load(ctx, pause); err != nil {
		return nil, err
	}
	kubeconfig := "--kubeconfig=" + c.Kubeconfig
	for _, args := range [][]string{
		{c.Program("kube-scheduler"), kubeconfig, "--leader-elect=false", "--secure-port=0"},
		{c.Program("kubelet"), kubeconfig, "--config=kubelet.yaml", "--root-dir=" + filepath.Join(c.dir, "kubelet"),
			"--cert-dir=kubelet-pki", "--hostname-override=" + NodeIP, "--node-ip=" + NodeIP},
		// Masquerading lets a pod reach a Service on its own bridge without the br_netfilter module.
		{c.Program("kube-proxy"), kubeconfig, "--proxy-mode=nftables", "--masquerade-all", "--hostname-override=" + NodeIP,
			"--conntrack-max-per-core=0", "--conntrack-tcp-timeout-established=0", "--conntrack-tcp-timeout-close-wait=0"},
		{filepath.Join(runtimeHome, "bin", "coredns"), "-conf=Corefile"},
	} {
		if err := c.start(ctx, nil, n.env, args[0], args[1:]...); err != nil {
			return nil, err
		}
	}
	return n, c.awaitNode(ctx)
}

// Load makes an image known to the node.
func (n *Node) Load(ctx context.Context, spec image.Spec) error {
	// Only the sandbox sees this /run.
	archive, err := os.CreateTemp("/run", "image")
	if err != nil {
		return err
	}
	defer func() { _, _ = archive.Close(), os.Remove(archive.Name()) }()
	if err := spec.Write(archive.Name()); err != nil {
		return err
	}
	return n.Import(ctx, archive.Name())
}

// Import makes the image in an archive known to the node.
func (n *Node) Import(ctx context.Context, archive string) error {
	return n.runCtr(ctx, "--namespace=k8s.io", "images", "import", archive)
}

// KillPod sends SIGKILL to a pod's containers, which the kubelet then starts again. Even a forced
// deletion would let them shut down in good order.
func (n *Node) KillPod(ctx context.Context, namespace, name string) error {
	var target pod
	if err := n.plane.get(ctx, namespace, "pods", name, &target); err != nil {
		return err
	}
	if len(target.Status.ContainerStatuses) == 0 {
		return fmt.Errorf("pod %s/%s is not running", namespace, name)
	}
	for _, container := range target.Status.ContainerStatuses {
		id := strings.TrimPrefix(container.ContainerID, "containerd://")
		if err := n.runCtr(ctx, "--namespace=k8s.io", "tasks", "kill", "--signal=SIGKILL", id); err != nil {
			return err
		}
	}
	return nil
}

func (n *Node) runCtr(ctx context.Context, args ...string) error {
	return tools.Run(exec.CommandContext(ctx, n.ctr, append([]string{"--address=" + socket}, args...)...))
}

func (c *ControlPlane) writeNodeFiles(runtimeHome string, cgroup Cgroup) error {
	err := sandbox.WriteFiles(filepath.Join(c.dir, "cni"), map[string]string{"10-pods.conflist": fmt.Sprintf(
		`{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": %q, "isGateway": true,
  "ipam": {"type": "host-local", "dataDir": %q, "ranges": [[{"subnet": %q}]], "routes": [{"dst": "0.0.0.0/0"}]}}]}`,
		bridge, filepath.Join(c.dir, "ipam"), podRange)})
	if err != nil {
		return err
	}
	return sandbox.WriteFiles(c.dir, map[string]string{
		"containerd.toml": fmt.Sprintf(`version = 2
root = %q
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = %q
  restrict_oom_score_adj = true # root in a container may lack CAP_SYS_RESOURCE
  disable_apparmor = true       # loading a profile would change the host
  [plugins."io.containerd.grpc.v1.cri".cni]
    bin_dir = %q
    conf_dir = %q
`, filepath.Join(c.dir, "containerd"), pauseImage, filepath.Join(runtimeHome, "lib", "cni"), filepath.Join(c.dir, "cni")),

		// The open kubelet API can be reached only inside the sandbox's network.
		"kubelet.yaml": fmt.Sprintf(`apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix://%s
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupRoot: /%s
failSwapOn: false
makeIPTablesUtilChains: false
imageGCHighThresholdPercent: 100
evictionHard: {nodefs.available: "0%%", imagefs.available: "0%%"}
crashLoopBackOff: {maxContainerRestartPeriod: 2s}
featureGates: {KubeletCrashLoopBackOffMax: true}
podLogsDir: %q
volumePluginDir: %q
resolvConf: ""
clusterDNS: [%s]
clusterDomain: cluster.local
`, socket, cgroup, filepath.Join(c.dir, podLogs), filepath.Join(c.dir, "volume-plugins"), NodeIP),

		"Corefile": fmt.Sprintf(`.:53 {
  bind %s
  errors
  kubernetes cluster.local {
    kubeconfig %q sandbox
  }
}
`, NodeIP, c.Kubeconfig),
	})
}
