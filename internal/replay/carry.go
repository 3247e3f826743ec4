package replay

import (
	"context"
	"fmt"
	"time"

	"github.com/waybill-operator/waybill/internal/letters"
	"github.com/waybill-operator/waybill/internal/source"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

const resendWait = 200 * time.Millisecond

// carrier does to the letters what was decided, and counts it.
type carrier struct {
	box      letters.Box
	job      Job
	progress Progress
}

func (c *carrier) carryOut(ctx context.Context, s step) error {
	p := &c.progress
	if c.job.Action == delivery.Preview {
		for i := range s.letters {
			if letter := &s.letters[i]; letter.Taken && len(p.Letters) < delivery.MaxListed {
				p.Letters = append(p.Letters, letter.LetterSummary)
			}
			s.letters[i].Taken = false
		}
		p.Handled += int64(s.taken)
	} else if s.taken > 0 {
		p.Reserved += int64(s.taken)
		if err := c.job.Save(ctx, *p); err != nil {
			p.Reserved -= int64(s.taken)
			return err
		}
	}
	for rest := s.letters; len(rest) > 0; {
		settled, err := c.remove(ctx, rest)
		if err != nil {
			return err
		}
		rest = rest[settled:]
	}
	p.TooOld, p.Undated, p.Inexact = p.TooOld+int64(s.tooOld), p.Undated+int64(s.undated), p.Inexact+int64(s.inexact)
	return c.job.Save(ctx, *p)
}

// remove sends and settles as many letters from the start of the batch as the box has made way for.
func (c *carrier) remove(ctx context.Context, batch []letters.Letter) (settled int, err error) {
	p, unsendable := &c.progress, 0
	free, err := c.box.MakeWay(ctx, batch)
	if err == nil && c.job.Action == delivery.Replay {
		unsendable, err = c.resend(ctx, batch[:free])
	}
	if err != nil {
		p.Reserved -= countTaken(batch) // they are all still in the queue
		return 0, err
	}
	if err := c.box.Settle(ctx, batch[:free]); err != nil {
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
func (c *carrier) resend(ctx context.Context, batch []letters.Letter) (unsendable int, err error) {
	waiting := make([]int, 0, len(batch))
	for i := range batch {
		if batch[i].Taken {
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
		for i, result := range c.box.Resend(ctx, sending, c.job.ID) {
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
		if waiting = again; len(waiting) > 0 && !source.Sleep(ctx, resendWait) {
			return 0, fmt.Errorf("the broker does not take the replayed letters: %w", err)
		}
	}
	return unsendable, nil
}
