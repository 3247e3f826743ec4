package topology

import (
	"fmt"
	"slices"
	"time"
)

// Table holds a RabbitMQ object's arguments, or a broker policy's definition.
type Table map[string]any

// Text gives the value of a key that holds a string.
func (t Table) Text(key string) (string, bool) {
	text, ok := t[key].(string)
	return text, ok
}

// Number gives the value of a key that holds a number, whether it was built here or decoded.
func (t Table) Number(key string) (int64, bool) {
	switch n := t[key].(type) {
	case int64:
		return n, true
	case float64:
		return int64(n), true
	}
	return 0, false
}

// QueueType is the implementation behind a RabbitMQ queue.
type QueueType string

// The queue types that Waybill can steer.
const (
	Quorum  QueueType = "quorum"
	Classic QueueType = "classic"
)

// RabbitQueue is a queue as the broker describes it.
type RabbitQueue struct {
	Name      string
	Type      QueueType
	Arguments Table
	// Transient marks a queue that is not durable, or that goes with its consumers.
	Transient bool
	// Members are the nodes that hold a copy of a quorum queue, and Online counts those running.
	Members []string
	Online  int
	// Unavailable marks a queue that is down, in a minority or without a leader.
	Unavailable bool
	// Matched is nil on a broker that does not say at once which policies apply.
	Matched *MatchedPolicies
	// Counts is nil until the broker has sampled the queue.
	Counts    *QueueCounts
	Consumers []RabbitConsumer
}

// MatchedPolicies names the policies that the broker applies to a queue. Either may be empty.
type MatchedPolicies struct{ Policy, OperatorPolicy string }

// QueueCounts is the broker's last sample of a queue, some seconds old.
type QueueCounts struct {
	// Messages includes the unacknowledged and the held.
	Messages, Bytes int64
	// Held counts dead letters that their next queue has not confirmed.
	Held int64
	// HeldFor is how long Held has been seen above zero without falling.
	HeldFor   time.Duration
	Consumers int
}

// RabbitConsumer is a subscription to a queue.
type RabbitConsumer struct {
	Tag, User, Host string
	AutoAck         bool
	// Prefetch is zero for no bound.
	Prefetch int
	// Timeout is how long the broker waits for an ack: zero if it did not say, Forever for no limit.
	Timeout time.Duration
}

// RabbitExchange is an exchange as the broker describes it, or as it is to be declared.
type RabbitExchange struct {
	Name, Type string
	Internal   bool
	// Transient marks an exchange that is not durable, or that goes with its last binding.
	Transient bool
	Arguments Table
	// Policy names the broker policy that applies to it.
	Policy string
}

// RabbitBinding routes from an exchange to a queue or to another exchange.
type RabbitBinding struct {
	From string
	To   Object
	Key  string
	// DeathReason and DeathExchange are what a headers binding asks of a message's last death: its
	// cause, and the exchange through which the message had come. Empty asks nothing.
	DeathReason, DeathExchange string
	// ForeignID is the broker's id of a binding with arguments of any other shape.
	ForeignID string
}

const (
	argMatch         = "x-match"
	argDeathReason   = "x-last-death-reason"
	argDeathExchange = "x-last-death-exchange"
	// Plain "all" skips every key that starts with x-, and so would match every message.
	matchAllWithX = "all-with-x"
)

// Arguments gives the arguments of a binding that is not foreign.
func (b RabbitBinding) Arguments() Table {
	if b.DeathReason == "" && b.DeathExchange == "" {
		return nil
	}
	arguments := Table{argMatch: matchAllWithX}
	if b.DeathReason != "" {
		arguments[argDeathReason] = b.DeathReason
	}
	if b.DeathExchange != "" {
		arguments[argDeathExchange] = b.DeathExchange
	}
	return arguments
}

// WithArguments gives the binding that has these arguments and the given id on the broker.
func (b RabbitBinding) WithArguments(arguments Table, id string) RabbitBinding {
	known := b
	known.DeathReason, _ = arguments.Text(argDeathReason)
	known.DeathExchange, _ = arguments.Text(argDeathExchange)
	if sameTable(known.Arguments(), arguments) {
		return known
	}
	b.ForeignID = id
	return b
}

// Object names the binding.
func (b RabbitBinding) Object() Object {
	name := b.From + " -> " + b.To.Name
	switch {
	case b.DeathExchange != "":
		name += " after " + b.DeathExchange
	case b.Key != "":
		name += " on " + b.Key
	}
	return Object{Kind: Binding, Name: name}
}

// RabbitVersion is the major and minor version of a broker.
type RabbitVersion struct{ Major, Minor int }

