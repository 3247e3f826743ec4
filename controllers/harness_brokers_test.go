package controllers

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/waybill-operator/waybill/test/testenv"
)

// smallQueue is the cheapest RabbitMQ policy with a dead-letter queue. It takes the queue's name.
const smallQueue = `{rabbitmq: {queue: %q}, retry: {maxAttempts: 1}, durability: {replicas: 1}}`

func queuesOf(t *testing.T, v *testenv.VHost) []string {
	t.Helper()
	queues, err := v.Admin.ListQueuesIn(v.Name)
	require.NoError(t, err)
	var names []string
	for _, queue := range queues {
		names = append(names, queue.Name)
	}
	return names
}

// waitTopicSetting waits, as each Kafka broker learns of a change in its own time. An empty value
// waits for the topic to be gone.
func waitTopicSetting(t *testing.T, k *testenv.KafkaSpace, topic, key, value string) {
	t.Helper()
	testenv.Eventually(t, func(c *assert.CollectT) {
		described, err := k.Admin.DescribeTopicConfigs(t.Context(), topic)
		require.NoError(c, err)
		found := ""
		for _, config := range described[0].Configs {
			if config.Key == key {
				found = config.MaybeValue()
			}
		}
		assert.Equal(c, value, found, "%s of %s", key, topic)
	})
}

func setTopicSetting(t *testing.T, k *testenv.KafkaSpace, topic, key, value string) {
	t.Helper()
	responses, err := k.Admin.AlterTopicConfigs(t.Context(), []kadm.AlterConfig{{Name: key, Value: &value}}, topic)
	require.NoError(t, err)
	require.NoError(t, responses[0].Err)
}
