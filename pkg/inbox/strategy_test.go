package inbox_test

import (
	"errors"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/pkg/delivery"
	"github.com/waybill-operator/waybill/pkg/inbox"
	"github.com/waybill-operator/waybill/test/testenv"
)

func payloadIsVersion(c *inbox.Config) {
	c.Settings.Deduplication.Strategy = delivery.VersionCheck
	c.Version = func(m *delivery.Received) (int64, error) { return strconv.ParseInt(string(m.Payload), 10, 64) }
}

func keyed(key, payload string) *delivery.Received {
	m := message(strconv.Itoa(rand.Int()), payload)
	m.Key = []byte(key)
	return m
}

func TestStrategies(t *testing.T) {
	t.Parallel()
	url := testenv.Postgres(t).URL

	t.Run("an operation id outranks the message id", func(t *testing.T) {
		f := newFixture(t, url)
		handle := f.open(func(c *inbox.Config) { c.Settings.Deduplication.KeyHeader = "operation" }).Handler(apply)
		for _, id := range []string{"a", "b"} {
			m := message(id, id)
			m.Headers = delivery.Headers{{Key: "operation", Value: []byte("refund-7")}}
			require.NoError(t, handle(t.Context(), m))
		}
		err := handle(t.Context(), message("c", "c"))
		require.ErrorContains(t, err, `no header "operation"`)
		assert.True(t, delivery.IsPermanent(err))
		assert.Equal(t, []string{"a"}, f.effects())
	})

	t.Run("a business key comes from the payload", func(t *testing.T) {
		f := newFixture(t, url)
		results := f.open(strategy(delivery.BusinessKey), func(c *inbox.Config) {
			c.Key = func(m *delivery.Received) (string, error) { return string(m.Payload[1:]), nil }
		}).BatchHandler(each(apply))(t.Context(), []*delivery.Received{
			message("1", "aX"), message("2", "bX"), message("3", "c"), {Attempt: 1}, message("5", "eY"),
		})
		require.NoError(t, errors.Join(results[0], results[1], results[4]))
		assert.True(t, delivery.IsPermanent(results[2]), "an empty key")
		assert.True(t, delivery.IsPermanent(results[3]), "a panic")
		assert.Equal(t, []string{"aX", "eY"}, f.effects())
	})

	t.Run("a version check drops the old and the repeated", func(t *testing.T) {
		f := newFixture(t, url)
		box := f.open(payloadIsVersion)
		require.NoError(t, box.Handler(apply)(t.Context(), keyed("a", "2")))
		results := box.BatchHandler(each(apply))(t.Context(), []*delivery.Received{
			keyed("b", "0"), keyed("a", "1"), keyed("a", "2"), keyed("a", "4"), keyed("a", "3"), keyed("b", "1"), keyed("", "9"), keyed("a", "x"),
		})
		require.NoError(t, errors.Join(results[:6]...))
		assert.True(t, delivery.IsPermanent(results[6]) && delivery.IsPermanent(results[7]))
		assert.Equal(t, []string{"2", "0", "4", "1"}, f.effects())
	})

	t.Run("racing versions only ever rise", func(t *testing.T) {
		f := newFixture(t, url)
		handle := f.open(payloadIsVersion).Handler(apply)
		var wg sync.WaitGroup
		for range 4 {
			wg.Go(func() {
				for version := 100; version < 150; version++ {
					assert.NoError(t, handle(t.Context(), keyed("a", strconv.Itoa(version))))
				}
			})
		}
		wg.Wait()
		effects := f.effects()
		assert.True(t, slices.IsSorted(effects))
		assert.Len(t, effects, 50)
	})

	t.Run("an idempotent handler needs no table", func(t *testing.T) {
		f := newFixture(t, url)
		box := f.open(strategy(delivery.Idempotent))
		for range 2 {
			require.NoError(t, box.Handler(apply)(t.Context(), message("a", "x")))
		}
		assert.Len(t, f.effects(), 2)
		assert.Equal(t, []string{"effects"}, f.column(`SELECT tablename::text FROM pg_tables WHERE schemaname = current_schema()`))
	})
}

