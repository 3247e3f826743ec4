package rabbitmq

import (
	"context"
	"time"

	"github.com/waybill-operator/waybill/internal/letters"
	"github.com/waybill-operator/waybill/internal/source"
)

const (
	// newcomerTime bounds the reading of letters that came during a pass, as they may never stop coming.
	newcomerTime = 5 * time.Second
	// returnSilence is how long to wait for letters to be back, which another reader may have taken.
	returnSilence = 10 * time.Second
)

// keepNewcomers adds to the letters that stay those that came during a finished pass. A queue with no
// delivery limit puts a returned letter at its end, so the newest would otherwise be first.
func (b *LetterBox) keepNewcomers(ctx context.Context) (err error) {
	if len(b.kept) == 0 || b.unread > 0 {
		return nil
	}
	var buffer []letters.Letter
	for began := time.Now(); time.Since(began) < newcomerTime; {
		if b.unread, err = b.ready(); err != nil || b.unread == 0 {
			return err
		}
		if buffer == nil {
			buffer = make([]letters.Letter, letters.MaxBatch)
		}
		batch, err := b.Read(ctx, buffer)
		if err != nil {
			return err
		}
		if err := b.Settle(ctx, batch); err != nil {
			return err
		}
	}
	return nil
}

// returnKept gives back the letters that stay, a read at a time, and waits until the queue has them.
// A closed channel would return them in no order, and so does an open one with many nacks under way.
func (b *LetterBox) returnKept(ctx context.Context) error {
	ready, err := b.ready()
	waiting := true
	for _, kept := range b.kept {
		if err == nil {
			err = b.channel.Nack(kept.lastTag, true, true)
		}
		for want, began := ready+kept.count, time.Now(); err == nil && waiting && ready < want; {
			if ready, err = b.ready(); ready < want && !source.Sleep(ctx, time.Millisecond) {
				return ctx.Err()
			}
			waiting = time.Since(began) < returnSilence
		}
	}
	return err
}
