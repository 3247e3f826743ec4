package inbox

import (
	"context"
	"errors"
	"io"
	"net"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/waybill-operator/waybill/internal/pgstore"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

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
