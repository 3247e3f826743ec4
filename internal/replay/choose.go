package replay

import (
	"context"

	"golang.org/x/time/rate"

	"github.com/waybill-operator/waybill/internal/letters"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

// stepsPerSecond is how finely a rate is kept.
const stepsPerSecond = 10

// chooser reads the letters and decides which are taken, and when.
type chooser struct {
	box     letters.Box
	job     Job
	limiter *rate.Limiter
	// step is the most letters that are taken at once.
	step int
	// chosen counts against the job's maximum. passedOver counts the letters that stay.
	chosen, passedOver int64
}

func newChooser(box letters.Box, job Job, chosen int64) *chooser {
	c := &chooser{box: box, job: job, limiter: rate.NewLimiter(rate.Inf, 0), step: letters.MaxBatch, chosen: chosen}
	if perSecond := job.Select.PerSecond; perSecond > 0 && job.Action != delivery.Preview {
		c.step = min(max(perSecond/stepsPerSecond, 1), letters.MaxBatch)
		c.limiter = rate.NewLimiter(rate.Limit(perSecond), c.step)
	}
	return c
}

// step is letters in the order of the queue, with the fate of each decided.
type step struct {
	letters                         []letters.Letter
	taken, tooOld, undated, inexact int
}

// read sends steps to the end of the pass. Their receiver must be done with each before it takes the next.
func (c *chooser) read(ctx context.Context, steps chan<- step) error {
	// Once a step of one batch is received, the batch before it is done with, and its memory serves for the next.
	last, spare := make([]letters.Letter, 0, letters.MaxBatch), make([]letters.Letter, 0, letters.MaxBatch)
	for {
		// Letters that are read for nothing lose their place, so no more are read than can be used
		// until some stay anyway. From then on, only a whole pass keeps their order.
		limit := int64(c.step)
		if c.job.Select.Max > 0 {
			limit = min(limit, max(c.job.Select.Max-c.chosen, 0))
		}
		if limit = min(limit+c.passedOver, letters.MaxBatch); limit == 0 {
			return nil
		}
		batch, err := c.box.Read(ctx, spare[:limit])
		if err != nil || len(batch) == 0 {
			return err
		}
		last, spare = letters.Reuse(spare, batch), last
		for len(batch) > 0 {
			next := c.choose(batch)
			batch = batch[len(next.letters):]
			if err := c.limiter.WaitN(ctx, next.taken); err != nil {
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
func (c *chooser) choose(batch []letters.Letter) (s step) {
	selection := c.job.Select
	for i := range batch {
		if s.taken == c.step {
			break
		}
		letter := &batch[i]
		s.letters = batch[:i+1]
		switch {
		case letter.ReplayedBy == c.job.ID, !selection.Matches(letter.LetterSummary), selection.Max > 0 && c.chosen >= selection.Max:
		case letter.FirstSeen.Before(c.job.NotSeenBefore):
			s.tooOld++
		case letter.Undated && c.job.SparesUndated:
			s.undated++
		case letter.Inexact && c.job.SparesInexact:
			s.inexact++
		default:
			letter.Taken = true
			s.taken++
			c.chosen++
		}
		if !letter.Taken || c.job.Action == delivery.Preview {
			c.passedOver++
		}
	}
	return s
}
