package controllers

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/observe"
	"github.com/waybill-operator/waybill/internal/policy"
	"github.com/waybill-operator/waybill/internal/topology"
)

// maxViewAge bounds how long a change that sends no event, such as a namespace's labels, goes unseen.
const maxViewAge = time.Second

// entry is one policy's standing among all the others. Only its memory ever changes.
type entry struct {
	// resource shares its contents with the cache.
	resource   *v1alpha1.DeliveryPolicy
	connection types.NamespacedName
	access     policy.Access
	// declared and claims are set if the policy resolves, even when another holds its names.
	declared *topology.Policy
	claims   []topology.Claim
	scope    policy.Scope
	refusal  *topology.Problem
	// topic is set for an accepted Kafka policy.
	topic  *sharedTopic
	memory *memory
	// latecomer is 1 for a policy that did not hold its names before, and sorts it after one that did.
	latecomer int
}

// sharedTopic is a Kafka topic, and the accepted policies that name it.
type sharedTopic struct {
	settings topology.TopicSettings
	members  []*entry
}

// sourceTopic is the highest of what the owners of the policy's Kafka topic declare.
func (e *entry) sourceTopic() topology.TopicSettings {
	if e.topic == nil {
		return topology.TopicSettings{}
	}
	return e.topic.settings
}

// view is every policy's standing at one time.
type view struct {
	made         time.Time
	entries      map[types.NamespacedName]*entry
	byConnection map[types.NamespacedName][]*entry
}

// registry resolves every policy and settles who owns which name, across all connections.
type registry struct {
	reader client.Reader
	stale  atomic.Bool
	last   atomic.Pointer[view]

	mu sync.Mutex
	// clusterIDs are known here a moment before the connections' status has them.
	clusterIDs map[types.NamespacedName]string
}

func newRegistry(reader client.Reader) *registry {
	r := &registry{reader: reader, clusterIDs: map[types.NamespacedName]string{}}
	r.last.Store(&view{})
	return r
}

func (r *registry) invalidate() { r.stale.Store(true) }

// invalidateIfKnown reports whether the last view had the policy. It waits for a view that is being made.
func (r *registry) invalidateIfKnown(key types.NamespacedName) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	known := r.last.Load().entries[key] != nil
	if known {
		r.invalidate()
	}
	return known
}

// setClusterID with an empty id forgets the connection.
func (r *registry) setClusterID(connection types.NamespacedName, id string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.clusterIDs[connection] == id {
		return
	}
	r.invalidate()
	if r.clusterIDs[connection] = id; id == "" {
		delete(r.clusterIDs, connection)
	}
}

// scope is the cluster and virtual host that a connection leads to.
func (r *registry) scope(connection *v1alpha1.BrokerConnection) policy.Scope {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.scopeLocked(connection)
}

func (r *registry) scopeLocked(connection *v1alpha1.BrokerConnection) policy.Scope {
	return policy.Scope{
		// Until its broker has answered once, a connection is taken to lead to a cluster of its own.
		ClusterID: cmp.Or(r.clusterIDs[client.ObjectKeyFromObject(connection)], connection.Status.ClusterID, string(connection.UID)),
		VHost:     policy.VHost(connection.Spec),
	}
}

// current also returns the entries whose standing differs from that in the view before.
func (r *registry) current(ctx context.Context) (*view, []*entry, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	last := r.last.Load()
	if !r.stale.Swap(false) && time.Since(last.made) < maxViewAge {
		return last, nil, nil
	}
	var list v1alpha1.DeliveryPolicyList
	if err := r.reader.List(ctx, &list, client.UnsafeDisableDeepCopy); err != nil {
		r.invalidate()
		return nil, nil, fmt.Errorf("list DeliveryPolicies: %w", err)
	}
	next := &view{entries: make(map[types.NamespacedName]*entry, len(list.Items)), byConnection: map[types.NamespacedName][]*entry{}}
	entries, accesses := make([]*entry, len(list.Items)), map[accessKey]accessResult{}
	for i := range list.Items {
		resource := &list.Items[i]
		key := client.ObjectKeyFromObject(resource)
		e := r.resolve(ctx, resource, last.entryOf(resource), accesses)
		entries[i], next.entries[key] = e, e
		next.byConnection[e.connection] = append(next.byConnection[e.connection], e)
	}
	if err := ctx.Err(); err != nil {
		r.invalidate()
		return nil, nil, err
	}
	settleOwnership(entries, last)
	next.made = time.Now()
	r.last.Store(next)
	return next, slices.DeleteFunc(entries, func(e *entry) bool { return !moved(last.entryOf(e.resource), e) }), nil
}

// entryOf is nil for a resource that is new, even under an old name.
func (v *view) entryOf(resource *v1alpha1.DeliveryPolicy) *entry {
	if e := v.entries[client.ObjectKeyFromObject(resource)]; e != nil && e.resource.UID == resource.UID {
		return e
	}
	return nil
}

type accessKey struct {
	namespace  string
	connection types.NamespacedName
}

type accessResult struct {
	access  policy.Access
	refusal *topology.Problem
}

