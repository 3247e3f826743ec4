package conformance

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/pkg/consumer"
	"github.com/waybill-operator/waybill/pkg/delivery"
	"github.com/waybill-operator/waybill/test/subscription"
	"github.com/waybill-operator/waybill/test/testenv"
)

const traceParent = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"

func TestAFailureIsRetriedAtItsDelayAndThenDeadLettered(t *testing.T) {
	const delay = 400 * time.Millisecond
	inBothOrderings(t, func(t *testing.T, r *route) {
		started := time.Now()
		bad := message("bad", "k")
		bad.Time = started.Add(-time.Hour).Truncate(time.Second)
		bad.Headers = delivery.Headers{{Key: delivery.HeaderTraceParent, Value: []byte(traceParent)}}
		r.publish(bad, message("permanent", "p"), message("panics", "q"), message("good", "g"))
		var seen sightings
		c := r.consume(seen.before(func(_ context.Context, m *consumer.Message) error {
			switch m.ID {
			case "bad":
				return errors.New("\xff" + strings.Repeat("é", 100_000))
			case "permanent":
				return consumer.Permanent(errDeclined)
			case "panics":
				panic("out of range")
			}
			return nil
		}))
		c.await(3, "dead_letters_total")
		r.finish(c)

		assert.Equal(t, []int{1}, seen.attemptsOf("good"))
		assert.Equal(t, []int{1}, seen.attemptsOf("permanent"))
		assert.Equal(t, []int{1, 2, 3}, seen.attemptsOf("panics"))
		require.Equal(t, []int{1, 2, 3}, seen.attemptsOf("bad"))
		for i, s := range seen.of("bad") {
			assert.True(t, bad.Time.Equal(s.Time))
			s.Time, bad.Topic = bad.Time, r.topic
			assert.Equal(t, bad, s.Message.Message, "attempt %d", i+1)
			if i > 0 {
				assert.GreaterOrEqual(t, s.at.Sub(seen.of("bad")[i-1].at), delay-time.Millisecond)
			}
		}

		letters := map[string]deadLetter{}
		for _, dead := range r.awaitDeadLetters(3) {
			letters[dead.ID] = dead
		}
		dead := letters["bad"]
		assert.Equal(t, bad.Payload, dead.Payload)
		assert.Equal(t, bad.Key, dead.Key)
		assert.Equal(t, traceParent, dead.Headers.Get(delivery.HeaderTraceParent))
		assert.Equal(t, delivery.ReasonAttemptsExhausted, dead.Letter.Reason)
		assert.Equal(t, 3, dead.Letter.Attempts)
		assert.WithinRange(t, dead.Letter.FailedAt, started, time.Now())
		assert.InDelta(t, delivery.MaxLetterError-2, len(dead.Letter.Error), 2)
		assert.True(t, utf8.ValidString(dead.Letter.Error))
		assert.Equal(t, r.topic, dead.Letter.Origin.Topic)
		assert.True(t, bad.Time.Equal(dead.Letter.Origin.Time))
		if r.settings.Kafka != nil {
			assert.Zero(t, dead.Letter.Origin.Position.Offset)
			assert.WithinRange(t, dead.Time, started, time.Now(), "retention counts from the record's timestamp")
		} else {
			assert.Equal(t, "orders", dead.Letter.Origin.Exchange)
			assert.Equal(t, routingKey, dead.Topic)
		}
		assert.Equal(t, delivery.ReasonPermanent, letters["permanent"].Letter.Reason)
		assert.Equal(t, "declined", letters["permanent"].Letter.Error)
		assert.Equal(t, "the handler panicked: out of range", letters["panics"].Letter.Error)
		assert.Equal(t, 4.0, c.metric("retries_total"))
		assert.Zero(t, c.metric("redeliveries_total"), "a retry is no trace of a crash")
		assert.Positive(t, c.metric("message_age_seconds"))
	}, attempts(3, delay))
}

