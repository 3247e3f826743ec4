package relay

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strconv"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/hack/sandbox"
	"github.com/waybill-operator/waybill/internal/relayspec"
	"github.com/waybill-operator/waybill/pkg/delivery"
	"github.com/waybill-operator/waybill/test/testenv"
)

func (p *replica) get(path string) string {
	if p.relay != nil {
		response := httptest.NewRecorder()
		p.relay.Handler().ServeHTTP(response, httptest.NewRequest(http.MethodGet, path, nil))
		return response.Body.String()
	}
	response, err := http.Get("http://" + p.address + path)
	require.NoError(p.t, err)
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	require.NoError(p.t, err)
	return string(body)
}

func (p *replica) metric(name string) float64 {
	match := regexp.MustCompile(`(?m)^` + regexp.QuoteMeta("waybill_relay_"+name) + ` (.*)$`).FindStringSubmatch(p.get(relayspec.MetricsPath))
	require.NotNil(p.t, match, "no metric %s", name)
	value, err := strconv.ParseFloat(match[1], 64)
	require.NoError(p.t, err)
	return value
}

func TestRowsArriveWholeOnceAndInOrder(t *testing.T) {
	onBothBrokers(t, func(t *testing.T, r *rig) {
		topic := r.broker.route("orders")
		r.insertMany(topic, 1000, 1, 5000)
		relay := r.start()
		requireKeyOrder(t, r.awaitMessages(topic, 5000))

		const id = "0b9f3c1e-5d53-4f0e-9a57-7d1f2f6e8a11"
		r.db.Exec(t, `INSERT INTO outbox (id, topic, key, payload, headers, created_at)
			VALUES ($1, $2, '', '{"näme": "x"}', '{"a": "b\"c", "count": 3, "none": null}', '2001-01-01')`, id, topic)
		last := r.awaitMessages(topic, 5001)[5000]
		assert.Equal(t, id, last.ID)
		assert.Equal(t, []byte{}, last.Key, "an empty key is not a missing one")
		assert.Equal(t, `{"näme": "x"}`, string(last.Payload))
		assert.ElementsMatch(t, delivery.Headers{{Key: "a", Value: []byte(`b"c`)}, {Key: "count", Value: []byte("3")}, {Key: "none"}}, last.Headers)
		assert.Greater(t, last.Time.Year(), 2001, "retention must not count from the row's age")

		r.db.Exec(t, `INSERT INTO outbox (topic) VALUES ($1)`, topic)
		bare := r.awaitMessages(topic, 5002)[5001]
		assert.Nil(t, bare.Key)
		assert.Empty(t, bare.Payload)

		r.awaitCount("outbox", 0)
		assert.Len(t, r.broker.received(topic), 5002)
		assert.Equal(t, []string{topic}, relay.status().Topics)
		assert.EqualValues(t, 5002, relay.metric(`publishes_total{outcome="confirmed"}`))
	})
}

func TestOneHotKeyGoesToKafkaInWholeBatches(t *testing.T) {
	t.Parallel()
	r := newRig(t, testenv.Postgres(t), onKafka(t)).withOutbox()
	topic := r.broker.route("orders")
	r.insertMany(topic, 1, 1, 20_000)
	relay := r.start()
	requireKeyOrder(t, r.awaitMessages(topic, 20_000))
	assert.Less(t, relay.metric("publish_duration_seconds_count"), 30.0)
}

func TestLostConfirmIsResentWithTheSameID(t *testing.T) {
	onBothBrokers(t, func(t *testing.T, r *rig) {
		topic, proxy := r.broker.route("orders"), r.broker.proxy(&r.config)
		r.timing.publish, r.timing.observe = 2*time.Second, time.Hour // no ping, which would be lost first
		r.insert(topic, "a", 1)
		relay := r.start()
		r.awaitCount("outbox", 0)

		proxy.DropReplies()
		r.insert(topic, "a", 2)
		id := r.awaitMessages(topic, 2)[1].ID
		relay.awaitProblem(relayspec.ReasonBrokerUnavailable)
		assert.Equal(t, []string{id}, r.texts("SELECT id::text FROM outbox"), "an unconfirmed row stays")
		assert.Positive(t, relay.metric(`publishes_total{outcome="unknown"}`))
		assert.Positive(t, relay.metric("unconfirmed_publish_age_seconds"))

		proxy.Heal()
		r.awaitCount("outbox", 0)
		testenv.WaitFor(t, "the second copy", func() bool {
			all := r.broker.received(topic)
			return all[len(all)-2].ID == id && all[len(all)-1].ID == id
		})
		relay.awaitRole(relayspec.RoleActive)
	})
}

