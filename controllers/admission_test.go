package controllers

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/waybill-operator/waybill/api/v1alpha1"
)

// schemaRule is a spec that admission takes, and the nearest one that it refuses.
type schemaRule struct{ name, accepted, refused, message string }

const (
	onKafka  = "connectionRef: {name: c}, kafka: {topic: t, consumerGroup: g}, "
	onRabbit = "connectionRef: {name: c}, rabbitmq: {queue: q}, "
	dispatch = "dispatch: {service: {name: s, port: 80}}, "
)

func (h *harness) rawResource(kind, name, spec string) *unstructured.Unstructured {
	h.t.Helper()
	resource := &unstructured.Unstructured{}
	require.NoError(h.t, yaml.Unmarshal(fmt.Appendf(nil, "{apiVersion: %s, kind: %s, metadata: {namespace: %s, name: %s}, spec: {%s}}",
		v1alpha1.GroupVersion, kind, h.Namespace, name, spec), resource))
	return resource
}

// listOf is a YAML list of numbered items.
func listOf(length int, format string) string {
	items := make([]string, length)
	for i := range items {
		items[i] = fmt.Sprintf(format, i)
	}
	return "[" + strings.Join(items, ", ") + "]"
}

func checkSchemaRules(t *testing.T, kind string, rules []schemaRule) {
	h := newStoppedHarness(t)
	for _, rule := range rules {
		t.Run(rule.name, func(t *testing.T) {
			h := h.In(t)
			assert.NoError(t, h.Create(t.Context(), h.rawResource(kind, "x", rule.accepted), client.DryRunAll))
			assert.ErrorContains(t, h.Create(t.Context(), h.rawResource(kind, "x", rule.refused), client.DryRunAll), rule.message)
		})
	}
}