func TestOpen(t *testing.T) {
	t.Parallel()
	url := testenv.Postgres(t).URL
	markerTable, err := inbox.Schema(delivery.ProcessedMessages, inbox.DefaultTable)
	require.NoError(t, err)

	for name, c := range map[string]struct {
		sql  string
		edit func(*inbox.Config)
		want string
	}{
		"a newer table":        {sql: markerTable + `COMMENT ON TABLE waybill_inbox IS 'waybill inbox, version 2'`, want: "upgrade Waybill"},
		"someone else's table": {sql: `CREATE TABLE waybill_inbox (id int)`, want: "not marked as a Waybill inbox table"},
		"an unlogged table":    {sql: markerTable + `ALTER TABLE waybill_inbox SET UNLOGGED`, want: "SET LOGGED"},
		"a missing schema":     {edit: func(c *inbox.Config) { c.Table = "nowhere.inbox" }, want: `CREATE TABLE "nowhere"."inbox"`},
		"a bad name":           {edit: func(c *inbox.Config) { c.Table = "a.b.c" }, want: "schema.table"},
		"no consumer":          {edit: func(c *inbox.Config) { c.Settings.Kafka = nil }, want: "set Config.Consumer"},
		"a cache":              {edit: strategy(delivery.TTLCache), want: "use package ttlcache"},
		"no business key":      {edit: strategy(delivery.BusinessKey), want: "set Config.Key"},
		"no version":           {edit: strategy(delivery.VersionCheck), want: "set Config.Version"},
	} {
		t.Run("refuses "+name, func(t *testing.T) {
			f, settings := newFixture(t, url), config()
			f.exec(c.sql)
			if c.edit != nil {
				c.edit(&settings)
			}
			_, err := inbox.Open(t.Context(), f.pool, settings)
			require.ErrorContains(t, err, c.want)
		})
	}

	t.Run("replicas that start together make one table, whatever its name", func(t *testing.T) {
		f := newFixture(t, url, func(c *pgxpool.Config) { c.MaxConns = 6 })
		for _, table := range []string{"first", `In"box %s; $1 '`, "third"} {
			var wg sync.WaitGroup
			for range 6 {
				wg.Go(func() {
					box, err := inbox.Open(t.Context(), f.pool, config(func(c *inbox.Config) { c.Table = table }))
					if assert.NoError(t, err) {
						defer box.Close()
						_, err := box.Prune(t.Context())
						assert.NoError(t, errors.Join(err, box.Handler(apply)(t.Context(), message("a", "x"))))
					}
				})
			}
			wg.Wait()
		}
		assert.Len(t, f.effects(), 3)
	})
}

func TestPruning(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testenv.Postgres(t).URL)
	retention := func(consumer string, d time.Duration) *inbox.Inbox {
		return f.open(func(c *inbox.Config) { c.Consumer, c.Settings.Deduplication.Retention = consumer, d })
	}
	month, forever := retention("month", 30*delivery.Day), retention("forever", delivery.Forever)
	f.exec(`INSERT INTO waybill_inbox SELECT 'month', n::text, now() - interval '31 days' FROM generate_series(1, 5500) n;
		INSERT INTO waybill_inbox VALUES ('month', 'recent', now() - interval '29 days'), ('forever', '1', '1700-01-01'), ('short', 'old', '2000-01-01')`)

	deleted, err := month.Prune(t.Context())
	require.NoError(t, err)
	assert.EqualValues(t, 5500, deleted)
	deleted, err = forever.Prune(t.Context())
	require.NoError(t, err)
	assert.Zero(t, deleted)
	assert.Equal(t, []string{"1", "old", "recent"}, f.markers())

	retention("short", time.Second)
	testenv.WaitFor(t, "an open inbox to prune by itself", func() bool { return slices.Equal([]string{"1", "recent"}, f.markers()) })
}

func TestAConsumerThatIsNewInATableReadsOnlyTheMarkersItNeeds(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testenv.Postgres(t).URL, func(c *pgxpool.Config) { c.MaxConns = 1 })
	box := f.open(func(c *inbox.Config) { c.Consumer = "new" })
	f.exec(`ALTER TABLE waybill_inbox SET (autovacuum_enabled = off);
		INSERT INTO waybill_inbox SELECT 'old', gen_random_uuid() FROM generate_series(1, 20000);
		ANALYZE waybill_inbox;
		INSERT INTO waybill_inbox SELECT 'new', gen_random_uuid() FROM generate_series(1, 2000);
		INSERT INTO waybill_inbox VALUES ('new', 'repeat', now()), ('new', 'expired', '2000-01-01')`)

	require.NoError(t, box.Handler(apply)(t.Context(), message("repeat", "again")))
	deleted, err := box.Prune(t.Context())
	require.NoError(t, err)
	assert.EqualValues(t, 1, deleted)
	f.pool.Reset()
	assert.Less(t, testenv.RowsRead(t, f.pool, "waybill_inbox"), 100)
}
