package rabbitmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/waybill-operator/waybill/internal/publish"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

// PublisherOptions say where a Publisher sends.
type PublisherOptions struct {
	// Name is what the broker lists the connection as.
	Name string
	// Exchange takes every message. Empty is the default exchange, where the
	// routing key names a queue.
	Exchange string
	// DeclareAs is the type with which a missing Exchange is declared. Empty
	// leaves it missing.
	DeclareAs string
	// ContentType is that of a Message with no content-type header.
	ContentType string
}

// Publishing is a message with all its AMQP properties.
type Publishing struct {
	RoutingKey string
	amqp.Publishing
}

// Publisher is the delivery.Publisher for RabbitMQ: persistent, mandatory and
// confirmed, on a connection of its own.
type Publisher struct {
	connection *delivery.RabbitMQConnection
	options    PublisherOptions
	// dialing admits one dial at a time, and calls one call for each channel.
	dialing, calls chan struct{}

	mu     sync.Mutex
	link   *publisherLink
	closed bool
}

const maxPublisherChannels = 64

// NewPublisher dials nothing yet.
func NewPublisher(connection *delivery.RabbitMQConnection, options PublisherOptions) *Publisher {
	return &Publisher{
		connection: connection, options: options,
		dialing: make(chan struct{}, 1), calls: make(chan struct{}, maxPublisherChannels),
	}
}

// Publish implements delivery.Publisher. The id travels as message-id, the key
// as the header "key", and header values as strings.
func (p *Publisher) Publish(ctx context.Context, messages []delivery.Message) []delivery.Result {
	now := time.Now()
	lane := func(i int) (publish.Lane, bool) { return publish.LaneOf(&messages[i]) }
	return p.run(ctx, len(messages), true, lane, func(i int) Publishing {
		m := &messages[i]
		out := Publishing{m.Topic, amqp.Publishing{MessageId: m.ID, Body: m.Payload, Timestamp: m.Time, ContentType: p.options.ContentType}}
		if m.Time.IsZero() {
			out.Timestamp = now
		}
		if len(m.Headers) == 0 && m.Key == nil {
			return out
		}
		out.Headers = make(amqp.Table, len(m.Headers)+1)
		for _, header := range m.Headers {
			out.Headers[header.Key] = nil
			if header.Value != nil {
				out.Headers[header.Key] = string(header.Value)
			}
		}
		if m.Key != nil {
			out.Headers[delivery.HeaderKey] = string(m.Key)
		}
		out.ContentType = cmp.Or(m.Headers.Get("content-type"), out.ContentType)
		return out
	})
}

// PublishRaw is Publish for messages that must keep their AMQP properties, as a
// dead letter does. It leaves out what belongs to the first publisher alone:
// user-id, which the broker checks, and CC and BCC, which would route copies.
func (p *Publisher) PublishRaw(ctx context.Context, messages []Publishing) []delivery.Result {
	lane := func(i int) (publish.Lane, bool) {
		key, ordered := messages[i].Headers[delivery.HeaderKey].(string)
		return publish.Lane{Topic: messages[i].RoutingKey, Key: key}, ordered
	}
	return p.run(ctx, len(messages), false, lane, func(i int) Publishing {
		out := messages[i]
		out.UserId, out.Headers = "", maps.Clone(out.Headers)
		maps.DeleteFunc(out.Headers, func(name string, _ any) bool { return isRoutingHeader(name) })
		return out
	})
}

func (p *Publisher) run(ctx context.Context, count int, firstHop bool, lane func(int) (publish.Lane, bool), build func(int) Publishing) []delivery.Result {
	return publish.Run(count, lane, func(call *publish.Call, indices []int, _ bool) {
		err := p.withChannel(ctx, len(indices), func(channel *confirmChannel) { channel.send(ctx, call, indices, build, firstHop) })
		if errors.Is(err, errBlocked) {
			call.FailAll(indices, delivery.Refused, err)
		} else if err != nil {
			call.FailAll(indices, delivery.Unknown, err)
		}
	})
}

// Ping checks that the broker accepts the login and is not blocking, and
// declares the exchange if that is asked for.
func (p *Publisher) Ping(ctx context.Context) error {
	return p.withChannel(ctx, 1, func(*confirmChannel) {})
}

// withChannel lends a channel to use, which it does not call if it returns an error.
func (p *Publisher) withChannel(ctx context.Context, messages int, use func(*confirmChannel)) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	select {
	case p.calls <- struct{}{}:
		defer func() { <-p.calls }()
	case <-ctx.Done():
		return ctx.Err()
	}
	link, err := p.connect(ctx)
	if err != nil {
		return err
	}
	// The library's calls ignore contexts, so they are ended from beneath.
	defer context.AfterFunc(ctx, link.abandon)()
	channel, err := link.take(messages)
	if err != nil {
		return fmt.Errorf("prepare to publish to exchange %q: %w", p.options.Exchange, cmp.Or(ctx.Err(), err))
	}
	use(channel)
	if ctx.Err() != nil {
		link.abandon()
	} else {
		link.give(channel)
	}
	return nil
}

func (p *Publisher) connect(ctx context.Context) (*publisherLink, error) {
	select {
	case p.dialing <- struct{}{}:
		defer func() { <-p.dialing }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	p.mu.Lock()
	link, closed := p.link, p.closed
	p.mu.Unlock()
	if closed {
		return nil, publish.ErrClosed
	}
	if link != nil {
		// While an alarm lasts, a new connection would only swallow another copy.
		if err := link.blocked(); err != nil {
			return nil, err
		}
		if link.usable() {
			return link, nil
		}
		link.drop()
	}
	link, err := dialPublisherLink(ctx, p.connection, p.options)
	if err != nil {
		return nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		link.drop()
		return nil, publish.ErrClosed
	}
	p.link = link
	return link, nil
}

// Close implements delivery.Publisher.
func (p *Publisher) Close() error {
	p.mu.Lock()
	link := p.link
	p.link, p.closed = nil, true
	p.mu.Unlock()
	if link != nil {
		link.close()
	}
	return nil
}
