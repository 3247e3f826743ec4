package rabbitmq

import (
	"context"
	"slices"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/waybill-operator/waybill/internal/source"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

const (
	// ackLinger lets acks gather, if the prefetch is at least lingerFrom and so can spare the time.
	ackLinger  = time.Millisecond
	lingerFrom = 64
)

// acker settles one channel's deliveries. It sends one frame for a run of acks,
// and one write for all its frames.
type acker struct {
	channel  *amqp.Channel
	socket   *corkedSocket
	claim    *source.Claim
	prefetch int
	kick     chan struct{}

	mu sync.Mutex
	// unsettled are the tags that no frame may cover, and bytes their size.
	unsettled source.Window
	bytes     int
	acked     []int64
	// barrier, if set, is closed once the broker has read all of acked.
	barrier chan struct{}
}

func newAcker(channel *amqp.Channel, socket *corkedSocket, claim *source.Claim, prefetch int) *acker {
	return &acker{channel: channel, socket: socket, claim: claim, prefetch: prefetch, kick: make(chan struct{}, 1)}
}

// hold takes note of a delivery, and returns what is now unsettled.
func (a *acker) hold(tag uint64, size int) (count, bytes int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.unsettled.Add(int64(tag))
	a.bytes += size
	return len(a.unsettled), a.bytes
}

func (a *acker) add(tag uint64, size int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.unsettled.Remove(int64(tag)) {
		a.bytes -= size
		a.acked = append(a.acked, int64(tag))
		a.wake()
	}
}

// reject leaves the tag unsettled until its frame is written, or a run of acks could swallow it.
func (a *acker) reject(tag uint64, size int) error {
	a.mu.Lock()
	a.bytes -= size
	a.mu.Unlock()
	if err := a.channel.Reject(tag, false); err != nil {
		return err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.unsettled.Remove(int64(tag))
	return nil
}

// await returns nil once the broker has read all that has been settled so far.
func (a *acker) await(ctx context.Context) error {
	a.mu.Lock()
	if a.barrier == nil {
		a.barrier = make(chan struct{})
	}
	barrier := a.barrier
	a.mu.Unlock()
	a.wake()
	select {
	case <-barrier:
		return nil
	case <-a.claim.Held().Done():
		return delivery.ErrRevoked
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (a *acker) wake() {
	select {
	case a.kick <- struct{}{}:
	default:
	}
}

// run ends with the claim or at an error, which means that the channel is closed.
func (a *acker) run() {
	for {
		select {
		case <-a.claim.Held().Done():
			return
		case <-a.kick:
		}
		if a.flush() != nil {
			return
		}
		if a.prefetch >= lingerFrom {
			time.Sleep(ackLinger)
		}
	}
}

func (a *acker) flush() error {
	a.mu.Lock()
	tags, barrier := a.acked, a.barrier
	a.acked, a.barrier = nil, nil
	oldest := int64(-1)
	if len(a.unsettled) > 0 {
		oldest = a.unsettled[0]
	}
	a.mu.Unlock()

	slices.Sort(tags)
	run := len(tags)
	if oldest >= 0 {
		run, _ = slices.BinarySearch(tags, oldest)
	}
	var err error
	a.socket.burst(func() {
		for i := max(run-1, 0); i < len(tags) && err == nil; i++ {
			err = a.channel.Ack(uint64(tags[i]), i < run)
		}
	})
	if err != nil || barrier == nil {
		return err
	}
	// An ack has no reply, but a channel takes its frames in order and this one does.
	if err := a.channel.Qos(a.prefetch, 0, false); err != nil {
		return err
	}
	close(barrier)
	return nil
}
