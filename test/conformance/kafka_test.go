package conformance

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/waybill-operator/waybill/hack/sandbox"
	"github.com/waybill-operator/waybill/internal/kafka"
	"github.com/waybill-operator/waybill/internal/topology"
	"github.com/waybill-operator/waybill/pkg/consumer"
	"github.com/waybill-operator/waybill/pkg/delivery"
	"github.com/waybill-operator/waybill/test/subscription"
	"github.com/waybill-operator/waybill/test/testenv"
)

func TestKafkaCommitsOnlyTheFinishedPrefixAndARebalanceCancelsHandlers(t *testing.T) {
	t.Parallel()
	k := newKafka(t, 2)
	// The keys a and d fall in different partitions, so whichever one moves has a handler running.
	var messages []delivery.Message
	for _, key := range []string{"a", "d"} {
		messages = append(messages, message("before-"+key, key), message("slow", key), message("after-"+key, key))
	}
	k.publish(messages...)
	var seen sightings
	revoked := newGate(t)
	first := k.consume(seen.before(func(ctx context.Context, m *consumer.Message) error {
		if m.ID != "slow" {
			return nil
		}
		<-ctx.Done()
		if errors.Is(context.Cause(ctx), delivery.ErrRevoked) {
			revoked.open()
		}
		return ctx.Err()
	}), func(c *consumer.Config) { c.DrainTimeout = time.Millisecond })
	first.await(4, "attempts_total", "success")
	testenv.WaitFor(t, "the commit", func() bool { return k.unsettled() <= 4 })
	assert.Equal(t, delivery.LibraryClientID+"/"+delivery.LadderMark(k.names.RetryTopics), k.members()[0].ClientID)
	assert.Equal(t, 4, k.unsettled())

	second := k.consume(seen.before(nil))
	testenv.WaitFor(t, "a handler to be cancelled by the rebalance", revoked.isOpen)
	first.stop()
	second.await(2, "attempts_total", "success")
	k.finish(second)
	assert.Equal(t, []int{1, 1, 1, 1}, seen.attemptsOf("slow"))
	assert.Len(t, seen.list(), len(messages)+2, "what was finished past the commit is not handled again")
}

func TestKafkaDrainsARetiredTierAndOutlivesAnyTier(t *testing.T) {
	t.Parallel()
	k := newKafka(t, 1)
	retired := topology.RetryTopic(k.names.Group, k.topic, time.Hour)
	k.createTopics(retired)
	due, waiting := time.Now().Add(time.Second), message("waiting", "k")
	waiting.Headers = delivery.Letter{Reason: delivery.ReasonRetry, Attempts: 7, DueAt: due}.Headers()
	k.produce(retired, waiting)
	var seen sightings
	c := k.consume(seen.before(failing("bad")))
	seen.await(t, "waiting", 1)
	assert.Equal(t, []int{8}, seen.attemptsOf("waiting"))
	assert.False(t, seen.list()[0].at.Before(due))

	k.deleteTopic(retired)
	k.deleteTopic(k.names.RetryTopics[0])
	k.publish(message("bad", "k"))
	assert.Equal(t, 3, k.awaitDeadLetters(1)[0].Letter.Attempts)
	c.stop()
	assert.Equal(t, []int{1, 2, 3}, seen.attemptsOf("bad"))
}

func TestKafkaReadsFromTheStartWhenTheOffsetIsPastTheLog(t *testing.T) {
	t.Parallel()
	k := newKafka(t, 1)
	var offsets kadm.Offsets
	offsets.AddOffset(k.topic, 0, 1000, -1)
	require.NoError(t, k.space.Admin.CommitAllOffsets(t.Context(), k.names.Group, offsets))
	k.publish(numbered("m", 3)...)
	c := k.consume(failing(""))
	c.await(3, "attempts_total", "success")
	k.finish(c)
}

func TestKafkaStartingFromLatestDoesNotMoveWithARestart(t *testing.T) {
	t.Parallel()
	k := newKafka(t, 2)
	k.names.StartFrom = delivery.Latest
	k.publish(numbered("old", 4)...)
	var seen sightings
	first := k.consume(seen.before(nil))
	first.await(1, "subscribed")
	first.stop()
	fresh := numbered("new", 4)
	k.publish(fresh...)
	second := k.consume(seen.before(nil))
	second.await(len(fresh), "attempts_total", "success")
	k.finish(second)
	assert.ElementsMatch(t, subscription.IDs(fresh), seen.ids())
}

