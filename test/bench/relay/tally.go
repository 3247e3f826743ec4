package main

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"time"
)

// stallLimit is how long a run may deliver nothing before it counts as failed.
const stallLimit = 2 * time.Minute

// tally is the consumer's check that every row arrives, whole, and that first copies keep each key's order.
type tally struct {
	shape
	mu sync.Mutex
	// arrivals has the time since epoch at which each row first came, or zero.
	epoch    time.Time
	arrivals []time.Duration
	// latest has one more than the last row of each key.
	latest []int
	// complete counts the rows from the first on that have all come.
	complete, distinct int
	fault              error
}

// newTally expects the rows of a backlog, and at most extra more.
func newTally(s shape, extra int) *tally {
	return &tally{shape: s, epoch: time.Now(), arrivals: make([]time.Duration, s.rows+extra), latest: make([]int, s.keys)}
}

func rowID(n int) string { return fmt.Sprintf("00000000-0000-0000-0000-%012x", n) }

func (t *tally) add(id string, payloadBytes int, at time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	parsed, err := strconv.ParseUint(id[max(0, len(id)-12):], 16, 31)
	switch n := int(parsed); {
	case err != nil || n >= len(t.arrivals):
		t.fault = fmt.Errorf("a message has the id %q, which no row has", id)
	case payloadBytes < t.bytes*9/10:
		t.fault = fmt.Errorf("row %d came with %d bytes of about %d", n, payloadBytes, t.bytes)
	case t.arrivals[n] != 0:
	case n < t.latest[n%t.keys]:
		t.fault = fmt.Errorf("row %d came after row %d of the same key", n, t.latest[n%t.keys]-1)
	default:
		t.arrivals[n], t.latest[n%t.keys] = max(1, at.Sub(t.epoch)), n+1
		t.distinct++
		for t.complete < len(t.arrivals) && t.arrivals[t.complete] != 0 {
			t.complete++
		}
	}
}

func (t *tally) fail(err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.fault = err
}

// wait returns once the first rows have all come. While nothing comes it asks failure for a reason.
func (t *tally) wait(ctx context.Context, rows int, failure func() error) error {
	seen, moved, asked := 0, time.Now(), time.Now()
	for {
		t.mu.Lock()
		complete, distinct, fault := t.complete, t.distinct, t.fault
		t.mu.Unlock()
		switch {
		case fault != nil || complete >= rows:
			return fault
		case distinct > seen:
			seen, moved, asked = distinct, time.Now(), time.Now()
		case time.Since(moved) > stallLimit:
			return fmt.Errorf("row %d never came; %d of %d did", complete, distinct, rows)
		case time.Since(asked) > 2*time.Second:
			if err := failure(); err != nil {
				return err
			}
			asked = time.Now()
		}
		if err := sleep(ctx, 5*time.Millisecond); err != nil {
			return err
		}
	}
}

func (t *tally) arrival(n int) time.Time {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.epoch.Add(t.arrivals[n])
}
