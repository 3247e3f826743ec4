package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/topology"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

const (
	maxPendingChanges = 64
	maxWarnings       = 32
	maxMessage        = 2048
)

// Outcome is what one pass saw and did for one policy.
type Outcome struct {
	// Now is when the broker was read, and LastRead when it was read before this pass.
	Now, LastRead time.Time
	// Refusal says why the policy is not accepted. Otherwise Policy is set.
	Refusal *topology.Problem
	Policy  *topology.Policy
	// Unreadable says why the broker could not be read. Report and Decision are then empty.
	Unreadable *topology.Problem
	// Drift are the changes that would repair what is wrong now.
	Drift []topology.Change
	// Report and Decision come from the last reading, after any writes.
	Report   Report
	Decision Decision
	// Findings come from elsewhere than the broker: relays, and the dispatcher.
	Findings []Finding
	// Failure is a write that failed, to the broker or to Kubernetes.
	Failure *topology.Problem
}

// Settled reports whether nothing remains that the manager could do by itself.
func (o *Outcome) Settled() bool {
	return o.Unreadable == nil && o.Failure == nil && len(o.Decision.Apply) == 0 && o.Decision.Waiting == ""
}

// Complete reports whether the outcome is settled with no obstacle left. Changes that wait for
// approval, or are contested, do not count.
func (o *Outcome) Complete() bool { return o.Settled() && o.Decision.Blocked == nil }

// Status is the status after an outcome. Created and Bookkeeping are carried over.
func Status(resource *v1alpha1.DeliveryPolicy, previous v1alpha1.DeliveryPolicyStatus, o *Outcome) v1alpha1.DeliveryPolicyStatus {
	s := v1alpha1.DeliveryPolicyStatus{
		AppliedGeneration:  previous.AppliedGeneration,
		Conditions:         slices.Clone(previous.Conditions),
		Contested:          previous.Contested,
		Created:            previous.Created,
		LastAuditTime:      previous.LastAuditTime,
		Bookkeeping:        previous.Bookkeeping,
		ObservedGeneration: resource.Generation,
		Guarantee:          v1alpha1.GuaranteeStatus{Boundary: valueOf(resource.Spec.Boundary).Type, Effective: string(Unknown), State: Unknown},
	}
	var conditions [3]metav1.Condition
	if o.Refusal != nil {
		conditions = refused(&s, o.Refusal)
	} else {
		conditions = audited(&s, resource, o)
	}
	setConditions(&s.Conditions, resource.Generation, o.Now, conditions, s.Summary)
	s.Incidents = incidents(resource, previous.Incidents, o, s.AppliedGeneration > 0)
	s.Warnings = bounded(s.Warnings, maxWarnings)
	if warning := incidentWarning(resource, s.Incidents); warning != "" {
		s.Warnings = append(s.Warnings, warning)
	}
	return s
}

// setConditions stores Accepted, Programmed and GuaranteeMet, and Ready as the first of them that is not True.
func setConditions(stored *[]metav1.Condition, generation int64, now time.Time, conditions [3]metav1.Condition, whenReady string) {
	ready := metav1.Condition{Type: v1alpha1.ConditionReady, Status: metav1.ConditionTrue, Reason: v1alpha1.ReasonReady, Message: whenReady}
	for _, c := range conditions {
		if c.Status != metav1.ConditionTrue && ready.Status == metav1.ConditionTrue {
			ready.Reason, ready.Message, ready.Status = c.Reason, c.Message, c.Status
		}
	}
	for _, c := range append(conditions[:], ready) {
		SetCondition(stored, generation, now, c)
	}
}

// SetCondition stores a condition, and keeps its transition time while its status is the same.
func SetCondition(conditions *[]metav1.Condition, generation int64, now time.Time, c metav1.Condition) {
	c.ObservedGeneration, c.LastTransitionTime, c.Message = generation, metav1.NewTime(now).Rfc3339Copy(), Clip(c.Message, maxMessage)
	meta.SetStatusCondition(conditions, c)
}

// Clip cuts text to at most limit bytes.
func Clip(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit-3], "") + "..."
}

func condition(kind string, status metav1.ConditionStatus, reason, message string) metav1.Condition {
	return metav1.Condition{Type: kind, Status: status, Reason: reason, Message: message}
}

