// Package replay previews, replays or discards a policy's dead letters, at a bounded rate and in
// bounded memory. A letter leaves its queue only after its copy is confirmed.
package replay

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/waybill-operator/waybill/internal/kafka"
	"github.com/waybill-operator/waybill/internal/letters"
	"github.com/waybill-operator/waybill/internal/rabbitmq"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

const (
	// stepTimeout bounds the sending and settling of one batch, and the closing of the queue.
	stepTimeout = 30 * time.Second
	// stopGrace is how long a batch under way, and then the closing, may go on after a stop.
	stopGrace  = 8 * time.Second
	resendWait = 200 * time.Millisecond
	// stepsPerSecond is how finely a rate is kept.
	stepsPerSecond = 10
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
	r := &run{box: box, job: job, limiter: rate.NewLimiter(rate.Inf, 0), step: letters.MaxBatch}
	if job.Action != delivery.Preview {
		r.progress.Handled, r.progress.Reserved = earlier.Handled, max(earlier.Reserved, earlier.Handled)
		if perSecond := job.Select.PerSecond; perSecond > 0 {
			r.step = min(max(perSecond/stepsPerSecond, 1), letters.MaxBatch)
			r.limiter = rate.NewLimiter(rate.Limit(perSecond), r.step)
		}
	}
	r.progress.Examined, r.progress.Total = r.progress.Handled, r.progress.Handled+box.Size()
	r.chosen = r.progress.Reserved

	if box.Size() > 4*letters.MaxBatch && job.Select.PerSecond == 0 {
		defer relaxCollector()()
	}

	// Unbuffered, so that one batch is read while one is sent, and no more are in memory.
	steps := make(chan step)
	group, reading := errgroup.WithContext(ctx)
	group.Go(func() error {
		defer close(steps)
		return r.read(reading, steps)
	})
	group.Go(func() error {
		for s := range steps {
			if err := gracefully(ctx, func(ctx context.Context) error { return r.carryOut(ctx, s) }); err != nil {
				return err
			}
		}
		return nil
	})
	err := group.Wait()
	return r.progress, errors.Join(err, gracefully(ctx, box.Close))
}

// gracefully runs f under a deadline, and lets it go on for a while after ctx ends.
func gracefully(ctx context.Context, f func(context.Context) error) error {
	patient, cancel := context.WithTimeout(context.WithoutCancel(ctx), stepTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(stopGrace, cancel) })()
	return f(patient)
}

type run struct {
	box     letters.Box
	job     Job
	limiter *rate.Limiter
	// step is the most letters that are taken at once.
	step int

	// chosen and passedOver belong to the goroutine that reads, and progress to the one that sends.
	chosen, passedOver int64
	progress           Progress
}

// step is letters in the order of the queue, with the fate of each decided.
type step struct {
	letters                         []letters.Letter
	taken, tooOld, undated, inexact int
}

