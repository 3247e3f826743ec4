package main

import (
	"context"
	"errors"
	"os"
	"runtime/debug"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/waybill-operator/waybill/pkg/consumer"
	"github.com/waybill-operator/waybill/pkg/delivery"
	"github.com/waybill-operator/waybill/pkg/inbox"
	"github.com/waybill-operator/waybill/pkg/ledger"
	outboxes "github.com/waybill-operator/waybill/pkg/outbox"
	"github.com/waybill-operator/waybill/pkg/ttlcache"
	"github.com/waybill-operator/waybill/test/subscription"
	"github.com/waybill-operator/waybill/test/testenv"
)

func libraryPaths() []path {
	commits := sizes{100, 1000, 10_000, 20_000}
	return append([]path{
		{"library/processed-messages", sizes{100, 1000, 10_000, 100_000}, deduplicating(delivery.ProcessedMessages)},
		{"library/business-key", commits, deduplicating(delivery.BusinessKey)},
		{"library/version-check", commits, deduplicating(delivery.VersionCheck)},
		{"library/idempotent", commits, deduplicating(delivery.Idempotent)},
		{"library/ttl-cache", sizes{100, 1000, 10_000, 100_000}, deduplicating(delivery.TTLCache)},
		{"library/prune", sizes{100, 10_000, 100_000, 1_000_000}, prune},
		{"library/ledger", sizes{100, 500, 5000, 15_000}, sideEffects},
		{"library/outbox-insert", commits, insertRows},
		{"library/kafka-transaction", sizes{100, 1000, 10_000, 100_000}, transform},
	}, workloadPaths()...)
}

// inProcess measures a step of the library, which runs in the benchmark's own process.
func (m *meter) inProcess(step string, items int, work func() (check func())) {
	debug.FreeOSMemory()
	m.measure(step, items, os.Getpid(), work)
}

// each does n pieces of work, as many at once as a consumer would.
func (m *meter) each(n int, work func(i int) error) {
	var group errgroup.Group
	group.SetLimit(delivery.DefaultSettings().Concurrency)
	for i := range n {
		group.Go(func() error { return work(i) })
	}
	m.check(group.Wait())
}

// deduplicating hands each of n/2 messages to a handler twice, with no broker. In PostgreSQL the
// consumer is new in a table that another has filled.
func deduplicating(strategy delivery.Strategy) func(*meter, int) {
	return func(m *meter, n int) {
		settings := delivery.DefaultSettings()
		settings.Deduplication.Strategy = strategy
		var calls atomic.Int64
		handle, wantCalls := deduplicator(m, settings, n, func() { calls.Add(1) }), int64(n/2)
		if strategy == delivery.Idempotent {
			wantCalls = int64(n)
		}
		for _, step := range []string{"first copies", "repeats"} {
			m.inProcess(step, n/2, func() func() {
				m.each(n/2, func(i int) error {
					id := ledger.Key("order", strconv.Itoa(i))
					return handle(m.Context(), &delivery.Received{Message: delivery.Message{ID: id, Key: []byte(id)}, Attempt: 1})
				})
				return func() {
					require.Equal(m, map[string]int64{"first copies": int64(n / 2), "repeats": wantCalls}[step], calls.Load())
				}
			})
		}
	}
}

func deduplicator(m *meter, settings delivery.Settings, n int, called func()) delivery.Handler {
	config := inbox.Config{Settings: settings, Consumer: "bench"}
	switch settings.Deduplication.Strategy {
	case delivery.TTLCache:
		client := redis.NewClient(&redis.Options{Addr: testenv.StartValkey(m).Addr, ContextTimeoutEnabled: true})
		m.Cleanup(func() { m.check(client.Close()) })
		cache, err := ttlcache.New(client, ttlcache.Config{Settings: settings, Consumer: "bench", Timeout: time.Minute})
		m.check(err)
		return cache.Handler(func(context.Context, *delivery.Received) error { called(); return nil })
	case delivery.BusinessKey:
		config.Key = func(message *delivery.Received) (string, error) { return "refund-" + string(message.Key), nil }
	case delivery.VersionCheck:
		config.Version = func(*delivery.Received) (int64, error) { return 1, nil }
	}
	db, box := openInbox(m, config, n)
	db.Exec(m, `CREATE TABLE effects (id text PRIMARY KEY)`)
	return box.Handler(func(ctx context.Context, tx pgx.Tx, message *delivery.Received) error {
		called()
		_, err := tx.Exec(ctx, `INSERT INTO effects VALUES ($1) ON CONFLICT DO NOTHING`, message.ID)
		return err
	})
}

// openInbox leaves the statistics of a marker table as they are for days after a consumer has joined it.
func openInbox(m *meter, config inbox.Config, others int) (*testenv.Database, *inbox.Inbox) {
	db := testenv.Postgres(m)
	box, err := inbox.Open(m.Context(), db.Pool, config)
	m.check(err)
	m.Cleanup(box.Close)
	if s := config.Settings.Deduplication.Strategy; s != delivery.VersionCheck && s != delivery.Idempotent {
		db.Exec(m, `INSERT INTO waybill_inbox SELECT 'another', gen_random_uuid() FROM generate_series(1, $1::int)`, others)
		db.Exec(m, `ALTER TABLE waybill_inbox SET (autovacuum_enabled = off); ANALYZE waybill_inbox`)
	}
	return db, box
}

