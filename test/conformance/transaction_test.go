package conformance

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/waybill-operator/waybill/internal/kafka"
	"github.com/waybill-operator/waybill/pkg/consumer"
	"github.com/waybill-operator/waybill/pkg/delivery"
	"github.com/waybill-operator/waybill/test/subscription"
	"github.com/waybill-operator/waybill/test/testenv"
)

func kafkaTransaction(s *delivery.Settings) {
	s.Guarantee, s.Boundary = delivery.ExactlyOnce, delivery.KafkaTransaction
}

// copyTo writes each message that the handler accepts to a topic.
func copyTo(topic string, handler delivery.Handler) consumer.Transform {
	return func(ctx context.Context, m *consumer.Message) ([]delivery.Message, error) {
		return []delivery.Message{{Topic: topic, Key: m.Key, Payload: m.Payload}}, handler(ctx, m)
	}
}

func (k *kafkaRoute) transform(transform consumer.Transform, edits ...func(*consumer.Config)) *running {
	return k.start(func(c consumer.Config) (*consumer.Consumer, error) { return consumer.NewKafkaTransaction(c, transform) }, edits...)
}

func (k *kafkaRoute) awaitSettled() {
	k.t.Helper()
	testenv.WaitFor(k.t, "the group to catch up", func() bool { return k.unsettled() == 0 })
}

// causes lists the messages whose outputs are committed in a topic.
func (k *kafkaRoute) causes(topic string) (ids []string) {
	for _, m := range k.read(topic) {
		ids = append(ids, m.Headers.Get(delivery.HeaderCausationID))
	}
	return ids
}

func (k *kafkaRoute) requireOutputs(topic string, ids ...string) {
	k.t.Helper()
	testenv.WaitFor(k.t, "the outputs", func() bool { return len(k.causes(topic)) >= len(ids) })
	require.ElementsMatch(k.t, ids, k.causes(topic))
}

func TestATransactionWritesEachOutputOnceAndInOrderThroughKills(t *testing.T) {
	t.Parallel()
	k := newKafka(t, 2, kafkaTransaction, perKey, attempts(3, time.Second))
	output := k.space.CreateTopic(t, "output", 2, nil)
	var messages []delivery.Message
	for n := range 240 {
		messages = append(messages, message(fmt.Sprintf("m%03d", n), fmt.Sprint(n%40)))
	}
	// It holds the committed offset back while later records are written.
	k.publish(slices.Concat([]delivery.Message{message("bad", "bad")}, messages)...)
	for _, victim := range []string{"m080", "m160"} {
		k.spawn(script{Output: output, Failing: "bad", Victim: victim, KillAt: afterCommit}).awaitDeath()
	}
	c := k.transform(copyTo(output, failing("bad")))
	k.awaitSettled()
	k.finish(c)

	k.requireOutputs(output, subscription.IDs(messages)...)
	last := map[string]string{}
	for _, m := range k.read(output) {
		require.Greater(t, string(m.Payload), last[string(m.Key)])
		last[string(m.Key)] = string(m.Payload)
	}
	assert.Equal(t, "bad", k.awaitDeadLetters(1)[0].ID)
}

func TestATransactionWritesEachOutputOnceThroughRebalancesAndLostReplies(t *testing.T) {
	t.Parallel()
	k := newKafka(t, 2, kafkaTransaction)
	output := k.space.CreateTopic(t, "output", 1, nil)
	proxy, connection := k.proxied()
	transform := copyTo(output, func(_ context.Context, m *consumer.Message) error {
		if m.Attempt == 1 && m.ID[len(m.ID)-1] == '7' {
			return errDeclined
		}
		return nil
	})
	unreliable := k.transform(transform, func(c *consumer.Config) { c.Connection, c.SessionTimeout = connection, 3*time.Second })
	var all []delivery.Message
	var steady *running
	for round := range 12 {
		messages := numbered(fmt.Sprint("r", round, "-"), 40)
		all = append(all, messages...)
		before := unreliable.metric("attempts_total")
		k.publish(messages...)
		if round == 8 {
			steady = k.transform(transform)
		}
		if steady == nil {
			unreliable.await(int(before)+1, "attempts_total")
		}
		if round%2 == 1 {
			proxy.DropReplies()
			k.publish(message(fmt.Sprint("during", round), "k"))
			all = append(all, message(fmt.Sprint("during", round), "k"))
			proxy.Heal()
		}
	}
	testenv.WaitFor(t, "the outputs", func() bool { return len(k.causes(output)) >= len(all) })
	k.awaitSettled()
	k.finish(unreliable, steady)
	k.requireOutputs(output, subscription.IDs(all)...)
}

