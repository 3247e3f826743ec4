// Package replay previews, replays or discards a policy's dead letters, at a bounded rate and in
// bounded memory. A letter leaves its queue only after its copy is confirmed.
package replay

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/waybill-operator/waybill/internal/kafka"
	"github.com/waybill-operator/waybill/internal/letters"
	"github.com/waybill-operator/waybill/internal/rabbitmq"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

const (
	// stepTimeout bounds the sending and settling of one batch, and the closing of the queue.
	stepTimeout = 30 * time.Second
	// stopGrace is how long a batch under way, and then the closing, may go on after a stop.
	stopGrace = 8 * time.Second
)

// Job is one replay.
type Job struct {
	// ID marks the messages, so that one which fails again is not taken again.
	ID     string
	Action delivery.Action
	Select delivery.Selection
	// NotSeenBefore leaves alone a message that is older, as its duplicate marker may be gone. Zero is no limit.
	NotSeenBefore time.Time
	// SparesUndated and SparesInexact leave alone such letters, which may have been parked later than their times say.
	SparesUndated, SparesInexact bool
	// Save hears of progress before and after each batch. If it fails, the run stops.
	Save func(context.Context, Progress) error
}

// Progress is what a run has done, and what a later run of the same job starts from.
type Progress struct {
	delivery.Tally
	// Reserved is Handled plus the batch under way. After a crash all of it counts against the
	// maximum, so that the bound holds.
	Reserved int64
	// TooOld, Undated, Inexact and Unsendable count letters that match, and stay.
	TooOld, Undated, Inexact, Unsendable int64
}

// Open starts a pass over a policy's dead letters.
func Open(ctx context.Context, connection delivery.Connection, settings delivery.Settings, action delivery.Action) (letters.Box, error) {
	if connection.Kafka != nil {
		return kafka.OpenLetters(ctx, connection.Kafka, settings.Kafka, action != delivery.Preview)
	}
	return rabbitmq.OpenLetters(ctx, connection.RabbitMQ, settings.RabbitMQ)
}

// Run makes one pass over the box, and closes it. When ctx ends it finishes the batch under way
// and returns the context's error. Handled letters are gone from the queue, so a run resumes
// simply by making another pass.
func Run(ctx context.Context, box letters.Box, job Job, earlier Progress) (Progress, error) {
	c := &carrier{box: box, job: job}
	p := &c.progress
	if job.Action != delivery.Preview {
		p.Handled, p.Reserved = earlier.Handled, max(earlier.Reserved, earlier.Handled)
	}
	p.Examined, p.Total = p.Handled, p.Handled+box.Size()
	choosing := newChooser(box, job, p.Reserved)

	// Unbuffered, so that one batch is read while one is sent, and no more are in memory.
	steps := make(chan step)
	group, reading := errgroup.WithContext(ctx)
	group.Go(func() error {
		defer close(steps)
		return choosing.read(reading, steps)
	})
	group.Go(func() error {
		for s := range steps {
			if err := gracefully(ctx, func(ctx context.Context) error { return c.carryOut(ctx, s) }); err != nil {
				return err
			}
		}
		return nil
	})
	err := group.Wait()
	return c.progress, errors.Join(err, gracefully(ctx, box.Close))
}

// gracefully runs f under a deadline, and lets it go on for a while after ctx ends.
func gracefully(ctx context.Context, f func(context.Context) error) error {
	patient, cancel := context.WithTimeout(context.WithoutCancel(ctx), stepTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(stopGrace, cancel) })()
	return f(patient)
}
