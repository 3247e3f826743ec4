package relay

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/waybill-operator/waybill/internal/source"
)

// pendingSQL is the condition that row t has not been completed.
func (t *Table) pendingSQL() string {
	switch {
	case t.Mark == nil:
		return "true"
	case t.Mark.OID != pgtype.BoolOID:
		return "t." + t.Mark.SQL() + " IS NULL"
	case t.Mark.NotNull:
		return "NOT t." + t.Mark.SQL()
	default:
		return "t." + t.Mark.SQL() + " IS NOT TRUE"
	}
}

// completeSQL deletes or marks the pending rows t that meet the condition.
func (t *Table) completeSQL(condition string) string {
	if t.Mark == nil {
		return fmt.Sprintf("DELETE FROM %s t WHERE %s", t.SQL(), condition)
	}
	value := "now()"
	if t.Mark.OID == pgtype.BoolOID {
		value = "true"
	}
	return fmt.Sprintf("UPDATE %s t SET %s = %s WHERE %s AND %s", t.SQL(), t.Mark.SQL(), value, t.pendingSQL(), condition)
}

// idSQL is the id of row t as Row has it.
func (t *Table) idSQL() string { return "coalesce(t." + t.ID.SQL() + "::text, '')" }

// cleanUp deletes marked rows that are old enough, until ctx ends.
func (s *Session) cleanUp(ctx context.Context) error {
	t, after := s.Table, time.Duration(s.Table.completion.CleanupAfter)
	if after == 0 {
		return nil
	}
	const chunk = 10_000
	since := t.Mark
	if t.Mark.OID == pgtype.BoolOID {
		since = t.CreatedAt
	}
	// The condition is repeated because partitions share ctids.
	due := fmt.Sprintf("NOT (%s) AND t.%s < now() - make_interval(secs => $1)", t.pendingSQL(), since.SQL())
	sql := fmt.Sprintf("DELETE FROM %[1]s t WHERE t.ctid = ANY (ARRAY(SELECT t.ctid FROM %[1]s t WHERE %[2]s LIMIT %[3]d)) AND %[2]s", t.SQL(), due, chunk)
	for {
		began := time.Now()
		bounded, cancel := context.WithTimeout(ctx, queryTimeout)
		tag, err := s.DB.Exec(bounded, sql, after.Seconds())
		cancel()
		pause := time.Since(began)
		if err != nil && ctx.Err() == nil {
			// Old rows that stay are no reason to stop sending new ones.
			s.Log.Warn("clean-up failed", "error", err)
		}
		if tag.RowsAffected() < chunk {
			pause = max(min(after, time.Minute), 20*pause)
		}
		if !source.Sleep(ctx, pause) {
			return nil
		}
	}
}
