package kafka_test

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/waybill-operator/waybill/hack/sandbox"
	"github.com/waybill-operator/waybill/internal/kafka"
	call "github.com/waybill-operator/waybill/internal/publish"
	"github.com/waybill-operator/waybill/pkg/delivery"
	"github.com/waybill-operator/waybill/test/testenv"
)

func openPublisher(t *testing.T, connection *delivery.KafkaConnection, compression string) func(...delivery.Message) []delivery.Result {
	publisher, err := kafka.NewPublisher(connection, kafka.PublisherOptions{ClientID: "test", Compression: compression})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, publisher.Close()) })
	return func(messages ...delivery.Message) []delivery.Result {
		ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
		defer cancel()
		return publisher.Publish(ctx, messages)
	}
}

func outcomesOf(results []delivery.Result) (outcomes []delivery.Outcome) {
	for _, result := range results {
		outcomes = append(outcomes, result.Outcome)
	}
	return outcomes
}

// publishedIDs reads a topic of one partition to its end.
func publishedIDs(t *testing.T, k *testenv.KafkaSpace, topic string) (ids []string) {
	ends, err := k.Admin.ListEndOffsets(t.Context(), topic)
	require.NoError(t, err)
	client := k.Client(t, kgo.ConsumeTopics(topic))
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	defer cancel()
	for int64(len(ids)) < ends[topic][0].Offset {
		require.NoError(t, ctx.Err())
		client.PollFetches(ctx).EachRecord(func(record *kgo.Record) { ids = append(ids, string(record.Headers[0].Value)) })
	}
	return ids
}

func TestPublisherBlamesOnlyTheRecordThatTheBrokerRejects(t *testing.T) {
	t.Parallel()
	k := testenv.Kafka(t)
	topic := k.CreateTopic(t, "compacted", 1, map[string]string{"cleanup.policy": "compact"})
	publish := openPublisher(t, &delivery.KafkaConnection{BootstrapServers: k.Brokers}, "Zstd")

	// A compacted topic rejects a whole batch that has a record with no key.
	var want []string
	var mu sync.Mutex
	var callers sync.WaitGroup
	for caller := range 8 {
		callers.Go(func() {
			id := strconv.Itoa(caller)
			if caller%4 == 0 {
				assert.Equal(t, []delivery.Outcome{delivery.Invalid}, outcomesOf(publish(delivery.Message{ID: id, Topic: topic})))
				return
			}
			assert.Equal(t, []delivery.Result{{Outcome: delivery.Confirmed}}, publish(delivery.Message{ID: id, Topic: topic, Key: []byte(id)}))
			mu.Lock()
			defer mu.Unlock()
			want = append(want, id)
		})
	}
	callers.Wait()
	assert.Equal(t, []delivery.Outcome{delivery.Confirmed, delivery.Invalid, delivery.Unroutable, delivery.Confirmed}, outcomesOf(publish(
		delivery.Message{ID: "a", Topic: topic, Key: []byte("k")}, delivery.Message{ID: "b", Topic: topic},
		delivery.Message{ID: "c", Topic: k.Name("missing")}, delivery.Message{ID: "d", Topic: topic, Key: []byte("k")})))
	assert.ElementsMatch(t, append(want, "a", "d"), publishedIDs(t, k, topic))

	topics, err := k.Admin.ListTopics(t.Context())
	require.NoError(t, err)
	assert.False(t, topics.Has(k.Name("missing")), "no topic is created")
}

func TestPublisherSendsTheLargestMessageThatItAccepts(t *testing.T) {
	t.Parallel()
	k := testenv.Kafka(t)
	topic := k.CreateTopic(t, "small", 1, map[string]string{"max.message.bytes": "20000"})
	publish := openPublisher(t, &delivery.KafkaConnection{BootstrapServers: k.Brokers}, "")
	for size := 20_000; ; size -= 4 {
		result := publish(delivery.Message{ID: "id", Topic: topic, Payload: make([]byte, size)})[0]
		if result.Outcome == delivery.Confirmed {
			assert.Greater(t, size, 19_850)
			return
		}
		require.ErrorContains(t, result.Err, "allows 20000", "it is turned away before it is sent")
	}
}

