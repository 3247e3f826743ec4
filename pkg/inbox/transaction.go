package inbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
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

// transact applies work to those of claims that are new, in one transaction. On
// failure it returns the claims that are still to do.
func (b *Inbox) transact(ctx context.Context, claims []claim, work BatchHandler) (failed []claim, err error) {
	for range contentionRuns {
		if claims, err = b.transactOnce(ctx, claims, work); !pgstore.IsContention(err) || ctx.Err() != nil {
			break
		}
	}
	return claims, err
}

func (b *Inbox) transactOnce(ctx context.Context, claims []claim, work BatchHandler) (failed []claim, err error) {
	conn, err := b.pool.Acquire(ctx)
	if err != nil {
		return claims, delivery.Unavailable(fmt.Errorf("connect to the inbox's database: %w", err))
	}
	defer conn.Release()
	wire := conn.Conn().PgConn()

	tx, fresh, err := b.begin(ctx, conn.Conn(), claims)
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
		return claims, delivery.Unavailable(fmt.Errorf("store the marker in %s: %w", b.table, err))
	}
	if len(fresh) == 0 {
		return nil, nil
	}

	messages := make([]*delivery.Received, len(fresh))
	for i, c := range fresh {
		messages[i] = c.message
	}
	// The waits for a connection and for the markers are not the handler's
	// doing. If the lease cannot be renewed, the handler has what is left of it.
	_ = messages[0].Extend(b.config.Settings.Timeout)

	err = b.recovering(func() error { return work(ctx, tx, messages) })
	if err == nil {
		err = commit(ctx, tx, wire)
	}
	if err == nil {
		return nil, nil
	}
	if b.lostDatabase(ctx, wire, err) {
		err = delivery.Unavailable(err)
	}
	// One report for the transaction, under the blamed message if there is one.
	fresh[max(blamed(fresh, err), 0)].message.ReportRollback(err)
	return fresh, err
}

// begin opens a transaction and takes the claims in one round trip. It returns
// those that were new, and reports the rest as duplicates.
func (b *Inbox) begin(ctx context.Context, conn *pgx.Conn, claims []claim) (pgx.Tx, []claim, error) {
	var batch pgx.Batch
	batch.BeginTx(pgx.TxOptions{})
	won := make(map[string]bool, len(claims))
	b.queueClaims(&batch, claims, won)
	results := conn.SendBatch(ctx, &batch)
	if err := results.Close(); err != nil {
		return results.Tx(), nil, err
	}
	fresh := make([]claim, 0, len(claims))
	for _, c := range claims {
		if c.key == "" || won[c.key] {
			fresh = append(fresh, c)
		} else {
			c.message.ReportDuplicate()
		}
	}
	return results.Tx(), fresh, nil
}

// commit ends the transaction of a handler that returned nil, unless the
// handler left it in a state in which COMMIT would not mean that it committed.
func commit(ctx context.Context, tx pgx.Tx, wire *pgconn.PgConn) error {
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
	if err := tx.Commit(ctx); err != nil {
		return fmt.Errorf("commit: %w", err)
	}
	return nil
}

// lostDatabase tells an outage, which must spend no attempt, from a failure of
// the handler, which must spend one or be retried for ever.
func (b *Inbox) lostDatabase(ctx context.Context, wire *pgconn.PgConn, err error) bool {
	if pgstore.SQLState(err) != "" {
		return pgstore.IsOutage(err)
	}
	if !wire.IsClosed() {
		return false
	}
	if netErr, ok := errors.AsType[*net.OpError](err); ok && !netErr.Timeout() || errors.Is(err, io.ErrUnexpectedEOF) {
		return true
	}
	if cause := context.Cause(ctx); errors.Is(cause, delivery.ErrRevoked) || errors.Is(cause, delivery.ErrStopping) {
		return false // these spend no attempt anyway, and should not wait for a probe
	}
	// pgx also closes a connection whose statement times out, and a slow
	// statement looks the same from here as a database that has gone silent.
	return !b.answers(ctx)
}

// answers tries a new connection, since slow handlers may hold all of the pool's.
func (b *Inbox) answers(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	config := b.pool.Config()
	if config.BeforeConnect != nil && config.BeforeConnect(ctx, config.ConnConfig) != nil {
		return false
	}
	conn, err := pgx.ConnectConfig(ctx, config.ConnConfig)
	if err != nil {
		return pgstore.SQLState(err) == "53300" // too_many_connections is an answer
	}
	return errors.Join(conn.Ping(ctx), conn.Close(ctx)) == nil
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
