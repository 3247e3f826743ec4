package rabbitmq

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/waybill-operator/waybill/internal/topology"
)

// journalLink is one connection to the stream. It is not the subscription's, since it publishes.
type journalLink struct {
	conn *amqp.Connection
	// writing keeps entries in the order in which they were made.
	writing sync.Mutex
	channel *amqp.Channel
}

func (l *journalLink) close() { _ = l.conn.CloseDeadline(time.Now().Add(time.Second)) }

// connect returns a link that has read all that was in the stream when it was opened.
func (j *attemptJournal) connect(ctx context.Context) (*journalLink, error) {
	select {
	case j.opening <- struct{}{}:
		defer func() { <-j.opening }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if j.link != nil && !j.link.channel.IsClosed() {
		return j.link, nil
	}
	if j.link != nil {
		j.link.close()
		j.link = nil
	}
	if err := j.ctx.Err(); err != nil {
		return nil, err
	}
	if time.Since(j.failedAt) < journalPause {
		return nil, j.failure
	}
	link, err := j.open(ctx)
	if errors.Is(ctx.Err(), context.Canceled) && err != nil {
		return nil, err
	}
	if err != nil {
		j.failure, j.failedAt = fmt.Errorf("stream %s: %w", j.stream, err), time.Now()
		return nil, j.failure
	}
	j.link = link
	return link, nil
}

func (j *attemptJournal) open(ctx context.Context) (_ *journalLink, err error) {
	link := new(journalLink)
	if link.conn, err = Dial(ctx, j.Connection.RabbitMQ, j.ClientID+" attempts"); err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, link.close)
	defer func() {
		if stop(); err != nil {
			link.close()
		}
	}()
	if link.channel, err = link.conn.Channel(); err != nil {
		return nil, err
	}
	incoming, err := j.declare(link.channel)
	if accessRefused(err) {
		return nil, fmt.Errorf("give the consumer all three permissions on it: %w", err)
	}
	if err != nil {
		return nil, err
	}
	// Reading back a write of our own shows that all before it has been read.
	marker, caughtUp := rand.Text(), make(chan error, 1)
	go j.follow(link, incoming, marker, caughtUp)
	if err := j.write(ctx, link, nil, marker); err != nil {
		return nil, err
	}
	return link, <-caughtUp
}

// declare makes the stream, and an exchange of the same name for it: writing
// through the default exchange would take the right to write to any queue.
func (j *attemptJournal) declare(channel *amqp.Channel) (<-chan amqp.Delivery, error) {
	if _, err := channel.QueueDeclare(j.stream, true, false, false, false, amqp.Table(topology.AttemptJournalArguments(j.Settings))); err != nil {
		return nil, err
	}
	// Deleting the stream unbinds the exchange, which then goes too.
	if err := channel.ExchangeDeclare(j.stream, amqp.ExchangeFanout, true, true, false, false, nil); err != nil {
		return nil, err
	}
	if err := errors.Join(channel.QueueBind(j.stream, "", j.stream, false, nil), channel.Qos(journalPrefetch, 0, false), channel.Confirm(false)); err != nil {
		return nil, err
	}
	return channel.Consume(j.stream, j.ClientID, false, false, false, false, amqp.Table{"x-stream-offset": "first"})
}

func (j *attemptJournal) follow(link *journalLink, incoming <-chan amqp.Delivery, marker string, caughtUp chan<- error) {
	defer link.close()
	report := func(err error) {
		if caughtUp != nil {
			caughtUp <- err
			caughtUp = nil
		}
	}
	defer report(amqp.ErrClosed)
	for raw := range incoming {
		if err := j.apply(raw.Body, caughtUp == nil); errors.Is(err, errNewerJournal) {
			report(err)
			return
		}
		if raw.MessageId == marker {
			report(nil)
		}
		if raw.DeliveryTag%(journalPrefetch/2) == 0 && raw.Ack(true) != nil {
			return
		}
	}
}

func (j *attemptJournal) close() {
	j.opening <- struct{}{}
	defer func() { <-j.opening }()
	if j.link != nil {
		j.link.close()
	}
}
