package topology

import (
	"maps"
	"slices"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/pkg/delivery"
)

// rabbitModel is a broker in memory. It routes by the arguments that the planner writes, as
// RabbitMQ does, and knows nothing of ladders.
type rabbitModel struct {
	t         require.TestingT
	version   RabbitVersion
	queues    map[string]*modelQueue
	exchanges map[string]RabbitExchange
	bindings  []RabbitBinding
	policies  map[string]RabbitPolicy
	now       time.Time
}

type modelQueue struct {
	RabbitQueue
	ready []modelMessage
	// held are dead letters with no route. They are tried again when the queue's policy changes.
	held []modelMessage
}

type modelMessage struct {
	id         int
	deliveries int
	// exchange is the one that it was last published to.
	exchange string
	death    Table
}

func newRabbitModel(t require.TestingT) *rabbitModel {
	return &rabbitModel{
		t: t, version: RabbitVersion{4, 2}, now: time.Date(2027, 1, 2, 0, 0, 0, 0, time.UTC),
		queues: map[string]*modelQueue{}, exchanges: map[string]RabbitExchange{}, policies: map[string]RabbitPolicy{},
	}
}

func rabbitPolicy(attempts int, initial time.Duration) *Policy {
	s := delivery.DefaultSettings()
	s.Policy, s.RabbitMQ = "shop/inventory", &delivery.RabbitMQSettings{Queue: "q"}
	s.Retry = delivery.Retry{MaxAttempts: attempts, Backoff: delivery.Backoff{Initial: initial, Multiplier: 2, Max: 4 * time.Second}}
	return &Policy{
		Settings: s, Owner: s.Policy, Management: Full, OwnsSource: true, DeadLetterRetention: Forever,
		SourceExchange: "orders", RoutingKeys: []string{"placed"},
	}
}

func (m *rabbitModel) state() RabbitState {
	state := RabbitState{
		Cluster: Cluster{Nodes: 3, NodesOnline: 3}, RunningNodes: []string{"a", "b", "c"}, Version: m.version, Complete: true,
		Bindings: slices.Clone(m.bindings),
	}
	for _, name := range slices.Sorted(maps.Keys(m.queues)) {
		q := m.queues[name].RabbitQueue
		held := int64(len(m.queues[name].held))
		q.Counts = &QueueCounts{Messages: int64(len(m.queues[name].ready)) + held, Held: held}
		state.Queues = append(state.Queues, &q)
	}
	for _, name := range slices.Sorted(maps.Keys(m.exchanges)) {
		state.Exchanges = append(state.Exchanges, new(m.exchanges[name]))
	}
	for _, name := range slices.Sorted(maps.Keys(m.policies)) {
		state.Policies = append(state.Policies, m.policies[name])
	}
	return state
}

func (m *rabbitModel) snapshot() *RabbitSnapshot { return NewRabbitSnapshot(m.state()) }

// plan also stores the notes, as the manager does.
func (m *rabbitModel) plan(p *Policy) Plan {
	plan := m.snapshot().Plan(p, m.now)
	p.Notes = plan.Notes
	return plan
}

// converge applies one plan whole, and requires that the next has nothing but upkeep.
func (m *rabbitModel) converge(p *Policy) {
	m.applyAll(p, m.plan(p).Changes)
	for _, change := range m.plan(p).Changes {
		require.True(m.t, change.Routine, "left for a second plan: %s", change.Description)
	}
}

func (m *rabbitModel) applyAll(p *Policy, changes []Change) {
	for _, change := range changes {
		m.apply(change.Op)
		if change.Record {
			p.Created = append(p.Created, change.Object)
		}
	}
}

func (m *rabbitModel) exists(o Object) bool {
	_, isExchange := m.exchanges[o.Name]
	return o.Kind == Queue && m.queues[o.Name] != nil || o.Kind == Exchange && isExchange
}

func (m *rabbitModel) apply(op any) {
	switch op := op.(type) {
	case DeclareQueue:
		require.NotContains(m.t, m.queues, op.Name)
		q := RabbitQueue{Name: op.Name, Type: Classic, Arguments: op.Arguments}
		if queueType, ok := op.Arguments.Text("x-queue-type"); ok {
			q.Type, q.Members, q.Online = QueueType(queueType), []string{"a", "b", "c"}, 3
		}
		m.queues[op.Name] = &modelQueue{RabbitQueue: q}
	case DeclareExchange:
		require.NotContains(m.t, m.exchanges, op.Name)
		m.exchanges[op.Name] = RabbitExchange(op)
	case Bind:
		require.True(m.t, m.exists(exchangeObject(op.From)) && m.exists(op.To), "an end of %+v is missing", op)
		require.NotContains(m.t, m.bindings, RabbitBinding(op))
		m.bindings = append(m.bindings, RabbitBinding(op))
	case Unbind:
		m.bindings = slices.DeleteFunc(m.bindings, func(b RabbitBinding) bool { return b == RabbitBinding(op) })
	case DeleteDrainedQueue:
		// The model takes no last look, so the planner alone must be right.
		m.apply(DeleteQueue(op))
	case DeleteQueue:
		delete(m.queues, op.Name)
		m.bindings = slices.DeleteFunc(m.bindings, func(b RabbitBinding) bool { return b.To == queueObject(op.Name) })
	case DeleteExchange:
		delete(m.exchanges, op.Name)
		m.bindings = slices.DeleteFunc(m.bindings, func(b RabbitBinding) bool { return b.From == op.Name || b.To == exchangeObject(op.Name) })
	case PutPolicy:
		m.policies[op.Name] = RabbitPolicy(op)
		m.wake(op.Pattern)
	case DeletePolicy:
		pattern := m.policies[op.Name].Pattern
		delete(m.policies, op.Name)
		m.wake(pattern)
	default:
		require.Failf(m.t, "unknown change", "%T", op)
	}
}

