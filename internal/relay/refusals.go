package relay

import (
	"maps"
	"time"
)

// maxWatchedTopics bounds what the relay remembers about destinations that are in trouble.
const maxWatchedTopics = 4096

// refusals paces the rows for destinations that the broker refuses while it
// serves others. RabbitMQ gives a refused message to the healthy queues on its
// route all the same, so every attempt is a duplicate there. Hence a destination
// rests for longer after each refusal, is probed with one row, and gets twice as
// many after each attempt that it takes whole.
type refusals struct {
	timing  timing
	byTopic map[string]*refusal
	// parkFrom ends the time for which a refusal may be a hiccup, and is waited out in place.
	parkFrom time.Time
}

type refusal struct {
	cause error
	// failures counts the attempts in a row that were refused. The next is not made before restUntil.
	failures  int
	restUntil time.Time
	// window is how many rows an attempt may have.
	window int
	// admitted and refused describe the attempt that is under way.
	admitted int
	refused  bool
}

func newRefusals(timing timing) *refusals {
	return &refusals{timing: timing, byTopic: map[string]*refusal{}}
}

// watch returns nil if there is no room for one more topic.
func (r *refusals) watch(topic string) *refusal {
	if r.byTopic[topic] == nil && len(r.byTopic) < maxWatchedTopics {
		r.byTopic[topic] = &refusal{window: 1, restUntil: time.Now()}
	}
	return r.byTopic[topic]
}

// note records that the attempt under way was refused for a topic. It reports whether the topic is paced.
func (r *refusals) note(topic string, cause error, now time.Time) bool {
	if len(r.byTopic) == 0 {
		r.parkFrom = now.Add(r.timing.refusalPatience)
	}
	paced := r.watch(topic)
	if paced != nil {
		paced.cause, paced.refused = cause, true
	}
	return paced != nil
}

// conclude ends an attempt that the broker has answered.
func (r *refusals) conclude(now time.Time) {
	maps.DeleteFunc(r.byTopic, func(_ string, paced *refusal) bool {
		switch {
		case paced.refused:
			paced.restUntil = now.Add(min(r.timing.watch<<min(paced.failures, 16), r.timing.maxRest))
			paced.failures, paced.window = paced.failures+1, 1
		case paced.admitted > 0:
			paced.failures, paced.window = 0, 2*paced.window
		default:
			return now.Sub(paced.restUntil) > 10*r.timing.maxRest // its rows are gone
		}
		paced.refused = false
		return paced.window > batchRows
	})
}

// begin starts to count the rows of an attempt.
func (r *refusals) begin() {
	for _, paced := range r.byTopic {
		paced.admitted = 0
	}
}

// restEnded reports whether some topic's rest has ended between two moments.
func (r *refusals) restEnded(after, now time.Time) bool {
	for _, paced := range r.byTopic {
		if paced.failures > 0 && paced.restUntil.After(after) && !paced.restUntil.After(now) {
			return true
		}
	}
	return false
}
