package topology

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"time"
)

// What a plan remembers, because the broker does not.
const (
	// noteSeen lists digests of the source queue and of the declared bindings that have existed. A
	// binding can carry no mark: with arguments, the usual commands would not find it.
	noteSeen = "seen"
	// noteParkedSince is when the dead-letter queue was first seen not empty. A quorum queue does not
	// tell the age of its head, and fetching that message would reorder the queue.
	noteParkedSince = "deadLettersSince"
	// noteRetired is the key, for one retired tier, of the time when it was first seen unbound.
	noteRetired = "retired.%d.%dms"
)

func retiredKey(t Tier) string { return fmt.Sprintf(noteRetired, t.N, t.Delay.Milliseconds()) }

func notedTiers(notes map[string]string) []Tier {
	var tiers []Tier
	for key := range notes {
		var n, ms int
		if _, err := fmt.Sscanf(key, noteRetired, &n, &ms); err == nil {
			tiers = append(tiers, Tier{N: n, Delay: time.Duration(ms) * time.Millisecond})
		}
	}
	slices.SortFunc(tiers, compareTiers)
	return tiers
}

// notedTime gives now for a note that is missing or is no time.
func notedTime(p *Policy, key string, now time.Time) time.Time {
	if noted, err := time.Parse(time.RFC3339, p.Notes[key]); err == nil {
		return noted
	}
	return now
}

func formatNote(t time.Time) string { return t.UTC().Format(time.RFC3339) }

func digest(o Object) string {
	sum := sha256.Sum256([]byte(o.String()))
	return hex.EncodeToString(sum[:5])
}

// HasSeen reports whether the policy's source queue, or one of its declared bindings, has existed.
func (p *Policy) HasSeen(o Object) bool {
	return slices.Contains(strings.Fields(p.Notes[noteSeen]), digest(o))
}

// ParkedSince is since when the policy's dead-letter queue has not been seen empty, or zero.
func (s *RabbitSnapshot) ParkedSince(p *Policy, now time.Time) time.Time {
	q := s.Queue(DeadLetterQueue(p.RabbitMQ.Queue))
	switch {
	case q == nil, q.Counts != nil && q.Counts.Messages == 0, q.Counts == nil && p.Notes[noteParkedSince] == "":
		return time.Time{}
	}
	return notedTime(p, noteParkedSince, now)
}
