package relay

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/waybill-operator/waybill/internal/relayspec"
	"github.com/waybill-operator/waybill/internal/source"
)

const (
	// maxUnsettled bounds the rows that are sent but not settled, and with the
	// batch at the broker, the duplicates after a crash.
	maxUnsettled = 2 * batchRows
	// settleLinger gathers a trickle of rows into one transaction.
	settleLinger = 20 * time.Millisecond
)

// engine connects a source to the dispatcher.
type engine struct {
	source     Source
	dispatcher *dispatcher
	parked     *parkedTable
	// rerouted asks for the parked rows to be tried now.
	rerouted <-chan struct{}
	// sweep and tasks work on the parked rows, when due says so.
	sweep *sweep
	tasks taskRunner
	due   *time.Timer

	// offered is the batch that the reader has and the sender has yet to take.
	offered atomic.Pointer[Batch]
	lookout *lookout

	batches   chan *Batch
	done      chan doneBatch
	unsettled *semaphore.Weighted
}

// doneBatch is a batch whose rows are all confirmed or parked.
type doneBatch struct {
	receipt any
	weight  int64
}

// runEngine moves rows until stopping ends and the work in hand is done, or ctx ends.
func (r *Relay) runEngine(ctx, stopping context.Context, s *Session, mode mode) error {
	publisher, err := r.connect(s)
	if err != nil {
		return err
	}
	defer func() { _ = publisher.Close() }()
	encode, err := encoderFor(s)
	if err != nil {
		return err
	}
	dispatcher := &dispatcher{
		publisher: publisher, encode: encode, config: r.config.Load, timing: r.timing, state: r.state,
		refusals: newRefusals(r.timing), unrouted: map[string]bool{},
	}
	parked, err := openParked(ctx, s, dispatcher.remember)
	if err != nil {
		return err
	}
	rows, err := r.openSource(ctx, stopping, s, mode)
	if rows == nil {
		return err
	}
	defer rows.Close()
	defer r.forgiveSoon()()

	e := &engine{
		source: rows, dispatcher: dispatcher, parked: parked, rerouted: r.rerouted,
		sweep: newSweep(parked, dispatcher), due: time.NewTimer(0), lookout: newLookout(s, dispatcher),
		tasks:   taskRunner{sweep: newSweep(parked, dispatcher), config: r.config.Load, state: r.state},
		batches: make(chan *Batch), done: make(chan doneBatch, 256), unsettled: semaphore.NewWeighted(maxUnsettled),
	}
	group, ctx := errgroup.WithContext(ctx)
	intake, stopIntake := context.WithCancel(ctx)
	defer stopIntake()
	defer context.AfterFunc(stopping, stopIntake)()
	group.Go(func() error { return e.read(intake) })
	group.Go(func() error { return e.send(ctx, intake) })
	group.Go(func() error { return e.settle(ctx, intake) })
	group.Go(func() error {
		e.dispatcher.watchBroker(intake)
		return nil
	})
	return group.Wait()
}

func (e *engine) read(intake context.Context) error {
	for {
		batch, err := e.source.Read(intake)
		if intake.Err() != nil {
			return nil
		}
		if err != nil {
			return fmt.Errorf("read the outbox: %w", err)
		}
		e.offered.Store(&batch)
		select {
		case e.batches <- &batch:
		case <-intake.Done():
			return nil
		}
	}
}

// send takes turns between new rows and parked ones, so that a key is never in both hands.
func (e *engine) send(ctx, intake context.Context) error {
	defer close(e.done)
	for intake.Err() == nil {
		var err error
		select {
		case <-intake.Done():
		case batch := <-e.batches:
			e.offered.CompareAndSwap(batch, nil)
			err = e.sendBatch(ctx, intake, batch)
		case <-e.rerouted:
			e.reroute()
		case <-e.due.C:
			err = e.tendParked(ctx, intake)
		}
		// A stop leaves the batch in hand unsettled, but lets earlier ones settle.
		if err != nil && intake.Err() == nil {
			return err
		}
	}
	return nil
}

func (e *engine) reroute() {
	e.dispatcher.forgetRouted()
	e.sweep.rewind()
	e.due.Reset(0)
}

// tendParked does a little of a task or of the sweep. The sweep waits for a
// task, or it would send rows that are about to be discarded.
func (e *engine) tendParked(ctx, intake context.Context) error {
	busy, pause, err := e.tasks.step(ctx, intake)
	if busy {
		e.sweep.rewind()
	} else if err == nil {
		pause, err = e.sweep.step(ctx, intake)
	}
	e.due.Reset(pause)
	return err
}

// awaitRoom tends the parked rows, and takes no new ones, until so many more fit.
// Those come after all that are parked, so the sweep overtakes none of them.
func (e *engine) awaitRoom(ctx, intake context.Context, rows int) error {
	for {
		began := time.Now()
		if room, err := e.parked.hasRoom(ctx, rows); room || err != nil {
			e.dispatcher.state.report(parkingProblem, nil)
			return err
		}
		e.dispatcher.state.report(parkingProblem, e.parked.full())
		for recount := time.Now().Add(max(e.dispatcher.timing.watch, 9*time.Since(began))); time.Now().Before(recount); {
			select {
			case <-intake.Done():
				return intake.Err()
			case <-e.rerouted:
				e.reroute()
			case <-e.due.C:
				if err := e.tendParked(ctx, intake); err != nil {
					return err
				}
			}
		}
	}
}

func (e *engine) sendBatch(ctx, intake context.Context, batch *Batch) error {
	shipment := newShipment(batch.Rows)
	shipment.inTheWay = func() bool { return e.lookout.inTheWay(ctx, batch.Rows, e.offered.Load()) }
	if err := e.parked.holdBack(ctx, shipment); err != nil {
		return err
	}
	if err := e.dispatcher.dispatch(ctx, intake, shipment); err != nil {
		return err
	}
	if len(shipment.turnedAway) > 0 {
		if err := e.awaitRoom(ctx, intake, len(shipment.turnedAway)); err != nil {
			return err
		}
		if err := e.parked.park(ctx, shipment); err != nil {
			return err
		}
	}
	weight := int64(min(max(len(batch.Rows), 1), maxUnsettled))
	if batch.Recycle != nil && !shipment.troubled {
		batch.Recycle()
	}
	if err := e.unsettled.Acquire(ctx, weight); err != nil {
		return err
	}
	select {
	case e.done <- doneBatch{batch.Receipt, weight}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (e *engine) settle(ctx, intake context.Context) error {
	for first := range e.done {
		receipts, weight := []any{first.receipt}, first.weight
		if weight < batchRows/4 && len(e.done) == 0 {
			source.Sleep(ctx, settleLinger)
		}
		for range len(e.done) {
			next := <-e.done
			receipts, weight = append(receipts, next.receipt), weight+next.weight
		}
		if err := e.insist(ctx, intake, receipts); err != nil {
			return fmt.Errorf("settle sent rows: %w", err)
		}
		e.unsettled.Release(weight)
	}
	return nil
}

// insist settles rows, and waits out a table that does not let it. To end the
// session over that would have the next one send them again, and so for ever.
func (e *engine) insist(ctx, intake context.Context, receipts []any) error {
	for failures := 0; ; failures++ {
		err := e.source.Settle(ctx, receipts)
		problem, needsPerson := errors.AsType[*relayspec.Problem](err)
		e.dispatcher.state.report(settleProblem, problem)
		if !needsPerson || !source.Sleep(intake, e.dispatcher.timing.backoff(failures)) {
			return err
		}
	}
}
