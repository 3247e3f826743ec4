package main

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/waybill-operator/waybill/internal/relayspec"
	"github.com/waybill-operator/waybill/pkg/delivery"
	"github.com/waybill-operator/waybill/test/relayproc"
	"github.com/waybill-operator/waybill/test/subscription"
	"github.com/waybill-operator/waybill/test/testenv"
)

const minPayloadBytes = 100

// shape is how an outbox differs from the plainest one. Expressions are SQL, in which n is the row's number.
type shape struct {
	rabbitMQ              bool
	topics                int
	key, payload, headers string
	// payloadType is jsonb unless set, and alter runs before the first row.
	payloadType, alter string
	config             func(*relayspec.Config)
	// live has the rows committed, as one transaction, while the relay streams.
	live bool
}

func inWAL(c *relayspec.Config) { c.Postgres.Mode = relayspec.ModeWAL }

func asDebezium(encoding relayspec.Encoding) func(*relayspec.Config) {
	return func(c *relayspec.Config) {
		c.Postgres.Mode, c.Postgres.Format, c.Postgres.Completion.Type = relayspec.ModeWAL, relayspec.FormatDebezium, relayspec.CompletionDelete
		c.Postgres.Columns.Key, c.Postgres.Columns.Order, c.Kafka.KeyEncoding, c.Kafka.ValueEncoding = "key", "seq", encoding, encoding
	}
}

func relayPaths() []path {
	rows, confirms := sizes{200, 10_000, 100_000, 300_000}, sizes{200, 2000, 20_000, 100_000}
	return []path{
		{"relay/mark", rows, shape{alter: `CREATE INDEX ON outbox (seq) WHERE sent_at IS NULL`, config: func(c *relayspec.Config) { c.Postgres.Completion.Column = "sent_at" }}.drain},
		{"relay/clean-up", sizes{200, 20_000, 200_000, 1_000_000}, cleanUp},
		{"relay/text", rows, shape{payloadType: "text", payload: `repeat(md5(n::text), 8)`}.drain},
		{"relay/bytea-zstd", rows, shape{payloadType: "bytea", payload: `decode(repeat(md5(n::text), 16), 'hex')`, config: func(c *relayspec.Config) { c.Kafka.Compression = "Zstd" }}.drain},
		{"relay/headers", rows, shape{
			headers: `jsonb_build_object('traceparent', md5(n::text), 'tenant', n % 50, 'type', 'Placed', 'quote', 'a "b"', 'none', null, 'tags', '[1, 2]'::jsonb)`,
			config: func(c *relayspec.Config) {
				c.Postgres.Columns.HeaderColumns = []relayspec.HeaderColumn{{Column: "kind"}}
			},
		}.drain},
		{"relay/sequence-gaps", rows, shape{alter: `ALTER TABLE outbox ALTER seq SET INCREMENT BY 1000`}.drain},
		{"relay/debezium-json", rows, shape{live: true, config: asDebezium(relayspec.EncodingJSON)}.drain},
		{"relay/debezium-schema", rows, shape{live: true, config: asDebezium(relayspec.EncodingJSONWithSchema)}.drain},
		{"relay/wal-snapshot", rows, shape{config: inWAL}.drain},
		{"relay/wal-transaction", sizes{200, 20_000, 200_000, 5_000_000}, shape{live: true, config: inWAL}.drain},
		{"relay/parking", sizes{200, 5000, 50_000, 300_000}, parking},
		{"relay/rabbitmq-wal", confirms, shape{rabbitMQ: true, live: true, config: inWAL}.drain},
		{"relay/rabbitmq-hot-key", sizes{50, 200, 2000, 5000}, shape{rabbitMQ: true, key: `'hot'`}.drain},
		{"relay/rabbitmq-held-routes", confirms, func(m *meter, n int) {
			shape{rabbitMQ: true, config: func(c *relayspec.Config) {
				c.Routes = &relayspec.Routes{}
				for i := range n / 20 {
					c.Routes.Held = append(c.Routes.Held, fmt.Sprintf("team%d.*.placed", i))
				}
			}}.drain(m, n)
		}},
		{"relay/many-topics", rows, func(m *meter, n int) { shape{topics: max(n/500, 2)}.drain(m, n) }},
	}
}

