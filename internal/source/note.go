package source

import (
	"encoding/binary"
	"errors"
	"time"
)

// Mark says how a message was running when its note was written. It is cleared
// when the handler returns, so a mark that another process finds is the trace of a crash.
type Mark uint8

// Each crash moves a message one mark further.
const (
	// Idle is a message that is not in a handler.
	Idle Mark = iota
	// Shared is in a handler, and so may others be.
	Shared
	// Alone is the only message in a handler.
	Alone
	// Blamed is alone again, after a crash that it alone can have caused.
	Blamed
)

// Note is what must outlive the process about a message that is not yet settled.
type Note struct {
	// Failures is how many attempts are spent.
	Failures int
	// Due is when the next attempt may start.
	Due  time.Time
	Mark Mark
}

// ErrUnreadable means that stored bytes are not what a consumer wrote.
var ErrUnreadable = errors.New("the stored attempt counts cannot be read")

// Append adds n's stored form to b. Due is rounded up to the millisecond.
func (n Note) Append(b []byte) []byte {
	var due int64
	if !n.Due.IsZero() {
		due = n.Due.Add(time.Millisecond - 1).UnixMilli()
	}
	return binary.AppendUvarint(append(b, byte(min(n.Failures, 0x3f))<<2|byte(n.Mark)), uint64(due))
}

// ReadNote is the inverse of [Note.Append]. It also returns what follows the note.
func ReadNote(b []byte) (Note, []byte, error) {
	if len(b) < 2 {
		return Note{}, nil, ErrUnreadable
	}
	note := Note{Failures: int(b[0] >> 2), Mark: Mark(b[0] & 3)}
	due, length := binary.Uvarint(b[1:])
	if length <= 0 || due >= 1<<53 {
		return Note{}, nil, ErrUnreadable
	}
	if due > 0 {
		note.Due = time.UnixMilli(int64(due))
	}
	return note, b[1+length:], nil
}
