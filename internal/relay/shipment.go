package relay

import (
	"hash/fnv"

	"github.com/waybill-operator/waybill/internal/relayspec"
)

// lane stands for a topic and key, whose rows keep their order. It is stored
// with parked rows, so its hash is part of the table's format. A collision only
// makes one key wait for another.
type lane = int64

// unordered is the lane of a row with no key.
const unordered lane = 0

func laneOf(row *Row) lane {
	if row.Key == nil {
		return unordered
	}
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(row.Topic))
	_, _ = hash.Write([]byte{0})
	_, _ = hash.Write(row.Key)
	return lane(hash.Sum64() | 1<<63)
}

// verdict is why a row is not sent.
type verdict struct {
	reason relayspec.ParkReason
	detail string
}

var queued = verdict{relayspec.ParkQueued, "an earlier row of its topic and key is parked"}

// shipment is rows on their way to being confirmed or turned away.
type shipment struct {
	rows  []Row
	lanes []lane
	// turnedAway holds verdicts by row; the rows that it lacks are confirmed.
	turnedAway map[int]verdict
	// closedAt is the row after which a lane is shut; -1 shuts it from the start.
	closedAt map[lane]int
	// troubled says that a publish went unconfirmed, so a client may still be reading the rows.
	troubled bool
	// parked says that the rows come from the parked table.
	parked bool
	// inTheWay reports whether rows that could be sent wait for these. Nil means that they do.
	inTheWay func() bool
}

func newShipment(rows []Row) *shipment {
	s := &shipment{rows: rows, lanes: make([]lane, len(rows)), turnedAway: map[int]verdict{}, closedAt: map[lane]int{}}
	for i := range rows {
		s.lanes[i] = laneOf(&rows[i])
	}
	return s
}

func (s *shipment) turnAway(i int, why verdict) {
	s.turnedAway[i] = why
	if at, closed := s.closedAt[s.lanes[i]]; s.lanes[i] != unordered && (!closed || i < at) {
		s.closedAt[s.lanes[i]] = i
	}
}
