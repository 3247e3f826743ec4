package controllers

import (
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/policy"
	"github.com/waybill-operator/waybill/internal/topology"
)

// startGrace is how long a new policy that is still being set up goes without status. Most are Ready
// sooner, and so cost one write.
const startGrace = 3 * time.Second

// task is the work on one policy in one pass or audit.
type task struct {
	*entry
	view *view
	// policy is nil if the policy is refused.
	policy  *topology.Policy
	outcome policy.Outcome
	// applied are the writes of this pass. repairs are those that undid drift and have no event yet.
	applied, repairs []topology.Change
	// announced counts the applied changes that a report has covered.
	announced int
	// plan is that of the last reading.
	plan topology.Plan
	// dropped says that the pass has nothing more to do for the policy.
	dropped bool
	// halted forbids further broker writes in this pass.
	halted bool
}

func newTasks(v *view, entries []*entry) []*task {
	tasks := make([]*task, len(entries))
	for i, e := range entries {
		t := &task{entry: e, view: v}
		if e.refusal == nil {
			t.policy = new(*e.declared)
		}
		t.outcome = policy.Outcome{Refusal: e.refusal, Policy: t.policy}
		tasks[i] = t
	}
	return tasks
}

// loadPolicies gives the accepted policies, each with what it and its peers have on record now.
func loadPolicies(tasks []*task) []*topology.Policy {
	policies := make([]*topology.Policy, 0, len(tasks))
	peers := map[*sharedTopic][]*topology.Policy{}
	for _, t := range tasks {
		if t.policy == nil {
			continue
		}
		t.policy.Created, t.policy.Notes = t.memory.records()
		if t.topic != nil && peers[t.topic] == nil {
			for _, member := range t.topic.members {
				peer := new(*member.declared)
				peer.Created, peer.Notes = member.memory.records()
				peers[t.topic] = append(peers[t.topic], peer)
			}
		}
		t.policy.Peers, policies = peers[t.topic], append(policies, t.policy)
	}
	return policies
}

func (t *task) deleting() bool { return t.resource.DeletionTimestamp != nil }

func (t *task) fail(err error, reason string) {
	if err != nil && t.outcome.Failure == nil {
		t.outcome.Failure = asProblem(err, reason)
	}
}

// judge audits and plans the policy against a reading.
func (t *task) judge(seen timedReading, unreadable *topology.Problem) {
	o := &t.outcome
	o.Now, o.LastRead = seen.at, t.memory.lastRead
	if t.policy == nil {
		return
	}
	if o.Unreadable = unreadable; unreadable != nil {
		o.Report, o.Decision, o.Drift = policy.Report{}, policy.Decision{}, nil
		return
	}
	o.Report = seen.Audit(t.policy, seen.at)
	if t.deleting() {
		plan := seen.PlanDeletion(t.policy, t.view.namedByOthers(t.entry))
		o.Decision = policy.Triage(t.resource, t.policy, plan, func(topology.Change) bool { return false })
		return
	}
	t.plan = seen.Plan(t.policy, seen.at)
	o.Decision = policy.Triage(t.resource, t.policy, t.plan, func(change topology.Change) bool {
		return t.isRepair(change) && t.memory.isContested(t.resource, change, seen.at)
	})
	t.memory.confirm(t.plan)
	o.Drift = t.drift()
	if !t.needsPass() {
		t.adoptPlan(nil)
	}
}

// needsPass reports whether the last reading calls for a broker write.
func (t *task) needsPass() bool { return len(t.outcome.Decision.Apply) > 0 }

// nextJob is nil when there is nothing to write. No change is made twice in a pass: a broker may be
// slow to show it.
func (t *task) nextJob() *topology.Job {
	changes := slices.DeleteFunc(slices.Clone(t.outcome.Decision.Apply), func(change topology.Change) bool {
		return slices.ContainsFunc(t.applied, func(done topology.Change) bool { return keyOf(done) == keyOf(change) })
	})
	if len(changes) == 0 || t.halted {
		return nil
	}
	return &topology.Job{Policy: t.policy, Changes: changes}
}

// isRepair tells drift from the work that an edit asks for.
func (t *task) isRepair(change topology.Change) bool {
	if change.Routine || change.Risk != "" || t.deleting() {
		return false
	}
	return t.memory.inPlace(t) || t.remakes(change)
}

// remakes is true of an object that was there before, even in the midst of an edit.
func (t *task) remakes(change topology.Change) bool {
	return change.Action == topology.Create && t.memory.everApplied() &&
		(t.policy.HasCreated(change.Object) || t.policy.HasSeen(change.Object) || change.Object.Kind == topology.Topic && change.Exposure != "")
}

// drift is what the last reading found changed behind the policy's back, whether or not the policy
// may repair it. A write that the broker is slow to show is none.
func (t *task) drift() (drift []topology.Change) {
	d := t.outcome.Decision
	for _, change := range slices.Concat(d.Apply, d.Contested) {
		if t.isRepair(change) {
			drift = append(drift, change)
		}
	}
	for _, change := range d.Unmanaged {
		if t.remakes(change) {
			drift = append(drift, change)
		}
	}
	return slices.DeleteFunc(drift, func(change topology.Change) bool { return slices.Contains(t.memory.unconfirmed, keyOf(change)) })
}

// record takes in the result of a job.
func (t *task) record(job *topology.Job) {
	for _, change := range job.Applied {
		repair := t.isRepair(change)
		if fresh := t.memory.noteApplied(change, repair, t.outcome.Now); fresh && repair {
			t.repairs = append(t.repairs, change)
		}
	}
	t.applied, t.halted = append(t.applied, job.Applied...), job.Err != nil
	t.adoptPlan(job.Notes)
	t.fail(job.Err, v1alpha1.ReasonBrokerError)
}

// adoptPlan keeps what the last plan asks to have remembered.
func (t *task) adoptPlan(more map[string]string) {
	if t.deleting() {
		return
	}
	notes := t.plan.Notes
	if len(more) > 0 {
		notes = map[string]string{}
		maps.Copy(notes, t.plan.Notes)
		maps.Copy(notes, more)
	}
	t.memory.setNotes(notes)
	t.memory.retired, t.memory.retiredAt = slices.Sorted(slices.Values(t.plan.Retired)), t.resource.Generation
}

// interrupted makes the outcome that of a pass which the manager's stop cut short.
func (t *task) interrupted() {
	o := &t.outcome
	o.Failure = &topology.Problem{Reason: v1alpha1.ReasonProgressing, Message: "the manager stopped during a change, and goes on when it starts"}
	o.Unreadable, o.Report, o.Decision, o.Drift = o.Failure, policy.Report{}, policy.Decision{}, nil
}

// stillStarting reports whether a new policy's first status can wait for a better one.
func (t *task) stillStarting(status v1alpha1.DeliveryPolicyStatus) bool {
	return t.memory.saved.ObservedGeneration == 0 && t.outcome.Failure == nil && time.Since(t.memory.firstRead) < startGrace &&
		!meta.IsStatusConditionTrue(status.Conditions, v1alpha1.ConditionReady)
}