func TestADeadLetterFitsWhenTheOriginalWasNearTheLimit(t *testing.T) {
	onBothBrokers(t, func(t *testing.T, r *route) {
		noise := func(size int) []byte {
			b := make([]byte, size)
			_, _ = rand.Read(b)
			return b
		}
		// Kafka limits the compressed record, and RabbitMQ the frame that holds the headers.
		large := []delivery.Message{{ID: "roomy", Payload: noise(1_047_700)}, {ID: "full", Payload: noise(1_048_460)}, {ID: "packed", Payload: make([]byte, 5<<20)}}
		if r.settings.RabbitMQ != nil {
			padded := func(size int) delivery.Headers { return delivery.Headers{{Key: "pad", Value: noise(size)}} }
			large = []delivery.Message{{ID: "roomy", Headers: padded(130_200)}, {ID: "full", Headers: padded(130_900)}, {ID: "packed", Payload: make([]byte, 5<<20)}}
		}
		r.publish(large...)
		c := r.consume(func(context.Context, *consumer.Message) error {
			return errors.New(string(noise(5000)))
		})
		c.await(len(large), "dead_letters_total")
		r.finish(c)
		for _, dead := range r.awaitDeadLetters(len(large)) {
			sent := large[slices.Index(subscription.IDs(large), dead.ID)]
			assert.True(t, string(sent.Payload) == string(dead.Payload) && sent.Headers.Get("pad") == dead.Headers.Get("pad"), dead.ID)
			if dead.ID != "full" {
				assert.Equal(t, 2, dead.Letter.Attempts, dead.ID)
			}
		}
	}, attempts(2, shortDelay))
}

func TestTheSourceIsNotSettledWhileTheDeadLetterQueueRefuses(t *testing.T) {
	onBothBrokers(t, func(t *testing.T, r *route) {
		r.refuseDeadLetters(true)
		r.publish(message("bad", "k"), message("next", "k"))
		var seen sightings
		handler := seen.before(failing("bad"))
		first := r.consume(handler)
		first.await(2, "forward_failures_total")
		first.stop()
		r.awaitUnsettled(2)

		second := r.consume(handler)
		second.await(1, "forward_failures_total")
		assert.Equal(t, []string{"bad", "bad", "bad"}, seen.ids(), "the key stays held, and the attempts stay spent")
		r.refuseDeadLetters(false)
		second.await(1, "attempts_total", "success")
		r.finish(second)
		assert.Equal(t, 3, r.awaitDeadLetters(1)[0].Letter.Attempts)
	}, perKey)
}

func TestAttemptsSurviveAKillAfterEachFailure(t *testing.T) {
	inBothOrderings(t, func(t *testing.T, r *route) {
		r.publish(message("bad", "k"), message("next", "k"))
		p := r.spawn(script{Failing: "bad", KillAt: afterFailure})
		for range 2 {
			p.awaitDeath()
			p.revive()
		}
		assert.Equal(t, 3, r.awaitDeadLetters(1)[0].Letter.Attempts)
		testenv.WaitFor(t, "the next message", func() bool { return len(p.attemptsOf("next")) > 0 })
		assert.Equal(t, []int{1, 2, 3}, p.attemptsOf("bad"))
		assert.Equal(t, []int{1}, slices.Compact(p.attemptsOf("next")), "a message that only waited has spent nothing")
	}, attempts(3, 300*time.Millisecond))
}

func TestAttemptsSurviveAHandoverAfterEachFailure(t *testing.T) {
	inBothOrderings(t, func(t *testing.T, r *route) {
		r.publish(message("bad", "k"))
		var seen sightings
		for range 4 {
			c := r.failAndLeave(&seen)
			c.await(1, "attempts_total", "failure")
			c.stop()
		}
		assert.Equal(t, 4, r.awaitDeadLetters(1)[0].Letter.Attempts)
		assert.Equal(t, []int{1, 2, 3, 4}, seen.attemptsOf("bad"))
		r.finish()
	}, attempts(4, time.Second))
}

