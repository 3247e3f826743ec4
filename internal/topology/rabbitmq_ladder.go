package topology

import (
	"cmp"
	"slices"
	"time"

	"github.com/waybill-operator/waybill/pkg/delivery"
)

// The retry ladder lets the broker alone delay, count and park. A dead letter of the queue falls
// through a chain of alternate exchanges until one has a binding for it:
//
//	route  rejected after back.n   -> retry.n+1
//	guard  any death after back.n  -> dlq
//	first  rejected                -> retry.1
//	park   anything                -> dlq
//
// Tier n holds it for its delay and returns it through back.n, so the exchange that a message last
// came through is its attempt number. Without the guard, a last attempt would start over.

const reasonRejected = "rejected"

// ParkExchange leads to a queue's dead-letter queue alone. Publishing to it keeps the routing key.
func ParkExchange(queue string) string { return RabbitMQName(queue, "park") }

// RouteExchange is a queue's dead-letter exchange, the way into its ladder.
func RouteExchange(queue string) string { return RabbitMQName(queue, "route") }

func guardExchange(queue string) string { return RabbitMQName(queue, "guard") }
func firstExchange(queue string) string { return RabbitMQName(queue, "first") }

// Tier is the queue in which messages wait for their Nth retry.
type Tier struct {
	N     int
	Delay time.Duration
}

// Name gives the tier's name in the ladder of the given queue.
func (t Tier) Name(queue string) string { return RetryQueue(queue, t.N, t.Delay) }

func compareTiers(a, b Tier) int { return cmp.Or(cmp.Compare(a.N, b.N), cmp.Compare(a.Delay, b.Delay)) }

func tierOf(q *RabbitQueue) (source string, tier Tier, ok bool) {
	n, isTier := q.Arguments.Number(markTier)
	if !isTier {
		return "", Tier{}, false
	}
	source, _ = q.Arguments.Text(markQueue)
	ttl, _ := q.Arguments.Number("x-" + keyMessageTTL)
	tier = Tier{N: int(n), Delay: time.Duration(ttl) * time.Millisecond}
	return source, tier, tier.Name(source) == q.Name
}

// declaredTiers has none under PerKey, where a retry from the tail of the queue would break order.
func declaredTiers(p *Policy) []Tier {
	if p.Guarantee == delivery.AtMostOnce || p.Ordering == delivery.PerKey {
		return nil
	}
	var tiers []Tier
	for i, delay := range p.Retry.Delays() {
		tiers = append(tiers, Tier{N: i + 1, Delay: delay.Truncate(time.Millisecond)})
	}
	return tiers
}

// Ladder is the retry and dead-letter objects that a policy needs on a given broker.
type Ladder struct {
	Queue string
	Tiers []Tier
	// Retired are tiers of earlier retry settings that still exist.
	Retired []Tier

	policy *Policy
	live   *RabbitSnapshot
}

// Ladder is nil for a policy that needs none or can have none.
func (s *RabbitSnapshot) Ladder(p *Policy) *Ladder {
	name := p.RabbitMQ.Queue
	q := s.Queue(name)
	if q != nil && (q.Type != Quorum && q.Type != Classic || OwnDeadLetterExchange(q)) {
		return nil
	}
	// A queue keeps its dead-letter exchange after a change to AtMostOnce, and would fill up with
	// rejects that have nowhere to go.
	if p.Guarantee == delivery.AtMostOnce && (q == nil || s.Settings(q).DeadLetterExchange.Value != RouteExchange(name)) {
		return nil
	}
	l := &Ladder{Queue: name, Tiers: declaredTiers(p), policy: p, live: s}
	for _, tier := range s.tiers[name] {
		if !slices.Contains(l.Tiers, tier) {
			l.Retired = append(l.Retired, tier)
		}
	}
	slices.SortFunc(l.Retired, compareTiers)
	return l
}

// OwnDeadLetterExchange reports whether an argument, which no policy can override, sends the
// queue's dead letters past the ladder.
func OwnDeadLetterExchange(q *RabbitQueue) bool {
	exchange, set := q.Arguments.Text("x-" + keyDeadLetterTo)
	return set && exchange != RouteExchange(q.Name)
}

// rungs lists each n for which some tier, declared or retired, returns through back.n.
func (l *Ladder) rungs() []int {
	var rungs []int
	for _, tier := range slices.Concat(l.Tiers, l.Retired) {
		rungs = append(rungs, tier.N)
	}
	slices.Sort(rungs)
	return slices.Compact(rungs)
}

// exchangeShape is what an exchange of the ladder must be.
type exchangeShape struct {
	name, alternate string
	// public is for those that clients publish to.
	public bool
}

func (x exchangeShape) kind() string {
	if x.alternate != "" {
		return "headers"
	}
	return "fanout"
}

// chain lists the exchanges that sort a queue's dead letters, each after its alternate.
func chain(queue string) (park, first, guard, route exchangeShape) {
	park = exchangeShape{name: ParkExchange(queue), public: true}
	first = exchangeShape{name: firstExchange(queue), alternate: park.name}
	guard = exchangeShape{name: guardExchange(queue), alternate: first.name}
	route = exchangeShape{name: RouteExchange(queue), alternate: guard.name}
	return park, first, guard, route
}

// SortingExchanges names the exchanges whose bindings decide where a queue's dead letters go.
func SortingExchanges(queue string) []string {
	return []string{RouteExchange(queue), guardExchange(queue), firstExchange(queue), ParkExchange(queue)}
}

func replayShape(queue string) exchangeShape {
	return exchangeShape{name: ReplayExchange(queue), public: true}
}

