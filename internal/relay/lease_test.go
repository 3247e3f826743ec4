package relay

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/hack/sandbox"
	"github.com/waybill-operator/waybill/internal/relayspec"
	"github.com/waybill-operator/waybill/pkg/delivery"
	"github.com/waybill-operator/waybill/test/testenv"
)

// runRemedy runs the SQL with which a remedy ends.
func (r *rig) runRemedy(problem relayspec.Problem) {
	r.t.Helper()
	at := strings.LastIndex(strings.ToLower(problem.Remedy), "run: ")
	require.GreaterOrEqual(r.t, at, 0, "no SQL in %q", problem.Remedy)
	r.db.Exec(r.t, problem.Remedy[at+len("run: "):])
}

func TestOneOfThreeReplicasIsActiveBehindPgBouncerAndAStopHandsOver(t *testing.T) {
	t.Parallel()
	r, broker := memoryRig(t)
	r.config.Postgres.URI = testenv.StartPgBouncer(t, r.db.URL, sandbox.PgBouncerConfig{
		Settings: map[string]string{"default_pool_size": "3"},
	}).URL
	r.timing.lease = time.Hour // so that only a release can hand over
	replicas := []*replica{r.start(), r.start(), r.start()}

	for round := 1; len(replicas) > 0; round++ {
		var roles []relayspec.Role
		testenv.WaitFor(t, "every replica to have a role", func() bool {
			roles = nil
			for _, replica := range replicas {
				roles = append(roles, replica.status().Role)
			}
			return slices.Contains(roles, relayspec.RoleActive) && !slices.Contains(roles, relayspec.RoleStarting)
		})
		active := slices.Index(roles, relayspec.RoleActive)
		assert.NotContains(t, roles[active+1:], relayspec.RoleActive)
		assert.EqualValues(t, round, replicas[active].status().Epoch)

		r.insertMany("orders", 10, round*1000-999, round*1000)
		r.awaitMessages("orders", round*1000)
		replicas[active].stop()
		assert.Zero(t, r.count("outbox"), "a stop settles what is confirmed")
		replicas = slices.Delete(replicas, active, active+1)
	}
	assert.Len(t, broker.received("orders"), 3000, "no duplicates")
	requireKeyOrder(t, broker.received("orders"))
}

func TestLeaderFrozenInMidTransactionIsReplacedAndThenStandsBy(t *testing.T) {
	t.Parallel()
	r := newRig(t, testenv.Postgres(t), onKafka(t)).withOutbox()
	topic := r.broker.route("orders")
	r.insertMany(topic, 5, 1, 100)
	// The leader's DELETE takes its locks on some rows and waits for another.
	lock := r.begin()
	r.execIn(lock, "SELECT FROM outbox WHERE seq = 20 FOR UPDATE")
	leader := r.startProcess()
	const waiting = "pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
	r.awaitCount(waiting, 1)
	stuck := r.texts("SELECT pid::text FROM " + waiting)[0]
	standby := r.start()
	standby.awaitRole(relayspec.RoleStandby)

	require.NoError(t, leader.process.Freeze())
	assert.Zero(t, r.count("outbox_lease WHERE expires_at > clock_timestamp() + interval '8 seconds'"), "a takeover is due within 10 s")
	standby.awaitRole(relayspec.RoleActive)
	r.awaitCount("pg_stat_activity WHERE pid = "+stuck, 0)
	require.NoError(t, lock.Rollback(t.Context()))
	r.insertMany(topic, 5, 101, 200)

	require.NoError(t, leader.process.Thaw())
	r.insertMany(topic, 5, 201, 300)
	leader.awaitRole(relayspec.RoleStandby)
	requireKeyOrder(t, r.awaitMessages(topic, 300))
	r.awaitCount("outbox", 0)
}

