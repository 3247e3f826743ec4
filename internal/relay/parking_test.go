package relay

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/waybill-operator/waybill/internal/relayspec"
	"github.com/waybill-operator/waybill/pkg/delivery"
	"github.com/waybill-operator/waybill/test/testenv"
)

const (
	parkedReasons = "SELECT reason FROM outbox_parked ORDER BY seq"
	insertPadded  = `INSERT INTO outbox (topic, key, payload) VALUES ($1, $2, jsonb_build_object('n', $3::int, 'pad', repeat('x', $4)))`
)

func TestRowTooLargeForItsTopicHoldsOnlyItsKeyUntilTheLimitRises(t *testing.T) {
	t.Parallel()
	broker := onKafka(t).(*kafkaBroker)
	r := newRig(t, testenv.Postgres(t), broker).withOutbox()
	topic := broker.routeWith("orders", map[string]string{"max.message.bytes": "10000"})
	r.db.Exec(t, insertPadded, topic, "big", 1, 1_500_000) // too large for a client on its defaults too
	r.insert(topic, "big", 2)
	for n := 10; n < 20; n++ {
		r.db.Exec(t, insertPadded, topic, "other", n, 4000) // each fits, but no three do
	}
	relay := r.start()
	r.awaitCount("outbox", 0)
	r.insert(topic, "big", 3)
	requireKeyOrder(t, r.awaitMessages(topic, 10))

	parked := relay.awaitFacts("three parked rows", func(f *relayspec.Facts) bool { return f.Parked.Rows == 3 }).Parked
	assert.Equal(t, "public.outbox_parked", parked.Table)
	assert.Equal(t, relayspec.ParkInvalid, parked.Groups[0].Reason)
	assert.Contains(t, parked.Groups[0].Detail, "allows 10000")
	assert.EqualValues(t, 2, parked.Groups[1].Rows)
	assert.EqualValues(t, 3, relay.metric("parked_rows"))

	_, err := broker.Admin.AlterTopicConfigs(t.Context(), []kadm.AlterConfig{{Name: "max.message.bytes", Value: new("2000000")}}, topic)
	require.NoError(t, err)
	assert.Equal(t, []int{1, 2, 3}, numbersOf(t, r.awaitMessages(topic, 13)[10:]))
	r.awaitCount("outbox_parked", 0)
}

func TestRowAboveTheRelaysLimitIsParkedWholeWithoutBeingRead(t *testing.T) {
	t.Parallel()
	r, _ := memoryRig(t)
	r.withOutbox().db.Exec(t, insertPadded, "orders", "big", 1, maxPayload+1)
	r.insert("orders", "big", 2)
	r.insert("orders", "other", 3)
	digest := r.texts("SELECT md5(payload::text) FROM outbox WHERE seq = 1")
	r.start()
	r.awaitCount("outbox", 0)
	assert.Equal(t, digest, r.texts("SELECT md5(payload) FROM outbox_parked WHERE reason = 'Invalid' AND detail LIKE '%16 MiB%'"))

	r.db.Exec(t, `UPDATE outbox_parked SET payload = convert_to('{"n": 1}', 'UTF8') WHERE reason = 'Invalid'`)
	assert.Equal(t, []int{3, 1, 2}, numbersOf(t, r.awaitMessages("orders", 3)))
}

func TestUnroutableRowsAreNeverCountedAsSentAndHoldOnlyTheirTopic(t *testing.T) {
	onBothBrokers(t, func(t *testing.T, r *rig) {
		placed, viewed := r.broker.route("order.placed"), r.broker.name("order.viewed")
		const rows, unroutable = 10_000, 10_000 / 7
		// Each key has rows on both topics.
		r.db.Exec(t, `INSERT INTO outbox (topic, key, payload) SELECT CASE n % 7 WHEN 0 THEN $2 ELSE $1 END, 'k' || n % 1000, jsonb_build_object('n', n)
			FROM generate_series(1, $3::int) n`, placed, viewed, rows)
		r.config.RetryParked = relayspec.Duration(time.Second)
		r.start()
		r.awaitCount("outbox", 0)
		assert.Equal(t, unroutable, r.count("outbox_parked"))
		assert.Equal(t, 1000, r.count("outbox_parked WHERE reason = 'NoRoute'"))
		requireKeyOrder(t, r.awaitMessages(placed, rows-unroutable))

		r.broker.route("order.viewed")
		r.insertMany(viewed, 1000, rows+1, rows+100)
		requireKeyOrder(t, r.awaitMessages(viewed, unroutable+100))
		r.awaitCount("outbox_parked", 0)
	})
}

