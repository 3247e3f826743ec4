package relay

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/waybill-operator/waybill/internal/relayspec"
)

// snapshotSuffix ends the application_name of a connection that reads the table and not the slot.
const snapshotSuffix = " snapshot"

func (w *walSource) connectReplication(ctx context.Context) error {
	config, err := w.ConnConfig()
	if err != nil {
		return err
	}
	config.RuntimeParams["application_name"], config.RuntimeParams["replication"] = w.application, "database"
	w.replication, err = pgconn.ConnectConfig(ctx, &config.Config)
	if hasCode(err, codeInsufficientPrivilege) {
		return &relayspec.Problem{
			Reason:  relayspec.ReasonPermissionDenied,
			Message: "user " + config.User + " may not use replication",
			Remedy:  "Use Poll mode, or run: ALTER ROLE " + pgx.Identifier{config.User}.Sanitize() + " REPLICATION;",
		}
	}
	if err != nil {
		return fmt.Errorf("open a replication connection: %w", err)
	}
	return w.setUp(ctx, w.replication, "", "SESSION")
}

// begin opens a connection with a transaction, whose first statement is first.
func (w *walSource) begin(ctx context.Context, application, first string, onNotice pgconn.NoticeHandler) (*pgconn.PgConn, error) {
	config, err := w.ConnConfig()
	if err != nil {
		return nil, err
	}
	config.RuntimeParams["application_name"], config.OnNotice, config.DialFunc = application, onNotice, gulping(config.DialFunc)
	conn, err := pgconn.ConnectConfig(ctx, &config.Config)
	if err != nil {
		return nil, err
	}
	if err := w.setUp(ctx, conn, "BEGIN ISOLATION LEVEL REPEATABLE READ; "+first+";", "LOCAL"); err != nil {
		closeQuietly(conn)
		return nil, err
	}
	return conn, nil
}

func (w *walSource) beginSnapshot(ctx context.Context, first string) (err error) {
	w.snapshot, err = w.begin(ctx, w.application+snapshotSuffix, first, nil)
	return err
}

// setUp fixes the text form of bytea, keeps warnings coming, and lifts the time limits that a reader
// runs into while it waits for the broker. A host name may lead to several servers, so it also
// checks that this is the one with the lease.
func (w *walSource) setUp(ctx context.Context, conn *pgconn.PgConn, first, scope string) error {
	settings := []string{"bytea_output = hex", "client_min_messages = warning", "statement_timeout = 0", "idle_in_transaction_session_timeout = 0"}
	if w.server.version >= postgres17 {
		settings = append(settings, "transaction_timeout = 0")
	}
	sql := first
	for _, setting := range settings {
		sql += "SET " + scope + " " + setting + ";"
	}
	results, err := conn.Exec(ctx, sql+"SELECT WHERE "+w.Fence).ReadAll()
	if err == nil && len(results[len(results)-1].Rows) == 0 {
		return errWALChanged
	}
	return err
}

// eachRow passes each row's values as they come from the server. To stop early it closes the connection.
func eachRow(conn *pgconn.PgConn, result *pgconn.ResultReader, use func(values [][]byte) error) error {
	for result.NextRow() {
		if err := use(result.Values()); err != nil {
			abandon(conn, func() { _, _ = result.Close() })
			return err
		}
	}
	_, err := result.Close()
	return err
}

// releaseSlot returns once no connection of the relay holds the slot.
func (w *walSource) releaseSlot(ctx context.Context) error {
	w.closeReplication()
	return endReaders(ctx, w.Session, w.application)
}

func (w *walSource) closeReplication() {
	w.mu.Lock()
	w.stream = nil
	w.mu.Unlock()
	closeQuietly(w.replication)
	w.replication = nil
}

func (w *walSource) disconnect() {
	w.closeReplication()
	closeQuietly(w.snapshot)
	w.snapshot = nil
}

// closeQuietly closes a connection that has nothing left to deliver, so an error loses nothing.
func closeQuietly(conn *pgconn.PgConn) {
	if conn != nil {
		ctx, cancel := context.WithTimeout(context.Background(), walCloseTimeout)
		defer cancel()
		_ = conn.Close(ctx)
	}
}