func TestKafkaDeliversAllOfBatchesThatUnpackPastTheBudget(t *testing.T) {
	t.Parallel()
	k := newKafka(t, 3, perKey)
	messages := numbered("m", 90)
	for i := range messages {
		messages[i].Payload = make([]byte, 40_000)
	}
	for batch := range slices.Chunk(messages, 9) {
		k.publish(batch...)
	}
	var seen sightings
	c := k.consume(seen.before(nil), func(c *consumer.Config) { c.MaxInFlightBytes = 400_000 })
	c.await(len(messages), "attempts_total", "success")
	k.finish(c)
	require.ElementsMatch(t, subscription.IDs(messages), seen.ids())
}

func TestKafkaFollowsAPasswordRotationThroughABrokerCrash(t *testing.T) {
	t.Parallel()
	cluster := testenv.StartKafka(t, sandbox.KafkaConfig{
		Nodes: 1, Listeners: []sandbox.KafkaListener{{Name: "LOGIN", Protocol: "SASL_PLAINTEXT"}}, Users: map[string]string{"app": "first-secret"},
	})
	space, secret := testenv.KafkaOn(t, cluster.Brokers()), t.TempDir()
	k := subscribeKafka(t, space, space.CreateTopic(t, "orders", 1, nil), "g", settingsWith())
	mount := func(password string) {
		require.NoError(t, os.WriteFile(filepath.Join(secret, "password"), []byte(password), 0o600))
	}
	mount("first-secret")
	k.connection.Kafka = &delivery.KafkaConnection{
		BootstrapServers: cluster.Listener("LOGIN"),
		SASL:             &delivery.SASL{Mechanism: delivery.ScramSHA512, Username: "app", Secret: &delivery.Secret{Dir: secret}},
	}
	var seen sightings
	var log logBuffer
	crashed := newGate(t)
	c := k.consume(seen.before(func(ctx context.Context, m *consumer.Message) error {
		<-crashed.opened
		return failing("bad")(ctx, m)
	}), log.capture)
	k.publish(message("bad", "k"), message("before", "k"))
	seen.await(t, "before", 1)

	altered, err := space.Admin.AlterUserSCRAMs(t.Context(), nil, []kadm.UpsertSCRAM{{User: "app", Mechanism: kadm.ScramSha512, Iterations: 4096, Password: "second-secret"}})
	require.NoError(t, errors.Join(err, altered.Error()))
	require.NoError(t, cluster.Nodes[0].Kill())
	crashed.open()
	require.NoError(t, cluster.Nodes[0].Restart(t.Context()))
	log.await(t, "SASL_AUTHENTICATION_FAILED")
	mount("second-secret")
	// The connections of these clients died with the broker, and a lookup of the coordinator on one is not repeated.
	k.space, k.client = testenv.KafkaOn(t, cluster.Brokers()), space.Client(t)

	k.publish(message("after", "k"))
	seen.await(t, "after", 1)
	c.await(1, "dead_letters_total")
	k.awaitSettled()
	assert.Equal(t, "bad", k.deadLetters()[0].ID)
	assert.NotContains(t, log.String(), "-secret")
}

func TestKafkaCopiesOfARetryShareTheirAttempts(t *testing.T) {
	t.Parallel()
	k := newKafka(t, 1, attempts(3, time.Second))
	k.publish(message("bad", "k"))
	var seen sightings
	first := k.failAndLeave(&seen)
	first.await(1, "retries_total")
	first.stop()

	// This is what a coordinator leaves that dies between the retry's confirm and the commit.
	var offsets kadm.Offsets
	offsets.AddOffset(k.topic, 0, 0, -1)
	testenv.Eventually(t, func(c *assert.CollectT) {
		assert.NoError(c, k.space.Admin.CommitAllOffsets(t.Context(), k.names.Group, offsets))
	})
	second := k.consume(seen.before(failing("bad")))
	second.await(1, "dead_letters_total")
	k.awaitSettled()
	assert.ElementsMatch(t, []int{1, 1, 2, 3}, seen.attemptsOf("bad"), "only the attempt whose commit was lost is repeated")
	require.Len(t, k.deadLetters(), 1)

	k.replay()
	second.await(2, "dead_letters_total")
	assert.Equal(t, []int{1, 2, 3}, seen.attemptsOf("bad")[4:], "a replay is no copy")
}

