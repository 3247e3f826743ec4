package controllers

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/policy"
)

const (
	replayWorkers = 8
	replayRecheck = time.Second
	// targetGrace is how long a replay waits for a target that may be part of the same apply.
	targetGrace = 30 * time.Second
)

// DeadLetterReplayReconciler starts each replay in its turn. The work itself runs in the background,
// and while it does, it alone writes the replay's status.
type DeadLetterReplayReconciler struct {
	*auditor
	runs *replayRuns
}

// +kubebuilder:rbac:groups=waybill.dev,resources=deadletterreplays,verbs=get;list;watch
// +kubebuilder:rbac:groups=waybill.dev,resources=deadletterreplays/status,verbs=patch

// SetupWithManager registers the controller.
func (r *DeadLetterReplayReconciler) SetupWithManager(mgr ctrl.Manager) error {
	r.runs = newReplayRuns()
	if err := mgr.Add(r.runs); err != nil {
		return err
	}
	unfinished := predicate.Funcs{CreateFunc: func(e event.CreateEvent) bool {
		resource, ok := e.Object.(*v1alpha1.DeadLetterReplay)
		return !ok || !resource.Status.Phase.Final()
	}}
	return ctrl.NewControllerManagedBy(mgr).
		For(&v1alpha1.DeadLetterReplay{}, builder.WithPredicates(predicate.GenerationChangedPredicate{}, unfinished)).
		WatchesRawSource(source.Channel(r.runs.ended, &handler.EnqueueRequestForObject{})).
		WithOptions(controller.Options{MaxConcurrentReconciles: replayWorkers}).
		Complete(r)
}

// Reconcile stops a run that is out of date, and starts one that is due.
func (r *DeadLetterReplayReconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	// This comes before the read, so that the status which is read is not one that a run has since replaced.
	running := r.runs.of(request.NamespacedName)
	// A cache that is a moment behind could have a finished replay done again.
	var resource v1alpha1.DeadLetterReplay
	err := r.live.Get(ctx, request.NamespacedName, &resource)
	if client.IgnoreNotFound(err) != nil {
		return ctrl.Result{}, err
	}
	if running != nil {
		if running.uid != resource.UID || running.generation != resource.Generation {
			running.stop() // its end brings us back here
		}
		return ctrl.Result{}, nil
	}
	if apierrors.IsNotFound(err) || resource.Status.Phase.Final() {
		return ctrl.Result{}, nil
	}

	before := resource.Status.DeepCopy()
	started, err := r.advance(ctx, &resource)
	if err != nil || started {
		return ctrl.Result{}, err
	}
	if !equality.Semantic.DeepEqual(*before, resource.Status) {
		if err := r.saveReplay(ctx, &resource); err != nil {
			return ctrl.Result{}, client.IgnoreNotFound(err)
		}
	}
	if resource.Status.Phase.Final() || resource.Spec.Suspend {
		return ctrl.Result{}, nil
	}
	return ctrl.Result{RequeueAfter: min(replayRecheck, r.options.AuditInterval)}, nil
}

// advance either starts a run, or updates the status in memory.
func (r *DeadLetterReplayReconciler) advance(ctx context.Context, resource *v1alpha1.DeadLetterReplay) (started bool, err error) {
	if resource.Spec.Suspend {
		policy.SetReplayPhase(resource, v1alpha1.ReplaySuspended, "set suspend to false to go on", time.Now())
		return false, nil
	}
	first, err := r.firstInLine(ctx, resource.Namespace, resource.Spec.TargetRef)
	switch {
	case err != nil:
		return false, err
	case first == nil:
		return false, nil // the cache has yet to see it
	case first.UID != resource.UID:
		policy.SetReplayPhase(resource, v1alpha1.ReplayPending, "waiting for DeadLetterReplay "+first.Name+" to finish", time.Now())
		return false, nil
	case resource.Spec.TargetRef.Kind == v1alpha1.KindOutboxRelay:
		return false, r.followRelay(ctx, resource)
	}
	return r.startLetters(ctx, resource)
}

// firstInLine is the replay whose turn it is on a target: the one that is running, or else the oldest.
// It shares its contents with the cache.
func (a *auditor) firstInLine(ctx context.Context, namespace string, target v1alpha1.ReplayTarget) (first *v1alpha1.DeadLetterReplay, err error) {
	var list v1alpha1.DeadLetterReplayList
	if err := a.client.List(ctx, &list, client.InNamespace(namespace), client.UnsafeDisableDeepCopy); err != nil {
		return nil, fmt.Errorf("list DeadLetterReplays: %w", err)
	}
	waits := func(replay *v1alpha1.DeadLetterReplay) int {
		if replay.Status.Phase == v1alpha1.ReplayRunning {
			return 0
		}
		return 1
	}
	for i := range list.Items {
		next := &list.Items[i]
		if next.Spec.TargetRef != target || next.Status.Phase.Final() || next.Spec.Suspend {
			continue
		}
		if first == nil || cmp.Or(waits(next)-waits(first), next.CreationTimestamp.Compare(first.CreationTimestamp.Time), cmp.Compare(next.Name, first.Name)) < 0 {
			first = next
		}
	}
	return first, nil
}

// noTarget has a replay wait a little for its target, and then fail.
func noTarget(resource *v1alpha1.DeadLetterReplay) {
	phase, target := v1alpha1.ReplayFailed, resource.Spec.TargetRef
	if time.Since(resource.CreationTimestamp.Time) < targetGrace {
		phase = v1alpha1.ReplayPending
	}
	policy.SetReplayPhase(resource, phase, fmt.Sprintf("%s %s does not exist in namespace %s", target.Kind, target.Name, resource.Namespace), time.Now())
}

// saveReplay stores the status whatever has become of the spec, and records an event when it is final.
func (a *auditor) saveReplay(ctx context.Context, resource *v1alpha1.DeadLetterReplay) error {
	patch, err := json.Marshal([]map[string]any{
		{"op": "test", "path": "/metadata/uid", "value": resource.UID},
		{"op": "add", "path": "/status", "value": resource.Status},
	})
	if err != nil {
		return err
	}
	if err := a.client.Status().Patch(ctx, resource.DeepCopy(), client.RawPatch(types.JSONPatchType, patch)); err != nil {
		return fmt.Errorf("record the replay's progress: %w", err)
	}
	if phase := resource.Status.Phase; phase.Final() && resource.Spec.Action != "Preview" {
		a.event(resource, eventType(phase == v1alpha1.ReplayComplete), string(phase), resource.Spec.Action, resource.Status.Summary)
	}
	return nil
}
