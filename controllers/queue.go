package controllers

import (
	"context"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/waybill-operator/waybill/api/v1alpha1"
)

// maxBatch bounds the policies of one pass, and so its memory and the wait of its first policy.
const maxBatch = 192

// ticket is a policy's place in a queue.
type ticket struct {
	policy types.NamespacedName
	// topic is the Kafka source. Two passes never work on one topic at once.
	topic string
	// edited puts a spec that has not been seen ahead of repairs and rechecks.
	edited bool
}

func ticketFor(resource *v1alpha1.DeliveryPolicy) ticket {
	t := ticket{policy: client.ObjectKeyFromObject(resource), edited: resource.Generation != resource.Status.ObservedGeneration}
	if resource.Spec.Kafka != nil {
		t.topic = resource.Spec.Kafka.Topic
	}
	return t
}

// queue hands out the policies of one connection in batches, and sees that only one pass or audit
// holds a policy at a time.
type queue struct {
	mu      sync.Mutex
	changed *sync.Cond
	waiting []ticket
	queued  map[types.NamespacedName]bool
	held    map[types.NamespacedName]bool
	topics  map[string]bool
	// touched are the policies that a pass has held since the audit began to read.
	touched map[types.NamespacedName]bool
	// later are the tickets to be added at each time, in Unix nanoseconds.
	later map[int64][]ticket
}

func newQueue() *queue {
	q := &queue{
		queued: map[types.NamespacedName]bool{}, held: map[types.NamespacedName]bool{},
		topics: map[string]bool{}, touched: map[types.NamespacedName]bool{}, later: map[int64][]ticket{},
	}
	q.changed = sync.NewCond(&q.mu)
	return q
}

func (q *queue) add(tickets ...ticket) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, t := range tickets {
		if !q.queued[t.policy] {
			q.queued[t.policy], q.waiting = true, append(q.waiting, t)
		} else if t.edited {
			q.waiting[slices.IndexFunc(q.waiting, func(other ticket) bool { return other.policy == t.policy })] = t
		}
	}
	q.changed.Broadcast()
}

// addAfter waits for between half and one and a half times the delay, so that policies which finish
// one by one come back as one batch, with one reading.
func (q *queue) addAfter(delay time.Duration, t ticket) {
	due := time.Now().Add(delay).Round(delay)
	q.mu.Lock()
	defer q.mu.Unlock()
	key := due.UnixNano()
	if q.later[key] = append(q.later[key], t); len(q.later[key]) > 1 {
		return
	}
	time.AfterFunc(min(time.Until(due), 2*delay), func() {
		q.mu.Lock()
		tickets := q.later[key]
		delete(q.later, key)
		q.mu.Unlock()
		q.add(tickets...)
	})
}

// take waits for a batch, which is empty only when the context has ended.
func (q *queue) take(ctx context.Context, editsOnly bool) []ticket {
	defer context.AfterFunc(ctx, func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.changed.Broadcast()
	})()
	q.mu.Lock()
	defer q.mu.Unlock()
	for ctx.Err() == nil {
		batch := q.pick(true)
		if len(batch) == 0 && !editsOnly {
			batch = q.pick(false)
		}
		if len(batch) > 0 {
			return batch
		}
		q.changed.Wait()
	}
	return nil
}

// pick takes the tickets of one rank that are free. Those of one topic stay together, so that each
// sees what is wrong with it before any of them repairs it.
func (q *queue) pick(edited bool) (batch []ticket) {
	topics := map[string]bool{}
	takeEach := func(wanted func(ticket) bool) {
		q.waiting = slices.DeleteFunc(q.waiting, func(t ticket) bool {
			if q.held[t.policy] || !wanted(t) {
				return false
			}
			if t.topic != "" {
				topics[t.topic], q.topics[t.topic] = true, true
			}
			delete(q.queued, t.policy)
			q.held[t.policy], batch = true, append(batch, t)
			return true
		})
	}
	takeEach(func(t ticket) bool { return t.edited == edited && !q.topics[t.topic] && len(batch) < maxBatch })
	takeEach(func(t ticket) bool { return topics[t.topic] })
	return batch
}

func (q *queue) done(batch []ticket) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, t := range batch {
		delete(q.held, t.policy)
		delete(q.topics, t.topic)
		q.touched[t.policy] = true
	}
	q.changed.Broadcast()
}

func (q *queue) beginAudit() {
	q.mu.Lock()
	defer q.mu.Unlock()
	clear(q.touched)
}

// leftToAudit leaves out the policies that audit would pass over, so that nothing is read for them.
func (q *queue) leftToAudit(entries []*entry) []*entry {
	q.mu.Lock()
	defer q.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(entries), func(e *entry) bool { return q.inPass(client.ObjectKeyFromObject(e.resource)) })
}

// inPass reports whether a pass has, or is about to have, a newer reading than the audit.
func (q *queue) inPass(policy types.NamespacedName) bool {
	return q.queued[policy] || q.held[policy] || q.touched[policy]
}

// audit calls f while it holds the policy, unless that is in a pass.
func (q *queue) audit(policy types.NamespacedName, f func()) {
	q.mu.Lock()
	if q.inPass(policy) {
		q.mu.Unlock()
		return
	}
	q.held[policy] = true
	q.mu.Unlock()

	f()

	q.mu.Lock()
	defer q.mu.Unlock()
	delete(q.held, policy)
	if q.queued[policy] {
		q.changed.Broadcast()
	}
}

func (q *queue) idle() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.waiting) == 0 && len(q.held) == 0
}