func refused(s *v1alpha1.DeliveryPolicyStatus, refusal *topology.Problem) [3]metav1.Condition {
	s.Summary = sentence("Not accepted: " + refusal.Message)
	return [3]metav1.Condition{
		condition(v1alpha1.ConditionAccepted, metav1.ConditionFalse, refusal.Reason, refusal.Message),
		condition(v1alpha1.ConditionProgrammed, metav1.ConditionFalse, v1alpha1.ReasonNotAccepted, "nothing is written until the policy is accepted"),
		condition(v1alpha1.ConditionGuaranteeMet, metav1.ConditionUnknown, v1alpha1.ReasonNotAccepted, "nothing is audited until the policy is accepted"),
	}
}

func audited(s *v1alpha1.DeliveryPolicyStatus, resource *v1alpha1.DeliveryPolicy, o *Outcome) [3]metav1.Condition {
	p, spec, r := o.Policy, &resource.Spec, newRoute(&resource.Spec, o)
	s.Boundaries = r.boundaries(spec, p)
	s.Route = RouteLines(s.Boundaries)
	s.Warnings = r.warnings()
	if warning := deadLetterWarning(spec, p, o.Report, o.Now); warning != "" {
		s.Warnings = append(s.Warnings, warning)
	}
	if o.Unreadable == nil {
		s.LastAuditTime = new(metav1.NewTime(o.Now).Rfc3339Copy())
		listChanges(s, resource, o)
		if p.Management == topology.Observe || o.Complete() {
			s.AppliedGeneration = resource.Generation
		}
	}

	inPlace, worst := programmed(s.Conditions, resource, o), Worst(r.verdicts())
	met := condition(v1alpha1.ConditionGuaranteeMet, metav1.ConditionTrue, string(worst.State), "no boundary is Broken or Unknown")
	s.Guarantee.State, s.Guarantee.Effective = worst.State, string(p.Guarantee)
	switch worst.State {
	case Broken:
		met.Status, met.Reason, met.Message = metav1.ConditionFalse, worst.Reason, describe(worst)
		s.Guarantee.Effective, s.Summary = "None", "Messages can be lost: "+worst.Summary
		if worst.Hop == Retry && !worst.Loss {
			s.Summary = "Retries are not as declared: " + worst.Summary
		}
	case Unknown:
		met.Status, met.Reason, met.Message = metav1.ConditionUnknown, worst.Reason, describe(worst)
		if o.Unreadable != nil {
			met.Reason, met.Message = o.Unreadable.Reason, o.Unreadable.Message
		}
		s.Guarantee.Effective, s.Summary = string(Unknown), "The guarantee cannot be checked: "+met.Message
	case AtRisk:
		met.Message = describe(worst)
		s.Summary = fmt.Sprintf("The guarantee holds, but %s is at risk: %s", worst.Hop, worst.Summary)
	default:
		s.Summary = promise(spec, p)
	}
	if inPlace.Status != metav1.ConditionTrue {
		if s.AppliedGeneration == 0 || met.Status == metav1.ConditionTrue {
			s.Summary = "Not programmed: " + inPlace.Message
		} else if o.Failure != nil || o.Decision.Blocked != nil {
			s.Warnings = slices.Insert(s.Warnings, 0, sentence("Not programmed: "+inPlace.Message))
		}
	}
	s.Summary = sentence(s.Summary)
	accepted := condition(v1alpha1.ConditionAccepted, metav1.ConditionTrue, v1alpha1.ReasonAccepted, "the connection admits this policy, and its names are its own")
	return [3]metav1.Condition{accepted, inPlace, met}
}

func programmed(previous []metav1.Condition, resource *v1alpha1.DeliveryPolicy, o *Outcome) metav1.Condition {
	no := func(reason, message string) metav1.Condition {
		return condition(v1alpha1.ConditionProgrammed, metav1.ConditionFalse, reason, message)
	}
	d := o.Decision
	switch {
	case resource.DeletionTimestamp != nil:
		return no(v1alpha1.ReasonDeleting, deletionMessage(resource, o))
	case o.Unreadable != nil && o.Failure == nil:
		// An outage does not undo what was made, and a deployment tool that gates on this need not stop.
		if was := meta.FindStatusCondition(previous, v1alpha1.ConditionProgrammed); was != nil &&
			was.Status == metav1.ConditionTrue && was.ObservedGeneration == resource.Generation {
			return *was
		}
		return no(o.Unreadable.Reason, o.Unreadable.Message)
	case o.Failure != nil:
		return no(o.Failure.Reason, o.Failure.Message)
	case o.Policy.Management == topology.Observe:
		return condition(v1alpha1.ConditionProgrammed, metav1.ConditionTrue, v1alpha1.ReasonObserving, "management is Observe, so nothing is written to the broker")
	case d.Blocked != nil:
		return no(d.Blocked.Reason, d.Blocked.Message)
	case len(d.Contested) > 0:
		return no(v1alpha1.ReasonContested, contestedMessage(d.Contested[0]))
	case len(d.Unapproved) > 0:
		return no(v1alpha1.ReasonApprovalRequired, approvalMessage(resource, d.Unapproved[0]))
	case d.Waiting != "":
		return no(v1alpha1.ReasonProgressing, d.Waiting)
	case len(d.Apply) > 0:
		return no(v1alpha1.ReasonProgressing, "still to do: "+d.Apply[0].Description)
	}
	return condition(v1alpha1.ConditionProgrammed, metav1.ConditionTrue, v1alpha1.ReasonProgrammed, "everything that Waybill manages is in place")
}

