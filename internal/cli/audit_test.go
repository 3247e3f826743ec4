package cli

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"sigs.k8s.io/yaml"

	"github.com/waybill-operator/waybill/api/v1alpha1"
)

func readFile(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text)
}

func newAuditedSpace(t *testing.T) *space {
	s := newSpace(t)
	s.create(strings.ReplaceAll(readFile(t, "testdata/cluster.yaml"), "NOW", `"`+stamp(time.Now())+`"`))
	return s
}

func (s *space) editStatus(name string, edit func(*v1alpha1.DeliveryPolicyStatus)) {
	p := s.policy(name)
	edit(&p.Status)
	require.NoError(s.t, s.Status().Update(s.t.Context(), p))
}

// steady takes out of a page what differs between runs.
func (s *space) steady(page string) string {
	return regexp.MustCompile(`\d{4}-\d\d-\d\dT\S+Z`).ReplaceAllString(strings.ReplaceAll(page, s.name, "shop"), "TIME")
}

func TestAuditPrintsTheVerdictFirstAndTheWorstNext(t *testing.T) {
	s := newAuditedSpace(t)
	assert.Equal(t, `FAIL  1 Broken, 1 AtRisk, 2 Verified

Broken  DeliveryPolicy shop/inventory
  Messages can be lost: dead letters expire.
  declared ExactlyOnce, boundary PostgresTransaction, effective None, read at TIME
    Publish     Verified  relay orders waits for confirms and returns
    Storage     Verified  quorum queue, 3 of 3 members online
    Delivery    Verified  every consumer acks by hand
    Retry       Verified  4 attempts, by the broker
    DeadLetter  Broken    policy ha-all expires dead letters after 1d
    Effect      Declared  marker and effect share one transaction
  Warning: DeadLetter: exclude inventory.orders.dlq from broker policy ha-all.

AtRisk  DeliveryPolicy shop/notifications
  The guarantee holds, but Storage is at risk.
  declared AtLeastOnce, read at TIME
    Storage     AtRisk    2 of 3 members online
    Delivery    Verified  the dispatcher acks by hand
    DeadLetter  Verified  kept for ever
    Effect      Declared  the service takes repeats

Verified  DeliveryPolicy shop/archive
  The topic keeps what it has confirmed.
  declared AtLeastOnce, read at TIME
    Storage     Verified  3 replicas

Verified  OutboxRelay shop/orders
  relaying public.outbox
  backlog 0, parked 0, read at TIME
    Publish     Verified  waits for confirms and returns
`, s.steady(s.run("audit").exits(t, exitNo).out))

	fromJSON := decode[audit](t, s.run("audit", "-o", "json").exits(t, exitNo))
	assert.False(t, fromJSON.Passed)
	assert.Equal(t, "the relay", fromJSON.Resources[0].Hops[0].Terms.Owner)
	var fromYAML audit
	require.NoError(t, yaml.UnmarshalStrict([]byte(s.run("audit", "-oyaml").out), &fromYAML))
	assert.Equal(t, fromJSON.Resources, fromYAML.Resources)

	everywhere := plugin(t, "", "audit", "-A", "--kubeconfig", apiServer.Kubeconfig).exits(t, exitNo)
	assert.Contains(t, everywhere.out, "DeliveryPolicy "+s.name+"/inventory")
}

func TestAuditPassesOnlyWhatIsKnownToHoldNow(t *testing.T) {
	s := newAuditedSpace(t)
	s.run("audit", "notifications").exits(t, 0)
	s.run("audit", "notifications", "--strict").exits(t, exitNo)
	s.run("audit", "obr/orders", "--strict").exits(t, 0)

	readAgo := func(age time.Duration) result {
		s.editStatus("archive", func(status *v1alpha1.DeliveryPolicyStatus) {
			status.LastAuditTime = new(metav1.NewTime(time.Now().Add(-age)))
		})
		return s.run("audit", "archive")
	}
	assert.Contains(t, readAgo(10*time.Minute).exits(t, 0).out, "PASS  1 Verified")
	old := readAgo(13*time.Minute).exits(t, exitNo).out
	assert.Contains(t, old, "the last reading was 13m ago")
	assert.NotContains(t, old, "Verified")
	assert.NotContains(t, s.run("graph", "archive").out, "Verified")

	readAgo(0).exits(t, 0)
	s.editPolicy("archive", "spec: {kafka: {partitions: 6}}")
	assert.Contains(t, s.run("audit", "archive").exits(t, exitNo).out, "the audit is of generation 1, and the spec is at 2")

	s.create(resourceText("DeliveryPolicy", "new", "connectionRef: {name: kafka}, kafka: {topic: t}"))
	assert.Contains(t, s.run("audit", "new").exits(t, exitNo).out, "FAIL  1 Unknown")
}

