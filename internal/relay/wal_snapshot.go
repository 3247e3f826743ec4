package relay

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgtype"
	"golang.org/x/sync/errgroup"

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
// because it alone has the rows that were inserted and deleted since. The old rows go first: those
// that the anchor saw, and those that were updated since, which are known by having no insert in
// the slot. Then comes the slot in commit order. The rest of the table is sent last, though it
// has just come from the slot, since an id need not be unique and an old row may hide there.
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
	old, err := w.oldRowsSQL(ctx)
	if err != nil {
		return err
	}
	if err := w.sendTable(ctx, old); err != nil {
		return err
	}
	if err := w.followToNow(ctx); err != nil {
		return err
	}
	return w.sendTable(ctx, "NOT "+old)
}

// oldRowsSQL is the condition that row t was inserted before the anchor.
func (w *walSource) oldRowsSQL(ctx context.Context) (string, error) {
	untouched := visibleSQL("t.xmin::text::bigint", literal(w.state.AnchorSnapshot)+"::pg_snapshot")
	var mayList bool
	if err := w.DB.QueryRow(ctx, `SELECT has_database_privilege(current_database(), 'TEMPORARY')`).Scan(&mayList); err != nil {
		return "", err
	}
	if !mayList {
		w.Log.Warn("the relay's role lacks TEMPORARY on the database, so old rows that were updated since the slot was made are sent after newer ones")
		return untouched, nil
	}
	if err := w.listInserts(ctx); err != nil {
		return "", fmt.Errorf("list the inserts in replication slot %s: %w", w.slot, err)
	}
	return fmt.Sprintf("(%s OR NOT EXISTS (SELECT FROM %s new WHERE new.id = %s))", untouched, insertsTable, idHashSQL(w.Table.idSQL())), nil
}

// insertsTable lasts as long as the snapshot's connection. It is on the server so that the relay's memory stays flat.
const insertsTable = "pg_temp.waybill_inserts"

// idHashSQL ignores the padding of a character column, which the slot has and a cast drops.
func idHashSQL(id string) string { return `hashtextextended(rtrim(` + id + `) COLLATE "C", 0)` }

// listInserts fills insertsTable with the ids that the slot has after the anchor, as far as the
// snapshot can see. It reads through a source of its own, which sends nothing and moves no slot.
func (w *walSource) listInserts(ctx context.Context) error {
	if err := w.snapshot.Exec(ctx, "CREATE TEMPORARY TABLE "+insertsTable+" (id bigint PRIMARY KEY)").Close(); err != nil {
		return err
	}
	now, err := w.flushedPosition(ctx)
	if err != nil {
		return err
	}
	scout := &walSource{
		Session: w.Session, server: w.server, slot: w.slot, publication: w.publication, application: w.application, state: &walState{},
		feed: newWALFeed(max(w.feed.safePosition(), w.state.AnchorLSN)), recorded: w.state.Position, streamOnly: true,
	}
	if scout.decoder, err = newWALDecoder(ctx, w.Session, scout.feed, 0); err != nil {
		return err
	}
	w.closeReplication()
	defer scout.closeReplication()
	group, ctx := errgroup.WithContext(ctx)
	reading, finish := context.WithCancel(ctx)
	defer finish()
	group.Go(func() error {
		defer finish()
		// Where the publication was missing, the reading that counts will say so.
		if err := scout.readStream(ctx, now); err != nil && !errors.Is(err, errUnpublished) {
			return err
		}
		return scout.feed.drain(ctx)
	})
	group.Go(func() error {
		for {
			batch, err := scout.feed.take(reading)
			if err != nil {
				return nil // the reader is done, and has the last word
			}
			if err := w.noteInserts(ctx, batch.Rows); err != nil {
				return err
			}
			batch.Recycle()
			scout.feed.settle(1)
		}
	})
	return group.Wait()
}

func (w *walSource) noteInserts(ctx context.Context, rows []Row) error {
	ids := make([]string, len(rows))
	for i := range rows {
		ids[i] = rows[i].ID
	}
	params, oids, err := encodeArgs(pgtype.NewMap(), []any{ids})
	if err != nil {
		return err
	}
	sql := "INSERT INTO " + insertsTable + " SELECT " + idHashSQL("id") + " FROM unnest($1) id ON CONFLICT DO NOTHING"
	_, err = w.snapshot.ExecParams(ctx, sql, params, oids, []int16{pgtype.BinaryFormatCode}, nil).Close()
	return err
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
