package controllers

import (
	"fmt"
	"net/http"

	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/healthz"

	"github.com/waybill-operator/waybill/api/v1alpha1"
)

// cacheReady passes once the manager can read its resources, leader or not. A broker's outage shows
// on the resources and never here.
func cacheReady(mgr ctrl.Manager) healthz.Checker {
	return func(request *http.Request) error {
		for _, kind := range []client.Object{&v1alpha1.BrokerConnection{}, &v1alpha1.DeliveryPolicy{}} {
			informer, err := mgr.GetCache().GetInformer(request.Context(), kind, cache.BlockUntilSynced(false))
			if err != nil {
				return fmt.Errorf("watch %T: %w", kind, err)
			}
			if !informer.HasSynced() {
				return fmt.Errorf("%T is not yet listed: if this lasts, check the manager's RBAC", kind)
			}
		}
		return nil
	}
}
