package relay

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// A walsender makes a system call for every message, three for a transaction of one row. The same
// slot read through SQL gives rows two to three times as fast, but only after the server has
// decoded the whole chunk into a temporary file. So that is for a relay that is far behind.
const (
	// catchUpLag is the lag from which it pays.
	catchUpLag = 32 << 20
	// catchUpChunk is the WAL that is read in one call, and so bounds the temporary file.
	catchUpChunk = 256 << 20
)

// worthCatchingUp also looks at the restart position, from which every call decodes anew: behind a
// long transaction that would cost more than it saves.
func (f *slotFacts) worthCatchingUp(from pglogrepl.LSN) bool {
	lag := walBetween(from, f.end)
	return lag >= catchUpLag && walBetween(f.restart, f.confirmed) <= 4*min(lag, catchUpChunk)
}

// catchUp reads the slot from the feed's safe position up to a later one. It only peeks, so the slot
// stays where it is until the rows are settled.
func (w *walSource) catchUp(ctx context.Context, upTo pglogrepl.LSN) error {
	if err := w.releaseSlot(ctx); err != nil {
		return err
	}
	if err := w.checkpoint(ctx); err != nil {
		return err
	}
	var unpublished, started bool
	conn, err := w.begin(ctx, w.application, "", func(_ *pgconn.PgConn, notice *pgconn.Notice) {
		unpublished = unpublished || skipsPublication(notice.Code, notice.File)
	})
	if err != nil {
		return err
	}
	defer closeQuietly(conn)
	from := w.feed.safePosition()
	w.Log.Info("catching up through SQL", "from", from, "to", upTo)
	slot, position := literal(w.slot), literal(from.String())
	if err := conn.Exec(ctx, `SELECT pg_replication_slot_advance(slot_name, `+position+`) FROM pg_replication_slots
		WHERE slot_name = `+slot+` AND confirmed_flush_lsn < `+position).Close(); err != nil {
		return fmt.Errorf("advance replication slot %s: %w", w.slot, err)
	}

	result := conn.ExecParams(ctx, `SELECT data FROM pg_logical_slot_peek_binary_changes($1, $2, NULL, 'proto_version', '1', 'publication_names', $3)`,
		[][]byte{[]byte(w.slot), []byte(upTo.String()), []byte(w.publication.sql())}, nil, nil, []int16{pgx.BinaryFormatCode})
	err = eachRow(conn, result, func(values [][]byte) error {
		if unpublished { // every warning comes before the first row
			return errUnpublished
		}
		started = true
		return w.decoder.message(ctx, values[0])
	})
	switch {
	case unpublished || errors.Is(decodingError(err), errUnpublished) || !started && lacksResources(err):
		// The stream needs no temporary file, and delivers all that comes before a missing publication.
		w.Log.Info("the server cannot serve a catch-up through SQL, so the relay streams", "error", err)
		w.streamOnly = true
	case err != nil:
		return fmt.Errorf("read replication slot %s through SQL: %w", w.slot, err)
	default:
		w.feed.reach(upTo)
	}
	return nil
}

// lacksResources is true of a full disk, of temp_file_limit and of the like.
func lacksResources(err error) bool {
	var failure *pgconn.PgError
	return errors.As(err, &failure) && strings.HasPrefix(failure.Code, "53")
}