func TestATransactionReadsOnlyCommittedRecordsAndIsolatesARefusedOutput(t *testing.T) {
	t.Parallel()
	k := newKafka(t, 1, kafkaTransaction)
	output := k.space.CreateTopic(t, "output", 1, map[string]string{"max.message.bytes": "2000"})
	upstream := k.space.Client(t, kgo.TransactionalID(k.space.Name("upstream")))
	require.NoError(t, upstream.BeginTransaction())
	require.NoError(t, upstream.ProduceSync(t.Context(), kafka.Record(&delivery.Message{ID: "aborted", Topic: k.topic})).FirstErr())
	require.NoError(t, upstream.EndTransaction(t.Context(), kgo.TryAbort))

	good, large := numbered("m", 3), message("large", "k")
	large.Payload = make([]byte, 4000)
	_, _ = rand.Read(large.Payload)
	good[0].Headers = delivery.Headers{{Key: delivery.HeaderTraceParent, Value: []byte(traceParent)}}
	k.publish(good[0], large, good[1], good[2])
	var seen sightings
	c := k.transform(copyTo(output, seen.before(nil)))
	dead := k.awaitDeadLetters(1)[0]
	k.awaitSettled()
	k.finish(c)

	assert.Equal(t, "large", dead.ID)
	assert.Contains(t, dead.Letter.Error, "MESSAGE_TOO_LARGE")
	assert.NotContains(t, seen.ids(), "aborted")
	k.requireOutputs(output, subscription.IDs(good)...)
	for _, m := range k.read(output) {
		assert.NotEmpty(t, m.ID)
		if m.Headers.Get(delivery.HeaderCausationID) == "m0" {
			assert.Equal(t, traceParent, m.Headers.Get(delivery.HeaderTraceParent))
		}
	}
}

func TestATransactionWaitsForItsOutputTopic(t *testing.T) {
	t.Parallel()
	k := newKafka(t, 1, kafkaTransaction, attempts(1, shortDelay))
	k.publish(message("m", "k"))
	c := k.transform(copyTo(k.space.Name("output"), failing("")))
	c.await(2, "rollbacks_total")
	k.requireOutputs(k.space.CreateTopic(t, "output", 1, nil), "m")
	k.awaitSettled()
	assert.Empty(t, k.deadLetters())
}

func TestATransactionLeavesNoOffsetOfADeletedTopicToItsSuccessor(t *testing.T) {
	t.Parallel()
	k := newKafka(t, 1, kafkaTransaction)
	output := k.space.CreateTopic(t, "output", 1, nil)
	var seen sightings
	var log logBuffer
	madeAgain := newGate(t)
	k.transform(copyTo(output, seen.before(func(_ context.Context, m *consumer.Message) error {
		if m.ID == "in hand" {
			<-madeAgain.opened
		}
		return nil
	})), log.capture)
	k.publish(message("settled", "k"))
	k.requireOutputs(output, "settled")
	k.publish(message("in hand", "k"))
	seen.await(t, "in hand", 1)
	k.deleteTopic(k.topic)
	testenv.WaitFor(t, "the group to forget the topic", func() bool { return len(k.committed()[k.topic]) == 0 })
	k.createTopics(k.topic)
	madeAgain.open()
	log.await(t, "was deleted and made again")

	k.client = k.space.Client(t) // the old one would refuse the new topic
	fresh := numbered("new", 3)
	k.publish(fresh...)
	k.requireOutputs(output, append(subscription.IDs(fresh), "settled")...)
}
