package conformance

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/waybill-operator/waybill/pkg/consumer"
	"github.com/waybill-operator/waybill/pkg/delivery"
	"github.com/waybill-operator/waybill/test/testenv"
)

func TestAFailingKeyHoldsOnlyItselfAndManyKeysRunAtOnce(t *testing.T) {
	onBothBrokers(t, func(t *testing.T, r *route) {
		others := numbered("m", 100)
		r.publish(slices.Concat([]delivery.Message{message("bad", "k"), message("behind", "k")}, others)...)
		var seen sightings
		var together atomic.Int32
		full, othersDone := newGate(t), newGate(t)
		c := r.consume(seen.before(func(_ context.Context, m *consumer.Message) error {
			if m.ID == "bad" {
				if m.Attempt > 1 {
					<-othersDone.opened
				}
				return errDeclined
			}
			if together.Add(1) == int32(r.settings.Concurrency-1) {
				full.open()
			}
			<-full.opened
			return nil
		}))
		c.await(len(others), "attempts_total", "success")
		assert.Empty(t, seen.of("behind"))
		othersDone.open()
		c.await(len(others)+1, "attempts_total", "success")
		assert.Len(t, r.deadLetters(), 1, "the dead letter is what releases the key")
		r.finish(c)
		assert.Equal(t, []string{"bad", "bad", "bad", "behind"}, slices.DeleteFunc(seen.ids(), func(id string) bool { return id[0] == 'm' }))
	}, perKey)
}

func TestATimedOutHandlerKeepsItsKeyUntilItReturns(t *testing.T) {
	onBothBrokers(t, func(t *testing.T, r *route) {
		r.publish(message("slow", "k"), message("behind", "k"))
		var seen sightings
		var log logBuffer
		release := newGate(t)
		c := r.consume(seen.before(func(ctx context.Context, m *consumer.Message) error {
			if m.ID != "slow" || m.Attempt > 1 {
				return nil
			}
			<-release.opened
			assert.ErrorIs(t, context.Cause(ctx), delivery.ErrLeaseExpired)
			return ctx.Err()
		}), log.capture)
		log.await(t, "still running after its lease")
		r.publish(message("other", "o"))
		seen.await(t, "other", 1)
		assert.Equal(t, []string{"slow", "other"}, seen.ids())

		release.open()
		c.await(3, "attempts_total", "success")
		r.finish(c)
		assert.Equal(t, []string{"slow", "other", "slow", "behind"}, seen.ids())
		assert.Equal(t, []int{1, 2}, seen.attemptsOf("slow"))
	}, perKey, func(s *delivery.Settings) { s.Timeout = shortDelay })
}

func TestALeaseCanBeExtendedUpToTheBrokersBound(t *testing.T) {
	const lease = time.Second
	onBothBrokers(t, func(t *testing.T, r *route) {
		r.publish(message("long", "k"))
		c := r.consume(func(ctx context.Context, m *consumer.Message) error {
			err := m.Extend(20 * time.Minute)
			if errors.Is(err, delivery.ErrLeaseExpired) {
				return err // a stall took the whole lease, so the next attempt has to show it
			}
			assert.NoError(t, err)
			if err := m.Extend(48 * time.Hour); r.settings.RabbitMQ != nil {
				assert.ErrorIs(t, err, delivery.ErrLeaseLimit)
			} else {
				assert.NoError(t, err)
			}
			select {
			case <-ctx.Done():
				t.Error("the extended lease ended:", context.Cause(ctx))
			case <-time.After(lease * 3 / 2):
			}
			return nil
		})
		c.await(1, "attempts_total", "success")
		r.finish(c)
	}, func(s *delivery.Settings) { s.Timeout = lease })
}