func backShape(queue string, n int) exchangeShape { return exchangeShape{name: BackExchange(queue, n)} }

func exchangeShapes(queue string, rungs []int) []exchangeShape {
	park, first, guard, route := chain(queue)
	shapes := []exchangeShape{route, guard, first, park, replayShape(queue)}
	for _, n := range rungs {
		shapes = append(shapes, backShape(queue, n))
	}
	return shapes
}

func (l *Ladder) parkBinding() RabbitBinding {
	return RabbitBinding{From: ParkExchange(l.Queue), To: queueObject(DeadLetterQueue(l.Queue))}
}

// guardBindings has one from the guard to itself. It adds no copy, but it counts as a match, so
// that with the dead-letter queue gone a last attempt is held and does not fall through to first.
func (l *Ladder) guardBindings(n int) []RabbitBinding {
	guard, back := guardExchange(l.Queue), BackExchange(l.Queue, n)
	return []RabbitBinding{
		{From: guard, To: queueObject(DeadLetterQueue(l.Queue)), DeathExchange: back},
		{From: guard, To: exchangeObject(guard), DeathExchange: back},
	}
}

// feed is the binding that leads into a tier.
func (l *Ladder) feed(t Tier) RabbitBinding {
	b := RabbitBinding{From: firstExchange(l.Queue), To: queueObject(t.Name(l.Queue)), DeathReason: reasonRejected}
	if t.N > 1 {
		b.From, b.DeathExchange = RouteExchange(l.Queue), BackExchange(l.Queue, t.N-1)
	}
	return b
}

func (l *Ladder) wayBack(exchange string) RabbitBinding {
	return RabbitBinding{From: exchange, To: queueObject(l.Queue)}
}

// Strays lists the bindings in the chain that do not belong there. They copy or divert rejects.
// The guard of a rung that is gone stays, for messages that have come through it.
func (l *Ladder) Strays() []RabbitBinding {
	var feeds, strays []RabbitBinding
	for _, tier := range l.Tiers {
		feeds = append(feeds, l.feed(tier))
	}
	for _, b := range slices.Concat(l.live.from[RouteExchange(l.Queue)], l.live.from[firstExchange(l.Queue)]) {
		if !slices.Contains(feeds, *b) {
			strays = append(strays, *b)
		}
	}
	for _, b := range l.live.from[guardExchange(l.Queue)] {
		if !l.isGuard(*b) {
			strays = append(strays, *b)
		}
	}
	return strays
}

func (l *Ladder) isGuard(b RabbitBinding) bool {
	for n := 1; n < delivery.MaxAttemptsLimit; n++ {
		if b.DeathExchange == BackExchange(l.Queue, n) {
			return slices.Contains(l.guardBindings(n), b)
		}
	}
	return false
}

// MissingForParking lists what is absent of the way from the queue to its dead-letter queue, and
// of the way back for a replay.
func (l *Ladder) MissingForParking() []Object {
	missing := l.absentOfChain()
	return append(missing, l.absentWayBack(ReplayExchange(l.Queue))...)
}

func (l *Ladder) absentOfChain() []Object {
	park, first, guard, route := chain(l.Queue)
	missing := l.live.absent(queueObject(DeadLetterQueue(l.Queue)),
		exchangeObject(route.name), exchangeObject(guard.name), exchangeObject(first.name), exchangeObject(park.name))
	return append(missing, l.live.unbound(l.parkBinding())...)
}

// MissingForRetries lists what is absent of the tiers, their guards and their ways in and out.
func (l *Ladder) MissingForRetries() []Object {
	var missing []Object
	if len(l.Tiers) > 0 {
		_, first, guard, route := chain(l.Queue)
		missing = l.live.absent(exchangeObject(route.name), exchangeObject(guard.name), exchangeObject(first.name))
	}
	for _, tier := range l.Tiers {
		missing = slices.Concat(missing, l.live.absent(queueObject(tier.Name(l.Queue))), l.live.unbound(l.feed(tier)))
	}
	for _, n := range l.rungs() {
		missing = slices.Concat(missing, l.absentWayBack(BackExchange(l.Queue, n)), l.live.unbound(l.guardBindings(n)...))
	}
	return missing
}

func (l *Ladder) absentWayBack(exchange string) []Object {
	return append(l.live.absent(exchangeObject(exchange)), l.live.unbound(l.wayBack(exchange))...)
}

func (s *RabbitSnapshot) absent(objects ...Object) []Object {
	return slices.DeleteFunc(objects, func(o Object) bool {
		_, exists := s.argumentsOf(o)
		return exists
	})
}

// unbound leaves out a binding that went with one of its ends, which is reported by itself.
func (s *RabbitSnapshot) unbound(bindings ...RabbitBinding) []Object {
	var missing []Object
	for _, b := range bindings {
		if !s.Bound(b) && len(s.absent(exchangeObject(b.From), b.To)) == 0 {
			missing = append(missing, b.Object())
		}
	}
	return missing
}

func (s *RabbitSnapshot) argumentsOf(o Object) (arguments Table, exists bool) {
	if q := s.Queue(o.Name); o.Kind == Queue && q != nil {
		return q.Arguments, true
	}
	if x := s.Exchange(o.Name); o.Kind == Exchange && x != nil {
		return x.Arguments, true
	}
	return nil, false
}

// Queues lists the ladder's own queues: the dead-letter queue, the tiers and the retired tiers.
func (l *Ladder) Queues() []string {
	names := []string{DeadLetterQueue(l.Queue)}
	for _, tier := range slices.Concat(l.Tiers, l.Retired) {
		names = append(names, tier.Name(l.Queue))
	}
	return names
}
