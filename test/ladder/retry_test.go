package ladder_test

import (
	"slices"
	"testing"
	"time"

	rabbithole "github.com/michaelklishin/rabbit-hole/v3"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/internal/policy"
	"github.com/waybill-operator/waybill/internal/topology"
	"github.com/waybill-operator/waybill/test/testenv"
)

func TestARejectedMessageGetsExactlyItsAttemptsAtTheirDelaysAndIsParked(t *testing.T) {
	t.Parallel()
	const count = 50
	f := newFlow(t, retry(4, 100*time.Millisecond)).converge()
	f.declareQueue("neighbour", nil)
	require.NoError(t, f.ch.QueueBind("neighbour", "#", "orders", false, nil))
	consumer := f.vhost.Channel(t)
	require.NoError(t, consumer.Qos(16, 0, false))
	deliveries, err := consumer.Consume("q", "", false, false, false, false, nil)
	require.NoError(t, err)

	rejectAll := func(firstExchange string) {
		rejected := map[string][]time.Time{}
		for range count * 4 {
			var d amqp.Delivery
			select {
			case d = <-deliveries:
			case <-time.After(testenv.Patience):
				require.FailNow(t, "an attempt did not come")
			}
			exchange := firstExchange
			if n := len(rejected[d.MessageId]); n > 0 {
				require.Less(t, n, 4)
				exchange = topology.BackExchange("q", n)
				// The broker counts whole milliseconds.
				assert.GreaterOrEqual(t, time.Since(rejected[d.MessageId][n-1]), f.policy.Retry.Backoff.Delay(n)-time.Millisecond)
			}
			assert.Equal(t, exchange, d.Exchange)
			assert.Equal(t, "order.placed", d.RoutingKey)
			assert.Equal(t, "acme", d.Headers["tenant"])
			rejected[d.MessageId] = append(rejected[d.MessageId], time.Now())
			require.NoError(t, d.Nack(false, false))
		}
		f.waitForReady("q.dlq", count)
		assert.Empty(t, deliveries)
	}
	f.publish("orders", "order.placed", 0, count)
	rejectAll("orders")

	// A replay with all its old headers starts afresh.
	var letters []amqp.Delivery
	for range count {
		letters = append(letters, testenv.Take(f.t, f.ch, "q.dlq"))
	}
	for _, d := range letters {
		require.NoError(t, f.ch.Publish("q.replay", d.RoutingKey, true, false, amqp.Publishing{MessageId: d.MessageId, Headers: d.Headers}))
		require.NoError(t, d.Ack(false))
	}
	rejectAll("q.replay")
	assert.Equal(t, upTo(count), f.takeIDs("q.dlq"))
	assert.Equal(t, count, f.ready("neighbour"), "retries and replays reach no other queue")
}

func TestOtherDeathsSkipTheRetriesAndDeadLettersSurviveBrowsing(t *testing.T) {
	t.Parallel()
	f := newFlow(t, retry(2, time.Hour)).converge()
	f.publish("orders", "order.placed", 0, 1)
	for range 41 {
		require.NoError(t, testenv.Take(f.t, f.ch, "q").Reject(true))
	}
	f.waitForReady("q.dlq", 1)
	for range 25 {
		require.NoError(t, testenv.Take(f.t, f.ch, "q.dlq").Reject(true))
	}
	f.publish(topology.ParkExchange("q"), "order.placed", 1, 2)
	f.waitForReady("q.dlq", 2)
	assert.Equal(t, upTo(2), f.takeIDs("q.dlq"))
}

func TestEditingRetryOneStepAtATimeLosesAndCopiesNothing(t *testing.T) {
	t.Parallel()
	f := newFlow(t, retry(4, 150*time.Millisecond)).converge()
	consumer := f.vhost.Channel(t)
	deliveries, err := consumer.Consume("q", "rejecter", false, false, false, false, nil)
	require.NoError(t, err)
	result := make(chan map[string]int, 1)
	inLastTier := make(chan struct{}, 1000)
	go func() {
		attempts := map[string]int{}
		for d := range deliveries {
			_ = d.Reject(false)
			if attempts[d.MessageId]++; attempts[d.MessageId] == 3 {
				inLastTier <- struct{}{}
			}
		}
		result <- attempts
	}()
	sent := 0
	send := func() {
		f.publish("orders", "order.placed", sent, sent+2)
		sent += 2
	}
	testenv.WaitFor(t, "messages in every tier", func() bool {
		send()
		return len(inLastTier) > 0
	})

	// Each change comes from a new plan with no memory, as after a kill of the manager. The first edit
	// is left half done.
	for _, edit := range []struct {
		attempts, steps int
		initial         time.Duration
	}{{5, 11, 40 * time.Millisecond}, {3, 100, 60 * time.Millisecond}} {
		f.policy.Retry = retry(edit.attempts, edit.initial)
		for range edit.steps {
			f.policy.Notes = nil
			changes := f.plan().Changes
			if len(changes) == 0 {
				break
			}
			f.apply(changes[:1])
			send()
		}
	}
	f.waitForReady("q.dlq", sent)
	f.shows(policy.Retry, policy.Verified, "retired tiers left to drain")

	f.ahead = time.Minute
	f.poll(func(c *assert.CollectT, live *topology.RabbitSnapshot) {
		job := &topology.Job{Changes: live.Plan(f.policy, time.Now().Add(f.ahead)).Changes}
		f.admin.Apply(t.Context(), []*topology.Job{job})
		assert.NoError(c, job.Err)
		assert.Empty(c, job.Changes)
		assert.Len(c, live.Queues, 4)
	})
	require.NoError(t, consumer.Cancel("rejecter", false))
	for id, attempts := range <-result {
		assert.LessOrEqual(t, attempts, 5, "message %s", id)
	}
	assert.Equal(t, upTo(sent), f.takeIDs("q.dlq"))
	f.requireAllAttempts()
}