func TestAdmissionOfPolicies(t *testing.T) {
	t.Parallel()
	kafka := func(fields string) string { return "connectionRef: {name: c}, kafka: {" + fields + "}, " }
	rabbit := func(fields string) string { return "connectionRef: {name: c}, rabbitmq: {" + fields + "}, " }
	const atMostOnce, topicAlone = "guarantee: AtMostOnce, rationale: cheap, ", "connectionRef: {name: c}, kafka: {topic: t}, "
	rules := []schemaRule{
		{"no broker", onKafka, "connectionRef: {name: c}", "set exactly one of kafka and rabbitmq"},
		{"two brokers", onRabbit, onRabbit + "kafka: {topic: t}", "set exactly one of kafka and rabbitmq"},
		{"loss with no rationale", onKafka + atMostOnce, onKafka + "guarantee: AtMostOnce", "say in rationale why"},
		{"AtMostOnce with retries", onKafka + "retry: {}", onKafka + atMostOnce + "retry: {}", "remove retry and deadLetter"},
		{"AtMostOnce with dead letters", onRabbit + "deadLetter: {}", onRabbit + atMostOnce + "deadLetter: {}", "remove retry and deadLetter"},
		{"ExactlyOnce with no boundary", onKafka + "guarantee: ExactlyOnce, boundary: {type: KafkaTransaction}", onKafka + "guarantee: ExactlyOnce", "set boundary.type"},
		{"ExactlyOnce with no type", onKafka + "boundary: {owner: us}", onKafka + "guarantee: ExactlyOnce, boundary: {owner: us}", "set boundary.type"},
		{"ExactlyOnce on a cache", onKafka + "boundary: {deduplication: {strategy: TTLCache}}",
			onKafka + "guarantee: ExactlyOnce, boundary: {type: IdempotencyKey, deduplication: {strategy: TTLCache}}", "use the strategy ProcessedMessages"},
		{"KafkaTransaction on RabbitMQ", onRabbit + "boundary: {type: PostgresTransaction}", onRabbit + "boundary: {type: KafkaTransaction}", "KafkaTransaction needs Kafka"},
		{"VersionCheck out of order", onKafka + "ordering: PerKey, boundary: {deduplication: {strategy: VersionCheck}}",
			onKafka + "boundary: {deduplication: {strategy: VersionCheck}}", "set ordering to PerKey"},
		{"dispatch in a PostgreSQL transaction", onKafka + dispatch + "boundary: {type: IdempotencyKey}", onKafka + dispatch + "boundary: {type: PostgresTransaction}", "cannot join a transaction"},
		{"dispatch in a Kafka transaction", onKafka + dispatch, onKafka + dispatch + "boundary: {type: KafkaTransaction}", "cannot join a transaction"},
		{"min ISR above replicas", onKafka + "durability: {replicas: 2, minInSyncReplicas: 2}", onKafka + "durability: {replicas: 1, minInSyncReplicas: 2}", "raise replicas"},
		{"min ISR above the default replicas", onKafka + "durability: {minInSyncReplicas: 3}", onKafka + "durability: {minInSyncReplicas: 4}", "3 if omitted"},
		{"min ISR on RabbitMQ", onRabbit + "durability: {replicas: 3}", onRabbit + "durability: {minInSyncReplicas: 2}", "remove minInSyncReplicas"},
		{"startFrom with no group", kafka("topic: t, consumerGroup: g, startFrom: Latest"), kafka("topic: t, startFrom: Latest"), "set consumerGroup"},
		{"Observe and Delete", onKafka + "management: RetryOnly, deletionPolicy: Delete", onKafka + "management: Observe, deletionPolicy: Delete", "use the deletionPolicy Retain"},
		{"Observe and dispatch", onKafka + dispatch + "management: RetryOnly", onKafka + dispatch + "management: Observe", "use RetryOnly or Full"},
		{"pod with no dispatcher", onKafka + dispatch + "pod: {labels: {a: b}}", onKafka + "pod: {labels: {a: b}}", "set dispatch"},
		{"suspend with no dispatcher", onKafka + dispatch + "suspend: true", onKafka + "suspend: true", "set dispatch"},
		{"a pod's image", onKafka + dispatch + "pod: {priorityClassName: high}", onKafka + dispatch + "pod: {image: other}", `unknown field "spec.pod.image"`},
		{"an internal topic", kafka("topic: _t"), kafka("topic: __consumer_offsets"), "Kafka reserves this name"},
		{"a topic of dots", kafka("topic: a..b"), kafka("topic: .."), "Kafka reserves this name"},
		{"a topic with a space", kafka("topic: " + strings.Repeat("t", 249)), kafka("topic: a b"), "spec.kafka.topic"},
		{"a reserved queue", rabbit("queue: amqp.orders"), rabbit("queue: amq.orders"), "RabbitMQ reserves this name"},
		{"a queue too long", rabbit("queue: " + strings.Repeat("q", 255)), rabbit("queue: " + strings.Repeat("q", 256)), "255"},
		{"the default exchange", rabbit("queue: q, exchange: amq.topic, routingKeys: [a]"), rabbit("queue: q, exchange: amq.default, routingKeys: [a]"), "nothing can be bound"},
		{"an exchange with no keys", rabbit("queue: q, exchange: x, routingKeys: ['#']"), rabbit("queue: q, exchange: x"), "set both"},
		{"keys with no exchange", rabbit("queue: q, exchange: x, routingKeys: ['']"), rabbit("queue: q, routingKeys: [a]"), "set both"},
		{"a key twice", rabbit("queue: q, exchange: x, routingKeys: [a, b]"), rabbit("queue: q, exchange: x, routingKeys: [a, a]"), "Duplicate value"},
		{"too many attempts", onKafka + "retry: {maxAttempts: 20}", onKafka + "retry: {maxAttempts: 21}", "less than or equal to 20"},
		{"a topic too long", kafka("topic: " + strings.Repeat("t", 249)), kafka("topic: " + strings.Repeat("t", 250)), "249"},
		{"a group too long", kafka("topic: t, consumerGroup: " + strings.Repeat("g", 249)), kafka("topic: t, consumerGroup: " + strings.Repeat("g", 250)), "249"},
		{"too many partitions", kafka("topic: t, partitions: 4096"), kafka("topic: t, partitions: 4097"), "less than or equal to 4096"},
		{"too many replicas", onKafka + "durability: {replicas: 9}", onKafka + "durability: {replicas: 10}", "less than or equal to 9"},
		{"too many keys", rabbit("queue: q, exchange: x, routingKeys: " + listOf(64, "k%d")), rabbit("queue: q, exchange: x, routingKeys: " + listOf(65, "k%d")), "at most 64 items"},
		{"too many side effects", onKafka + "boundary: {sideEffects: " + listOf(16, "{name: e%d, protection: None}") + "}",
			onKafka + "boundary: {sideEffects: " + listOf(17, "{name: e%d, protection: None}") + "}", "at most 16 items"},
		{"no attempt", onKafka + "retry: {maxAttempts: 1}", onKafka + "retry: {maxAttempts: 0}", "greater than or equal to 1"},
		{"max below initial", onKafka + "retry: {backoff: {initial: 1d, max: 24h}}", onKafka + "retry: {backoff: {initial: 1d1ms, max: 24h}}", "raise max"},
		{"no first delay", onKafka + "retry: {backoff: {initial: 1ms}}", onKafka + "retry: {backoff: {initial: 0s}}", "from 1ms to 30d"},
		{"too long a delay", onKafka + "retry: {backoff: {max: 30d}}", onKafka + "retry: {backoff: {max: 31d}}", "from 1ms to 30d"},
		{"too long a timeout", onKafka + "processing: {timeout: 11h60m}", onKafka + "processing: {timeout: 1d}", "from 1ms to 12h"},
		{"a fraction of a day", onKafka + "retry: {backoff: {max: 1d12h}}", onKafka + "retry: {backoff: {max: 1.5d}}", "should match"},
		{"a timeout of Forever", onKafka + "deadLetter: {retention: Forever}", onKafka + "processing: {timeout: Forever}", "should match"},
		{"a retention of zero", kafka("topic: t, retention: 10d"), kafka("topic: t, retention: 0d"), "keeps nothing"},
		{"a retention that would overflow", kafka("topic: t, retention: 9999d99999h"), kafka("topic: t, retention: 999999d"), "should match"},
		{"a side effect twice", onKafka + "boundary: {sideEffects: [{name: a, protection: None}, {name: b, protection: None}]}",
			onKafka + "boundary: {sideEffects: [{name: a, protection: None}, {name: a, protection: Ledger}]}", "Duplicate value"},
		{"a side effect named as a hop", onKafka + "boundary: {sideEffects: [{name: retry, protection: None}]}", onKafka + "boundary: {sideEffects: [{name: Retry, protection: None}]}", "should match"},
		{"a path that names a host", onKafka + "dispatch: {service: {name: s, port: 80, path: /a/b}}", onKafka + "dispatch: {service: {name: s, port: 80, path: '@other/'}}", "should match"},
	}
	for _, consumerField := range []string{"retry: {}", "deadLetter: {}", "processing: {}", "boundary: {}", dispatch} {
		rules = append(rules, schemaRule{"no group and " + consumerField, onKafka + consumerField, topicAlone + consumerField, "set kafka.consumerGroup"})
	}
	checkSchemaRules(t, "DeliveryPolicy", rules)

	t.Run("a name with no room for its children", func(t *testing.T) {
		h := newStoppedHarness(t)
		assert.NoError(t, h.Create(t.Context(), h.rawResource("DeliveryPolicy", strings.Repeat("n", 52), onKafka), client.DryRunAll))
		assert.ErrorContains(t, h.Create(t.Context(), h.rawResource("DeliveryPolicy", strings.Repeat("n", 53), onKafka), client.DryRunAll), "at most 52 characters")
	})
}

