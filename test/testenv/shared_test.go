package testenv_test

import (
	"context"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/waybill-operator/waybill/test/testenv"
)

func TestDatabaseGoesWithItsSlots(t *testing.T) {
	t.Parallel()
	var name string
	t.Run("use", func(t *testing.T) {
		db := testenv.Postgres(t)
		name = db.Name
		db.Exec(t, "SELECT pg_create_logical_replication_slot($1, 'pgoutput')", db.Name)
	})
	var left int
	require.NoError(t, testenv.Postgres(t).Pool.QueryRow(t.Context(), `SELECT
		(SELECT count(*) FROM pg_database WHERE datname = $1) +
		(SELECT count(*) FROM pg_replication_slots WHERE slot_name = $1)`, name).Scan(&left))
	assert.Zero(t, left)
}

func TestQuorumQueueSpansTheCluster(t *testing.T) {
	t.Parallel()
	v := testenv.RabbitMQ(t)
	_, err := v.Channel(t).QueueDeclare("q", true, false, false, false, amqp.Table{"x-queue-type": "quorum"})
	require.NoError(t, err)
	testenv.Eventually(t, func(c *assert.CollectT) {
		queue, err := v.Admin.GetQueue(v.Name, "q")
		require.NoError(c, err)
		assert.Len(c, queue.Members, len(v.Addrs))
	})
}

func TestKafkaTransactionCommitsAndTopicIsRemoved(t *testing.T) {
	t.Parallel()
	var topic string
	t.Run("use", func(t *testing.T) {
		k := testenv.Kafka(t)
		topic = k.CreateTopic(t, "orders", 1, nil)
		client := k.Client(t, kgo.TransactionalID(k.Name("tx")), kgo.ConsumeTopics(topic),
			kgo.ConsumerGroup(k.Name("group")), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
		require.NoError(t, client.BeginTransaction())
		require.NoError(t, client.ProduceSync(t.Context(), &kgo.Record{Topic: topic, Value: []byte("paid")}).FirstErr())
		require.NoError(t, client.EndTransaction(t.Context(), kgo.TryCommit))
		ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
		defer cancel()
		records := client.PollFetches(ctx).Records()
		require.Len(t, records, 1)
		assert.Equal(t, "paid", string(records[0].Value))
	})
	admin := testenv.Kafka(t).Admin
	testenv.Eventually(t, func(c *assert.CollectT) {
		topics, err := admin.ListTopics(t.Context())
		require.NoError(c, err)
		assert.NotContains(c, topics.Names(), topic)
	})
}

func TestKafkaProxyKeepsClientsOnTheProxy(t *testing.T) {
	t.Parallel()
	k := testenv.Kafka(t)
	topic := k.CreateTopic(t, "orders", 1, nil)
	proxy := testenv.KafkaProxy(t, k.Brokers)
	client := k.Client(t, kgo.SeedBrokers(proxy.Addr()), kgo.DefaultProduceTopic(topic))
	require.NoError(t, client.ProduceSync(t.Context(), kgo.StringRecord("first")).FirstErr())

	proxy.DropReplies()
	outcome := make(chan error, 1)
	client.Produce(t.Context(), kgo.StringRecord("second"), func(_ *kgo.Record, err error) { outcome <- err })
	testenv.Eventually(t, func(c *assert.CollectT) {
		ends, err := k.Admin.ListEndOffsets(t.Context(), topic)
		require.NoError(c, err)
		assert.EqualValues(c, 2, ends[topic][0].Offset)
	})
	select {
	case err := <-outcome:
		t.Fatalf("the client heard from the broker past the proxy: %v", err)
	case <-time.After(200 * time.Millisecond):
	}
	proxy.Heal()
	require.NoError(t, <-outcome)
}
