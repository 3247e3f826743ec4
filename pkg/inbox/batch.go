package inbox

import (
	"context"
	"errors"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/waybill-operator/waybill/pkg/delivery"
)

// BatchHandler does the work of several messages through tx. They are in the
// order of delivery, and none is a repeat. An error rolls back them all.
type BatchHandler func(ctx context.Context, tx pgx.Tx, messages []*delivery.Received) error

// BatchHandler returns a handler for consumer.NewBatch that takes all the
// markers of a batch in one statement, runs handle, and commits once.
//
// When handle fails, the batch is rolled back and run again in halves until the
// failing message stands alone. Only that one spends an attempt. [Blame] saves
// most of that search. A message that has failed before gets a transaction to
// itself, so one that hangs costs its neighbours at most one attempt.
func (b *Inbox) BatchHandler(handle BatchHandler) delivery.BatchHandler {
	return func(ctx context.Context, messages []*delivery.Received) []error {
		run := batchRun{inbox: b, work: handle, results: make([]error, len(messages))}
		claims := make([]claim, 0, len(messages))
		for i, message := range messages {
			c, err := b.claimFor(message)
			if run.results[i] = err; err == nil {
				c.index = i
				claims = append(claims, c)
			}
		}
		for _, group := range groups(claims) {
			run.apply(ctx, group)
		}
		return run.results
	}
}

// groups cuts claims, in order, into the runs that can share a transaction. A
// key that comes again starts a new one: whether it is a repeat depends on
// whether the first commits.
func groups(claims []claim) [][]claim {
	var all [][]claim
	start, keys := 0, make(map[string]bool, len(claims))
	for i, c := range claims {
		if i > start && (keys[c.key] || c.message.Attempt > 1 || claims[start].message.Attempt > 1) {
			all, start = append(all, claims[start:i]), i
			clear(keys)
		}
		keys[c.key] = c.key != ""
	}
	return append(all, claims[start:])
}

type batchRun struct {
	inbox   *Inbox
	work    BatchHandler
	results []error
	// outage is set once a dependency is down, and answers for all that remain.
	outage error
}

func (r *batchRun) apply(ctx context.Context, claims []claim) {
	if len(claims) == 0 {
		return
	}
	if r.outage != nil {
		r.settle(claims, r.outage)
		return
	}
	err := r.inbox.transact(ctx, claims, r.work)
	if delivery.IsUnavailable(err) {
		r.outage = err
	}
	if err == nil || len(claims) == 1 || r.outage != nil {
		r.settle(claims, err)
		return
	}
	culprit := blamed(err)
	if i := slices.IndexFunc(claims, func(c claim) bool { return c.message == culprit }); i >= 0 {
		r.settle(claims[i:i+1], err)
		claims = slices.Concat(claims[:i], claims[i+1:])
	} else if ctx.Err() != nil {
		// No time is left to search. The error is one message's, and may be permanent for that one only.
		r.settle(claims, errors.Join(context.Cause(ctx), errors.New(err.Error())))
		return
	}
	// Halving even after a blame keeps a batch in which all fail at n log n.
	r.apply(ctx, claims[:len(claims)/2])
	r.apply(ctx, claims[len(claims)/2:])
}

func (r *batchRun) settle(claims []claim, err error) {
	for _, c := range claims {
		r.results[c.index] = err
	}
}

type blameError struct {
	error
	message *delivery.Received
}

func (e blameError) Unwrap() error { return e.error }

// Blame marks err, returned by a [BatchHandler], as the fault of one message.
// That message gets err as its result, and the others are run again without it.
// Blame(message, nil) is nil.
func Blame(message *delivery.Received, err error) error {
	if err == nil {
		return nil
	}
	return blameError{err, message}
}

// blamed returns the message that err blames, or nil.
func blamed(err error) *delivery.Received {
	blame, _ := errors.AsType[blameError](err)
	return blame.message
}
