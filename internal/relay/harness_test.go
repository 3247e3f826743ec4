package relay

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/hack/sandbox"
	"github.com/waybill-operator/waybill/internal/relayspec"
	"github.com/waybill-operator/waybill/pkg/delivery"
	"github.com/waybill-operator/waybill/pkg/outbox"
	"github.com/waybill-operator/waybill/test/testenv"
)

// quickTiming leaves the lease and the publish timeout long, so that a busy
// machine causes no resend that a test did not ask for.
var quickTiming = timing{
	lease: 6 * time.Second, watch: 20 * time.Millisecond, publish: time.Minute, maxBackoff: 200 * time.Millisecond,
	grace: 5 * time.Second, observe: 100 * time.Millisecond, vacuumPatience: time.Minute,
	refusalPatience: time.Minute, maxRest: 200 * time.Millisecond,
}

// rig is a database, a broker and the config of a relay between them.
type rig struct {
	t      *testing.T
	db     *testenv.Database
	broker testBroker
	// config and timing may be changed before start. Call save after a later change.
	config relayspec.Config
	timing timing
	path   string
}

// onBothBrokers runs a test on Kafka and on RabbitMQ, with the default table in place.
func onBothBrokers(t *testing.T, test func(*testing.T, *rig)) {
	t.Parallel()
	for name, broker := range map[string]func(*testing.T) testBroker{"Kafka": onKafka, "RabbitMQ": onRabbitMQ} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, newRig(t, testenv.Postgres(t), broker(t)).withOutbox())
		})
	}
}

func newRig(t *testing.T, db *testenv.Database, broker testBroker) *rig {
	r := &rig{t: t, db: db, broker: broker, timing: quickTiming, path: filepath.Join(t.TempDir(), "config.json"), config: relayspec.Config{
		Version: relayspec.Version, Owner: "shop/orders", Postgres: relayspec.Postgres{URI: db.URL}, RetryParked: relayspec.Duration(100 * time.Millisecond),
	}}
	broker.configure(&r.config)
	return r
}

// memoryRig is for tests of the database side alone.
func memoryRig(t *testing.T) (*rig, *memoryBroker) {
	broker := newMemoryBroker()
	return newRig(t, testenv.Postgres(t), broker), broker
}

func (r *rig) withOutbox() *rig {
	schema, err := outbox.Default.Schema()
	require.NoError(r.t, err)
	r.db.Exec(r.t, schema)
	return r
}

// another returns a rig for a second relay, with a config file of its own.
func (r *rig) another() *rig {
	other := *r
	other.path = filepath.Join(r.t.TempDir(), "config.json")
	return &other
}

func (r *rig) save() {
	file, err := json.Marshal(r.config)
	require.NoError(r.t, err)
	require.NoError(r.t, os.WriteFile(r.path+".new", file, 0o600))
	require.NoError(r.t, os.Rename(r.path+".new", r.path))
}

// asPlainRole makes the relay log in as a new role with no rights, and returns its name.
func (r *rig) asPlainRole() string {
	role := strings.ReplaceAll(testenv.Name(r.t), "-", "_")
	r.db.Exec(r.t, "CREATE ROLE "+role+" LOGIN PASSWORD 'first-secret'")
	r.t.Cleanup(func() {
		_, err := r.db.Pool.Exec(context.Background(), "DROP OWNED BY "+role+" CASCADE; DROP ROLE "+role)
		assert.NoError(r.t, err)
	})
	address, err := url.Parse(r.config.Postgres.URI)
	require.NoError(r.t, err)
	address.User = url.UserPassword(role, "first-secret")
	r.config.Postgres.URI = address.String()
	return role
}

// replica is a relay that a test has started.
type replica struct {
	t      *testing.T
	status func() relayspec.Status
	// stop ends the relay gracefully and waits for that.
	stop func()
	// One of relay and process is set.
	relay   *Relay
	process *sandbox.Process
	address string
}

// start runs a relay in this process.
func (r *rig) start() *replica {
	r.save()
	relay, err := New(r.path, slog.New(slog.NewTextHandler(r.t.Output(), nil)))
	require.NoError(r.t, err)
	relay.timing = r.timing
	if memory, ok := r.broker.(*memoryBroker); ok {
		relay.connect = func(s *Session) (brokerLink, error) { memory.session.Store(s); return memory, nil }
	}
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { relay.Run(ctx) })
	stop := func() { cancel(); running.Wait() }
	r.t.Cleanup(stop)
	return &replica{t: r.t, status: relay.Status, stop: stop, relay: relay}
}

// startProcess runs the relay's binary, on its own timing.
func (r *rig) startProcess() *replica {
	r.save()
	p := &replica{t: r.t, address: testenv.FreeAddr(r.t)}
	p.process = testenv.Start(r.t, nil, testenv.Binary(r.t, "relay"), "--config", r.path, "--listen", p.address)
	p.stop = func() { require.NoError(r.t, p.process.Stop()) }
	p.status = func() (status relayspec.Status) {
		if response, err := http.Get("http://" + p.address + relayspec.StatusPath); err == nil {
			defer func() { _ = response.Body.Close() }()
			assert.NoError(r.t, json.NewDecoder(response.Body).Decode(&status))
		}
		return status
	}
	return p
}