func TestNackedRowStaysPendingAndIsNotOvertaken(t *testing.T) {
	t.Parallel()
	broker := onVHost(t, testenv.RabbitMQ(t))
	r := newRig(t, testenv.Postgres(t), broker).withOutbox()
	broker.bind("orders", "orders", amqp.Table{"x-max-length": 10, "x-overflow": "reject-publish"})
	r.insertMany("orders", 30, 1, 300)
	relay := r.start()
	assert.Contains(t, relay.awaitProblem(relayspec.ReasonBrokerRefused).Message, "nack")
	assert.Greater(t, r.count("outbox"), 200)
	assert.Zero(t, r.count("outbox_parked"))

	broker.collect("orders")
	requireKeyOrder(t, r.awaitMessages("orders", 300))
	r.awaitCount("outbox", 0)
}

func TestOutageParksNothingAndKeepsOrder(t *testing.T) {
	onBothBrokers(t, func(t *testing.T, r *rig) {
		topic, proxy := r.broker.route("orders"), r.broker.proxy(&r.config)
		r.timing.publish = 2 * time.Second
		relay, written := r.start(), 0
		writeUntil := func(what string, done func() bool) {
			testenv.WaitFor(t, what, func() bool {
				r.insertMany(topic, 20, written+1, written+5)
				written += 5
				return done()
			})
		}
		for _, fault := range []func(){proxy.Cut, proxy.Stall} {
			before := written
			writeUntil("rows to flow", func() bool {
				return len(firstCopies(r.broker.received(topic))) > before && relay.status().Problem == nil
			})
			fault()
			writeUntil("the outage to show", func() bool {
				status := relay.status()
				return status.Problem != nil && status.Problem.Reason == relayspec.ReasonBrokerUnavailable &&
					status.Facts != nil && status.Facts.Backlog.Rows > 40 && status.Facts.Backlog.OldestAgeSeconds > 0
			})
			proxy.Heal()
		}
		requireKeyOrder(t, r.awaitMessages(topic, written))
		r.awaitCount("outbox", 0)
		assert.Equal(t, []string{"false"}, r.texts("SELECT is_called::text FROM outbox_parked_seq_seq"), "no row was ever parked")
	})
}

func TestKillBetweenConfirmAndSettleDuplicatesAndLosesNothing(t *testing.T) {
	onBothBrokers(t, func(t *testing.T, r *rig) {
		topic := r.broker.route("orders")
		r.insertMany(topic, 3, 1, 20)
		lock := r.begin()
		r.execIn(lock, "SELECT FROM outbox FOR UPDATE")
		first := r.startProcess()
		r.awaitCount("pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'", 1)
		require.NoError(t, first.process.Kill())
		assert.Equal(t, 20, r.count("outbox"))

		r.db.Exec(t, "UPDATE outbox_lease SET expires_at = now()") // spares the wait, which another test covers
		r.start().awaitRole(relayspec.RoleActive)
		testenv.WaitFor(t, "second copies", func() bool { return len(r.broker.received(topic)) == 40 })
		require.NoError(t, lock.Rollback(t.Context()))
		r.awaitCount("outbox", 0)
		requireKeyOrder(t, r.awaitMessages(topic, 20))
	})
}

