package conformance

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/pkg/consumer"
	"github.com/waybill-operator/waybill/pkg/delivery"
	"github.com/waybill-operator/waybill/test/testenv"
)

// broker is one policy's topology on a real broker, as a test sees it from outside.
type broker interface {
	publish(messages ...delivery.Message)
	// deadLetters returns all that are there, and leaves them.
	deadLetters() []deadLetter
	// replay sends every dead letter back, as a replay tool would.
	replay()
	// unsettled is how many messages a new consumer might get, as far as the broker can say by now.
	// No consumer may be running.
	unsettled() int
	refuseDeadLetters(refuse bool)
	// proxied is a connection that leads through a proxy.
	proxied() (*testenv.Proxy, delivery.Connection)
	// noticeDeath spares the wait until the broker finds out that every consumer is gone.
	noticeDeath()
	// sibling is a second subscription to the same messages.
	sibling() *route
}

type deadLetter struct {
	delivery.Message
	// Letter is zero if the message has none.
	Letter delivery.Letter
}

type route struct {
	broker
	t          *testing.T
	settings   delivery.Settings
	connection delivery.Connection
	// topic is the Topic of its messages.
	topic string
}

type option func(*delivery.Settings)

func perKey(s *delivery.Settings) { s.Ordering = delivery.PerKey }

func exactlyOnce(s *delivery.Settings) {
	s.Guarantee, s.Boundary = delivery.ExactlyOnce, delivery.PostgresTransaction
}

func attempts(n int, delay time.Duration) option {
	return func(s *delivery.Settings) {
		s.Retry = delivery.Retry{MaxAttempts: n, Backoff: delivery.Backoff{Initial: delay, Multiplier: 1, Max: delay}}
	}
}

func concurrency(n int) option { return func(s *delivery.Settings) { s.Concurrency = n } }

const shortDelay = 50 * time.Millisecond

func settingsWith(options ...option) delivery.Settings {
	s := delivery.DefaultSettings()
	s.Policy, s.Concurrency, s.Timeout = "test/policy", 8, testenv.Patience
	attempts(3, shortDelay)(&s)
	for _, apply := range options {
		apply(&s)
	}
	return s
}

// onBothBrokers runs a case on a fresh route of each broker.
func onBothBrokers(t *testing.T, run func(*testing.T, *route), options ...option) {
	t.Parallel()
	t.Run("Kafka", func(t *testing.T) {
		t.Parallel()
		run(t, newKafka(t, 2, options...).route)
	})
	t.Run("RabbitMQ", func(t *testing.T) {
		t.Parallel()
		run(t, newRabbitMQ(t, options...).route)
	})
}

// inBothOrderings covers retries through the broker and retries in place.
func inBothOrderings(t *testing.T, run func(*testing.T, *route), options ...option) {
	t.Parallel()
	t.Run("None", func(t *testing.T) { onBothBrokers(t, run, options...) })
	t.Run("PerKey", func(t *testing.T) { onBothBrokers(t, run, append(slices.Clip(options), perKey)...) })
}

func (r *route) config() consumer.Config {
	return consumer.Config{
		Settings:      r.settings,
		Connection:    r.connection,
		Logger:        slog.New(slog.NewTextHandler(r.t.Output(), nil)),
		Registerer:    prometheus.NewPedanticRegistry(),
		ProbeInterval: shortDelay,
	}
}

// running is a consumer in the test's own process.
type running struct {
	*consumer.Consumer
	t       *testing.T
	metrics prometheus.Gatherer
	// beginStop starts the drain, and stop also waits for its end.
	beginStop, stop func()
}

func (r *route) consume(handler delivery.Handler, edits ...func(*consumer.Config)) *running {
	return r.start(func(config consumer.Config) (*consumer.Consumer, error) { return consumer.New(config, handler) }, edits...)
}

// failAndLeave starts a consumer that begins to stop during its first attempt, and fails it.
func (r *route) failAndLeave(seen *sightings) *running {
	var c *running
	started := newGate(r.t)
	c = r.consume(seen.before(func(context.Context, *consumer.Message) error {
		<-started.opened
		c.beginStop()
		return errDeclined
	}))
	started.open()
	return c
}

func (r *route) start(build func(consumer.Config) (*consumer.Consumer, error), edits ...func(*consumer.Config)) *running {
	config := r.config()
	for _, edit := range edits {
		edit(&config)
	}
	c, err := build(config)
	require.NoError(r.t, err)
	ctx, cancel := context.WithCancel(context.Background())
	var done sync.WaitGroup
	done.Go(func() { assert.NoError(r.t, c.Run(ctx)) })
	run := &running{Consumer: c, t: r.t, metrics: config.Registerer.(prometheus.Gatherer), beginStop: cancel}
	run.stop = func() {
		cancel()
		done.Wait()
	}
	r.t.Cleanup(run.stop)
	return run
}

