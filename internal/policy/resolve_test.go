package policy

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/topology"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

const (
	kafkaAt    = `kafka: {bootstrapServers: ["k:9092"]}, `
	rabbitMQAt = `rabbitmq: {url: "amqp://r", secretRef: {name: s}}, `
)

// resolveYAML resolves a policy of namespace team against a connection of the given namespace.
func resolveYAML(t testing.TB, connectionNamespace, connectionSpec, spec string) (*v1alpha1.DeliveryPolicy, *topology.Policy, error) {
	t.Helper()
	connection := &v1alpha1.BrokerConnection{ObjectMeta: metav1.ObjectMeta{Namespace: connectionNamespace, Name: "c"}}
	require.NoError(t, yaml.UnmarshalStrict([]byte("{"+connectionSpec+"}"), &connection.Spec))
	resource := &v1alpha1.DeliveryPolicy{ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: "p", UID: "uid", Generation: 1}}
	require.NoError(t, yaml.UnmarshalStrict([]byte("{"+spec+"}"), &resource.Spec))
	access, err := Admit(connection, "team", nil)
	require.NoError(t, err)
	p, err := Resolve(resource, access)
	return resource, p, err
}

func TestResolveAppliesTheDocumentedDefaults(t *testing.T) {
	_, p, err := resolveYAML(t, "team", kafkaAt, `kafka: {topic: t, consumerGroup: g}`)
	require.NoError(t, err)
	assert.Equal(t, &topology.Policy{
		Settings: delivery.Settings{
			Policy: "team/p", Guarantee: delivery.AtLeastOnce, Ordering: delivery.Unordered, Timeout: 30 * time.Second, Concurrency: 32,
			Deduplication: delivery.Deduplication{Strategy: delivery.ProcessedMessages, Retention: 30 * delivery.Day},
			Retry:         delivery.Retry{MaxAttempts: 5, Backoff: delivery.Backoff{Initial: 5 * time.Second, Multiplier: 5, Max: 10 * time.Minute}},
			Kafka: &delivery.KafkaSettings{
				BootstrapServers: []string{"k:9092"}, Topic: "t", Group: "g", StartFrom: delivery.Earliest,
				RetryTopics:     []string{"g.t.retry.5s", "g.t.retry.25s", "g.t.retry.125s", "g.t.retry.10m"},
				DeadLetterTopic: "g.t.dlq", ReplayTopic: "g.t.replay",
			},
		},
		Owner: "team/p", Connection: "team/c", Management: topology.Full, OwnsSource: true, DeadLetterRetention: topology.Forever,
	}, p, "durability and the topic's settings stay omitted")
}

func TestADefaultDelayGivesWayToADeclaredOne(t *testing.T) {
	for spec, delays := range map[string][]time.Duration{
		`retry: {maxAttempts: 3, backoff: {initial: 1h}}`: {time.Hour, time.Hour},
		`retry: {maxAttempts: 3, backoff: {max: 2s}}`:     {2 * time.Second, 2 * time.Second},
		`guarantee: AtMostOnce`:                           nil,
	} {
		_, p, err := resolveYAML(t, "team", rabbitMQAt, `rabbitmq: {queue: q}, `+spec)
		require.NoError(t, err)
		assert.Equal(t, delays, p.Retry.Delays(), spec)
	}
}

func TestATenantIsHeldToItsNamesAndFloors(t *testing.T) {
	const sharing = kafkaAt + `sharing: {namespaceSelector: {}, namePrefix: "{namespace}.", minReplicas: 4, minInSyncReplicas: 3, grants: [
		{namespace: team, own: [exact, "wild.*"], subscribe: ["feed.*"]}, {namespace: other, own: ["*"]}]}`
	for spec, reason := range map[string]string{
		`kafka: {topic: team.t}`:                                            "",
		`kafka: {topic: exact, consumerGroup: wild.g}`:                      "",
		`kafka: {topic: feed.t, consumerGroup: team.g}`:                     "",
		`kafka: {topic: feed.t}, management: Observe`:                       "",
		`kafka: {topic: team}`:                                              v1alpha1.ReasonNotGranted,
		`kafka: {topic: teamx.t}`:                                           v1alpha1.ReasonNotGranted,
		`kafka: {topic: exact.more}`:                                        v1alpha1.ReasonNotGranted,
		`kafka: {topic: wildxt}`:                                            v1alpha1.ReasonNotGranted,
		`kafka: {topic: feed.t}`:                                            v1alpha1.ReasonNotGranted,
		`kafka: {topic: team.t, consumerGroup: feed.g}`:                     v1alpha1.ReasonNotGranted,
		`kafka: {topic: team.t}, durability: {replicas: 3}`:                 v1alpha1.ReasonBelowFloor,
		`kafka: {topic: team.t}, durability: {minInSyncReplicas: 2}`:        v1alpha1.ReasonBelowFloor,
		`kafka: {topic: team.t, consumerGroup: team.g}, dispatch: {}`:       "",
		`kafka: {topic: team.t}, processing: {timeout: 99999999999999999d}`: v1alpha1.ReasonInvalidSpec,
	} {
		t.Run(spec, func(t *testing.T) {
			_, p, err := resolveYAML(t, "platform", sharing, spec)
			if reason != "" {
				var problem *topology.Problem
				require.ErrorAs(t, err, &problem)
				assert.Equal(t, reason, problem.Reason, problem.Message)
				return
			}
			require.NoError(t, err)
			assert.Equal(t, topology.Durability{Replicas: 4, MinInSyncReplicas: 3}, p.Durability)
			assert.Equal(t, p.Kafka.Topic != "feed.t", p.OwnsSource)
		})
	}
}
