package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/semaphore"

	"github.com/waybill-operator/waybill/pkg/delivery"
)

// producer is one client, and so one producer id.
type producer struct {
	client *kgo.Client
	stop   context.CancelFunc
	born   time.Time
	// users is guarded by the Publisher's lock.
	users int
	// turn is taken whole by a wave that needs the client to itself.
	turn *semaphore.Weighted
	// spare and spareArena are memory for the records of the wave that has the whole turn.
	spare      []kgo.Record
	spareArena recordArena

	mu     sync.Mutex
	topics map[string]topicInfo
}

const wholeTurn = math.MaxInt32

// producerLife is well within the day after which a partition forgets an idle producer. It would
// then take any sequence number for the first, while the client still pipelines its batches.
const producerLife = time.Hour

func newProducer(options []kgo.Opt) (*producer, error) {
	ctx, stop := context.WithCancel(context.Background())
	p := &producer{stop: stop, born: time.Now(), turn: semaphore.NewWeighted(wholeTurn), topics: map[string]topicInfo{}}
	var err error
	p.client, err = kgo.NewClient(slices.Concat(options, []kgo.Opt{
		kgo.WithContext(ctx),
		kgo.RequiredAcks(kgo.AllISRAcks()),
		kgo.ManualFlushing(),
		kgo.ProducerLinger(0),
		// Callers bound what they hand over, and wait for it.
		kgo.MaxBufferedRecords(math.MaxInt32),
		kgo.ProducerBatchMaxBytesFn(p.batchLimit),
		// Giving up early brings the broker's reason to the caller, who retries.
		kgo.RecordRetries(4),
		kgo.RequestRetries(2),
		kgo.MetadataMinAge(250 * time.Millisecond),
		kgo.DisableClientMetrics(),
	})...)
	if err != nil {
		stop()
		return nil, err
	}
	return p, nil
}

func (p *producer) close() {
	p.stop()
	p.client.Close()
}

// wave is the records that are flushed together.
type wave struct {
	mu      sync.Mutex
	errs    []error
	pending int
	failure error
	// answered runs when no record is pending.
	answered func()
}

var errUnanswered = errors.New("unanswered")

func (w *wave) promise(n int) func(*kgo.Record, error) {
	return func(_ *kgo.Record, err error) {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.errs[n] = err
		if w.failure == nil {
			w.failure = err
		}
		if w.pending--; w.pending == 0 {
			w.answered()
		}
	}
}

// produce sends the messages and returns an error, or nil, for each. After an
// error that is not the broker's own, the producer must be retired.
//
// When a record fails, the client fails all that is buffered for its partition,
// but it would write a record that is handed over a moment later. So a wave is
// buffered whole before any of it is sent, and then a key's records fail only
// as a suffix. This lets one key fill any number of pipelined batches.
func (p *producer) produce(ctx context.Context, messages []delivery.Message, indices []int, isolating bool) []error {
	if len(indices) == 0 {
		return nil
	}
	flushing, answered := context.WithCancel(ctx)
	defer answered()
	w := &wave{errs: slices.Repeat([]error{errUnanswered}, len(indices)), pending: len(indices), answered: answered}

	// Another call's flush would send this wave while it is half buffered.
	share := int64(1)
	if isolating || len(indices) > 1 {
		share = wholeTurn
	}
	if err := p.turn.Acquire(ctx, share); err != nil {
		return w.close(err)
	}
	defer p.turn.Release(share)

	var records []kgo.Record
	var arena recordArena
	if share == wholeTurn {
		records, arena, p.spare, p.spareArena = p.spare, p.spareArena, nil, recordArena{}
	}
	records = slices.Grow(records, len(indices))[:len(indices)]
	headers := len(indices)
	for _, i := range indices {
		headers += len(messages[i].Headers)
	}
	arena.headers = slices.Grow(arena.headers, headers)
	recordCtx, abandon := context.WithCancel(context.Background())
	defer abandon()
	now := time.Now()
	for n, i := range indices {
		record := &records[n]
		arena.fill(record, &messages[i])
		if record.Timestamp.IsZero() {
			record.Timestamp = now
		}
		p.client.Produce(recordCtx, record, w.promise(n))
	}
	if len(indices) > 1 && p.failedEarly(w) {
		// The client sends no batch whose first record's context has ended.
		abandon()
	}
	// Flush would wait for other calls' records too, so it is cut short by answered.
	_ = p.client.Flush(flushing)
	errs := w.close(context.Cause(ctx))
	if share == wholeTurn && cmp.Or(errs...) == nil {
		clear(records)
		clear(arena.headers)
		p.spare, p.spareArena = records[:0], recordArena{headers: arena.headers[:0], ids: arena.ids[:0]}
	}
	return errs
}

// oversized has headers that fit no batch, and share their bytes.
var oversized = sync.OnceValue(func() []kgo.RecordHeader {
	const piece = 64 << 10
	return slices.Repeat([]kgo.RecordHeader{{Value: make([]byte, piece)}}, maxBatchLimit/piece+1)
})

// introduce has the client load the partitions of topics. It keeps records for a topic that it does
// not know aside, and later buffers them while it is already sending, so a failure could leave a gap
// in a key. Only producing makes it load a topic, so it is given a record that it must turn away.
func (p *producer) introduce(ctx context.Context, topics []string) error {
	answers := make([]chan error, len(topics))
	for i, topic := range topics {
		answers[i] = make(chan error, 1)
		p.client.Produce(ctx, &kgo.Record{Topic: topic, Headers: oversized()}, func(_ *kgo.Record, err error) { answers[i] <- err })
	}
	for i, topic := range topics {
		var err error
		select {
		case err = <-answers[i]:
		case <-ctx.Done(): // the client heeds only the context of the first record that waits
			err = ctx.Err()
		}
		if !errors.Is(err, kerr.MessageTooLarge) {
			return fmt.Errorf("load topic %q: %w", topic, err)
		}
	}
	return nil
}

// failedEarly reports whether a record failed while the wave was being
// buffered. Promises run in order, so once that of a record with no topic has
// run, so have those of all earlier failures.
func (p *producer) failedEarly(w *wave) bool {
	passed := make(chan struct{})
	p.client.Produce(context.Background(), &kgo.Record{}, func(*kgo.Record, error) { close(passed) })
	<-passed
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.failure != nil
}

// close returns the errors so far, with cause for the records that have no answer.
func (w *wave) close(cause error) []error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.pending == 0 {
		return w.errs
	}
	errs := slices.Clone(w.errs)
	for n, err := range errs {
		if cause != nil && errors.Is(err, errUnanswered) {
			errs[n] = cause
		}
	}
	return errs
}
