package controllers

import (
	"context"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/child"
	"github.com/waybill-operator/waybill/internal/policy"
)

// relayWorkers is high because a worker mostly waits, for up to podTimeout on a pod that is frozen.
const relayWorkers = 32

type requestQueue = workqueue.TypedRateLimitingInterface[reconcile.Request]

// SetupWithManager registers the controller.
func (r *OutboxRelayReconciler) SetupWithManager(mgr ctrl.Manager) error {
	edited := builder.WithPredicates(predicate.GenerationChangedPredicate{})
	return ctrl.NewControllerManagedBy(mgr).
		For(&v1alpha1.OutboxRelay{}, edited).
		Owns(&corev1.ConfigMap{}).
		Owns(&appsv1.Deployment{}).
		Owns(&policyv1.PodDisruptionBudget{}, edited).
		Watches(&corev1.Pod{}, handler.EnqueueRequestsFromMapFunc(relayOfPod), builder.WithPredicates(predicate.Funcs{UpdateFunc: podMoved})).
		Watches(&v1alpha1.BrokerConnection{}, handler.EnqueueRequestsFromMapFunc(r.relaysAffectedBy), edited).
		Watches(&v1alpha1.DeliveryPolicy{}, handler.EnqueueRequestsFromMapFunc(r.relaysAffectedBy), builder.WithPredicates(predicate.Funcs{UpdateFunc: routeMoved})).
		Watches(&v1alpha1.DeadLetterReplay{}, handler.EnqueueRequestsFromMapFunc(relayOfReplay)).
		Watches(&v1alpha1.OutboxRelay{}, handler.Funcs{
			UpdateFunc: func(ctx context.Context, e event.UpdateEvent, _ requestQueue) {
				r.reauditFed(ctx, e.ObjectOld, e.ObjectNew)
			},
			DeleteFunc: func(ctx context.Context, e event.DeleteEvent, _ requestQueue) { r.reauditFed(ctx, e.Object, nil) },
		}).
		WithOptions(controller.Options{MaxConcurrentReconciles: relayWorkers}).
		Complete(reconcile.AsReconciler(mgr.GetClient(), r))
}

func relayOfPod(_ context.Context, pod client.Object) []reconcile.Request {
	return []reconcile.Request{{NamespacedName: client.ObjectKey{Namespace: pod.GetNamespace(), Name: pod.GetLabels()[child.LabelInstance]}}}
}

func relayOfReplay(_ context.Context, replay client.Object) []reconcile.Request {
	if target := replay.(*v1alpha1.DeadLetterReplay).Spec.TargetRef; target.Kind == v1alpha1.KindOutboxRelay {
		return []reconcile.Request{{NamespacedName: client.ObjectKey{Namespace: replay.GetNamespace(), Name: target.Name}}}
	}
	return nil
}

// podMoved leaves out the controller's own annotation, which would otherwise call it again.
func podMoved(e event.UpdateEvent) bool {
	before, _ := e.ObjectOld.(*corev1.Pod)
	now, _ := e.ObjectNew.(*corev1.Pod)
	return before.Status.PodIP != now.Status.PodIP || whyNotRunning(before) != whyNotRunning(now)
}

func routeMoved(e event.UpdateEvent) bool {
	before, _ := e.ObjectOld.(*v1alpha1.DeliveryPolicy)
	now, _ := e.ObjectNew.(*v1alpha1.DeliveryPolicy)
	return before.Generation != now.Generation || before.Status.ObservedGeneration != now.Status.ObservedGeneration ||
		before.Status.AppliedGeneration != now.Status.AppliedGeneration
}

// relaysAffectedBy finds the relays whose config depends on a connection or a policy.
func (r *OutboxRelayReconciler) relaysAffectedBy(ctx context.Context, changed client.Object) []reconcile.Request {
	var relays v1alpha1.OutboxRelayList
	if err := r.client.List(ctx, &relays, client.UnsafeDisableDeepCopy); err != nil {
		return nil // each relay is looked at again within an audit interval
	}
	var requests []reconcile.Request
	for i := range relays.Items {
		relay := &relays.Items[i]
		affected := policy.ConnectionKey(relay.Namespace, relay.Spec.ConnectionRef) == client.ObjectKeyFromObject(changed)
		if p, isPolicy := changed.(*v1alpha1.DeliveryPolicy); isPolicy {
			affected = policy.Steers(p, relay)
		}
		if affected {
			requests = append(requests, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(relay)})
		}
	}
	if len(requests) > 0 {
		r.registry.invalidate()
	}
	return requests
}

// reauditFed has a relay's new verdict reach the policies that it feeds. after is nil for a deleted relay.
func (r *OutboxRelayReconciler) reauditFed(ctx context.Context, before, after client.Object) {
	was, _ := before.(*v1alpha1.OutboxRelay)
	now, exists := after.(*v1alpha1.OutboxRelay)
	if !exists {
		now = was
	} else if was.Status.Publish == now.Status.Publish && slices.Equal(was.Status.Destinations, now.Status.Destinations) {
		return
	}
	policies, _ := r.policiesBehind(ctx, now) // after an error, the next audit does it
	outlets := slices.Concat(policy.Outlets(was), policy.Outlets(now))
	for _, p := range policies {
		if slices.Contains(outlets, policy.Inlet(p)) {
			r.enqueue(p)
		}
	}
}
