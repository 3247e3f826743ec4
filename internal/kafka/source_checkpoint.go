package kafka

import (
	"cmp"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/waybill-operator/waybill/internal/source"
)

const (
	checkpointPrefix = "waybill/"
	checkpointFormat = "1"

	// checkpointBytes is what base64 fits in Kafka's default offset.metadata.max.bytes of 4096.
	checkpointBytes = 3040
	// runBytes is the part of that which unsettled offsets may take. Notes get the rest.
	runBytes = 2400
	// maxCheckpointPending bounds what a checkpoint can make a reader allocate.
	maxCheckpointPending = 1 << 20

	// MaxTransactionalInFlight is how many unsettled offsets fit a checkpoint
	// however they are scattered, at six bytes each. Within it nothing settled
	// is ever delivered again, which a transaction relies on.
	MaxTransactionalInFlight = runBytes / 6
)

var errNewerCheckpoint = errors.New("the group's offsets were written by a newer Waybill: upgrade this consumer")

// checkpoint is a partition's progress. Its base is the committed offset, which
// never passes an unsettled record. The rest travels as the offset's metadata,
// so that the next owner skips what is settled and knows the attempts spent.
type checkpoint struct {
	// next is the first offset not yet read. Below it, all but pending are settled.
	next    int64
	pending source.Window
	notes   map[int64]source.Note
	// epoch is the leader epoch of the last record read. A later one below next means that the log was cut.
	epoch int32
	// owner names the process that holds the partition. It is zero after an orderly handover.
	owner uint64
}

func (c *checkpoint) base() int64 {
	if len(c.pending) > 0 {
		return c.pending[0]
	}
	return c.next
}

// encode leaves out what does not fit, from the far end. The settled records
// there are then delivered again or, if lossy, the unsettled ones are not.
func (c *checkpoint) encode(lossy bool) string {
	base, next := c.base(), c.next
	var runs []byte
	end := base
	for rest := c.pending; len(rest) > 0; {
		length := 1
		for length < len(rest) && rest[length] == rest[0]+int64(length) {
			length++
		}
		longer := binary.AppendUvarint(binary.AppendUvarint(runs, uint64(rest[0]-end)), uint64(length))
		if len(longer) > runBytes {
			if !lossy {
				next = rest[0]
			}
			break
		}
		runs, end, rest = longer, rest[0]+int64(length), rest[length:]
	}

	var b []byte
	for _, number := range []uint64{uint64(base), uint64(next - base), uint64(c.epoch + 1), c.owner, uint64(len(runs))} {
		b = binary.AppendUvarint(b, number)
	}
	b = append(b, runs...)
	// A suspect comes first, and then the oldest, which hold up the commit.
	rank := func(offset int64) source.Mark { return max(c.notes[offset].Mark, source.Shared) }
	for _, offset := range slices.SortedFunc(maps.Keys(c.notes), func(a, b int64) int { return cmp.Or(cmp.Compare(rank(b), rank(a)), cmp.Compare(a, b)) }) {
		if offset < base {
			continue
		}
		longer := c.notes[offset].Append(binary.AppendUvarint(b, uint64(offset-base)))
		if len(longer) > checkpointBytes {
			break
		}
		b = longer
	}
	return checkpointPrefix + checkpointFormat + "/" + base64.RawStdEncoding.EncodeToString(b)
}

// decodeCheckpoint reads a committed offset. With metadata that is another
// client's, or that was written for another offset, it is the offset alone. So
// it is with an error too.
func decodeCheckpoint(committed int64, metadata string) (checkpoint, error) {
	plain := checkpoint{next: committed, epoch: -1}
	rest, ours := strings.CutPrefix(metadata, checkpointPrefix)
	if !ours {
		return plain, nil
	}
	format, text, _ := strings.Cut(rest, "/")
	if format != checkpointFormat {
		return plain, fmt.Errorf("format %.10q: %w", format, errNewerCheckpoint)
	}
	b, err := base64.RawStdEncoding.DecodeString(text)
	r := varintReader{rest: b, failed: err != nil}
	const maxOffset = math.MaxInt64 / 4
	base := int64(r.next(maxOffset))
	c := checkpoint{
		next:  base + int64(r.next(maxOffset)),
		epoch: int32(r.next(math.MaxInt32)) - 1,
		owner: r.next(math.MaxUint64),
		notes: map[int64]source.Note{},
	}
	size := r.next(runBytes)
	if r.failed || size > uint64(len(r.rest)) {
		return plain, source.ErrUnreadable
	}
	runs := varintReader{rest: r.rest[:size]}
	for offset := base; len(runs.rest) > 0 && !runs.failed; {
		offset += int64(runs.next(uint64(c.next - offset)))
		for range runs.next(uint64(min(c.next-offset, int64(maxCheckpointPending-len(c.pending))))) {
			c.pending.Add(offset)
			offset++
		}
	}
	for r.rest = r.rest[size:]; len(r.rest) > 0 && !r.failed; {
		offset := base + int64(r.next(maxOffset))
		c.notes[offset], r.rest, err = source.ReadNote(r.rest)
		r.failed = r.failed || err != nil
	}
	switch {
	case r.failed || runs.failed || c.base() != base:
		return plain, source.ErrUnreadable
	case base != committed:
		return plain, nil
	}
	return c, nil
}

type varintReader struct {
	rest   []byte
	failed bool
}

func (r *varintReader) next(limit uint64) uint64 {
	number, length := binary.Uvarint(r.rest)
	if length <= 0 || number > limit {
		r.failed = true
		return 0
	}
	r.rest = r.rest[length:]
	return number
}
