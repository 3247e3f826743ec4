package cli

import (
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/waybill-operator/waybill/internal/manifest"
	"github.com/waybill-operator/waybill/internal/topology"
)

const payments = `apiVersion: waybill.dev/v1alpha1
kind: DeliveryPolicy
metadata:
  name: payments
spec:
  connectionRef: {name: kafka}
  kafka:
    topic: orders
    partitions: 12
    consumerGroup: pay
  retry:
    maxAttempts: 3
    backoff: {initial: 45s, multiplier: 2}
`

func planOf(t *testing.T, text string, args ...string) result {
	return plugin(t, text, append([]string{"plan", "-f", "-"}, args...)...)
}

func TestPlanPrintsObjectsTimelineAndRights(t *testing.T) {
	assert.Equal(t, `VALID  1 resource

DeliveryPolicy default/payments
  AtLeastOnce on Kafka: ordering None, timeout 30s, concurrency 32, management Full.
  Broker objects
    topic  orders                partitions=12
    topic  pay.orders.retry.45s  max.message.bytes=4198448 partitions=3
    topic  pay.orders.retry.90s  max.message.bytes=4198448 partitions=3
    topic  pay.orders.replay     max.message.bytes=4198448 partitions=3
    topic  pay.orders.dlq        max.message.bytes=4198448 message.timestamp.type=LogAppendTime partitions=3
           (each topic made)     cleanup.policy=delete min.insync.replicas=2 replicas=3 retention.bytes=-1 retention.ms=-1 unclean.leader.election.enable=false
  Retry timeline
    attempt 1  at once
    attempt 2  after 45s, 45s in all
    attempt 3  after 90s, 2m15s in all
    then       pay.orders.dlq, kept forever
  Broker rights
    manager   Describe, DescribeConfigs, Read       topic orders, topic pay.orders.*
    manager   Describe, Read                        group pay
    manager   Create, AlterConfigs, Alter, Delete   topic orders, topic pay.orders.*
    manager   Describe                              the cluster
    consumer  Read                                  topic orders, group pay
    consumer  Read, Write                           topic pay.orders.*
    replays   Read, Write, Delete, DescribeConfigs  topic pay.orders.dlq
    replays   Write, DescribeConfigs                topic pay.orders.replay
  Note: BrokerConnection default/kafka is not in the manifests, so its kind of broker, grants and floors were not checked.
  Note: Kafka does not retry by itself: the timeline holds for the Go library, or a consumer that follows it.
`, planOf(t, payments).exits(t, 0).out)
}

func TestPlanTakesTheSamples(t *testing.T) {
	for _, folder := range []string{"../../config/samples", "../../config/samples/policies"} {
		assert.Contains(t, plugin(t, "", "plan", "-f", folder).exits(t, 0).out, "Retry timeline")
	}
}

func TestPlanListsWhatTheManagerMakes(t *testing.T) {
	s := newSpace(t)
	v := s.connectRabbitMQ()
	text := resourceText("DeliveryPolicy", "orders", "%s", strings.Replace(smallPolicy, "maxAttempts: 1", "maxAttempts: 2", 1))
	s.create(text)
	s.startManager()
	s.waitPolicy("orders", isReady)
	var made, planned []string
	queues, err := v.Admin.ListQueuesIn(v.Name)
	require.NoError(t, err)
	for _, queue := range queues {
		made = append(made, "queue "+queue.Name)
	}
	exchanges, err := v.Admin.ListExchangesIn(v.Name)
	require.NoError(t, err)
	for _, exchange := range exchanges {
		if exchange.Name != "" && !strings.HasPrefix(exchange.Name, "amq.") {
			made = append(made, "exchange "+exchange.Name)
		}
	}
	for _, o := range decode[plan](t, planOf(t, text, "-o", "json")).Resources[0].Objects {
		if o.Kind == topology.Queue || o.Kind == topology.Exchange {
			planned = append(planned, named(o.Kind, o.Name))
		}
	}
	assert.ElementsMatch(t, made, planned)
}

func TestPlanLeavesOthersObjectsToThem(t *testing.T) {
	steered := decode[plan](t, planOf(t, resourceText("DeliveryPolicy", "p", "connectionRef: {name: r}, rabbitmq: {queue: q, declaredBy: Application}"), "-ojson")).Resources[0]
	assert.Equal(t, plannedObject{Kind: topology.Queue, Name: "q"}, steered.Objects[0])
	assert.True(t, slices.ContainsFunc(steered.Objects, func(o plannedObject) bool { return o.Kind == topology.BrokerPolicy && o.Created }))

	observed := planOf(t, payments+"  management: Observe\n").exits(t, 0).out
	assert.Equal(t, 5, strings.Count(observed, "(not made by this resource)"))
	assert.NotContains(t, observed, "Create")
}

func TestPlanReadsFilesAsPeopleSaveThem(t *testing.T) {
	asJSON, err := yaml.YAMLToJSON([]byte(payments))
	require.NoError(t, err)
	wide := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(payments)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	want := planOf(t, payments).out
	for name, text := range map[string]string{
		"BOM and CRLF":    "\ufeff" + strings.ReplaceAll(payments, "\n", "\r\n"),
		"UTF-16":          string(wide),
		"empty documents": "# a comment\n---\n---\n" + payments + "---\n# the end",
		"with status":     payments + "status: {summary: 7}\n",
		"JSON":            "\ufeff\t" + strings.ReplaceAll(string(asJSON), "/", `\/`),
		"List":            "apiVersion: v1\nkind: List\nitems:\n- " + strings.ReplaceAll(payments, "\n", "\n  "),
		"JSON List":       `{"kind": "List", "items": [` + string(asJSON) + "]}",
	} {
		assert.Equal(t, want, planOf(t, text).out, name)
	}
}

