package controllers

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/topology"
)

func (t *task) deletesObjects() bool {
	return t.resource.Spec.DeletionPolicy == v1alpha1.DeletionDelete && controllerutil.ContainsFinalizer(t.resource, v1alpha1.FinalizerDelete)
}

func (t *task) releasesThrottle() bool {
	return controllerutil.ContainsFinalizer(t.resource, v1alpha1.FinalizerThrottle)
}

// planDeletion deletes first, since a topic that goes need not finish its move.
func (t *task) planDeletion(seen reading) (plan topology.Plan) {
	if t.deletesObjects() {
		plan = seen.PlanDeletion(t.policy, t.view.namedByOthers(t.entry))
	}
	if t.releasesThrottle() && len(plan.Changes) == 0 && plan.Waiting == "" && plan.Blocked == nil {
		plan = seen.PlanRelease(t.policy)
	}
	return plan
}

// prepareDeletion is false if the policy is let go with no broker call.
func (l *lane) prepareDeletion(ctx context.Context, t *task) bool {
	switch {
	case !t.deletesObjects() && !t.releasesThrottle():
	case t.refusal == nil:
		t.fail(l.stopDispatcher(ctx, t.resource), v1alpha1.ReasonChildFailed)
		t.halted = t.outcome.Failure != nil
		return true
	case t.refusal.Reason == v1alpha1.ReasonNamespaceUnreadable:
		return false // the next audit may know
	case t.deletesObjects():
		l.event(t.resource, corev1.EventTypeWarning, eventRetained, "Delete", "nothing was deleted on the broker: "+t.refusal.Message)
	default:
		l.event(t.resource, corev1.EventTypeWarning, eventRetained, "Release", "a replication throttle stays until a policy names the topic again: "+t.refusal.Message)
	}
	l.release(ctx, t)
	return false
}

// release lets go of a policy that has nothing left to do on the broker.
func (l *lane) release(ctx context.Context, t *task) {
	for _, change := range t.applied {
		if change.Action == topology.Delete {
			l.event(t.resource, corev1.EventTypeNormal, eventDeleted, actionOf(change), "as deletionPolicy asks: "+change.Description)
		}
	}
	for _, finalizer := range []string{v1alpha1.FinalizerThrottle, v1alpha1.FinalizerDelete} {
		l.logFailure(ctx, l.setFinalizer(ctx, t.resource, finalizer, false), "remove a finalizer", client.ObjectKeyFromObject(t.resource))
	}
}

// holdForThrottle keeps the finalizer on from before a throttle is set until a reading shows that it is gone.
func (l *lane) holdForThrottle(ctx context.Context, t *task) error {
	o := &t.outcome
	if t.deleting() || t.policy == nil || !t.plan.Throttled && !o.Complete() {
		return nil
	}
	return l.setFinalizer(ctx, t.resource, v1alpha1.FinalizerThrottle, t.plan.Throttled)
}

func (a *auditor) setFinalizer(ctx context.Context, resource *v1alpha1.DeliveryPolicy, finalizer string, wanted bool) error {
	// The view may be older than the cache, and than this pass's own earlier call.
	var cached v1alpha1.DeliveryPolicy
	key := client.ObjectKeyFromObject(resource)
	if a.client.Get(ctx, key, &cached, client.UnsafeDisableDeepCopy) == nil && cached.UID == resource.UID && controllerutil.ContainsFinalizer(&cached, finalizer) == wanted {
		return nil
	}
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		stored, err := a.storedPolicy(ctx, resource)
		if err != nil {
			return err
		}
		patch, edit := client.MergeFromWithOptions(stored.DeepCopy(), client.MergeFromWithOptimisticLock{}), controllerutil.RemoveFinalizer
		if wanted {
			edit = controllerutil.AddFinalizer
		}
		if !edit(stored, finalizer) {
			return nil
		}
		return a.client.Patch(ctx, stored, patch)
	})
	// A policy that is gone needs no finalizer removed, but must not go on as if it had one.
	if !wanted {
		err = client.IgnoreNotFound(err)
	}
	if err != nil {
		return fmt.Errorf("set the finalizer %s: %w", finalizer, err)
	}
	return nil
}

// storedPolicy reads a policy past the cache. A later one of the same name counts as not found.
func (a *auditor) storedPolicy(ctx context.Context, resource *v1alpha1.DeliveryPolicy) (*v1alpha1.DeliveryPolicy, error) {
	var stored v1alpha1.DeliveryPolicy
	err := a.live.Get(ctx, client.ObjectKeyFromObject(resource), &stored)
	if err == nil && stored.UID != resource.UID {
		err = apierrors.NewNotFound(v1alpha1.GroupVersion.WithResource("deliverypolicies").GroupResource(), resource.Name)
	}
	return &stored, err
}