func TestAMessageThatKillsTheProcessIsDeadLetteredAndItsNeighboursAreNot(t *testing.T) {
	inBothOrderings(t, func(t *testing.T, r *route) {
		neighbours := append(numbered("m", 20), message("behind", "k"))
		r.publish(slices.Insert(slices.Clone(neighbours), 10, message("killer", "k"))...)
		p := r.spawn(script{Victim: "killer", KillAt: beforeBegin})
		for range r.settings.Retry.MaxAttempts {
			p.awaitDeath()
			p.revive()
		}
		dead := r.awaitDeadLetters(1)[0]
		assert.Equal(t, "killer", dead.ID)
		assert.Equal(t, delivery.ReasonCrashed, dead.Letter.Reason)
		assert.Len(t, p.attemptsOf("killer"), r.settings.Retry.MaxAttempts)
		for _, m := range neighbours {
			testenv.WaitFor(t, m.ID, func() bool { return len(p.attemptsOf(m.ID)) > 0 })
			assert.Equal(t, []int{1}, slices.Compact(p.attemptsOf(m.ID)), m.ID)
		}
		assert.Len(t, r.deadLetters(), 1)
	}, attempts(4, shortDelay))
}

func TestWhenEveryMessageFailsIntakePausesUntilOneSucceeds(t *testing.T) {
	onBothBrokers(t, func(t *testing.T, r *route) {
		const count = 200
		r.publish(numbered("m", count)...)
		mended := newGate(t)
		c := r.consume(func(context.Context, *consumer.Message) error {
			if mended.isOpen() {
				return nil
			}
			return errDeclined
		})
		c.await(1, "paused")
		paused, before := time.Now(), c.metric("attempts_total")
		c.await(int(before)+r.settings.Concurrency+8, "attempts_total")
		assert.GreaterOrEqual(t, time.Since(paused), 2*shortDelay, "probes go on, one at a time and apart")

		mended.open()
		c.await(count, "attempts_total", "success")
		assert.Zero(t, c.metric("paused"))
		r.finish(c)
		assert.Empty(t, r.deadLetters())
	}, attempts(3, time.Second))
}

func TestARunOfBadMessagesStillDrains(t *testing.T) {
	onBothBrokers(t, func(t *testing.T, r *route) {
		const count = 25
		r.publish(numbered("m", count)...)
		c := r.consume(func(context.Context, *consumer.Message) error { return errDeclined })
		c.await(count, "dead_letters_total")
		assert.Equal(t, 1.0, c.metric("paused"))
		r.finish(c)
		r.awaitDeadLetters(count)
	}, attempts(2, shortDelay))
}

func TestAMalformedLetterIsDeadLetteredAndAForeignOneIgnored(t *testing.T) {
	onBothBrokers(t, func(t *testing.T, r *route) {
		foreign := message("foreign", "f")
		foreign.Headers = delivery.Letter{Reason: delivery.ReasonRetry, Attempts: 19, Consumer: "other", DueAt: time.Now().Add(time.Hour)}.Headers()
		newer := message("newer", "n")
		newer.Headers = delivery.Headers{{Key: delivery.HeaderLetterFormat, Value: []byte("2")}, {Key: delivery.HeaderLetterConsumer, Value: []byte("q")}}
		r.publish(foreign)
		if k, ok := r.broker.(*kafkaRoute); ok {
			k.produce(k.names.RetryTopics[0], newer)
		} else {
			r.publish(newer)
		}
		var seen sightings
		c := r.consume(seen.before(nil))
		c.await(1, "dead_letters_total", "Malformed")
		seen.await(t, "foreign", 1)
		r.finish(c)
		assert.Contains(t, r.awaitDeadLetters(1)[0].Letter.Error, "newer Waybill")
		require.Equal(t, []string{"foreign"}, seen.ids())
		assert.Equal(t, 1, seen.list()[0].Attempt)
		assert.Empty(t, seen.list()[0].Headers)
	})
}
