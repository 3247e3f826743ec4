package controllers

import (
	"context"
	"fmt"
	"runtime/debug"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/policy"
	"github.com/waybill-operator/waybill/internal/topology"
)

const (
	// maxRounds bounds the writes and readings of one pass. A longer plan goes on in the next.
	maxRounds = 4
	// smallBatch is the most policies that never wait for another pass's reading.
	smallBatch = 8
	// A batch of writes may take this many times as long as a reading.
	applyTimeouts = 6
	// urgentWriteTimeout bounds a status write that holds up a repair or the manager's stop.
	urgentWriteTimeout = 5 * time.Second
	// The first wait before another pass, for a policy that is not yet in place and for one that only
	// lacks a broker's statistics. Each doubles up to the audit interval.
	firstRecheck     = 50 * time.Millisecond
	firstSlowRecheck = 2 * time.Second
)

// pass brings a batch of policies to their specs: it reads, audits, and only then writes; and reads
// again, since status tells only of what was seen.
func (l *lane) pass(ctx context.Context, batch []ticket) {
	v, err := l.view(ctx)
	if err != nil {
		l.logFailure(ctx, err, "resolve the policies of a BrokerConnection", l.connection)
		return
	}
	var entries []*entry
	for _, t := range batch {
		if e := v.entry(t.policy); e != nil && e.connection == l.connection {
			entries = append(entries, e)
		}
	}
	tasks := newTasks(v, entries)
	inParallel(tasks, func(t *task) { t.dropped = !l.prepare(ctx, t) })
	tasks = slices.DeleteFunc(tasks, func(t *task) bool { return t.dropped })

	for round, open := 0, tasks; len(open) > 0; round++ {
		l.readAndJudge(ctx, open)
		var writing []*task
		var jobs []*topology.Job
		for _, t := range open {
			if t.plan.Throttled && t.needsPass() {
				t.failInKubernetes(l.holdForThrottle(ctx, t))
			}
			if job := t.nextJob(); job != nil && round < maxRounds {
				writing, jobs = append(writing, t), append(jobs, job)
			}
		}
		inParallel(writing, func(t *task) { l.reportDrift(ctx, t) })
		l.apply(ctx, writing, jobs)
		for i, t := range writing {
			t.record(jobs[i])
		}
		open = writing
	}

	// What was created or repaired must reach status even if the manager is told to stop just now.
	stopping := ctx.Err() != nil
	if stopping {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), urgentWriteTimeout)
		defer cancel()
	}
	inParallel(tasks, func(t *task) {
		if !stopping {
			l.finish(ctx, t)
		} else if len(t.applied) > 0 {
			t.interrupted()
			l.report(ctx, t, false)
		}
	})
}

// readAndJudge lets only one large batch hold a reading at a time, since each can be as big as the broker.
func (l *lane) readAndJudge(ctx context.Context, tasks []*task) {
	if len(tasks) > smallBatch {
		l.largeReading.Lock()
		defer l.largeReading.Unlock()
	}
	seen, unreadable := l.read(ctx, tasks)
	for _, t := range tasks {
		l.judge(t, seen, unreadable)
	}
}

// judge keeps a panic over one policy from ending the manager, which would meet it again at each start.
func (l *lane) judge(t *task, seen timedReading, unreadable *topology.Problem) {
	defer func() {
		if fault := recover(); fault != nil {
			l.log.Error(fmt.Errorf("%v", fault), "panic in an audit", "resource", client.ObjectKeyFromObject(t.resource), "stack", string(debug.Stack()))
			t.judge(seen, &topology.Problem{Reason: v1alpha1.ReasonInternalError, Message: "Waybill failed on this policy: report it, with the manager's log"})
		}
	}()
	t.judge(seen, unreadable)
}

// reportDrift stores the evidence before a repair removes it, so that no crash can hide an incident.
func (l *lane) reportDrift(ctx context.Context, t *task) {
	o := &t.outcome
	fleeting := slices.ContainsFunc(o.Report.Findings, func(f policy.Finding) bool { return f.Fleeting })
	if !fleeting && (len(o.Drift) == 0 || t.memory.failing) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, urgentWriteTimeout)
	defer cancel()
	o.Findings = l.publishFindings(ctx, t)
	l.report(ctx, t, false)
	o.Findings = nil
}

