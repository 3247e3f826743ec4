package topology

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// rabbitPlanner builds one policy's plan. Targets come before what routes to them, so that the
// plan can stop after any change with no message lost, copied or sent round again.
type rabbitPlanner struct {
	Plan
	live   *RabbitSnapshot
	policy *Policy
	now    time.Time
	// source is nil while the queue does not exist, and ladder when the policy has none.
	source *RabbitQueue
	ladder *Ladder
}

// Plan lists what `management: Full` would change, in a safe order.
func (s *RabbitSnapshot) Plan(p *Policy, now time.Time) Plan {
	pl := &rabbitPlanner{live: s, policy: p, now: now, source: s.Queue(p.RabbitMQ.Queue), ladder: s.Ladder(p)}
	if obstacle := s.Obstacle(p); obstacle != nil {
		return Plan{Blocked: obstacle, Notes: p.Notes}
	}
	tooSmall, needsQueues := pl.checkSize()
	if tooSmall != nil && needsQueues {
		// A quorum queue that starts with too few members does not grow by itself.
		return Plan{Blocked: tooSmall, Notes: p.Notes}
	}
	pl.Blocked, pl.Notes = tooSmall, map[string]string{}

	if pl.ladder != nil {
		pl.planChain()
		pl.planTiers()
	}
	pl.planSource()
	if pl.ladder != nil {
		pl.planWaysBack()
		pl.planFeeds()
		pl.planSteering()
	}
	pl.planSubscription()
	if pl.ladder != nil {
		pl.planRelease()
		pl.planRetirement()
	}
	pl.planMembers()
	if since := s.ParkedSince(p, now); !since.IsZero() {
		pl.Notes[noteParkedSince] = formatNote(since)
	}
	if len(pl.Notes) == 0 {
		pl.Notes = nil
	}
	return pl.Plan
}

func (pl *rabbitPlanner) block(reason, format string, args ...any) {
	if pl.Blocked == nil {
		pl.Blocked = &Problem{Reason: reason, Message: fmt.Sprintf(format, args...)}
	}
}

// add returns the change for more detail. The pointer is good until the next call.
func (pl *rabbitPlanner) add(action Action, o Object, op any, detail string) *Change {
	description := strings.ToLower(string(action)) + " " + o.String() + detail
	pl.Changes = append(pl.Changes, Change{Action: action, Object: o, Op: op, Description: description})
	return &pl.Changes[len(pl.Changes)-1]
}

func (pl *rabbitPlanner) ensureQueue(name string, arguments func() Table, exposure string) {
	if pl.live.Queue(name) == nil {
		pl.add(Create, queueObject(name), DeclareQueue{Name: name, Arguments: arguments()}, "").Exposure = exposure
	}
}

func (pl *rabbitPlanner) ensureExchange(shape exchangeShape) {
	if pl.live.Exchange(shape.name) != nil {
		return
	}
	arguments := marked(pl.policy, Table{})
	if shape.alternate != "" {
		arguments[keyAlternate] = shape.alternate
	}
	pl.add(Create, exchangeObject(shape.name), DeclareExchange{Name: shape.name, Type: shape.kind(), Internal: !shape.public, Arguments: arguments}, "")
}

func (pl *rabbitPlanner) ensureBound(bindings ...RabbitBinding) {
	for _, b := range bindings {
		if !pl.live.Bound(b) {
			pl.add(Create, b.Object(), Bind(b), "")
		}
	}
}

func (pl *rabbitPlanner) unbind(b RabbitBinding) *Change {
	return pl.add(Delete, b.Object(), Unbind(b), "")
}

// leavesSource says that the queue and its bindings are someone else's to make.
func (pl *rabbitPlanner) leavesSource() bool { return pl.policy.Management != Full }

// makesSource reports whether the missing source queue will exist after this plan. Under Observe
// nothing is made, and the plan shows all that Full would do.
func (pl *rabbitPlanner) makesSource() bool {
	return !pl.policy.DeclaredByApplication && pl.policy.Management != RetryOnly
}

// queues lists the source queue and then the ladder's, without the retired tiers.
func (pl *rabbitPlanner) queues() []string {
	names := []string{pl.policy.RabbitMQ.Queue}
	if l := pl.ladder; l != nil {
		names = append(names, (&Ladder{Queue: l.Queue, Tiers: l.Tiers}).Queues()...)
	}
	return names
}

func (pl *rabbitPlanner) checkSize() (tooSmall *Problem, needsQueues bool) {
	needsQueues = pl.source == nil && pl.makesSource() ||
		slices.ContainsFunc(pl.queues()[1:], func(name string) bool { return pl.live.Queue(name) == nil })
	replicas, nodes := pl.policy.Durability.Replicas, pl.live.Cluster.Nodes
	if needsQueues {
		replicas = pl.policy.Durability.ForNew().Replicas
	}
	if replicas <= nodes {
		return nil, needsQueues
	}
	return &Problem{ReasonClusterTooSmall, fmt.Sprintf(
		"the queues need %d replicas and the cluster has room for %d: add nodes, or set durability.replicas to %d", replicas, nodes, nodes)}, needsQueues
}