func TestHeldRouteGivesTheBacklogToEverySubscriber(t *testing.T) {
	t.Parallel()
	broker := onVHost(t, testenv.RabbitMQ(t))
	r := newRig(t, testenv.Postgres(t), broker).withOutbox()
	r.config.RetryParked, r.config.Routes = relayspec.Duration(time.Hour), &relayspec.Routes{Held: []string{"order.*"}, Revision: "one of two"}
	broker.bind("inventory", "order.placed", nil)
	r.insertMany("order.placed", 500, 1, 3000)
	r.insert(broker.route("user.created"), "k1", 1)
	relay := r.start()
	r.awaitMessages("user.created", 1)
	r.awaitCount("outbox", 0)
	assert.Equal(t, 500, r.count("outbox_parked WHERE reason = 'RouteHeld'"))
	epoch := relay.status().Epoch

	broker.bind("billing", "order.#", nil)
	r.config.Routes = &relayspec.Routes{Revision: "both"}
	r.save()
	for _, queue := range []string{"inventory", "billing"} {
		broker.collect(queue)
		requireKeyOrder(t, r.awaitMessages(queue, 3000))
	}
	assert.Equal(t, "both", relay.status().RoutesRevision)
	assert.Equal(t, epoch, relay.status().Epoch, "routes change with no restart")
}

func TestBadRowsParkWithTheirReasonAndTheConnectionLives(t *testing.T) {
	onBothBrokers(t, func(t *testing.T, r *rig) {
		topic := r.broker.route("orders")
		type bad struct{ topic, headers, detail string }
		rows := []bad{{topic, `["private"]`, "not a JSON object"}, {topic, `"private"`, "not a JSON object"}, {"", `{}`, "topic is NULL or empty"}}
		if r.config.Connection.Kafka != nil {
			rows = append(rows, bad{"no topic'; --", `{}`, "no Kafka topic name"}, bad{topic, `{"id": "private"}`, `header "id"`})
		} else {
			rows = append(rows,
				bad{strings.Repeat("k", 256), `{}`, "routing key has 256 bytes"},
				bad{topic, `{"CC": "private"}`, "header CC"}, bad{topic, `{"BCC": ["private"]}`, "header BCC"},
				bad{topic, `{"key": "private"}`, `header "key"`},
				bad{topic, `{"` + strings.Repeat("h", 256) + `": ""}`, "header name has 256 bytes"},
				bad{topic, `{"h": "` + strings.Repeat("private", 30_000) + `"}`, "fit one frame"})
		}
		for n, row := range rows {
			r.db.Exec(t, `INSERT INTO outbox (topic, key, headers) VALUES ($1, 'bad' || $2::int, $3)`, row.topic, n, row.headers)
			r.insert(topic, "good", n)
		}
		relay := r.start()
		requireKeyOrder(t, r.awaitMessages(topic, len(rows)))
		r.awaitCount("outbox", 0)
		details := r.texts("SELECT detail FROM outbox_parked WHERE reason = 'Invalid' ORDER BY seq")
		require.Len(t, details, len(rows))
		for n, row := range rows {
			assert.Contains(t, details[n], row.detail)
			assert.NotContains(t, details[n], "private")
		}
		assert.Zero(t, relay.metric(`publishes_total{outcome="unknown"}`))
	})
}

