package consumer

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/waybill-operator/waybill/internal/source"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

var errDeclined = errors.New("declined")

func numbered(count int) []delivery.Message {
	messages := make([]delivery.Message, count)
	for i := range messages {
		messages[i] = delivery.Message{ID: strconv.Itoa(i), Key: []byte(strconv.Itoa(i))}
	}
	return messages
}

func must(t require.TestingT) func(*Consumer, error) *Consumer {
	return func(c *Consumer, err error) *Consumer {
		require.NoError(t, err)
		return c
	}
}

// Whatever handlers return, however long they take, and whenever messages are revoked.
func TestEachKeyIsHandledInOrderAndEachMessageGetsItsAttempts(t *testing.T) {
	type step struct {
		takes time.Duration
		err   error
	}
	outcomes := []error{nil, nil, errDeclined, errDeclined, Unavailable(errDeclined), Permanent(errDeclined)}
	milliseconds := rapid.Map(rapid.IntRange(0, 30), func(n int) time.Duration { return time.Duration(n) * time.Millisecond })

	rapid.Check(t, func(r *rapid.T) {
		config := testConfig()
		config.Settings.Ordering = delivery.PerKey
		config.Settings.Concurrency = rapid.IntRange(1, 6).Draw(r, "concurrency")
		config.Settings.Retry = delivery.Retry{MaxAttempts: 3, Backoff: delivery.Backoff{Initial: 10 * time.Millisecond, Multiplier: 2, Max: time.Second}}
		config.MaxInFlight, config.BatchSize = rapid.IntRange(1, 30).Draw(r, "window"), rapid.IntRange(1, 4).Draw(r, "batch")
		s := newMemorySource(numbered(rapid.IntRange(1, 40).Draw(r, "messages"))...)
		s.revokeAfter = rapid.SliceOfN(milliseconds, 0, 5).Draw(r, "revocations")
		scripts := map[string][]step{}
		for i := range s.messages {
			s.messages[i].Key = rapid.SampledFrom([][]byte{nil, {}, {'a'}, {'b'}, {'c'}}).Draw(r, "key")
			for range rapid.IntRange(0, 4).Draw(r, "steps") {
				scripts[s.messages[i].ID] = append(scripts[s.messages[i].ID], step{milliseconds.Draw(r, "takes"), rapid.SampledFrom(outcomes).Draw(r, "outcome")})
			}
		}

		var mu sync.Mutex
		var faults []string
		running, succeeded, failures := map[string]bool{}, map[string]int{}, map[string]int{}
		expect := func(ok bool, format string, args ...any) {
			if !ok {
				faults = append(faults, fmt.Sprintf(format, args...))
			}
		}
		handler := func(_ context.Context, batch []*Message) []error {
			mu.Lock()
			defer mu.Unlock()
			results, takes := make([]error, len(batch)), time.Duration(0)
			for i, m := range batch {
				expect(m.Attempt <= 3 && m.Attempt <= failures[m.ID]+1, "message %s has attempt %d after %d failures", m.ID, m.Attempt, failures[m.ID])
				if script := scripts[m.ID]; len(script) > 0 {
					results[i], takes, scripts[m.ID] = script[0].err, max(takes, script[0].takes), script[1:]
				}
				if m.Key == nil {
					continue
				}
				expect(!running[string(m.Key)], "key %q runs twice at once", m.Key)
				running[string(m.Key)] = true
				position, _ := strconv.Atoi(m.ID)
				for _, earlier := range s.messages[:position] {
					expect(earlier.Key == nil || !bytes.Equal(earlier.Key, m.Key) || s.isSettled(earlier.ID), "message %s overtook %s", m.ID, earlier.ID)
				}
			}
			mu.Unlock()
			time.Sleep(takes)
			mu.Lock()
			for i, m := range batch {
				if m.Key != nil {
					delete(running, string(m.Key))
				}
				if results[i] == nil {
					succeeded[m.ID]++
				} else if !delivery.IsUnavailable(results[i]) {
					failures[m.ID]++
				}
			}
			return results
		}
		synctest.Test(t, func(t *testing.T) { drive(t, must(t)(NewBatch(config, handler)), s, time.Second) })

		require.Empty(r, faults)
		for _, m := range s.messages {
			letter, dead := s.letters[m.ID]
			require.Equal(r, !dead, succeeded[m.ID] == 1, "message %s succeeded %d times", m.ID, succeeded[m.ID])
			require.True(r, !dead || letter.Reason == delivery.ReasonPermanent || letter.Attempts == 3 && failures[m.ID] >= 3, "%+v", letter)
		}
	})
}

