package controllers

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/observe"
	"github.com/waybill-operator/waybill/internal/policy"
	"github.com/waybill-operator/waybill/internal/topology"
)

// These bound how long a change that sends no event, such as a namespace's labels, goes unseen. The
// second keeps the share of time that goes into making views the same at any size.
const (
	minViewLife       = time.Second
	viewLifePerPolicy = time.Millisecond
)

// registry resolves every policy and settles who owns which name, across all connections.
type registry struct {
	reader client.Reader
	stale  atomic.Bool
	last   atomic.Pointer[view]

	mu sync.Mutex
	// settled is how the last view came about, and expires when that view is too old.
	settled *settlement
	expires time.Time
	// clusters are known here a moment before the connections' status has them.
	clusters map[types.NamespacedName]answer
}

// answer is what a cluster last said of itself, and the revision of the connection that led to it.
type answer struct {
	topology.Cluster
	through revision
}

// revision is one spec of one BrokerConnection.
type revision struct {
	uid        types.UID
	generation int64
}

func revisionOf(connection *v1alpha1.BrokerConnection) revision {
	return revision{connection.UID, connection.Generation}
}

func newRegistry(reader client.Reader) *registry {
	r := &registry{reader: reader, clusters: map[types.NamespacedName]answer{}}
	r.last.Store(&view{})
	r.invalidate()
	return r
}

func (r *registry) invalidate() { r.stale.Store(true) }

// invalidateIfKnown reports whether the last view had the policy. It waits for a view that is being made.
func (r *registry) invalidateIfKnown(key types.NamespacedName) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	known := r.last.Load().entry(key) != nil
	if known {
		r.invalidate()
	}
	return known
}

// notice sees to it that the next view has the policy as it is now.
func (r *registry) notice(ctx context.Context, resource *v1alpha1.DeliveryPolicy) {
	r.mu.Lock()
	defer r.mu.Unlock()
	v := r.last.Load()
	if known := v.entry(client.ObjectKeyFromObject(resource)); known != nil || r.stale.Load() {
		if known == nil || known.resource.ResourceVersion != resource.ResourceVersion {
			r.invalidate()
		}
		return
	}
	e := resolve(ctx, r.reader, v, resource, nil, map[accessKey]accessResult{})
	if r.settled.claim(e); e.refusal != nil || r.settled.raises(e) {
		// It may be older than the policy in its way, or change what others must do.
		r.invalidate()
		return
	}
	r.settled.share(e)
	v.add(e)
}

// setCluster with the zero cluster forgets the connection.
func (r *registry) setCluster(connection types.NamespacedName, through revision, cluster topology.Cluster) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if known := r.clusters[connection]; known.ID == cluster.ID && slices.Equal(known.Addresses, cluster.Addresses) && known.through == through {
		return
	}
	r.invalidate()
	if r.clusters[connection] = (answer{cluster, through}); cluster.ID == "" {
		delete(r.clusters, connection)
	}
}

// identify covers the connections whose broker has ever answered, this manager or an earlier one.
func (r *registry) identify(connections []v1alpha1.BrokerConnection) (scopes map[types.NamespacedName]policy.Scope, answered map[types.NamespacedName]revision) {
	var identities []policy.Identity
	answered = map[types.NamespacedName]revision{}
	for i := range connections {
		connection := &connections[i]
		id, through := policy.IdentityOf(connection), revision{connection.UID, connection.Status.ConnectedGeneration}
		if last, known := r.clusters[id.Connection]; known {
			id.ClusterID, id.Addresses, through = last.ID, last.Addresses, last.through
		}
		if id.ClusterID != "" {
			identities, answered[id.Connection] = append(identities, id), through
		}
	}
	return policy.Scopes(identities), answered
}

// current also returns the entries whose standing differs from that in the view before.
func (r *registry) current(ctx context.Context) (*view, []*entry, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	last := r.last.Load()
	if !r.stale.Swap(false) && time.Now().Before(r.expires) {
		return last, nil, nil
	}
	var policies v1alpha1.DeliveryPolicyList
	var connections v1alpha1.BrokerConnectionList
	err := errors.Join(r.reader.List(ctx, &policies, client.UnsafeDisableDeepCopy), r.reader.List(ctx, &connections, client.UnsafeDisableDeepCopy))
	if err != nil {
		r.invalidate()
		return nil, nil, fmt.Errorf("list DeliveryPolicies and BrokerConnections: %w", err)
	}
	next := &view{entries: make(map[types.NamespacedName]*entry, len(policies.Items)), byConnection: map[types.NamespacedName][]*entry{}}
	next.scopes, next.answered = r.identify(connections.Items)
	entries, accesses := make([]*entry, len(policies.Items)), map[accessKey]accessResult{}
	for i := range policies.Items {
		resource := &policies.Items[i]
		entries[i] = resolve(ctx, r.reader, next, resource, last.entryOf(resource), accesses)
	}
	if err := ctx.Err(); err != nil {
		r.invalidate()
		return nil, nil, err
	}
	sortBySeniority(entries, last)
	r.settled = newSettlement()
	for _, e := range entries {
		r.settled.claim(e)
		r.settled.share(e)
		next.add(e)
	}
	r.expires = time.Now().Add(max(minViewLife, time.Duration(len(entries))*viewLifePerPolicy))
	r.last.Store(next)
	return next, slices.DeleteFunc(entries, func(e *entry) bool { return !moved(last.entryOf(e.resource), e) }), nil
}

type accessKey struct {
	namespace  string
	connection types.NamespacedName
}

type accessResult struct {
	access  policy.Access
	refusal *topology.Problem
}

// resolve gives a policy's standing by itself, before its names are held against those of others.
func resolve(ctx context.Context, reader client.Reader, v *view, resource *v1alpha1.DeliveryPolicy, before *entry, accesses map[accessKey]accessResult) *entry {
	e := &entry{resource: resource, connection: policy.ConnectionKey(resource.Namespace, resource.Spec.ConnectionRef)}
	if before != nil {
		e.memory = before.memory
	} else {
		e.memory = newMemory(resource)
	}
	key := accessKey{resource.Namespace, e.connection}
	result, known := accesses[key]
	if !known {
		access, err := observe.Access(ctx, reader, resource.Namespace, resource.Spec.ConnectionRef)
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
	e.scope = v.scope(connection)
	if before != nil && before.declared != nil && before.resource.Generation == resource.Generation &&
		revisionOf(before.access.Connection) == revisionOf(connection) {
		e.declared, e.claims = before.declared, before.claims
	} else {
		declared, err := policy.Resolve(resource, e.access)
		if e.refusal = asProblem(err, v1alpha1.ReasonInvalidSpec); err != nil {
			return e
		}
		e.declared, e.claims = declared, topology.Claims(declared)
	}
	e.awaitsCluster = !v.hasAnswered(connection) && e.memory.everApplied() && !hasAddress(ctx, reader, e)
	return e
}

// moved reports whether something other than the policy's own spec has changed what it should do.
func moved(before, now *entry) bool {
	if before == nil || before.resource.Generation != now.resource.Generation {
		return false
	}
	if before.refusal != nil || now.refusal != nil {
		return before.refusal == nil || now.refusal == nil || *before.refusal != *now.refusal
	}
	return before.sourceTopic() != now.sourceTopic() || before.awaitsCluster && !now.awaitsCluster
}
