package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/policy"
	"github.com/waybill-operator/waybill/internal/topology"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

// graph is the ways that messages take.
type graph struct {
	Version int      `json:"version"`
	Nodes   []*node  `json:"nodes"`
	Errors  []string `json:"errors,omitempty"`

	byKey  map[nodeKey]*node
	scopes map[types.NamespacedName]policy.Scope
	now    time.Time
}

// node is one place on the way, with the state of the hop that covers it.
type node struct {
	ID     string         `json:"id"`
	Kind   string         `json:"kind"`
	Name   string         `json:"name"`
	Detail string         `json:"detail,omitempty"`
	State  v1alpha1.State `json:"state,omitempty"`
	// Next has the ids of the nodes that messages go on to.
	Next []string `json:"next,omitempty"`

	next, previous []*node
	wanted         bool
}

type nodeKey struct {
	scope      policy.Scope
	kind, name string
}

func graphOf(s *snapshot) *graph {
	g := &graph{Version: formatVersion, byKey: map[nodeKey]*node{}, scopes: map[types.NamespacedName]policy.Scope{}, now: s.time}
	if s.unread != nil {
		g.Errors = strings.Split(s.unread.Error(), "\n")
	}
	for _, c := range s.connections {
		if c.Status.ClusterID != "" {
			g.scopes[types.NamespacedName{Namespace: c.Namespace, Name: c.Name}] = policy.Scope{ClusterID: c.Status.ClusterID, VHost: policy.VHost(c.Spec)}
		}
	}
	for i := range s.relays {
		g.addRelay(&s.relays[i]).wanted = s.wanted.covers(relayKind, s.relays[i].Name)
	}
	for i := range s.policies {
		g.addPolicy(&s.policies[i]).wanted = s.wanted.covers(policyKind, s.policies[i].Name)
	}
	g.keepWanted()
	return g
}

// scope is the cluster that a connection leads to, or the connection itself if that is not known.
func (g *graph) scope(namespace string, ref v1alpha1.ConnectionRef) policy.Scope {
	key := policy.ConnectionKey(namespace, ref)
	return cmp.Or(g.scopes[key], policy.Scope{ClusterID: key.String()})
}

func (g *graph) add(from *node, kind, name, detail string, state v1alpha1.State) *node {
	n := &node{Kind: kind, Name: name, Detail: detail, State: state}
	g.Nodes = append(g.Nodes, n)
	link(from, n)
	return n
}

func link(from, to *node) {
	if from != nil {
		from.next, to.previous = append(from.next, to), append(to.previous, from)
	}
}

// source is a topic or an exchange, which many resources can name. It shows the worst that any has seen.
func (g *graph) source(scope policy.Scope, kind topology.Kind, name string, state v1alpha1.State) *node {
	key := nodeKey{scope, string(kind), name}
	n := g.byKey[key]
	if n == nil {
		n = g.add(nil, key.kind, name, "", "")
		g.byKey[key] = n
	}
	n.State = worse(n.State, state)
	return n
}

// worse takes no state for the best, and one that only a newer manager knows for the worst.
func worse(a, b v1alpha1.State) v1alpha1.State {
	if a == "" || b != "" && slices.Index(worstFirst, b) < slices.Index(worstFirst, a) {
		return b
	}
	return a
}

func (g *graph) addRelay(r *v1alpha1.OutboxRelay) *node {
	source, scope := r.Spec.Source.Postgres, g.scope(r.Namespace, r.Spec.ConnectionRef)
	outbox := g.add(nil, "outbox", source.Table, "relay "+r.Namespace+"/"+r.Name, relayVerdict(r, g.now).State)
	if r.Spec.RabbitMQ != nil {
		link(outbox, g.source(scope, topology.Exchange, r.Spec.RabbitMQ.Exchange, ""))
		return outbox
	}
	topics := r.Status.Destinations
	if c := source.Columns; c != nil && c.TopicTemplate != "" && !strings.Contains(c.TopicTemplate, "{") && !slices.Contains(topics, c.TopicTemplate) {
		topics = append(slices.Clone(topics), c.TopicTemplate)
	}
	if len(topics) == 0 {
		outbox.Detail += ", no topic seen yet"
	}
	for _, topic := range topics {
		link(outbox, g.source(scope, topology.Topic, topic, ""))
	}
	return outbox
}

