package publish

import "errors"

// ErrClosed is the cause for messages given to a publisher after its Close.
var ErrClosed = errors.New("the publisher is closed")

type destinationError struct{ error }

func (e destinationError) Unwrap() error { return e.error }

// OfDestination marks the cause of a refusal that concerns one topic or routing
// key, from a broker that may well take messages for others.
func OfDestination(cause error) error { return destinationError{cause} }

// BlamesDestination reports whether cause has the mark of [OfDestination].
func BlamesDestination(cause error) bool {
	_, marked := errors.AsType[destinationError](cause)
	return marked
}