func TestDeposedLeaderReadsSettlesAndParksNothing(t *testing.T) {
	t.Parallel()
	for name, outcome := range map[string]delivery.Outcome{"confirmed": delivery.Confirmed, "unroutable": delivery.Unroutable} {
		t.Run(name, func(t *testing.T) {
			r, broker := memoryRig(t)
			r.timing.lease = time.Hour // so that no renewal tells it
			r.withOutbox().insert("orders", "a", 1)
			begun, gate := make(chan struct{}, 8), make(chan struct{})
			broker.setJudge(func(context.Context, *delivery.Message) (delivery.Outcome, bool) {
				begun <- struct{}{}
				<-gate
				return outcome, false
			})
			relay := r.start()
			<-begun
			r.db.Exec(t, "UPDATE outbox_lease SET epoch = epoch + 1, holder = 'another'")
			r.insert("orders", "b", 2)
			relay.awaitFacts("time for many polls", func(f *relayspec.Facts) bool { return f.Backlog.Rows == 2 && f.Backlog.OldestAgeSeconds > 0.5 })
			// In WAL mode it would end the connections that bear the readers' name, which are now its successor's.
			successor := r.begin()
			r.execIn(successor, "SET application_name = 'reader'")
			assert.NoError(t, endReaders(t.Context(), broker.session.Load(), "reader"))
			assert.NoError(t, successor.Rollback(t.Context()))
			close(gate)

			relay.awaitRole(relayspec.RoleStandby)
			assert.Empty(t, begun)
			assert.Equal(t, 2, r.count("outbox"))
			assert.Zero(t, r.count("outbox_parked"))
		})
	}
}

func TestSecondRelayOnATableIsConflictedUntilItIsHandedOver(t *testing.T) {
	t.Parallel()
	r, broker := memoryRig(t)
	first := r.start()
	first.awaitRole(relayspec.RoleActive)
	first.stop()

	other := r.another()
	other.config.Owner, other.config.Postgres.Table = `shop/it's \ new`, `PUBLIC."outbox"`
	r.insert("orders", "a", 1)
	second := other.start()
	problem := second.awaitProblem(relayspec.ReasonConflicted)
	assert.Equal(t, relayspec.RoleConflicted, second.status().Role)
	assert.Equal(t, "shop/orders", second.status().ClaimedBy)
	assert.Empty(t, broker.received("orders"), "the claim outlasts its relay")

	r.runRemedy(problem)
	r.awaitMessages("orders", 1)
	r.start().awaitProblem(relayspec.ReasonConflicted)
}

func TestPromotedStandbyThatReusesNumbersLosesNoRow(t *testing.T) {
	t.Parallel()
	primary := testenv.StartPostgres(t, sandbox.PostgresConfig{})
	broker := newMemoryBroker()
	r := newRig(t, testenv.DatabaseOn(t, primary.URL()), broker)
	// With the number as the id, not even the pair tells an old row from a new one.
	r.db.Exec(t, "CREATE TABLE outbox (seq bigserial PRIMARY KEY, topic text, key text, payload jsonb)")
	r.config.Postgres.Columns.ID = "seq"
	r.timing.lease, r.timing.observe = time.Hour, time.Hour
	standby := testenv.StartStandby(t, primary, sandbox.PostgresConfig{})
	onStandby := strings.Replace(r.db.URL, primary.Addr, standby.Addr, 1)

	direct := r.another()
	direct.config.Postgres.URI = onStandby
	misdirected := direct.start()
	misdirected.awaitProblem(relayspec.ReasonDatabaseReadOnly)
	misdirected.stop()

	// As a pooler would, the Secret leads new connections to the new server with no error.
	r.config.Postgres.URI, r.config.Postgres.SecretDir = "", t.TempDir()
	writeKeys(t, r.config.Postgres.SecretDir, map[string]string{"uri": r.db.URL})
	relay := r.start()
	database := relay.awaitFacts("facts", func(*relayspec.Facts) bool { return true }).Database
	assert.Equal(t, 1, database.Standbys)
	assert.False(t, database.SynchronousReplication)
	promoted := *r
	pool, err := pgxpool.New(t.Context(), onStandby)
	require.NoError(t, err)
	defer pool.Close()
	promoted.db = &testenv.Database{Pool: pool}
	testenv.WaitFor(t, "the lease to replicate", func() bool {
		var leased bool
		return promoted.db.Pool.QueryRow(t.Context(), "SELECT true FROM outbox_lease").Scan(&leased) == nil
	})
	require.NoError(t, standby.Promote(t.Context()))

	begun, resume := broker.pause()
	r.insertMany("old", 3, 1, 20)
	<-begun
	promoted.insertMany("new", 3, 1, 30)
	writeKeys(t, r.config.Postgres.SecretDir, map[string]string{"uri": onStandby})
	broker.session.Load().DB.Reset()
	resume()
	requireKeyOrder(t, r.awaitMessages("new", 30))
	promoted.awaitCount("outbox", 0)
}
