package example

import (
	"context"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/waybill-operator/waybill/test/testenv"
)

// Check panics if err is not nil.
func Check(err error) {
	if err != nil {
		panic(err)
	}
}

// Must returns value, or panics if err is not nil.
func Must[T any](value T, err error) T {
	Check(err)
	return value
}

// Database makes a database on the shared server, and runs the statements in it.
func Database(statements ...string) (pool *pgxpool.Pool, drop func()) {
	t := Begin("example")
	db := testenv.Postgres(t)
	for _, sql := range statements {
		db.Exec(t, sql)
	}
	return db.Pool, t.End
}

// Value returns the one value that a query selects.
func Value(pool *pgxpool.Pool, sql string) (value any) {
	Check(pool.QueryRow(context.Background(), sql).Scan(&value))
	return value
}