func TestAuditOfNothingIsAnError(t *testing.T) {
	assert.Contains(t, newSpace(t).run("audit").exits(t, exitError).err, "there is no DeliveryPolicy or OutboxRelay in namespace")
}

func TestAuditShowsWhatItMayReadAndDoesNotPass(t *testing.T) {
	s := newAuditedSpace(t)
	s.allow("list", "deliverypolicies")
	partial := s.run("audit", "archive", "--as=alice").exits(t, exitError)
	assert.Contains(t, partial.out, "INCOMPLETE  1 Verified")
	assert.Contains(t, partial.err, `cannot list resource "outboxrelays"`)
	s.run("audit", "dpol/archive", "--as=alice").exits(t, 0)
}

func TestGraphFollowsMessagesFromOutboxToDeadLetters(t *testing.T) {
	s := newAuditedSpace(t)
	assert.Equal(t, `outbox outbox (relay shop/orders)  Verified
└── exchange orders
    ├── queue inventory.orders (policy shop/inventory, on order.placed)  Verified
    │   ├── workload Deployment inventory (ExactlyOnce in PostgresTransaction)  Declared
    │   ├── retries 1s, 2s, 4s  Verified
    │   └── dead letters inventory.orders.dlq  Broken
    └── queue notifications (policy shop/notifications, on order.#)  AtRisk
        ├── workload Service notifications:8080/events (AtLeastOnce)  Declared
        └── dead letters notifications.dlq  Verified

topic order.archived  Verified
└── policy shop/archive (manages the topic alone)  Verified
`, s.steady(s.run("graph").exits(t, 0).out))

	assert.Equal(t, `flowchart LR
  n1["outbox outbox<br>relay shop/orders<br>Verified"]:::Verified
  n2["exchange orders"]
  n3["queue notifications<br>policy shop/notifications, on order.#35;<br>AtRisk"]:::AtRisk
  n4["workload Service notifications#58;8080/events<br>AtLeastOnce<br>Declared"]:::Declared
  n5["dead letters notifications.dlq<br>Verified"]:::Verified
  n1 --> n2
  n2 --> n3
  n3 --> n4
  n3 --> n5
`+mermaidClasses+"\n", s.steady(s.run("graph", "notifications", "-o", "mermaid").exits(t, 0).out))
}

func TestGraphJoinsConnectionsThatLeadToOneCluster(t *testing.T) {
	s := newSpace(t)
	for name, id := range map[string]string{"a": "one", "b": "one", "c": "other"} {
		s.create(resourceText("BrokerConnection", name, `kafka: {bootstrapServers: ["127.0.0.1:9"]}`) + "status: {clusterID: " + id + "}\n" +
			resourceText("DeliveryPolicy", name, "connectionRef: {name: %s}, kafka: {topic: paid, consumerGroup: %[1]s}", name))
	}
	s.create(resourceText("OutboxRelay", "r", "connectionRef: {name: a}, source: {postgres: {secretRef: {name: pg}, table: t}}") + "status: {destinations: [paid]}\n")
	behind := s.run("graph", "r").exits(t, 0).out
	assert.Contains(t, behind, "a.paid.dlq")
	assert.Contains(t, behind, "b.paid.dlq")
	assert.NotContains(t, behind, "c.paid.dlq")
}

func TestTextFromTheClusterStaysText(t *testing.T) {
	s := newAuditedSpace(t)
	const odd, queue = "<b>x</b> \x1b[2J\nPASS\u202e", `a"]<i>&`
	s.editStatus("inventory", func(status *v1alpha1.DeliveryPolicyStatus) {
		status.Summary, status.Warnings, status.Boundaries[0].Summary, status.Boundaries[0].Terms.Owner = odd, []string{odd}, odd, odd
	})
	s.create(resourceText("DeliveryPolicy", "odd", "connectionRef: {name: rabbitmq}, rabbitmq: {queue: %q}", queue))

	text := s.run("audit").out
	assert.Equal(t, 3, strings.Count(text, `<b>x</b> \x1b[2J\nPASS\u202e`))
	assert.NotContains(t, text, "\x1b")

	html := s.run("audit", "-o", "html").exits(t, exitNo).out
	assert.Contains(t, html, `&lt;b&gt;x&lt;/b&gt;`)
	assert.Contains(t, html, `<div class="node Broken"><small>dead letters</small><b>inventory.orders.dlq</b>`)
	for _, unwanted := range []string{"<b>x", "<i>", "\x1b", "\u202e", "<script", " src=", `href="http`} {
		assert.NotContains(t, html, unwanted)
	}
	assert.Contains(t, s.run("graph", "odd", "-o", "mermaid").out, `"queue a#34;#93;#60;i#62;#38;<br>`)
}

