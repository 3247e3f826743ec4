package relay

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/waybill-operator/waybill/internal/pgstore"
)

// A walsender makes a system call for every message, three for a transaction of one row, and uses
// one core. Through SQL the same WAL is read without those calls and by two backends at once, but
// each decodes its whole piece into a temporary file before it gives a row. So that is for a relay
// that is far behind.
const (
	// catchUpLag is the lag from which it pays.
	catchUpLag = 32 << 20
	// A round is the WAL that is read at a time, and so bounds the temporary files.
	minCatchUpRound = 128 << 20
	maxCatchUpRound = 2 << 30
	// aheadSuffix names the temporary copy of the slot that reads a round's second piece.
	aheadSuffix = "_ahead"
)

// catchUpRound grows with the server. Each round reads anew from the slot's restart position, which
// may be 15 seconds of writing back, and a server that writes much is given a large max_wal_size.
func (w walServer) catchUpRound() int64 {
	return min(max(w.maxWALSize/2, minCatchUpRound), maxCatchUpRound)
}

// worthCatchingUp also looks at the restart position, from which every round reads anew: behind a
// long transaction that would cost more than it saves.
func (f *slotFacts) worthCatchingUp(from pglogrepl.LSN, round int64) bool {
	lag := walBetween(from, f.end)
	return lag >= catchUpLag && walBetween(f.restart, f.confirmed) <= 4*min(lag, round)
}

// mayCatchUp reports whether SQL may take over from the stream at a position.
func (w *walSource) mayCatchUp(at pglogrepl.LSN) bool { return !w.streamOnly && at > w.cutShort }

// catchUp reads one round from the feed's safe position towards upTo. It only peeks, so the slot
// stays where it is until the rows are settled.
func (w *walSource) catchUp(ctx context.Context, slot *slotFacts, upTo pglogrepl.LSN) error {
	w.feed.patience = w.patience
	err := w.readRound(ctx, slot, upTo)
	w.feed.patience = 0
	if errors.Is(err, errFeedStalled) {
		// A transaction that is cut short here is read again from its start. The stream must do
		// that, since a slow broker would have every round end at the same row.
		w.Log.Info("the broker takes no rows, so the catch-up is put off")
		w.decoder.inTransaction, w.cutShort = false, w.decoder.begin.CommitLSN
		return nil
	}
	return err
}

func (w *walSource) readRound(ctx context.Context, slot *slotFacts, upTo pglogrepl.LSN) error {
	if err := w.releaseSlot(ctx); err != nil {
		return err
	}
	if err := w.checkpoint(ctx); err != nil {
		return err
	}
	from := w.feed.safePosition()
	upTo = min(upTo, from+pglogrepl.LSN(w.server.catchUpRound()))
	w.Log.Info("catching up through SQL", "from", from.String(), "to", upTo.String())
	// The first piece is the smaller, so that it is sent while the second is still decoded.
	first := &walPiece{slot: w.slot, to: upTo - (upTo-from)*3/5}
	defer first.close()
	if err := w.position(ctx, first, from); err != nil {
		return err
	}

	// Only the slot itself waits for the standbys, not a copy.
	second := &walPiece{slot: w.application + aheadSuffix, to: upTo}
	defer second.close()
	ahead, cancel := context.WithCancel(ctx)
	var decoding sync.WaitGroup
	defer decoding.Wait()
	defer cancel()
	if !slot.WaitsForStandbys && !w.noSpareSlot {
		decoding.Go(func() {
			if err := w.position(ahead, second, first.to); err == nil {
				w.decode(ahead, second)
			} else if ahead.Err() == nil {
				w.Log.Info("no copy of the slot can be had, so one backend decodes", "error", err)
				w.noSpareSlot = true
			}
		})
	}

	w.decode(ctx, first)
	if err := w.sendPiece(ctx, first); err != nil || w.streamOnly {
		return err
	}
	first.close()
	if decoding.Wait(); second.result == nil {
		return nil
	}
	return w.sendPiece(ctx, second)
}

// walPiece is a stretch of WAL that one backend decodes.
type walPiece struct {
	slot   string
	to     pglogrepl.LSN
	conn   *pgconn.PgConn
	result *pgconn.ResultReader
	// unpublished is set by a warning, which comes before any row.
	unpublished bool
}

func (p *walPiece) close() { closeQuietly(p.conn) }

// position connects, and has the piece's slot stand at from. A slot other than the relay's is made
// as a copy of it, and goes with the connection.
func (w *walSource) position(ctx context.Context, p *walPiece, from pglogrepl.LSN) (err error) {
	p.conn, err = w.begin(ctx, w.application, "", func(_ *pgconn.PgConn, notice *pgconn.Notice) {
		p.unpublished = p.unpublished || skipsPublication(notice.Code, notice.File)
	})
	if err != nil {
		return err
	}
	sql := fmt.Sprintf(`SELECT pg_replication_slot_advance(slot_name, '%[1]s') FROM pg_replication_slots
		WHERE slot_name = %[2]s AND confirmed_flush_lsn < '%[1]s'`, from, literal(p.slot))
	if p.slot != w.slot {
		sql = fmt.Sprintf("SELECT pg_copy_logical_replication_slot(%s, %s, true); %s", literal(w.slot), literal(p.slot), sql)
	}
	if err := p.conn.Exec(ctx, sql).Close(); err != nil {
		return fmt.Errorf("advance replication slot %s: %w", p.slot, err)
	}
	return nil
}

func (w *walSource) decode(ctx context.Context, p *walPiece) {
	p.result = p.conn.ExecParams(ctx, `SELECT data FROM pg_logical_slot_peek_binary_changes($1, $2, NULL, 'proto_version', '1', 'publication_names', $3)`,
		[][]byte{[]byte(p.slot), []byte(p.to.String()), []byte(w.publication.sql())}, nil, nil, []int16{pgx.BinaryFormatCode})
}

// sendPiece feeds the piece's rows, or else none of them and sets streamOnly.
func (w *walSource) sendPiece(ctx context.Context, p *walPiece) error {
	started := false
	err := eachRow(p.conn, p.result, func(values [][]byte) error {
		if p.unpublished {
			return errUnpublished
		}
		started = true
		return w.decoder.message(ctx, values[0])
	})
	switch {
	case p.unpublished || errors.Is(decodingError(err), errUnpublished) || !started && lacksResources(err):
		// The stream needs no temporary file, and delivers all that comes before a missing publication.
		w.Log.Info("the server cannot serve a catch-up through SQL, so the relay streams", "error", err)
		w.streamOnly = true
	case err != nil:
		return fmt.Errorf("read replication slot %s through SQL: %w", w.slot, err)
	default:
		w.feed.reach(p.to)
	}
	return nil
}

// lacksResources is true of a full disk, of temp_file_limit and of the like.
func lacksResources(err error) bool { return strings.HasPrefix(pgstore.SQLState(err), "53") }