func (m *rabbitModel) wake(pattern string) {
	for _, q := range m.queues {
		if ExactPattern(q.Name) == pattern {
			held := q.held
			q.held = nil
			for _, message := range held {
				m.forward(q, message)
			}
		}
	}
}

// route gives the queues that a message reaches. An alternate is tried only when no binding matches.
func (m *rabbitModel) route(exchange, key string, headers Table) []string {
	var queues []string
	for work, i := []string{exchange}, 0; i < len(work); i++ {
		x, exists := m.exchanges[work[i]]
		if !exists {
			continue
		}
		var targets []Object
		for _, b := range m.bindings {
			if b.From == x.Name && modelMatches(x.Type, b, key, headers) {
				targets = append(targets, b.To)
			}
		}
		if alternate, ok := x.Arguments.Text("alternate-exchange"); ok && len(targets) == 0 {
			targets = append(targets, exchangeObject(alternate))
		}
		for _, to := range targets {
			if to.Kind == Queue && !slices.Contains(queues, to.Name) {
				queues = append(queues, to.Name)
			} else if to.Kind == Exchange && !slices.Contains(work, to.Name) {
				work = append(work, to.Name)
			}
		}
	}
	return queues
}

func modelMatches(exchangeType string, b RabbitBinding, key string, headers Table) bool {
	switch exchangeType {
	case "topic":
		return b.Key == key
	case "headers":
		arguments := b.Arguments()
		for name, value := range arguments {
			if name != "x-match" && arguments["x-match"] == "all-with-x" && headers[name] != value {
				return false
			}
		}
	}
	return true
}

func (m *rabbitModel) publish(exchange, key string, message modelMessage) (routed bool) {
	queues := m.route(exchange, key, message.death)
	message.exchange = exchange
	for _, name := range queues {
		m.queues[name].ready = append(m.queues[name].ready, message)
	}
	return len(queues) > 0
}

func (m *rabbitModel) forward(q *modelQueue, message modelMessage) {
	exchange, ok := q.Arguments.Text("x-dead-letter-exchange")
	if !ok {
		exchange, _ = m.policies["waybill."+q.Name].Definition.Text("dead-letter-exchange")
	}
	if !m.publish(exchange, "placed", message) {
		q.held = append(q.held, message)
	}
}

// advance has the consumer reject the head of "q", or lets the head of a queue with a TTL expire.
func (m *rabbitModel) advance(name string) (moved bool) {
	q := m.queues[name]
	if q == nil || len(q.ready) == 0 || name != "q" && q.Arguments["x-message-ttl"] == nil {
		return false
	}
	message, reason := q.ready[0], "expired"
	if q.ready = q.ready[1:]; name == "q" {
		message.deliveries, reason = message.deliveries+1, "rejected"
	}
	message.death = Table{"x-last-death-reason": reason, "x-last-death-exchange": message.exchange}
	m.forward(q, message)
	return true
}

// drain moves every message until none can move.
func (m *rabbitModel) drain() {
	for moved, rounds := true, 0; moved; rounds++ {
		require.Less(m.t, rounds, 10_000, "messages go round for ever")
		moved = false
		for _, name := range slices.Sorted(maps.Keys(m.queues)) {
			moved = m.advance(name) || moved
		}
	}
}

func (m *rabbitModel) messages() []modelMessage {
	var all []modelMessage
	for _, q := range m.queues {
		all = slices.Concat(all, q.ready, q.held)
	}
	slices.SortFunc(all, func(a, b modelMessage) int { return a.id - b.id })
	return all
}

func (m *rabbitModel) ids() []int {
	var ids []int
	for _, message := range m.messages() {
		ids = append(ids, message.id)
	}
	return ids
}

func descriptions(plan Plan) []string {
	var lines []string
	for _, change := range plan.Changes {
		lines = append(lines, change.Description)
	}
	return lines
}
