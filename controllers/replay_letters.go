package controllers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/letters"
	"github.com/waybill-operator/waybill/internal/policy"
	"github.com/waybill-operator/waybill/internal/replay"
	"github.com/waybill-operator/waybill/internal/topology"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

const (
	progressEvery = time.Second
	// replayRetry is the pause after a broker's failure.
	replayRetry = 5 * time.Second
	// recordTimeout bounds the last write of a run, which goes on after the manager is told to stop.
	recordTimeout = 10 * time.Second
	// longReplay is the number of letters above which a replay is long.
	longReplay = 4 * letters.MaxBatch
)

// startLetters starts the run over a policy's dead letters, or says in status why it cannot.
func (r *DeadLetterReplayReconciler) startLetters(ctx context.Context, resource *v1alpha1.DeadLetterReplay) (started bool, err error) {
	key := client.ObjectKey{Namespace: resource.Namespace, Name: resource.Spec.TargetRef.Name}
	var target v1alpha1.DeliveryPolicy
	if err := r.client.Get(ctx, key, &target); apierrors.IsNotFound(err) {
		noTarget(resource)
		return false, nil
	} else if err != nil {
		return false, err
	}
	v, err := r.view(ctx)
	if err != nil {
		return false, err
	}
	e := v.entryOf(&target)
	if e == nil {
		return false, nil // the next view has it
	}

	var connection delivery.Connection
	obstacle, final := letterObstacle(delivery.Action(resource.Spec.Action), &target, e)
	if obstacle == "" {
		// The manager acts with the rights that the policy's own pods would have, never with a shared connection's.
		if connection, err = r.ownConnection(ctx, e.access, target.Spec.CredentialsSecretRef); err != nil {
			obstacle = err.Error()
		}
	}
	switch {
	case final:
		policy.SetReplayPhase(resource, v1alpha1.ReplayFailed, obstacle, time.Now())
	case obstacle != "":
		policy.SetReplayPhase(resource, v1alpha1.ReplayPending, obstacle, time.Now())
	default:
		run := &letterRun{auditor: r.auditor, resource: resource, target: &target, policy: e.declared, connection: connection}
		return r.runs.start(resource, run.work), nil
	}
	return false, nil
}

// letterObstacle is as [policy.ReplayObstacle]. It gives the target its latest status, which the cache may lack.
func letterObstacle(action delivery.Action, target *v1alpha1.DeliveryPolicy, e *entry) (obstacle string, final bool) {
	switch {
	case e.refusal != nil:
		return "DeliveryPolicy " + target.Name + " is not accepted: " + e.refusal.Message, false
	case e.awaitsCluster:
		return e.access.String() + " has yet to reach a broker at its new address: see its condition Ready", false
	}
	var current bool
	target.Status, current, _ = e.memory.auditVia(e.access.Connection)
	obstacle, final = policy.ReplayObstacle(action, target, e.declared)
	if obstacle == "" && e.declared.RabbitMQ != nil && !current {
		// What was safe to read may have been another cluster's queue.
		obstacle = "waiting for an audit of the dead-letter queue through " + e.access.String()
	}
	return obstacle, final
}

// letterRun is one pass of a replay over a dead-letter queue.
type letterRun struct {
	*auditor
	resource   *v1alpha1.DeadLetterReplay
	target     *v1alpha1.DeliveryPolicy
	policy     *topology.Policy
	connection delivery.Connection
	lastSave   time.Time
}

func (l *letterRun) work(ctx context.Context) {
	progress, err := l.pass(ctx)
	status := &l.resource.Status
	policy.RecordTally(status, progress.Tally)
	status.Reserved, status.Warnings = progress.Reserved, l.warnings(progress)
	phase, detail := v1alpha1.ReplayComplete, ""
	switch {
	case ctx.Err() != nil && err != nil:
		phase = v1alpha1.ReplayRunning // whoever stopped it says what comes next
	case err != nil:
		phase, detail = v1alpha1.ReplayRunning, "trying again: "+err.Error()
	case progress.Unsendable > 0:
		phase, detail = v1alpha1.ReplayFailed, fmt.Sprintf("the broker can never accept %d more as they are, and they stay: raise its message size limit, or discard them", progress.Unsendable)
	}
	policy.SetReplayPhase(l.resource, phase, detail, time.Now())

	// Were this write lost, a finished replay would run again and a stopped one lose count.
	recording, cancel := context.WithTimeout(context.WithoutCancel(ctx), recordTimeout)
	defer cancel()
	saveErr := client.IgnoreNotFound(l.saveReplay(recording, l.resource))
	l.logFailure(recording, saveErr, "record a replay", client.ObjectKeyFromObject(l.resource))
	if err != nil || saveErr != nil {
		select {
		case <-ctx.Done():
		case <-time.After(min(replayRetry, l.options.AuditInterval)):
		}
	}
}

