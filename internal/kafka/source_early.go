package kafka

import (
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/waybill-operator/waybill/internal/source"
)

// A retry is fetched before it is due. It then waits in its partition's early list, and the
// partition is paused. What does not fit in memory is left to the broker, and fetched again.

const (
	// earlyShare is the part of the bytes in flight that early retries may take, first come first
	// served. As much again is split among the partitions, so that long delays cannot starve short ones.
	earlyShare = 8
	// refetchGap spaces out a partition's rewinds, each of which interrupts every fetch.
	refetchGap = 100 * time.Millisecond
)

func (a arrival) size() int {
	if a.delivery == nil {
		return source.Overhead
	}
	return a.delivery.Size
}

func (p *claimedPartition) earlyBytes() (bytes int) {
	for _, a := range p.early {
		bytes += a.size()
	}
	return bytes
}

// holdEarly pauses partitions that have just got early retries, and rewinds those that hold too
// much. It runs while rebalances are blocked.
func (g *groupSession) holdEarly(waiting []*claimedPartition, now time.Time) {
	if len(waiting) == 0 {
		return
	}
	paused, rewinds := map[string][]int32{}, map[string]map[int32]kgo.EpochOffset{}
	g.mu.Lock()
	budget, held := g.MaxInFlightBytes/earlyShare, 0
	for _, p := range g.partitions {
		held += p.earlyBytes()
	}
	for _, p := range waiting {
		paused[p.topic] = append(paused[p.topic], p.partition)
		held -= p.earlyBytes()
		if from, shed := p.shedEarly(max(budget-held, budget/max(len(g.partitions), 1)), now); shed {
			if rewinds[p.topic] == nil {
				rewinds[p.topic] = map[int32]kgo.EpochOffset{}
			}
			rewinds[p.topic][p.partition] = from
		}
		held += p.earlyBytes()
	}
	g.mu.Unlock()
	g.client.PauseFetchPartitions(paused)
	g.client.SetOffsets(rewinds)
}

// shedEarly keeps what fits in room. If that is not all, it says where the rest begins.
func (p *claimedPartition) shedEarly(room int, now time.Time) (from kgo.EpochOffset, shed bool) {
	for i, a := range p.early {
		if room -= a.size(); room < 0 {
			// The copy lets go of the array, which also holds what was admitted or is shed.
			p.early = append([]arrival(nil), p.early[:i]...)
			p.refetchAt = now.Add(max(a.due.Sub(now), refetchGap))
			return kgo.EpochOffset{Epoch: a.epoch, Offset: a.offset}, true
		}
	}
	return from, false
}

// waitsUntil is when a paused partition can next move on.
func (p *claimedPartition) waitsUntil() (until time.Time, paused bool) {
	if len(p.early) > 0 {
		return p.early[0].due, true
	}
	return p.refetchAt, !p.refetchAt.IsZero()
}

// admitDue admits up to limit of the early retries, and says when the next is due.
func (g *groupSession) admitDue(limit int) (offers []*source.Delivery, nextDue time.Time) {
	now := time.Now()
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, p := range g.partitions {
		if _, paused := p.waitsUntil(); !paused {
			continue
		}
		if offers = p.admitEarly(offers, limit, now); !p.refetchAt.After(now) {
			p.refetchAt = time.Time{}
		}
		if due, paused := p.waitsUntil(); !paused {
			g.client.ResumeFetchPartitions(map[string][]int32{p.topic: {p.partition}})
		} else if nextDue.IsZero() || due.Before(nextDue) {
			nextDue = due
		}
	}
	return offers, nextDue
}

// admitEarly stops at the first record that is not due. A tier has one delay, so those behind it are not either.
func (p *claimedPartition) admitEarly(offers []*source.Delivery, limit int, now time.Time) []*source.Delivery {
	for len(p.early) > 0 && len(offers) < limit && !p.early[0].due.After(now) {
		if d := p.admit(p.early[0]); d != nil {
			offers = append(offers, d)
		}
		p.early[0] = arrival{}
		p.early = p.early[1:]
	}
	return offers
}