func TestShutdownDrainsRunningHandlersAndGivesTheRestBack(t *testing.T) {
	onBothBrokers(t, func(t *testing.T, r *route) {
		r.publish(message("finishes", "k"), message("stuck", "k"), message("waits", "k"))
		var seen sightings
		finish := newGate(t)
		first := r.consume(seen.before(func(ctx context.Context, m *consumer.Message) error {
			if m.ID == "finishes" {
				<-finish.opened
				return nil
			}
			<-ctx.Done()
			assert.ErrorIs(t, context.Cause(ctx), delivery.ErrStopping)
			finish.open()
			return ctx.Err()
		}), func(c *consumer.Config) { c.DrainTimeout = shortDelay })
		seen.await(t, "stuck", 1)
		seen.await(t, "finishes", 1)
		first.stop()
		r.awaitUnsettled(2)

		second := r.consume(seen.before(nil))
		second.await(2, "attempts_total", "success")
		r.finish(second)
		assert.Equal(t, []int{1}, seen.attemptsOf("finishes"))
		assert.Equal(t, []int{1, 1}, seen.attemptsOf("stuck"))
		assert.Equal(t, []int{1}, seen.attemptsOf("waits"))
	}, concurrency(2))
}

func TestMembersThatKeepRestartingLoseNothingAndKeepEachKeyInOrder(t *testing.T) {
	onBothBrokers(t, func(t *testing.T, r *route) {
		const keys, each = 12, 25
		var messages []delivery.Message
		for n := range each {
			for key := range keys {
				messages = append(messages, delivery.Message{ID: fmt.Sprint(key, "-", n), Key: fmt.Append(nil, key), Payload: fmt.Append(nil, n)})
			}
		}
		r.publish(messages...)

		var mu sync.Mutex
		next, finished, cancelled := map[string]int{}, 0, 0
		// Handlers finish only as fast as the test lets them, so that each restart catches some.
		permits := make(chan struct{}, len(messages))
		handler := func(ctx context.Context, m *consumer.Message) error {
			n, _ := strconv.Atoi(string(m.Payload))
			select {
			case <-ctx.Done():
			case <-permits:
			}
			mu.Lock()
			defer mu.Unlock()
			assert.LessOrEqual(t, n, next[string(m.Key)], "a message of key %s overtook another", m.Key)
			assert.Equal(t, 1, m.Attempt)
			if ctx.Err() != nil {
				cancelled++
				return ctx.Err()
			}
			if n == next[string(m.Key)] {
				next[string(m.Key)], finished = n+1, finished+1
			}
			return nil
		}
		allow := func(count int) {
			testenv.WaitFor(t, fmt.Sprint(count, " messages"), func() bool {
				mu.Lock()
				defer mu.Unlock()
				for range count - finished - len(permits) {
					permits <- struct{}{}
				}
				return finished >= count
			})
		}
		hasty := func(c *consumer.Config) { c.DrainTimeout = time.Millisecond }
		older := r.consume(handler, hasty)
		for round := 1; round <= 3; round++ {
			allow(round * 60)
			newer := r.consume(handler, hasty)
			newer.await(1, "subscribed")
			older.stop()
			older = newer
		}
		allow(len(messages))
		close(permits) // for repeats of messages whose last commit came too late
		r.finish(older)
		assert.Equal(t, len(messages), finished)
		assert.Positive(t, cancelled)
		assert.Empty(t, r.deadLetters())
	}, perKey)
}

func TestAfterALostConnectionALateResultSettlesNoOtherMessage(t *testing.T) {
	onBothBrokers(t, func(t *testing.T, r *route) {
		proxy, connection := r.proxied()
		r.publish(message("m", "k"))
		var seen sightings
		late, revoked := newGate(t), newGate(t)
		c := r.consume(seen.before(func(ctx context.Context, _ *consumer.Message) error {
			first := !revoked.isOpen()
			<-ctx.Done()
			if !first {
				return ctx.Err()
			}
			assert.ErrorIs(t, context.Cause(ctx), delivery.ErrRevoked)
			revoked.open()
			<-late.opened
			return nil
		}), func(c *consumer.Config) { c.Connection, c.DrainTimeout = connection, shortDelay })
		seen.await(t, "m", 1)
		proxy.CloseConnections()
		if r.settings.Kafka != nil {
			r.noticeDeath()
		}
		// The copy has the same delivery tag, or the same offset, as the one whose handler still runs.
		seen.await(t, "m", 2)
		late.open()
		c.await(1, "attempts_total", "success")
		c.stop()
		r.awaitUnsettled(1)
	})
}

