package relay

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/waybill-operator/waybill/internal/source"
)

const (
	// While rows flow the position is recorded every busyCheckpoint, which bounds what a crash
	// repeats. Otherwise it is recorded, and the table and publication checked, every idleCheckpoint.
	busyCheckpoint = 100 * time.Millisecond
	idleCheckpoint = 2 * time.Second
	// walWriteTimeout bounds a small write, to the database or to the replication connection.
	walWriteTimeout = 10 * time.Second
	walCloseTimeout = 2 * time.Second
)

// walSource is the Source of WAL mode. One goroutine reads into the feed, and another records how
// far the feed is settled and tells the slot.
type walSource struct {
	*Session
	server      walServer
	slot        string
	publication publication
	// application is the application_name of the connections that read the slot.
	application string
	feed        *walFeed

	// These belong to the reading goroutine. Either connection is nil while it is not needed.
	state       *walState
	decoder     *walDecoder
	replication *pgconn.PgConn
	// snapshot is in a transaction. If it is there from the start, it has the snapshot of the slot's creation.
	snapshot *pgconn.PgConn
	// streamOnly is set once the server has refused a catch-up through SQL, and noSpareSlot a copy of the slot.
	streamOnly, noSpareSlot bool
	// patience is how long a catch-up waits for the broker, and cutShort the commit of the transaction in which one last gave up.
	patience time.Duration
	cutShort pglogrepl.LSN
	// farBehind asks the stream to make way for a catch-up.
	farBehind atomic.Bool

	// mu orders checkpoints, and guards what follows.
	mu sync.Mutex
	// recorded is walState.Position as it is in the database: the most that the slot may be told.
	recorded    pglogrepl.LSN
	fingerprint string
	// stream is the stream that is being read, if any.
	stream *walStream

	// running ends with the first error of either goroutine.
	running context.Context
	stop    context.CancelCauseFunc
	workers sync.WaitGroup
}

func (w *walSource) start(ctx context.Context) (err error) {
	w.feed = newWALFeed(0)
	if w.state != nil {
		w.feed, w.recorded, w.fingerprint = newWALFeed(w.state.Position), w.state.Position, w.state.Fingerprint
		if w.decoder, err = newWALDecoder(ctx, w.Session, w.feed, w.state.FormerOID); err != nil {
			return err
		}
	}
	w.running, w.stop = context.WithCancelCause(context.WithoutCancel(ctx))
	if w.state == nil {
		w.disconnect()
		return nil
	}
	for _, work := range []func(context.Context) error{w.read, w.keepCheckpoints} {
		w.workers.Go(func() {
			if err := work(w.running); err != nil {
				w.stop(err)
			}
		})
	}
	return nil
}

func (w *walSource) Read(ctx context.Context) (Batch, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(w.running, func() { cancel(context.Cause(w.running)) })()
	return w.feed.take(ctx)
}

func (w *walSource) Settle(ctx context.Context, receipts []any) error {
	var all sentRows
	for _, receipt := range receipts {
		sent := receipt.(sentRows)
		all.ids, all.orders, all.xids = append(all.ids, sent.ids...), append(all.orders, sent.orders...), append(all.xids, sent.xids...)
	}
	if len(all.ids) > 0 {
		if err := all.complete(ctx, w.Session); err != nil {
			return err
		}
	}
	w.feed.settle(len(receipts))
	return nil
}

// Close records the position once more, so that a graceful stop repeats nothing that it settled.
func (w *walSource) Close() {
	w.stop(context.Canceled)
	w.workers.Wait()
	ctx, cancel := context.WithTimeout(context.Background(), walCloseTimeout)
	defer cancel()
	if w.state != nil && w.feed.safePosition() > w.recorded {
		if err := w.checkpoint(ctx); err != nil {
			w.Log.Warn("could not record the slot's last position, so some rows may be sent again", "error", err)
		}
	}
	w.disconnect()
}

// read sends the snapshot if that is due, and then the slot, for ever or until it is retired.
func (w *walSource) read(ctx context.Context) error {
	err := w.sendAll(ctx)
	if !errors.Is(err, errUnpublished) {
		return err
	}
	// The slot holds a stretch of WAL from when its publication did not exist. Unless that is news,
	// a person has already accepted it as a gap, and it is stepped over.
	if err := w.feed.drain(ctx); err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.state.inAcceptedGap(w.feed.safePosition()) {
		w.state.Position = w.state.AnchorLSN
		err = w.state.save(ctx, w.Session)
	} else {
		err = w.state.openGap(ctx, w.Session, fmt.Sprintf("publication %s did not exist when some of the slot's WAL was written", w.publication.name))
	}
	return errors.Join(errWALChanged, err)
}

