package dispatch

import (
	"context"
	"errors"
	"hash/maphash"
	"sync"
	"time"

	"github.com/waybill-operator/waybill/pkg/delivery"
)

const (
	maxSuspects = 1 << 14
	// deathWait lets a dying service close its port before the next suspect knocks.
	deathWait = 100 * time.Millisecond
)

// suspects are the messages whose last request ended in a broken connection.
// When one message kills the service, all those in flight fail with it and come
// back at the same moment, so they would share every attempt and its fate.
// Sending suspects one at a time parts them.
type suspects struct {
	seed maphash.Seed
	lane chan struct{}

	mu  sync.Mutex
	ids map[uint64]bool
}

func newSuspects() *suspects {
	return &suspects{seed: maphash.MakeSeed(), lane: make(chan struct{}, 1), ids: map[uint64]bool{}}
}

// turn is the right to send one message.
type turn struct {
	suspects *suspects
	id       uint64
	inLane   bool
}

// await returns at once unless message is a suspect. Then it waits for the
// lane, and renews the lease that the wait has used.
func (s *suspects) await(ctx context.Context, message *delivery.Received, lease time.Duration) (turn, error) {
	t := turn{suspects: s, id: maphash.String(s.seed, message.ID)}
	if message.ID == "" {
		t.id = maphash.Bytes(s.seed, message.Payload)
	}
	s.mu.Lock()
	t.inLane = s.ids[t.id]
	s.mu.Unlock()
	if !t.inLane {
		return t, nil
	}
	select {
	case s.lane <- struct{}{}:
		// If it cannot be renewed, the request has what is left of it.
		_ = message.Extend(lease)
		return t, nil
	case <-ctx.Done():
		return turn{}, delivery.Unavailable(errors.New("the message is waiting its turn after a broken connection"))
	}
}

// end records the result of the request and frees the lane.
func (t turn) end(result error) {
	s, broke := t.suspects, errors.Is(result, errConnectionBroke)
	if !broke && !t.inLane {
		return
	}
	s.mu.Lock()
	if broke {
		// Dead letters never return to be cleared.
		if len(s.ids) >= maxSuspects {
			clear(s.ids)
		}
		s.ids[t.id] = true
	} else if !delivery.IsUnavailable(result) {
		delete(s.ids, t.id)
	}
	s.mu.Unlock()
	if t.inLane {
		if broke {
			time.Sleep(deathWait)
		}
		<-s.lane
	}
}
