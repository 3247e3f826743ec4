package controllers

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/test/testenv"
)

// kafkaHarness is a harness with the connection "kafka", and a person's hands on that cluster.
type kafkaHarness struct {
	*harness
	k *testenv.KafkaSpace
}

func newKafkaHarness(t *testing.T) kafkaHarness {
	t.Helper()
	k := testenv.Kafka(t) // first, so that its topics are deleted after the manager has stopped
	h := kafkaHarness{newHarness(t), k}
	h.ConnectKafka(k.Brokers)
	return h
}

func (h kafkaHarness) createSingleReplica(name string, partitions int32, configs map[string]*string) string {
	h.t.Helper()
	topic := h.k.Name(name)
	_, err := h.k.Admin.CreateTopic(h.t.Context(), partitions, 1, configs, topic)
	require.NoError(h.t, err)
	h.k.AwaitTopic(h.t, topic)
	return topic
}

func (h kafkaHarness) alter(topic, key, value string) {
	h.t.Helper()
	altered, err := h.k.Admin.AlterTopicConfigs(h.t.Context(), []kadm.AlterConfig{{Name: key, Value: &value}}, topic)
	require.NoError(h.t, err)
	require.NoError(h.t, altered[0].Err)
}

func (h kafkaHarness) waitConfig(topic, key, value string) {
	h.t.Helper()
	testenv.Eventually(h.t, func(c *assert.CollectT) {
		described, err := h.k.Admin.DescribeTopicConfigs(h.t.Context(), topic)
		require.NoError(c, err)
		i := slices.IndexFunc(described[0].Configs, func(config kadm.Config) bool { return config.Key == key })
		require.GreaterOrEqual(c, i, 0, described[0].Err)
		assert.Equal(c, value, described[0].Configs[i].MaybeValue(), key)
	})
}

func (h kafkaHarness) waitShape(topic string, partitions, replicas int) {
	h.t.Helper()
	testenv.Eventually(h.t, func(c *assert.CollectT) {
		topics, err := h.k.Admin.ListTopics(h.t.Context(), topic)
		require.NoError(c, err)
		assert.Len(c, topics[topic].Partitions, partitions)
		for _, p := range topics[topic].Partitions {
			assert.Len(c, p.ISR, replicas)
		}
	})
}

// waitTopics waits until the test's topics are exactly these.
func (h kafkaHarness) waitTopics(want ...string) {
	h.t.Helper()
	testenv.Eventually(h.t, func(c *assert.CollectT) {
		topics, err := h.k.Admin.ListTopics(h.t.Context())
		require.NoError(c, err)
		assert.ElementsMatch(c, want, slices.DeleteFunc(topics.Names(), func(name string) bool {
			return !strings.HasPrefix(name, h.k.Prefix)
		}))
	})
}

func (h kafkaHarness) produce(topic string, count int, age time.Duration) {
	h.t.Helper()
	h.k.AwaitTopic(h.t, topic) // Ready speaks for the manager's broker, and a producer may ask another
	records := make([]*kgo.Record, count)
	for i := range records {
		records[i] = &kgo.Record{Topic: topic, Value: []byte("a message"), Timestamp: time.Now().Add(-age)}
	}
	require.NoError(h.t, h.k.Client(h.t).ProduceSync(h.t.Context(), records...).FirstErr())
}

func firstPartitionAt(topic string, offset int64) kadm.Offsets {
	var offsets kadm.Offsets
	offsets.AddOffset(topic, 0, offset, -1)
	return offsets
}

func (h kafkaHarness) commit(group, topic string, offset int64) {
	h.t.Helper()
	testenv.Eventually(h.t, func(c *assert.CollectT) {
		assert.NoError(c, h.k.Admin.CommitAllOffsets(h.t.Context(), group, firstPartitionAt(topic, offset)))
	})
}

// waitIncident waits for an incident whose cause matches the pattern.
func (h kafkaHarness) waitIncident(name, pattern string) {
	h.t.Helper()
	h.WaitPolicy(name, func(c *assert.CollectT, status v1alpha1.DeliveryPolicyStatus) {
		causes := ""
		for _, incident := range status.Incidents {
			causes += incident.Cause + "\n"
		}
		assert.Regexp(c, pattern, causes)
	})
}