func (r *run) read(ctx context.Context, steps chan<- step) error {
	for {
		// Letters that are read for nothing lose their place, so no more are read than can be used
		// until some stay anyway. From then on, only a whole pass keeps their order.
		limit := int64(r.step)
		if r.job.Select.Max > 0 {
			limit = min(limit, max(r.job.Select.Max-r.chosen, 0))
		}
		if limit = min(limit+r.passedOver, letters.MaxBatch); limit == 0 {
			return nil
		}
		batch, err := r.box.Read(ctx, int(limit))
		if err != nil || len(batch) == 0 {
			return err
		}
		for len(batch) > 0 {
			next := r.choose(batch)
			batch = batch[len(next.letters):]
			if err := r.limiter.WaitN(ctx, next.taken); err != nil {
				return err
			}
			select {
			case steps <- next:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	}
}

// choose decides on letters from the start of the batch, until a step is full.
func (r *run) choose(batch []letters.Letter) (s step) {
	selection := r.job.Select
	for i := range batch {
		if s.taken == r.step {
			break
		}
		letter := &batch[i]
		s.letters = batch[:i+1]
		switch {
		case letter.ReplayedBy == r.job.ID, !selection.Matches(letter.LetterSummary), selection.Max > 0 && r.chosen >= selection.Max:
		case letter.FirstSeen.Before(r.job.NotSeenBefore):
			s.tooOld++
		case letter.Undated && r.job.SparesUndated:
			s.undated++
		case letter.Inexact && r.job.SparesInexact:
			s.inexact++
		default:
			letter.Taken = true
			s.taken++
			r.chosen++
		}
		if !letter.Taken || r.job.Action == delivery.Preview {
			r.passedOver++
		}
	}
	return s
}

func (r *run) carryOut(ctx context.Context, s step) error {
	p := &r.progress
	if r.job.Action == delivery.Preview {
		for i := range s.letters {
			if letter := &s.letters[i]; letter.Taken && len(p.Letters) < delivery.MaxListed {
				p.Letters = append(p.Letters, letter.LetterSummary)
			}
			s.letters[i].Taken = false
		}
		p.Handled += int64(s.taken)
	} else if s.taken > 0 {
		p.Reserved += int64(s.taken)
		if err := r.job.Save(ctx, *p); err != nil {
			p.Reserved -= int64(s.taken)
			return err
		}
	}
	for rest := s.letters; len(rest) > 0; {
		settled, err := r.remove(ctx, rest)
		if err != nil {
			return err
		}
		rest = rest[settled:]
	}
	p.TooOld, p.Undated, p.Inexact = p.TooOld+int64(s.tooOld), p.Undated+int64(s.undated), p.Inexact+int64(s.inexact)
	return r.job.Save(ctx, *p)
}

// remove sends and settles as many letters from the start of the batch as the box has made way for.
func (r *run) remove(ctx context.Context, batch []letters.Letter) (settled int, err error) {
	p, unsendable := &r.progress, 0
	free, err := r.box.MakeWay(ctx, batch)
	if err == nil && r.job.Action == delivery.Replay {
		unsendable, err = r.resend(ctx, batch[:free])
	}
	if err != nil {
		p.Reserved -= countTaken(batch) // they are all still in the queue
		return 0, err
	}
	if err := r.box.Settle(ctx, batch[:free]); err != nil {
		return 0, err
	}
	p.Examined, p.Handled, p.Unsendable = p.Examined+int64(free), p.Handled+countTaken(batch[:free]), p.Unsendable+int64(unsendable)
	return free, nil
}

func countTaken(batch []letters.Letter) (count int64) {
	for i := range batch {
		if batch[i].Taken {
			count++
		}
	}
	return count
}

// resend publishes the taken letters until each is confirmed. One that the broker can never accept stays.
func (r *run) resend(ctx context.Context, batch []letters.Letter) (unsendable int, err error) {
	waiting := make([]int, 0, len(batch))
	for i, letter := range batch {
		if letter.Taken {
			waiting = append(waiting, i)
		}
	}
	for len(waiting) > 0 {
		sending := batch
		if len(waiting) < len(batch) {
			sending = make([]letters.Letter, len(waiting))
			for i, at := range waiting {
				sending[i] = batch[at]
			}
		}
		var again []int
		for i, result := range r.box.Resend(ctx, sending, r.job.ID) {
			switch result.Outcome {
			case delivery.Confirmed:
			case delivery.Invalid:
				batch[waiting[i]].Taken = false
				unsendable++
			default:
				if len(again) == 0 {
					err = result.Err
				}
				again = append(again, waiting[i])
			}
		}
		if waiting = again; len(waiting) > 0 {
			select {
			case <-ctx.Done():
				return 0, fmt.Errorf("the broker does not take the replayed letters: %w", err)
			case <-time.After(resendWait):
			}
		}
	}
	return unsendable, nil
}
