package policy

import (
	"strings"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/topology"
)

// Owners says which policy holds each broker name. The zero value holds none.
type Owners struct {
	scopes map[Scope]map[topology.Object]holder
}

type holder struct {
	claim  *topology.Claim
	policy *topology.Policy
}

// Claim gives a policy all of its names, or none of them and a *topology.Problem. Policies come
// oldest first.
func (o *Owners) Claim(scope Scope, p *topology.Policy, claims []topology.Claim) error {
	if o.scopes == nil {
		o.scopes = map[Scope]map[topology.Object]holder{}
	}
	held := o.scopes[scope]
	if held == nil {
		held = map[topology.Object]holder{}
		o.scopes[scope] = held
	}
	for i := range claims {
		claim := &claims[i]
		key := collisionKey(claim.Object)
		first, taken := held[key]
		if !taken {
			held[key] = holder{claim, p}
			continue
		}
		if err := conflict(first, holder{claim, p}); err != nil {
			for _, earlier := range claims[:i] {
				if key := collisionKey(earlier.Object); held[key].policy == p {
					delete(held, key)
				}
			}
			return err
		}
	}
	return nil
}

// collisionKey folds the names that a broker takes for one: Kafka cannot hold both a.b and a_b.
func collisionKey(o topology.Object) topology.Object {
	if o.Kind == topology.Topic {
		o.Name = strings.ReplaceAll(o.Name, "_", ".")
	}
	return o
}

func conflict(first, second holder) error {
	wanted, shared := second.claim.Object, first.claim.Shared && second.claim.Shared
	switch {
	case first.policy == second.policy && *first.claim == *second.claim:
		return nil
	case first.policy == second.policy:
		return problem(v1alpha1.ReasonInvalidSpec, "%s is also a name that Waybill derives for this policy: choose another", wanted)
	case first.claim.Name != wanted.Name:
		return problem(v1alpha1.ReasonConflicted,
			"%s collides with %s of the older DeliveryPolicy %s, since Kafka takes . and _ for the same: choose another name",
			wanted, first.claim.Object, first.policy.Owner)
	case shared && (wanted.Kind != topology.Group || namespaceOf(first.policy) == namespaceOf(second.policy)):
		return nil
	}
	return problem(v1alpha1.ReasonConflicted,
		"%s belongs to the older DeliveryPolicy %s: choose another name, or delete that policy", wanted, first.policy.Owner)
}

func namespaceOf(p *topology.Policy) string {
	namespace, _, _ := strings.Cut(p.Owner, "/")
	return namespace
}
