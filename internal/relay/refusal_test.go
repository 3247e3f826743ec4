package relay

import (
	"context"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/internal/relayspec"
	"github.com/waybill-operator/waybill/pkg/delivery"
	"github.com/waybill-operator/waybill/test/testenv"
)

func TestFullQueueHoldsUpNoOtherDestinationAndIsProbedOneRowAtATime(t *testing.T) {
	t.Parallel()
	broker := onVHost(t, testenv.RabbitMQ(t))
	r := newRig(t, testenv.Postgres(t), broker).withOutbox()
	r.timing.refusalPatience, r.config.RetryParked = 100*time.Millisecond, relayspec.Duration(time.Hour)
	broker.bind("full", "orders", amqp.Table{"x-max-length": 10, "x-overflow": "reject-publish"})
	broker.route("orders") // a healthy queue on the same route
	r.insertMany("orders", 30, 1, 600)
	r.insert(broker.route("users"), "k1", 1)
	relay := r.start()
	r.awaitMessages("users", 1)
	r.awaitCount("outbox", 0)
	group := relay.awaitFacts("parked rows", func(f *relayspec.Facts) bool { return f.Parked.Rows > 0 }).Parked.Groups[0]
	assert.Equal(t, relayspec.ParkRefused, group.Reason)
	assert.Contains(t, group.Detail, "nack")

	// Each refused message is a duplicate in the healthy queue, so a successor too must go gently.
	relay.stop()
	relay = r.start()
	testenv.WaitFor(t, "three probes", func() bool { return relay.metric(`publishes_total{outcome="refused"}`) >= 3 })
	refused := relay.metric(`publishes_total{outcome="refused"}`)
	assert.LessOrEqual(t, refused, relay.metric("publish_duration_seconds_count")+1)
	r.insertMany("orders", 60, 601, 700)
	r.insert("users", "k1", 2)
	r.awaitMessages("users", 2)

	broker.collect("full")
	requireKeyOrder(t, r.awaitMessages("full", 700))
	requireKeyOrder(t, r.awaitMessages("orders", 700))
	r.awaitCount("outbox_parked", 0)
}

func TestRefusedRowStaysInTheOutboxWhileNothingWaitsForIt(t *testing.T) {
	t.Parallel()
	r, broker := memoryRig(t)
	r.withOutbox().timing.refusalPatience = 0
	broker.setJudge(func(_ context.Context, m *delivery.Message) (delivery.Outcome, bool) {
		if m.Topic == "orders" {
			return delivery.Refused, false
		}
		return delivery.Confirmed, true
	})
	r.insert("orders", "a", 1)
	relay := r.start()
	relay.awaitProblem(relayspec.ReasonBrokerRefused)
	testenv.WaitFor(t, "more attempts", func() bool { return relay.metric(`publishes_total{outcome="refused"}`) >= 3 })
	assert.Zero(t, r.count("outbox_parked"))

	r.insert("users", "a", 1)
	r.awaitMessages("users", 1)
	assert.Equal(t, []string{"Refused"}, r.texts(parkedReasons))
	relay.awaitRole(relayspec.RoleActive)
}

func TestRestsGrowToTheirLimitAndTheWindowReopensByDoubling(t *testing.T) {
	now, r := time.Now(), newRefusals(defaultTiming)
	var rests []time.Duration
	for range 9 {
		r.note("orders", assert.AnError, now)
		r.conclude(now)
		rests = append(rests, r.byTopic["orders"].restUntil.Sub(now))
	}
	const s = time.Second
	assert.Equal(t, []time.Duration{s / 4, s / 2, s, 2 * s, 4 * s, 8 * s, 16 * s, 30 * s, 30 * s}, rests)
	for window := 1; window <= batchRows; window *= 2 {
		require.Equal(t, window, r.byTopic["orders"].window)
		r.byTopic["orders"].admitted = window
		r.conclude(now)
	}
	assert.Empty(t, r.byTopic)
}
