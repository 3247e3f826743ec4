package main

import (
	"context"
	"errors"
	"strconv"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/pkg/consumer"
	"github.com/waybill-operator/waybill/pkg/delivery"
	"github.com/waybill-operator/waybill/pkg/inbox"
	"github.com/waybill-operator/waybill/test/subscription"
	"github.com/waybill-operator/waybill/test/testenv"
)

const inboxConcurrency = 32

// bank is the work of every database subject: each message credits an account of its own.
type bank struct {
	*subscription.Subscription
	pool  *pgxpool.Pool
	box   *inbox.Inbox
	watch *stopwatch
}

func newBank(t testing.TB, broker subscription.Broker, m mix, backlog, partitions int) bank {
	db := testenv.Postgres(t)
	db.Exec(t, `CREATE TABLE accounts (id integer PRIMARY KEY, balance integer NOT NULL) WITH (fillfactor = 50)`)
	db.Exec(t, `INSERT INTO accounts SELECT n, 0 FROM generate_series(0, $1) n`, backlog)
	db.Exec(t, `VACUUM ANALYZE accounts`)

	config := db.Pool.Config()
	config.MaxConns = inboxConcurrency
	pool, err := pgxpool.NewWithConfig(t.Context(), config)
	require.NoError(t, err)
	t.Cleanup(pool.Close)

	s := settings(inboxConcurrency, delivery.Unordered)
	s.Guarantee, s.Boundary = delivery.ExactlyOnce, delivery.PostgresTransaction
	b := bank{Subscription: subscribe(t, broker, s, partitions), pool: pool}
	b.box, err = inbox.Open(t.Context(), pool, inbox.Config{Settings: b.Settings})
	require.NoError(t, err)
	t.Cleanup(b.box.Close)

	messages, healthy := m.messages(backlog, backlog, payloadBytes)
	b.Publish(t, messages...)
	b.watch = newStopwatch(healthy)
	return b
}

// connect opens connections before the stopwatch starts.
func (b bank) connect(t testing.TB, count int) {
	for range count {
		conn, err := b.pool.Acquire(t.Context())
		require.NoError(t, err)
		defer conn.Release()
	}
}

// rate waits for the backlog to drain, and checks that each message had one effect.
func (b bank) rate(t testing.TB) float64 {
	rate := b.watch.rate(t)
	var credited, most int
	require.NoError(t, b.pool.QueryRow(t.Context(), `SELECT sum(balance), max(balance) FROM accounts`).Scan(&credited, &most))
	require.Equal(t, []int{b.watch.total, 1}, []int{credited, most}, "credits in all, and the most for one message")
	return rate
}

func credit(ctx context.Context, tx pgx.Tx, key []byte) error {
	account, err := strconv.Atoi(string(key))
	if err != nil {
		return errors.New("no such account")
	}
	_, err = tx.Exec(ctx, `UPDATE accounts SET balance = balance + 1 WHERE id = $1`, account)
	return err
}

func perMessage(m mix) func(testing.TB, subscription.Broker, int) float64 {
	return func(t testing.TB, broker subscription.Broker, backlog int) float64 {
		b := newBank(t, broker, m, backlog, partitions)
		b.connect(t, inboxConcurrency)
		handle := b.box.Handler(func(ctx context.Context, tx pgx.Tx, m *consumer.Message) error { return credit(ctx, tx, m.Key) })
		c, err := consumer.New(b.Config(), func(ctx context.Context, m *consumer.Message) error {
			b.watch.begin()
			err := handle(ctx, m)
			if err == nil {
				b.watch.finish()
			}
			return err
		})
		require.NoError(t, err)
		subscription.Run(t, c)
		return b.rate(t)
	}
}

func batched(t testing.TB, broker subscription.Broker, backlog int) float64 {
	b := newBank(t, broker, clean, backlog, partitions)
	b.connect(t, 4)
	handle := b.box.BatchHandler(func(ctx context.Context, tx pgx.Tx, messages []*consumer.Message) error {
		accounts := make([]int32, len(messages))
		for i, m := range messages {
			account, err := strconv.ParseInt(string(m.Key), 10, 32)
			if err != nil {
				return inbox.Blame(m, err)
			}
			accounts[i] = int32(account)
		}
		// Right even if an account comes twice. ANY keeps the planner on the index.
		_, err := tx.Exec(ctx, `
			UPDATE accounts SET balance = balance + credits.n
			FROM (SELECT id, count(*) AS n FROM unnest($1::integer[]) id GROUP BY id) credits
			WHERE accounts.id = credits.id AND accounts.id = ANY($1)`, accounts)
		return err
	})
	c, err := consumer.NewBatch(b.Config(), func(ctx context.Context, messages []*consumer.Message) []error {
		b.watch.begin()
		results := handle(ctx, messages)
		for _, err := range results {
			if err == nil {
				b.watch.finish()
			}
		}
		return results
	})
	require.NoError(t, err)
	subscription.Run(t, c)
	return b.rate(t)
}