func TestABatchThatBreaksIsTriedOneByOneAndOnlyTheCauseSpendsAttempts(t *testing.T) {
	for name, breakDown := range map[string]func(context.Context, int) []error{
		"panicked":           func(context.Context, int) []error { panic("boom") },
		"returned 0 results": func(context.Context, int) []error { return []error{} },
		"outlasted its lease": func(ctx context.Context, size int) []error {
			<-ctx.Done()
			return slices.Repeat([]error{ctx.Err()}, size)
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				config, s := testConfig(), newMemorySource(numbered(50)...)
				config.Batches, config.Settings.Retry.MaxAttempts = 1, 1
				drive(t, must(t)(NewBatch(config, func(ctx context.Context, batch []*Message) []error {
					time.Sleep(time.Millisecond)
					if slices.ContainsFunc(batch, func(m *Message) bool { return m.ID == "49" }) {
						return breakDown(ctx, len(batch))
					}
					return nil
				})), s, time.Second)
				require.Len(t, s.letters, 1)
				assert.Contains(t, s.letters["49"].Error, name)
			})
		})
	}
}

func TestAHandlerThatIgnoresItsLeaseDoesNotHoldAnUnorderedMessage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, stuck := newMemorySource(numbered(1)...), make(chan struct{})
		defer close(stuck)
		var attempts atomic.Int32
		drive(t, must(t)(New(testConfig(), func(context.Context, *Message) error {
			attempts.Add(1)
			<-stuck
			return nil
		})), s, time.Second)
		assert.EqualValues(t, 5, attempts.Load())
		assert.Equal(t, delivery.ErrLeaseExpired.Error(), s.letters["0"].Error)
	})
}

func TestALeaseEndsWhenItsLastExtensionDoes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		drive(t, must(t)(New(testConfig(), func(ctx context.Context, m *Message) error {
			started := time.Now()
			assert.NoError(t, m.Extend(time.Second), "which shortens nothing")
			time.Sleep(20 * time.Second)
			assert.NoError(t, m.Extend(time.Minute))
			<-ctx.Done()
			assert.Equal(t, 80*time.Second, time.Since(started))
			assert.ErrorIs(t, m.Extend(time.Minute), delivery.ErrLeaseExpired)
			return nil
		})), newMemorySource(numbered(1)...), time.Second)
	})
}

func TestALongOutageIsProbedSinglyAndSpendsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, started := newMemorySource(numbered(500)...), time.Now()
		var calls atomic.Int32
		drive(t, must(t)(New(testConfig(), func(_ context.Context, m *Message) error {
			assert.Equal(t, 1, m.Attempt)
			if time.Since(started) > time.Hour {
				return nil
			}
			calls.Add(1)
			return Unavailable(errDeclined)
		})), s, time.Second)
		assert.InDelta(t, 3600, calls.Load(), 64)
		assert.Less(t, time.Since(started), time.Hour+5*time.Second)
	})
}

func TestTenFailuresInARowPauseIntakeAndOneSuccessResumesIt(t *testing.T) {
	for failing, paused := range map[int]bool{9: false, 10: true} {
		synctest.Test(t, func(t *testing.T) {
			config, started := testConfig(), time.Now()
			config.Settings.Concurrency, config.MaxInFlight = 1, 100
			waits := map[int]time.Duration{}
			drive(t, must(t)(New(config, func(_ context.Context, m *Message) error {
				n, _ := strconv.Atoi(m.ID)
				if m.Attempt > 1 {
					return nil
				}
				if waits[n] = time.Since(started); n < failing {
					return errDeclined
				}
				return nil
			})), newMemorySource(numbered(20)...), time.Second)
			assert.Zero(t, waits[failing-1])
			assert.Equal(t, paused, waits[failing] > 0)
			assert.Equal(t, waits[failing], waits[19])
		})
	}
}

// On a fake clock, the time taken is exact.
func TestMessagesThatKeepFailingDoNotSlowTheOthers(t *testing.T) {
	for name, failure := range map[string]error{"failing": errDeclined, "permanent": Permanent(errDeclined)} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				const count, takes = 3200, 10 * time.Millisecond
				config, started := testConfig(), time.Now()
				config.Settings.Ordering, config.Settings.Retry.Backoff.Initial, config.Settings.Retry.Backoff.Multiplier = delivery.PerKey, takes, 2
				var healthy atomic.Int32
				drive(t, must(t)(New(config, func(_ context.Context, m *Message) error {
					time.Sleep(takes)
					if n, _ := strconv.Atoi(m.ID); n%100 == 0 {
						return failure
					}
					if healthy.Add(1) == count*99/100 {
						assert.LessOrEqual(t, time.Since(started), count/32*takes*105/100)
					}
					return nil
				})), newMemorySource(numbered(count)...), time.Second)
			})
		})
	}
}

