package relay

import (
	"context"
	"log/slog"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/waybill-operator/waybill/internal/relayspec"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

// Limits on what a Source hands over.
const (
	// batchRows and batchBytes end a batch. The engine holds two at a time, and
	// their size sets its memory: larger ones are no faster, and much smaller ones are slower.
	batchRows  = 2048
	batchBytes = 2 << 20
	// maxPayload is the largest payload that is sent: RabbitMQ's default limit.
	maxPayload = 16 << 20
	// maxHeaderBytes and maxHeaders bound a row's headers, the first as JSON text.
	maxHeaderBytes = 1 << 20
	maxHeaders     = 4096
)

// Row is an outbox row with its columns mapped, but not yet encoded. It is what
// the parked table stores, so a mended row goes through the same encoding.
type Row struct {
	// Position is the row's place in its source, the same each time it is read.
	// Rows with the same Position and content are parked once.
	Position int64
	ID       string
	Topic    string
	// Key, Payload and Headers are nil for NULL. Headers is JSON text.
	Key     []byte
	Payload []byte
	Headers []byte
	// ColumnHeaders come from Columns.HeaderColumns.
	ColumnHeaders delivery.Headers
	// unread says that the payload is above maxPayload and was left in the database.
	unread bool
}

// Batch is rows in the order in which they must be sent.
type Batch struct {
	// Rows may be empty, to have a Receipt settled in its turn. The engine owns
	// them and their bytes from here on.
	Rows []Row
	// Receipt is the source's own note, which comes back in Settle.
	Receipt any
	// Recycle, if set, may be called before Settle, from another goroutine than
	// Read's, to say that nothing refers to Rows or their bytes any more.
	Recycle func()
}

// Source yields rows for as long as one Session lasts. Any error ends the
// session; a *relayspec.Problem is shown as it is.
type Source interface {
	// Read waits for rows and returns those at hand, up to about batchRows and
	// batchBytes. It is not called while the broker is blocked.
	Read(ctx context.Context) (Batch, error)
	// Settle is given receipts in the order of reading, once every row of their
	// batches is confirmed or durably parked. It runs beside Read, and during a
	// graceful stop also after Read's context has ended. After a Problem it is
	// called again with the same receipts, and the session goes on.
	Settle(ctx context.Context, receipts []any) error
	// Close follows the last Read and Settle.
	Close()
}

// mode is one way of reading a table.
type mode interface {
	// open starts reading. The session holds the lease.
	open(ctx context.Context, s *Session) (Source, error)
	// observe fills in the backlog, and whatever else the mode knows. It is also
	// called with no lease, while the relay is suspended.
	observe(ctx context.Context, s *Session, facts *relayspec.Facts) error
}

// Session is one stretch of work on a checked table. Whatever goes wrong with
// the database ends it, and the next one remembers nothing.
type Session struct {
	Config relayspec.Config
	// DB prepares no named statement and keeps no session state, for PgBouncer.
	DB *pgxpool.Pool
	// ConnConfig reads the Secret as it is now, for a connection outside DB.
	ConnConfig func() (*pgx.ConnConfig, error)
	Table      *Table
	// Epoch is that of the lease, and Fence an SQL condition that is true only
	// while it is still the latest, on the same run of the same server.
	Epoch int64
	Fence string
	Log   *slog.Logger

	// held is Fence as a condition on the lease's own row.
	held string
}

// encoder rewrites the key and payload of a message for a wire format. An error
// parks the row, and so must not quote its content.
type encoder func(*delivery.Message) error
