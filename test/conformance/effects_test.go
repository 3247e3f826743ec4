package conformance

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/hack/sandbox"
	"github.com/waybill-operator/waybill/pkg/consumer"
	"github.com/waybill-operator/waybill/pkg/delivery"
	"github.com/waybill-operator/waybill/pkg/inbox"
	"github.com/waybill-operator/waybill/test/subscription"
	"github.com/waybill-operator/waybill/test/testenv"
)

// shop is a database in which each message has an effect and a follow-up event. Nothing in it stops a repeat.
type shop struct {
	*testenv.Database
	t *testing.T
}

func openShop(t *testing.T, db *testenv.Database) shop {
	db.Exec(t, `CREATE TABLE effects (id text); CREATE TABLE follow_ups (id text)`)
	return shop{db, t}
}

func applyEffect(ctx context.Context, tx pgx.Tx, m *consumer.Message) error {
	_, err := tx.Exec(ctx, `WITH effect AS (INSERT INTO effects VALUES ($1)) INSERT INTO follow_ups VALUES ($1)`, m.ID)
	return err
}

func (s shop) inbox(r *route) *inbox.Inbox { return openInbox(s.t, s.Pool, r) }

func openInbox(t *testing.T, pool *pgxpool.Pool, r *route) *inbox.Inbox {
	box, err := inbox.Open(t.Context(), pool, inbox.Config{Settings: r.settings})
	require.NoError(t, err)
	t.Cleanup(box.Close)
	return box
}

// holds requires one effect, one follow-up and one marker for each id, and no others.
func (s shop) holds(ids ...string) {
	s.t.Helper()
	for _, query := range []string{`SELECT id FROM effects`, `SELECT id FROM follow_ups`, `SELECT key FROM waybill_inbox`} {
		rows, _ := s.Pool.Query(s.t.Context(), query)
		found, err := pgx.CollectRows(rows, pgx.RowTo[string])
		require.NoError(s.t, err)
		require.ElementsMatch(s.t, ids, found, query)
	}
}

func TestAConsumerKilledAtAnyMomentLeavesOneEffect(t *testing.T) {
	onBothBrokers(t, func(t *testing.T, r *route) {
		db := openShop(t, testenv.Postgres(t))
		var done []string
		for i, killAt := range []moment{beforeBegin, inTransaction, afterCommit} {
			victim := numbered("m", 3)[i]
			r.publish(victim)
			r.spawn(script{Database: db.URL, Victim: victim.ID, KillAt: killAt}).awaitDeath()
			repeats := 0.0
			if killAt == afterCommit {
				db.holds(append(done, victim.ID)...)
				repeats = 1
			} else {
				db.holds(done...)
			}
			r.awaitUnsettled(1)

			var seen sightings
			successor := r.consume(seen.before(db.inbox(r).Handler(applyEffect)))
			successor.await(1, "attempts_total", "success")
			r.finish(successor)
			done = append(done, victim.ID)
			db.holds(done...)
			require.Equal(t, []string{victim.ID}, seen.ids(), killAt)
			assert.True(t, seen.list()[0].Redelivered, killAt)
			assert.Equal(t, repeats, successor.metric("duplicates_total"), killAt)
			assert.Equal(t, 1.0, successor.metric("redeliveries_total"), killAt)
		}
		assert.Empty(t, r.deadLetters())
	}, exactlyOnce)
}

func TestAnAckThatNeverArrivesBringsTheSameIDBack(t *testing.T) {
	onBothBrokers(t, func(t *testing.T, r *route) {
		db := openShop(t, testenv.Postgres(t))
		proxy, connection := r.proxied()
		handler := db.inbox(r).Handler(applyEffect)
		r.publish(message("m", "k"))
		blocked := r.consume(func(ctx context.Context, m *consumer.Message) error {
			defer proxy.DropRequests()
			return handler(ctx, m)
		}, func(c *consumer.Config) { c.Connection = connection })
		blocked.await(1, "attempts_total", "success")
		blocked.stop()
		proxy.Cut()
		r.noticeDeath()
		r.awaitUnsettled(1)

		successor := r.consume(handler)
		successor.await(1, "duplicates_total")
		r.finish(successor)
		db.holds("m")
	}, exactlyOnce)
}

