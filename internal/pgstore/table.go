// Package pgstore holds what the inbox and the ledger both need from
// PostgreSQL: versioned tables, keys that fit an index, durable commits, and
// telling an outage from a failed statement.
package pgstore

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// maxIdentifier is the length past which PostgreSQL silently cuts a name short.
const maxIdentifier = 63

// Format is one version of a table's layout. The table's comment records it.
type Format struct {
	// Kind names the format in the comment, such as "inbox".
	Kind    string
	Version int
	// DDL creates the table and its indexes; %[1]s stands for its name.
	DDL string
}

// Table is a table of a known format.
type Table struct {
	quoted string
	format Format
}

// NewTable reads "table" or "schema.table". Each part is taken as written,
// case included.
func NewTable(name string, format Format) (Table, error) {
	parts := strings.Split(name, ".")
	for _, part := range parts {
		if len(parts) > 2 || part == "" || len(part) > maxIdentifier || strings.ContainsRune(part, 0) {
			return Table{}, fmt.Errorf("table name %q is not valid: write table or schema.table, each part of 1 to %d bytes", name, maxIdentifier)
		}
	}
	return Table{quoted: pgx.Identifier(parts).Sanitize(), format: format}, nil
}

// String returns the name, quoted for SQL.
func (t Table) String() string { return t.quoted }

// Schema returns the statements that create the table.
func (t Table) Schema() string {
	return fmt.Sprintf(t.format.DDL, t.quoted) + t.comment() + "\n"
}

func (t Table) markPrefix() string { return "waybill " + t.format.Kind + ", version " }

func (t Table) comment() string {
	return fmt.Sprintf("COMMENT ON TABLE %s IS '%s%d';", t.quoted, t.markPrefix(), t.format.Version)
}

// Ensure creates the table if it is missing, and refuses one that is of
// another format or would not survive a crash. Many processes may call it at
// once.
func (t Table) Ensure(ctx context.Context, pool *pgxpool.Pool) error {
	// Read committed, so that the look after the lock sees a table made meanwhile.
	return pgx.BeginTxFunc(ctx, pool, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, func(tx pgx.Tx) error {
		// One lock for all names: "t" and "public.t" may be the same table.
		if _, err := tx.Exec(ctx, `SELECT pg_advisory_xact_lock(hashtext('waybill create table'))`); err != nil {
			return fmt.Errorf("look for table %s: %w", t, err)
		}
		// Reading pg_class first also refreshes the cache that to_regclass uses.
		var comment string
		var logged bool
		err := tx.QueryRow(ctx, `
			SELECT coalesce(obj_description(oid, 'pg_class'), ''), relpersistence = 'p'
			FROM pg_class WHERE oid = to_regclass($1)`, t.quoted).Scan(&comment, &logged)
		switch {
		case errors.Is(err, pgx.ErrNoRows):
			if _, err := tx.Exec(ctx, t.Schema()); err != nil {
				return fmt.Errorf("table %s is missing and could not be created: %w; have its owner run:\n%s", t, err, t.Schema())
			}
			return nil
		case err != nil:
			return fmt.Errorf("look for table %s: %w", t, err)
		case !logged:
			return fmt.Errorf("table %[1]s is unlogged, so a crash would empty it: run ALTER TABLE %[1]s SET LOGGED", t)
		}
		return t.checkComment(comment)
	})
}

func (t Table) checkComment(comment string) error {
	number, marked := strings.CutPrefix(comment, t.markPrefix())
	version, err := strconv.Atoi(number)
	if !marked || err != nil || version < 1 {
		return fmt.Errorf("table %s is not marked as a Waybill %s table: choose another name or, if it has that layout, run %s",
			t, t.format.Kind, t.comment())
	}
	if version > t.format.Version {
		return fmt.Errorf("table %s has format version %d and this program knows only version %d: upgrade Waybill",
			t, version, t.format.Version)
	}
	return nil
}
