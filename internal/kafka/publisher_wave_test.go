package kafka

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/waybill-operator/waybill/pkg/delivery"
	"github.com/waybill-operator/waybill/test/testenv"
)

func TestFirstWaveToATopicLeavesNoGapInAKey(t *testing.T) {
	t.Parallel()
	k := testenv.Kafka(t)
	known, fresh := k.CreateTopic(t, "known", 1, nil), k.CreateTopic(t, "fresh", 1, map[string]string{"cleanup.policy": "compact"})
	publisher, err := NewPublisher(&delivery.KafkaConnection{BootstrapServers: k.Brokers}, PublisherOptions{ClientID: "test"})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, publisher.Close()) })
	// The client stalls amid the wave, long enough for the broker to answer whatever has been sent by then.
	stall := sync.OnceFunc(func() { time.Sleep(time.Second) })
	publisher.options = append(publisher.options, kgo.RecordPartitioner(kgo.BasicConsistentPartitioner(func(string) func(*kgo.Record, int) int {
		return func(record *kgo.Record, _ int) int {
			if string(record.Value) == "second" {
				stall()
			}
			return 0
		}
	})))
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	defer cancel()
	require.NoError(t, publisher.Publish(ctx, []delivery.Message{{ID: "warm", Topic: known}})[0].Err)

	// A compacted topic rejects a whole batch that has a record with no key.
	results := publisher.Publish(ctx, []delivery.Message{
		{ID: "0", Topic: fresh},
		{ID: "1", Topic: fresh, Key: []byte("k"), Payload: []byte("first")},
		{ID: "2", Topic: fresh, Key: []byte("k"), Payload: []byte("second")},
	})
	assert.Equal(t, delivery.Invalid, results[0].Outcome)
	records := k.Client(t, kgo.ConsumeTopics(fresh)).PollFetches(ctx).Records()
	require.NotEmpty(t, records)
	assert.Equal(t, "first", string(records[0].Value))
}
