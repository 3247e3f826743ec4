package controllers

import (
	"context"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/policy"
)

// DeliveryPolicyReconciler puts a policy that was made or edited in the queue of its connection.
type DeliveryPolicyReconciler struct{ auditor *auditor }

// +kubebuilder:rbac:groups=waybill.dev,resources=deliverypolicies,verbs=get;list;watch;patch
// +kubebuilder:rbac:groups=waybill.dev,resources=deliverypolicies/status,verbs=update
// +kubebuilder:rbac:groups=waybill.dev,resources=deliverypolicies/finalizers,verbs=update
// +kubebuilder:rbac:groups=apps,resources=deployments,verbs=list;watch

// SetupWithManager registers the controller.
func (r *DeliveryPolicyReconciler) SetupWithManager(mgr ctrl.Manager) error {
	edited := predicate.Or[client.Object](predicate.GenerationChangedPredicate{}, predicate.AnnotationChangedPredicate{})
	// After a restart the first audit covers what was Ready, which leaves the queue to what is new.
	notYetReady := predicate.Funcs{CreateFunc: func(e event.CreateEvent) bool {
		resource, ok := e.Object.(*v1alpha1.DeliveryPolicy)
		return !ok || !e.IsInInitialList || !wasReady(resource)
	}}
	// A child is only ever created by a pass that already has its policy in hand.
	notCreated := builder.WithPredicates(predicate.Funcs{CreateFunc: func(event.CreateEvent) bool { return false }})
	return ctrl.NewControllerManagedBy(mgr).
		For(&v1alpha1.DeliveryPolicy{}, builder.WithPredicates(edited, notYetReady)).
		Owns(&corev1.ConfigMap{}, notCreated).
		Owns(&appsv1.Deployment{}, notCreated).
		Complete(r)
}

func wasReady(resource *v1alpha1.DeliveryPolicy) bool {
	return resource.Status.ObservedGeneration == resource.Generation && meta.IsStatusConditionTrue(resource.Status.Conditions, v1alpha1.ConditionReady)
}

// Reconcile hands the policy to the lane of its connection.
func (r *DeliveryPolicyReconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	a := r.auditor
	var resource v1alpha1.DeliveryPolicy
	err := a.client.Get(ctx, request.NamespacedName, &resource, client.UnsafeDisableDeepCopy)
	if apierrors.IsNotFound(err) {
		if a.registry.invalidateIfKnown(request.NamespacedName) {
			// Its names may now pass to another policy.
			_, err = a.view(ctx)
			return ctrl.Result{}, err
		}
		return ctrl.Result{}, nil
	}
	if err != nil {
		return ctrl.Result{}, err
	}
	a.registry.notice(ctx, &resource)
	a.enqueue(&resource)
	return ctrl.Result{}, nil
}

// enqueue asks for a pass over a policy.
func (a *auditor) enqueue(resource *v1alpha1.DeliveryPolicy) {
	a.inLane(policy.ConnectionKey(resource.Namespace, resource.Spec.ConnectionRef), func(l *lane) { l.queue.add(ticketFor(resource)) })
}
