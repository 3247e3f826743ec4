package relay

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/waybill-operator/waybill/internal/relayspec"
	"github.com/waybill-operator/waybill/test/testenv"
)

func TestRowThatCommitsLateIsSentAndNotOvertaken(t *testing.T) {
	t.Parallel()
	r, _ := memoryRig(t)
	r.withOutbox().start()
	late := r.begin()
	r.execIn(late, insertSQL, "orders", "late", 1)
	// Enough rows pass it to tempt the floor upward.
	for sent := 0; sent < 6*floorStride; sent += floorStride {
		r.insertMany("others", 50, sent+1, sent+floorStride)
		r.awaitMessages("others", sent+floorStride)
	}
	require.NoError(t, late.Commit(t.Context()))
	r.insert("orders", "late", 2)
	assert.Equal(t, []int{1, 2}, numbersOf(t, r.awaitMessages("orders", 2)))
}

func TestConcurrentWritersKeepTheOrderOfTheirKeys(t *testing.T) {
	t.Parallel()
	r, _ := memoryRig(t)
	r.withOutbox().start()
	const writers, each, filler = 4, 150, 20
	var writing sync.WaitGroup
	for writer := range writers {
		writing.Go(func() {
			for n := range each {
				// The pause leaves a low number uncommitted while higher ones are read.
				_, err := r.db.Pool.Exec(t.Context(), fmt.Sprintf(`INSERT INTO outbox (topic, key, payload) VALUES ('orders', 'w%d', '{"n": %d}');
					INSERT INTO outbox (topic) SELECT 'filler' FROM generate_series(1, %d); SELECT pg_sleep(%f)`, writer, n, filler, float64((n+writer)%5)*0.002))
				assert.NoError(t, err)
			}
		})
	}
	writing.Wait()
	requireKeyOrder(t, r.awaitMessages("orders", writers*each))
	r.awaitCount("outbox", 0)
}

func TestOpenTransactionsHoldNothingUpAndAnOldSnapshotIsNamed(t *testing.T) {
	t.Parallel()
	r, _ := memoryRig(t)
	r.withOutbox().db.Exec(t, "CREATE TABLE unrelated (n int)")
	r.db.Exec(t, "GRANT CREATE ON SCHEMA public TO PUBLIC; GRANT SELECT, DELETE ON outbox TO "+r.asPlainRole())
	r.timing.vacuumPatience = 300 * time.Millisecond
	report := r.begin()
	r.execIn(report, "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SET application_name = 'nightly report'; INSERT INTO unrelated VALUES (1)")
	relay := r.start()

	r.insertMany("orders", 50, 1, 20_000)
	requireKeyOrder(t, r.awaitMessages("orders", 20_000))
	blocker := relay.awaitFacts("the blocker", func(f *relayspec.Facts) bool { return f.Database.VacuumBlocker != nil }).Database.VacuumBlocker
	assert.Contains(t, blocker.Holder, "nightly report")
	assert.Contains(t, blocker.Remedy, fmt.Sprintf("pg_terminate_backend(%d)", report.Conn().PgConn().PID()))

	require.NoError(t, report.Rollback(t.Context()))
	relay.awaitFacts("no blocker", func(f *relayspec.Facts) bool { return f.Database.VacuumBlocker == nil })
}

func TestSequenceUsersAreTheOpenWritersOfTheOutboxAlone(t *testing.T) {
	t.Parallel()
	r, _ := memoryRig(t)
	r.withOutbox().db.Exec(t, "CREATE TABLE unrelated (n serial)")
	s := &Session{DB: r.db.Pool, Config: r.config.WithDefaults()}
	var err error
	s.Table, err = s.inspect(t.Context())
	require.NoError(t, err)
	users := func() int {
		list, err := s.sequenceUsers(t.Context())
		require.NoError(t, err)
		return len(list)
	}
	r.execIn(r.begin(), "INSERT INTO unrelated DEFAULT VALUES; SELECT FROM outbox")
	assert.Zero(t, users())

	writer := r.begin()
	r.execIn(writer, "SAVEPOINT s; SELECT nextval('outbox_seq_seq'); ROLLBACK TO s")
	assert.Equal(t, 1, users(), "a number that is drawn may still be inserted")
	require.NoError(t, writer.Commit(t.Context()))
	assert.Zero(t, users())
}

func TestRowsBelowTheFloorAreStillFound(t *testing.T) {
	t.Parallel()
	r, _ := memoryRig(t)
	r.withOutbox().insertMany("orders", 10, 1, 4*floorStride)
	r.start()
	r.awaitCount("outbox", 0)
	r.db.Exec(t, "TRUNCATE outbox RESTART IDENTITY")
	r.insertMany("again", 1, 1, 10)
	requireKeyOrder(t, r.awaitMessages("again", 10))
}

func TestRowThatTakesASentRowsNumberIsNotSettledInItsPlace(t *testing.T) {
	t.Parallel()
	r, broker := memoryRig(t)
	r.withOutbox().insert("orders", "a", 1)
	begun, resume := broker.pause()
	r.start()
	<-begun
	r.db.Exec(t, "TRUNCATE outbox RESTART IDENTITY")
	r.insert("orders", "a", 2)
	resume()
	assert.Equal(t, []int{1, 2}, numbersOf(t, r.awaitMessages("orders", 2)))
}

