package relay

import (
	"context"
	"errors"

	"github.com/waybill-operator/waybill/internal/relayspec"
	"github.com/waybill-operator/waybill/internal/source"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

// Limits on what a Source hands over.
const (
	// batchRows and batchBytes end a batch. The engine holds two at a time, and
	// their size sets its memory: larger ones are no faster, and much smaller ones are slower.
	batchRows  = 2048
	batchBytes = 1536 << 10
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

func (r *Relay) modeFor(config relayspec.Config) mode {
	if config.Postgres.Mode == relayspec.ModeWAL {
		return &walMode{catchUpPatience: r.timing.catchUpPatience}
	}
	return &pollMode{}
}

// openSource waits out a fault that needs a person without ending the session, so that status keeps
// its facts: a slot that nobody reads is when retained WAL matters most. It returns no source if
// the relay is stopped first.
func (r *Relay) openSource(ctx, stopping context.Context, s *Session, mode mode) (Source, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(stopping, cancel)()
	for failures := 0; ; failures++ {
		opened, err := mode.open(ctx, s)
		if err != nil && stopping.Err() != nil {
			return nil, nil
		}
		problem, needsPerson := errors.AsType[*relayspec.Problem](err)
		if !needsPerson || errors.Is(err, errWALChanged) {
			return opened, err
		}
		r.state.report(sessionProblem, problem)
		source.Sleep(ctx, r.timing.backoff(failures))
	}
}