func prune(m *meter, n int) {
	db, box := openInbox(m, inbox.Config{Settings: delivery.DefaultSettings(), Consumer: "bench"}, n/10)
	db.Exec(m, `INSERT INTO waybill_inbox SELECT 'bench', gen_random_uuid(), now() - interval '60 days' + n * interval '1 ms' FROM generate_series(1, $1::int) n`, n)
	m.inProcess("", n, func() func() {
		_, err := box.Prune(m.Context())
		m.check(err)
		return func() { require.Equal(m, n/10, m.number(db, `SELECT count(*) FROM waybill_inbox`)) }
	})
}

// sideEffects makes n calls that succeed, and n whose replies are lost while the provider cannot be asked.
func sideEffects(m *meter, n int) {
	db, ctx, away := testenv.Postgres(m), m.Context(), errors.New("the provider is away")
	answer := away
	charges, err := ledger.Open(ctx, db.Pool, ledger.Config{Effect: "charge", Lookup: func(_ context.Context, key string) (string, error) { return key, answer }})
	m.check(err)
	m.Cleanup(charges.Close)
	call := func(step string, first int, result error, state ledger.State) {
		m.inProcess(step, n, func() func() {
			m.each(n, func(i int) error {
				_, err := charges.Do(ctx, strconv.Itoa(first+i), func(_ context.Context, key string) (string, error) { return key, result })
				if errors.Is(err, result) {
					return nil
				}
				return err
			})
			return func() {
				require.Equal(m, n, m.number(db, `SELECT count(*) FROM waybill_ledger WHERE state = $1`, state))
			}
		})
	}
	call("calls", 0, nil, ledger.Succeeded)
	db.Exec(m, `VACUUM ANALYZE waybill_ledger`)
	call("calls in an outage", n, away, ledger.Uncertain)

	answer = nil
	db.Exec(m, `UPDATE waybill_ledger SET settles_at = now() WHERE state = 'Uncertain'`)
	m.inProcess("settle", n, func() func() {
		settled, err := charges.Settle(ctx)
		m.check(err)
		require.Equal(m, n, settled)
		return nil
	})
	m.inProcess("reconcile", 2*n, func() func() {
		// The provider has one more than the ledger.
		found, err := charges.Reconcile(ctx, time.Now().Add(-time.Hour), time.Now(), func(yield func(ledger.Record, error) bool) {
			for i := range 2*n + 1 {
				if key := ledger.Key("charge", strconv.Itoa(i)); !yield(ledger.Record{Key: key, Reference: key}, nil) {
					return
				}
			}
		})
		m.check(err)
		require.Len(m, found, 1)
		return nil
	})
}

func insertRows(m *meter, n int) {
	db := testenv.Postgres(m)
	schema, err := outboxes.Default.Schema()
	m.check(err)
	db.Exec(m, schema)
	m.inProcess("", n, func() func() {
		m.each(n, func(i int) error {
			return pgx.BeginFunc(m.Context(), db.Pool, func(tx pgx.Tx) error {
				_, err := outboxes.Insert(m.Context(), tx, outboxes.Message{Topic: "orders", Key: strconv.Itoa(i), Payload: []byte(`{"total": 1999}`), Headers: map[string]string{"type": "Placed"}})
				return err
			})
		})
		return func() { require.Equal(m, n, m.number(db, `SELECT count(*) FROM outbox`)) }
	})
}

// transform runs until a reader of committed records, in this process too, has all the outputs.
func transform(m *meter, n int) {
	settings := delivery.DefaultSettings()
	settings.Guarantee, settings.Boundary = delivery.ExactlyOnce, delivery.KafkaTransaction
	s := subscribe(m, subscription.Kafka, settings)
	labels := s.Kafka.CreateTopic(m, "labels", 3, nil)
	s.Publish(m, subscription.Numbered("order", n)...)
	c, err := consumer.NewKafkaTransaction(s.Config(), func(_ context.Context, message *consumer.Message) ([]delivery.Message, error) {
		return []delivery.Message{{Topic: labels, Key: message.Key, Payload: message.Payload}}, nil
	})
	m.check(err)
	reader := s.Kafka.Client(m, kgo.ConsumeTopics(labels), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	ctx, cancel := context.WithTimeout(m.Context(), patience)
	defer cancel()
	m.inProcess("", n, func() func() {
		subscription.Run(m, c)
		for seen := map[string]bool{}; len(seen) < n; {
			fetches := reader.PollFetches(ctx)
			m.check(fetches.Err())
			fetches.EachRecord(func(r *kgo.Record) {
				require.False(m, seen[string(r.Key)], "a second output")
				seen[string(r.Key)] = true
			})
		}
		return nil
	})
}
