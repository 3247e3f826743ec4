package kafka

import (
	"maps"
	"slices"
	"time"

	"github.com/waybill-operator/waybill/internal/source"
)

// crashReach is how far past its last checkpoint a dead owner is taken to have
// read. If the record that killed it lies further, the next checkpoint is nearer.
const crashReach = 4096

type assignment struct {
	topic     string
	partition int32
}

// claimedPartition is one assignment of a partition to this member. The session's lock guards it.
type claimedPartition struct {
	assignment
	checkpoint
	session *groupSession
	claim   *source.Claim

	// position is the offset after the last record read, and at first the committed one.
	position int64
	// expected are the offsets that the last owner left unsettled and that have not come yet.
	expected source.Window
	// abrupt means that the last owner did not hand over, and orphaned that it was another process too.
	abrupt, orphaned bool
	// unknownEnd is how far such an owner may have read.
	unknownEnd int64
	// early are fetched retries, the first of which is not yet due.
	early []arrival
	// refetchAt, unless zero, is when to fetch again the retries that early had no room for.
	refetchAt time.Time

	// version counts changes, and saved is the version that the broker has.
	version, saved uint64
	// announced is the version at which this process put its name in the checkpoint.
	announced uint64
}

// arrival is a fetched record. Its delivery is nil if it is a transaction marker or the copy of a retry.
type arrival struct {
	offset, logEnd int64
	epoch          int32
	due            time.Time
	series         string
	delivery       *source.Delivery
}

// recordReceipt is a Kafka delivery's [source.Delivery.Receipt].
type recordReceipt struct {
	partition *claimedPartition
	offset    int64
	// series is empty unless the record is a retry.
	series string
}

func receiptOf(d *source.Delivery) recordReceipt { return d.Receipt.(recordReceipt) }

// claimPartition takes over from a checkpoint, for the process named self.
func claimPartition(where assignment, inherited checkpoint, self uint64) *claimedPartition {
	p := &claimedPartition{
		assignment: where,
		checkpoint: inherited,
		claim:      source.NewClaim(),
		position:   inherited.base(),
		expected:   slices.Clone(inherited.pending),
		abrupt:     inherited.owner != 0,
		orphaned:   inherited.owner != 0 && inherited.owner != self,
	}
	if p.notes == nil {
		p.notes = map[int64]source.Note{}
	}
	// This process lost the partition and is alive, so its marks are no trace of a crash.
	if inherited.owner == self {
		p.clearMarks()
	}
	p.owner = self
	return p
}

func (p *claimedPartition) clearMarks() {
	for offset, note := range p.notes {
		note.Mark = source.Idle
		p.notes[offset] = note
	}
}

// admit moves past a record, and returns its delivery unless an earlier owner settled it.
func (p *claimedPartition) admit(a arrival) *source.Delivery {
	p.version++
	if p.announced == 0 {
		if p.announced = p.version; p.abrupt {
			p.unknownEnd = min(a.logEnd, p.next+crashReach)
		}
	}
	// What compaction or retention removed will never come. Nor will what was cut from the log.
	cut := a.offset < p.next && a.epoch > p.epoch
	for len(p.expected) > 0 && (cut || p.expected[0] < a.offset) {
		p.settle(p.expected[0])
		p.expected = p.expected[1:]
	}
	p.position = a.offset + 1

	inherited := a.offset < p.next && !cut
	switch {
	case !inherited:
		p.next, p.epoch = a.offset+1, a.epoch
		if a.delivery == nil {
			return nil
		}
		p.pending.Add(a.offset)
	case len(p.expected) == 0 || p.expected[0] != a.offset:
		return nil
	default:
		p.expected = p.expected[1:]
		if a.delivery == nil {
			p.settle(a.offset)
			return nil
		}
	}
	d := a.delivery
	_, noted := p.notes[a.offset]
	d.Claim, d.Receipt = p.claim, recordReceipt{p, a.offset, a.series}
	d.Redelivered = inherited || noted || a.offset < p.unknownEnd
	d.Suspect = p.orphaned && a.offset < p.unknownEnd
	return d
}

func (p *claimedPartition) settle(offset int64) {
	p.pending.Remove(offset)
	delete(p.notes, offset)
	p.version++
}

// snapshot is the checkpoint as it would be with the given offsets settled.
func (p *claimedPartition) snapshot(settled []int64) checkpoint {
	c := p.checkpoint
	c.pending, c.notes = slices.Clone(c.pending), maps.Clone(c.notes)
	for _, offset := range settled {
		c.pending.Remove(offset)
		delete(c.notes, offset)
	}
	return c
}
