package replay

import (
	"runtime/debug"
	"runtime/metrics"
	"sync"
)

const (
	// extraGarbage is about how much more garbage may gather during long passes, however many there are.
	extraGarbage = 40 << 20
	// passBytes is about what a pass keeps alive.
	passBytes = 24 << 20
)

// relaxed counts the passes that have relaxed the collector, and holds its setting from before them.
var relaxed struct {
	sync.Mutex
	passes, percent int
}

// relaxCollector has garbage collected less often until restore is called. Each letter is garbage a
// moment after it is read, and in a small heap collecting would take a third of the time.
func relaxCollector() (restore func()) {
	relaxed.Lock()
	defer relaxed.Unlock()
	if relaxed.passes++; relaxed.passes == 1 {
		live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
		metrics.Read(live)
		if relaxed.percent = debug.SetGCPercent(-1); relaxed.percent >= 0 {
			debug.SetGCPercent(relaxed.percent + int(100*extraGarbage/(live[0].Value.Uint64()+passBytes)))
		}
	}
	return func() {
		relaxed.Lock()
		defer relaxed.Unlock()
		if relaxed.passes--; relaxed.passes == 0 {
			debug.SetGCPercent(relaxed.percent)
		}
	}
}
