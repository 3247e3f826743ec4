package ledger

import (
	"errors"
	"time"
)

// State is what is known of one side effect.
type State string

// The states of an entry. Only NotApplied allows another call to the provider.
const (
	// Started was recorded before a call whose result has not been recorded:
	// it is under way, or its process died.
	Started State = "Started"
	// Uncertain follows a call that ended without an answer.
	Uncertain State = "Uncertain"
	// NotApplied means that the effect is known not to have happened.
	NotApplied State = "NotApplied"
	// Succeeded means that the provider applied the effect. It is final.
	Succeeded State = "Succeeded"
	// Declined means that the provider refused, and would refuse again.
	Declined State = "Declined"
	// Review means that the provider cannot say what happened. A person
	// finds out and calls [Ledger.Resolve].
	Review State = "Review"
)

func (s State) inDoubt() bool { return s == Started || s == Uncertain }

// Entry is the ledger's record of one side effect of one operation.
type Entry struct {
	Operation string
	// Key is the idempotency key that the provider is given.
	Key   string
	State State
	// Calls counts the calls to the provider that were started.
	Calls int
	// Reference is the provider's own id for the effect, once it has succeeded.
	Reference string
	// Detail is the last error, or the note of the person who resolved it.
	Detail    string
	UpdatedAt time.Time

	// settlesIn is how long the last call may yet take effect, by the database's clock.
	settlesIn time.Duration
}

// A [Call] or a [Lookup] wraps one of these to say what it knows, and
// [Ledger.Do] returns them in turn.
var (
	// ErrNotApplied says that the effect did not happen: the connection was
	// refused, say, or the provider has no record of the key.
	ErrNotApplied = errors.New("the side effect was not applied")
	// ErrDeclined says that the provider refused for good.
	ErrDeclined = errors.New("the provider declined the side effect")
	// ErrNeedsReview says that the provider cannot tell what happened.
	ErrNeedsReview = errors.New("the side effect needs review")
	// ErrUncertain says that the effect may have happened, or may yet.
	ErrUncertain = errors.New("the result of the side effect is uncertain")
)