func TestKafkaFetchesAgainTheWaitingRetriesThatItHasNoRoomFor(t *testing.T) {
	t.Parallel()
	k := newKafka(t, 1, concurrency(1))
	waiting, dues := numbered("m", 12), map[string]time.Time{}
	var seen sightings
	c := k.consume(seen.before(nil), func(c *consumer.Config) { c.MaxInFlightBytes = 100_000 })
	c.await(1, "subscribed")
	for i := range waiting {
		due := time.Now().Add(time.Second + time.Duration(i)*100*time.Millisecond)
		waiting[i].Payload, dues[waiting[i].ID] = make([]byte, 10_000+i%2*30_000), due
		waiting[i].Headers = delivery.Letter{Reason: delivery.ReasonRetry, Attempts: 1, DueAt: due}.Headers()
	}
	k.produce(k.names.RetryTopics[0], waiting...)
	c.await(len(waiting), "attempts_total", "success")
	k.finish(c)
	assert.Equal(t, subscription.IDs(waiting), seen.ids())
	for _, s := range seen.list() {
		assert.False(t, s.at.Before(dues[s.ID]), s.ID)
	}
}

func TestKafkaStopsAtABatchThatUnpacksPastTheLimitAndLosesNothing(t *testing.T) {
	t.Parallel()
	k := newKafka(t, 1)
	packer := k.space.Client(t, kgo.BrokerMaxWriteBytes(200<<20), kgo.ProducerBatchMaxBytes(150<<20), kgo.ProducerBatchCompression(kgo.ZstdCompression()))
	require.NoError(t, packer.ProduceSync(t.Context(), &kgo.Record{Topic: k.topic, Value: make([]byte, 129<<20)}).FirstErr())
	var log logBuffer
	var seen sightings
	first := k.consume(seen.before(nil), log.capture)
	testenv.WaitFor(t, "the refusal", func() bool { return strings.Contains(log.String(), "MaxInFlightBytes") || len(seen.list()) > 0 })
	first.stop()
	require.Zero(t, len(seen.list()))

	second := k.consume(failing(""), func(c *consumer.Config) { c.MaxInFlightBytes = 130 << 20 })
	second.await(1, "attempts_total", "success")
	k.finish(second)
}

func TestKafkaReadsATopicThatWasDeletedAndMadeAgain(t *testing.T) {
	t.Parallel()
	k := newKafka(t, 1)
	var seen sightings
	c := k.consume(seen.before(nil))
	for i, topic := range []string{k.names.RetryTopics[0], k.topic} {
		// Each record has a client of its own, as the test's would refuse the new topic too.
		send := func(id string) {
			testenv.Eventually(t, func(c *assert.CollectT) {
				record := kafka.Record(&delivery.Message{Topic: topic, ID: id})
				assert.NoError(c, k.space.Client(t).ProduceSync(t.Context(), record).FirstErr())
			})
			seen.await(t, id, 1)
		}
		send(fmt.Sprint("old", i))
		k.awaitSettled()
		k.deleteTopic(topic)
		k.createTopics(topic)
		send(fmt.Sprint("new", i))
	}
	k.finish(c)
}

func TestKafkaKeepsAMessageThatIsTooLargeForItsDeadLetterTopic(t *testing.T) {
	t.Parallel()
	k := newKafka(t, 1, attempts(1, shortDelay))
	k.names.DeadLetterTopic = k.space.CreateTopic(t, "small", 1, map[string]string{"max.message.bytes": "1000"})
	large := delivery.Message{ID: "large", Payload: make([]byte, 2000)}
	_, _ = rand.Read(large.Payload)
	k.publish(large, message("next", "k"))
	var log logBuffer
	c := k.consume(failing("large"), log.capture)
	log.await(t, "raise its max.message.bytes")
	c.await(1, "attempts_total", "success")
	c.stop()
	assert.Equal(t, 2, k.unsettled(), "the commit stays before it")
}