func (pl *rabbitPlanner) planSource() {
	p, name := pl.policy, pl.policy.RabbitMQ.Queue
	switch q := pl.source; {
	case q == nil && p.DeclaredByApplication:
		pl.block(ReasonSourceMissing, "queue %s does not exist: start the application that declares it, or set rabbitmq.declaredBy to Waybill", name)
	case q == nil:
		change := pl.add(Create, queueObject(name), DeclareQueue{Name: name, Arguments: sourceArguments(p)}, "")
		change.Source = pl.leavesSource()
		change.Exposure = "the messages that it held were lost, and those published since were not queued"
		if pl.leavesSource() {
			pl.block(ReasonSourceMissing, "queue %s does not exist: create it, or set management to Full", name)
		}
	case q.Type != Quorum && q.Type != Classic:
		pl.block(ReasonUnsupportedQueueType, "queue %s has the type %s, which cannot dead-letter: use a quorum queue", name, q.Type)
	case OwnDeadLetterExchange(q) && len(declaredTiers(p)) > 0:
		pl.block(ReasonOwnDeadLetterExchange, "queue %s cannot get retries, since its argument x-dead-letter-exchange cannot be overridden: "+
			"move to a queue without that argument, or set retry.maxAttempts to 1", name)
	}
}

const notQueued = "messages published while it was missing were not queued"

// SourceBindings lists the declared bindings of the policy's queue.
func SourceBindings(p *Policy) []RabbitBinding {
	bindings := make([]RabbitBinding, len(p.RoutingKeys))
	for i, key := range p.RoutingKeys {
		bindings[i] = RabbitBinding{From: p.SourceExchange, To: queueObject(p.RabbitMQ.Queue), Key: key}
	}
	return bindings
}

func (pl *rabbitPlanner) planSubscription() {
	p, queue := pl.policy, queueObject(pl.policy.RabbitMQ.Queue)
	var seen []string
	note := func(o Object, exists bool) {
		if exists || p.HasSeen(o) {
			seen = append(seen, digest(o))
		}
	}
	note(queue, pl.source != nil)

	declared := SourceBindings(p)
	bindable := len(declared) > 0 && pl.planSourceExchange() && (pl.source != nil || !p.DeclaredByApplication)
	for _, b := range declared {
		note(b.Object(), pl.live.Bound(b))
		if bindable && !pl.live.Bound(b) {
			change := pl.add(Create, b.Object(), Bind(b), "")
			change.Source = pl.leavesSource() || p.SubscribesOnly && pl.live.Exchange(b.From) == nil
			// A binding that went with its queue or exchange is part of that incident.
			if len(pl.live.unbound(b)) > 0 {
				change.Exposure = notQueued
			}
			// Bindings of Waybill's own queue go with it. Those of another's must be remembered.
			change.Record = pl.source != nil && !createdBy(p, pl.source.Arguments)
		}
	}
	for _, b := range pl.live.into[queue] {
		if b.ForeignID == "" && !slices.Contains(declared, *b) && p.HasSeen(b.Object()) {
			note(b.Object(), true)
			change := pl.unbind(*b)
			change.Source, change.Risk = pl.leavesSource(), "messages with this routing key will no longer reach the queue"
		}
	}
	if slices.Sort(seen); len(seen) > 0 {
		pl.Notes[noteSeen] = strings.Join(seen, " ")
	}
}

// planSourceExchange reports whether routing keys can be bound to the exchange. It bears no marks,
// since a relay may make it as well and nobody deletes it.
func (pl *rabbitPlanner) planSourceExchange() bool {
	name := pl.policy.SourceExchange
	switch x := pl.live.Exchange(name); {
	case x == nil:
		change := pl.add(Create, exchangeObject(name), DeclareExchange{Name: name, Type: "topic"}, "")
		change.Source, change.Exposure = true, notQueued
		if pl.leavesSource() || pl.policy.SubscribesOnly {
			pl.block(ReasonSourceMissing, "exchange %s does not exist, and this policy may not make it: have its owner create it", name)
		}
	case x.Type == "headers":
		pl.block(ReasonUnsupportedExchange, "exchange %s routes by headers and would ignore routingKeys: "+
			"remove exchange and routingKeys, and bind the queue yourself", name)
		return false
	}
	return true
}

// planMembers grows queues to declared replicas only. Members are never removed.
func (pl *rabbitPlanner) planMembers() {
	for i, name := range pl.queues() {
		q := pl.live.Queue(name)
		if q == nil || q.Type != Quorum || q.Unavailable || len(q.Members) >= pl.policy.Durability.Replicas {
			continue
		}
		members := len(q.Members)
		for _, node := range pl.live.RunningNodes {
			if members < pl.policy.Durability.Replicas && !slices.Contains(q.Members, node) {
				members++
				change := pl.add(Update, queueObject(name), AddMember{Queue: name, Node: node}, ": add a member on "+node)
				change.Setting, change.Source = "members", i == 0 && pl.leavesSource()
			}
		}
	}
}
