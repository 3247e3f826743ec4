package controllers

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/policy"
	"github.com/waybill-operator/waybill/internal/relayspec"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

// The manager never opens a database. A replay of parked rows reaches the relay as a task in its
// config, and its progress comes back in the relay's status.

// relayTask is the task that a relay should be carrying out, or nil.
func (a *auditor) relayTask(ctx context.Context, relay *v1alpha1.OutboxRelay) (*relayspec.Task, error) {
	first, err := a.firstInLine(ctx, relay.Namespace, v1alpha1.ReplayTarget{Kind: v1alpha1.KindOutboxRelay, Name: relay.Name})
	if err != nil || first == nil || first.Status.Phase != v1alpha1.ReplayRunning {
		return nil, err
	}
	return &relayspec.Task{ID: string(first.UID), Action: delivery.Action(first.Spec.Action), Select: policy.ReplaySelection(first)}, nil
}

// followRelay updates the status in memory from what the relay says of its task.
func (r *DeadLetterReplayReconciler) followRelay(ctx context.Context, resource *v1alpha1.DeadLetterReplay) error {
	var relay v1alpha1.OutboxRelay
	if err := r.client.Get(ctx, client.ObjectKey{Namespace: resource.Namespace, Name: resource.Spec.TargetRef.Name}, &relay); apierrors.IsNotFound(err) {
		noTarget(resource)
		return nil
	} else if err != nil {
		return err
	}
	var o policy.RelayOutcome
	if err := r.askPods(ctx, &relay, nil, &o); err != nil {
		return err
	}
	phase, detail, speaker := v1alpha1.ReplayRunning, "", o.Speaker()
	switch {
	case speaker == nil:
		detail = "waiting for the relay: " + o.Silence
	case speaker.Task == nil || speaker.Task.ID != string(resource.UID):
		detail = "waiting for pod " + speaker.Pod + " to take up the task"
		if speaker.Problem != nil {
			detail += ": " + speaker.Problem.Message
		} else if speaker.Role == relayspec.RoleSuspended && resource.Spec.Action == string(delivery.Replay) {
			detail = "waiting for the relay, which is suspended"
		}
	default:
		policy.RecordTally(&resource.Status, speaker.Task.Tally)
		if detail = speaker.Task.Failure; speaker.Task.Done {
			phase = v1alpha1.ReplayComplete
		}
		if speaker.Task.Done && detail != "" {
			phase = v1alpha1.ReplayFailed
		}
	}
	policy.SetReplayPhase(resource, phase, detail, time.Now())
	return nil
}
