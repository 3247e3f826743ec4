package ledger_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/pkg/delivery"
	"github.com/waybill-operator/waybill/pkg/ledger"
	"github.com/waybill-operator/waybill/test/testenv"
)

var errReplyLost = errors.New("reply lost")

// provider ignores idempotency keys: every call is another charge.
type provider struct {
	mu      sync.Mutex
	charges map[string][]string
}

func (p *provider) charge(_ context.Context, key string) (string, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.charges == nil {
		p.charges = map[string][]string{}
	}
	reference := fmt.Sprintf("ch_%s_%d", key, len(p.charges[key]))
	p.charges[key] = append(p.charges[key], reference)
	return reference, nil
}

func (p *provider) chargeAndLoseReply(ctx context.Context, key string) (string, error) {
	_, _ = p.charge(ctx, key)
	return "", errReplyLost
}

func (p *provider) lookup(_ context.Context, key string) (string, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.charges[key]) == 0 {
		return "", ledger.ErrNotApplied
	}
	return p.charges[key][0], nil
}

func (p *provider) count(operation string) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.charges[ledger.Key("charge", operation)])
}

func failWith(err error) func(context.Context, string) (string, error) {
	return func(context.Context, string) (string, error) { return "", err }
}

// fixture's ledger has an hour's timeout and grace, which expire cuts short, so
// that no test depends on the speed of the machine.
type fixture struct {
	*ledger.Ledger
	pool  *pgxpool.Pool
	table string
}

func open(t *testing.T, pool *pgxpool.Pool, lookup ledger.Lookup) fixture {
	table := testenv.Name(t)
	l, err := ledger.Open(t.Context(), pool, ledger.Config{Effect: "charge", Lookup: lookup, Timeout: time.Hour, Grace: time.Hour, Table: table})
	require.NoError(t, err)
	t.Cleanup(l.Close)
	return fixture{l, pool, pgx.Identifier{table}.Sanitize()}
}

func (f fixture) expire(t *testing.T) {
	_, err := f.pool.Exec(t.Context(), `UPDATE `+f.table+` SET settles_at = now() - interval '1s'`)
	require.NoError(t, err)
}

func (f fixture) state(t *testing.T, operation string) ledger.State {
	entry, err := f.Get(t.Context(), operation)
	require.NoError(t, err)
	return entry.State
}

// crash leaves the entry as a process that died during call would.
func (f fixture) crash(t *testing.T, operation string, call ledger.Call) {
	require.Panics(t, func() {
		_, _ = f.Do(t.Context(), operation, func(ctx context.Context, key string) (string, error) {
			_, _ = call(ctx, key)
			panic("killed")
		})
	})
	require.Equal(t, ledger.Started, f.state(t, operation))
}

func TestKeyNeverChanges(t *testing.T) {
	assert.Equal(t, "64e4a5a9-63e2-81a2-8863-55b165f67217", ledger.Key("card-charge", "order-1"))
	assert.NotEqual(t, ledger.Key("a:b", "c"), ledger.Key("a", "b:c"))
}