func TestParkedRowsOutlastARestartAndLeaveInOrderWhenMendedOrDeleted(t *testing.T) {
	t.Parallel()
	r, _ := memoryRig(t)
	r.withOutbox().insertMany("orders", 2, 1, 4)
	r.db.Exec(t, `UPDATE outbox SET headers = '[]' WHERE seq <= 2`)
	first := r.start()
	r.awaitCount("outbox", 0)
	first.stop()

	r.insertMany("orders", 2, 5, 6)
	r.start()
	r.awaitCount("outbox", 0)
	assert.Equal(t, []string{"Invalid", "Invalid", "Queued", "Queued", "Queued", "Queued"}, r.texts(parkedReasons))

	r.db.Exec(t, `UPDATE outbox_parked SET headers = '{"mended": "yes"}' WHERE key = 'k1' AND reason = 'Invalid'`)
	mended := r.awaitMessages("orders", 3)
	assert.Equal(t, []int{1, 3, 5}, numbersOf(t, mended))
	assert.Equal(t, "yes", mended[0].Headers.Get("mended"))

	r.db.Exec(t, `DELETE FROM outbox_parked WHERE reason = 'Invalid'`)
	assert.Equal(t, []int{4, 6}, numbersOf(t, r.awaitMessages("orders", 5)[3:]))
}

func TestRowThatIsReadAgainIsParkedOnceButALookalikeIsKept(t *testing.T) {
	t.Parallel()
	r, broker := memoryRig(t)
	broker.setJudge(func(context.Context, *delivery.Message) (delivery.Outcome, bool) { return delivery.Unroutable, false })
	r.withOutbox().start()
	for _, payload := range []string{`{"n": 1}`, `{"n": 1}`, `{"n": 2}`} {
		r.db.Exec(t, `INSERT INTO outbox (seq, id, topic, key, payload) OVERRIDING SYSTEM VALUE
			VALUES (1, '0b9f3c1e-5d53-4f0e-9a57-7d1f2f6e8a11', 'orders', 'a', $1)`, payload)
		r.awaitCount("outbox", 0)
	}
	assert.Equal(t, []string{`{"n": 1}`, `{"n": 2}`}, r.texts("SELECT convert_from(payload, 'UTF8') FROM outbox_parked ORDER BY seq"))
}

func TestTenantsRowsStayInsideItsGrant(t *testing.T) {
	t.Parallel()
	r, broker := memoryRig(t)
	r.withOutbox().config.Destinations = &relayspec.Destinations{Prefixes: []string{"shop."}, Names: []string{"payments"}}
	for _, topic := range []string{"payments.refunds", "shop.orders", "payments"} {
		r.insert(topic, "a", 1)
	}
	r.start()
	r.awaitCount("outbox", 0)
	assert.Equal(t, []string{"payments.refunds NotAllowed"}, r.texts("SELECT topic || ' ' || reason FROM outbox_parked"))
	assert.Empty(t, broker.received("payments.refunds"))

	r.config.Destinations = &relayspec.Destinations{Prefixes: []string{"payments"}}
	r.save()
	r.awaitMessages("payments.refunds", 1)
}

func TestRowsWithNoRouteWaitForAConfigThatKnowsTheBinding(t *testing.T) {
	t.Parallel()
	broker := onVHost(t, testenv.RabbitMQ(t))
	r := newRig(t, testenv.Postgres(t), broker).withOutbox()
	r.config.Routes = &relayspec.Routes{Bound: []string{"user.*"}}
	r.insertMany("order.placed", 5, 1, 20)
	r.insert(broker.route("user.created"), "k", 1)
	relay := r.start()
	r.awaitCount("outbox", 0)

	// The first of two new policies is bound, and the hold for the second has not arrived.
	broker.bind("inventory", "order.placed", nil)
	for n := range 2 {
		if n > 0 {
			relay.stop()
			relay = r.start()
		}
		r.insert("order.placed", "", 21+n)
		// A row that is mended leaves only by a pass, which has then been over the earlier ones.
		r.db.Exec(t, `INSERT INTO outbox (topic, headers, payload) VALUES ('user.created', '[]', '{}')`)
		r.awaitCount("outbox", 0)
		r.db.Exec(t, "UPDATE outbox_parked SET headers = NULL WHERE reason = 'Invalid'")
		r.awaitMessages("user.created", 2+n)
	}

	broker.bind("billing", "order.#", nil)
	r.config.Routes = &relayspec.Routes{Bound: []string{"order.#", "order.placed", "user.*"}}
	r.save()
	r.awaitCount("outbox_parked", 0)
	for _, queue := range []string{"inventory", "billing"} {
		broker.collect(queue)
		requireKeyOrder(t, r.awaitMessages(queue, 22))
	}

	// With nothing parked the operator stops listing others' bindings, and a route that flows needs no entry.
	r.config.Routes = &relayspec.Routes{Bound: []string{}, Revision: "nothing parked"}
	r.save()
	relay.await("the config", func(s relayspec.Status) bool { return s.RoutesRevision == "nothing parked" })
	r.insert("order.placed", "k1", 23)
	r.awaitCount("outbox", 0)
	assert.Zero(t, r.count("outbox_parked"))
}

