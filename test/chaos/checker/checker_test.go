package checker

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func at(second int) time.Time { return time.Unix(int64(1000+second), 0) }

func TestEachBrokenPromiseIsCountedAndNothingElse(t *testing.T) {
	// Four messages: the even ones have one key, the odd ones another. The limit is two attempts.
	all := []int{0, 1, 2, 3}
	for _, c := range []struct {
		name                  string
		ordered               bool
		copies, effects, dead []int
		// attempts are those of message 3, a second apart.
		attempts []int
		faults   []Span
		want     Counts
		broken   bool
	}{
		{name: "all is well", copies: all, effects: all},
		{name: "keys may pass each other", ordered: true, copies: []int{1, 3, 0, 2}, effects: []int{1, 0, 3, 2}},
		{name: "a late duplicate", copies: []int{0, 1, 2, 3, 0}, effects: all, want: Counts{WireDuplicates: 1}},
		{name: "no effect", copies: all, effects: []int{0, 1, 3}, want: Counts{Lost: 1}, broken: true},
		{name: "a second effect", copies: all, effects: []int{0, 1, 2, 3, 1}, want: Counts{RepeatedEffects: 1}, broken: true},
		{name: "a repeat does not make up for a loss", copies: all, effects: []int{0, 1, 2, 2}, want: Counts{Lost: 1, RepeatedEffects: 1}, broken: true},
		{name: "a first copy is overtaken", copies: []int{2, 0, 1, 2, 3}, effects: all, want: Counts{Reordered: 1, WireDuplicates: 1}, broken: true},
		{name: "an effect is overtaken", copies: all, effects: []int{2, 0, 1, 3}},
		{name: "an ordered effect is overtaken", ordered: true, copies: all, effects: []int{2, 0, 1, 3}, want: Counts{Reordered: 1}, broken: true},
		{name: "a dead letter releases its key", ordered: true, copies: all, effects: []int{2, 0, 1, 3}, dead: []int{0}},
		{name: "never committed", copies: []int{0, 1, 2, 3, 4}, effects: all, want: Counts{Invented: 1}, broken: true},
		{name: "unread copies are no proof of order", copies: all[:1], effects: all, want: Counts{Unwitnessed: 3}, broken: true},
		{name: "attempts run out", copies: all, effects: all[:3], dead: []int{3}, attempts: []int{1, 2}, want: Counts{FailedAttempts: 2, DeadLettered: 1}},
		{name: "a dead letter with attempts left", copies: all, effects: all[:3], dead: []int{3}, want: Counts{DeadLettered: 1, DeadLetteredEarly: 1}},
		{name: "the count starts over", copies: all, effects: all, attempts: []int{1, 1, 2}, faults: []Span{{at(5), at(6)}},
			want: Counts{FailedAttempts: 3, ExcessAttempts: 1}, broken: true},
		{name: "a crash repeats an attempt", copies: all, effects: all, attempts: []int{1, 1, 2}, faults: []Span{{at(1), at(6)}}, want: Counts{FailedAttempts: 3}},
		{name: "a crash excuses one repeat of each attempt made", copies: all, effects: all, attempts: []int{1, 1, 1, 1}, faults: []Span{{at(1), at(6)}},
			want: Counts{FailedAttempts: 4, ExcessAttempts: 1}, broken: true},
		{name: "a late crash excuses no earlier attempt", copies: all, effects: all, attempts: []int{1, 1, 2, 2}, faults: []Span{{at(3), at(6)}},
			want: Counts{FailedAttempts: 4, ExcessAttempts: 1}, broken: true},
		{name: "an early crash can leave a copy", copies: all, effects: all, attempts: []int{1, 1, 2, 2}, faults: []Span{{at(0), at(1)}}, want: Counts{FailedAttempts: 4}},
		{name: "but not of a retry in place", ordered: true, copies: all, effects: all, attempts: []int{1, 1, 2, 2}, faults: []Span{{at(0), at(1)}},
			want: Counts{FailedAttempts: 4, ExcessAttempts: 1}, broken: true},
		{name: "each copy has its attempts", copies: []int{0, 1, 2, 3, 3}, effects: all, attempts: []int{1, 2, 1, 2}, want: Counts{FailedAttempts: 4, WireDuplicates: 1}},
		{name: "no crash excuses a number past the limit", copies: all, effects: all, attempts: []int{1, 2, 3}, faults: []Span{{at(1), at(6)}},
			want: Counts{FailedAttempts: 3, ExcessAttempts: 1}, broken: true},
	} {
		t.Run(c.name, func(t *testing.T) {
			evidence := NewEvidence(Route{Ordered: c.ordered, MaxAttempts: 2}, len(all))
			for _, n := range c.copies {
				evidence.Copy(n, strconv.Itoa(n%2))
			}
			for _, n := range c.effects {
				evidence.Effect(n, strconv.Itoa(n%2))
			}
			for _, n := range c.dead {
				evidence.DeadLetter(n)
			}
			for second, number := range c.attempts {
				evidence.Failure(3, Attempt{number, at(second)})
			}
			c.want.Messages = len(all)
			var total Counts
			total.Add(evidence.Judge(c.faults))
			assert.Equal(t, c.want, total)
			assert.Equal(t, c.broken, total.Err() != nil, "%v", total.Err())
		})
	}
}

func TestVerifiedIsFalseOnceABreakHasLasted(t *testing.T) {
	for _, c := range []struct {
		name   string
		audits []Audit
		want   int
	}{
		{"noticed", []Audit{{"Verified", at(-60), at(20)}, {"Broken", at(21), at(100)}}, 0},
		{"a reading that began before the break", []Audit{{"Verified", at(2), at(3)}}, 0},
		{"a later reading, seen twice", []Audit{{"Unknown", at(1), at(2)}, {"Verified", at(13), at(14)}, {"Verified", at(13), at(15)}}, 1},
		{"never noticed", []Audit{{"Verified", at(-60), at(90)}}, 1},
	} {
		assert.Equal(t, c.want, Break{From: at(0), Audits: c.audits}.FalseVerified(), c.name)
	}
}