func TestDo(t *testing.T) {
	t.Parallel()
	pool := testenv.Postgres(t).Pool
	run := func(name string, test func(t *testing.T, p *provider)) {
		t.Run(name, func(t *testing.T) { test(t, &provider{}) })
	}

	run("racing callers make one call and all get its reference", func(t *testing.T, p *provider) {
		l := open(t, pool, nil)
		var wg sync.WaitGroup
		for range 16 {
			wg.Go(func() {
				reference, err := l.Do(t.Context(), "o", p.charge)
				assert.NoError(t, err)
				assert.Equal(t, "ch_"+ledger.Key("charge", "o")+"_0", reference)
			})
		}
		wg.Wait()
		assert.Equal(t, 1, p.count("o"))
	})

	run("a lost reply is settled by asking", func(t *testing.T, p *provider) {
		l := open(t, pool, p.lookup)
		_, err := l.Do(t.Context(), "o", p.chargeAndLoseReply)
		require.NoError(t, err)
		assert.Equal(t, ledger.Succeeded, l.state(t, "o"))
		assert.Equal(t, 1, p.count("o"))
	})

	run("a crash after the call is not repeated", func(t *testing.T, p *provider) {
		l := open(t, pool, p.lookup)
		l.crash(t, "o", p.charge)
		_, err := l.Do(t.Context(), "o", p.charge)
		require.NoError(t, err)
		assert.Equal(t, 1, p.count("o"))
	})

	run("a crash before the call is repeated after the grace", func(t *testing.T, p *provider) {
		l := open(t, pool, p.lookup)
		l.crash(t, "o", failWith(nil))
		l.expire(t)
		_, err := l.Do(t.Context(), "o", p.charge)
		require.NoError(t, err)
		assert.Equal(t, 1, p.count("o"))
	})

	run("a call that lands late is not repeated", func(t *testing.T, p *provider) {
		retry, giveUp := context.WithCancel(t.Context())
		defer giveUp()
		lookups := 0
		l := open(t, pool, func(ctx context.Context, key string) (string, error) {
			if lookups++; lookups == 2 {
				time.AfterFunc(300*time.Millisecond, giveUp)
			}
			return p.lookup(ctx, key)
		})
		_, err := l.Do(t.Context(), "o", failWith(context.DeadlineExceeded))
		require.ErrorIs(t, err, ledger.ErrUncertain)
		_, err = l.Do(retry, "o", p.charge)
		require.ErrorIs(t, err, ledger.ErrUncertain)
		assert.False(t, delivery.IsPermanent(err))
		require.Zero(t, p.count("o"), "the provider's no counts only after the grace")

		_, _ = p.charge(t.Context(), ledger.Key("charge", "o"))
		_, err = l.Do(t.Context(), "o", p.charge)
		require.NoError(t, err)
		assert.Equal(t, 1, p.count("o"))
	})

	run("a provider that cannot be asked is not called again", func(t *testing.T, p *provider) {
		l := open(t, pool, failWith(delivery.Unavailable(errors.New("down"))))
		l.crash(t, "o", p.charge)
		l.expire(t)
		_, err := l.Do(t.Context(), "o", p.charge)
		require.ErrorIs(t, err, ledger.ErrUncertain)
		assert.True(t, delivery.IsUnavailable(err))
		assert.Equal(t, 1, p.count("o"))
	})

	run("without a lookup an uncertain result waits for a person", func(t *testing.T, p *provider) {
		l := open(t, pool, nil)
		_, err := l.Do(t.Context(), "o", failWith(errReplyLost))
		require.ErrorIs(t, err, errReplyLost)
		key := ledger.Key("charge", "o")
		require.ErrorContains(t, l.Resolve(t.Context(), key, ledger.Resolution{State: ledger.NotApplied}), "is Uncertain")
		l.expire(t)
		_, err = l.Do(t.Context(), "o", p.charge)
		require.ErrorIs(t, err, ledger.ErrNeedsReview)
		assert.True(t, delivery.IsPermanent(err))
		assert.Zero(t, p.count("o"))

		waiting, err := l.InReview(t.Context(), 10)
		require.NoError(t, err)
		require.Len(t, waiting, 1)
		assert.Equal(t, "o", waiting[0].Operation)
		require.ErrorContains(t, l.Resolve(t.Context(), key, ledger.Resolution{State: ledger.Started}), "choose")
		require.ErrorIs(t, l.Resolve(t.Context(), "other", ledger.Resolution{State: ledger.Declined}), ledger.ErrNoEntry)
		require.NoError(t, l.Resolve(t.Context(), key, ledger.Resolution{State: ledger.NotApplied, Note: "not on the statement"}))
		_, err = l.Do(t.Context(), "o", p.charge)
		require.NoError(t, err)
		assert.Equal(t, 1, p.count("o"))
	})

	run("a refusal is final and a known miss is retried", func(t *testing.T, p *provider) {
		l := open(t, pool, nil)
		_, _ = l.Do(t.Context(), "declined", failWith(fmt.Errorf("%w: no funds", ledger.ErrDeclined)))
		_, err := l.Do(t.Context(), "declined", p.charge)
		require.ErrorIs(t, err, ledger.ErrDeclined)
		require.ErrorContains(t, err, "no funds")
		assert.True(t, delivery.IsPermanent(err))

		_, err = l.Do(t.Context(), "missed", failWith(delivery.Unavailable(ledger.ErrNotApplied)))
		assert.True(t, delivery.IsUnavailable(err))
		_, err = l.Do(t.Context(), "missed", p.charge)
		require.NoError(t, err)
		assert.Equal(t, []int{0, 1}, []int{p.count("declined"), p.count("missed")})
	})

	run("a stale miss does not free a later call's entry", func(t *testing.T, p *provider) {
		l := open(t, pool, p.lookup)
		_, err := l.Do(t.Context(), "o", func(context.Context, string) (string, error) {
			l.expire(t)
			l.crash(t, "o", p.charge)
			return "", ledger.ErrNotApplied
		})
		require.ErrorIs(t, err, ledger.ErrUncertain)
		assert.Equal(t, ledger.Started, l.state(t, "o"))
	})

	run("a success is recorded after the caller has given up", func(t *testing.T, p *provider) {
		l := open(t, pool, nil)
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		_, err := l.Do(ctx, "o", func(ctx context.Context, key string) (string, error) {
			cancel()
			return p.charge(ctx, key)
		})
		require.NoError(t, err)
		assert.Equal(t, ledger.Succeeded, l.state(t, "o"))
	})

	run("any bytes serve as an id or an error", func(t *testing.T, p *provider) {
		l := open(t, pool, p.lookup)
		for _, operation := range []string{"a\x00b", "\xff", strings.Repeat("x", 1<<16), "'); DROP TABLE x; --"} {
			_, err := l.Do(t.Context(), operation, failWith(fmt.Errorf("%w: %s", ledger.ErrNotApplied, operation)))
			require.ErrorIs(t, err, ledger.ErrNotApplied)
			for range 2 {
				_, err = l.Do(t.Context(), operation, p.charge)
				require.NoError(t, err)
			}
			assert.Equal(t, 1, p.count(operation))
		}
		_, err := l.Do(t.Context(), "", p.charge)
		assert.True(t, delivery.IsPermanent(err))
	})

	run("Settle finishes what no message returns for", func(t *testing.T, p *provider) {
		l := open(t, pool, func(ctx context.Context, key string) (string, error) {
			if key == ledger.Key("charge", "unreachable") {
				return "", errReplyLost
			}
			return p.lookup(ctx, key)
		})
		l.crash(t, "applied", p.charge)
		l.crash(t, "missed", failWith(nil))
		l.crash(t, "unreachable", p.charge)
		l.expire(t)
		l.crash(t, "recent", failWith(nil))
		settled, err := l.Settle(t.Context())
		require.ErrorIs(t, err, errReplyLost)
		assert.Equal(t, 2, settled)
		for operation, want := range map[string]ledger.State{
			"applied": ledger.Succeeded, "missed": ledger.NotApplied, "unreachable": ledger.Started, "recent": ledger.Started,
		} {
			assert.Equal(t, want, l.state(t, operation), operation)
		}
	})

	run("Reconcile lists each disagreement", func(t *testing.T, p *provider) {
		l := open(t, pool, p.lookup)
		key := func(operation string) string { return ledger.Key("charge", operation) }
		for _, operation := range []string{"agreed", "edge", "twice", "vanished", "renamed"} {
			_, err := l.Do(t.Context(), operation, p.charge)
			require.NoError(t, err)
		}
		_, _ = l.Do(t.Context(), "denied", failWith(ledger.ErrDeclined))
		l.crash(t, "under way", p.charge)
		for _, operation := range []string{"twice", "denied", "stranger"} {
			_, _ = p.charge(t.Context(), key(operation))
		}
		delete(p.charges, key("vanished"))
		p.charges[key("renamed")] = []string{"other"}

		found, err := l.Reconcile(t.Context(), time.Now().Add(-time.Hour), time.Now().Add(time.Hour), func(yield func(ledger.Record, error) bool) {
			for range 2 { // overlapping pages
				for k, references := range p.charges {
					for _, reference := range references {
						if k != key("edge") && !yield(ledger.Record{Key: k, Reference: reference}, nil) {
							return
						}
					}
				}
			}
		})
		require.NoError(t, err)
		kinds := map[string]ledger.Disagreement{}
		for _, d := range found {
			kinds[d.Key] = d.Kind
		}
		assert.Equal(t, map[string]ledger.Disagreement{
			key("twice"): ledger.Repeated, key("vanished"): ledger.MissingAtProvider, key("renamed"): ledger.ReferenceDiffers,
			key("denied"): ledger.StateDiffers, key("stranger"): ledger.MissingInLedger,
		}, kinds)
	})
}