func (l *letterRun) pass(ctx context.Context) (replay.Progress, error) {
	status := &l.resource.Status
	earlier := replay.Progress{Tally: delivery.Tally{Total: status.Total, Examined: status.Examined, Handled: status.Handled}, Reserved: status.Reserved}
	// The start time bounds what may be touched, so it is stored before anything is. To open the queue touches nothing.
	var starting errgroup.Group
	if status.Phase != v1alpha1.ReplayRunning {
		policy.SetReplayPhase(l.resource, v1alpha1.ReplayRunning, "", time.Now())
		starting.Go(func() error { return l.saveReplay(ctx, l.resource) })
	}
	opening, cancel := context.WithTimeout(ctx, l.options.BrokerTimeout)
	defer cancel()
	action := delivery.Action(l.resource.Spec.Action)
	box, err := replay.Open(opening, l.connection, l.policy.Settings, action)
	if saveErr := starting.Wait(); err == nil && saveErr != nil {
		err = errors.Join(saveErr, box.Close(opening))
	}
	if err != nil {
		return earlier, err
	}
	if hear := l.options.OnLongReplay; hear != nil && box.Size() > longReplay && l.resource.Spec.RatePerSecond == 0 {
		defer hear()()
	}
	l.lastSave = time.Now()
	return replay.Run(ctx, box, replay.Job{
		ID:            string(l.resource.UID),
		Action:        action,
		Select:        policy.ReplaySelection(l.resource),
		NotSeenBefore: policy.MarkerHorizon(l.resource, l.target, l.policy, time.Now()),
		SparesUndated: policy.SparesUndated(l.resource),
		SparesInexact: policy.SparesInexact(l.resource),
		Save:          l.save,
	}, earlier)
}

// save writes progress once a second, and before work that maxMessages has not yet been charged for.
func (l *letterRun) save(ctx context.Context, progress replay.Progress) error {
	spec, status := &l.resource.Spec, &l.resource.Status
	uncharged := spec.MaxMessages > 0 && progress.Reserved > status.Reserved
	if !uncharged && time.Since(l.lastSave) < progressEvery {
		return nil
	}
	if uncharged {
		status.Reserved = min(spec.MaxMessages, progress.Reserved+int64(cmp.Or(spec.RatePerSecond, letters.MaxBatch)))
	}
	l.lastSave = time.Now()
	policy.RecordTally(status, progress.Tally)
	policy.SetReplayPhase(l.resource, v1alpha1.ReplayRunning, "", l.lastSave)
	return l.saveReplay(ctx, l.resource)
}

func (l *letterRun) warnings(progress replay.Progress) []string {
	var warnings []string
	if progress.TooOld > 0 {
		warnings = append(warnings, fmt.Sprintf("%d matching letters were left alone: they are older than the %s for which duplicate markers are kept, or of unknown age. "+
			"Check downstream that they had no effect, then replay with pastMarkerRetention.", progress.TooOld, delivery.FormatDuration(l.policy.Deduplication.Retention)))
	}
	if progress.Undated > 0 {
		warnings = append(warnings, fmt.Sprintf("%d letters were left alone: nothing records when they were parked, so they may be newer than filter.before. "+
			"To discard them, name them in filter.messageIDs, or set filter.before to a time that is still to come.", progress.Undated))
	}
	if progress.Inexact > 0 {
		warnings = append(warnings, fmt.Sprintf("%d letters were left alone: RabbitMQ recorded when their last attempt became due but not when it failed, so they may be newer than filter.before. "+
			"To discard them, name them in filter.messageIDs, or set filter.before to now and bound it with maxMessages, which takes the oldest.", progress.Inexact))
	}
	if unread := policy.ReplayUnread(l.target, l.policy); unread != "" && l.resource.Spec.Action == string(delivery.Replay) && progress.Handled > 0 {
		warnings = append(warnings, unread)
	}
	return warnings
}
