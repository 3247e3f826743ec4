package controllers

import (
	"context"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/policy"
	"github.com/waybill-operator/waybill/internal/relayspec"
)

// routesOf also says whether the routes will change by the mere passing of time.
func (r *OutboxRelayReconciler) routesOf(ctx context.Context, resource *v1alpha1.OutboxRelay) (routes relayspec.Routes, settling bool, err error) {
	if resource.Spec.RabbitMQ == nil {
		return routes, false, nil // no policy steers it
	}
	// The broker comes first: a policy whose binding it shows is then sure to be listed.
	bindings := r.bindingsOf(ctx, resource)
	policies, err := r.policiesBehind(ctx, resource)
	routes = policy.RelayRoutes(resource, policies)
	routes.Bound, settling = policy.BoundKeys(resource, policies, bindings, time.Now())
	return routes, settling, err
}

// bindingsOf finds the bindings that no policy makes, which matter only to parked rows. If the broker
// does not answer, those rows wait for the next try.
func (r *OutboxRelayReconciler) bindingsOf(ctx context.Context, resource *v1alpha1.OutboxRelay) (keys []string) {
	if parked := resource.Status.Outbox.Parked; parked == "" || parked == "0" {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, podTimeout)
	defer cancel()
	var own *lane
	r.inLane(policy.ConnectionKey(resource.Namespace, resource.Spec.ConnectionRef), func(l *lane) { own = l })
	own.broker.Use(func(b *knownBroker) {
		if rabbit, ok := b.broker.(rabbitMQBroker); ok {
			var err error
			keys, err = rabbit.RoutedKeys(ctx, resource.Spec.RabbitMQ.Exchange)
			r.logFailure(ctx, err, "read the bindings of a relay's exchange", client.ObjectKeyFromObject(resource))
		}
	})
	return keys
}
