package rabbitmq

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/waybill-operator/waybill/internal/source"
	"github.com/waybill-operator/waybill/internal/topology"
)

const (
	journalFormat   = 1
	journalPrefetch = 512
	// journalNotes bounds the notes in memory. Those of consumers that died are never erased.
	journalNotes = 1 << 16
	// entriesPerMessage keeps a message of the journal under 40 kB.
	entriesPerMessage = 1024
	// eraseDelay lets erasures gather.
	eraseDelay = 20 * time.Millisecond
	// journalPause is how long a journal that could not be opened is left alone.
	journalPause = 10 * time.Second
)

type (
	writerID    [8]byte
	fingerprint [16]byte
)

type journalEntry struct {
	message fingerprint
	note    source.Note
}

// attemptJournal keeps notes in a stream beside the queue. The broker's own
// delivery count cannot serve: it rises alike for a message that kills its
// consumer and for those prefetched with it, and not at all for a retry in
// place. The stream is opened when it is first needed, which for most queues is never.
//
// A message of the stream is the format, the writer, and then for each entry a fingerprint and a note.
type attemptJournal struct {
	*Source
	ctx    context.Context
	stream string
	// opening is held while link is replaced.
	opening  chan struct{}
	link     *journalLink
	failure  error
	failedAt time.Time

	mu    sync.Mutex
	notes map[fingerprint]source.Note
	// erased are the erasures that are not yet written.
	erased []journalEntry
}

func newAttemptJournal(ctx context.Context, s *Source) *attemptJournal {
	return &attemptJournal{Source: s, ctx: ctx, stream: topology.AttemptJournal(s.queue), opening: make(chan struct{}, 1), notes: map[fingerprint]source.Note{}}
}

// name tells a message from others, and from itself on another rung of the ladder.
func (r *deliveryReceipt) name(d *source.Delivery) fingerprint {
	if r.noted == nil {
		sum := sha256.New()
		_, _ = fmt.Fprintf(sum, "%d %q %q %q %q", r.retries, d.ID, d.Topic, d.Key, d.Headers)
		_, _ = sum.Write(d.Payload)
		r.noted = (*fingerprint)(sum.Sum(nil))
	}
	return *r.noted
}

func (j *attemptJournal) recall(ctx context.Context, d *source.Delivery) error {
	if _, err := j.connect(ctx); err != nil {
		return err
	}
	name := receiptOf(d).name(d)
	j.mu.Lock()
	defer j.mu.Unlock()
	if note, found := j.notes[name]; found {
		d.Note = note
	}
	return nil
}

func (j *attemptJournal) remember(ctx context.Context, deliveries []*source.Delivery) error {
	link, err := j.connect(ctx)
	if err != nil {
		return err
	}
	entries := make([]journalEntry, len(deliveries))
	for i, d := range deliveries {
		entries[i] = journalEntry{receiptOf(d).name(d), d.Note}
	}
	for chunk := range slices.Chunk(entries, entriesPerMessage) {
		if err := j.write(ctx, link, chunk, ""); err != nil {
			return err
		}
	}
	return nil
}

// erase drops the note of a message that is settled, so that a replay or a duplicate does not inherit it.
func (j *attemptJournal) erase(r *deliveryReceipt) {
	if r.noted == nil {
		return
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	delete(j.notes, *r.noted)
	if j.erased = append(j.erased, journalEntry{message: *r.noted}); len(j.erased) == 1 {
		time.AfterFunc(eraseDelay, func() { j.writeErasures(j.ctx) })
	}
}

func (j *attemptJournal) writeErasures(ctx context.Context) {
	j.mu.Lock()
	due := len(j.erased) > 0
	j.mu.Unlock()
	if !due {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, closeTimeout)
	defer cancel()
	link, err := j.connect(ctx)
	if err == nil {
		err = j.write(ctx, link, nil, "")
	}
	if err != nil {
		j.mu.Lock()
		j.erased = nil
		j.mu.Unlock()
	}
}

// write appends the erasures that are due and then entries, and waits for the confirm.
func (j *attemptJournal) write(ctx context.Context, link *journalLink, entries []journalEntry, id string) error {
	// A publish ignores its context once an alarm has filled the socket.
	defer context.AfterFunc(ctx, func() {
		if errors.Is(ctx.Err(), context.DeadlineExceeded) {
			link.close()
		}
	})()
	link.writing.Lock()
	j.mu.Lock()
	entries, j.erased = append(j.erased, entries...), nil
	j.mu.Unlock()
	body := append([]byte{journalFormat}, j.self[:]...)
	for _, entry := range entries {
		body = entry.note.Append(append(body, entry.message[:]...))
	}
	confirm, err := link.channel.PublishWithDeferredConfirm(j.stream, "", false, false, amqp.Publishing{MessageId: id, Body: body, DeliveryMode: amqp.Persistent})
	link.writing.Unlock()
	if err != nil {
		return err
	}
	confirmed, err := confirm.WaitContext(ctx)
	if err == nil && !confirmed {
		err = fmt.Errorf("stream %s did not confirm a write", j.stream)
	}
	return err
}

var errNewerJournal = errors.New("it was written by a newer Waybill: upgrade this consumer")

// apply takes in a message of the stream. Once caught up it skips this
// process's own, which tell of messages that the subscription still holds.
func (j *attemptJournal) apply(body []byte, caughtUp bool) error {
	if len(body) <= len(writerID{}) {
		return source.ErrUnreadable
	}
	if body[0] != journalFormat {
		return errNewerJournal
	}
	own := writerID(body[1:]) == j.self
	if own && caughtUp {
		return nil
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	for rest := body[1+len(writerID{}):]; len(rest) > 0; {
		if len(rest) < len(fingerprint{}) {
			return source.ErrUnreadable
		}
		message := fingerprint(rest)
		note, after, err := source.ReadNote(rest[len(message):])
		if err != nil {
			return err
		}
		// This process is alive, so its marks are no trace of a crash.
		if rest = after; own {
			note.Mark = source.Idle
		}
		if len(j.notes) >= journalNotes {
			clear(j.notes)
		}
		if j.notes[message] = note; note == (source.Note{}) {
			delete(j.notes, message)
		}
	}
	return nil
}