// ParseRabbitVersion reads the start of a version such as "4.2.5" or "4.3.0-rc.1".
func ParseRabbitVersion(text string) (RabbitVersion, error) {
	var v RabbitVersion
	if _, err := fmt.Sscanf(text, "%d.%d", &v.Major, &v.Minor); err != nil {
		return RabbitVersion{}, fmt.Errorf("cannot read the RabbitMQ version %q: %w", text, err)
	}
	return v, nil
}

// AtLeast reports whether v is the given version or a later one.
func (v RabbitVersion) AtLeast(major, minor int) bool {
	return v.Major > major || v.Major == major && v.Minor >= minor
}

func (v RabbitVersion) String() string { return fmt.Sprintf("%d.%d", v.Major, v.Minor) }

// HasLadder reports whether the broker notes a message's last death, which the ladder routes by.
func (v RabbitVersion) HasLadder() bool { return v.AtLeast(3, 13) }

// LimitsDeliveries reports whether a quorum queue has a delivery limit unless told otherwise.
func (v RabbitVersion) LimitsDeliveries() bool { return v.AtLeast(4, 0) }

// RabbitState is what was read of one virtual host.
type RabbitState struct {
	Cluster Cluster
	Version RabbitVersion
	// RunningNodes names the nodes that are up, in order.
	RunningNodes []string
	// Complete says that the whole virtual host was searched for what bears on the policies, and not
	// only asked for the objects that they name.
	Complete bool

	Queues                     []*RabbitQueue
	Exchanges                  []*RabbitExchange
	Bindings                   []RabbitBinding
	Policies, OperatorPolicies []RabbitPolicy

	// ConsumersUnread and LeadersUnread say why that part could not be read.
	ConsumersUnread, LeadersUnread string
}

// RabbitSnapshot is a RabbitState made quick to question. It is safe for concurrent use.
type RabbitSnapshot struct {
	RabbitState

	queues    map[string]*RabbitQueue
	exchanges map[string]*RabbitExchange
	from      map[string][]*RabbitBinding
	into      map[Object][]*RabbitBinding
	// tiers holds the retry queues of each source queue, by their marks.
	tiers                      map[string][]Tier
	policies, operatorPolicies policyIndex
}

// NewRabbitSnapshot indexes state, which must not change afterwards.
func NewRabbitSnapshot(state RabbitState) *RabbitSnapshot {
	s := &RabbitSnapshot{
		RabbitState:      state,
		queues:           make(map[string]*RabbitQueue, len(state.Queues)),
		exchanges:        make(map[string]*RabbitExchange, len(state.Exchanges)),
		from:             make(map[string][]*RabbitBinding, len(state.Exchanges)),
		into:             make(map[Object][]*RabbitBinding, len(state.Queues)),
		tiers:            map[string][]Tier{},
		policies:         indexPolicies(state.Policies),
		operatorPolicies: indexPolicies(state.OperatorPolicies),
	}
	for _, q := range state.Queues {
		s.queues[q.Name] = q
		if source, tier, ok := tierOf(q); ok {
			s.tiers[source] = append(s.tiers[source], tier)
		}
	}
	for _, x := range state.Exchanges {
		s.exchanges[x.Name] = x
	}
	for i := range state.Bindings {
		b := &state.Bindings[i]
		s.from[b.From] = append(s.from[b.From], b)
		s.into[b.To] = append(s.into[b.To], b)
	}
	return s
}

// Queue is nil for a queue that does not exist.
func (s *RabbitSnapshot) Queue(name string) *RabbitQueue { return s.queues[name] }

// Exchange is nil for an exchange that does not exist.
func (s *RabbitSnapshot) Exchange(name string) *RabbitExchange { return s.exchanges[name] }

// Bound reports whether the binding exists.
func (s *RabbitSnapshot) Bound(b RabbitBinding) bool {
	return slices.ContainsFunc(s.into[b.To], func(live *RabbitBinding) bool { return *live == b })
}

// Alternate names the exchange that takes what x cannot route, and is empty for none.
func (s *RabbitSnapshot) Alternate(x *RabbitExchange) string {
	if name, ok := x.Arguments.Text(keyAlternate); ok {
		return name
	}
	name, _ := s.policies.byName[x.Policy].Definition.Text(keyAlternate)
	return name
}

func queueObject(name string) Object    { return Object{Kind: Queue, Name: name} }
func exchangeObject(name string) Object { return Object{Kind: Exchange, Name: name} }
func policyObject(name string) Object   { return Object{Kind: BrokerPolicy, Name: name} }
