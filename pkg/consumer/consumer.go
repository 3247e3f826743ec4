// Package consumer runs a handler over the messages of one DeliveryPolicy, on
// Kafka or RabbitMQ, and enforces the policy's guarantee, retries and order.
//
// A handler that returns nil acknowledges its message. An error or a panic
// retries it after a delay, and the last failed attempt dead-letters it.
// [Permanent] dead-letters at once, and [Unavailable] pauses without spending
// an attempt.
//
// Except under AtMostOnce, a crash delivers again whatever was not settled,
// which can include messages whose handlers had returned. Package inbox makes
// such a repeat harmless for effects in PostgreSQL, and [NewKafkaTransaction]
// for records written to Kafka.
package consumer

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/waybill-operator/waybill/internal/kafka"
	"github.com/waybill-operator/waybill/internal/rabbitmq"
	"github.com/waybill-operator/waybill/internal/source"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

// Message is what a handler is given.
type Message = delivery.Received

// Permanent marks err as one that no retry can mend, so the message is dead-lettered at once.
func Permanent(err error) error { return delivery.Permanent(err) }

// Unavailable marks err as an outage of a dependency: intake pauses and no attempt is spent.
func Unavailable(err error) error { return delivery.Unavailable(err) }

// Transform turns one message into the records to write for it. Its errors mean
// what those of a [delivery.Handler] do, and with an error nothing is written.
type Transform func(ctx context.Context, message *Message) ([]delivery.Message, error)

// Consumer handles the messages of one policy.
type Consumer struct {
	engine  *engine
	started atomic.Bool
}

var errNoHandler = errors.New("the consumer's handler is nil")

// New is a consumer that calls handler for each message. It dials nothing.
func New(config Config, handler delivery.Handler) (*Consumer, error) {
	if handler == nil {
		return nil, errNoHandler
	}
	return build(config, perMessage, func(ctx context.Context, c *call) []error {
		if err := handler(ctx, c.messages[0]); err != nil {
			return []error{err}
		}
		return nil
	})
}

// NewBatch is a consumer that calls handler with many messages at a time. If
// the handler panics, its messages are tried one by one to find the cause.
func NewBatch(config Config, handler delivery.BatchHandler) (*Consumer, error) {
	if handler == nil {
		return nil, errNoHandler
	}
	return build(config, batched, func(ctx context.Context, c *call) []error { return handler(ctx, c.messages) })
}

// NewKafkaTransaction is a consumer that writes transform's records and commits
// the message's offset in one Kafka transaction. A reader of committed records
// sees the records of each message once, whatever crashes. Transform itself can
// run more than once, so anything else that it does is outside the boundary.
//
// A record with no ID gets one derived from the message's. The message's ID
// becomes its causation-id, and the message's traceparent is passed on, unless
// the record has those headers.
func NewKafkaTransaction(config Config, transform Transform) (*Consumer, error) {
	if transform == nil {
		return nil, errNoHandler
	}
	return build(config, transactional, func(ctx context.Context, c *call) []error {
		outputs, err := transform(ctx, c.messages[0])
		if err == nil {
			c.outputs, err = causedBy(c.messages[0], config.Settings.Kafka.Group, outputs)
		}
		return []error{err}
	})
}

func build(config Config, kind handlerKind, handle handleFunc) (*Consumer, error) {
	config, err := config.resolve(kind)
	if err != nil {
		return nil, err
	}
	options := source.Options{
		Settings:         config.Settings,
		Connection:       config.Connection,
		ClientID:         config.ClientID,
		Logger:           config.Logger,
		MaxInFlight:      config.MaxInFlight,
		MaxInFlightBytes: config.MaxInFlightBytes,
		Transactional:    kind == transactional,
	}
	var from source.Source
	if config.Settings.Kafka != nil {
		options.BrokerTimeout = config.SessionTimeout
		from, err = kafka.NewSource(options)
	} else {
		options.BrokerTimeout = config.ConsumerTimeout
		from, err = rabbitmq.NewSource(options)
	}
	if err != nil {
		return nil, fmt.Errorf("consumer of %s: %w", config.destination(), err)
	}
	e, err := newEngine(config, kind, from, handle)
	if err != nil {
		return nil, err
	}
	return &Consumer{engine: e}, nil
}

// Run consumes until ctx ends. It logs and waits out whatever goes wrong with
// the broker. When ctx ends it stops intake, waits for running handlers up to
// [Config.DrainTimeout], cancels the rest, and returns nil. Handlers see the
// values of ctx but not its end. A consumer runs once.
func (c *Consumer) Run(ctx context.Context) error {
	if c.started.Swap(true) {
		return errors.New("this consumer has already run: make a new one")
	}
	c.engine.run(ctx)
	return nil
}

// Ready reports whether the consumer is subscribed. A pause does not change it.
func (c *Consumer) Ready() bool { return c.engine.source.Ready() }
