package stack

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/waybill-operator/waybill/hack/image"
	"github.com/waybill-operator/waybill/hack/sandbox"
	"github.com/waybill-operator/waybill/hack/sandbox/cluster"
	"github.com/waybill-operator/waybill/hack/sandbox/tools"
)

// Where Install puts things.
const (
	Release          = "waybill"
	ReleaseNamespace = "waybill-system"
	DemoNamespace    = "demo"
)

// Namespace renders a namespace that enforces the restricted Pod Security standard.
func Namespace(name string) string {
	return fmt.Sprintf(`apiVersion: v1
kind: Namespace
metadata:
  name: %s
  labels: {pod-security.kubernetes.io/enforce: restricted}
---
`, name)
}

// Install is InstallChart with the checkout's chart and an image of the programs in bin/.
func (s *Sandbox) Install(ctx context.Context, progress io.Writer, helmFlags ...string) error {
	if err := s.StartKubernetes(ctx); err != nil {
		return err
	}
	root, err := sandbox.RepoRoot()
	if err != nil {
		return err
	}
	_, _ = fmt.Fprintln(progress, "loading the image")
	tag, err := contentTag(filepath.Join(root, "bin"))
	if err != nil {
		return err
	}
	// The second name is the chart's default, for installing it by hand.
	if err := s.Load(ctx, image.Waybill(filepath.Join(root, "bin"), "waybill:"+tag, "waybill:dev")); err != nil {
		return err
	}
	_, _ = fmt.Fprintln(progress, "installing the chart")
	return s.InstallChart(ctx, filepath.Join(root, "charts", "waybill"), append(helmFlags, "--set-string=image.tag="+tag)...)
}

// InstallChart installs or upgrades a chart. It then gives DemoNamespace the connections kafka and
// rabbitmq and the Secret postgres. Like Kubectl and Helm it must run inside the sandbox: see Enter.
func (s *Sandbox) InstallChart(ctx context.Context, chart string, helmFlags ...string) error {
	status, err := s.Status(ctx)
	if err != nil {
		return err
	}
	if err := s.Apply(ctx, "", Namespace(ReleaseNamespace)+Namespace(DemoNamespace)); err != nil {
		return err
	}
	install := []string{"upgrade", "--install", Release, chart, "--namespace=" + ReleaseNamespace, "--wait", "--timeout=5m"}
	if _, err := s.Helm(ctx, append(install, helmFlags...)...); err != nil {
		return err
	}
	if err := s.Apply(ctx, DemoNamespace, demoResources(status.Endpoints)); err != nil {
		return err
	}
	_, err = s.Kubectl(ctx, "--namespace="+DemoNamespace, "wait", "--for=condition=Ready", "--timeout=3m", "brokerconnection/kafka", "brokerconnection/rabbitmq")
	return err
}

// contentTag changes with the programs, so that installing again replaces the pods.
func contentTag(binDir string) (string, error) {
	sum := sha256.New()
	for _, program := range image.Programs {
		content, err := os.ReadFile(filepath.Join(binDir, program))
		if err != nil {
			return "", fmt.Errorf("%w; run `make build` first", err)
		}
		sum.Write(content)
	}
	return fmt.Sprintf("dev-%x", sum.Sum(nil)[:5]), nil
}

func demoResources(e sandbox.Endpoints) string {
	return fmt.Sprintf(`apiVersion: v1
kind: Secret
metadata: {name: postgres}
stringData: {uri: %q}
---
apiVersion: v1
kind: Secret
metadata: {name: rabbitmq}
stringData: {username: %q, password: %q}
---
apiVersion: waybill.dev/v1alpha1
kind: BrokerConnection
metadata: {name: rabbitmq}
spec:
  rabbitmq: {url: "amqp://%s", managementURL: %q, vhost: /, secretRef: {name: rabbitmq}}
---
apiVersion: waybill.dev/v1alpha1
kind: BrokerConnection
metadata: {name: kafka}
spec:
  kafka:
    bootstrapServers: ["%s"]
`, e.PostgresURL, e.RabbitMQ.Username, e.RabbitMQ.Password, e.RabbitMQ.Addrs[0], e.RabbitMQ.ManagementURL, strings.Join(e.KafkaBrokers, `", "`))
}

// Kubectl runs kubectl against the sandbox's cluster and returns its standard output.
func (s *Sandbox) Kubectl(ctx context.Context, args ...string) (string, error) {
	return s.runClient(ctx, "kubectl", "", args...)
}

// Apply applies manifests with kubectl.
func (s *Sandbox) Apply(ctx context.Context, namespace, manifests string) error {
	_, err := s.runClient(ctx, "kubectl", manifests, "apply", "--namespace="+namespace, "--filename=-")
	return err
}

// Helm runs Helm against the sandbox's cluster and returns its standard output.
func (s *Sandbox) Helm(ctx context.Context, args ...string) (string, error) {
	return s.runClient(ctx, "helm", "", args...)
}

func (s *Sandbox) runClient(ctx context.Context, name, stdin string, args ...string) (string, error) {
	program, err := tools.Kubernetes.Program(ctx, name)
	if err != nil {
		return "", err
	}
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env, cmd.Stdin, cmd.Stderr = append(os.Environ(), cluster.Env(s.kubernetesDir())...), strings.NewReader(stdin), &stderr
	out, err := cmd.Output()
	if err != nil {
		return string(out), fmt.Errorf("%s %s: %w\n%s", name, strings.Join(args, " "), err, strings.TrimSpace(stderr.String()))
	}
	return string(out), nil
}