func TestTwoConsumersRacingOnOneIDMakeOneChange(t *testing.T) {
	onBothBrokers(t, func(t *testing.T, r *route) {
		db := openShop(t, testenv.Postgres(t))
		commit := newGate(t)
		racer := func() *running {
			handler := db.inbox(r).Handler(func(ctx context.Context, tx pgx.Tx, m *consumer.Message) error {
				<-commit.opened
				return applyEffect(ctx, tx, m)
			})
			return r.consume(func(ctx context.Context, m *consumer.Message) error {
				if m.ID != "same" {
					return nil
				}
				return handler(ctx, m)
			}, func(c *consumer.Config) { c.MaxInFlight = 1 })
		}
		first, second := racer(), racer()
		first.await(1, "subscribed")
		second.await(1, "subscribed")
		testenv.WaitFor(t, "both consumers to get messages", func() bool {
			r.publish(numbered("probe", 8)...)
			return first.metric("attempts_total") > 0 && second.metric("attempts_total") > 0
		})

		// These keys fall in different partitions.
		r.publish(message("same", "a"), message("same", "d"))
		testenv.WaitFor(t, "one transaction to wait for the other's marker", func() bool {
			var waiting bool
			require.NoError(t, db.Pool.QueryRow(t.Context(),
				`SELECT count(*) > 0 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'`).Scan(&waiting))
			return waiting
		})
		commit.open()
		testenv.WaitFor(t, "the loser", func() bool { return first.metric("duplicates_total")+second.metric("duplicates_total") == 1 })
		db.holds("same")
	}, exactlyOnce)
}

func TestTwoSubscriptionsShareAMarkerTableAndEachHasItsEffect(t *testing.T) {
	onBothBrokers(t, func(t *testing.T, r *route) {
		db, sibling := openShop(t, testenv.Postgres(t)), r.sibling()
		r.publish(message("m", "k"))
		for _, each := range []*route{r, sibling} {
			c := each.consume(db.inbox(each).Handler(applyEffect))
			c.await(1, "attempts_total", "success")
			each.finish(c)
		}
		db.holds("m", "m")
	}, exactlyOnce)
}

func TestALetterReplayedTwiceHasOneEffectAndFreshAttempts(t *testing.T) {
	onBothBrokers(t, func(t *testing.T, r *route) {
		db, mended := openShop(t, testenv.Postgres(t)), newGate(t)
		var seen sightings
		c := r.consume(seen.before(db.inbox(r).Handler(func(ctx context.Context, tx pgx.Tx, m *consumer.Message) error {
			if err := applyEffect(ctx, tx, m); err != nil || mended.isOpen() {
				return err
			}
			return errDeclined
		})))
		r.publish(message("m", "k"))
		r.awaitDeadLetters(1)
		db.holds()
		assert.Equal(t, 3.0, c.metric("rollbacks_total"))

		mended.open()
		r.replay()
		r.replay()
		c.await(2, "attempts_total", "success")
		r.finish(c)
		db.holds("m")
		assert.Equal(t, []int{1, 2, 3, 1, 1}, seen.attemptsOf("m"))
		assert.Equal(t, r.topic, seen.list()[4].Topic)
		assert.Empty(t, seen.list()[4].Headers)
	}, exactlyOnce)
}

