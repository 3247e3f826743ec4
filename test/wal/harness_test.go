// Package wal_test proves WAL mode from outside, on the relay's program and real servers.
package wal_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"regexp"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/waybill-operator/waybill/hack/sandbox"
	"github.com/waybill-operator/waybill/internal/relayspec"
	"github.com/waybill-operator/waybill/pkg/delivery"
	"github.com/waybill-operator/waybill/test/relayproc"
	"github.com/waybill-operator/waybill/test/testenv"
)

// server is not the sandbox's, where other packages' open transactions would hold up every new slot.
var server *sandbox.Postgres

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "wal")
	if err == nil {
		server, err = sandbox.StartPostgres(context.Background(), dir, sandbox.PostgresConfig{Settings: map[string]string{"max_replication_slots": "64"}})
	}
	if err != nil {
		log.Fatal(err)
	}
	m.Run()
	_ = server.Kill()
	_ = os.RemoveAll(dir)
}

const debeziumTable = `CREATE TABLE outboxevent (id text PRIMARY KEY, aggregatetype varchar(255) NOT NULL,
	aggregateid varchar(255) NOT NULL, type varchar(255) NOT NULL DEFAULT 'Placed', payload jsonb)`

// rig is a Debezium table, a topic of one partition behind a proxy, and a consumer of that topic.
type rig struct {
	*testing.T
	db     *testenv.Database
	kafka  *testenv.KafkaSpace
	broker *testenv.Proxy
	config relayspec.Config

	mu      sync.Mutex
	records []*kgo.Record
}

func newRig(t *testing.T) *rig { return newRigOn(t, server) }

func newRigOn(t *testing.T, pg *sandbox.Postgres) *rig {
	r := &rig{T: t, db: testenv.DatabaseOn(t, pg.URL()), kafka: testenv.Kafka(t)}
	r.broker = testenv.KafkaProxy(t, r.kafka.Brokers)
	r.exec(debeziumTable)
	r.config = relayspec.Config{
		Owner: "test", Connection: delivery.Connection{Kafka: &delivery.KafkaConnection{BootstrapServers: r.broker.Addrs()}},
		Postgres: relayspec.Postgres{
			URI: r.db.URL, Table: "outboxevent", Mode: relayspec.ModeWAL, Format: relayspec.FormatDebezium,
			Columns: relayspec.Columns{TopicTemplate: r.kafka.Prefix + "{aggregatetype}"},
		},
	}
	r.consume("Order")
	return r
}

// consume creates a topic and adds its records to those received.
func (r *rig) consume(name string) {
	client := r.kafka.Client(r, kgo.ConsumeTopics(r.kafka.CreateTopic(r, name, 1, nil)))
	var consumer sync.WaitGroup
	r.Cleanup(consumer.Wait)
	consumer.Go(func() {
		for r.Context().Err() == nil {
			records := client.PollFetches(r.Context()).Records()
			r.mu.Lock()
			for _, record := range records {
				if len(record.Value) > 1000 {
					record.Value = nil
				}
				r.records = append(r.records, record)
			}
			r.mu.Unlock()
		}
	})
}

// received returns the ids of all copies.
func (r *rig) received() (ids []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, record := range r.records {
		ids = append(ids, string(record.Headers[0].Value))
	}
	return ids
}

// expect waits for the last of ids, and then requires the first copies to be exactly these.
func (r *rig) expect(ids ...string) {
	r.Helper()
	last := ids[len(ids)-1]
	testenv.WaitFor(r, "message "+last, func() bool { return slices.Contains(r.received(), last) })
	seen := map[string]bool{}
	require.Equal(r, ids, slices.DeleteFunc(r.received(), func(id string) bool {
		again := seen[id]
		seen[id] = true
		return again
	}))
}

func (r *rig) exec(sql string, args ...any) {
	r.Helper()
	r.db.Exec(r, sql, args...)
}

func insertSQL(id string) string {
	return fmt.Sprintf(`INSERT INTO outboxevent (id, aggregatetype, aggregateid, payload) VALUES ('%s', 'Order', 'k', '{"n": 1}');`, id)
}

// insert commits each row by itself.
func (r *rig) insert(ids ...string) {
	r.Helper()
	for _, id := range ids {
		r.exec(insertSQL(id))
	}
}

