package consumer

import (
	"time"

	"github.com/waybill-operator/waybill/pkg/delivery"
)

// failuresInARow is how many different messages must fail, with no success
// between them, before the handler is suspected and not the messages.
const failuresInARow = 10

// breaker pauses intake during an outage and while everything fails. While it
// is open, single probes go through, at growing gaps.
type breaker struct {
	gaps delivery.Backoff

	outage bool
	// streak counts first attempts only. A message that has failed before is no news.
	streak    int
	probing   bool
	probes    int
	nextProbe time.Time
}

func newBreaker(probeInterval time.Duration) breaker {
	return breaker{gaps: delivery.Backoff{Initial: probeInterval / 16, Multiplier: 2, Max: probeInterval}}
}

func (b *breaker) open() bool { return b.outage || b.streak >= failuresInARow }

func (b *breaker) admits(now time.Time) bool {
	return !b.open() || !b.probing && !now.Before(b.nextProbe)
}

// tally is what one call showed of the handler's health.
type tally struct {
	successes, outages, verdicts int
	// failures has firstFailures among them.
	failures, firstFailures int
	cause                   error
	// transformed is a handler's success whose transaction is still to come.
	transformed bool
}

func (t *tally) add(r result, firstAttempt bool, err error) {
	switch r {
	case succeeded:
		t.successes++
	case unavailable:
		t.outages, t.cause = t.outages+1, err
	case permanent:
		t.verdicts++
	case failed:
		t.failures, t.cause = t.failures+1, err
		if firstAttempt {
			t.firstFailures++
		}
	case interrupted:
	}
}

// record takes in a tally, and returns the gap before the next probe if it has set one.
func (b *breaker) record(t tally, probe bool, now time.Time) time.Duration {
	wasOpen := b.open()
	b.streak += t.firstFailures
	if t.successes > 0 || t.transformed {
		b.streak = 0
	}
	if t.outages > 0 {
		b.outage = true
	} else if t.successes > 0 || probe && t.failures+t.verdicts > 0 {
		b.outage = false
	}
	if probe {
		b.probing = false
	}
	if !b.open() {
		b.probes = 0
		return 0
	}
	if wasOpen && (!probe || t.outages+t.failures == 0) {
		return 0
	}
	b.probes = min(b.probes+1, failuresInARow)
	gap := b.gaps.Delay(b.probes)
	b.nextProbe = now.Add(gap)
	return gap
}

// observe tells the breaker how a call went, and wakes the workers if that concerns them.
func (e *engine) observe(t tally, probe bool) {
	e.mu.Lock()
	wasOpen := e.pause.open()
	if gap := e.pause.record(t, probe, time.Now()); gap > 0 {
		time.AfterFunc(gap, func() { e.wake(&e.work) })
	}
	open, outage := e.pause.open(), e.pause.outage
	if wasOpen {
		e.work.Broadcast()
	}
	e.mu.Unlock()

	switch {
	case open == wasOpen:
	case outage:
		e.config.Logger.Warn("Pausing intake, since a dependency is unavailable", "error", errorText(t.cause))
	case open:
		e.config.Logger.Warn("Pausing intake, since every message fails", "error", errorText(t.cause))
	default:
		e.config.Logger.Info("Resuming intake")
	}
}