const (
	toKafka  = "kafka: {bootstrapServers: ['k:9092']}, "
	toRabbit = "rabbitmq: {url: 'amqp://r', managementURL: 'http://r', secretRef: {name: s}}, "
)

func TestAdmissionOfConnections(t *testing.T) {
	t.Parallel()
	kafka := func(fields string) string { return "kafka: {bootstrapServers: ['k:9092'], " + fields + "}" }
	sasl := func(fields string) string { return kafka("tls: {}, sasl: {secretRef: {name: s}, " + fields + "}") }
	rabbit := func(url, management, more string) string {
		return fmt.Sprintf("rabbitmq: {url: '%s', managementURL: '%s', secretRef: {name: s}, %s}", url, management, more)
	}
	sharing := func(fields string) string { return "sharing: {namespaceSelector: {}, " + fields + "}" }
	checkSchemaRules(t, "BrokerConnection", []schemaRule{
		{"no broker", toKafka, "", "set exactly one of kafka and rabbitmq"},
		{"two brokers", toRabbit, toKafka + toRabbit, "set exactly one of kafka and rabbitmq"},
		{"servers in one string", "kafka: {bootstrapServers: ['a:1', '[::1]:2']}", "kafka: {bootstrapServers: ['a:1,b:2']}", "its own host:port"},
		{"too many servers", "kafka: {bootstrapServers: " + listOf(32, `"k:%d"`) + "}", "kafka: {bootstrapServers: " + listOf(33, `"k:%d"`) + "}", "at most 32 items"},
		{"too many grants", toKafka + sharing("grants: "+listOf(256, "{namespace: n%d}")), toKafka + sharing("grants: "+listOf(257, "{namespace: n%d}")), "at most 256 items"},
		{"a server with a scheme", toKafka, "kafka: {bootstrapServers: ['SSL://a:1']}", "with no scheme"},
		{"a password in the URL", rabbit("amqp://r:5672/", "http://r", ""), rabbit("amqp://u:p@r", "http://r", ""), "the login goes in secretRef"},
		{"a virtual host in the URL", rabbit("amqp://r", "http://r", "vhost: v"), rabbit("amqp://r/v", "http://r", ""), "the virtual host in vhost"},
		{"a password in the management URL", rabbit("amqp://r", "https://r/prefix", ""), rabbit("amqp://r", "http://u:p@r", ""), "the login goes in secretRef"},
		{"TLS on a plain URL", rabbit("amqps://r", "https://r", "tls: {}"), rabbit("amqp://r", "https://r", "tls: {}"), "write amqps://"},
		{"IAM with no TLS", sasl("mechanism: AWS_MSK_IAM"), kafka("sasl: {mechanism: AWS_MSK_IAM, secretRef: {name: s}}"), "only over TLS"},
		{"a token URL for SCRAM", sasl("mechanism: OAUTHBEARER, tokenURL: 'https://t/x'"), sasl("mechanism: SCRAM-SHA-256, tokenURL: 'https://t/x'"), "is for the mechanism OAUTHBEARER"},
		{"scopes with no token URL", sasl("mechanism: OAUTHBEARER, tokenURL: 'https://t', scopes: [a]"), sasl("mechanism: OAUTHBEARER, scopes: [a]"), "set tokenURL"},
		{"a username for a token", sasl("mechanism: PLAIN, username: u"), sasl("mechanism: OAUTHBEARER, username: u"), "remove username"},
		{"sharing of no name", toKafka + sharing("grants: [{namespace: a, own: [b]}]"), toKafka + sharing(""), "tenants could use no name"},
		{"one prefix for all", toKafka + sharing("namePrefix: 'team.{namespace}.'"), toKafka + sharing("namePrefix: team."), "write {namespace} once"},
		{"a prefix that starts another", toKafka + sharing("namePrefix: '{namespace}_'"), toKafka + sharing("namePrefix: '{namespace}-'"), "no tenant's prefix starts another's"},
		{"a star inside a grant", toKafka + sharing("grants: [{namespace: a, own: ['b.*']}]"), toKafka + sharing("grants: [{namespace: a, own: ['*.b']}]"), "should match"},
		{"a min ISR floor on RabbitMQ", toKafka + sharing("namePrefix: '{namespace}.', minInSyncReplicas: 2"), toRabbit + sharing("namePrefix: '{namespace}.', minInSyncReplicas: 2"), "remove minInSyncReplicas"},
	})
}