// insertAndDelete leaves the row nowhere but in the WAL.
func (r *rig) insertAndDelete(id string) {
	r.Helper()
	r.exec(insertSQL(id) + "DELETE FROM outboxevent WHERE id = '" + id + "'")
}

func value[T any](r *rig, sql string, args ...any) (v T) {
	r.Helper()
	require.NoError(r, r.db.Pool.QueryRow(r.Context(), sql, args...).Scan(&v))
	return v
}

// await waits until a query gives true.
func (r *rig) await(sql string, args ...any) {
	r.Helper()
	testenv.WaitFor(r, sql, func() (holds bool) {
		return r.db.Pool.QueryRow(r.Context(), sql, args...).Scan(&holds) == nil && holds
	})
}

const ownSlot = ` FROM pg_replication_slots WHERE database = current_database() AND NOT temporary`

func (r *rig) slot() string { return value[string](r, "SELECT slot FROM waybill_slots") }
func (r *rig) now() string  { return value[string](r, "SELECT pg_current_wal_insert_lsn()::text") }

// awaitConfirmed waits until the slot has passed all that is written so far.
func (r *rig) awaitConfirmed() {
	r.Helper()
	r.await("SELECT confirmed_flush_lsn >= $1"+ownSlot, r.now())
}

type relay struct {
	*relayproc.Relay
	rig *rig
}

func (r *rig) start() relay {
	r.Helper()
	process, err := relayproc.Start(r.Context(), testenv.Binary(r, "relay"), r.TempDir(), r.config)
	require.NoError(r, err)
	r.Cleanup(func() {
		assert.NoError(r, process.Kill())
		if r.Failed() {
			r.Log(process.LogTail())
		}
	})
	return relay{process, r}
}

// startStreaming returns once any snapshot is settled and the slot is being read.
func (r *rig) startStreaming() relay {
	r.Helper()
	started := r.start()
	r.await(`SELECT phase = 'Stream' AND active FROM waybill_slots JOIN pg_replication_slots ON slot_name = slot`)
	return started
}

// stop returns once the slot is free.
func (p relay) stop() {
	p.rig.Helper()
	require.NoError(p.rig, p.Stop())
	p.rig.await("SELECT NOT coalesce(bool_or(active), false)" + ownSlot)
}

// crash also spares the next replica the wait for the lease.
func (p relay) crash() {
	p.rig.Helper()
	require.NoError(p.rig, p.Kill())
	p.rig.await("SELECT count(*) = 0 FROM pg_stat_activity WHERE datname = current_database() AND application_name LIKE 'waybill%'")
	p.rig.exec("UPDATE outboxevent_lease SET expires_at = '-infinity'")
}

func (p relay) awaitStatus(what string, holds func(relayspec.Status) bool) (status relayspec.Status) {
	p.rig.Helper()
	testenv.WaitFor(p.rig, what, func() bool {
		var err error
		status, err = p.Status(p.rig.Context())
		return err == nil && holds(status)
	})
	return status
}

func (p relay) awaitProblem(reason string) *relayspec.Problem {
	p.rig.Helper()
	return p.awaitStatus(reason, func(s relayspec.Status) bool { return s.Problem != nil && s.Problem.Reason == reason }).Problem
}

func (p relay) awaitSlot(what string, holds func(*relayspec.Slot) bool) *relayspec.Slot {
	p.rig.Helper()
	return p.awaitStatus(what, func(s relayspec.Status) bool { return s.Facts != nil && holds(s.Facts.Slot) }).Facts.Slot
}

var statement = regexp.MustCompile(`(UPDATE|ALTER|CREATE|SELECT|GRANT) [^;]+;`)

// statements returns the SQL that a remedy tells a person to run.
func statements(problem *relayspec.Problem) []string {
	return statement.FindAllString(problem.Remedy, -1)
}

func (r *rig) follow(problem *relayspec.Problem) {
	r.Helper()
	require.NotEmpty(r, statements(problem), problem.Error())
	for _, sql := range statements(problem) {
		r.exec(sql)
	}
}

// The choices that a gap's remedy offers.
const (
	refill = iota
	skip
)

// closeGap requires a gap with this cause, and makes a choice.
func (p relay) closeGap(cause string, choice int) {
	p.rig.Helper()
	problem := p.awaitProblem(relayspec.ReasonSlotGap)
	require.Contains(p.rig, problem.Message, cause)
	p.rig.exec(statements(problem)[choice])
}
