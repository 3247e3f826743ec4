package chaos

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// fault is one use of a kind.
type fault struct {
	kind *kind
	flow *flow
	// variant chooses among routes, links, replicas or nodes.
	variant int
	// delay is from the start of the round.
	delay, length time.Duration
}

// touches reports whether the fault can disturb a flow.
func (f fault) touches(other *flow) bool {
	return f.kind.reach == everything || f.kind.reach == oneBroker && f.flow.brokerName == other.brokerName || f.flow == other
}

// part is what the fault must have to itself.
func (f fault) part() string {
	return f.kind.part + [...]string{oneFlow: f.flow.name, oneBroker: f.flow.brokerName, everything: ""}[f.kind.reach]
}

// round is faults that run at the same time.
type round struct {
	faults []fault
	// alone says that no two of them touch one flow.
	alone bool
}

// schedule deals kinds from a shuffled deck, so each comes up as often as the parts allow.
type schedule struct {
	random *rand.Rand
	kinds  []*kind
	flows  []*flow
	// width is the most faults in a round.
	width int
	// unmet have yet to run alone. deck is what is left of the last shuffle.
	unmet, deck []*kind
}

func newSchedule(seed uint64, p plan, flows []*flow) *schedule {
	s := &schedule{random: rand.New(rand.NewPCG(seed, 0)), kinds: p.kinds(), flows: flows, width: p.width}
	if p.eachAlone {
		s.unmet = s.shuffled()
	}
	return s
}

func (s *schedule) shuffled() []*kind {
	kinds := slices.Clone(s.kinds)
	s.random.Shuffle(len(kinds), func(i, j int) { kinds[i], kinds[j] = kinds[j], kinds[i] })
	return kinds
}

func (s *schedule) next() round {
	if len(s.unmet) > 0 {
		r := round{alone: true}
		s.unmet = s.deal(&r, s.unmet)
		return r
	}
	var r round
	if s.deck = s.deal(&r, s.deck); len(r.faults) < s.width {
		fresh := slices.DeleteFunc(s.shuffled(), func(k *kind) bool { return slices.Contains(s.deck, k) })
		s.deck = append(s.deck, s.deal(&r, fresh)...)
	}
	return r
}

// deal adds the kinds that fit to the round, and returns the others.
func (s *schedule) deal(r *round, kinds []*kind) (left []*kind) {
	for _, k := range kinds {
		if len(r.faults) == s.width || !s.place(r, k) {
			left = append(left, k)
		}
	}
	return left
}

func (s *schedule) place(r *round, k *kind) bool {
	for _, i := range s.random.Perm(len(s.flows)) {
		f := fault{
			kind: k, flow: s.flows[i], variant: s.random.IntN(1 << 16),
			length: k.longest/2 + time.Duration(s.random.Int64N(int64(k.longest/2)+1)),
		}
		if !r.alone {
			f.delay = time.Duration(s.random.Int64N(int64(stagger)))
		}
		clash := slices.ContainsFunc(r.faults, func(other fault) bool {
			return other.part() == f.part() || r.alone && (other.touches(f.flow) || f.touches(other.flow))
		})
		if !clash && (k.broker == "" || k.broker == f.flow.brokerName) {
			r.faults = append(r.faults, f)
			return true
		}
	}
	return false
}

// stagger spreads the starts of a round's faults, so that some strike during the recovery from others.
const stagger = 4 * time.Second

func TestASeedGivesOneScheduleWithEveryKindAloneAndTogether(t *testing.T) {
	flows := allFlows()
	for seed := range uint64(50) {
		full := plans["full"]
		s, twin := newSchedule(seed, full, flows), newSchedule(seed, full, flows)
		alone, together := map[*kind]bool{}, map[*kind]bool{}
		for dealt := 0; dealt < full.faults; {
			r := s.next()
			require.Equal(t, r, twin.next())
			require.NotEmpty(t, r.faults)
			dealt += len(r.faults)
			for i, f := range r.faults {
				overlaps := false
				for j, other := range r.faults {
					require.True(t, i == j || f.part() != other.part(), "%s and %s share a part", f.kind.name, other.kind.name)
					overlaps = overlaps || i != j && slices.ContainsFunc(flows, func(flow *flow) bool { return f.touches(flow) && other.touches(flow) })
				}
				require.False(t, r.alone && overlaps)
				map[bool]map[*kind]bool{false: alone, true: together}[overlaps][f.kind] = true
			}
		}
		assert.Len(t, alone, len(kinds))
		assert.Len(t, together, len(kinds))
	}
}
