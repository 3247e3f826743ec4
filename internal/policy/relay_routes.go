package policy

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/relayspec"
	"github.com/waybill-operator/waybill/internal/topology"
)

const (
	// appliedTogether is how close in time resources are created to count as one apply.
	appliedTogether = time.Minute
	// ApplyTime is how long the rest of an apply is given to arrive. Creation times are cut to whole seconds.
	ApplyTime = 3 * time.Second
	// maxBindings keeps a relay's config within a ConfigMap. An exchange with more is taken to bind every key.
	maxBindings = 2000
)

// RelayRoutes says which routing keys a relay must hold back, given the policies on its cluster.
//
// An exchange copies a message only to the queues that are bound at that moment. So while one of
// several policies that were applied together is not yet Programmed, its keys are held, and all of
// them get the backlog. A policy that joins a route which already flows holds nothing: its faults
// must not stop the others.
//
// The revision changes with the Programmed policies, which has parked rows tried again.
func RelayRoutes(relay *v1alpha1.OutboxRelay, policies []*v1alpha1.DeliveryPolicy) relayspec.Routes {
	var programmed, awaited []*v1alpha1.DeliveryPolicy
	var revisions []string
	for _, p := range policies {
		switch {
		case !Binds(relay, p):
		case p.Status.AppliedGeneration > 0:
			programmed = append(programmed, p)
			revisions = append(revisions, fmt.Sprintf("%s/%d", p.UID, p.Status.AppliedGeneration))
		case worthAwaiting(relay, p):
			awaited = append(awaited, p)
		}
	}
	slices.Sort(revisions)
	routes := relayspec.Routes{Revision: fmt.Sprint(revisions)}
	for _, p := range awaited {
		for _, key := range p.Spec.RabbitMQ.RoutingKeys {
			if !createdWellBefore(relay, p) || !flows(key, relay, p, programmed) {
				routes.Held = append(routes.Held, key)
			}
		}
	}
	slices.Sort(routes.Held)
	routes.Held = slices.Compact(routes.Held)
	return routes
}

// BoundKeys says for which binding keys a relay may send the rows that have had no route: those of
// Programmed policies, and the exchange's bindings as they were read before the policies. A key is
// left out while a policy that shares it has yet to bind it, or is so new that others of its
// apply may follow; settling reports the latter.
func BoundKeys(relay *v1alpha1.OutboxRelay, policies []*v1alpha1.DeliveryPolicy, bindings []string, now time.Time) (keys []string, settling bool) {
	if keys = append([]string{}, slices.Compact(slices.Sorted(slices.Values(bindings)))...); len(keys) > maxBindings {
		keys = []string{"#"}
	}
	var unsettled []string
	for _, p := range policies {
		switch {
		case !Binds(relay, p):
		case now.Sub(p.CreationTimestamp.Time).Abs() < ApplyTime:
			unsettled, settling = append(unsettled, p.Spec.RabbitMQ.RoutingKeys...), true
		case p.Status.AppliedGeneration == p.Generation:
			keys = append(keys, p.Spec.RabbitMQ.RoutingKeys...)
		// A new policy is in Held, if it may hold anything.
		case p.Status.AppliedGeneration > 0 && worthAwaiting(relay, p):
			unsettled = append(unsettled, keysToBind(p)...)
		}
	}
	slices.Sort(keys)
	slices.Sort(unsettled)
	unsettled = slices.Compact(unsettled)
	keys = slices.DeleteFunc(slices.Compact(keys), func(key string) bool { return overlaps(key, unsettled) })
	if len(keys) > maxBindings && len(unsettled) == 0 {
		return []string{"#"}, false
	}
	return keys[:min(len(keys), maxBindings)], settling
}

// keysToBind lists the keys of an edited policy that no reading has shown bound to its queue. It gets
// the rows of its other keys already, so an edit that is stuck need not keep them parked.
func keysToBind(p *v1alpha1.DeliveryPolicy) []string {
	r, record := p.Spec.RabbitMQ, &topology.Policy{Notes: p.Status.Bookkeeping}
	return slices.DeleteFunc(slices.Clone(r.RoutingKeys), func(key string) bool {
		return record.HasSeen(topology.RabbitBinding{From: r.Exchange, To: topology.Object{Kind: topology.Queue, Name: r.Queue}, Key: key}.Object())
	})
}

