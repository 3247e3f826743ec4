package rabbitmq

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/waybill-operator/waybill/internal/source"
	"github.com/waybill-operator/waybill/internal/topology"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

const (
	maxPrefetch  = math.MaxUint16
	closeTimeout = 2 * time.Second
	// subscribeTimeout gives up on a request that went to a queue's leader just as it was replaced.
	// The broker would wait 65 s before it asked another member.
	subscribeTimeout = 10 * time.Second
	// renewAfter is how many returns to the queue a message may have had before
	// it is replaced by a fresh copy. Restarts and outages return a message
	// through no fault of its own, and the delivery limit would park it.
	renewAfter = 15
)

// subscription is one connection and one channel. Delivery tags mean something
// only there, so whatever settles a delivery is reached through its receipt.
type subscription struct {
	*Source
	conn    *amqp.Connection
	claim   *source.Claim
	acks    *acker
	journal *attemptJournal
	// renewals are the calls of renew that are under way.
	renewals sync.WaitGroup

	ladder        sync.Mutex
	ladderChecked time.Time
	ladderErr     error
}

// subscribe consumes until ctx ends, the subscription is lost, or the prefetch must change.
func (s *Source) subscribe(ctx context.Context, sink source.Sink, window *prefetchWindow) error {
	var socket *corkedSocket
	conn, err := dialThrough(ctx, s.Connection.RabbitMQ, s.ClientID+" "+s.queue, func(opened net.Conn) net.Conn {
		socket = &corkedSocket{Conn: opened, buffer: bufio.NewWriter(opened)}
		return socket
	})
	if err != nil {
		return err
	}
	// No call on a channel takes a context, so closing the connection is what ends one that is stuck.
	hangUp := sync.OnceFunc(func() { _ = conn.CloseDeadline(time.Now().Add(closeTimeout)) })
	defer hangUp()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(closeTimeout, hangUp) })()

	impatience := time.AfterFunc(subscribeTimeout, hangUp)
	channel, incoming, closed, err := s.consume(conn, window.count)
	if !impatience.Stop() {
		return fmt.Errorf("the broker did not start the consumer within %s: check that the queue has a leader", subscribeTimeout)
	}
	if err != nil {
		return err
	}

	sub := &subscription{Source: s, conn: conn, claim: source.NewClaim()}
	sub.acks = newAcker(channel, socket, sub.claim, window.count)
	sub.journal = newAttemptJournal(sub.claim.Held(), s)
	var background sync.WaitGroup
	background.Go(sub.acks.run)
	s.ready.Store(true)

	lost := sub.pump(ctx, incoming, sink, window)

	if lost {
		s.ready.Store(false)
		sub.claim.End()
		sink.Revoke(0, sub.claim)
		err = errors.New("the broker cancelled the consumer: the queue was deleted, or a delivery outlasted the consumer timeout")
		select {
		case cause := <-closed:
			if cause != nil {
				err = cause
			}
		default:
		}
	} else {
		// A shutdown has had its drain. A change of prefetch can wait for the handlers.
		grace := s.Settings.Timeout
		if ctx.Err() != nil {
			grace = 0
		}
		// The consumer is not cancelled first, since a standby would take over while these still run.
		background.Go(func() { discard(incoming) })
		sink.Revoke(grace, sub.claim)
		s.ready.Store(false)
		flushCtx, cancel := context.WithTimeout(context.Background(), closeTimeout)
		defer cancel()
		// A copy that is on its way would be a duplicate, unless its original is acked.
		context.AfterFunc(flushCtx, sub.claim.End)
		sub.renewals.Wait()
		if err := sub.acks.await(flushCtx); err != nil {
			s.Logger.Warn("The broker did not answer the last acks, so the next consumer may repeat some messages", "error", err)
		}
		sub.journal.writeErasures(flushCtx)
		sub.claim.End()
	}
	sub.journal.close()
	hangUp()
	sub.renewals.Wait()
	background.Wait()
	return err
}

