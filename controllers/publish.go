package controllers

import (
	"context"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/policy"
	"github.com/waybill-operator/waybill/internal/topology"
)

// publishFindings judges the Publish hop. It runs for every policy in every audit, so it may read only caches.
func (a *auditor) publishFindings(_ context.Context, _ *v1alpha1.DeliveryPolicy, _ *topology.Policy, _ policy.Scope) []policy.Finding {
	return []policy.Finding{{Hop: policy.Publish, State: policy.Declared, Reason: "NoRelay", Summary: "no relay on this route; producers must wait for confirms"}}
}