func TestABrokerOutageIsWaitedOut(t *testing.T) {
	onBothBrokers(t, func(t *testing.T, r *route) {
		proxy, connection := r.proxied()
		messages := numbered("m", 60)
		r.publish(messages...)
		var seen sightings
		var log logBuffer
		cut := sync.OnceFunc(proxy.Cut)
		c := r.consume(seen.before(func(_ context.Context, m *consumer.Message) error {
			if m.ID == "m20" && m.Attempt == 1 {
				cut()
				return errDeclined
			}
			return nil
		}), log.capture, func(c *consumer.Config) { c.Connection = connection })
		log.await(t, "trying again")
		proxy.Heal()
		for _, m := range messages {
			seen.await(t, m.ID, 1)
		}
		testenv.WaitFor(t, "the retry", func() bool { return slices.Contains(seen.attemptsOf("m20"), 2) })
		r.publish(message("last", "k"))
		seen.await(t, "last", 1)
		testenv.WaitFor(t, "nothing in flight", func() bool { return c.metric("in_flight_messages") == 0 })
		assert.Empty(t, r.deadLetters())
	})
}

func TestMessagesInFlightAreBoundedByCountAndByBytes(t *testing.T) {
	onBothBrokers(t, func(t *testing.T, r *route) {
		const size, maxBytes, maxCount = 100_000, 500_000, 20
		var c *running
		started := newGate(t)
		c = r.consume(func(context.Context, *consumer.Message) error {
			<-started.opened
			time.Sleep(5 * time.Millisecond)
			assert.LessOrEqual(t, c.metric("in_flight_messages"), float64(maxCount))
			assert.LessOrEqual(t, c.metric("in_flight_bytes"), float64(maxBytes+2*size))
			return nil
		}, func(c *consumer.Config) { c.MaxInFlight, c.MaxInFlightBytes = maxCount, maxBytes })
		small, large := numbered("small", 100), numbered("large", 30)
		for i := range large {
			large[i].Payload = make([]byte, size)
		}
		r.publish(slices.Concat(small, large)...)
		started.open()
		c.await(len(small)+len(large), "attempts_total", "success")
		r.finish(c)
	}, concurrency(2))
}

func TestAtMostOnceSettlesFirstAndNeverRepeats(t *testing.T) {
	onBothBrokers(t, func(t *testing.T, r *route) {
		r.publish(message("killer", "k"), message("bad", "k"), message("good", "k"))
		r.spawn(script{Victim: "killer", KillAt: beforeBegin}).awaitDeath()
		var seen sightings
		c := r.consume(seen.before(failing("bad")))
		c.await(1, "attempts_total", "success")
		r.finish(c)
		assert.Equal(t, []string{"bad", "good"}, seen.ids())
		assert.Equal(t, 1.0, c.metric("dropped_total"))
	}, concurrency(1), attempts(1, shortDelay), func(s *delivery.Settings) { s.Guarantee = delivery.AtMostOnce })
}

// logBuffer keeps a copy of a consumer's log.
type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *logBuffer) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logBuffer) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

func (l *logBuffer) capture(c *consumer.Config) {
	c.Logger = slog.New(slog.NewMultiHandler(c.Logger.Handler(), slog.NewTextHandler(l, nil)))
}

func (l *logBuffer) await(t *testing.T, text string) {
	t.Helper()
	testenv.WaitFor(t, "a log line with "+text, func() bool { return strings.Contains(l.String(), text) })
}