func (p *replica) await(what string, holds func(relayspec.Status) bool) (status relayspec.Status) {
	p.t.Helper()
	testenv.WaitFor(p.t, what, func() bool { status = p.status(); return holds(status) })
	return status
}

// awaitRole waits for the role, with no problem.
func (p *replica) awaitRole(role relayspec.Role) relayspec.Status {
	p.t.Helper()
	return p.await("role "+string(role), func(s relayspec.Status) bool { return s.Role == role && s.Problem == nil })
}

func (p *replica) awaitProblem(reason string) relayspec.Problem {
	p.t.Helper()
	return *p.await("problem "+reason, func(s relayspec.Status) bool { return s.Problem != nil && s.Problem.Reason == reason }).Problem
}

func (p *replica) awaitFacts(what string, holds func(*relayspec.Facts) bool) *relayspec.Facts {
	p.t.Helper()
	return p.await(what, func(s relayspec.Status) bool { return s.Facts != nil && holds(s.Facts) }).Facts
}

const insertSQL = `INSERT INTO outbox (topic, key, payload) VALUES ($1, NULLIF($2, ''), jsonb_build_object('n', $3::int))`

// insert commits a row whose payload is {"n": n}. An empty key is NULL.
func (r *rig) insert(topic, key string, n int) { r.db.Exec(r.t, insertSQL, topic, key, n) }

// insertMany commits the rows from first to last, spread over some keys.
func (r *rig) insertMany(topic string, keys, first, last int) {
	r.db.Exec(r.t, `INSERT INTO outbox (topic, key, payload)
		SELECT $1, 'k' || n % $2, jsonb_build_object('n', n) FROM generate_series($3::int, $4::int) n`, topic, keys, first, last)
}

// begin opens a transaction on a connection of its own.
func (r *rig) begin() pgx.Tx {
	conn, err := pgx.Connect(r.t.Context(), r.db.URL)
	require.NoError(r.t, err)
	r.t.Cleanup(func() { _ = conn.Close(context.Background()) })
	tx, err := conn.Begin(r.t.Context())
	require.NoError(r.t, err)
	return tx
}

func (r *rig) execIn(tx pgx.Tx, sql string, args ...any) {
	_, err := tx.Exec(r.t.Context(), sql, args...)
	require.NoError(r.t, err)
}

// count counts what follows FROM.
func (r *rig) count(from string) (rows int) {
	require.NoError(r.t, r.db.Pool.QueryRow(r.t.Context(), "SELECT count(*) FROM "+from).Scan(&rows))
	return rows
}

func (r *rig) awaitCount(from string, want int) {
	r.t.Helper()
	testenv.WaitFor(r.t, fmt.Sprint(want, " rows in ", from), func() bool { return r.count(from) == want })
}

func (r *rig) texts(sql string) []string {
	rows, _ := r.db.Pool.Query(r.t.Context(), sql)
	texts, err := pgx.CollectRows(rows, pgx.RowTo[string])
	require.NoError(r.t, err)
	return texts
}

// awaitMessages waits for so many distinct ids, and returns their first copies in order of arrival.
func (r *rig) awaitMessages(topic string, want int) (first []delivery.Message) {
	r.t.Helper()
	testenv.WaitFor(r.t, fmt.Sprint(want, " messages on ", topic), func() bool {
		first = firstCopies(r.broker.received(topic))
		return len(first) >= want
	})
	require.Len(r.t, first, want)
	return first
}

func firstCopies(messages []delivery.Message) (first []delivery.Message) {
	seen := map[string]bool{}
	for _, message := range messages {
		if !seen[message.ID] {
			seen[message.ID], first = true, append(first, message)
		}
	}
	return first
}

// numbersOf returns the n of each payload.
func numbersOf(t require.TestingT, messages []delivery.Message) []int {
	numbers := make([]int, len(messages))
	for i, message := range messages {
		var payload struct{ N int }
		require.NoError(t, json.Unmarshal(message.Payload, &payload))
		numbers[i] = payload.N
	}
	return numbers
}

// requireKeyOrder checks that n rises within each topic and key.
func requireKeyOrder(t require.TestingT, first []delivery.Message) {
	last := map[string]int{}
	for i, n := range numbersOf(t, first) {
		lane := first[i].Topic + " " + string(first[i].Key)
		if before, seen := last[lane]; seen && first[i].Key != nil && n <= before {
			require.Failf(t, "out of order", "%s: %d came after %d", lane, n, before)
		}
		last[lane] = n
	}
}

// writeKeys writes a Secret's files, each in one step.
func writeKeys(t *testing.T, dir string, keys map[string]string) {
	for key, value := range keys {
		staged := filepath.Join(dir, "..staged")
		require.NoError(t, os.WriteFile(staged, []byte(value), 0o600))
		require.NoError(t, os.Rename(staged, filepath.Join(dir, key)))
	}
}
