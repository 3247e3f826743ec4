package topology

import "cmp"

// OriginKind is a place where a queue setting can be made.
type OriginKind string

// The places.
const (
	FromDefault        OriginKind = ""
	FromArgument       OriginKind = "argument"
	FromPolicy         OriginKind = "policy"
	FromOperatorPolicy OriginKind = "operator policy"
)

// Origin is the argument or policy that decided a setting.
type Origin struct {
	Kind OriginKind
	Name string
}

func (o Origin) String() string {
	if o.Kind == FromDefault {
		return "the broker's default"
	}
	return string(o.Kind) + " " + o.Name
}

// Setting is a value in force on a queue.
type Setting[T any] struct {
	Value T
	// Set is false when the queue has no such value.
	Set    bool
	Origin Origin
}

// QueueSettings are what a queue really runs with. The management API's "effective" definition
// leaves the arguments out, and each key has its own rule for which side wins.
type QueueSettings struct {
	DeadLetterExchange, DeadLetterKey, Strategy, Overflow Setting[string]
	// MessageTTL, Expires and ConsumerTimeout are in milliseconds.
	MessageTTL, Expires, ConsumerTimeout Setting[int64]
	MaxLength, MaxBytes, DeliveryLimit   Setting[int64]
	// Policy names the broker policy in force.
	Policy string
	// Doubt says why it is not certain which policies apply.
	Doubt string
}

// RefusesWhenFull reports whether a full queue turns new messages away and keeps the old.
func (s QueueSettings) RefusesWhenFull() bool { return s.Overflow.Value == rejectPublish }

// ConfirmsDeadLetters reports whether the strategy asks for at-least-once dead-lettering. A quorum
// queue honours that only if it also refuses when full.
func (s QueueSettings) ConfirmsDeadLetters() bool { return s.Strategy.Value == atLeastOnce }

// Settings works out what q runs with, by the rules of rabbit_quorum_queue and rabbit_policies.
func (s *RabbitSnapshot) Settings(q *RabbitQueue) QueueSettings {
	policy, doubt := s.policyOf(q)
	var reported *string
	if q.Matched != nil {
		reported = &q.Matched.OperatorPolicy
	}
	operator, operatorDoubt := s.operatorPolicies.applied(q, reported)
	l := layers{arguments: q.Arguments, policy: policy, operator: operator}
	if policy.Name == steeringName(q.Name) {
		l.inherited = s.displaced(q.Name, q.Type)
	}

	settings := QueueSettings{
		DeadLetterExchange: firstSet(lookUp(l, keyDeadLetterTo, Table.Text)),
		DeadLetterKey:      firstSet(lookUp(l, keyDeadLetterKey, Table.Text)),
		Strategy:           firstSet(lookUp(l, keyStrategy, Table.Text)),
		MessageTTL:         lowest(lookUp(l, keyMessageTTL, Table.Number)),
		Expires:            lowest(lookUp(l, keyExpires, Table.Number)),
		ConsumerTimeout:    lowest(lookUp(l, keyConsumerTimeout, Table.Number)),
		MaxLength:          lowest(lookUp(l, keyMaxLength, Table.Number)),
		MaxBytes:           lowest(lookUp(l, keyMaxBytes, Table.Number)),
		Policy:             policy.Name,
		Doubt:              cmp.Or(doubt, operatorDoubt),
	}
	argument, byPolicy, byOperator := lookUp(l, keyOverflow, Table.Text)
	if q.Type != Quorum {
		settings.Overflow = firstSet(argument, byOperator, byPolicy)
		return settings
	}
	settings.Overflow = firstSet(byOperator, byPolicy, argument)
	settings.DeliveryLimit = lowest(lookUp(l, keyDeliveryLimit, Table.Number))
	if !firstSet(lookUp(l, keyDeliveryLimit, Table.Number)).Set && s.Version.LimitsDeliveries() {
		settings.DeliveryLimit = Setting[int64]{Value: defaultDeliveryLimit, Set: true}
	}
	return settings
}

func (s *RabbitSnapshot) policyOf(q *RabbitQueue) (policy RabbitPolicy, doubt string) {
	if q.Matched == nil {
		return s.policies.applied(q, nil)
	}
	return s.policies.applied(q, &q.Matched.Policy)
}

// layers are the places that can hold a queue's setting. inherited is the policy whose keys
// Waybill's own carries on, and which is the one to name for them.
type layers struct {
	arguments                   Table
	policy, operator, inherited RabbitPolicy
}

func lookUp[T any](l layers, key string, read func(Table, string) (T, bool)) (argument, policy, operator Setting[T]) {
	at := func(table Table, key string, origin Origin) Setting[T] {
		value, ok := read(table, key)
		if !ok {
			return Setting[T]{}
		}
		return Setting[T]{Value: value, Set: true, Origin: origin}
	}
	author := l.policy.Name
	if sameValue(l.policy.Definition, l.inherited.Definition, key) {
		author = l.inherited.Name
	}
	return at(l.arguments, "x-"+key, Origin{FromArgument, "x-" + key}),
		at(l.policy.Definition, key, Origin{FromPolicy, author}),
		at(l.operator.Definition, key, Origin{FromOperatorPolicy, l.operator.Name})
}

func firstSet[T any](settings ...Setting[T]) Setting[T] {
	for _, s := range settings {
		if s.Set {
			return s
		}
	}
	return Setting[T]{}
}

// lowest gives the tightest limit. A negative one means none, and loses to any other.
func lowest(settings ...Setting[int64]) Setting[int64] {
	var low Setting[int64]
	for _, s := range settings {
		if s.Set && s.Value >= 0 && (!low.Set || s.Value < low.Value) {
			low = s
		}
	}
	return low
}