// metric adds up the series of waybill_consumer_<name> that have all the label values.
func (c *running) metric(name string, labelValues ...string) (sum float64) {
	families, err := c.metrics.Gather()
	require.NoError(c.t, err)
	found := false
	for _, family := range families {
		if family.GetName() != "waybill_consumer_"+name {
			continue
		}
		for _, series := range family.GetMetric() {
			matched := 0
			for _, label := range series.GetLabel() {
				if slices.Contains(labelValues, label.GetValue()) {
					matched++
				}
			}
			if matched == len(labelValues) {
				found = true
				sum += series.GetCounter().GetValue() + series.GetGauge().GetValue() + float64(series.GetHistogram().GetSampleCount())
			}
		}
	}
	require.True(c.t, found, "no series of %s has %v", name, labelValues)
	return sum
}

func (c *running) await(atLeast int, name string, labelValues ...string) {
	c.t.Helper()
	testenv.WaitFor(c.t, fmt.Sprint(name, labelValues, " to reach ", atLeast), func() bool { return c.metric(name, labelValues...) >= float64(atLeast) })
}

// finish stops the consumers and requires that they left nothing unsettled.
func (r *route) finish(consumers ...*running) {
	r.t.Helper()
	// A consumer that stops gives its last commit only a moment, which a slow coordinator can miss.
	if k, ok := r.broker.(*kafkaRoute); ok {
		k.awaitSettled()
	}
	for _, c := range consumers {
		c.stop()
	}
	r.awaitUnsettled(0)
}

func (r *route) awaitUnsettled(count int) {
	r.t.Helper()
	testenv.WaitFor(r.t, fmt.Sprint(count, " unsettled messages"), func() bool { return r.unsettled() == count })
}

func (r *route) awaitDeadLetters(count int) (letters []deadLetter) {
	r.t.Helper()
	testenv.WaitFor(r.t, fmt.Sprint(count, " dead letters"), func() bool {
		letters = r.deadLetters()
		return len(letters) >= count
	})
	require.Len(r.t, letters, count)
	return letters
}

func asDeadLetter(t *testing.T, m delivery.Message) deadLetter {
	letter, err := delivery.ParseLetter(m.Headers)
	if !errors.Is(err, delivery.ErrNoLetter) {
		require.NoError(t, err)
	}
	m.Headers = slices.DeleteFunc(m.Headers, func(h delivery.Header) bool { return delivery.IsLetterHeader(h.Key) })
	return deadLetter{m, letter}
}

func message(id, key string) delivery.Message {
	return delivery.Message{ID: id, Key: []byte(key), Payload: []byte("payload of " + id)}
}

// numbered are the messages prefix0, prefix1 and so on, each with a key of its own.
func numbered(prefix string, count int) []delivery.Message {
	messages := make([]delivery.Message, count)
	for i := range messages {
		id := fmt.Sprint(prefix, i)
		messages[i] = message(id, id)
	}
	return messages
}

var errDeclined = errors.New("declined")

// sightings is what handlers were given, in order.
type sightings struct {
	mu  sync.Mutex
	all []sighting
}

type sighting struct {
	consumer.Message
	at time.Time
}

func (s *sightings) add(m *consumer.Message) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.all = append(s.all, sighting{*m, time.Now()})
}

// before wraps a handler. With nil, every message succeeds.
func (s *sightings) before(handler delivery.Handler) delivery.Handler {
	return func(ctx context.Context, m *consumer.Message) error {
		if s.add(m); handler == nil {
			return nil
		}
		return handler(ctx, m)
	}
}

func (s *sightings) list() []sighting {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.all)
}

func (s *sightings) of(id string) []sighting {
	return slices.DeleteFunc(s.list(), func(seen sighting) bool { return seen.ID != id })
}

func (s *sightings) attemptsOf(id string) (numbers []int) {
	for _, seen := range s.of(id) {
		numbers = append(numbers, seen.Attempt)
	}
	return numbers
}

func (s *sightings) ids() (ids []string) {
	for _, seen := range s.list() {
		ids = append(ids, seen.ID)
	}
	return ids
}

func (s *sightings) await(t *testing.T, id string, times int) {
	t.Helper()
	testenv.WaitFor(t, fmt.Sprint(id, " to be seen ", times, " times"), func() bool { return len(s.of(id)) >= times })
}

func failing(id string) delivery.Handler {
	return func(_ context.Context, m *consumer.Message) error {
		if m.ID == id {
			return errDeclined
		}
		return nil
	}
}

// gate holds handlers back until it is opened, at the latest when the test ends.
type gate struct {
	opened <-chan struct{}
	open   context.CancelFunc
}

func newGate(t *testing.T) gate {
	ctx, open := context.WithCancel(t.Context())
	return gate{ctx.Done(), open}
}

func (g gate) isOpen() bool {
	select {
	case <-g.opened:
		return true
	default:
		return false
	}
}
