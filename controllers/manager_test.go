package controllers

import (
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/yaml"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/hack/sandbox"
	"github.com/waybill-operator/waybill/test/testenv"
)

// bindRole gives the user a Role, in the harness's namespace alone, with the rules of a file in config/rbac.
func bindRole(h *harness, user, file string) {
	h.t.Helper()
	text, err := os.ReadFile(filepath.Join("..", "config", "rbac", file))
	require.NoError(h.t, err)
	var role rbacv1.Role
	require.NoError(h.t, yaml.Unmarshal(text, &role))
	role.Kind = "Role"
	text, err = yaml.Marshal(role)
	require.NoError(h.t, err)
	_, err = h.Kube.TryKubectl(string(text), "-n", h.Namespace, "create", "-f", "-")
	require.NoError(h.t, err)
	h.Kube.Kubectl(h.t, "-n", h.Namespace, "create", "rolebinding", role.Name, "--role", role.Name, "--user", user)
	// The API server authorizes from a cache.
	rule := role.Rules[0]
	testenv.WaitFor(h.t, "the role to apply", func() bool {
		_, err := h.Kube.TryKubectl("", "-n", h.Namespace, "auth", "can-i", rule.Verbs[0], rule.Resources[0], "--as", user)
		return err == nil
	})
}

func kubeconfigAs(h *harness, user string) string {
	h.t.Helper()
	config, err := clientcmd.LoadFromFile(h.Kube.Kubeconfig)
	require.NoError(h.t, err)
	require.NoError(h.t, clientcmd.ResolveLocalPaths(config))
	for _, login := range config.AuthInfos {
		login.Impersonate = user
	}
	path := filepath.Join(h.t.TempDir(), "kubeconfig")
	require.NoError(h.t, clientcmd.WriteToFile(*config, path))
	return path
}

// fetch is empty unless the answer is 200.
func fetch(url string) string {
	response, err := http.Get(url)
	if err != nil {
		return ""
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK {
		return ""
	}
	return string(body)
}

func TestTheManagerProgramRunsUnderNamespacedRolesAndHandsOverItsLease(t *testing.T) {
	t.Parallel()
	home, k := newStoppedHarness(t), testenv.Kafka(t)
	tenant, unwatched := home.AddNamespace(map[string]string{"messaging": "enabled"}), home.AddNamespace(nil)
	user := testenv.Name(t)
	bindRole(home, user, "leader_election_role.yaml")
	bindRole(home, user, "role.yaml")
	bindRole(tenant, user, "role.yaml")
	kubeconfig := kubeconfigAs(home, user)
	start := func() (manager *sandbox.Process, metrics string) {
		metrics, probes := testenv.FreeAddr(t), testenv.FreeAddr(t)
		manager = testenv.Start(t, nil, testenv.Binary(t, "manager"), "--kubeconfig", kubeconfig,
			"--watch-namespaces", home.Namespace+","+tenant.Namespace, "--leader-election-namespace", home.Namespace,
			"--metrics-bind-address", metrics, "--health-probe-bind-address", probes)
		testenv.WaitFor(t, "the probes and the metrics", func() bool {
			return fetch("http://"+probes+"/healthz") != "" && fetch("http://"+probes+"/readyz") != "" && fetch("http://"+metrics+"/metrics") != ""
		})
		return manager, "http://" + metrics + "/metrics"
	}

	leader, leaderMetrics := start()
	spec := kafkaSpec(k.Brokers)
	spec.Sharing = &v1alpha1.Sharing{NamePrefix: k.Prefix + "{namespace}."}
	spec.Sharing.NamespaceSelector.MatchLabels = map[string]string{"messaging": "enabled"}
	home.Connect("kafka", spec)
	unwatched.ConnectKafka(k.Brokers)
	unwatched.CreatePolicy("p", `kafka: {topic: %s}`, k.Name("unwatched"))
	const through = `{connectionRef: {name: kafka, namespace: %s}, kafka: {topic: %s}, deletionPolicy: Delete}`
	tenant.CreatePolicy("p", through, home.Namespace, k.Name(tenant.Namespace+".t"))
	tenant.CreatePolicy("lost", through, unwatched.Namespace, k.Name("lost"))
	tenant.WaitReady("p")
	assert.Contains(t, tenant.WaitReason("lost", v1alpha1.ConditionAccepted, v1alpha1.ReasonConnectionNotFound).Message, "a namespace that Waybill watches")
	tenant.WaitEvent("lost", v1alpha1.ReasonConnectionNotFound, "")
	ready := `waybill_policy_ready{namespace="` + tenant.Namespace + `",policy="p"} 1`
	assert.Contains(t, fetch(leaderMetrics), ready)

	standby, standbyMetrics := start()
	assert.Contains(t, fetch(standbyMetrics), "go_goroutines")
	assert.NotContains(t, fetch(standbyMetrics), "waybill_policy_ready")
	require.NoError(t, leader.Stop())
	tenant.DeletePolicy("p")
	tenant.DeletePolicy("lost")
	waitTopicSetting(t, k, k.Name(tenant.Namespace+".t"), "retention.ms", "")
	assert.Zero(t, unwatched.Policy("p").Status.ObservedGeneration)
	assert.NotContains(t, leader.Log()+standby.Log(), "forbidden")
}

func TestAManagerThatWakesAfterItsLeaseHasPassedOnWritesNothing(t *testing.T) {
	t.Parallel()
	h, k := newStoppedHarness(t), testenv.Kafka(t)
	start := func() *sandbox.Process {
		return testenv.Start(t, nil, testenv.Binary(t, "manager"), "--kubeconfig", h.Kube.Kubeconfig, "--watch-namespaces", h.Namespace,
			"--leader-election-namespace", h.Namespace, "--metrics-bind-address=0", "--health-probe-bind-address=0")
	}
	frozen := start()
	h.ConnectKafka(k.Brokers)
	h.WaitConnection("kafka", v1alpha1.ReasonConnected)
	require.NoError(t, frozen.Freeze())
	successor := start()
	testenv.WaitFor(t, "the lease to pass on", func() bool { return strings.Contains(successor.Log(), "acquired lease") })
	require.NoError(t, successor.Kill()) // so that any write is the other's

	h.CreatePolicy("p", `kafka: {topic: %s}`, k.Name("orders"))
	require.NoError(t, frozen.Thaw())
	testenv.WaitFor(t, "the old leader to end", func() bool { return !frozen.Running() })
	topics, err := k.Admin.ListTopics(t.Context(), k.Name("orders"))
	require.NoError(t, err)
	assert.False(t, topics.Has(k.Name("orders")), "it wrote to the broker")
	assert.Zero(t, h.Policy("p").Status.ObservedGeneration)
	assert.Contains(t, frozen.Log(), "lost the lease waybill-manager")
}