func TestTriggerThatKeepsSentRowsIsReportedAndTheyAreNotSentAgain(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ when, body, mark string }{
		"the delete is suppressed": {"BEFORE DELETE", "RETURN NULL", ""},
		"the mark is reset":        {"BEFORE UPDATE", "NEW.sent = NULL; RETURN NEW", "sent"},
		"the mark is reset, later": {"AFTER UPDATE", "UPDATE outbox SET sent = NULL WHERE sent IS NOT NULL; RETURN NULL", "sent"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, broker := memoryRig(t)
			r.withOutbox().db.Exec(t, `ALTER TABLE outbox ADD sent timestamptz; CREATE SEQUENCE firings;
				CREATE FUNCTION keep() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM nextval('firings'); `+c.body+`; END $$;
				CREATE TRIGGER keep `+c.when+` ON outbox FOR EACH ROW EXECUTE FUNCTION keep()`)
			r.config.Postgres.Completion.Column = c.mark
			r.insert("orders", "a", 1)
			relay := r.start()
			r.awaitCount("firings WHERE last_value >= 6", 1)
			require.Len(t, broker.received("orders"), 1)
			assert.Contains(t, relay.awaitProblem(relayspec.ReasonTableUnsafe).Remedy, "trigger")

			r.db.Exec(t, "DROP TRIGGER keep ON outbox")
			r.awaitCount("outbox WHERE sent IS NULL", 0)
			relay.awaitRole(relayspec.RoleActive)
		})
	}
}

// The model has transactions that draw numbers and commit in any order, and a
// reader whose batches are cut short at any point, and which may look at the last row.
func TestFloorNeverRisesPastARowThatIsYetToBeRead(t *testing.T) {
	t.Parallel()
	var raised atomic.Bool
	rapid.Check(t, func(t *rapid.T) {
		open := map[string][]int64{}
		var visible []int64
		var next, names int64
		now := time.Unix(0, 0)
		f := newFloor(func(context.Context) (users []string, _ error) { return slices.Sorted(maps.Keys(open)), nil })
		for range 200 {
			switch users := slices.Sorted(maps.Keys(open)); draw(t, 5) {
			case 0:
				names++
				open[fmt.Sprint(names)] = nil
				fallthrough
			case 1:
				if users = slices.Sorted(maps.Keys(open)); len(users) > 0 {
					user := users[draw(t, len(users))]
					next += 1 + int64(draw(t, 2))*floorStride
					open[user] = append(open[user], next)
				}
			case 2:
				if len(users) > 0 {
					user := users[draw(t, len(users))]
					visible = append(visible, open[user]...)
					slices.Sort(visible)
					delete(open, user)
				}
			default:
				now = now.Add(floorInterval)
				from, err := f.begin(context.Background(), now)
				require.NoError(t, err)
				if len(visible) > 0 {
					require.LessOrEqual(t, from, visible[0])
				}
				raised.CompareAndSwap(false, from > 0)
				limit := draw(t, 4)
				rows := make([]Row, min(limit, len(visible)))
				for i := range rows {
					rows[i].Position, visible = visible[0], visible[1:]
				}
				f.finish(rows, len(rows) == limit, now.Add(time.Second))
				if len(visible) > 0 && draw(t, 2) == 0 {
					f.see(visible[len(visible)-1])
				}
			}
		}
	})
	assert.True(t, raised.Load(), "the floor does rise")
}

func TestBacklogIsCountedAndAged(t *testing.T) {
	t.Parallel()
	r := newRig(t, testenv.Postgres(t), newMemoryBroker()).withOutbox()
	r.config.Suspend = true
	r.db.Exec(t, "INSERT INTO outbox (topic, created_at) VALUES ('orders', now() - interval '1 hour'), ('orders', now())")
	relay := r.start()
	relay.awaitRole(relayspec.RoleSuspended)
	backlog := relay.awaitFacts("facts", func(*relayspec.Facts) bool { return true }).Backlog
	assert.EqualValues(t, 2, backlog.Rows)
	assert.False(t, backlog.Estimated)
	assert.InDelta(t, 3600, backlog.OldestAgeSeconds, testenv.Patience.Seconds())

	r.db.Exec(t, "INSERT INTO outbox (topic) SELECT 'orders' FROM generate_series(1, $1::int)", countLimit+8)
	assert.EqualValues(t, countLimit+10, relay.awaitFacts("an estimate", func(f *relayspec.Facts) bool { return f.Backlog.Estimated }).Backlog.Rows)
	assert.Empty(t, r.broker.received("orders"))

	r.config.Suspend = false
	r.save()
	relay.awaitFacts("no backlog", func(f *relayspec.Facts) bool { return f.Backlog == relayspec.Backlog{} })
	r.awaitMessages("orders", countLimit+10)
}

func TestLargeRowThatEndsAResultCostsNoSession(t *testing.T) {
	t.Parallel()
	r, _ := memoryRig(t)
	r.withOutbox()
	// The first fills a batch and the second makes the relay hang up, with the end of the result at hand.
	r.db.Exec(t, insertPadded, "orders", "big", 1, 2*batchBytes)
	r.db.Exec(t, insertPadded, "orders", "big", 2, 7*batchBytes)
	relay := r.start()
	assert.Equal(t, []int{1, 2}, numbersOf(t, r.awaitMessages("orders", 2)))
	r.awaitCount("outbox", 0)
	assert.EqualValues(t, 1, relay.awaitRole(relayspec.RoleActive).Epoch)
}
