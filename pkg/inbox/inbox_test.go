package inbox_test

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgconn/ctxwatch"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/hack/sandbox"
	"github.com/waybill-operator/waybill/pkg/delivery"
	"github.com/waybill-operator/waybill/pkg/inbox"
	"github.com/waybill-operator/waybill/test/testenv"
)

var errBroken = errors.New("broken")

func TestHandler(t *testing.T) {
	t.Parallel()
	url := testenv.Postgres(t).URL

	t.Run("a repeat has no effect and is reported", func(t *testing.T) {
		f := newFixture(t, url)
		handle, m, seen := f.open().Handler(apply), message("a", "one"), &tracker{}
		m.Tracker = seen
		for range 3 {
			require.NoError(t, handle(t.Context(), m))
		}
		assert.Equal(t, []string{"one"}, f.effects())
		assert.EqualValues(t, 2, seen.duplicates.Load())
		assert.EqualValues(t, 1, seen.extensions.Load(), "the lease starts when the transaction does")
	})

	for _, level := range []string{"read committed", "repeatable read", "serializable"} {
		t.Run("racing copies have one effect under "+level, func(t *testing.T) {
			f := newFixture(t, url, setting("default_transaction_isolation", level))
			handle := f.open().Handler(apply)
			for i := range 20 {
				var wg sync.WaitGroup
				for range 4 {
					wg.Go(func() { assert.NoError(t, handle(t.Context(), message(strconv.Itoa(i), "x"))) })
				}
				wg.Wait()
			}
			assert.Len(t, f.effects(), 20)
		})
	}

	t.Run("a copy that waits behind a failing one has the effect", func(t *testing.T) {
		f := newFixture(t, url)
		box, second := f.open(), make(chan error, 1)
		err := box.Handler(func(context.Context, pgx.Tx, *delivery.Received) error {
			go func() { second <- box.Handler(apply)(t.Context(), message("a", "second")) }()
			testenv.WaitFor(t, "the second copy to block", func() bool {
				return len(f.column(`SELECT '' FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'transactionid'`)) > 0
			})
			return errBroken
		})(t.Context(), message("a", "first"))
		require.ErrorIs(t, err, errBroken)
		require.NoError(t, <-second)
		assert.Equal(t, []string{"second"}, f.effects())
	})

	t.Run("consumers that share the table each have their effect", func(t *testing.T) {
		f := newFixture(t, url)
		for _, edit := range []func(*inbox.Config){
			func(*inbox.Config) {},
			func(c *inbox.Config) { c.Settings.Kafka.Group = "billing" },
			func(c *inbox.Config) { c.Settings.Kafka.Topic = "refunds" },
			func(c *inbox.Config) { c.Consumer = "audit" },
			func(c *inbox.Config) { c.Settings.Policy = "renamed/policy" }, // the same consumer as the first
		} {
			require.NoError(t, f.open(edit).Handler(apply)(t.Context(), message("a", "x")))
		}
		assert.Len(t, f.effects(), 4)
	})

	t.Run("any bytes serve as an id", func(t *testing.T) {
		f := newFixture(t, url)
		long := ""
		for len(long) < 10_000 {
			long += rand.Text()
		}
		ids := []string{"a\x00b", "a\x00c", "\xff", "\xfe", long, long + "x", "'); --", "é", fmt.Sprintf("sha256:%x", sha256.Sum256([]byte("\xff")))}
		box := f.open()
		var batch []*delivery.Received
		for _, id := range ids {
			require.NoError(t, box.Handler(apply)(t.Context(), message(id, "x")))
			batch = append(batch, message(id, "again"))
		}
		require.NoError(t, errors.Join(box.BatchHandler(each(apply))(t.Context(), batch)...))
		assert.Len(t, f.effects(), len(ids))
	})

	t.Run("messages with no id are never repeats of each other", func(t *testing.T) {
		f := newFixture(t, url)
		box := f.open()
		require.NoError(t, box.Handler(apply)(t.Context(), message("", "x")))
		require.NoError(t, errors.Join(box.BatchHandler(each(apply))(t.Context(), []*delivery.Received{message("", "x"), message("", "x")})...))
		assert.Len(t, f.effects(), 3)

		err := f.open(func(c *inbox.Config) { c.Settings.Guarantee = delivery.ExactlyOnce }).Handler(apply)(t.Context(), message("", "x"))
		require.ErrorContains(t, err, "no id")
		assert.True(t, delivery.IsPermanent(err))
	})

	for from, want := range map[string]string{"off": "on", "local": "on", "remote_apply": "remote_apply"} {
		t.Run("the commit is synchronous when the session says "+from, func(t *testing.T) {
			f := newFixture(t, url, setting("synchronous_commit", from))
			record := func(ctx context.Context, tx pgx.Tx, _ *delivery.Received) error {
				_, err := tx.Exec(ctx, `INSERT INTO effects (payload) VALUES (current_setting('synchronous_commit'))`)
				return err
			}
			box := f.open()
			require.NoError(t, box.Handler(record)(t.Context(), message("a", "")))
			require.NoError(t, box.Handler(record)(t.Context(), message("", "")))
			require.NoError(t, errors.Join(box.BatchHandler(each(record))(t.Context(), []*delivery.Received{message("a", ""), message("b", "")})...))
			assert.Equal(t, []string{want, want, want}, f.effects())
			assert.Equal(t, []string{from}, f.column(`SHOW synchronous_commit`))
		})
	}

	t.Run("a message costs three round trips, and so does a batch", func(t *testing.T) {
		var writes atomic.Int32
		f := newFixture(t, url, func(c *pgxpool.Config) {
			c.MaxConns = 1
			c.ShouldPing = func(context.Context, pgxpool.ShouldPingParams) bool { return false }
			c.ConnConfig.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
				conn, err := (&net.Dialer{}).DialContext(ctx, network, addr)
				return countedConn{conn, &writes}, err
			}
		})
		handle := f.open().BatchHandler(func(ctx context.Context, tx pgx.Tx, ms []*delivery.Received) error { return apply(ctx, tx, ms[0]) })
		trips := func(size int) int32 {
			writes.Store(0)
			var batch []*delivery.Received
			for range size {
				batch = append(batch, message(rand.Text(), "x"))
			}
			require.NoError(t, errors.Join(handle(t.Context(), batch)...))
			return writes.Load()
		}
		trips(1) // these prepare the statements
		trips(2)
		assert.EqualValues(t, 3, trips(1))
		assert.EqualValues(t, 3, trips(100))
	})

	for _, mode := range []pgx.QueryExecMode{pgx.QueryExecModeExec, pgx.QueryExecModeSimpleProtocol} {
		t.Run("it works in the mode "+mode.String(), func(t *testing.T) {
			f := newFixture(t, url, func(c *pgxpool.Config) { c.ConnConfig.DefaultQueryExecMode = mode })
			box := f.open()
			require.NoError(t, box.Handler(apply)(t.Context(), message(`a"\`, "a")))
			batch := []*delivery.Received{message(`a"\`, "a"), message("NULL", "b"), message("{c,}", "c")}
			require.NoError(t, errors.Join(box.BatchHandler(each(apply))(t.Context(), batch)...))
			assert.Equal(t, []string{"a", "b", "c"}, f.effects())
		})
	}
}

type countedConn struct {
	net.Conn
	writes *atomic.Int32
}

func (c countedConn) Write(p []byte) (int, error) {
	c.writes.Add(1)
	return c.Conn.Write(p)
}

func TestAFailingHandlerSpendsAnAttemptAndLeavesNothing(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testenv.Postgres(t).URL)
	f.exec(`CREATE TABLE checked_late (n int UNIQUE DEFERRABLE INITIALLY DEFERRED)`)
	box := f.open()
	exec := func(ctx context.Context, tx pgx.Tx, sql string) error {
		_, err := tx.Exec(ctx, sql)
		return err
	}
	for name, c := range map[string]struct {
		fail func(ctx context.Context, tx pgx.Tx, expire func()) error
		want string
	}{
		"an error":         {func(context.Context, pgx.Tx, func()) error { return errBroken }, "broken"},
		"a panic":          {func(context.Context, pgx.Tx, func()) error { panic("oops") }, "panic: oops"},
		"another's outage": {func(context.Context, pgx.Tx, func()) error { return &net.OpError{Op: "dial", Err: errBroken} }, "broken"},
		"a failed commit": {func(ctx context.Context, tx pgx.Tx, _ func()) error {
			return exec(ctx, tx, `INSERT INTO checked_late VALUES (1), (1)`)
		}, "commit: "},
		"a swallowed error": {func(ctx context.Context, tx pgx.Tx, _ func()) error {
			_ = exec(ctx, tx, `SELECT 1/0`)
			return nil
		}, "after a statement had failed"},
		"its own ROLLBACK": {func(ctx context.Context, tx pgx.Tx, _ func()) error { return exec(ctx, tx, `ROLLBACK`) }, "ended the transaction"},
		"rows left open": {func(ctx context.Context, tx pgx.Tx, _ func()) error {
			_, err := tx.Query(ctx, `SELECT 1`)
			return err
		}, "left rows"},
		"a late finish": {func(_ context.Context, _ pgx.Tx, expire func()) error {
			expire()
			return nil
		}, "too late"},
		"a statement that outlasts the lease": {func(ctx context.Context, tx pgx.Tx, expire func()) error {
			// PostgreSQL ignores a cancel that comes before the statement, which would then keep the marker locked.
			go func() {
				defer expire()
				assert.Eventually(t, func() (sleeping bool) {
					const query = `SELECT count(*) > 0 FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'`
					return f.pool.QueryRow(ctx, query).Scan(&sleeping) == nil && sleeping
				}, testenv.Patience, 20*time.Millisecond)
			}()
			return exec(ctx, tx, `SELECT pg_sleep(600)`)
		}, "cancel"},
	} {
		t.Run(name, func(t *testing.T) {
			ctx, cancel := context.WithCancelCause(t.Context())
			defer cancel(nil)
			m, seen := message(name, name), &tracker{}
			m.Tracker = seen
			err := box.Handler(func(ctx context.Context, tx pgx.Tx, m *delivery.Received) error {
				require.NoError(t, apply(ctx, tx, m))
				return c.fail(ctx, tx, func() { cancel(delivery.ErrLeaseExpired) })
			})(ctx, m)
			require.ErrorContains(t, err, c.want)
			assert.False(t, delivery.IsUnavailable(err) || delivery.IsPermanent(err))
			assert.EqualValues(t, 1, seen.rollbacks.Load())
			assert.NotContains(t, f.effects(), name)

			require.NoError(t, box.Handler(apply)(t.Context(), m))
			assert.Contains(t, f.effects(), name)
		})
	}
}

func TestALostDatabaseSpendsNoAttempt(t *testing.T) {
	t.Parallel()
	db := testenv.Postgres(t)
	type scene struct {
		fixture
		proxy  *testenv.Proxy
		expire func()
	}
	for name, c := range map[string]struct {
		before func(scene)
		during func(context.Context, scene, pgx.Tx) error
	}{
		"before BEGIN": {before: func(s scene) { s.proxy.Cut() }},
		"silent before BEGIN": {before: func(s scene) {
			s.proxy.Stall()
			time.AfterFunc(20*time.Millisecond, s.expire)
		}},
		"in a statement whose error loses its type": {during: func(ctx context.Context, s scene, tx pgx.Tx) error {
			s.proxy.Cut()
			_, err := tx.Exec(ctx, `SELECT 1`)
			return errors.New(err.Error())
		}},
		"silent in a statement": {during: func(ctx context.Context, s scene, tx pgx.Tx) error {
			s.proxy.Stall()
			time.AfterFunc(20*time.Millisecond, s.expire)
			_, err := tx.Exec(ctx, `SELECT 1`)
			return err
		}},
		"by a shutdown": {during: func(ctx context.Context, _ scene, tx pgx.Tx) error {
			_, err := tx.Exec(ctx, `SELECT pg_terminate_backend(pg_backend_pid())`)
			return err
		}},
		"by a demotion": {during: func(ctx context.Context, _ scene, tx pgx.Tx) error {
			_, err := tx.Exec(ctx, `SET TRANSACTION READ ONLY; DELETE FROM effects`)
			return err
		}},
		"before COMMIT": {during: func(_ context.Context, s scene, _ pgx.Tx) error {
			s.proxy.Cut()
			return nil
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			proxy, url := testenv.ProxyURL(t, db.URL)
			ctx, cancel := context.WithCancelCause(t.Context())
			defer cancel(nil)
			s := scene{newFixture(t, url), proxy, func() { cancel(delivery.ErrLeaseExpired) }}
			box := s.open()
			if c.before != nil {
				c.before(s)
			}
			err := box.Handler(func(ctx context.Context, tx pgx.Tx, m *delivery.Received) error {
				require.NoError(t, apply(ctx, tx, m))
				return c.during(ctx, s, tx)
			})(ctx, message("a", "x"))
			assert.True(t, delivery.IsUnavailable(err), "%v", err)

			proxy.CloseConnections()
			proxy.Heal()
			testenv.WaitFor(t, "the message to be handled", func() bool { return box.Handler(apply)(t.Context(), message("a", "x")) == nil })
			assert.Equal(t, []string{"x"}, s.effects())
		})
	}
}

func TestNothingIsAckedThatASynchronousStandbyLacks(t *testing.T) {
	t.Parallel()
	// The test's own statements commit locally. The inbox's wait for a standby that never comes.
	server := testenv.StartPostgres(t, sandbox.PostgresConfig{Settings: map[string]string{"synchronous_standby_names": "absent", "synchronous_commit": "local"}})
	f := newFixture(t, server.URL(), func(c *pgxpool.Config) {
		// With this, PostgreSQL answers a cancelled COMMIT with success.
		c.ConnConfig.BuildContextWatcherHandler = func(conn *pgconn.PgConn) ctxwatch.Handler {
			return &pgconn.CancelRequestContextWatcherHandler{Conn: conn, DeadlineDelay: time.Minute}
		}
	})
	for _, box := range []*inbox.Inbox{f.open(), f.open(payloadIsVersion)} {
		f.exec(`DELETE FROM effects`)
		m := keyed("a", "1")
		for _, which := range []string{"the first copy", "the repeat"} {
			ctx, expire := context.WithCancelCause(t.Context())
			result := make(chan error, 1)
			go func() { result <- box.Handler(apply)(ctx, m) }()
			testenv.WaitFor(t, which+" to wait for the standby", func() bool {
				return len(result) > 0 || len(f.column(`SELECT '' FROM pg_stat_activity WHERE wait_event = 'SyncRep'`)) > 0
			})
			expire(delivery.ErrLeaseExpired)
			assert.True(t, delivery.IsUnavailable(<-result), which)
			assert.Len(t, f.effects(), 1, "the effect is visible all the same")
		}
	}
}
