package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/test/testenv"
	"github.com/waybill-operator/waybill/test/testenv/kube"
)

const namespace, image = "default", "waybill:bench"

var clusterPaths = []path{
	{"plugin/files", sizes{10, 100, 1000, 10_000}, files},
	{"plugin/parked", sizes{200, 5000, 50_000, 200_000}, parkedRows},
	{"plugin/dead-letters", sizes{200, 10_000, 100_000, 1_000_000}, deadLetters},
	{"kubectl/policies", sizes{10, 100, 1000, 10_000}, amongPolicies},
}

// cluster is a new API server and bin/manager, with the BrokerConnection "kafka".
type cluster struct {
	*meter
	env     *kube.Env
	cache   cache.Cache
	manager int
	// pluginPath is built before any clock runs.
	pluginPath string
}

func newCluster(m *meter, k *testenv.KafkaSpace) *cluster {
	log.SetLogger(logr.Discard())
	c := &cluster{meter: m, env: kube.New(m), pluginPath: testenv.Binary(m, "kubectl-waybill")}
	scheme := runtime.NewScheme()
	err := v1alpha1.AddToScheme(scheme)
	m.check(err)
	c.cache, err = cache.New(c.env.Config, cache.Options{Scheme: scheme, DefaultTransform: cache.TransformStripManagedFields()})
	m.check(err)
	go func() { _ = c.cache.Start(m.Context()) }() // if it fails, so does every read
	require.True(m, c.cache.WaitForCacheSync(m.Context()))

	manager := c.env.Manager(testenv.Binary(m, "manager"), "--image="+image)
	m.check(manager.Start(m.Context()))
	m.Cleanup(func() {
		if m.check(manager.Kill()); m.Failed() {
			m.Logf("end of the manager's log:\n%s", manager.LogTail())
		}
	})
	c.manager = manager.PID()
	c.apply(manifest("BrokerConnection", "kafka", `kafka: {bootstrapServers: ["%s"]}`, strings.Join(k.Brokers, `", "`)))
	c.env.Kubectl(m, "wait", "--for=condition=Ready", "--timeout="+patience.String(), "brokerconnection/kafka")
	return c
}

func manifest(kind, name, spec string, args ...any) string {
	return fmt.Sprintf("---\napiVersion: waybill.dev/v1alpha1\nkind: %s\nmetadata: {name: %s}\nspec: {%s}\n", kind, name, fmt.Sprintf(spec, args...))
}

func kafkaPolicy(name, kafka, rest string) string {
	return manifest("DeliveryPolicy", name, "connectionRef: {name: kafka}, durability: {replicas: 1}, kafka: {%s}, %s", kafka, rest)
}

func (c *cluster) apply(manifests string) {
	_, err := c.env.TryKubectl(manifests, "apply", "--server-side", "-f", "-")
	c.check(err)
}

func (c *cluster) plugin(args ...string) *exec.Cmd {
	return exec.Command(c.pluginPath, append(args, "--kubeconfig", c.env.Kubeconfig)...)
}

func (c *cluster) runPlugin(args ...string) {
	out, err := c.plugin(args...).CombinedOutput()
	require.NoError(c, err, "%.1000s", out)
}

func (c *cluster) exists(name string, resource client.Object) bool {
	err := c.cache.Get(c.Context(), client.ObjectKey{Namespace: namespace, Name: name}, resource)
	c.check(client.IgnoreNotFound(err))
	return err == nil
}

// hasReason is of the condition Ready, at the given generation. An empty reason stands for any.
func hasReason(conditions []metav1.Condition, generation int64, reason string) bool {
	ready := meta.FindStatusCondition(conditions, v1alpha1.ConditionReady)
	return ready != nil && ready.ObservedGeneration == generation && (reason == "" || ready.Reason == reason)
}

func (c *cluster) awaitPolicy(name string, generation int64, reason string) {
	c.await("policy "+name+" to be "+reason, func() bool {
		var p v1alpha1.DeliveryPolicy
		return c.exists(name, &p) && hasReason(p.Status.Conditions, generation, reason)
	})
}

func (c *cluster) awaitRelay(name string, generation int64, reason string) {
	c.await("relay "+name+" to be "+reason, func() bool {
		var r v1alpha1.OutboxRelay
		return c.exists(name, &r) && hasReason(r.Status.Conditions, generation, reason)
	})
}

// files runs the commands that need no cluster.
func files(m *meter, n int) {
	var all strings.Builder
	for i := range n / 2 {
		all.WriteString(kafkaPolicy(fmt.Sprint("k", i), fmt.Sprintf("topic: events%d, consumerGroup: team%d", i%10, i), "ordering: PerKey"))
		all.WriteString(manifest("DeliveryPolicy", fmt.Sprint("r", i), "connectionRef: {name: rabbitmq}, rabbitmq: {queue: team%d, exchange: events, routingKeys: [a.*]}", i))
	}
	file, plugin := filepath.Join(m.TempDir(), "policies.yaml"), testenv.Binary(m, "kubectl-waybill")
	m.check(os.WriteFile(file, []byte(all.String()), 0o600))
	m.command("plan", n, "DeliveryPolicy "+namespace+"/", exec.Command(plugin, "plan", "-n", namespace, "-f", file))
	m.command("import", 1, "kind: OutboxRelay", exec.Command(plugin, "import", "debezium", filepath.Join(testenv.Root(m), "internal/cli/testdata/connector.json")))
}
