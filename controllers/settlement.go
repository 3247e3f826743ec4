package controllers

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/policy"
	"github.com/waybill-operator/waybill/internal/topology"
)

// maxPolicies bounds the accepted policies of one connection, which one reading must cover in time.
const maxPolicies = 12_000

// settlement gives out names and places to policies, which come oldest first.
type settlement struct {
	owners   policy.Owners
	topics   map[scopedObject]*sharedTopic
	accepted map[types.NamespacedName]int
}

func newSettlement() *settlement {
	return &settlement{topics: map[scopedObject]*sharedTopic{}, accepted: map[types.NamespacedName]int{}}
}

// sortBySeniority puts the oldest first. Creation times are whole seconds, and among equals a policy
// that holds its names keeps them.
func sortBySeniority(entries []*entry, last *view) {
	for _, e := range entries {
		holds := meta.IsStatusConditionTrue(e.resource.Status.Conditions, v1alpha1.ConditionAccepted)
		if before := last.entryOf(e.resource); before != nil {
			holds = before.refusal == nil && before.scope.Reported() == e.scope.Reported()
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
}

// claim refuses a policy that wants a name of an older one, or finds its connection full.
func (s *settlement) claim(e *entry) {
	switch {
	case e.refusal != nil:
	case s.accepted[e.connection] >= maxPolicies:
		e.refusal = &topology.Problem{Reason: v1alpha1.ReasonTooManyPolicies, Message: fmt.Sprintf(
			"%s already has %d policies, the most that one may: delete some, or create this one again with another connection", e.access, maxPolicies)}
	default:
		if e.refusal = asProblem(s.owners.Claim(e.scope, e.declared, e.claims), v1alpha1.ReasonConflicted); e.refusal == nil {
			s.accepted[e.connection]++
		}
	}
}

// topicKey is false for a policy that has no part in a Kafka topic. A cluster that only reports the
// same id counts, so that no retention is shortened under a policy that may need it.
func topicKey(e *entry) (scopedObject, bool) {
	if e.refusal != nil || e.declared.Kafka == nil {
		return scopedObject{}, false
	}
	return scopedObject{e.scope.Reported(), topology.Object{Kind: topology.Topic, Name: e.declared.Kafka.Topic}}, true
}

// raises reports whether the policy asks more of its topic than those that already name it.
func (s *settlement) raises(e *entry) bool {
	key, ok := topicKey(e)
	topic := s.topics[key]
	return ok && topic != nil && e.declared.OwnsSource && topic.settings.Merge(e.declared.SourceTopic) != topic.settings
}

// share merges the policy's settings into those of its topic.
func (s *settlement) share(e *entry) {
	key, ok := topicKey(e)
	if !ok {
		return
	}
	if s.topics[key] == nil {
		s.topics[key] = &sharedTopic{}
	}
	// Passes read the settings of a view that is in use, so they are written only when they change.
	if e.topic = s.topics[key]; s.raises(e) {
		e.topic.settings = e.topic.settings.Merge(e.declared.SourceTopic)
	}
}