// Binds reports whether a policy makes a place for a relay's rows.
func Binds(relay *v1alpha1.OutboxRelay, p *v1alpha1.DeliveryPolicy) bool {
	return Steers(p, relay) && p.Spec.Management != v1alpha1.ManagementObserve && p.DeletionTimestamp == nil
}

// worthAwaiting is false for another team's policy that may have been stuck before the relay came.
func worthAwaiting(relay *v1alpha1.OutboxRelay, p *v1alpha1.DeliveryPolicy) bool {
	stranger := p.Namespace != relay.Namespace && createdWellBefore(p, relay)
	return !stranger && !meta.IsStatusConditionFalse(p.Status.Conditions, v1alpha1.ConditionAccepted)
}

// flows reports whether rows under a newcomer's binding key were reaching a queue before it came.
func flows(key string, relay *v1alpha1.OutboxRelay, newcomer *v1alpha1.DeliveryPolicy, programmed []*v1alpha1.DeliveryPolicy) bool {
	return overlaps(key, relay.Status.Destinations) || slices.ContainsFunc(programmed, func(other *v1alpha1.DeliveryPolicy) bool {
		return createdWellBefore(other, newcomer) && overlaps(key, other.Spec.RabbitMQ.RoutingKeys)
	})
}

// Steers reports whether a policy on the same cluster bears on a relay's config. None does on Kafka:
// a topic keeps its records for a late group, and the relay looks for a missing one every few seconds.
func Steers(p *v1alpha1.DeliveryPolicy, relay *v1alpha1.OutboxRelay) bool {
	return p.Spec.RabbitMQ != nil && MayFeed(relay, p)
}

// MayFeed reports whether a relay's rows can reach a policy on the same cluster.
func MayFeed(relay *v1alpha1.OutboxRelay, p *v1alpha1.DeliveryPolicy) bool {
	if relay.Spec.RabbitMQ == nil {
		return p.Spec.Kafka != nil
	}
	return p.Spec.RabbitMQ != nil && p.Spec.RabbitMQ.Exchange == relay.Spec.RabbitMQ.Exchange
}

// Inlet names the topic or exchange through which messages reach a policy.
func Inlet(p *v1alpha1.DeliveryPolicy) string {
	if p.Spec.Kafka != nil {
		return "topic " + p.Spec.Kafka.Topic
	}
	return "exchange " + p.Spec.RabbitMQ.Exchange
}

// Outlets lists the inlets that a relay is known to publish to.
// On Kafka each row names its topic, so that is known from a constant or from a confirmed row.
func Outlets(relay *v1alpha1.OutboxRelay) []string {
	if meta.IsStatusConditionFalse(relay.Status.Conditions, v1alpha1.ConditionAccepted) {
		return nil
	}
	if relay.Spec.RabbitMQ != nil {
		return []string{"exchange " + relay.Spec.RabbitMQ.Exchange}
	}
	outlets := []string{"topic " + valueOf(relay.Spec.Source.Postgres.Columns).TopicTemplate}
	for _, topic := range relay.Status.Destinations {
		outlets = append(outlets, "topic "+topic)
	}
	return outlets
}

func createdWellBefore(a, b metav1.Object) bool {
	return b.GetCreationTimestamp().Sub(a.GetCreationTimestamp().Time) > appliedTogether
}

// overlaps reports whether some routing key matches both the binding key and one of the others.
func overlaps(key string, others []string) bool {
	return slices.ContainsFunc(others, func(other string) bool { return wordsOverlap(strings.Split(key, "."), strings.Split(other, ".")) })
}

func wordsOverlap(a, b []string) bool {
	// meet[i][j] says that a[i:] and b[j:] have a routing key in common.
	meet := make([][]bool, len(a)+1)
	for i := len(a); i >= 0; i-- {
		meet[i] = make([]bool, len(b)+1)
		for j := len(b); j >= 0; j-- {
			moreA, moreB := i < len(a), j < len(b)
			switch {
			case moreA && a[i] == "#", moreB && b[j] == "#":
				meet[i][j] = moreA && meet[i+1][j] || moreB && meet[i][j+1]
			case moreA && moreB:
				meet[i][j] = (a[i] == b[j] || a[i] == "*" || b[j] == "*") && meet[i+1][j+1]
			default:
				meet[i][j] = !moreA && !moreB
			}
		}
	}
	return meet[0][0]
}
