package debezium_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/waybill-operator/waybill/hack/sandbox"
	"github.com/waybill-operator/waybill/internal/relayspec"
	"github.com/waybill-operator/waybill/pkg/delivery"
	"github.com/waybill-operator/waybill/test/debezium"
	"github.com/waybill-operator/waybill/test/relayproc"
	"github.com/waybill-operator/waybill/test/testenv"
)

// layout is a table with rows, each given as "key, payload" in SQL.
type layout struct {
	name, id, key, payload string
	rows                   []string
	// differs has, by encoding and row, the values that Debezium and the relay send where docs/debezium.md says that they differ.
	differs map[string][2]string
}

const null = "<null>"

var layouts = []layout{
	{name: "stock", id: "uuid", key: "varchar(255) NOT NULL", payload: "jsonb", rows: []string{
		`'42', '{"b": 1.10, "a": [1, 2.5, null, {}], "big": 123456789012345678901234567890}'`,
		`E'é😀"\\\x01\x1f\x7f\n\t\b\f\r/<&\u2028', '{"text": "é😀\"\\\u0001\n/<"}'`,
		`'', 'null'`, `'null payload', NULL`, `'empty', '""'`, `'array', '[]'`,
		`'toasted', (SELECT jsonb_agg(md5(n::text)) FROM generate_series(1, 2000) n)`,
	}},
	{name: "texts", id: "bigint", key: "uuid DEFAULT gen_random_uuid()", payload: "varchar(8000) NOT NULL", rows: []string{
		`DEFAULT, 'not JSON'`, `DEFAULT, ''`, `DEFAULT, '  '`,
	}},
	{name: "bytes", id: "text", key: "bigint", payload: "bytea", rows: []string{`-5, '\x00ff10'`, `NULL, NULL`}, differs: map[string][2]string{
		"String 0": {"java.nio.HeapByteBuffer[pos=0 lim=3 cap=3]", "\x00\xff\x10"},
	}},
	{name: "defaults", id: "text", key: "integer NOT NULL DEFAULT 7", payload: `json DEFAULT '{"a": "it''s"}'`, rows: []string{
		`1, ' {"a" : 1,  "a": 2} '`, `2, NULL`,
	}, differs: map[string][2]string{
		"String 1": {`{"a": "it's"}`, null}, "JSON 1": {`"{\"a\": \"it's\"}"`, "null"}, "JSONWithSchema 1": {`"payload":"{\"a\": \"it's\"}"}`, `"payload":null}`},
	}},
	{name: "functions", id: "text", key: "text DEFAULT md5(random()::text)", payload: "jsonb DEFAULT jsonb_build_object()", rows: []string{`DEFAULT, DEFAULT`}},
}

var converters = map[relayspec.Encoding][2]string{
	relayspec.EncodingString:         {debezium.StringConverter, "false"},
	relayspec.EncodingJSON:           {debezium.JSONConverter, "false"},
	relayspec.EncodingJSONWithSchema: {debezium.JSONConverter, "true"},
}

func TestAgainstRealDebezium(t *testing.T) {
	pg := testenv.StartPostgres(t, sandbox.PostgresConfig{Settings: map[string]string{"max_replication_slots": "40", "max_wal_senders": "40"}})
	connect, err := debezium.Start(t.Context(), t.TempDir(), testenv.Endpoints(t).KafkaBrokers, sandbox.FrugalJVM)
	require.NoError(t, err)
	t.Cleanup(func() {
		assert.NoError(t, connect.Kill())
		if t.Failed() {
			t.Log(connect.LogTail())
		}
	})
	for encoding, converter := range converters {
		t.Run("the same rows give the same records as "+string(encoding), func(t *testing.T) {
			t.Parallel()
			compareRecords(newStage(t, pg, connect), encoding, converter)
		})
	}
	t.Run("a stopped connector's slot is taken over", func(t *testing.T) {
		t.Parallel()
		takeOver(newStage(t, pg, connect))
	})
}