func TestLogsNameTheMessageAndNeverShowItsPayload(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		registry, config := prometheus.NewPedanticRegistry(), testConfig()
		config.Logger, config.Registerer = slog.New(slog.NewJSONHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug})), registry
		handler := func(_ context.Context, m *Message) error {
			m.ReportDuplicate()
			m.ReportRollback(errDeclined)
			return Permanent(errDeclined)
		}
		for range 2 {
			drive(t, must(t)(New(config, handler)), newMemorySource(delivery.Message{ID: "m", Key: []byte("k"), Payload: []byte("secret"), Headers: delivery.Headers{
				{Key: delivery.HeaderCausationID, Value: []byte("c")}, {Key: delivery.HeaderTraceParent, Value: []byte("t")},
			}}), time.Second)
		}

		assert.NotContains(t, log.String(), "secret")
		lines := slices.Collect(bytes.Lines(log.Bytes()))
		require.Len(t, lines, 6)
		for _, line := range lines {
			var fields map[string]any
			require.NoError(t, json.Unmarshal(line, &fields))
			assert.Subset(t, fields, map[string]any{"message_id": "m", "causation_id": "c", "key": "k", "destination": "orders", "attempt": 1.0, "traceparent": "t"})
		}
		families, err := registry.Gather()
		require.NoError(t, err)
		problems, err := promlint.NewWithMetricFamilies(families).Lint()
		require.NoError(t, err)
		assert.Empty(t, problems)
		values := map[string]float64{}
		for _, family := range families {
			values[family.GetName()] = family.GetMetric()[0].GetCounter().GetValue()
		}
		assert.Equal(t, 2.0, values["waybill_consumer_duplicates_total"], "consumers of one subscription share their series")
	})
}

func TestABadConfigNamesItsRemedy(t *testing.T) {
	rabbit := func(c *Config) {
		c.Settings.Kafka, c.Settings.RabbitMQ = nil, &delivery.RabbitMQSettings{Queue: "q", URL: "amqp://127.0.0.1:1"}
	}
	for want, edit := range map[string]func(*Config){
		"set concurrency":         func(c *Config) { c.Settings.Concurrency = 0 },
		"is negative":             func(c *Config) { c.MaxInFlight = -1 },
		"set kafka.consumerGroup": func(c *Config) { c.Settings.Kafka.Group = "" },
		"list at least one host":  func(c *Config) { c.Settings.Kafka.BootstrapServers = nil },
		"use NewKafkaTransaction": func(c *Config) { c.Settings.Boundary = delivery.KafkaTransaction },
		"is for one broker":       func(c *Config) { c.Connection.RabbitMQ = &delivery.RabbitMQConnection{} },
		"session timeout":         func(c *Config) { c.SessionTimeout = time.Millisecond },
		"connection has no login": rabbit,
	} {
		config := testConfig()
		edit(&config)
		_, err := New(config, func(context.Context, *Message) error { return nil })
		assert.ErrorContains(t, err, want)
	}
	config := testConfig()
	rabbit(&config)
	_, err := NewKafkaTransaction(config, func(context.Context, *Message) ([]delivery.Message, error) { return nil, nil })
	assert.ErrorContains(t, err, "needs a Kafka policy")
}

func BenchmarkEngine(b *testing.B) {
	config := testConfig()
	config.Settings.Ordering = delivery.PerKey
	c, s := must(b)(New(config, func(context.Context, *Message) error { return nil })), newMemorySource(numbered(b.N)...)
	b.ReportAllocs()
	b.ResetTimer()
	drive(b, c, s, time.Millisecond)
}

func TestARetryThatMayHaveBeenWrittenIsNotAlsoHandledInPlace(t *testing.T) {
	for unconfirmed, wantAttempts := range map[int]int64{2: 1, unconfirmedTries: 2} {
		synctest.Test(t, func(t *testing.T) {
			s := newMemorySource(numbered(1)...)
			s.retryOutcomes = append(slices.Repeat([]error{source.ErrUnconfirmed}, unconfirmed), nil)
			var attempts atomic.Int64
			drive(t, must(t)(New(testConfig(), func(context.Context, *Message) error {
				attempts.Add(1)
				return errDeclined
			})), s, time.Second)
			assert.Equal(t, wantAttempts, attempts.Load(), "after %d unconfirmed writes", unconfirmed)
		})
	}
}
