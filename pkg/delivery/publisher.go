package delivery

import (
	"context"
	"errors"
)

// Outcome is what became of one publish. Only Confirmed lets the sender forget the message.
type Outcome uint8

const (
	// Unknown means that the broker may or may not hold the message. Resend it with the same id.
	Unknown Outcome = iota
	// Confirmed means that the broker holds the message durably.
	Confirmed
	// Refused means that the broker said no for now, as with a nack or too few in-sync replicas.
	Refused
	// Unroutable means that no queue is bound for the message, or that its topic does not exist.
	Unroutable
	// Invalid means that the message itself is the trouble, and no resend will help.
	Invalid
)

// Result is an outcome with its cause, which is nil only for Confirmed.
type Result struct {
	Outcome Outcome
	Err     error
}

// ErrBehind is the cause of a Refused message that was kept from the broker
// because an earlier one of its topic and key was not confirmed.
var ErrBehind = errors.New("an earlier message of the same key was not confirmed")

// Publisher sends messages to one broker and waits for its answer. It is safe
// for concurrent use, connects on first use, and reconnects by itself.
type Publisher interface {
	// Publish returns one result for each message, in the same order.
	//
	// Within one call, no message reaches the broker ahead of an earlier one
	// with the same topic and key, whatever becomes of that one. Unroutable and
	// Invalid are verdicts on the message itself, never on a neighbour.
	//
	// It returns soon after ctx ends, with Unknown for what is unanswered. Give
	// ctx a deadline: a broker can stall for ever. The bytes of an Unknown
	// message may still be read afterwards, so do not overwrite them.
	Publish(ctx context.Context, messages []Message) []Result
	// Close drops the connection. Calls in progress end with Unknown.
	Close() error
}