func TestNoCallIsMadeWhileTheDatabaseIsDown(t *testing.T) {
	t.Parallel()
	proxy, url := testenv.ProxyURL(t, testenv.Postgres(t).URL)
	pool, err := pgxpool.New(t.Context(), url)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	p := &provider{}
	l := open(t, pool, p.lookup)

	proxy.Cut()
	_, err = l.Do(t.Context(), "o", p.charge)
	assert.True(t, delivery.IsUnavailable(err), err)
	assert.Zero(t, p.count("o"))
}

func TestDoInsideATransactionNeedsNoSecondConnectionOfThePool(t *testing.T) {
	t.Parallel()
	config := testenv.Postgres(t).Pool.Config()
	config.MaxConns = 1
	pool, err := pgxpool.NewWithConfig(t.Context(), config)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	p := &provider{}
	l := open(t, pool, nil)

	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	tx, err := pool.Begin(ctx)
	require.NoError(t, err)
	_, err = l.Do(ctx, "o", p.charge)
	require.NoError(t, errors.Join(err, tx.Rollback(t.Context())))
	assert.Equal(t, ledger.Succeeded, l.state(t, "o"), "the record outlives the caller's rollback")
}

func TestACallReadsNoneOfTheEntriesThatAnOutageLeftInDoubt(t *testing.T) {
	t.Parallel()
	db := testenv.Postgres(t)
	f := open(t, db.Pool, nil)
	fill := `INSERT INTO ` + f.table + ` (key, effect, operation, state, settles_at) SELECT gen_random_uuid(), 'charge', n, $1, now() FROM generate_series(1, $2::int) n`
	db.Exec(t, `ALTER TABLE `+f.table+` SET (autovacuum_enabled = off)`)
	db.Exec(t, fill, "Succeeded", 20000)
	db.Exec(t, `VACUUM ANALYZE `+f.table)
	db.Exec(t, fill, "Uncertain", 2000)

	_, err := f.Do(t.Context(), "order-1", new(provider).charge)
	require.NoError(t, err)
	f.Close()
	assert.Less(t, testenv.RowsRead(t, db.Pool, f.table), 100)
}
