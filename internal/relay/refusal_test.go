package relay

import (
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/internal/relayspec"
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

func TestRefusedRowsStayInTheOutboxWhileNoRowBehindThemCouldBeSent(t *testing.T) {
	t.Parallel()
	broker := onVHost(t, testenv.RabbitMQ(t))
	r := newRig(t, testenv.Postgres(t), broker).withOutbox()
	r.timing.refusalPatience = 0
	broker.bind("full", "order.*", amqp.Table{"x-max-length": 1, "x-overflow": "reject-publish"})
	users := broker.route("users")
	r.insert(users, "a", 0)
	relay, written := r.start(), 0
	r.awaitMessages(users, 1)
	write := func() {
		r.db.Exec(t, `INSERT INTO outbox (topic, key, payload) SELECT 'order.placed', 'k' || n % 5, jsonb_build_object('n', n)
			FROM generate_series($1::int + 1, $1 + 5) n`, written)
		written += 5
	}
	testenv.WaitFor(t, "many refusals under writes", func() bool {
		write()
		return relay.metric(`publishes_total{outcome="refused"}`) >= 12
	})
	relay.awaitProblem(relayspec.ReasonBrokerRefused)
	assert.Equal(t, []string{"false"}, r.texts("SELECT is_called::text FROM outbox_parked_seq_seq"), "no row was ever parked")

	write()
	r.insert(users, "a", 1)
	r.awaitMessages(users, 2)
	assert.Positive(t, r.count("outbox_parked WHERE reason = 'Refused'"))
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
