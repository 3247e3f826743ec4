// Package pgoutput reads the messages of PostgreSQL's pgoutput plugin, protocol version 1, that an
// outbox needs. Unlike a general parser it allocates nothing for a row, and it returns an error for
// a message that is cut short.
package pgoutput

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pglogrepl"
)

// The first byte of a message says what it is.
const (
	KindBegin    = 'B'
	KindCommit   = 'C'
	KindRelation = 'R'
	KindInsert   = 'I'
)

// ErrMalformed is wrapped by every error of this package.
var ErrMalformed = errors.New("malformed pgoutput message")

// postgresEpoch is 2000-01-01 in microseconds since 1970.
const postgresEpoch = 946_684_800_000_000

// Begin opens a committed transaction.
type Begin struct {
	// CommitLSN is where the transaction's commit record starts.
	CommitLSN   pglogrepl.LSN
	CommittedAt time.Time
	XID         uint32
}

// Relation describes the table of the rows that follow.
type Relation struct {
	OID     uint32
	Columns []Column
}

// Column is a column of a Relation.
type Column struct {
	Name string
	Type uint32
}

// ParseBegin reads a message of KindBegin.
func ParseBegin(message []byte) (Begin, error) {
	r := open(message, KindBegin)
	begin := Begin{CommitLSN: pglogrepl.LSN(r.uint64())}
	begin.CommittedAt = time.UnixMicro(int64(r.uint64()) + postgresEpoch)
	begin.XID = r.uint32()
	return begin, r.finish("Begin")
}

// ParseCommit reads a message of KindCommit and returns where the commit record ends. A slot
// confirmed up to there does not send the transaction again.
func ParseCommit(message []byte) (pglogrepl.LSN, error) {
	r := open(message, KindCommit)
	r.take(1 + 8) // flags, start of the commit record
	end := pglogrepl.LSN(r.uint64())
	r.take(8) // commit time
	return end, r.finish("Commit")
}

// ParseRelation reads a message of KindRelation.
func ParseRelation(message []byte) (Relation, error) {
	r := open(message, KindRelation)
	relation := Relation{OID: r.uint32()}
	r.text()  // schema
	r.text()  // table
	r.take(1) // replica identity
	for n := r.uint16(); n > 0 && !r.bad; n-- {
		r.take(1) // flags
		relation.Columns = append(relation.Columns, Column{Name: r.text(), Type: r.uint32()})
		r.take(4) // type modifier
	}
	return relation, r.finish("Relation")
}

// ParseInsert reads a message of KindInsert. It appends the row's values, in PostgreSQL's text
// form, to values. NULL is nil, and every other value is a part of message.
func ParseInsert(message []byte, values [][]byte) (oid uint32, _ [][]byte, _ error) {
	r := open(message, KindInsert)
	oid = r.uint32()
	r.expect('N')
	for n := r.uint16(); n > 0 && !r.bad; n-- {
		switch r.byte() {
		case 'n':
			values = append(values, nil)
		case 't':
			values = append(values, r.take(r.uint32()))
		default: // an insert has no unchanged values, and binary ones were not asked for
			r.bad = true
		}
	}
	return oid, values, r.finish("Insert")
}

// reader consumes a message. After a fault it returns zeros, so callers check once, with finish.
type reader struct {
	rest []byte
	bad  bool
}

func open(message []byte, kind byte) reader {
	r := reader{rest: message}
	r.expect(kind)
	return r
}

func (r *reader) take(n uint32) []byte {
	if r.bad || uint64(n) > uint64(len(r.rest)) {
		r.bad = true
		return nil
	}
	taken := r.rest[:n:n]
	r.rest = r.rest[n:]
	return taken
}

var zeros [8]byte

func (r *reader) number(size uint32) []byte {
	if taken := r.take(size); !r.bad {
		return taken
	}
	return zeros[:size]
}

func (r *reader) byte() byte     { return r.number(1)[0] }
func (r *reader) uint16() uint16 { return binary.BigEndian.Uint16(r.number(2)) }
func (r *reader) uint32() uint32 { return binary.BigEndian.Uint32(r.number(4)) }
func (r *reader) uint64() uint64 { return binary.BigEndian.Uint64(r.number(8)) }

func (r *reader) expect(b byte) {
	if r.byte() != b {
		r.bad = true
	}
}

func (r *reader) text() string {
	text, rest, terminated := bytes.Cut(r.rest, []byte{0})
	r.rest, r.bad = rest, r.bad || !terminated
	return string(text)
}

func (r *reader) finish(kind string) error {
	if r.bad || len(r.rest) > 0 {
		return fmt.Errorf("%w: %s", ErrMalformed, kind)
	}
	return nil
}
