package controllers

import (
	"cmp"
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/child"
	"github.com/waybill-operator/waybill/internal/policy"
	"github.com/waybill-operator/waybill/internal/relayspec"
)

const (
	// finalizerSlot keeps a deleted relay in WAL mode running while it drains: a slot that nobody
	// reads fills the database's disk, and one dropped too early loses rows.
	finalizerSlot = "waybill.dev/replication-slot"

	eventSlotDropped = "SlotDropped"
	eventSlotKept    = "SlotKept"
)

// guardSlot stores the finalizer before any pod can make a slot.
func (r *OutboxRelayReconciler) guardSlot(ctx context.Context, resource *v1alpha1.OutboxRelay) error {
	if resource.Spec.Source.Postgres.Mode != string(relayspec.ModeWAL) {
		return nil
	}
	return r.changeFinalizer(ctx, resource, controllerutil.AddFinalizer)
}

func (r *OutboxRelayReconciler) changeFinalizer(ctx context.Context, resource *v1alpha1.OutboxRelay, change func(client.Object, string) bool) error {
	before := client.MergeFromWithOptions(resource.DeepCopy(), client.MergeFromWithOptimisticLock{})
	if !change(resource, finalizerSlot) {
		return nil
	}
	return client.IgnoreNotFound(r.client.Patch(ctx, resource, before))
}

// retireSlot lets a deleted relay go once its slot is dropped, or once it is clear that it will not be.
func (r *OutboxRelayReconciler) retireSlot(ctx context.Context, resource *v1alpha1.OutboxRelay) (ctrl.Result, error) {
	if !controllerutil.ContainsFinalizer(resource, finalizerSlot) {
		return ctrl.Result{}, nil
	}
	d, err := r.drain(ctx, resource)
	overdue := time.Since(resource.DeletionTimestamp.Time) > r.options.DrainTimeout
	switch {
	case err != nil && !overdue:
		return ctrl.Result{}, err
	case d.pending && !overdue:
		return ctrl.Result{RequeueAfter: min(relayRecheck, r.options.AuditInterval)}, nil
	}
	if err := r.changeFinalizer(ctx, resource, controllerutil.RemoveFinalizer); err != nil {
		return ctrl.Result{}, err
	}
	switch slot := cmp.Or(d.slot, resource.Status.Slot); {
	case d.dropped:
		r.event(resource, corev1.EventTypeNormal, eventSlotDropped, "Delete", "slot "+slot+" was drained and dropped")
	case slot != "":
		// A slot's name has only lower-case letters, digits and _, so it needs no escaping.
		note := fmt.Sprintf("slot %s stays and keeps WAL on the database's disk. Apply the relay again to send its rows, or give them up with: "+
			"SELECT pg_drop_replication_slot('%s'); It was not dropped because %s", slot, slot, cmp.Or(d.obstacle, "the relay could not be told to"))
		r.event(resource, corev1.EventTypeWarning, eventSlotKept, "Delete", note)
		// An event cannot be stored in a namespace that is being deleted.
		r.log.Info(note, "relay", client.ObjectKeyFromObject(resource))
	}
	return ctrl.Result{}, nil
}

// draining is how far a deleted relay has got.
type draining struct {
	slot    string
	dropped bool
	// obstacle is why the slot is not dropped, and pending says that waiting may help.
	obstacle string
	pending  bool
}

func (r *OutboxRelayReconciler) drain(ctx context.Context, resource *v1alpha1.OutboxRelay) (draining, error) {
	if resource.Spec.Suspend {
		return draining{obstacle: "the relay was suspended"}, nil
	}
	var configMap corev1.ConfigMap
	err := r.live.Get(ctx, client.ObjectKey{Namespace: resource.Namespace, Name: child.ComponentRelay.Name(resource.Name)}, &configMap)
	if apierrors.IsNotFound(err) {
		return draining{obstacle: "the relay's pods were deleted first"}, nil
	}
	if err != nil {
		return draining{}, err
	}
	var o policy.RelayOutcome
	before := configMap.DeepCopy()
	if o.Revision, err = child.Retire(&configMap); err != nil {
		return draining{obstacle: err.Error()}, nil //nolint:nilerr // no retry mends a config that cannot be read
	}
	if configMap.Data[child.RelayConfigFile] != before.Data[child.RelayConfigFile] {
		if err := r.client.Patch(ctx, &configMap, client.MergeFrom(before)); err != nil {
			return draining{}, err
		}
	}
	if err := r.askPods(ctx, resource, nil, &o); err != nil {
		return draining{}, err
	}

	speaker := o.Speaker()
	if speaker == nil {
		return draining{obstacle: o.Silence, pending: true}, nil
	}
	d := draining{obstacle: "it still held unsent rows", pending: speaker.Role != relayspec.RoleConflicted}
	if speaker.Problem != nil {
		d.obstacle = speaker.Problem.Message
	}
	if speaker.Facts != nil && speaker.Facts.Slot != nil {
		d.slot, d.dropped = speaker.Facts.Slot.Name, speaker.Facts.Slot.Dropped
		d.pending = !d.dropped
	}
	return d, nil
}
