// Package letters is what a replay needs of a dead-letter queue, in the same shape on both brokers.
package letters

import (
	"context"
	"time"

	"github.com/waybill-operator/waybill/pkg/delivery"
)

// Bounds of one read from a [Box].
const (
	MaxBatch      = 2048
	MaxBatchBytes = 8 << 20
)

// ReasonUnknown is the reason of a letter that says nothing of itself.
const ReasonUnknown = "Unknown"

// Letter is one dead letter.
type Letter struct {
	delivery.LetterSummary
	// FirstSeen is the earliest time that the message is known to have existed. Zero is unknown.
	FirstSeen time.Time
	// Undated says that nothing records when it failed. FailedAt is then the message's own time, if it has one.
	Undated bool
	// Inexact says that FailedAt is only the earliest that it can have been parked.
	Inexact bool
	// ReplayedBy is its [delivery.HeaderReplay], if it has been replayed before.
	ReplayedBy string
	// Taken says that the letter is to leave the queue.
	Taken bool
	// Receipt belongs to the box.
	Receipt any
}

// Note takes in what a consumer wrote on the letter.
func (l *Letter) Note(written delivery.Letter) {
	l.Reason, l.Attempts, l.FailedAt = string(written.Reason), written.Attempts, written.FailedAt
	l.Seen(written.FailedAt)
	l.Seen(written.Origin.Time)
}

// Seen records a time at which the message existed.
func (l *Letter) Seen(at time.Time) {
	if !at.IsZero() && (l.FirstSeen.IsZero() || at.Before(l.FirstSeen)) {
		l.FirstSeen = at
	}
}

// Box is one pass over the letters that a queue held when it was opened. Letters that are read
// and not taken stay in the queue. They keep their order if the pass is finished.
//
// Read may run beside MakeWay, Resend and Settle. None may run beside itself or beside Close.
type Box interface {
	// Size is the number of letters in the pass. On Kafka it counts transaction markers too.
	Size() int64
	// Read fills the start of buffer with more letters and returns that part, which is empty at the end of the pass.
	Read(ctx context.Context, buffer []Letter) ([]Letter, error)
	// MakeWay does what must be done before letters can leave, so that it fails before they are sent
	// and not after. It returns how many at the start of the batch can now be settled: one or more.
	MakeWay(ctx context.Context, batch []Letter) (int, error)
	// Resend publishes letters to the workload that failed on them, marked with the replay's id.
	Resend(ctx context.Context, batch []Letter, replayID string) []delivery.Result
	// Settle removes those that are Taken. Every letter comes here in the order it was read.
	Settle(ctx context.Context, batch []Letter) error
	// Close makes what was settled lasting.
	Close(ctx context.Context) error
}

// Reuse returns filled, which was written over old. It clears what is left of old, where one
// letter would keep a whole earlier read in memory.
func Reuse[T any](old, filled []T) []T {
	clear(old[min(len(filled), len(old)):])
	return filled
}