// outbox is a table, and the broker that its rows go to. A row's topic is a prefix and its kind.
type outbox struct {
	*meter
	shape
	db     *testenv.Database
	config relayspec.Config
	kafka  *testenv.KafkaSpace
	queue  *subscription.Subscription
	// made are the topics so far, and rows the rows.
	made []string
	rows int
}

func (s shape) open(m *meter) *outbox {
	o := &outbox{meter: m, shape: s, db: testenv.Postgres(m)}
	o.db.Exec(m, `CREATE TABLE outbox (seq bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, id bigint NOT NULL, kind int NOT NULL,
		key text, payload `+cmp.Or(s.payloadType, "jsonb")+`, headers jsonb, sent_at timestamptz);`+s.alter)
	o.config = relayspec.Config{Owner: "bench", Postgres: relayspec.Postgres{URI: o.db.URL, Table: "outbox"}}
	if s.rabbitMQ {
		o.queue = subscription.New(m, subscription.RabbitMQ, delivery.DefaultSettings())
		o.config.Connection, o.config.RabbitMQ.Exchange, o.config.Postgres.Columns.TopicTemplate = o.queue.Connection, "orders", "order.placed"
	} else {
		o.kafka = testenv.Kafka(m)
		o.config.Connection.Kafka, o.config.Postgres.Columns.TopicTemplate = &delivery.KafkaConnection{BootstrapServers: o.kafka.Brokers}, o.kafka.Name("{kind}")
		o.addTopics(max(s.topics, 1))
	}
	if s.config != nil {
		s.config(&o.config)
	}
	return o
}

func (o *outbox) addTopics(count int) {
	first := len(o.made)
	for i := range count {
		o.made = append(o.made, o.kafka.Name(strconv.Itoa(first+i)))
	}
	created, err := o.kafka.Admin.CreateTopics(o.Context(), int32(max(1, 12/count)), 1, nil, o.made[first:]...)
	o.check(cmp.Or(err, created.Error()))
	o.await("the topics' leaders", func() bool {
		ends, err := o.kafka.Admin.ListEndOffsets(o.Context(), o.made...)
		return err == nil && ends.Error() == nil
	})
}

// insert commits rows in one transaction, ten to a key unless the shape says otherwise.
func (o *outbox) insert(count int, kind string) {
	o.db.Exec(o, fmt.Sprintf(`INSERT INTO outbox (id, kind, key, payload, headers) SELECT n, %s, %s, %s, %s FROM generate_series($1::int, $2::int) n`,
		kind, cmp.Or(o.key, fmt.Sprintf("'order-' || n %% %d", count/10)),
		cmp.Or(o.payload, `jsonb_build_object('order', n, 'note', repeat(md5(n::text), 4))`), cmp.Or(o.headers, "NULL")), o.rows+1, o.rows+count)
	o.rows += count
}

func (o *outbox) startRelay() *relayproc.Relay {
	relay, err := relayproc.Start(o.Context(), testenv.Binary(o, "relay"), o.TempDir(), o.config)
	o.check(err)
	o.Cleanup(func() {
		if o.check(relay.Kill()); o.Failed() {
			o.Logf("end of the relay's log:\n%s", relay.LogTail())
		}
	})
	return relay
}

func (o *outbox) awaitRole(relay *relayproc.Relay, role relayspec.Role) {
	o.await("a relay that is "+string(role), func() bool {
		status, err := relay.Status(o.Context())
		return err == nil && status.Role == role
	})
}

// awaitSettled asks for the last row alone, which costs the database next to nothing.
func (o *outbox) awaitSettled() {
	last := o.number(o.db, `SELECT last_value FROM outbox_seq_seq`)
	o.await("the last row to be settled", func() bool {
		return o.number(o.db, `SELECT count(*) FROM outbox WHERE seq = $1 AND sent_at IS NULL`, last) == 0
	})
}

func (s shape) drain(m *meter, n int) {
	o := s.open(m)
	var relay *relayproc.Relay
	if s.live {
		relay = o.startRelay()
		o.await("the stream", func() bool {
			return o.number(o.db, `SELECT count(*) FROM pg_stat_replication JOIN pg_stat_activity a USING (pid) WHERE datname = current_database() AND sent_lsn IS NOT NULL`) > 0
		})
	}
	if o.insert(n, fmt.Sprint("n % ", max(s.topics, 1))); !s.live {
		relay = o.startRelay()
	}
	m.measure("", n, relay.PID(), func() func() {
		o.awaitSettled()
		return o.checkArrivals
	})
}

