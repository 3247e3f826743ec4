package controllers

import (
	"maps"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/policy"
	"github.com/waybill-operator/waybill/internal/topology"
)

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
	// awaitsCluster says that the connection has a new address, at which no broker has answered yet.
	// Nothing may use it, since the policy's names may be another's there.
	awaitsCluster bool
	// topic is set for an accepted Kafka policy.
	topic  *sharedTopic
	memory *memory
	// latecomer is 1 for a policy that did not hold its names before, and sorts it after one that did.
	latecomer int
}

// sharedTopic is a Kafka topic, and the accepted policies that name it.
type sharedTopic struct {
	settings topology.TopicSettings
	// members is guarded by the view's lock.
	members []*entry
}

// sourceTopic is the highest of what the owners of the policy's Kafka topic declare.
func (e *entry) sourceTopic() topology.TopicSettings {
	if e.topic == nil {
		return topology.TopicSettings{}
	}
	return e.topic.settings
}

// view is every policy's standing at one time. A new policy that changes no other's joins it, so
// that the cost of one does not grow with the number of the rest.
type view struct {
	scopes map[types.NamespacedName]policy.Scope
	// answered has the revision of each connection that its scope was learnt through.
	answered map[types.NamespacedName]revision

	mu           sync.RWMutex
	entries      map[types.NamespacedName]*entry
	byConnection map[types.NamespacedName][]*entry
	// users is made when a deletion first needs it.
	users map[scopedObject][]*entry
}

// scopedObject has the zero scope for a name whose cluster is not known.
type scopedObject struct {
	scope policy.Scope
	topology.Object
}

func (v *view) add(e *entry) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.entries[client.ObjectKeyFromObject(e.resource)] = e
	v.byConnection[e.connection] = append(v.byConnection[e.connection], e)
	if e.topic != nil {
		e.topic.members = append(e.topic.members, e)
	}
	if v.users != nil {
		v.indexNames(e)
	}
}

// entry is nil for a policy that the view does not have.
func (v *view) entry(key types.NamespacedName) *entry {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return v.entries[key]
}

// entryOf is nil for a resource that is new, even under an old name.
func (v *view) entryOf(resource *v1alpha1.DeliveryPolicy) *entry {
	if e := v.entry(client.ObjectKeyFromObject(resource)); e != nil && e.resource.UID == resource.UID {
		return e
	}
	return nil
}

func (v *view) all() []*entry {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return slices.AppendSeq(make([]*entry, 0, len(v.entries)), maps.Values(v.entries))
}

func (v *view) onConnection(connection types.NamespacedName) []*entry {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return v.byConnection[connection]
}

func (v *view) members(topic *sharedTopic) []*entry {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return topic.members
}

// scope is the cluster and virtual host that a connection leads to. Until its broker has answered
// once, that is taken to be a cluster of its own.
func (v *view) scope(connection *v1alpha1.BrokerConnection) policy.Scope {
	if scope, known := v.scopes[client.ObjectKeyFromObject(connection)]; known {
		return scope
	}
	return policy.Scope{ClusterID: string(connection.UID), VHost: policy.VHost(connection.Spec)}
}

// hasAnswered reports whether a broker has answered through this very spec of a connection.
func (v *view) hasAnswered(connection *v1alpha1.BrokerConnection) bool {
	return v.answered[client.ObjectKeyFromObject(connection)] == revisionOf(connection)
}

// namedByOthers tells a policy that is being deleted what it must spare. One that lost a conflict
// counts, since it is about to inherit, and so does one on a cluster that only reports the same id.
func (v *view) namedByOthers(e *entry) func(topology.Object) bool {
	return func(object topology.Object) bool {
		v.mu.Lock()
		defer v.mu.Unlock()
		if v.users == nil {
			v.users = map[scopedObject][]*entry{}
			for _, other := range v.entries {
				v.indexNames(other)
			}
		}
		isOther := func(other *entry) bool { return other.resource.UID != e.resource.UID }
		return slices.ContainsFunc(v.users[scopedObject{e.scope.Reported(), object}], isOther) ||
			slices.ContainsFunc(v.users[scopedObject{Object: object}], func(other *entry) bool { return isOther(other) && other.memory.everApplied() })
	}
}

func (v *view) indexNames(e *entry) {
	spec := &e.resource.Spec
	use := func(scope policy.Scope, object topology.Object) {
		key := scopedObject{scope, object}
		v.users[key] = append(v.users[key], e)
	}
	switch {
	case e.resource.DeletionTimestamp != nil && spec.DeletionPolicy == v1alpha1.DeletionDelete:
	case e.declared != nil && e.scope.ClusterID != string(e.access.Connection.UID):
		for _, claim := range e.claims {
			use(e.scope.Reported(), claim.Object)
		}
	// Its names or its cluster are not known, as while its connection is away or has yet to reach
	// the broker, and its source may still be in use.
	case spec.Kafka != nil:
		use(policy.Scope{}, topology.Object{Kind: topology.Topic, Name: spec.Kafka.Topic})
	default:
		use(policy.Scope{}, topology.Object{Kind: topology.Queue, Name: spec.RabbitMQ.Queue})
	}
}