func TestRabbitMQOfItsOwn(t *testing.T) {
	t.Parallel()
	cluster := testenv.StartRabbitMQ(t, sandbox.RabbitMQConfig{Config: map[string]string{"max_message_size": "4096"}})

	t.Run("a message that closes the channel is told from its neighbours", func(t *testing.T) {
		r := newRig(t, testenv.Postgres(t), onVHost(t, testenv.RabbitMQOn(t, cluster.Endpoints()))).withOutbox()
		topic := r.broker.route("orders")
		r.insertMany(topic, 5, 1, 100)
		r.db.Exec(t, `UPDATE outbox SET payload = payload || jsonb_build_object('pad', repeat('x', 5000)) WHERE seq = 90`)
		r.start()
		r.awaitCount("outbox", 0)
		assert.Equal(t, []string{"Invalid", "Queued", "Queued"}, r.texts("SELECT reason FROM outbox_parked ORDER BY seq"))
		requireKeyOrder(t, r.awaitMessages(topic, 97))
	})

	t.Run("an alarm is named and does not hold up SIGTERM", func(t *testing.T) {
		r := newRig(t, testenv.Postgres(t), onVHost(t, testenv.RabbitMQOn(t, cluster.Endpoints()))).withOutbox()
		topic := r.broker.route("orders")
		watermark := func(level string) {
			_, err := cluster.Nodes[0].Ctl(t.Context(), "set_vm_memory_high_watermark", level)
			require.NoError(t, err)
		}
		watermark("0")
		r.db.Exec(t, `INSERT INTO outbox (topic, key, payload)
			SELECT $1, 'k' || n % 1000, jsonb_build_object('n', n, 'pad', repeat('x', 2000)) FROM generate_series(1, 2000) n`, topic)

		stuck := r.startProcess()
		testenv.WaitFor(t, "a publish to hang", func() bool { return stuck.status().Role != "" && stuck.metric("unconfirmed_publish_age_seconds") > 0.5 })
		stuck.stop()
		require.NoError(t, stuck.process.Wait(t.Context()), "SIGTERM is a clean exit")
		assert.Equal(t, 1, r.count("outbox_lease WHERE expires_at = '-infinity'"))
		assert.Equal(t, 2000, r.count("outbox"))

		r.timing.publish = time.Second
		assert.Contains(t, r.start().awaitProblem(relayspec.ReasonBrokerRefused).Message, "low on memory")
		watermark("0.6")
		requireKeyOrder(t, r.awaitMessages(topic, 2000))
		r.awaitCount("outbox", 0)
		assert.Zero(t, r.count("outbox_parked"))
	})
}

func TestMemoryStaysFlatUnderABacklogOfSmallAndLargeRows(t *testing.T) {
	t.Parallel()
	broker := onKafka(t).(*kafkaBroker)
	r := newRig(t, testenv.Postgres(t), broker).withOutbox()
	topic := broker.Name("orders")
	_, err := broker.Admin.CreateTopic(t.Context(), 3, 1, nil, topic)
	require.NoError(t, err)
	broker.AwaitTopic(t, topic)
	// The large rows come when the relay has learnt to ask for many at once.
	const small, large = 100_000, 1000
	r.db.Exec(t, `INSERT INTO outbox (topic, key, payload) SELECT $1, 'k' || n, to_jsonb(repeat('x', CASE WHEN n <= $2 THEN 1024 ELSE 102400 END))
		FROM generate_series(1, $3::int) n`, topic, small, small+large)

	relay := r.startProcess()
	testenv.WaitFor(t, "the drain", func() bool { return r.count("(SELECT FROM outbox ORDER BY seq DESC LIMIT 1) last") == 0 })
	status, err := os.ReadFile("/proc/" + strconv.Itoa(relay.process.PID()) + "/status")
	require.NoError(t, err)
	peakKiB, err := strconv.Atoi(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]))
	require.NoError(t, err)
	t.Logf("peak RSS %d KiB", peakKiB)
	assert.Less(t, peakKiB, 64<<10)

	offsets, err := broker.Admin.ListEndOffsets(t.Context(), topic)
	require.NoError(t, err)
	var written int64
	for _, offset := range offsets[topic] {
		written += offset.Offset
	}
	assert.GreaterOrEqual(t, written, int64(small+large))

	for path, want := range map[string]string{relayspec.LivePath: "ok", relayspec.ReadyPath: "ok", relayspec.MetricsPath: "waybill_relay_active 1"} {
		assert.Contains(t, relay.get(path), want, path)
	}
	relay.stop()
	require.NoError(t, relay.process.Wait(t.Context()), "SIGTERM is a clean exit")
	assert.Equal(t, 1, r.count("outbox_lease WHERE expires_at = '-infinity'"))
}