func TestMessagesWithNoIDAreNeverTakenForDuplicates(t *testing.T) {
	onBothBrokers(t, func(t *testing.T, r *route) {
		const count = 100
		db := openShop(t, testenv.Postgres(t))
		r.publish(slices.Repeat([]delivery.Message{{Payload: []byte("all alike")}}, count)...)
		var seen sightings
		handler := db.inbox(r).Handler(applyEffect)
		c := r.consume(seen.before(func(ctx context.Context, m *consumer.Message) error {
			if m.Attempt == 1 && strings.HasSuffix(m.ID, "/7") {
				return errDeclined
			}
			return handler(ctx, m)
		}))

		if r.settings.RabbitMQ != nil {
			for _, dead := range r.awaitDeadLetters(count) {
				assert.Equal(t, delivery.ReasonMalformed, dead.Letter.Reason)
				assert.Contains(t, dead.Letter.Error, "has no id")
			}
			c.await(count, "dead_letters_total")
			r.finish(c)
			assert.Empty(t, seen.list())
			return
		}
		c.await(count, "attempts_total", "success")
		r.finish(c)
		ids := slices.Compact(slices.Sorted(slices.Values(seen.ids())))
		require.Len(t, ids, count, "an id stays the same through a retry topic")
		assert.Greater(t, len(seen.list()), count)
		assert.Regexp(t, "^"+r.topic+`/\d/\d+$`, ids[0])
		db.holds(ids...)
	}, exactlyOnce)
}

func TestABatchIsolatesItsFailingMessage(t *testing.T) {
	inBothOrderings(t, func(t *testing.T, r *route) {
		db, good := openShop(t, testenv.Postgres(t)), numbered("m", 300)
		r.publish(slices.Concat(good[:150], []delivery.Message{message("bad", "bad"), good[0]}, good[150:])...)
		handler := db.inbox(r).BatchHandler(func(ctx context.Context, tx pgx.Tx, batch []*consumer.Message) (err error) {
			for _, m := range batch {
				err = errors.Join(err, applyEffect(ctx, tx, m), failing("bad")(ctx, m))
			}
			return err
		})
		c := r.start(func(config consumer.Config) (*consumer.Consumer, error) { return consumer.NewBatch(config, handler) })
		c.await(len(good)+1, "attempts_total", "success")
		c.await(1, "dead_letters_total")
		r.finish(c)
		db.holds(subscription.IDs(good)...)
		assert.Equal(t, "bad", r.awaitDeadLetters(1)[0].ID)
		assert.Less(t, c.metric("handler_duration_seconds"), float64(len(good)), "calls of the handler")
	}, exactlyOnce)
}

func TestADatabaseOutageLongerThanAllRetriesDeadLettersNothing(t *testing.T) {
	onBothBrokers(t, func(t *testing.T, r *route) {
		db, messages := openShop(t, testenv.Postgres(t)), numbered("m", 2)
		proxy, url := testenv.ProxyURL(t, db.URL)
		pool, err := pgxpool.New(t.Context(), url)
		require.NoError(t, err)
		t.Cleanup(pool.Close)
		var seen sightings
		c := r.consume(seen.before(openInbox(t, pool, r).Handler(applyEffect)))

		proxy.Cut()
		r.publish(messages...)
		c.await(3*len(messages)*r.settings.Retry.MaxAttempts, "attempts_total", "unavailable")
		assert.Equal(t, 1.0, c.metric("paused"))
		assert.Positive(t, c.metric("oldest_in_flight_seconds"))
		proxy.Heal()

		c.await(len(messages), "attempts_total", "success")
		testenv.WaitFor(t, "intake to resume", func() bool { return c.metric("paused") == 0 })
		r.finish(c)
		db.holds(subscription.IDs(messages)...)
		assert.Empty(t, r.deadLetters())
		for _, s := range seen.list() {
			assert.Equal(t, 1, s.Attempt)
		}
	}, exactlyOnce)
}

func TestNoAckedEffectIsLostWhenAnAsynchronousDatabaseCrashes(t *testing.T) {
	onBothBrokers(t, func(t *testing.T, r *route) {
		server := testenv.StartPostgres(t, sandbox.PostgresConfig{Settings: map[string]string{
			"synchronous_commit": "off", "wal_writer_delay": "10s", "wal_writer_flush_after": "1GB",
		}})
		db, messages := openShop(t, testenv.DatabaseOn(t, server.URL())), numbered("m", 20)
		c := r.consume(db.inbox(r).Handler(applyEffect))
		db.Exec(t, `CHECKPOINT`)
		r.publish(messages...)
		c.await(len(messages), "attempts_total", "success")
		r.finish(c)

		require.NoError(t, server.Restart(t.Context()))
		db.Pool.Reset()
		db.holds(subscription.IDs(messages)...)
	}, exactlyOnce)
}
