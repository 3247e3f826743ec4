package relay

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/waybill-operator/waybill/internal/relay/pgoutput"
	"github.com/waybill-operator/waybill/internal/source"
)

// statusInterval keeps the stream alive under any likely wal_sender_timeout, also while the broker is blocked.
const statusInterval = 500 * time.Millisecond

// errUnpublished says that decoding met WAL from a time when the publication did not exist.
var errUnpublished = errors.New("the publication did not exist at this point of the WAL")

// skipsPublication recognises the warning with which PostgreSQL 18 goes on where earlier versions fail.
func skipsPublication(code, file string) bool { return code == "55000" && file == "pgoutput.c" }

// decodingError names the error of those earlier versions.
func decodingError(err error) error {
	var failure *pgconn.PgError
	if errors.As(err, &failure) && failure.Code == codeUndefinedObject && strings.Contains(strings.ToLower(failure.Routine), "publication") {
		return errUnpublished
	}
	return err
}

// walStream is the writing half of a replication stream.
type walStream struct {
	mu        sync.Mutex
	conn      *pgconn.PgConn
	confirmed pglogrepl.LSN
}

// confirm tells the slot a position that is recorded. Zero repeats the last one.
func (s *walStream) confirm(position pglogrepl.LSN) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.confirmed = max(s.confirmed, position)
	if err := s.conn.Conn().SetWriteDeadline(time.Now().Add(walWriteTimeout)); err != nil {
		return err
	}
	return pglogrepl.SendStandbyStatusUpdate(context.Background(), s.conn, pglogrepl.StandbyStatusUpdate{WALWritePosition: s.confirmed})
}

// readStream streams from the feed's safe position. It returns between two transactions, once it
// has reached until or fallen far behind.
func (w *walSource) readStream(ctx context.Context, until pglogrepl.LSN) error {
	if err := w.releaseSlot(ctx); err != nil {
		return err
	}
	if err := w.connectReplication(ctx); err != nil {
		return err
	}
	// The replication grammar has no escapes in its strings.
	names := "'" + strings.ReplaceAll(w.publication.sql(), "'", "''") + "'"
	reached := w.feed.safePosition()
	err := pglogrepl.StartReplication(ctx, w.replication, `"`+w.slot+`"`, reached, pglogrepl.StartReplicationOptions{
		Mode: pglogrepl.LogicalReplication, PluginArgs: []string{"proto_version '1'", "publication_names " + names},
	})
	if err != nil {
		return fmt.Errorf("start streaming replication slot %s: %w", w.slot, err)
	}
	stream := &walStream{conn: w.replication}
	w.mu.Lock()
	w.stream, stream.confirmed = stream, w.recorded
	w.farBehind.Store(false)
	w.mu.Unlock()
	w.feed.advanced.send()

	ctx, cancel := context.WithCancelCause(ctx)
	var heartbeat sync.WaitGroup
	defer heartbeat.Wait()
	defer cancel(nil)
	heartbeat.Go(func() {
		for source.Sleep(ctx, statusInterval) {
			if err := stream.confirm(0); err != nil {
				cancel(err)
			}
		}
		// This ends a read that is under way, and leaves the connection fit for a last confirm.
		_ = stream.conn.Conn().SetReadDeadline(time.Now())
	})

	for w.decoder.inTransaction || reached < until && (!w.mayCatchUp(reached) || !w.farBehind.Load()) {
		if reached, err = w.receive(ctx, reached); err != nil {
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			return fmt.Errorf("read replication slot %s: %w", w.slot, err)
		}
		if w.decoder.inTransaction && w.decoder.begin.CommitLSN >= until {
			w.decoder.inTransaction = false
			w.feed.reach(until)
			break
		}
	}
	// The rest may take long to settle, and nobody would keep the stream alive meanwhile.
	cancel(nil)
	heartbeat.Wait()
	w.closeReplication()
	return nil
}

// receive takes one message of the stream, and returns how far the stream has come.
func (w *walSource) receive(ctx context.Context, reached pglogrepl.LSN) (pglogrepl.LSN, error) {
	message, err := w.replication.Frontend().Receive()
	if err != nil {
		return reached, err
	}
	switch message := message.(type) {
	case *pgproto3.ErrorResponse:
		return reached, decodingError(pgconn.ErrorResponseToPgError(message))
	case *pgproto3.NoticeResponse:
		if skipsPublication(message.Code, message.File) && !w.state.inAcceptedGap(reached) {
			return reached, errUnpublished
		}
	case *pgproto3.CopyDone, *pgproto3.CommandComplete:
		return reached, errors.New("the server has ended the stream")
	case *pgproto3.CopyData:
		if len(message.Data) == 0 {
			return reached, pgoutput.ErrMalformed
		}
		switch kind, body := message.Data[0], message.Data[1:]; kind {
		case pglogrepl.XLogDataByteID:
			data, err := pglogrepl.ParseXLogData(body)
			if err != nil {
				return reached, err
			}
			return max(reached, data.WALStart), w.decoder.message(ctx, data.WALData)
		case pglogrepl.PrimaryKeepaliveMessageByteID:
			// Its position is how far the sender has come. The heartbeat answers it.
			keepalive, err := pglogrepl.ParsePrimaryKeepaliveMessage(body)
			if err != nil || w.decoder.inTransaction {
				return reached, err
			}
			w.feed.reach(keepalive.ServerWALEnd)
			return max(reached, keepalive.ServerWALEnd), nil
		}
	}
	return reached, nil
}