func (w *walSource) sendAll(ctx context.Context) error {
	if w.state.Phase == phaseSnapshot {
		if err := w.sendSnapshot(ctx); err != nil {
			return err
		}
	}
	w.disconnect()
	if !w.Config.Postgres.WAL.Retire {
		return w.follow(ctx, endless)
	}
	if err := w.followToNow(ctx); err != nil {
		return err
	}
	// The checkpoint proves that the publication covered the table to the end.
	if err := w.checkpoint(ctx); err != nil {
		return err
	}
	if err := w.setPhase(ctx, phaseDropping); err != nil {
		return err
	}
	if err := w.releaseSlot(ctx); err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.fingerprint = ""
	return w.dropSlot(ctx)
}

// endless is a position that is never reached.
const endless = ^pglogrepl.LSN(0)

// follow sends what the slot has before until, and returns when that is settled.
func (w *walSource) follow(ctx context.Context, until pglogrepl.LSN) error {
	for w.feed.safePosition() < until {
		slot, err := readSlot(ctx, w.Session, w.slot)
		if err != nil {
			return err
		}
		if slot == nil {
			return errWALChanged
		}
		if at := w.feed.safePosition(); w.mayCatchUp(at) && slot.worthCatchingUp(at, w.server.catchUpRound()) {
			err = w.catchUp(ctx, slot, min(slot.end, until))
		} else {
			err = w.readStream(ctx, until)
		}
		if err != nil {
			return err
		}
		if err := w.feed.drain(ctx); err != nil {
			return err
		}
	}
	return nil
}

// followToNow sends every row that has committed so far.
func (w *walSource) followToNow(ctx context.Context) error {
	now, err := w.flushedPosition(ctx)
	if err != nil {
		return err
	}
	return w.follow(ctx, now)
}

// flushedPosition lies past every commit so far. A write of its own puts those that are not yet
// flushed on disk, where decoding can see them.
func (w *walSource) flushedPosition(ctx context.Context) (now pglogrepl.LSN, err error) {
	if err := w.setPhase(ctx, w.state.Phase); err != nil {
		return 0, err
	}
	err = w.DB.QueryRow(ctx, `SELECT pg_current_wal_flush_lsn()`).Scan(&now)
	return now, err
}

func (w *walSource) setPhase(ctx context.Context, phase walPhase) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.state.Phase, w.state.Position = phase, w.recorded
	return w.state.save(ctx, w.Session)
}

func (w *walSource) keepCheckpoints(ctx context.Context) error {
	idle := time.NewTimer(idleCheckpoint)
	defer idle.Stop()
	for nextLook := time.Now(); ; idle.Reset(idleCheckpoint) {
		select {
		case <-ctx.Done():
			return nil
		case <-idle.C:
		case <-w.feed.advanced:
		}
		if err := w.checkpoint(ctx); err != nil {
			return err
		}
		if time.Now().After(nextLook) {
			if err := w.lookAtStream(ctx); err != nil {
				return err
			}
			nextLook = time.Now().Add(idleCheckpoint)
		}
		if !source.Sleep(ctx, busyCheckpoint) {
			return nil
		}
	}
}

// checkpoint records the safe position and then tells the slot. The statement that records it also
// checks that the table and its publication are still the same ones, so the slot never passes a
// stretch of WAL in which rows went unpublished.
func (w *walSource) checkpoint(ctx context.Context) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.fingerprint == "" { // retired
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, walWriteTimeout)
	defer cancel()
	safe := w.feed.safePosition()
	if err := execFenced(ctx, w.Session, `UPDATE `+w.Table.sibling(slotsTable)+` SET position = greatest(position, $2::pg_lsn)
		WHERE outbox = $1 AND position > '0/0' AND `+w.publication.fingerprintSQL()+` = $3 AND `+w.Fence+` AND `+flushedSQL,
		w.Table.Name, safe.String(), w.fingerprint); err != nil {
		return err
	}
	w.recorded = safe
	if w.stream == nil {
		return nil
	}
	return w.stream.confirm(safe)
}

// lookAtStream notices a stream that has fallen far behind, whose sender has gone without a word,
// or that a change of the server's settings has made unsafe.
func (w *walSource) lookAtStream(ctx context.Context) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.stream == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, walWriteTimeout)
	defer cancel()
	server, err := readWALServer(ctx, w.Session)
	if err == nil {
		err = server.check()
	}
	if err != nil {
		return err
	}
	slot, err := readSlot(ctx, w.Session, w.slot)
	if err != nil {
		return err
	}
	if slot == nil || !slot.Active {
		return fmt.Errorf("the server has ended the stream of replication slot %s", w.slot)
	}
	w.farBehind.Store(slot.worthCatchingUp(w.recorded, w.server.catchUpRound()))
	return nil
}
