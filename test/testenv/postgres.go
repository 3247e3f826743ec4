package testenv

import (
	"context"
	"net/url"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/hack/sandbox"
)

// Database is an empty database that belongs to one test.
type Database struct {
	// Name needs no quoting, and is a valid name for a replication slot too.
	Name string
	// URL and Pool are the superuser's.
	URL  string
	Pool *pgxpool.Pool
}

// Postgres makes a database on the shared server.
func Postgres(t testing.TB) *Database {
	t.Helper()
	server := Endpoints(t).PostgresURL
	db := createDatabase(t, server)
	tidy(t, "database "+db.Name, func(ctx context.Context) error { return dropDatabase(ctx, server, db.Name) })
	db.connect(t)
	return db
}

// DatabaseOn makes a database on a private server, where it stays until that server ends.
func DatabaseOn(t testing.TB, serverURL string) *Database {
	t.Helper()
	db := createDatabase(t, serverURL)
	db.connect(t)
	return db
}

// Exec runs SQL: several statements, or one with arguments.
func (d *Database) Exec(t testing.TB, sql string, args ...any) {
	t.Helper()
	_, err := d.Pool.Exec(context.Background(), sql, args...)
	require.NoError(t, err)
}

func createDatabase(t testing.TB, serverURL string) *Database {
	t.Helper()
	name := strings.ReplaceAll(Name(t), "-", "_")
	admin := must(pgx.Connect(t.Context(), serverURL))(t)
	defer func() { _ = admin.Close(t.Context()) }()
	must(admin.Exec(t.Context(), "CREATE DATABASE "+name+" TEMPLATE template0"))(t)
	address := must(url.Parse(serverURL))(t)
	address.Path = "/" + name
	return &Database{Name: name, URL: address.String()}
}

func (d *Database) connect(t testing.TB) {
	t.Helper()
	config := must(pgxpool.ParseConfig(d.URL))(t)
	config.MaxConns = 16
	d.Pool = must(pgxpool.NewWithConfig(context.Background(), config))(t)
	// Close waits for connections, which a failed test may never release.
	tidy(t, "the pool of "+d.Name, func(ctx context.Context) error {
		closed := make(chan struct{})
		go func() { d.Pool.Close(); close(closed) }()
		select {
		case <-closed:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	})
}

// dropDatabase drops the database's replication slots with it, once their readers are gone.
func dropDatabase(ctx context.Context, serverURL, name string) error {
	admin, err := pgx.Connect(ctx, serverURL)
	if err != nil {
		return err
	}
	defer func() { _ = admin.Close(ctx) }()
	return sandbox.Await(ctx, func(context.Context) error {
		if _, err := admin.Exec(ctx, "SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots WHERE database = $1", name); err != nil {
			return err
		}
		_, err := admin.Exec(ctx, "DROP DATABASE IF EXISTS "+name+" WITH (FORCE)")
		return err
	})
}

// RowsRead returns how many rows statements have read from a table, once its statistics show a delete or
// an update. A connection reports them at the latest when it closes.
func RowsRead(t testing.TB, pool *pgxpool.Pool, table string) (rows int) {
	t.Helper()
	WaitFor(t, "the statistics of "+table, func() (changed bool) {
		require.NoError(t, pool.QueryRow(t.Context(), `SELECT n_tup_upd + n_tup_del > 0, seq_tup_read + idx_tup_fetch
			FROM pg_stat_user_tables WHERE relid = $1::regclass`, table).Scan(&changed, &rows))
		return changed
	})
	return rows
}
