package controllers

import (
	"cmp"
	"context"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/child"
	"github.com/waybill-operator/waybill/internal/policy"
	"github.com/waybill-operator/waybill/internal/topology"
)

// syncDispatcher makes the dispatcher match spec.dispatch, which may be nil. It runs for every accepted
// policy in every audit, once the broker has been programmed, so it may write only what differs.
// Its findings join the route, and its error makes Programmed false.
func (a *auditor) syncDispatcher(ctx context.Context, resource *v1alpha1.DeliveryPolicy, p *topology.Policy, access policy.Access) ([]policy.Finding, error) {
	dispatch := resource.Spec.Dispatch
	if dispatch == nil {
		return nil, a.stopDispatcher(ctx, resource)
	}
	broker, err := a.brokerFor(ctx, access, resource.Spec.CredentialsSecretRef)
	if ref := dispatch.BearerTokenSecretRef; ref != nil && err == nil {
		err = a.requireKey(ctx, resource.Namespace, ref.Name, child.TokenKey(ref))
	}
	if err != nil {
		return nil, err
	}
	deployment, err := a.syncWorkload(ctx, resource, child.Dispatcher(resource, broker, p.Settings, deliveryConfigMapName(resource.Name)))
	if err != nil {
		return nil, err
	}
	idle := policy.Finding{Hop: policy.Delivery, State: policy.AtRisk}
	switch {
	case resource.Spec.Suspend:
		idle.Reason, idle.Summary, idle.Remedy = v1alpha1.ReasonSuspended, "the dispatcher is suspended, so messages wait", "set suspend to false to deliver them"
	case deployment.Status.AvailableReplicas == 0:
		idle.Reason, idle.Summary = v1alpha1.ReasonNoPodAnswers, "the dispatcher has no running pod, so messages wait"
		idle.Remedy = cmp.Or(rolloutFailure(deployment), "look at the pods of Deployment "+child.ComponentDispatcher.Name(resource.Name))
	default:
		return nil, nil
	}
	return []policy.Finding{idle}, nil
}

// stopDispatcher removes a policy's dispatcher, if there is one.
func (a *auditor) stopDispatcher(ctx context.Context, resource *v1alpha1.DeliveryPolicy) error {
	return a.removeWorkload(ctx, resource, child.ComponentDispatcher)
}
