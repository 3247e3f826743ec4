package main

import (
	"runtime/debug"
	"runtime/metrics"
	"sync"
)

const (
	// usualPercent is low because a bulk reading makes much short-lived garbage, for which Go's
	// default would double the heap.
	usualPercent = 30
	// replayGarbage is about how much more may gather during long replays, however many there are. The
	// Kafka client allocates each record's bytes and headers anew, and at usualPercent a small heap
	// spends as long collecting them as replaying them.
	replayGarbage = 40 << 20
	// replayLive is about what a replay keeps alive.
	replayLive = 24 << 20
)

// collector is all that the manager asks of the garbage collector, unless GOGC is set.
type collector struct {
	mu      sync.Mutex
	replays int
}

func tuneCollector() *collector {
	debug.SetGCPercent(usualPercent)
	return new(collector)
}

// relax has garbage collected less often until every caller has called restore.
func (c *collector) relax() (restore func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.replays++; c.replays == 1 {
		live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
		metrics.Read(live)
		debug.SetGCPercent(usualPercent + int(100*replayGarbage/(live[0].Value.Uint64()+replayLive)))
	}
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.replays--; c.replays == 0 {
			debug.SetGCPercent(usualPercent)
		}
	}
}
