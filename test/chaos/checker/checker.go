// Package checker judges what a fault run left in PostgreSQL and on the brokers. It shares no code
// with the product, so a fault in that code cannot hide itself here.
package checker

import (
	"errors"
	"fmt"
	"time"
)

// Counts is the verdict on one route, or on several.
type Counts struct {
	// Messages were committed.
	Messages int `json:"messages"`
	// Lost have neither an effect nor a dead letter.
	Lost int `json:"lost"`
	// RepeatedEffects are those after a message's first.
	RepeatedEffects int `json:"repeated_effects"`
	// Reordered are first copies on the broker, and first effects on an ordered route, that came
	// after those of a later message of their key.
	Reordered int `json:"reordered"`
	// ExcessAttempts are messages that failed more often than the limit allows.
	ExcessAttempts int `json:"excess_attempts"`
	// Invented are copies, effects and dead letters of messages that were never committed.
	Invented int `json:"invented"`
	// Unwitnessed have an effect or a dead letter, but no copy of them was read, so their order went unchecked.
	Unwitnessed int `json:"unwitnessed"`

	// WireDuplicates are copies on the broker after a message's first.
	WireDuplicates int `json:"wire_duplicates"`
	// FailedAttempts were refused by the handlers on purpose.
	FailedAttempts int `json:"failed_attempts"`
	// DeadLettered have a dead letter and no effect.
	DeadLettered int `json:"dead_lettered"`
	// DeadLetteredEarly are those of them that no handler refused as often as the limit allows.
	DeadLetteredEarly int `json:"dead_lettered_early"`
}

// Add adds the counts of another route.
func (c *Counts) Add(other Counts) {
	c.Messages += other.Messages
	c.Lost += other.Lost
	c.RepeatedEffects += other.RepeatedEffects
	c.Reordered += other.Reordered
	c.ExcessAttempts += other.ExcessAttempts
	c.Invented += other.Invented
	c.Unwitnessed += other.Unwitnessed
	c.WireDuplicates += other.WireDuplicates
	c.FailedAttempts += other.FailedAttempts
	c.DeadLettered += other.DeadLettered
	c.DeadLetteredEarly += other.DeadLetteredEarly
}

// Err names every broken promise. Duplicates on the wire and dead letters break none.
func (c Counts) Err() error {
	var errs []error
	for _, count := range []struct {
		n    int
		what string
	}{
		{c.Lost, "lost messages"}, {c.RepeatedEffects, "repeated effects"}, {c.Reordered, "first copies or effects out of order"},
		{c.ExcessAttempts, "messages with attempts past the limit"}, {c.Invented, "traces of messages that were never committed"},
		{c.Unwitnessed, "handled messages of which no copy was read"},
	} {
		if count.n > 0 {
			errs = append(errs, fmt.Errorf("%d %s", count.n, count.what))
		}
	}
	return errors.Join(errs...)
}

// Span is a stretch of time.
type Span struct{ From, Until time.Time }

// Route is one way from an outbox to an effects table. Its messages are numbered from 0, and those
// of one key were committed in the order of their numbers.
type Route struct {
	Name string
	// Ordered says that effects, too, must keep each key's order.
	Ordered     bool
	MaxAttempts int
}

// Evidence gathers what was seen of a route's messages. Feed it copies in the broker's order and
// effects in the order of their writing.
type Evidence struct {
	route    Route
	messages []message
	invented int
	copies   []sighting
	effects  []sighting
	attempts map[int][]Attempt
}

type message struct {
	copies, effects int32
	deadLettered    bool
}

// sighting is a message's first copy or effect.
type sighting struct {
	n   int
	key string
}

// Attempt is a run of a handler that failed on purpose.
type Attempt struct {
	// Number is what the handler was told, from 1.
	Number int
	At     time.Time
}

// NewEvidence starts on a route on which the given number of messages were committed.
func NewEvidence(route Route, committed int) *Evidence {
	return &Evidence{route: route, messages: make([]message, committed), attempts: map[int][]Attempt{}}
}

// find returns a throwaway for a message that was never committed.
func (e *Evidence) find(n int) *message {
	if n < 0 || n >= len(e.messages) {
		e.invented++
		return &message{}
	}
	return &e.messages[n]
}

// Copy notes a copy on the broker.
func (e *Evidence) Copy(n int, key string) {
	m := e.find(n)
	if m.copies++; m.copies == 1 {
		e.copies = append(e.copies, sighting{n, key})
	}
}

// Effect notes a row of the effects table.
func (e *Evidence) Effect(n int, key string) {
	m := e.find(n)
	if m.effects++; m.effects == 1 {
		e.effects = append(e.effects, sighting{n, key})
	}
}

// DeadLetter notes a dead letter.
func (e *Evidence) DeadLetter(n int) { e.find(n).deadLettered = true }

// Failure notes a failed attempt.
func (e *Evidence) Failure(n int, attempt Attempt) { e.attempts[n] = append(e.attempts[n], attempt) }

// Judge counts. Faults holds the time from start to recovery of each fault that can repeat an attempt on the route.
func (e *Evidence) Judge(faults []Span) Counts {
	c := Counts{Messages: len(e.messages), Invented: e.invented}
	for n, m := range e.messages {
		attempts := e.attempts[n]
		c.FailedAttempts += len(attempts)
		c.WireDuplicates += max(int(m.copies)-1, 0)
		c.RepeatedEffects += max(int(m.effects)-1, 0)
		if e.pastLimit(attempts, int(m.copies), faults) {
			c.ExcessAttempts++
		}
		if m.copies == 0 && (m.effects > 0 || m.deadLettered) {
			c.Unwitnessed++
		}
		switch {
		case m.effects > 0:
		case !m.deadLettered:
			c.Lost++
		case len(attempts) < e.route.MaxAttempts:
			c.DeadLetteredEarly++
			fallthrough
		default:
			c.DeadLettered++
		}
	}
	c.Reordered = overtaken(e.copies, func(int) bool { return false })
	if e.route.Ordered {
		// A dead letter releases its key, so another copy of that message may have its effect late.
		c.Reordered += overtaken(e.effects, func(n int) bool { return n >= 0 && n < len(e.messages) && e.messages[n].deadLettered })
	}
	return c
}

func overtaken(firsts []sighting, exempt func(n int) bool) (count int) {
	highest := map[string]int{}
	for _, s := range firsts {
		if s.n >= highest[s.key] {
			highest[s.key] = s.n
		} else if !exempt(s.n) {
			count++
		}
	}
	return count
}

// pastLimit allows each attempt once to each copy, and once more for each fault that can have repeated it.
// That is one between its first run and its last. Where retries travel through the broker, a fault
// during an earlier attempt counts too, since it can leave a copy that the source does not show.
func (e *Evidence) pastLimit(attempts []Attempt, copies int, faults []Span) bool {
	runs := map[int]Span{}
	for _, attempt := range attempts {
		if attempt.Number > e.route.MaxAttempts {
			return true
		}
		span, repeated := runs[attempt.Number]
		if !repeated {
			span.From = attempt.At
		}
		if span.Until = attempt.At; !e.route.Ordered {
			span.From = attempts[0].At
		}
		runs[attempt.Number] = span
	}
	allowed := e.route.MaxAttempts * copies
	for _, span := range runs {
		for _, fault := range faults {
			if !fault.From.After(span.Until) && !fault.Until.Before(span.From) {
				allowed++
			}
		}
	}
	return len(attempts) > allowed
}