// Each of these is also put to the API server, which must agree.
func TestPlanRefusesWhatTheAPIServerRefuses(t *testing.T) {
	s := newSpace(t)
	for _, c := range []struct{ old, new, want string }{
		{"partitions: 12", "partitons: 12", ":9: unknown field spec.kafka.partitons; did you mean partitions?"},
		{"partitions: 12", `partitions: "12"`, ":9: spec.kafka.partitions: must be of type integer"},
		{"maxAttempts: 3", "maxAttempts: 21", ":12: spec.retry.maxAttempts: should be less than or equal to 20"},
		{"45s", "1.5d", ":13: spec.retry.backoff.initial: should match"},
		{"consumerGroup: pay", "consumerGroup: no", ":10: spec.kafka.consumerGroup: must be of type string"},
		{"  retry:", "  guarantee: ExactlyOnce\n  retry:", ":11: spec.guarantee: ExactlyOnce holds only inside a boundary"},
		{"  retry:", "  ordering: perkey\n  retry:", `:11: spec.ordering: "perkey" is not one of the supported values`},
		{"name: payments", "name: Payments", ":4: metadata.name: a lowercase RFC 1123"},
		{"name: payments", "name: " + strings.Repeat("p", 53), ":1: the name must leave room"},
		{"  connectionRef: {name: kafka}\n", "", ":5: spec.connectionRef: Required value"},
		{"kind: DeliveryPolicy", "kind: DeliveryPolcy", "did you mean DeliveryPolicy?"},
		{"v1alpha1", "v1", ":1: apiVersion must be waybill.dev/v1alpha1"},
	} {
		text := strings.Replace(payments, c.old, c.new, 1)
		assert.Contains(t, planOf(t, text).exits(t, exitNo).out, c.want)
		documents, err := manifest.Read("case", strings.NewReader(text))
		require.NoError(t, err)
		resource := &unstructured.Unstructured{Object: documents[0].Object}
		resource.SetNamespace(s.name)
		assert.Error(t, s.Create(t.Context(), resource, client.DryRunAll, client.FieldValidation("Strict")), c.new)
	}
	s.create(payments)
}

func TestPlanNamesTheLineAndCauseOfOtherFaults(t *testing.T) {
	rabbit := resourceText("BrokerConnection", "kafka", "rabbitmq: {url: 'amqp://r', managementURL: 'http://r', secretRef: {name: s}}")
	shared := resourceText("BrokerConnection", "kafka, namespace: platform", "kafka: {bootstrapServers: ['k:9092']}, sharing: {namespaceSelector: {}, namePrefix: '{namespace}.'}")
	queue := func(name string) string {
		return resourceText("DeliveryPolicy", name, "connectionRef: {name: r}, rabbitmq: {queue: q}")
	}
	for _, c := range []struct{ text, want string }{
		{payments + "\tordering: None\n", "<stdin>:14: not valid YAML"},
		{payments + "  kafka: {}\n", `<stdin>:14: the key "kafka" is also at line 7`},
		{payments + "  ordering: {{ .Values.ordering }}\n", "<stdin>:14: a value starts with {{"},
		{"a: &a [*a]\n", "contains itself"},
		{"{\n\"kind\": \"List\",\n\"items\": [}", "<stdin>:3: not valid JSON"},
		{payments + "# caf\xe9\n", "<stdin>:14: this is not UTF-8 text"},
		{"```yaml\n" + payments + "```\n", "<stdin>:1: not valid YAML or JSON: remove the Markdown fence"},
		{strings.Replace(payments, "topic: ", "topic:\u00a0", 1), "<stdin>:8: not valid YAML or JSON: replace the no-break space"},
		{"some words\n", "<stdin>:1: expected an object"},
		{"name: x\n", "it needs apiVersion and kind"},
		{payments + "---\n" + payments, "<stdin>:18: DeliveryPolicy default/payments is also at <stdin>:4"},
		{payments + rabbit, "this policy is for the other broker"},
		{queue("a") + queue("b"), "<stdin>:10: DeliveryPolicy b would not be accepted: queue q belongs to the older DeliveryPolicy default/a"},
		{strings.Replace(payments, "{name: kafka}", "{name: kafka, namespace: platform}", 1) + shared, "group pay is outside what namespace default may use"},
	} {
		assert.Contains(t, planOf(t, c.text).exits(t, exitNo).out, c.want)
	}
	assert.Contains(t, planOf(t, "{apiVersion: v1, kind: ConfigMap}").exits(t, exitError).err, "there is no Waybill resource")
}

func FuzzPlanEndsInAVerdictOrAMessage(f *testing.F) {
	for _, seed := range []string{payments, `{"kind":"List","items":[{"a":[1,null]},3]}`, "a: &a [*a]", "kind: List\n<<: {items: [{}]}", "\xff\xfe{"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, r := range []result{planOf(t, text), plugin(t, text, "import", "debezium", "-")} {
			assert.NotEmpty(t, r.out+r.err)
			assert.NotContains(t, r.out+r.err, "\x1b")
		}
	})
}
