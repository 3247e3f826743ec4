package rabbitmq

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/waybill-operator/waybill/internal/publish"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

// confirmChannel is a channel in confirm mode that one call uses at a time.
type confirmChannel struct {
	*amqp.Channel
	link *publisherLink
	// returns has room for every message in flight: the library drops a return
	// that does not fit, and the ack that follows would pass for a confirm.
	returns chan amqp.Return
	closes  chan *amqp.Error
}

// routed identifies a message in a return, which has no delivery tag.
type routed struct{ routingKey, id string }

type inFlight struct {
	// place is the message's place in flight.indices.
	place   int
	routed  routed
	confirm *amqp.DeferredConfirmation
}

// flight is one pass over some messages. RabbitMQ lets later messages overtake
// one that it nacks, so each lane has one message in flight at most.
type flight struct {
	*confirmChannel
	call    *publish.Call
	indices []int
	build   func(int) Publishing
	// frameRoom is what a message's properties may take.
	frameRoom int
	// next is the place of the following message in the same lane, or 0.
	next     []int
	answered []bool
	ready    []int
	sent     []inFlight
	returned map[routed]struct{}
}

func (c *confirmChannel) send(ctx context.Context, call *publish.Call, indices []int, build func(int) Publishing, firstHop bool) {
	f := flight{confirmChannel: c, call: call, indices: indices, build: build, next: make([]int, len(indices)), answered: make([]bool, len(indices))}
	if f.frameRoom = c.link.conn.Config.FrameSize; firstHop {
		// The broker adds headers at each retry without minding the frame size, and a
		// client that is sent too large a frame drops its connection, on every delivery.
		f.frameRoom -= f.frameRoom / 8
	}
	last := make(map[publish.Lane]int, len(indices))
	for place, i := range indices {
		lane, ordered := call.Lane(i)
		if before, follows := last[lane]; ordered && follows {
			f.next[before] = place
		} else {
			f.ready = append(f.ready, place)
		}
		if ordered {
			last[lane] = place
		}
	}
	var err error
	for err == nil && len(f.ready)+len(f.sent) > 0 {
		c.link.socket.burst(func() { err = f.publishReady(ctx) })
		if err == nil {
			err = f.collect(ctx)
		}
	}
	if err != nil {
		f.giveUp(ctx, err)
	}
}

func (f *flight) publishReady(ctx context.Context) error {
	for len(f.ready) > 0 && len(f.sent) < cap(f.returns) {
		if err := ctx.Err(); err != nil {
			return err
		}
		place := f.ready[0]
		f.ready = f.ready[1:]
		i := f.indices[place]
		if f.call.Behind(i) {
			f.finish(place)
			continue
		}
		message := f.build(i)
		if err := checkPublishing(&message, f.frameRoom); err != nil {
			f.call.Fail(i, delivery.Invalid, err)
			f.finish(place)
			continue
		}
		message.DeliveryMode = amqp.Persistent
		confirm, err := f.PublishWithDeferredConfirm(f.link.options.Exchange, message.RoutingKey, true, false, message.Publishing)
		if err != nil {
			return err
		}
		f.sent = append(f.sent, inFlight{place, routed{message.RoutingKey, message.MessageId}, confirm})
	}
	return nil
}

func (f *flight) finish(place int) {
	f.answered[place] = true
	if next := f.next[place]; next != 0 {
		f.ready = append(f.ready, next)
	}
}

// collect waits for the oldest answer, and takes those that have come with it.
func (f *flight) collect(ctx context.Context) error {
	if len(f.sent) == 0 {
		return nil
	}
	select {
	case <-f.sent[0].confirm.Done():
	case <-ctx.Done():
		return ctx.Err()
	}
	for len(f.sent) > 0 {
		message := f.sent[0]
		select {
		case <-message.confirm.Done():
		default:
			return nil
		}
		// The library reports a close as a nack.
		if !message.confirm.Acked() && f.IsClosed() {
			return amqp.ErrClosed
		}
		f.answer(message)
		f.sent = f.sent[1:]
	}
	return nil
}

// answer records the broker's answer to a message.
func (f *flight) answer(message inFlight) {
	switch i := f.indices[message.place]; {
	case !message.confirm.Acked():
		f.call.Fail(i, delivery.Refused, publish.OfDestination(
			fmt.Errorf("RabbitMQ refused (nack) a message for routing key %q: a queue is full or has no leader", message.routed.routingKey)))
	case f.wasReturned(message.routed):
		f.call.Fail(i, delivery.Unroutable, fmt.Errorf("no queue is bound to exchange %q for routing key %q: bind one, for example with a DeliveryPolicy",
			f.link.options.Exchange, message.routed.routingKey))
	default:
		f.call.Confirm(i)
	}
	f.finish(message.place)
}

// wasReturned must be asked after the ack. The library queues a return before
// it passes on the ack, so draining here cannot miss one.
func (f *flight) wasReturned(message routed) bool {
	for len(f.returns) > 0 {
		back := <-f.returns
		if f.returned == nil {
			f.returned = map[routed]struct{}{}
		}
		f.returned[routed{back.RoutingKey, back.MessageId}] = struct{}{}
	}
	_, returned := f.returned[message]
	return returned
}

// giveUp gives an outcome to the messages that have none.
func (f *flight) giveUp(ctx context.Context, err error) {
	// Queues answer in any order, and one that is silent must not have the others' messages sent again.
	for _, message := range f.sent {
		if message.confirm.Acked() {
			f.answer(message)
		}
	}
	var open []int
	for place, i := range f.indices {
		if !f.answered[place] {
			open = append(open, i)
		}
	}
	var closure *amqp.Error
	if f.IsClosed() {
		select {
		case closure = <-f.closes:
		case <-ctx.Done():
		}
	} else {
		f.link.abandon() // answers may still come on this channel
	}

	var verdict delivery.Outcome
	switch {
	case closure == nil || !closure.Server:
		if closure != nil {
			err = closure
		}
		f.call.FailAll(open, delivery.Unknown, fmt.Errorf("no confirm from RabbitMQ: %w", cmp.Or(f.link.blocked(), ctx.Err(), err)))
		return
	case closure.Code == amqp.PreconditionFailed:
		verdict = delivery.Invalid
	case closure.Code == amqp.AccessRefused && strings.Contains(closure.Reason, "access to topic"):
		verdict = delivery.Unroutable
	case closure.Code == amqp.AccessRefused || closure.Code == amqp.NotFound:
		f.call.FailAll(open, delivery.Refused, fmt.Errorf("RabbitMQ refuses to publish: %w", closure))
		return
	default:
		f.call.FailAll(open, delivery.Unknown, fmt.Errorf("RabbitMQ closed the channel: %w", closure))
		return
	}
	// The broker closed the channel over one message, and does not say which.
	for _, i := range open {
		if !f.call.Behind(i) {
			f.call.Suspect(i, verdict, fmt.Errorf("RabbitMQ rejects the message: %w", closure))
		}
	}
}
