package policy

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/relayspec"
	"github.com/waybill-operator/waybill/internal/topology"
)

const maxDestinations = 64

// PodReport is what one relay pod said of itself.
type PodReport struct {
	Pod string
	relayspec.Status
}

// RelayOutcome is what one pass saw and did for an OutboxRelay.
type RelayOutcome struct {
	Now time.Time
	// Refusal says why the spec may not be carried out, and Failure why its children are not in place.
	Refusal, Failure *topology.Problem
	// Revision is the config that the pods should be running.
	Revision string
	Reports  []PodReport
	// Silence says why a pod that should report does not.
	Silence string
	// Crashing describes a pod that keeps restarting, if there is one.
	Crashing string
}

// Speaker is the pod that speaks for the relay, or nil if none answered. A leader that was frozen
// can still think that it leads, so the highest epoch wins.
func (o *RelayOutcome) Speaker() *PodReport {
	if len(o.Reports) == 0 {
		return nil
	}
	rank := func(r PodReport) int {
		switch {
		case r.Role == relayspec.RoleActive:
			return 3
		case r.Role == relayspec.RoleSuspended, r.Role == relayspec.RoleConflicted:
			return 2
		case r.Problem != nil:
			return 1
		}
		return 0
	}
	return new(slices.MaxFunc(o.Reports, func(a, b PodReport) int {
		return cmp.Or(rank(a)-rank(b), cmp.Compare(a.Epoch, b.Epoch), cmp.Compare(b.Pod, a.Pod))
	}))
}

// RelayStatus is an OutboxRelay's status after an outcome.
func RelayStatus(resource *v1alpha1.OutboxRelay, o *RelayOutcome) v1alpha1.OutboxRelayStatus {
	previous, speaker := &resource.Status, o.Speaker()
	s := v1alpha1.OutboxRelayStatus{
		Conditions:         slices.Clone(previous.Conditions),
		Destinations:       previous.Destinations,
		LastAuditTime:      previous.LastAuditTime,
		ObservedGeneration: resource.Generation,
		Slot:               previous.Slot,
	}
	accepted := condition(v1alpha1.ConditionAccepted, metav1.ConditionTrue, v1alpha1.ReasonAccepted, "the connection admits this relay")
	refusal := o.Refusal
	if refusal == nil && speaker != nil && speaker.Role == relayspec.RoleConflicted && speaker.Problem != nil {
		refusal = &topology.Problem{Reason: v1alpha1.ReasonConflicted, Message: speaker.Problem.Error()}
	}

	var findings []Finding
	var inPlace metav1.Condition
	switch {
	case refusal != nil:
		accepted.Status, accepted.Reason, accepted.Message = metav1.ConditionFalse, refusal.Reason, refusal.Message
		inPlace = condition(v1alpha1.ConditionProgrammed, metav1.ConditionFalse, v1alpha1.ReasonNotAccepted, "the relay is not accepted")
		findings = []Finding{publishFinding(Unknown, v1alpha1.ReasonNotAccepted, "the relay is not accepted", refusal.Message)}
	case speaker == nil:
		why := cmp.Or(o.Failure, &topology.Problem{Reason: v1alpha1.ReasonNoPodAnswers, Message: o.Silence})
		inPlace = condition(v1alpha1.ConditionProgrammed, metav1.ConditionFalse, why.Reason, why.Message)
		findings = []Finding{publishFinding(Unknown, v1alpha1.ReasonNoPodAnswers, "no pod answers, so rows wait in the database", why.Message)}
	default:
		inPlace, findings = relayProgrammed(o, speaker), auditRelay(resource, &speaker.Status, o.Now)
		recordReport(&s, speaker, o.Now)
	}

	if o.Crashing != "" && refusal == nil {
		crash := publishFinding(AtRisk, ReasonPodCrashing, o.Crashing, "read its log with kubectl logs --previous")
		if Worst(findings).State == Unknown && (speaker == nil || speaker.Problem == nil) {
			// One steady reason, in place of those that a pod goes through each time it starts.
			crash.State, findings = Unknown, nil
			inPlace = condition(v1alpha1.ConditionProgrammed, metav1.ConditionFalse, crash.Reason, crash.Summary+": "+crash.Remedy)
		}
		findings = append(findings, crash)
	}
	worst := Worst(findings)
	s.Warnings = bounded(route{findings}.warnings(), maxWarnings)
	s.Publish = v1alpha1.Boundary{Name: string(Publish), Reason: worst.Reason, State: worst.State, Summary: Clip(worst.Summary, maxMessage), Terms: v1alpha1.Terms{
		AckPoint: "the broker's confirm", CommitPoint: "the producer's PostgreSQL commit", Owner: "the relay", Recovery: "send again with the same id",
	}}
	met := condition(v1alpha1.ConditionGuaranteeMet, metav1.ConditionTrue, string(worst.State), describe(worst))
	switch worst.State {
	case Broken:
		met.Status, met.Reason = metav1.ConditionFalse, worst.Reason
	case Unknown:
		met.Status, met.Reason = metav1.ConditionUnknown, worst.Reason
	}
	setConditions(&s.Conditions, resource.Generation, o.Now, [3]metav1.Condition{accepted, inPlace, met}, inPlace.Message)
	return s
}