func TestATierWithMessagesIsNotDeletedEvenIfThePlanSaysSo(t *testing.T) {
	t.Parallel()
	f := newFlow(t, retry(2, time.Hour)).converge()
	f.publish("orders", "order.placed", 0, 1)
	testenv.Reject(f.t, f.ch, "q", 1)
	f.waitForReady("q.retry.1.1h", 1)
	assert.Empty(t, f.apply([]topology.Change{{Op: topology.DeleteDrainedQueue{Name: "q.retry.1.1h"}}}))
	f.waitForReady("q.retry.1.1h", 1)
}

func TestDeadLettersHeldByADeletionAreReportedAndReleasedByTheRepair(t *testing.T) {
	t.Parallel()
	f := newFlow(t, retry(2, 20*time.Millisecond)).converge()
	f.putPolicy("rails", ".*", 3, rabbithole.PolicyDefinition{"max-length": 1000})
	_, err := f.ch.QueueDelete("q.dlq", false, false, false)
	require.NoError(t, err)
	f.publish("orders", "order.placed", 0, 5)
	testenv.Reject(f.t, f.ch, "q", 10)
	require.NoError(t, f.ch.ExchangeDelete("q.back.1", false, false))
	f.publish("orders", "order.placed", 5, 8)
	testenv.Reject(f.t, f.ch, "q", 3)

	f.shows(policy.DeadLetter, policy.Broken, "queue q.dlq is missing")
	f.shows(policy.Retry, policy.Broken, "exchange q.back.1 is missing")
	f.poll(func(c *assert.CollectT, live *topology.RabbitSnapshot) {
		var summaries []string
		for _, finding := range policy.AuditRabbitMQ(live, f.policy, time.Now()).Findings {
			summaries = append(summaries, finding.Summary)
		}
		assert.Subset(c, summaries, []string{"5 dead letters are held in q", "3 dead letters are held in q.retry.1.20ms"})
	})
	assert.Zero(t, f.ready("q"), "a last attempt does not start over")

	// Unaided, the broker would try again after three minutes, which is longer than any wait here.
	f.converge()
	f.waitForReady("q.dlq", 5)
	testenv.Reject(f.t, f.ch, "q", 3)
	f.waitForReady("q.dlq", 8)
	assert.Len(t, f.read().Policies, 1)

	f.poll(func(c *assert.CollectT, live *topology.RabbitSnapshot) {
		report := policy.AuditRabbitMQ(live, f.policy, time.Now())
		assert.Equal(c, new(int64(8)), report.DeadLetters)
		assert.False(c, report.OldestDeadLetter.IsZero())
	})
	assert.Equal(t, upTo(8), f.takeIDs("q.dlq"))
}

func TestAStrayBindingInTheLadderIsFoundAndRemoved(t *testing.T) {
	t.Parallel()
	f := newFlow(t, retry(2, 10*time.Millisecond)).converge()
	require.NoError(t, f.ch.QueueBind("q", "a/b c", "q.route", false, amqp.Table{"x-match": "all", "x-n": int32(1)}))
	f.shows(policy.Retry, policy.Broken, "binding q.route -> q on a/b c copies or diverts")
	f.converge().requireAllAttempts()
}

func TestDeclaredRetentionExpiresDeadLetters(t *testing.T) {
	t.Parallel()
	f := newFlow(t, retry(1, time.Second))
	f.policy.DeadLetterRetention = 50 * time.Millisecond
	f.converge().shows(policy.DeadLetter, policy.Verified, "kept in q.dlq for 50ms")
	f.publish("q.park", "order.placed", 0, 1)
	testenv.WaitFor(t, "the letter to expire", func() bool { return f.ready("q.dlq") == 0 })

	f.policy.DeadLetterRetention = topology.Forever
	f.shows(policy.DeadLetter, policy.Broken, "expires dead letters after 50ms")
	assert.False(t, slices.ContainsFunc(f.plan().Changes, func(c topology.Change) bool { return c.Risk != "" }))
	f.converge().shows(policy.DeadLetter, policy.Verified, "until they are removed")
}
