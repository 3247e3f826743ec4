package relay

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/waybill-operator/waybill/internal/relay/pgoutput"
)

// sendSnapshot sends the rows that were in the table before the slot had them all. The phase
// changes only when all are settled, so a crash repeats the snapshot and loses none of it.
func (w *walSource) sendSnapshot(ctx context.Context) error {
	w.Log.Info("sending the rows that are in the table", "table", w.Table.SQL())
	var err error
	if w.snapshot != nil {
		err = w.sendTable(ctx, "true")
	} else {
		err = w.sendSnapshotLater(ctx)
	}
	if err != nil {
		return err
	}
	return w.setPhase(ctx, phaseStream)
}

// sendSnapshotLater does without the transaction that had the anchor's snapshot. The slot stays,
// because it alone has the rows that were inserted and deleted since. Rows that the anchor saw go
// first, and then the slot in commit order. The rest of the table comes last: it has nearly all
// just been sent from the slot, but an old row that was updated since is there too, and nowhere else.
func (w *walSource) sendSnapshotLater(ctx context.Context) error {
	if w.state.FormerOID != 0 {
		// What the slot has of a replaced table is older than any row of the new one.
		if err := w.follow(ctx, w.state.AnchorLSN); err != nil {
			return err
		}
	}
	if err := w.beginSnapshot(ctx, ""); err != nil {
		return err
	}
	old := visibleSQL("xmin::text::bigint", literal(w.state.AnchorSnapshot)+"::pg_snapshot")
	if err := w.sendTable(ctx, old); err != nil {
		return err
	}
	if err := w.followToNow(ctx); err != nil {
		return err
	}
	return w.sendTable(ctx, "NOT "+old)
}

// sendTable sends the unsent rows that meet a condition, and waits until they are settled.
func (w *walSource) sendTable(ctx context.Context, condition string) error {
	t := w.Table
	names := make([]string, len(w.decoder.columns))
	for i, column := range w.decoder.columns {
		names[i] = column.SQL()
	}
	// A table does not keep commit order. The order in which transactions began to write is the nearest thing.
	order := "age(xmin) DESC, cmin::text::bigint, ctid"
	switch {
	case t.Order != nil:
		order = t.Order.SQL()
	case t.CreatedAt != nil:
		order = t.CreatedAt.SQL() + ", " + order
	}
	w.decoder.begin = pgoutput.Begin{CommittedAt: time.Now()}
	sql := fmt.Sprintf("SELECT %s FROM %s t WHERE %s AND %s ORDER BY %s", strings.Join(names, ", "), t.SQL(), t.pendingSQL(), condition, order)
	values := make([][]byte, len(names))
	err := eachRow(w.snapshot, w.snapshot.ExecParams(ctx, sql, nil, nil, nil, nil), func(raw [][]byte) error {
		copy(values, raw)
		return w.decoder.row(ctx, values)
	})
	if err != nil {
		return fmt.Errorf("read the rows of %s: %w", t.SQL(), err)
	}
	return w.feed.drain(ctx)
}