func TestFullParkedTableStopsTheRelayAndLosesNothing(t *testing.T) {
	t.Parallel()
	r, _ := memoryRig(t)
	r.withOutbox().config.MaxParkedRows = 10
	r.config.Routes = &relayspec.Routes{Held: []string{"orders"}}
	r.insertMany("orders", 3, 1, 10)
	relay := r.start()
	r.awaitCount("outbox", 0)
	r.insert("users", "a", 1)
	r.awaitMessages("users", 1) // a table that is full stops nothing until a row needs it

	r.insert("orders", "k1", 11)
	assert.Contains(t, relay.awaitProblem(relayspec.ReasonParkedTableFull).Message, "limit of 10")
	relay.stop()
	relay = r.start()
	relay.awaitProblem(relayspec.ReasonParkedTableFull)
	r.insert("users", "a", 2)
	assert.Equal(t, []int{10, 2}, []int{r.count("outbox_parked"), r.count("outbox")})

	r.config.Routes = nil
	r.save()
	requireKeyOrder(t, r.awaitMessages("orders", 11))
	r.awaitMessages("users", 2)
	relay.awaitRole(relayspec.RoleActive)
}

func TestHeadersAtTheirLimitsAreSentAndPastThemAreParkedWhole(t *testing.T) {
	t.Parallel()
	r, _ := memoryRig(t)
	r.withOutbox()
	for _, past := range []int{0, 1} {
		r.db.Exec(t, `INSERT INTO outbox (topic, headers) VALUES ('orders', jsonb_build_object('h', repeat('x', $1)))`, maxHeaderBytes-len(`{"h": ""}`)+past)
		r.db.Exec(t, `INSERT INTO outbox (topic, headers) SELECT 'orders', jsonb_object_agg(n, n) FROM generate_series(1, $1::int) n`, maxHeaders+past)
	}
	digests := r.texts("SELECT md5(headers::text) FROM outbox WHERE seq > 2 ORDER BY seq")
	r.start()
	assert.Len(t, r.awaitMessages("orders", 2)[1].Headers, maxHeaders)
	r.awaitCount("outbox", 0)
	assert.Equal(t, digests, r.texts("SELECT md5(headers) FROM outbox_parked WHERE detail ~ 'at most (1 MiB|4096):' ORDER BY seq"))
}

func TestTheOldestParkedRowsDoNotWaitForTheEndOfALongPass(t *testing.T) {
	t.Parallel()
	r, broker := memoryRig(t)
	r.withOutbox().insert("oldest", "k", 1)
	r.insertMany("first-page", batchRows, 2, batchRows)
	r.insertMany("second-page", batchRows, 1, batchRows)
	r.insert("third-page", "k", 1)
	broker.setJudge(func(context.Context, *delivery.Message) (delivery.Outcome, bool) { return delivery.Invalid, false })
	r.start()
	r.awaitCount("outbox", 0)

	midway := false
	broker.setJudge(func(_ context.Context, m *delivery.Message) (delivery.Outcome, bool) {
		if midway = m.Topic == "second-page" || midway && m.Topic != "third-page"; midway && m.Topic == "oldest" {
			return delivery.Confirmed, true
		}
		return delivery.Invalid, false
	})
	r.awaitMessages("oldest", 1)
	r.awaitCount("outbox_parked", 2*batchRows)
}
