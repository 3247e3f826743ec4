package relay

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"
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

	batches   chan Batch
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
	parked, err := openParked(ctx, s)
	if err != nil {
		return err
	}
	encode, err := encoderFor(s)
	if err != nil {
		return err
	}
	source, err := r.openSource(ctx, stopping, s, mode)
	if source == nil {
		return err
	}
	defer source.Close()
	defer r.forgiveSoon()()

	e := &engine{
		source: source, parked: parked, rerouted: r.rerouted,
		dispatcher: &dispatcher{publisher: publisher, encode: encode, config: r.config.Load, timing: r.timing, state: r.state},
		batches:    make(chan Batch), done: make(chan doneBatch, 256), unsettled: semaphore.NewWeighted(maxUnsettled),
	}
	group, ctx := errgroup.WithContext(ctx)
	intake, stopIntake := context.WithCancel(ctx)
	defer stopIntake()
	defer context.AfterFunc(stopping, stopIntake)()
	group.Go(func() error { return e.read(intake) })
	group.Go(func() error { return e.send(ctx, intake) })
	group.Go(func() error { return e.settle(ctx) })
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
		select {
		case e.batches <- batch:
		case <-intake.Done():
			return nil
		}
	}
}

// send takes turns between new rows and parked ones, so that a key is never in both hands.
func (e *engine) send(ctx, intake context.Context) error {
	defer close(e.done)
	sweep := newSweep(e.parked, e.dispatcher)
	tasks := taskRunner{sweep: newSweep(e.parked, e.dispatcher), config: e.dispatcher.config, state: e.dispatcher.state}
	due := time.NewTimer(0)
	defer due.Stop()
	for {
		var err error
		select {
		case <-intake.Done():
		case batch := <-e.batches:
			err = e.sendBatch(ctx, intake, batch)
		case <-e.rerouted:
			sweep.rewind()
			due.Reset(0)
		case <-due.C:
			// The sweep waits for a task, or it would send rows that are about to be discarded.
			var busy bool
			var pause time.Duration
			if busy, pause, err = tasks.step(ctx, intake); busy {
				sweep.rewind()
			} else if err == nil {
				pause, err = sweep.step(ctx, intake)
			}
			due.Reset(pause)
		}
		// A stop leaves the batch in hand unsettled, but lets earlier ones settle.
		if intake.Err() != nil {
			return nil
		}
		if err != nil {
			return err
		}
	}
}

func (e *engine) sendBatch(ctx, intake context.Context, batch Batch) error {
	shipment := newShipment(batch.Rows)
	if err := e.parked.holdBack(ctx, shipment); err != nil {
		return err
	}
	if err := e.dispatcher.dispatch(ctx, intake, shipment); err != nil {
		return err
	}
	if err := e.parked.park(ctx, shipment); err != nil {
		return err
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

func (e *engine) settle(ctx context.Context) error {
	for first := range e.done {
		receipts, weight := []any{first.receipt}, first.weight
		if weight < batchRows/4 && len(e.done) == 0 {
			sleep(ctx, settleLinger)
		}
		for range len(e.done) {
			next := <-e.done
			receipts, weight = append(receipts, next.receipt), weight+next.weight
		}
		if err := e.source.Settle(ctx, receipts); err != nil {
			return fmt.Errorf("settle sent rows: %w", err)
		}
		e.unsettled.Release(weight)
	}
	return nil
}
