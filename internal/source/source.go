// Package source is the seam between the consumer's engine, which decides what
// becomes of a message, and each broker's way of fetching and settling it.
package source

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/waybill-operator/waybill/pkg/delivery"
)

// Source is one policy's subscription on one broker. Its methods are safe for
// concurrent use, and a delivery whose claim has ended is never settled.
type Source interface {
	// Run feeds sink, reconnecting as needed. When ctx ends it writes out what
	// has been settled, gives the rest back and returns.
	Run(ctx context.Context, sink Sink)
	// Ready reports whether the source is subscribed.
	Ready() bool

	// Ack settles d soon. A crash before that delivers it again.
	Ack(d *Delivery)
	// Commit settles the deliveries, atomically with their Outputs, and waits for the broker.
	Commit(ctx context.Context, deliveries ...*Delivery) error
	// Forward sends d to the retry tier or the dead-letter queue that letter
	// calls for, and settles it only once that is confirmed.
	Forward(ctx context.Context, d *Delivery, letter delivery.Letter) error

	// Remember stores each delivery's Note where the next consumer will find it.
	Remember(ctx context.Context, deliveries ...*Delivery) error
	// Recall sets the Note of a redelivered message to what was last remembered.
	Recall(ctx context.Context, d *Delivery) error
}

// ErrUnconfirmed is in the error of a Forward whose message the broker may hold all the same.
var ErrUnconfirmed = errors.New("the outcome is unknown")

// Sink is the engine, as a source sees it.
type Sink interface {
	// Room waits until more can be offered, and says how much.
	Room(ctx context.Context) (messages, bytes int, err error)
	// Offer hands over deliveries in the broker's order. It does not block.
	Offer(deliveries ...*Delivery)
	// Revoke takes back what belongs to the claims. Their running handlers have
	// the grace to finish, are then cancelled, and are waited for briefly.
	Revoke(grace time.Duration, claims ...*Claim)
}

// Options are what either broker's source needs.
type Options struct {
	Settings   delivery.Settings
	Connection delivery.Connection
	ClientID   string
	Logger     *slog.Logger
	// MaxInFlight and MaxInFlightBytes bound what is offered and not yet settled.
	MaxInFlight      int
	MaxInFlightBytes int
	// BrokerTimeout is Kafka's session timeout, or RabbitMQ's consumer timeout.
	BrokerTimeout time.Duration
	// Transactional lets deliveries have Outputs. Only Kafka can.
	Transactional bool
}

// Delivery is a message that this process holds.
type Delivery struct {
	delivery.Message
	Origin delivery.Origin
	Claim  *Claim
	// Note starts with the failures that the message itself records.
	Note Note
	// Redelivered means that another consumer, or an earlier connection, may have held this copy.
	Redelivered bool
	// Suspect means that the one who held it may have died.
	Suspect bool
	// Malformed, if set, is why no handler may see the message.
	Malformed error
	// Size is about how much memory it takes.
	Size int
	// Deadline is when the broker takes it back unasked. Zero means never.
	Deadline time.Time
	// Outputs are to be published by Commit.
	Outputs []delivery.Message
	// Receipt belongs to the source.
	Receipt any
}

// Overhead stands for the structures around a message's bytes, in [Delivery.Size].
const Overhead = 1024