func relayProgrammed(o *RelayOutcome, speaker *PodReport) metav1.Condition {
	is := func(status metav1.ConditionStatus, reason, message string) metav1.Condition {
		return condition(v1alpha1.ConditionProgrammed, status, reason, message)
	}
	switch {
	case o.Failure != nil:
		return is(metav1.ConditionFalse, o.Failure.Reason, o.Failure.Message)
	case speaker.Problem != nil:
		return is(metav1.ConditionFalse, speaker.Problem.Reason, speaker.Problem.Error())
	case speaker.RoutesRevision != o.Revision:
		return is(metav1.ConditionFalse, v1alpha1.ReasonProgressing, "pod "+speaker.Pod+" has yet to load its new config")
	case speaker.Role == relayspec.RoleSuspended:
		return is(metav1.ConditionTrue, v1alpha1.ReasonSuspended, "suspended: rows wait in "+speaker.Table)
	case speaker.Role != relayspec.RoleActive:
		return is(metav1.ConditionFalse, v1alpha1.ReasonProgressing, "no pod holds the lease yet")
	}
	return is(metav1.ConditionTrue, v1alpha1.ReasonProgrammed, "relaying "+speaker.Table)
}

func recordReport(s *v1alpha1.OutboxRelayStatus, speaker *PodReport, now time.Time) {
	if speaker.Role == relayspec.RoleActive {
		s.ActivePod = speaker.Pod
	}
	// A pod knows only what it has sent itself, so the list outlives it here.
	for _, topic := range speaker.Topics {
		if len(s.Destinations) < maxDestinations && !slices.Contains(s.Destinations, topic) {
			s.Destinations = slices.Sorted(slices.Values(append(slices.Clone(s.Destinations), topic)))
		}
	}
	facts := speaker.Facts
	if facts == nil || now.Sub(facts.ObservedAt) > maxFactsAge {
		return
	}
	s.LastAuditTime = new(metav1.NewTime(now).Rfc3339Copy())
	s.Outbox = v1alpha1.OutboxStatus{Backlog: Round(facts.Backlog.Rows), Parked: Round(facts.Parked.Rows)}
	if facts.Backlog.Rows > 0 {
		s.Outbox.OldestRowAge = roundRowAge(time.Duration(facts.Backlog.OldestAgeSeconds * float64(time.Second)))
	}
	if facts.Slot != nil {
		s.Slot, s.Outbox.RetainedWAL = facts.Slot.Name, roundBytes(facts.Slot.RetainedBytes)
	}
}

// roundRowAge is finer than RoundAge, as minutes matter in an outbox.
func roundRowAge(age time.Duration) string {
	switch {
	case age < time.Minute:
		return "under 1m"
	case age < time.Hour:
		return fmt.Sprintf("%dm", age/time.Minute)
	}
	return RoundAge(age)
}
