package ledger

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/waybill-operator/waybill/internal/pgstore"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

// DefaultTable is the ledger's table unless [Config] names another.
const DefaultTable = "waybill_ledger"

const (
	maxDetail = 1024
	// recordTimeout bounds the write of a result, which outlives the caller's context.
	recordTimeout = 5 * time.Second

	entryColumns = `operation, key, state, calls, reference, detail, updated_at, settles_at - clock_timestamp()`
	// returnEntry ends every write. A lost Started would allow a second call,
	// so no commit may be asynchronous.
	returnEntry = ` RETURNING ` + entryColumns + `, ` + pgstore.DurableCommit
)

var format = pgstore.Format{Kind: "ledger", Version: 1, DDL: `CREATE TABLE %[1]s (
  key        text COLLATE "C" PRIMARY KEY,
  effect     text NOT NULL,
  operation  text NOT NULL,
  state      text NOT NULL CHECK (state IN ('Started', 'Uncertain', 'NotApplied', 'Succeeded', 'Declined', 'Review')),
  calls      integer NOT NULL DEFAULT 1,
  reference  text NOT NULL DEFAULT '',
  detail     text NOT NULL DEFAULT '',
  settles_at timestamptz NOT NULL,
  updated_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX ON %[1]s (effect, updated_at);
CREATE INDEX ON %[1]s (effect, state) WHERE state <> 'Succeeded';
`}

// ErrNoEntry is returned for an operation that the ledger has never seen.
var ErrNoEntry = errors.New("the ledger has no entry for the operation")

// Schema returns the SQL that creates a ledger table, for a migration tool.
func Schema(table string) (string, error) {
	t, err := pgstore.NewTable(table, format)
	if err != nil {
		return "", err
	}
	return t.Schema(), nil
}

func scanEntry(row pgx.CollectableRow) (Entry, error) {
	var e Entry
	targets := []any{&e.Operation, &e.Key, &e.State, &e.Calls, &e.Reference, &e.Detail, &e.UpdatedAt, &e.settlesIn, nil}
	err := row.Scan(targets[:len(row.FieldDescriptions())]...)
	return e, err
}

// query runs one statement to its commit. No input can make the ledger's own
// statements fail, so a failure is the database's and spends no attempt.
func (l *Ledger) query(ctx context.Context, sql string, args ...any) ([]Entry, error) {
	for {
		rows, _ := l.pool.Query(ctx, sql, args...)
		entries, err := pgx.CollectRows(rows, scanEntry)
		if err == nil {
			return entries, nil
		}
		if !pgstore.IsContention(err) {
			return nil, delivery.Unavailable(fmt.Errorf("ledger %s: %w", l.table, err))
		}
	}
}

func (l *Ledger) queryOne(ctx context.Context, sql string, args ...any) (entry Entry, found bool, err error) {
	entries, err := l.query(ctx, sql, args...)
	if len(entries) == 0 {
		return Entry{}, false, err
	}
	return entries[0], true, nil
}

// start takes the right to call the provider, if the operation is new or known
// not to have been applied. Of many that race, one gets it.
func (l *Ledger) start(ctx context.Context, operation string) (entry Entry, started bool, err error) {
	return l.queryOne(ctx, `
		INSERT INTO `+l.table.String()+` AS e (key, effect, operation, state, settles_at)
		VALUES ($1, $2, $3, 'Started', clock_timestamp() + make_interval(secs => $4))
		ON CONFLICT (key) DO UPDATE
		SET state = 'Started', calls = e.calls + 1, settles_at = excluded.settles_at, updated_at = now()
		WHERE e.state = 'NotApplied'`+returnEntry,
		Key(l.config.Effect, operation), l.config.Effect, pgstore.Key(operation), (l.config.Timeout + l.config.Grace).Seconds())
}

func (l *Ledger) get(ctx context.Context, key string) (Entry, error) {
	entry, found, err := l.queryOne(ctx, `SELECT `+entryColumns+` FROM `+l.table.String()+` WHERE key = $1`, key)
	if err == nil && !found {
		err = ErrNoEntry
	}
	return entry, err
}

// record stores what was learnt of a call and returns the entry as it now
// stands. A success is true whenever it is learnt. Anything else holds only for
// the call it is about, and only while that call is in doubt.
func (l *Ledger) record(ctx context.Context, about Entry, state State, reference, detail string) (Entry, error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), recordTimeout)
	defer cancel()
	// The CASE keeps the planner off the index of unsettled entries. That is empty in calm times, so
	// it looks cheaper than the key, and each call of an outage would walk all the others.
	entry, changed, err := l.queryOne(ctx, `
		UPDATE `+l.table.String()+` SET state = $3, reference = $4, detail = $5, updated_at = now()
		WHERE key = $1 AND CASE WHEN state <> 'Succeeded'
		  THEN $3 = 'Succeeded' OR calls = $2 AND state IN ('Started', 'Uncertain') END`+returnEntry,
		about.Key, about.Calls, string(state), storable(reference), storable(detail[:min(len(detail), maxDetail)]))
	if err != nil || changed {
		return entry, err
	}
	return l.get(ctx, about.Key)
}

// storable replaces what a text column cannot hold.
func storable(text string) string {
	return strings.ReplaceAll(strings.ToValidUTF8(text, "\uFFFD"), "\x00", "\uFFFD")
}
