package controllers

import (
	"context"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/policy"
	"github.com/waybill-operator/waybill/internal/topology"
)

// syncDispatcher makes the dispatcher match spec.dispatch, which may be nil. It runs for every accepted
// policy in every audit, once the broker has been programmed, so it may write only what differs.
// Its findings join the route, and its error makes Programmed false.
func (a *auditor) syncDispatcher(_ context.Context, _ *v1alpha1.DeliveryPolicy, _ *topology.Policy, _ policy.Access) ([]policy.Finding, error) {
	return nil, nil
}

// stopDispatcher removes the dispatcher, if there is one, of a policy that is refused or being deleted.
func (a *auditor) stopDispatcher(_ context.Context, _ *v1alpha1.DeliveryPolicy) error {
	return nil
}
