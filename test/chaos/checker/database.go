package checker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// Schema holds the tables that the checker reads. A writer adds to committed in the transaction
// that fills its outbox. Nothing in effects is unique, so that a repeat leaves a row.
const Schema = `
CREATE TABLE committed (route text COLLATE "C", first int, size int NOT NULL, PRIMARY KEY (route, first));
CREATE TABLE effects (seq bigint GENERATED ALWAYS AS IDENTITY, route text COLLATE "C" NOT NULL, n int NOT NULL, key text NOT NULL);
CREATE INDEX ON effects (route, n);`

// ReadDatabase starts a route's evidence from its committed messages and their effects.
func ReadDatabase(ctx context.Context, db *pgxpool.Pool, route Route) (*Evidence, error) {
	var committed, end int
	err := db.QueryRow(ctx, `SELECT coalesce(sum(size), 0), coalesce(max(first + size), 0) FROM committed WHERE route = $1`, route.Name).Scan(&committed, &end)
	if err != nil {
		return nil, err
	}
	if committed != end {
		return nil, fmt.Errorf("route %s has %d of its first %d commits: PostgreSQL itself lost the others", route.Name, committed, end)
	}
	evidence := NewEvidence(route, committed)
	var n int
	var key string
	rows, _ := db.Query(ctx, `SELECT n, key FROM effects WHERE route = $1 ORDER BY seq`, route.Name)
	_, err = pgx.ForEachRow(rows, []any{&n, &key}, func() error {
		evidence.Effect(n, key)
		return nil
	})
	return evidence, err
}

// ReadFailures adds the failed attempts in a handlers' log, which has a line for each: the message's
// number, the attempt's, and the time in Unix milliseconds.
func (e *Evidence) ReadFailures(path string) error {
	log, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	for {
		var n, attempt int
		var at int64
		if _, err := fmt.Fscanln(log, &n, &attempt, &at); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("read %s: %w", path, err)
		}
		e.Failure(n, Attempt{Number: attempt, At: time.UnixMilli(at)})
	}
}
