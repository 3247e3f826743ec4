package delivery

import "context"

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

// Publisher sends messages to one broker and waits for its answer.
type Publisher interface {
	// Publish returns one result for each message, in the same order.
	Publish(ctx context.Context, messages []Message) []Result
	Close() error
}