// checkArrivals reads all that the broker holds: each row must be there, and first copies in their key's order.
func (o *outbox) checkArrivals() {
	require.Zero(o, o.number(o.db, `SELECT count(*) FROM outbox WHERE sent_at IS NULL`), "rows that are not settled")
	ctx, cancel := context.WithTimeout(o.Context(), patience)
	defer cancel()
	seen, latest, left := make([]bool, o.rows+1), map[[2]string]int{}, o.rows
	arrive := func(topic, key, id string, payload []byte) {
		n, err := strconv.Atoi(id)
		switch lane := [2]string{topic, key}; {
		case err != nil || len(payload) < minPayloadBytes:
			o.Fatalf("message %q has %d bytes", id, len(payload))
		case seen[n]:
		case n < latest[lane]:
			o.Fatalf("row %d came after row %d of its key", n, latest[lane])
		default:
			seen[n], latest[lane], left = true, n, left-1
		}
	}
	if o.rabbitMQ {
		deliveries, err := o.queue.VHost.Channel(o).ConsumeWithContext(ctx, o.queue.Settings.RabbitMQ.Queue, "", true, false, false, false, nil)
		for o.check(err); left > 0; {
			d, open := <-deliveries
			require.True(o, open, "%d rows never came", left)
			arrive(d.RoutingKey, fmt.Sprint(d.Headers[delivery.HeaderKey]), d.MessageId, d.Body)
		}
		return
	}
	for reader := o.kafka.Client(o, kgo.ConsumeTopics(o.made...)); left > 0; {
		fetches := reader.PollFetches(ctx)
		require.NoError(o, fetches.Err(), "%d rows never came", left)
		fetches.EachRecord(func(r *kgo.Record) { arrive(r.Topic, string(r.Key), string(r.Headers[0].Value), r.Value) })
	}
}

func cleanUp(m *meter, n int) {
	o := shape{alter: `ALTER TABLE outbox ALTER sent_at SET DEFAULT now() - interval '8 days'; CREATE INDEX ON outbox (seq) WHERE sent_at IS NULL`}.open(m)
	o.insert(n, "0")
	o.db.Exec(m, `ALTER TABLE outbox ALTER sent_at DROP DEFAULT`)
	o.config.Postgres.Completion = relayspec.Completion{Column: "sent_at", CleanupAfter: relayspec.Duration(7 * delivery.Day)}
	m.measure("", n, o.startRelay().PID(), func() func() {
		o.awaitEmpty("outbox", n)
		return nil
	})
}

// awaitEmpty counts only once the row that should go last has gone.
func (o *outbox) awaitEmpty(table string, last int) {
	o.await(table+" to be empty", func() bool {
		return o.number(o.db, `SELECT count(*) FROM `+table+` WHERE seq = $1`, last) == 0 && o.number(o.db, `SELECT count(*) FROM `+table) == 0
	})
}

// parking has n rows wait for a topic, which holds a tenth as many keys.
func parking(m *meter, n int) {
	o := shape{}.open(m)
	// The wait for the next try is a setting, and would hide the cost of a release.
	o.config.RetryParked = relayspec.Duration(500 * time.Millisecond)
	o.insert(n, "1")
	first := o.startRelay()
	settled := func() func() {
		o.awaitSettled()
		return func() { require.Equal(m, n, o.number(o.db, `SELECT count(*) FROM outbox_parked`)) }
	}
	m.measure("park", n, first.PID(), settled)
	o.insert(n, "0")
	m.measure("send past the parked", n, first.PID(), settled)

	takeOver := func(step string, end func() error) *relayproc.Relay {
		standby := o.startRelay()
		o.awaitRole(standby, relayspec.RoleStandby)
		m.measure(step, 1, standby.PID(), func() func() {
			m.check(end())
			o.insert(10, "0")
			return settled()
		})
		return standby
	}
	second := takeOver("take over after a stop", first.Stop)
	third := takeOver("take over after a kill", second.Kill)
	m.measure("release", n, third.PID(), func() func() {
		o.addTopics(1)
		o.awaitEmpty("outbox_parked", n)
		return o.checkArrivals
	})
}
