package controllers

import (
	"cmp"
	"context"
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/policy"
)

// indexOutlets finds the cached relays that publish to a topic or exchange.
const indexOutlets = "outlets"

func outletsOf(relay client.Object) []string { return policy.Outlets(relay.(*v1alpha1.OutboxRelay)) }

// publishFindings judges the Publish hop. It runs for every policy in every audit, so it may read only caches.
func (a *auditor) publishFindings(ctx context.Context, t *task) []policy.Finding {
	var list v1alpha1.OutboxRelayList
	if err := a.client.List(ctx, &list, client.MatchingFields{indexOutlets: policy.Inlet(t.resource)}, client.UnsafeDisableDeepCopy); err != nil {
		return nil // a hop with no finding is Unknown
	}
	var relays []*v1alpha1.OutboxRelay
	for i := range list.Items {
		if relay := &list.Items[i]; a.relayScope(ctx, t.view, relay) == t.scope {
			relays = append(relays, relay)
		}
	}
	slices.SortFunc(relays, func(a, b *v1alpha1.OutboxRelay) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	return policy.PublishFindings(relays, t.resource.Namespace)
}

// relayScope is the cluster and virtual host of a relay's connection, and zero if there is none.
func (a *auditor) relayScope(ctx context.Context, v *view, relay *v1alpha1.OutboxRelay) policy.Scope {
	var connection v1alpha1.BrokerConnection
	if err := a.client.Get(ctx, policy.ConnectionKey(relay.Namespace, relay.Spec.ConnectionRef), &connection, client.UnsafeDisableDeepCopy); err != nil {
		return policy.Scope{}
	}
	return v.scope(&connection)
}

// policiesBehind lists the accepted policies that a relay's rows can reach.
func (a *auditor) policiesBehind(ctx context.Context, relay *v1alpha1.OutboxRelay) ([]*v1alpha1.DeliveryPolicy, error) {
	v, err := a.view(ctx)
	if err != nil {
		return nil, err
	}
	scope := a.relayScope(ctx, v, relay)
	var policies []*v1alpha1.DeliveryPolicy
	for _, e := range v.all() {
		if e.refusal == nil && e.scope == scope && policy.MayFeed(relay, e.resource) {
			policies = append(policies, e.resource)
		}
	}
	return policies, nil
}