func (l *lane) apply(ctx context.Context, tasks []*task, jobs []*topology.Job) {
	if len(jobs) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, applyTimeouts*l.options.BrokerTimeout)
	defer cancel()
	if down := l.withBroker(tasks, func(b broker) { b.Apply(ctx, jobs) }); down != nil {
		for _, job := range jobs {
			job.Err = down
		}
	}
}

// prepare does what must come before any broker write. It is false if nothing more is to be done.
func (l *lane) prepare(ctx context.Context, t *task) bool {
	if t.deleting() {
		return l.prepareDeletion(ctx, t)
	}
	err := l.setFinalizer(ctx, t.resource, v1alpha1.FinalizerDelete, t.resource.Spec.DeletionPolicy == v1alpha1.DeletionDelete)
	if err == nil && t.refusal == nil && !t.awaitsCluster {
		err = l.syncConfigMap(ctx, t)
	}
	t.failInKubernetes(err)
	return true
}

// finish does what depends on the broker's state, writes status, and asks for another pass if one would help.
func (l *lane) finish(ctx context.Context, t *task) {
	o := &t.outcome
	switch {
	case t.deleting():
		if o.Complete() {
			l.release(ctx, t)
			return
		}
	case t.refusal != nil:
		if t.refusal.Reason != v1alpha1.ReasonConnectionNotFound && t.refusal.Reason != v1alpha1.ReasonNamespaceUnreadable {
			// The names are not, or no longer, this policy's to read.
			l.logFailure(ctx, l.stopDispatcher(ctx, t.resource), "stop a dispatcher", client.ObjectKeyFromObject(t.resource))
		}
	default:
		l.logFailure(ctx, l.holdForThrottle(ctx, t), "set a finalizer", client.ObjectKeyFromObject(t.resource))
		if k := t.policy.Kafka; k != nil && o.Unreadable == nil && !slices.Equal(k.RetiredRetryTopics, t.memory.retired) {
			t.fail(l.syncConfigMap(ctx, t), v1alpha1.ReasonChildFailed)
		}
		// To stop a dispatcher takes no address.
		held := t.awaitsCluster && t.resource.Spec.Dispatch != nil && !t.resource.Spec.Suspend
		if !held && (t.memory.everApplied() || o.Complete()) {
			findings, err := l.syncDispatcher(ctx, t.resource, t.policy, t.access)
			t.fail(err, v1alpha1.ReasonChildFailed)
			o.Findings = findings
		}
		o.Findings = append(o.Findings, l.publishFindings(ctx, t)...)
	}
	if ctx.Err() != nil {
		return
	}

	// While the broker is away it is the audit that tries again, once for all.
	moving := o.Refusal == nil && o.Unreadable == nil && (o.Report.Unsettled || !o.Settled() && t.policy.Management != topology.Observe)
	if saved := l.report(ctx, t, moving); saved && !moving {
		t.memory.retry = 0
		return
	}
	first := firstRecheck
	if o.Report.Unsettled && meta.IsStatusConditionTrue(t.memory.snapshot().Conditions, v1alpha1.ConditionReady) {
		first = firstSlowRecheck
	}
	if t.memory.retry = min(max(first, 2*t.memory.retry), l.options.AuditInterval); t.memory.retry < l.options.AuditInterval {
		l.queue.addAfter(t.memory.retry, t.ticket())
	}
}

// report writes status and events, and is false if the write failed.
func (l *lane) report(ctx context.Context, t *task, moving bool) bool {
	status := policy.Status(t.resource, t.memory.snapshot(), &t.outcome)
	t.memory.remember(t, status)
	for _, repair := range t.repairs {
		l.repairEvent(t.resource, repair)
	}
	for _, change := range t.applied[t.announced:] {
		if change.Risk != "" {
			l.approvalEvent(t.resource, change)
		}
	}
	t.repairs, t.announced = nil, len(t.applied)
	if moving && t.stillStarting(status) {
		return true
	}
	err := l.saveStatus(ctx, t, status)
	l.logFailure(ctx, err, "write the status of a DeliveryPolicy", client.ObjectKeyFromObject(t.resource))
	return err == nil
}

// logFailure leaves out what is no fault: a stop, and a write that lost to a newer one and will be redone.
func (a *auditor) logFailure(ctx context.Context, err error, what string, resource types.NamespacedName) {
	if err != nil && ctx.Err() == nil && !apierrors.IsConflict(err) {
		a.log.Error(err, "cannot "+what, "resource", resource)
	}
}
