package controllers

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/waybill-operator/waybill/api/v1alpha1"
)

// finalizerDelete is on a policy only while its deletionPolicy is Delete.
const finalizerDelete = "waybill.dev/delete-broker-objects"

// prepareDeletion is false if the policy is let go with no broker call.
func (l *lane) prepareDeletion(ctx context.Context, t *task) bool {
	if !controllerutil.ContainsFinalizer(t.resource, finalizerDelete) {
		return false
	}
	switch {
	case t.resource.Spec.DeletionPolicy != v1alpha1.DeletionDelete:
	case t.refusal == nil:
		t.fail(l.stopDispatcher(ctx, t.resource), v1alpha1.ReasonChildFailed)
		t.halted = t.outcome.Failure != nil
		return true
	case t.refusal.Reason == v1alpha1.ReasonNamespaceUnreadable:
		return false // the next audit may know
	default:
		l.event(t.resource, corev1.EventTypeWarning, eventRetained, "Delete", "nothing was deleted on the broker: "+t.refusal.Message)
	}
	l.logFailure(ctx, l.setFinalizer(ctx, t.resource, false), "remove a finalizer", client.ObjectKeyFromObject(t.resource))
	return false
}

// release lets go of a policy whose objects are gone.
func (l *lane) release(ctx context.Context, t *task) {
	for _, change := range t.applied {
		l.event(t.resource, corev1.EventTypeNormal, eventDeleted, actionOf(change), "as deletionPolicy asks: "+change.Description)
	}
	l.logFailure(ctx, l.setFinalizer(ctx, t.resource, false), "remove a finalizer", client.ObjectKeyFromObject(t.resource))
}

func (a *auditor) setFinalizer(ctx context.Context, resource *v1alpha1.DeliveryPolicy, wanted bool) error {
	if controllerutil.ContainsFinalizer(resource, finalizerDelete) == wanted {
		return nil
	}
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		var stored v1alpha1.DeliveryPolicy
		if err := a.live.Get(ctx, client.ObjectKeyFromObject(resource), &stored); err != nil || stored.UID != resource.UID {
			return err
		}
		patch, edit := client.MergeFromWithOptions(stored.DeepCopy(), client.MergeFromWithOptimisticLock{}), controllerutil.RemoveFinalizer
		if wanted {
			edit = controllerutil.AddFinalizer
		}
		if !edit(&stored, finalizerDelete) {
			return nil
		}
		return a.client.Patch(ctx, &stored, patch)
	})
	// A policy that is gone needs no finalizer removed, but must not go on as if it had one.
	if !wanted {
		err = client.IgnoreNotFound(err)
	}
	if err != nil {
		return fmt.Errorf("set the finalizer %s: %w", finalizerDelete, err)
	}
	return nil
}
