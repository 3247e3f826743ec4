package inbox_test

import (
	"context"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/pkg/delivery"
	"github.com/waybill-operator/waybill/pkg/inbox"
	"github.com/waybill-operator/waybill/test/testenv"
)

// The table has no unique key, so a second effect shows as a second row.
const effectsTable = `CREATE TABLE effects (n bigint GENERATED ALWAYS AS IDENTITY, payload text NOT NULL)`

// fixture is a schema of its own, which is much cheaper than a database.
type fixture struct {
	t    *testing.T
	pool *pgxpool.Pool
}

func newFixture(t *testing.T, url string, edits ...func(*pgxpool.Config)) fixture {
	config, err := pgxpool.ParseConfig(url)
	require.NoError(t, err)
	schema := pgx.Identifier{testenv.Name(t)}.Sanitize()
	config.ConnConfig.RuntimeParams["search_path"] = schema
	for _, edit := range edits {
		edit(config)
	}
	pool, err := pgxpool.NewWithConfig(t.Context(), config)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	f := fixture{t, pool}
	f.exec(`CREATE SCHEMA ` + schema + `;` + effectsTable)
	return f
}

func setting(name, value string) func(*pgxpool.Config) {
	return func(c *pgxpool.Config) { c.ConnConfig.RuntimeParams[name] = value }
}

func (f fixture) exec(sql string) {
	f.t.Helper()
	_, err := f.pool.Exec(f.t.Context(), sql)
	require.NoError(f.t, err)
}

func (f fixture) column(sql string) []string {
	f.t.Helper()
	rows, _ := f.pool.Query(f.t.Context(), sql)
	values, err := pgx.CollectRows(rows, pgx.RowTo[string])
	require.NoError(f.t, err)
	return values
}

func (f fixture) effects() []string { return f.column(`SELECT payload FROM effects ORDER BY n`) }
func (f fixture) markers() []string { return f.column(`SELECT key FROM waybill_inbox ORDER BY key`) }

func config(edits ...func(*inbox.Config)) inbox.Config {
	c := inbox.Config{Settings: delivery.DefaultSettings(), Logger: slog.New(slog.DiscardHandler)}
	c.Settings.Kafka = &delivery.KafkaSettings{Topic: "orders", Group: "inventory"}
	for _, edit := range edits {
		edit(&c)
	}
	return c
}

func strategy(s delivery.Strategy) func(*inbox.Config) {
	return func(c *inbox.Config) { c.Settings.Deduplication.Strategy = s }
}

func (f fixture) open(edits ...func(*inbox.Config)) *inbox.Inbox {
	f.t.Helper()
	box, err := inbox.Open(f.t.Context(), f.pool, config(edits...))
	require.NoError(f.t, err)
	f.t.Cleanup(box.Close)
	return box
}

func message(id, payload string) *delivery.Received {
	return &delivery.Received{Message: delivery.Message{ID: id, Payload: []byte(payload)}, Attempt: 1}
}

func apply(ctx context.Context, tx pgx.Tx, m *delivery.Received) error {
	_, err := tx.Exec(ctx, `INSERT INTO effects (payload) VALUES ($1)`, string(m.Payload))
	return err
}

// each makes a batch handler that stops at the first failure.
func each(handle inbox.Handler) inbox.BatchHandler {
	return func(ctx context.Context, tx pgx.Tx, messages []*delivery.Received) error {
		for _, m := range messages {
			if err := handle(ctx, tx, m); err != nil {
				return err
			}
		}
		return nil
	}
}

type tracker struct{ extensions, duplicates, rollbacks atomic.Int32 }

func (t *tracker) Extend(time.Duration) error {
	t.extensions.Add(1)
	return nil
}
func (t *tracker) ReportDuplicate(*delivery.Received)       { t.duplicates.Add(1) }
func (t *tracker) ReportRollback(*delivery.Received, error) { t.rollbacks.Add(1) }