// compareRecords has both send each row twice: from the snapshot, and from the WAL.
func compareRecords(s *stage, encoding relayspec.Encoding, converter [2]string) {
	differs, rows := map[string][2]string{}, 0
	insertAll := func(deleted bool) {
		for _, l := range layouts {
			for i, row := range l.rows {
				rows++
				id := fmt.Sprint(rows)
				if l.id == "uuid" {
					id = fmt.Sprintf("abcdef00-0000-4000-8000-%012d", rows)
				}
				sql := fmt.Sprintf("INSERT INTO %s VALUES ('%s', '%s', 'Placed', %s);", l.name, id, s.aggregate, row)
				if deleted {
					sql += fmt.Sprintf("DELETE FROM %s WHERE id = '%s'", l.name, id)
				}
				s.db.Exec(s, sql)
				if values, ok := l.differs[fmt.Sprint(encoding, " ", i)]; ok {
					differs[id] = values
				}
			}
		}
	}
	var tables []string
	for _, l := range layouts {
		s.createTable(l)
		tables = append(tables, "public."+l.name)
	}
	insertAll(false)
	s.addConnector(map[string]string{
		"table.include.list": strings.Join(tables, ","),
		"transforms.outbox.table.fields.additional.placement": "type:header:eventType,urgent:header,version:header,trace:header,absent:header",
		"key.converter": converter[0], "key.converter.schemas.enable": converter[1],
		"value.converter": converter[0], "value.converter.schemas.enable": converter[1],
	})
	for _, l := range layouts {
		config := s.config(l.name)
		config.Kafka = relayspec.Kafka{KeyEncoding: encoding, ValueEncoding: encoding}
		config.Postgres.Columns.HeaderColumns = []relayspec.HeaderColumn{
			{Column: "type", Header: "eventType"}, {Column: "urgent"}, {Column: "version"}, {Column: "trace"}, {Column: "absent"},
		}
		s.startRelay(config)
	}
	s.await(func() bool { return len(s.theirs) == rows && len(s.ours) == rows })
	insertAll(true)
	s.await(func() bool { return len(s.theirs) == rows && len(s.ours) == rows })

	for id, theirs := range s.theirs {
		ours := s.ours[id]
		require.NotNil(s, ours, id)
		assert.Equal(s, theirs.Topic, ours.Topic, id)
		assert.Equal(s, text(theirs.Key), text(ours.Key), id)
		assert.Equal(s, theirs.Headers, ours.Headers, id)
		if theirs.Key != nil {
			assert.Equal(s, theirs.Partition, ours.Partition, id)
		}
		if values, ok := differs[id]; ok {
			assert.Equal(s, text(theirs.Value), strings.TrimSuffix(text(ours.Value), values[1])+values[0], id)
		} else {
			assert.Equal(s, text(theirs.Value), text(ours.Value), id)
		}
	}
}

// takeOver follows the steps of docs/debezium.md, with Debezium's default publication.
func takeOver(s *stage) {
	s.createTable(layout{name: "outboxevent", id: "text", key: "text", payload: "jsonb"})
	insert := func(id string) {
		s.db.Exec(s, "INSERT INTO outboxevent VALUES ($1, $2, 'Placed', 'key', '{}')", id, s.aggregate)
	}
	insert("snapshot")
	s.addConnector(map[string]string{"table.include.list": "public.outboxevent"})
	s.await(func() bool { return s.theirs["snapshot"] != nil })
	insert("streamed")
	s.db.Exec(s, "UPDATE outboxevent SET id = 'new primary key' WHERE id = 'snapshot'")
	s.await(func() bool { return s.theirs["new primary key"] != nil })

	config := s.config("outboxevent")
	config.Postgres.WAL.Slot = s.db.Name
	relay := s.startRelay(config)
	s.await(func() bool {
		status, err := relay.Status(s.Context())
		return err == nil && status.Problem != nil && status.Problem.Reason == relayspec.ReasonSlotInUse
	})
	require.NoError(s, relay.Stop())
	require.NoError(s, s.connect.Remove(s.Context(), s.db.Name))
	s.connected = false

	insert("in between")
	s.db.Exec(s, "DELETE FROM outboxevent WHERE id = 'in between'")
	s.startRelay(config)
	insert("after")
	s.await(func() bool { return s.ours["after"] != nil })
	require.NotContains(s, s.ours, "snapshot")
	require.NotContains(s, s.ours, "new primary key")
	sequence := []*kgo.Record{s.theirs["snapshot"], s.theirs["streamed"], s.ours["in between"], s.ours["after"]}
	for i, record := range sequence[1:] {
		require.NotNil(s, record)
		require.Equal(s, sequence[i].Partition, record.Partition)
		require.Greater(s, record.Offset, sequence[i].Offset)
	}
}