func (s *Source) consume(conn *amqp.Connection, prefetch int) (channel *amqp.Channel, incoming <-chan amqp.Delivery, closed <-chan *amqp.Error, err error) {
	if channel, err = conn.Channel(); err != nil {
		return nil, nil, nil, err
	}
	closed = channel.NotifyClose(make(chan *amqp.Error, 1))
	if err = channel.Qos(prefetch, 0, false); err == nil {
		incoming, err = channel.Consume(s.queue, fmt.Sprintf("%s-%x", s.ClientID, s.self), false, false, false, false, nil)
	}
	return channel, incoming, closed, err
}

// discard keeps the client from piling up deliveries that go back to the queue anyway.
func discard(incoming <-chan amqp.Delivery) {
	for open := true; open; {
		_, open = <-incoming
	}
}

// pump offers deliveries to the engine, and reports whether it stopped because the subscription was lost.
func (s *subscription) pump(ctx context.Context, incoming <-chan amqp.Delivery, sink source.Sink, window *prefetchWindow) bool {
	window.restart(time.Now())
	for {
		select {
		case <-ctx.Done():
			return false
		case raw, open := <-incoming:
			if !open {
				return true
			}
			now := time.Now()
			d := s.read(&raw, now)
			heldCount, heldBytes := s.acks.hold(raw.DeliveryTag, d.Size)
			if window.resize(d.Size, heldCount, heldBytes, now) {
				s.Logger.Info("Subscribing again with a prefetch that suits the size of the messages", "prefetch", window.count)
				return false
			}
			if s.wornOut(&raw) {
				s.renewals.Go(func() { s.renew(d, sink) })
			} else {
				sink.Offer(d)
			}
		}
	}
}

func (s *subscription) wornOut(raw *amqp.Delivery) bool {
	return s.returns(raw) >= renewAfter && s.Settings.Ordering != delivery.PerKey && s.Settings.Guarantee != delivery.AtMostOnce
}

// renew swaps d for a copy at the back of the queue. Without the journal, the
// delivery limit is all that stops a message that kills its consumer, so it stays.
func (s *subscription) renew(d *source.Delivery, sink source.Sink) {
	ctx, cancel := context.WithTimeout(s.claim.Open(), dialTimeout)
	defer cancel()
	receipt := receiptOf(d)
	if _, err := s.journal.connect(ctx); err == nil && ctx.Err() == nil {
		// Once the copy is sent, a stop waits for its confirm.
		ctx, cancel := context.WithTimeout(s.claim.Held(), dialTimeout)
		defer cancel()
		if s.replay.PublishRaw(ctx, []Publishing{receipt.copyWith(nil, true)})[0].Outcome == delivery.Confirmed {
			s.acks.add(receipt.tag, d.Size)
			return
		}
	}
	sink.Offer(d)
}

// reject sends d down the retry ladder.
func (s *subscription) reject(ctx context.Context, d *source.Delivery) error {
	if err := s.checkLadder(); err != nil {
		return err
	}
	receipt := receiptOf(d)
	s.journal.erase(receipt)
	if err := s.acks.reject(receipt.tag, d.Size); err != nil {
		return err
	}
	// The reject cannot be taken back, so not hearing of it is no reason to keep the message.
	_ = s.acks.await(ctx)
	return nil
}

// checkLadder keeps a reject from a queue that has no ladder yet, where it would drop the message.
func (s *subscription) checkLadder() error {
	s.ladder.Lock()
	defer s.ladder.Unlock()
	if time.Since(s.ladderChecked) < source.RetryPause.Max {
		return s.ladderErr
	}
	channel, err := s.conn.Channel()
	if err != nil {
		return err
	}
	defer func() { _ = channel.Close() }()
	exchange := topology.ParkExchange(s.queue)
	s.ladderChecked, s.ladderErr = time.Now(), nil
	err = channel.ExchangeDeclarePassive(exchange, amqp.ExchangeFanout, true, false, false, false, nil)
	// Some versions want the configure permission even to look.
	if err != nil && !accessRefused(err) {
		s.ladderErr = fmt.Errorf("the queue has no retry ladder: check that its policy is Ready: %w", err)
	}
	return s.ladderErr
}

// accessRefused reports whether err is the broker's answer to a user who lacks a permission.
func accessRefused(err error) bool {
	refusal, ok := errors.AsType[*amqp.Error](err)
	return ok && refusal.Code == amqp.AccessRefused
}