func (r *registry) resolve(ctx context.Context, resource *v1alpha1.DeliveryPolicy, before *entry, accesses map[accessKey]accessResult) *entry {
	e := &entry{resource: resource, connection: policy.ConnectionKey(resource.Namespace, resource.Spec.ConnectionRef)}
	if before != nil {
		e.memory = before.memory
	} else {
		e.memory = newMemory(resource)
	}
	key := accessKey{resource.Namespace, e.connection}
	result, known := accesses[key]
	if !known {
		access, err := observe.Access(ctx, r.reader, resource.Namespace, resource.Spec.ConnectionRef)
		result = accessResult{access, asProblem(err, v1alpha1.ReasonNamespaceUnreadable)}
		accesses[key] = result
	}
	if result.refusal != nil && result.refusal.Reason == v1alpha1.ReasonNamespaceUnreadable && before != nil && before.declared != nil {
		// A failed read must not hand the policy's names to another.
		result = accessResult{access: before.access}
	}
	if e.access, e.refusal = result.access, result.refusal; e.refusal != nil {
		return e
	}

	connection := e.access.Connection
	e.scope = r.scopeLocked(connection)
	if before != nil && before.declared != nil && before.resource.Generation == resource.Generation &&
		before.access.Connection.UID == connection.UID && before.access.Connection.Generation == connection.Generation {
		e.declared, e.claims = before.declared, before.claims
		return e
	}
	declared, err := policy.Resolve(resource, e.access)
	if e.refusal = asProblem(err, v1alpha1.ReasonInvalidSpec); err == nil {
		e.declared, e.claims = declared, claimsOf(declared)
	}
	return e
}

// settleOwnership refuses each policy that wants a name of an older one, and merges shared topics.
func settleOwnership(entries []*entry, last *view) {
	// Creation times are whole seconds. Among equals, a policy that holds its names keeps them.
	for _, e := range entries {
		holds := meta.IsStatusConditionTrue(e.resource.Status.Conditions, v1alpha1.ConditionAccepted)
		if before := last.entryOf(e.resource); before != nil {
			holds = before.refusal == nil && before.scope == e.scope
		}
		if !holds {
			e.latecomer = 1
		}
	}
	slices.SortFunc(entries, func(a, b *entry) int {
		if order := a.resource.CreationTimestamp.Compare(b.resource.CreationTimestamp.Time); order != 0 {
			return order
		}
		return cmp.Or(a.latecomer-b.latecomer, cmp.Compare(a.resource.Namespace, b.resource.Namespace), cmp.Compare(a.resource.Name, b.resource.Name))
	})

	type topicKey struct {
		scope policy.Scope
		name  string
	}
	var owners policy.Owners
	topics := map[topicKey]*sharedTopic{}
	for _, e := range entries {
		if e.refusal == nil {
			e.refusal = asProblem(owners.Claim(e.scope, e.declared, e.claims), v1alpha1.ReasonConflicted)
		}
		if e.refusal != nil || e.declared.Kafka == nil {
			continue
		}
		key := topicKey{e.scope, e.declared.Kafka.Topic}
		if e.topic = topics[key]; e.topic == nil {
			e.topic = &sharedTopic{}
			topics[key] = e.topic
		}
		e.topic.members = append(e.topic.members, e)
		if e.declared.OwnsSource {
			e.topic.settings = e.topic.settings.Merge(e.declared.SourceTopic)
		}
	}
}

// moved reports whether something other than the policy's own spec has changed what it should do.
func moved(before, now *entry) bool {
	if before == nil || before.resource.Generation != now.resource.Generation {
		return false
	}
	if before.refusal != nil || now.refusal != nil {
		return before.refusal == nil || now.refusal == nil || *before.refusal != *now.refusal
	}
	return before.sourceTopic() != now.sourceTopic()
}

// namedByOthers tells a policy that is being deleted what it must spare. One that lost a conflict
// counts, since it is about to inherit.
func (v *view) namedByOthers(e *entry) func(topology.Object) bool {
	return func(object topology.Object) bool {
		for _, other := range v.entries {
			leaving := other.resource.DeletionTimestamp != nil && other.resource.Spec.DeletionPolicy == v1alpha1.DeletionDelete
			if other.resource.UID == e.resource.UID || leaving {
				continue
			}
			if other.declared == nil || other.scope.ClusterID == string(other.access.Connection.UID) {
				// Its names or its cluster are not known, as while its connection is away or has yet to
				// reach the broker, and the names may still be in use.
				if other.memory.everApplied() && declares(&other.resource.Spec, object) {
					return true
				}
			} else if other.scope == e.scope && slices.ContainsFunc(other.claims, func(c topology.Claim) bool { return c.Object == object }) {
				return true
			}
		}
		return false
	}
}

func declares(spec *v1alpha1.DeliveryPolicySpec, object topology.Object) bool {
	if spec.Kafka != nil {
		return object == topology.Object{Kind: topology.Topic, Name: spec.Kafka.Topic}
	}
	return object == topology.Object{Kind: topology.Queue, Name: spec.RabbitMQ.Queue}
}
