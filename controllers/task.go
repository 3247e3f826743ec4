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
	// plan is that of the last reading, without its changes, which are in the outcome.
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
			peers[t.topic] = distinctPeers(t.view.members(t.topic))
		}
		t.policy.Peers, policies = peers[t.topic], append(policies, t.policy)
	}
	return policies
}

// distinctPeers leaves out those that add nothing, or each of a topic's policies would go through all the others.
func distinctPeers(members []*entry) (peers []*topology.Policy) {
	if len(members) == 1 {
		return nil
	}
	seen := map[topology.Stake]bool{}
	for _, member := range members {
		peer := *member.declared
		peer.Notes = member.memory.snapshot().Bookkeeping
		if stake := peer.Stake(); !seen[stake] {
			seen[stake], peers = true, append(peers, new(peer))
		}
	}
	return peers
}

// ticket asks for another pass. The view's copy of the status may be older than the last one saved.
func (t *task) ticket() ticket {
	again := ticketFor(t.resource)
	again.edited = again.edited && t.memory.saved.ObservedGeneration != t.resource.Generation
	return again
}

func (t *task) deleting() bool { return t.resource.DeletionTimestamp != nil }

func (t *task) fail(err error, reason string) {
	if err != nil && t.outcome.Failure == nil {
		t.outcome.Failure = asProblem(err, reason)
	}
}

// failInKubernetes holds up an edit, but not the repair of what was in place.
func (t *task) failInKubernetes(err error) {
	t.fail(err, v1alpha1.ReasonChildFailed)
	t.halted = t.halted || err != nil && (t.refusal != nil || !t.memory.inPlace(t))
}

// judge audits and plans the policy against a reading.
func (t *task) judge(seen timedReading, unreadable *topology.Problem) {
	o := &t.outcome
	o.Now, o.LastRead = seen.at, t.memory.lastRead
	if t.policy == nil {
		return
	}
	if t.awaitsCluster && unreadable == nil {
		unreadable = connecting() // the reading came through the old address
	}
	if o.Unreadable = unreadable; unreadable != nil {
		o.Report, o.Decision, o.Drift = policy.Report{}, policy.Decision{}, nil
		return
	}
	o.Report = seen.Audit(t.policy, seen.at)
	if t.deleting() {
		o.Decision = policy.Triage(t.resource, t.policy, t.planDeletion(seen), func(topology.Change) bool { return false })
		return
	}
	t.plan = seen.Plan(t.policy, seen.at)
	o.Decision = policy.Triage(t.resource, t.policy, t.plan, func(change topology.Change) bool {
		return t.isRepair(change) && t.memory.isContested(t.resource, change, seen.at)
	})
	t.memory.confirm(t.plan)
	t.plan.Changes = nil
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
	changes := t.outcome.Decision.Apply
	if len(t.applied) > 0 {
		changes = slices.DeleteFunc(slices.Clone(changes), func(change topology.Change) bool {
			return slices.ContainsFunc(t.applied, func(done topology.Change) bool { return keyOf(done) == keyOf(change) })
		})
	}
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
	for _, changes := range [][]topology.Change{d.Apply, d.Contested} {
		for _, change := range changes {
			if t.isRepair(change) {
				drift = append(drift, change)
			}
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
	for i := range job.Applied {
		job.Applied[i].Op = nil // the larger part of a change, and done with
	}
	if t.halted = job.Err != nil; t.applied == nil {
		t.applied = job.Applied // a batch of new policies has thousands, so they are not copied
	} else {
		t.applied = append(t.applied, job.Applied...)
	}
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