func deletionMessage(resource *v1alpha1.DeliveryPolicy, o *Outcome) string {
	obstacle := cmp.Or(o.Unreadable, o.Failure, o.Decision.Blocked)
	const retain = "; to leave the broker as it is, set deletionPolicy to Retain"
	switch {
	case resource.Spec.DeletionPolicy != v1alpha1.DeletionDelete:
		cause := cmp.Or(valueOf(obstacle).Message, o.Decision.Waiting, "it is being removed")
		return "the policy stays until its replication throttle is gone: " + cause + "; to leave the throttle, remove the finalizer " + v1alpha1.FinalizerThrottle
	case obstacle != nil:
		return "the broker's objects cannot be deleted: " + obstacle.Message + retain
	case o.Decision.Waiting != "":
		return "the broker's objects are being deleted: " + o.Decision.Waiting + retain
	}
	return "the broker's objects are being deleted" + retain
}

// listChanges shows the writes that were not made.
func listChanges(s *v1alpha1.DeliveryPolicyStatus, resource *v1alpha1.DeliveryPolicy, o *Outcome) {
	d := o.Decision
	s.Contested = nil
	var warnings []string
	for _, change := range d.Unapproved {
		s.PendingChanges = append(s.PendingChanges, "Needs approval: "+change.Description)
		warnings = append(warnings, approvalWarning+approvalMessage(resource, change))
	}
	for _, change := range d.Contested {
		s.Contested = append(s.Contested, SettingOf(change))
		s.PendingChanges = append(s.PendingChanges, "Contested: "+change.Description)
		warnings = append(warnings, sentence("Contested: "+contestedMessage(change)))
	}
	who := "Full would: "
	if o.Policy.Management == topology.Full {
		who = "Left to the source's owner: "
	}
	for _, change := range d.Unmanaged {
		line := who + change.Description
		if change.Risk != "" {
			line += " (after approval)"
		}
		s.PendingChanges = append(s.PendingChanges, line)
	}
	if o.Policy.Management == topology.Observe && d.Blocked != nil {
		warnings = append(warnings, sentence("Observe: "+d.Blocked.Message))
	}
	s.PendingChanges, s.Warnings = bounded(s.PendingChanges, maxPendingChanges), append(warnings, s.Warnings...)
}

func contestedMessage(change topology.Change) string {
	return fmt.Sprintf("another writer keeps undoing %s, so Waybill has stopped repairing it: "+
		"if that writer owns it, set management to RetryOnly; if not, stop it, then restore the setting or edit this policy", SettingOf(change))
}

// promise is the summary of a route on which nothing is wrong.
func promise(spec *v1alpha1.DeliveryPolicySpec, p *topology.Policy) string {
	switch {
	case !hasConsumer(p):
		return "The topic keeps what it has confirmed"
	case p.Guarantee == delivery.AtMostOnce:
		return "At most once, so a message can be lost: " + spec.Rationale
	case p.Guarantee == delivery.AtLeastOnce:
		return "At least once: a message is handled or dead-lettered, and can repeat"
	}
	text := "Exactly once inside the declared " + string(p.Boundary)
	var outside []string
	for _, effect := range valueOf(spec.Boundary).SideEffects {
		outside = append(outside, effect.Name)
	}
	if len(outside) > 0 {
		text += "; outside it: " + strings.Join(outside, ", ")
	}
	return text
}

func describe(f Finding) string {
	text := string(f.Hop) + ": " + f.Summary
	if f.Remedy != "" {
		text += "; " + f.Remedy
	}
	return text
}

// sentence adds a full stop, except to a command, which people copy.
func sentence(text string) string {
	text = Clip(text, maxMessage)
	if strings.HasSuffix(text, ".") || strings.HasSuffix(text, ";") || strings.Contains(text, "run: kubectl ") {
		return text
	}
	return text + "."
}