func TestMistakesOnTheCommandLineAreNamed(t *testing.T) {
	s := newAuditedSpace(t)
	for line, want := range map[string]string{
		"audit inventry":        "did you mean inventory?",
		"graph order":           "did you mean orders?",
		"dlq list notification": "did you mean notifications?",
		"parked list inventory": `there is no OutboxRelay named "inventory"`,
		"pause shop/orders":     "give a namespace with -n",
		"audit a b":             "usage: kubectl waybill audit [NAME]",
		"audit -o xml":          "use one of text, html, json, yaml",
		"adit":                  "did you mean audit?",
		"dlq reply inventory":   "did you mean replay?",
		"dlq replay inventory":  "say why with --reason",
		"dlq discard inventory --reason=x --max=0":   "must be 1 or more",
		"dlq discard inventory --reason=x --after=":  "cannot be empty",
		"dlq discard inventory --reason=x -y --id=":  "spec.filter.messageIDs[0]",
		"dlq list inventory --before 2027-01-02":     "give one with its zone",
		"dlq list inventory --before 2h --after 1h":  "give --after the earlier time",
		"dlq list inventory --timeout 100ms":         "the manager has not taken it up",
		"pause inventory":                            "scale the workload itself",
		"approve inventory 0123456789":               `has no change "0123456789" to approve`,
		"import debezium testdata/no-such-file.json": "no such file",
	} {
		r := s.run(strings.Fields(line)...)
		assert.Equal(t, exitError, r.code, line)
		assert.Contains(t, r.err, want, line)
	}
	assert.Empty(t, s.replays(), "a preview is deleted even if it never ran")
}

func TestNoKubeconfigMeansNoCluster(t *testing.T) {
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	_, err := (&app{kube: genericclioptions.NewConfigFlags(true)}).connect(false)
	assert.ErrorContains(t, err, "no cluster is chosen")
}

func TestPauseAndResume(t *testing.T) {
	s := newAuditedSpace(t)
	s.run("pause", "notifications").exits(t, 0)
	assert.True(t, s.policy("notifications").Spec.Suspend)
	assert.Contains(t, s.run("pause", "notifications").exits(t, 0).out, "already paused")
	s.run("resume", "notifications").exits(t, 0)
	assert.False(t, s.policy("notifications").Spec.Suspend)

	s.create(resourceText("DeliveryPolicy", "orders", "connectionRef: {name: kafka}, kafka: {topic: t}"))
	assert.Contains(t, s.run("pause", "orders").exits(t, exitError).err, "say dpol/orders or obr/orders")
	s.run("pause", "obr/orders").exits(t, 0)
	assert.Equal(t, "true", apiServer.Kubectl(t, "-n", s.name, "get", "obr/orders", "-o=jsonpath={.spec.suspend}"))

	started := decode[v1alpha1.DeadLetterReplay](t, s.run("dlq", "replay", "inventory", "--reason=mended", "--wait=false", "-ojson").exits(t, 0))
	s.run("pause", "dlr/"+started.Name).exits(t, 0)
	assert.True(t, s.replays()[0].Spec.Suspend)
}

func TestCompletionOffersNames(t *testing.T) {
	s := newAuditedSpace(t)
	complete := func(line string) string {
		words := strings.Fields(fmt.Sprintf("__complete --kubeconfig %s -n %s %s", apiServer.Kubeconfig, s.name, line))
		return strings.TrimSuffix(plugin(t, "", words...).exits(t, 0).out, "\n:4\n")
	}
	assert.Equal(t, "inventory", complete("dlq list inv"))
	assert.Equal(t, "obr/orders", complete("pause obr/"))
	assert.Equal(t, s.name, complete("audit --namespace "+s.name))
}
