package relay

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/jackc/pglogrepl"
)

// feedBytes ends a batch. The feed fills one while the engine holds two, so these are smaller than Poll's.
const feedBytes = batchBytes * 4 / 5

var errFeedStalled = errors.New("the engine takes no rows")

// walFeed stands between the goroutine that reads the slot and the engine. It holds at most one
// batch, so a transaction of any size passes in pieces, and it knows how far the slot may advance.
type walFeed struct {
	mu sync.Mutex
	// filling is the batch that take hands over next, and sent its receipt. Its rows lie in buffer.
	filling []Row
	buffer  *rowBuffer
	kept    slab
	spare   spareBuffers
	sent    sentRows
	bytes   int
	// unsettled has an entry for each batch from its first row until it is settled, oldest first.
	unsettled []unsettledBatch
	// safe is the position before which every row is settled.
	safe pglogrepl.LSN

	// patience, if not zero, is how long add waits for room. It belongs to the goroutine that adds.
	patience time.Duration

	// Each of these wakes the one goroutine that waits on it.
	filled, emptied, drained, advanced wakeup
}

type unsettledBatch struct {
	rows        int64
	committedAt time.Time
	// through is safe once this batch is settled. It is zero if no transaction ends in the batch.
	through pglogrepl.LSN
}

type wakeup chan struct{}

func (w wakeup) send() {
	select {
	case w <- struct{}{}:
	default:
	}
}

func (w wakeup) wait(ctx context.Context) error {
	select {
	case <-w:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func newWALFeed(start pglogrepl.LSN) *walFeed {
	return &walFeed{
		safe: start, spare: make(spareBuffers, 2),
		filled: make(wakeup, 1), emptied: make(wakeup, 1), drained: make(wakeup, 1), advanced: make(wakeup, 1),
	}
}

// add appends a copy of a row, and then waits if the batch is full.
func (f *walFeed) add(ctx context.Context, row *decodedRow) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.filling) == 0 {
		f.unsettled = append(f.unsettled, unsettledBatch{committedAt: row.committedAt})
		f.buffer = f.spare.take(feedBytes)
		f.filling, f.kept = f.buffer.rows[:0], slab{f.buffer.bytes}
		f.filled.send()
	}
	row.Key, row.Payload, row.Headers = f.kept.copy(row.Key), f.kept.copy(row.Payload), f.kept.copy(row.Headers)
	for i, header := range row.ColumnHeaders {
		row.ColumnHeaders[i].Value = f.kept.copy(header.Value)
	}
	f.filling = append(f.filling, row.Row)
	f.bytes += row.size
	f.unsettled[len(f.unsettled)-1].rows++
	if row.completes {
		f.sent.add(row)
	}
	for len(f.filling) >= batchRows || f.bytes >= feedBytes {
		f.mu.Unlock()
		err := f.awaitRoom(ctx)
		f.mu.Lock()
		if err != nil {
			return err
		}
	}
	return nil
}

func (f *walFeed) awaitRoom(ctx context.Context) error {
	if f.patience > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, f.patience, errFeedStalled)
		defer cancel()
	}
	return f.emptied.wait(ctx)
}

// reach notes that every transaction that committed before lsn has been added in full. With no row
// outstanding that is safe at once, which keeps an idle outbox from holding other tables' WAL.
func (f *walFeed) reach(lsn pglogrepl.LSN) {
	f.mu.Lock()
	defer f.mu.Unlock()
	position := &f.safe
	if n := len(f.unsettled); n > 0 {
		position = &f.unsettled[n-1].through
	}
	*position = max(*position, lsn)
}

// take waits for rows and hands over all that there are.
func (f *walFeed) take(ctx context.Context) (Batch, error) {
	for {
		f.mu.Lock()
		if len(f.filling) > 0 {
			buffer := f.buffer
			buffer.rows = f.filling
			batch := Batch{Rows: f.filling, Receipt: f.sent, Recycle: func() { f.spare.recycle(buffer) }}
			f.filling, f.sent, f.bytes = nil, sentRows{}, 0
			f.mu.Unlock()
			f.emptied.send()
			return batch, nil
		}
		f.mu.Unlock()
		if err := f.filled.wait(ctx); err != nil {
			return Batch{}, err
		}
	}
}

// settle settles the oldest batches.
func (f *walFeed) settle(batches int) {
	f.mu.Lock()
	for _, batch := range f.unsettled[:batches] {
		f.safe = max(f.safe, batch.through)
	}
	f.unsettled = f.unsettled[batches:]
	f.mu.Unlock()
	f.drained.send()
	f.advanced.send()
}

// safePosition is how far the slot may advance.
func (f *walFeed) safePosition() pglogrepl.LSN {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.safe
}

// outstanding counts the rows that are not yet settled, and says when the first of them committed.
func (f *walFeed) outstanding() (rows int64, since time.Time) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, batch := range f.unsettled {
		rows += batch.rows
	}
	if rows > 0 {
		since = f.unsettled[0].committedAt
	}
	return rows, since
}

// drain waits until every row is settled.
func (f *walFeed) drain(ctx context.Context) error {
	for {
		if rows, _ := f.outstanding(); rows == 0 {
			return nil
		}
		if err := f.drained.wait(ctx); err != nil {
			return err
		}
	}
}