func TestWhatLocatesDataCannotChange(t *testing.T) {
	t.Parallel()
	const policyKind, connectionKind, ref = "DeliveryPolicy", "BrokerConnection", "connectionRef: {name: c}, "
	checkChangeRules(t, []changeRule{
		{policyKind, onKafka, schemaRule{"connection", onKafka + "retry: {maxAttempts: 2}", "connectionRef: {name: d}, kafka: {topic: t, consumerGroup: g}", "connectionRef cannot change"}},
		{policyKind, onKafka, schemaRule{"connection's namespace", onKafka, "connectionRef: {name: c, namespace: other}, kafka: {topic: t, consumerGroup: g}", "connectionRef cannot change"}},
		{policyKind, onKafka, schemaRule{"broker", onKafka + "management: Observe", onRabbit, "the broker cannot change"}},
		{policyKind, onKafka, schemaRule{"topic", ref + "kafka: {topic: t, consumerGroup: g, partitions: 9}", ref + "kafka: {topic: u, consumerGroup: g}", "topic cannot change"}},
		{policyKind, onKafka, schemaRule{"group", onKafka + "ordering: PerKey", ref + "kafka: {topic: t, consumerGroup: h}", "consumerGroup cannot change"}},
		{policyKind, onKafka, schemaRule{"group removed", onKafka, ref + "kafka: {topic: t}", "consumerGroup cannot change"}},
		{policyKind, onRabbit, schemaRule{"queue", ref + "rabbitmq: {queue: q, exchange: x, routingKeys: [a]}", ref + "rabbitmq: {queue: r}", "queue cannot change"}},
		{policyKind, onRabbit, schemaRule{"ordering on RabbitMQ", onRabbit + "ordering: None", onRabbit + "ordering: PerKey", "ordering is fixed"}},
		{connectionKind, toKafka, schemaRule{"connection's broker", "kafka: {bootstrapServers: ['other:1']}", toRabbit, "the broker cannot change"}},
		{connectionKind, toRabbit, schemaRule{"virtual host", strings.Replace(toRabbit, "{url", "{vhost: /, url", 1), strings.Replace(toRabbit, "{url", "{vhost: v, url", 1), "vhost cannot change"}},
	})
}

// changeRule is a stored spec, an update that admission takes, and one that it refuses.
type changeRule struct {
	kind, first string
	schemaRule
}

func checkChangeRules(t *testing.T, rules []changeRule) {
	h := newStoppedHarness(t)
	for i, c := range rules {
		t.Run(c.name, func(t *testing.T) {
			h, name := h.In(t), fmt.Sprint("x", i)
			stored := h.rawResource(c.kind, name, c.first)
			require.NoError(t, h.Create(t.Context(), stored))
			update := func(spec string) error {
				next := h.rawResource(c.kind, name, spec)
				next.SetResourceVersion(stored.GetResourceVersion())
				return h.Update(t.Context(), next, client.DryRunAll)
			}
			assert.NoError(t, update(c.accepted))
			assert.ErrorContains(t, update(c.refused), c.message)
		})
	}
}
