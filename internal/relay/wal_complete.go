package relay

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/waybill-operator/waybill/internal/source"
)

// sentRows lists rows that are to be deleted or marked, with the transactions that wrote them.
type sentRows struct {
	ids          []string
	orders, xids []int64
}

func (r *sentRows) add(row *decodedRow) {
	r.ids = append(r.ids, row.ID)
	if order, err := strconv.ParseInt(string(row.order), 10, 64); err == nil {
		r.orders = append(r.orders, order)
	}
	if n := len(r.xids); row.xid != 0 && (n == 0 || r.xids[n-1] != int64(row.xid)) {
		r.xids = append(r.xids, int64(row.xid))
	}
}

// visibleSQL is the condition that a snapshot sees the transaction whose 32-bit id is the bigint
// xid. The id is widened to the 64-bit one that is nearest to the snapshot.
func visibleSQL(xid, snapshot string) string {
	near := "pg_snapshot_xmax(" + snapshot + ")::text::bigint"
	return fmt.Sprintf("pg_visible_in_snapshot(greatest(%[2]s + ((%[1]s - %[2]s + 2147483648) & 4294967295) - 2147483648, 0)::text::xid8, %[3]s)", xid, near, snapshot)
}

// complete deletes or marks rows. A commit reaches the slot before other sessions can see it, long
// before if it waits for a standby, so a statement that came too early is repeated.
func (r *sentRows) complete(ctx context.Context, s *Session) error {
	t := s.Table
	idType := t.ID.Type
	if t.ID.OID == pgtype.BPCharOID {
		idType = "bpchar" // character would mean a length of one
	}
	// An id that is NULL comes as empty text. IS TRUE keeps the pairs a hashed filter, where a join could turn quadratic.
	listed, args := fmt.Sprintf("t.%s = ANY (array_remove($2, '')::%s[])", t.ID.SQL(), idType), []any{r.xids, r.ids}
	if len(r.orders) == len(r.ids) {
		listed = fmt.Sprintf(`t.%[1]s = ANY ($3) AND ((t.%[1]s::int8, %[2]s) IN (
			SELECT place, coalesce(NULLIF(id, '')::%[3]s::text, '') FROM unnest($3, $2) u (place, id))) IS TRUE`, t.Order.SQL(), t.idSQL(), idType)
		args = append(args, r.orders)
	}
	var early bool
	statement := query{
		sql: `WITH done AS (` + t.completeSQL(listed+" AND "+s.Fence) + `), now AS MATERIALIZED (SELECT pg_current_snapshot() AS snapshot)
			SELECT EXISTS (SELECT FROM now, unnest($1) xid WHERE NOT ` + visibleSQL("xid", "snapshot") + `)`,
		args: args,
		each: func(values [][]byte) error { early = boolOf(values[0]); return nil },
	}
	for wait := time.Millisecond; ; wait = min(2*wait, time.Second) {
		if _, err := s.run(ctx, statement); err != nil || !early {
			return err
		}
		if !source.Sleep(ctx, wait) {
			return context.Cause(ctx)
		}
	}
}