// addPolicy returns the first node that is the policy's own.
func (g *graph) addPolicy(resource *v1alpha1.DeliveryPolicy) *node {
	v, scope, owner := policyVerdict(resource, g.now), g.scope(resource.Namespace, resource.Spec.ConnectionRef), resource.Namespace+"/"+resource.Name
	state := func(hop policy.Hop) v1alpha1.State { return v.hop(string(hop)) }
	p, err := policy.Resolve(resource, standIn(resource.Namespace, resource.Spec.Kafka != nil))
	if err != nil {
		return g.add(nil, "policy", owner, err.Error(), v.State)
	}
	var from *node
	var deadLetters string
	if k := p.Kafka; k != nil {
		if from, deadLetters = g.source(scope, topology.Topic, k.Topic, state(policy.Storage)), k.DeadLetterTopic; k.Group == "" {
			return g.add(from, "policy", owner, "manages the topic alone", v.State)
		}
		from = g.add(from, string(topology.Group), k.Group, "policy "+owner, state(policy.Delivery))
	} else {
		detail := "policy " + owner
		if p.SourceExchange != "" {
			from, detail = g.source(scope, topology.Exchange, p.SourceExchange, ""), detail+", on "+strings.Join(p.RoutingKeys, ", ")
		}
		from = g.add(from, string(topology.Queue), p.RabbitMQ.Queue, detail, worse(state(policy.Storage), state(policy.Delivery)))
		deadLetters = p.RabbitMQ.DeadLetterQueue
	}
	g.add(from, "workload", workloadOf(resource), guaranteeOf(p), state(policy.Effect))
	if delays := p.Retry.Delays(); len(delays) > 0 {
		g.add(from, "retries", joinDurations(delays), "", state(policy.Retry))
	}
	if deadLetters != "" {
		g.add(from, "dead letters", deadLetters, "", state(policy.DeadLetter))
	}
	return from
}

func guaranteeOf(p *topology.Policy) string {
	if p.Guarantee == delivery.ExactlyOnce {
		return string(p.Guarantee) + " in " + string(p.Boundary)
	}
	return string(p.Guarantee)
}

func workloadOf(resource *v1alpha1.DeliveryPolicy) string {
	if d := resource.Spec.Dispatch; d != nil {
		return fmt.Sprintf("Service %s:%d%s", d.Service.Name, d.Service.Port, d.Service.Path)
	}
	if w := resource.Spec.WorkloadRef; w != nil {
		return w.Kind + " " + w.Name
	}
	return resource.Name
}

func joinDurations(durations []time.Duration) string {
	texts := make([]string, len(durations))
	for i, d := range durations {
		texts[i] = delivery.FormatDuration(d)
	}
	return strings.Join(texts, ", ")
}

// standIn is an open connection, for a resource whose real one is not at hand. No derived name depends on it.
func standIn(namespace string, kafka bool) policy.Access {
	connection := &v1alpha1.BrokerConnection{ObjectMeta: metav1.ObjectMeta{Namespace: namespace}}
	if kafka {
		connection.Spec.Kafka = &v1alpha1.KafkaConnection{}
	} else {
		connection.Spec.RabbitMQ = &v1alpha1.RabbitMQConnection{}
	}
	return policy.Access{Connection: connection, Namespace: namespace}
}

// keepWanted leaves the wanted nodes, with all that leads to them and from them, and numbers them.
func (g *graph) keepWanted() {
	above, below := map[*node]bool{}, map[*node]bool{}
	for _, n := range g.Nodes {
		if n.wanted {
			reach(n, above, func(n *node) []*node { return n.previous })
			reach(n, below, func(n *node) []*node { return n.next })
		}
	}
	unwanted := func(n *node) bool { return !above[n] && !below[n] }
	g.Nodes = slices.DeleteFunc(g.Nodes, unwanted)
	for i, n := range g.Nodes {
		n.ID = fmt.Sprintf("n%d", i+1)
	}
	for _, n := range g.Nodes {
		n.next, n.previous = slices.DeleteFunc(n.next, unwanted), slices.DeleteFunc(n.previous, unwanted)
		for _, next := range n.next {
			n.Next = append(n.Next, next.ID)
		}
	}
}

func reach(n *node, seen map[*node]bool, neighbours func(*node) []*node) {
	if !seen[n] {
		seen[n] = true
		for _, neighbour := range neighbours(n) {
			reach(neighbour, seen, neighbours)
		}
	}
}

// branch is a node in a tree. One that several others lead to has its children only the first time.
type branch struct {
	Kind, Name, Detail string
	State              v1alpha1.State
	Repeated           bool
	Children           []branch
}

func (g *graph) trees() (roots []branch) {
	seen := map[*node]bool{}
	var grow func(*node) branch
	grow = func(n *node) branch {
		b := branch{Kind: n.Kind, Name: n.Name, Detail: n.Detail, State: n.State, Repeated: seen[n] && len(n.next) > 0}
		if !seen[n] {
			seen[n] = true
			for _, next := range n.next {
				b.Children = append(b.Children, grow(next))
			}
		}
		return b
	}
	for _, n := range g.Nodes {
		if len(n.previous) == 0 {
			roots = append(roots, grow(n))
		}
	}
	return roots
}
