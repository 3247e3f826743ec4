package controllers

import (
	"context"
	"flag"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"
)

// Properties run on the same cases every time, unless -rapid.seed asks for others.
func init() { _ = flag.Set("rapid.seed", "1") }

func ticketNamed(name, topic string, edited bool) ticket {
	return ticket{policy: types.NamespacedName{Name: name}, topic: topic, edited: edited}
}

func TestTheQueueServesAnEditAheadOfRepairs(t *testing.T) {
	q := newQueue()
	for i := range 3 * maxBatch {
		q.add(ticketNamed(fmt.Sprint(i), "", false))
	}
	q.add(ticketNamed("new", "", true), ticketNamed("500", "", true))
	assert.Equal(t, []ticket{ticketNamed("500", "", true), ticketNamed("new", "", true)}, q.take(t.Context(), false))
	assert.Len(t, q.take(t.Context(), false), maxBatch)

	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	assert.Empty(t, q.take(ctx, true), "only repairs are left")
}

func TestAnAuditLeavesAloneWhatAPassHasReadSince(t *testing.T) {
	q, p := newQueue(), ticketNamed("p", "", false)
	audited := func() (called bool) {
		q.audit(p.policy, func() { called = true })
		return called
	}
	q.add(p)
	assert.False(t, audited(), "queued")
	batch := q.take(t.Context(), false)
	q.beginAudit()
	assert.False(t, audited(), "held")
	q.done(batch)
	assert.False(t, audited(), "done after the audit began to read")
	q.beginAudit()
	assert.True(t, audited())

}

func TestTheQueueLosesNothingAndSharesNoPolicyOrTopic(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		q, owed := newQueue(), map[types.NamespacedName]bool{}
		var running [][]ticket
		take := func() {
			batch := q.pick(rapid.Bool().Draw(t, "edited"))
			for _, taken := range batch {
				delete(owed, taken.policy)
				for _, other := range running {
					for _, held := range other {
						require.False(t, held.policy == taken.policy || held.topic != "" && held.topic == taken.topic)
					}
				}
			}
			running = append(running, batch)
		}
		for range 40 {
			switch rapid.IntRange(0, 3).Draw(t, "step") {
			case 0:
				take()
			case 1:
				if len(running) > 0 {
					q.done(running[0])
					running = running[1:]
				}
			default:
				n := rapid.IntRange(0, 5).Draw(t, "policy")
				added := ticketNamed(fmt.Sprint(n), []string{"", "a", "b"}[n%3], rapid.Bool().Draw(t, "edited"))
				q.add(added)
				owed[added.policy] = true
			}
		}
		for _, batch := range running {
			q.done(batch)
		}
		last := append(q.pick(true), q.pick(false)...)
		assert.Len(t, last, len(owed))
		q.done(last)
		assert.True(t, q.idle())
	})
}
