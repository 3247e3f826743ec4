package rabbitmq

import (
	"maps"
	"slices"
	"time"

	"github.com/waybill-operator/waybill/internal/topology"
)

// queueMemory is how long something is kept of a queue that no reading shows.
const queueMemory = time.Hour

func (a *Admin) noteDeclared(queue string, now time.Time) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.declared[queue] = now
}

// justDeclared reports whether this is the first sight of each of the queues since it was made.
func (a *Admin) justDeclared(queues []*topology.RabbitQueue) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return !slices.ContainsFunc(queues, func(q *topology.RabbitQueue) bool { return a.declared[q.Name].IsZero() })
}

// heldLetters is the last count of a queue's held dead letters, when that was, and since when it has not fallen.
type heldLetters struct {
	count       int64
	seen, since time.Time
}

// remember keeps what the next reading compares with. One sample cannot tell dead letters that are
// stuck from those that are passing through.
func (a *Admin) remember(state *topology.RabbitState, listed int, now time.Time) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if state.Complete {
		a.lastBulk, a.queues = now, listed
		maps.DeleteFunc(a.held, func(_ string, last heldLetters) bool { return now.Sub(last.seen) > queueMemory })
		maps.DeleteFunc(a.declared, func(_ string, at time.Time) bool { return now.Sub(at) > queueMemory })
	}
	for _, q := range state.Queues {
		delete(a.declared, q.Name)
		last, known := a.held[q.Name]
		switch {
		case q.Counts == nil:
		case q.Counts.Held == 0:
			delete(a.held, q.Name)
		default:
			if !known || q.Counts.Held < last.count {
				last.since = now
			}
			q.Counts.HeldFor = now.Sub(last.since)
			a.held[q.Name] = heldLetters{count: q.Counts.Held, seen: now, since: last.since}
		}
	}
}
