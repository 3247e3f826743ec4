package inbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/waybill-operator/waybill/internal/pgstore"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

const (
	// contentionRuns bounds the runs of a transaction that keeps losing to others.
	contentionRuns = 4
	// cleanupTimeout bounds a rollback or a probe, which outlive the handler's context.
	cleanupTimeout = 5 * time.Second
)

// transact applies work to those of claims that are new, in one transaction.
func (b *Inbox) transact(ctx context.Context, claims []claim, work BatchHandler) (err error) {
	for range contentionRuns {
		if err = b.transactOnce(ctx, claims, work); !pgstore.IsContention(err) || ctx.Err() != nil {
			break
		}
	}
	return err
}

func (b *Inbox) transactOnce(ctx context.Context, claims []claim, work BatchHandler) error {
	conn, err := b.pool.Acquire(ctx)
	if err != nil {
		return delivery.Unavailable(fmt.Errorf("connect to the inbox's database: %w", err))
	}
	defer conn.Release()
	wire := conn.Conn().PgConn()

	tx, won, err := b.begin(ctx, conn.Conn(), claims)
	defer func() {
		if wire.TxStatus() != 'I' && !wire.IsClosed() {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
			defer cancel()
			// If this fails the connection is closed, which rolls back as well.
			_ = tx.Rollback(ctx)
		}
	}()
	if err != nil {
		// No message can make this fail, so whatever did would fail them all.
		return delivery.Unavailable(fmt.Errorf("store the marker in %s: %w", b.table, err))
	}

	fresh := make([]*delivery.Received, 0, len(claims))
	var repeats []*delivery.Received
	for _, c := range claims {
		if c.key == "" || won[c.key] {
			fresh = append(fresh, c.message)
		} else {
			repeats = append(repeats, c.message)
		}
	}
	if len(fresh) == 0 {
		err = b.confirmRepeat(ctx, tx, claims[0])
	} else {
		err = b.handle(ctx, tx, fresh, work)
	}
	if err == nil {
		for _, message := range repeats {
			message.ReportDuplicate()
		}
	}
	return err
}

// begin opens a transaction and takes the claims in one round trip. It returns the keys that were new.
func (b *Inbox) begin(ctx context.Context, conn *pgx.Conn, claims []claim) (pgx.Tx, map[string]bool, error) {
	var batch pgx.Batch
	batch.BeginTx(pgx.TxOptions{})
	won := make(map[string]bool, len(claims))
	b.queueClaims(&batch, claims, won)
	results := conn.SendBatch(ctx, &batch)
	err := results.Close()
	return results.Tx(), won, err
}

// confirmRepeat ends a transaction that found only repeats. A marker can be
// visible and not yet safe: a commit that was cut off while it waited for a
// standby stays committed. Locking a marker writes WAL, so this commit waits
// for all WAL before it, and the ack never rests on what a failover would undo.
func (b *Inbox) confirmRepeat(ctx context.Context, tx pgx.Tx, repeat claim) error {
	_, err := tx.Exec(ctx, b.sql.lock, b.config.Consumer, repeat.key)
	if err == nil {
		err = commit(ctx, tx)
	}
	if err != nil {
		return delivery.Unavailable(fmt.Errorf("confirm the marker in %s: %w", b.table, err))
	}
	return nil
}

// handle runs work and commits.
func (b *Inbox) handle(ctx context.Context, tx pgx.Tx, messages []*delivery.Received, work BatchHandler) error {
	// The waits for a connection and for the markers are not the handler's
	// doing. If the lease cannot be renewed, the handler has what is left of it.
	first, wire := messages[0], tx.Conn().PgConn()
	_ = first.Extend(b.config.Settings.Timeout)

	err := b.recovering(func() error { return work(ctx, tx, messages) })
	if err == nil {
		err = checkCommittable(ctx, wire)
	}
	if err == nil {
		err = commit(ctx, tx)
	}
	if err == nil {
		return nil
	}
	if !delivery.IsUnavailable(err) && b.lostDatabase(ctx, wire, err) {
		err = delivery.Unavailable(err)
	}
	// One report for the transaction, under the blamed message if there is one.
	cmp.Or(blamed(err), first).ReportRollback(err)
	return err
}

// checkCommittable refuses what a handler that returned nil may have left, in
// which COMMIT would not mean that its work committed.
func checkCommittable(ctx context.Context, wire *pgconn.PgConn) error {
	switch {
	case ctx.Err() != nil:
		return fmt.Errorf("the handler finished too late to commit: %w", context.Cause(ctx))
	case wire.IsClosed():
		return errors.New("the handler returned nil after its connection had closed")
	case wire.IsBusy():
		return errors.New("the handler left rows or a batch open: close them before returning")
	case wire.TxStatus() == 'E':
		return errors.New("the handler returned nil after a statement had failed: return that error, or use a savepoint")
	case wire.TxStatus() != 'T':
		return errors.New("the handler ended the transaction: leave commit and rollback to the inbox")
	}
	return nil
}

func commit(ctx context.Context, tx pgx.Tx) error {
	err := tx.Commit(ctx)
	// A commit hangs for want of a disk or a standby. One that is cancelled
	// while it waits for a standby even reports success.
	if ctx.Err() != nil {
		return delivery.Unavailable(fmt.Errorf("the database did not confirm the commit: %w", context.Cause(ctx)))
	}
	if err != nil {
		return fmt.Errorf("commit: %w", err)
	}
	return nil
}

// recovering turns a panic of the user's code into its error, so that it fails
// one message and not a whole batch.
func (b *Inbox) recovering(run func() error) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = fmt.Errorf("panic: %v", value)
			b.config.Logger.Error("a handler panicked", "consumer", b.config.Consumer, "stack", string(debug.Stack()))
		}
	}()
	return run()
}