// testPublisherRefusals needs a cluster with an authorizer, and restarts its last broker.
func testPublisherRefusals(t *testing.T, cluster *sandbox.Kafka) {
	k := testenv.KafkaOn(t, cluster.Brokers())
	topic := k.CreateTopic(t, "strict", 1, map[string]string{"max.message.bytes": "5000", "min.insync.replicas": "3"})
	publish := openPublisher(t, &delivery.KafkaConnection{BootstrapServers: cluster.Listener("USERS"), SASL: &delivery.SASL{
		Mechanism: delivery.Plain, Username: "manager", Secret: &delivery.Secret{Data: map[string][]byte{"password": []byte(password)}},
	}}, "")
	await := func(id string, outcome delivery.Outcome) (result delivery.Result) {
		testenv.WaitFor(t, fmt.Sprint("outcome ", outcome), func() bool {
			result = publish(delivery.Message{ID: id, Topic: topic})[0]
			return result.Outcome == outcome
		})
		return result
	}
	require.ErrorContains(t, await("probe", delivery.Unroutable).Err, "grant it Write")
	_, err := k.Admin.CreateACLs(t.Context(), kadm.NewACLs().ResourcePatternType(kadm.ACLPatternLiteral).Topics(topic).Allow("User:manager").Operations(kadm.OpWrite))
	require.NoError(t, err)
	// Each broker has the only replica of one partition. One that has this topic has the ACL too.
	spread := k.Name("spread")
	_, err = k.Admin.CreateTopic(t.Context(), 3, 1, nil, spread)
	require.NoError(t, err)
	k.AwaitTopic(t, spread)
	await("probe", delivery.Confirmed)

	// Without DescribeConfigs the limit is unknown, and the broker finds the large message.
	message := func(id, key string, size int) delivery.Message {
		return delivery.Message{ID: id, Topic: topic, Key: []byte(key), Payload: make([]byte, size)}
	}
	assert.Equal(t, []delivery.Outcome{delivery.Confirmed, delivery.Invalid, delivery.Confirmed, delivery.Refused, delivery.Confirmed}, outcomesOf(publish(
		message("a1", "a", 3000), message("a2", "a", 6000), message("b1", "b", 3000), message("a3", "a", 10), message("b2", "b", 3000))))
	ids := publishedIDs(t, k, topic)
	assert.Equal(t, []string{"probe", "a1", "b1", "b2"}, ids[len(ids)-4:])

	var keyed []delivery.Message
	for n := range 20 {
		keyed = append(keyed, delivery.Message{ID: "keyed", Topic: spread, Key: []byte(strconv.Itoa(n))})
	}
	unrestricted := openPublisher(t, &delivery.KafkaConnection{BootstrapServers: cluster.Brokers()[:1]}, "")

	last := cluster.Nodes[len(cluster.Nodes)-1]
	require.NoError(t, last.Stop())
	// Until the leader has moved, a refusal can have another cause.
	testenv.Eventually(t, func(c *assert.CollectT) {
		result := publish(delivery.Message{ID: "refused", Topic: topic})[0]
		assert.Equal(c, delivery.Refused, result.Outcome)
		require.ErrorContains(c, result.Err, "min.insync.replicas")
		assert.True(c, call.BlamesDestination(result.Err))
	})
	testenv.Eventually(t, func(c *assert.CollectT) {
		results := unrestricted(append(keyed, delivery.Message{ID: "refused", Topic: topic})...)
		assert.ErrorContains(c, results[len(keyed)].Err, "min.insync.replicas")
		assert.Contains(c, outcomesOf(results), delivery.Confirmed, "the other partitions are written")
		assert.Contains(c, fmt.Sprint(results), "has no leader")
		for _, result := range results {
			assert.True(c, result.Err == nil || call.BlamesDestination(result.Err), result.Err)
		}
	})
	require.NoError(t, last.Restart(t.Context()))
	await("mended", delivery.Confirmed)
}