func text(value []byte) string {
	if value == nil {
		return null
	}
	return string(value)
}

// stage is a database and a topic that both write to.
type stage struct {
	*testing.T
	db        *testenv.Database
	connect   *debezium.Connect
	connected bool
	brokers   []string
	consumer  *kgo.Client
	// aggregate is the rows' aggregatetype, from which both derive the topic.
	aggregate string
	// theirs and ours have Debezium's and the relay's records by id.
	theirs, ours map[string]*kgo.Record
}

func newStage(t *testing.T, pg *sandbox.Postgres, connect *debezium.Connect) *stage {
	kafka := testenv.Kafka(t)
	s := &stage{
		T: t, db: testenv.DatabaseOn(t, pg.URL()), connect: connect, brokers: kafka.Brokers, aggregate: kafka.Name("Order"),
		theirs: map[string]*kgo.Record{}, ours: map[string]*kgo.Record{},
	}
	topic := "outbox.event." + s.aggregate
	_, err := kafka.Admin.CreateTopic(t.Context(), 7, 1, nil, topic)
	require.NoError(t, err)
	kafka.AwaitTopic(t, topic)
	s.consumer = kafka.Client(t, kgo.ConsumeTopics(topic))
	return s
}

func (s *stage) createTable(l layout) {
	s.db.Exec(s, fmt.Sprintf(`CREATE TABLE %s (id %s PRIMARY KEY, aggregatetype varchar(255) NOT NULL, type varchar(255) NOT NULL, aggregateid %s, payload %s,
		urgent boolean DEFAULT true, version integer DEFAULT 3, trace uuid DEFAULT gen_random_uuid(), absent text)`,
		l.name, l.id, l.key, l.payload))
}

func (s *stage) addConnector(settings map[string]string) {
	settings["slot.name"] = s.db.Name
	require.NoError(s, s.connect.Add(s.Context(), s.db.Name, s.db.URL, settings))
	s.connected = true
}

func (s *stage) config(table string) relayspec.Config {
	return relayspec.Config{
		Owner: "test", Connection: delivery.Connection{Kafka: &delivery.KafkaConnection{BootstrapServers: s.brokers}},
		Postgres: relayspec.Postgres{URI: s.db.URL, Table: table, Mode: relayspec.ModeWAL, Format: relayspec.FormatDebezium},
	}
}

func (s *stage) startRelay(config relayspec.Config) *relayproc.Relay {
	relay, err := relayproc.Start(s.Context(), testenv.Binary(s, "relay"), s.TempDir(), config)
	require.NoError(s, err)
	s.Cleanup(func() {
		assert.NoError(s, relay.Kill())
		if s.Failed() {
			s.Log(relay.LogTail())
		}
	})
	return relay
}

// await takes in records until done. Debezium's are known by its own headers, which are then left out.
func (s *stage) await(done func() bool) {
	s.Helper()
	testenv.WaitFor(s, "records", func() bool {
		ctx, cancel := context.WithTimeout(s.Context(), 200*time.Millisecond)
		defer cancel()
		for _, record := range s.consumer.PollFetches(ctx).Records() {
			from, all := s.ours, len(record.Headers)
			record.Headers = slices.DeleteFunc(record.Headers, func(h kgo.RecordHeader) bool { return strings.HasPrefix(h.Key, "__debezium.") })
			if len(record.Headers) < all {
				from = s.theirs
			}
			require.Equal(s, "id", record.Headers[0].Key)
			from[string(record.Headers[0].Value)] = record
		}
		if s.connected {
			require.NoError(s, s.connect.Failure(s.Context(), s.db.Name))
		}
		return done()
	})
}
