package delivery

import (
	"context"
	"errors"
	"time"
)

// Handler does the work for one message. Returning nil acknowledges it, an
// error or a panic retries it, [Permanent] dead-letters it, and [Unavailable]
// pauses intake without spending an attempt.
//
// The context ends when the lease runs out, the message passes to another
// consumer, or a shutdown stops waiting. A crash between the work and the
// acknowledgement delivers the message again.
type Handler func(ctx context.Context, message *Received) error

// BatchHandler does the work for several messages, and returns one result for
// each in the same order, with the meanings that [Handler] gives them. A nil
// slice means that all succeeded. Under [PerKey] a batch holds at most one
// message of each key.
type BatchHandler func(ctx context.Context, messages []*Received) []error

// Causes for which a handler's context ends, as [context.Cause] reports them.
var (
	// ErrLeaseExpired means that the attempt outlasted its timeout and any extension.
	ErrLeaseExpired = errors.New("the handler outlasted its lease")
	// ErrRevoked means that the message went back to the broker, by a rebalance or a lost connection.
	ErrRevoked = errors.New("the message went back to the broker")
	// ErrStopping means that the consumer is shutting down and has stopped waiting.
	ErrStopping = errors.New("the consumer is stopping")
)

// ErrLeaseLimit means that the broker would take the message back before the requested lease ends.
var ErrLeaseLimit = errors.New("the broker allows no lease that long")

// Received is one attempt at a message. Its bytes are what a retry or a dead
// letter will carry, so a handler must not change them.
//
// A message that came with no id has "topic/partition/offset" of its first
// position as its ID on Kafka, and an empty ID on RabbitMQ.
type Received struct {
	Message
	// Attempt counts from 1. An outage, a rebalance or a shutdown spends none.
	Attempt int
	// Redelivered means that a handler may have seen this message before. False
	// does not prove the opposite, since a producer can send a message twice.
	Redelivered bool
	// Destination is the topic or the queue that the policy names.
	Destination string
	// Tracker is the consumer's side of the attempt. A test of a handler can leave it nil.
	Tracker Tracker
}

// Tracker takes what a handler tells its consumer during an attempt.
type Tracker interface {
	Extend(d time.Duration) error
	ReportDuplicate(message *Received)
	ReportRollback(message *Received, cause error)
}

// Extend makes the lease last at least d from now. The messages of a batch share
// one lease. Past the broker's bound it extends to the bound and returns
// [ErrLeaseLimit]. Once the context has ended it returns the cause.
func (r *Received) Extend(d time.Duration) error {
	if r.Tracker == nil {
		return nil
	}
	return r.Tracker.Extend(d)
}

// ReportDuplicate counts and logs that the message was known as a repeat and had no effect.
func (r *Received) ReportDuplicate() {
	if r.Tracker != nil {
		r.Tracker.ReportDuplicate(r)
	}
}

// ReportRollback counts and logs that a transaction for the message was rolled back.
func (r *Received) ReportRollback(cause error) {
	if r.Tracker != nil {
		r.Tracker.ReportRollback(r, cause)
	}
}
