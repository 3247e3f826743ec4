package policy

import (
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
	maxListedID     = 320
	maxListedReason = 64
	// freshFilter leaves a person time to answer the plugin's question.
	freshFilter = 5 * time.Minute
)

// ReplaySelection is what a replay that has started may touch.
func ReplaySelection(resource *v1alpha1.DeadLetterReplay) delivery.Selection {
	spec := &resource.Spec
	// Status keeps whole seconds, so the start is some time within the second that it names.
	before := resource.Status.StartTime.Add(time.Second)
	if spec.Filter.Before.Time.Before(before) {
		before = spec.Filter.Before.Time
	}
	return delivery.Selection{
		Before: before.UTC(), After: valueOf(spec.Filter.After).UTC(), IDs: spec.Filter.MessageIDs,
		Max: spec.MaxMessages, PerSecond: int(spec.RatePerSecond),
	}
}

// MarkerHorizon is the time before which a message's duplicate marker may be gone, for a replay that
// must respect that. Otherwise it is zero.
func MarkerHorizon(resource *v1alpha1.DeadLetterReplay, target *v1alpha1.DeliveryPolicy, p *topology.Policy, now time.Time) time.Time {
	if resource.Spec.Action != string(delivery.Replay) || resource.Spec.PastMarkerRetention ||
		!keepsMarkers(&target.Spec, p) || p.Deduplication.Retention == delivery.Forever {
		return time.Time{}
	}
	return now.Add(-p.Deduplication.Retention)
}

// SparesUndated reports whether a replay that has started must leave alone the letters whose time of
// failure is unknown: it would destroy them, and they may have come after its filter's time.
func SparesUndated(resource *v1alpha1.DeadLetterReplay) bool {
	filter := &resource.Spec.Filter
	return resource.Spec.Action == string(delivery.Discard) && len(filter.MessageIDs) == 0 && !filter.Before.After(resource.Status.StartTime.Time)
}

// SparesInexact is [SparesUndated] for letters that are known only not to have failed before their time.
// Those are all that a plain RabbitMQ client leaves, so a filter that was written for this very run takes them.
func SparesInexact(resource *v1alpha1.DeadLetterReplay) bool {
	return SparesUndated(resource) && resource.Status.StartTime.Sub(resource.Spec.Filter.Before.Time) > freshFilter
}

// ReplayObstacle says why a replay cannot run on a policy, and whether that is final. It is "" if it can.
func ReplayObstacle(action delivery.Action, target *v1alpha1.DeliveryPolicy, p *topology.Policy) (obstacle string, final bool) {
	switch deadLetter := boundaryOf(target, DeadLetter); {
	case p.Guarantee == delivery.AtMostOnce || !hasConsumer(p):
		return "DeliveryPolicy " + target.Name + " keeps no dead letters", true
	case p.Management == topology.Observe && action != delivery.Preview:
		return "DeliveryPolicy " + target.Name + " has management Observe, which never writes to the broker: use RetryOnly or Full", true
	case target.Status.AppliedGeneration == 0:
		return "DeliveryPolicy " + target.Name + " is not yet Programmed", false
	case p.RabbitMQ != nil && !safeToRead(target, deadLetter):
		// Under a delivery limit, to look at a letter and put it back can delete it.
		return fmt.Sprintf("the dead-letter queue is not safe to read while its audit says %s (%s): mend that first", deadLetter.State, deadLetter.Summary), false
	}
	return "", false
}

// safeToRead reports whether the audit has read a RabbitMQ dead-letter queue and found that it keeps its letters.
func safeToRead(target *v1alpha1.DeliveryPolicy, deadLetter v1alpha1.Boundary) bool {
	if deadLetter.Reason == ReasonRejectsUnconfirmed {
		// The fault of a classic source queue, which shows only if the dead-letter queue has none. That
		// queue is not audited while rejects go elsewhere.
		return boundaryOf(target, Retry).Reason != ReasonRejectsDiverted
	}
	return deadLetter.State == Verified || deadLetter.State == AtRisk
}

// ReplayUnread is a warning if nothing is known to read the policy's replay topic, and otherwise "".
func ReplayUnread(target *v1alpha1.DeliveryPolicy, p *topology.Policy) string {
	if p.Kafka == nil {
		return ""
	}
	// Both hops tell who the members are, but each shows only its worst finding.
	for _, hop := range []Hop{Retry, Delivery} {
		switch boundaryOf(target, hop).Reason {
		case ReasonWaybillMembers, ReasonOtherLadder:
			return ""
		case ReasonGroupEmpty:
			return fmt.Sprintf("Nobody reads topic %s now: group %s has no consumer. The messages wait there for one.", p.Kafka.ReplayTopic, p.Kafka.Group)
		}
	}
	if target.Spec.Dispatch != nil {
		return fmt.Sprintf("The last audit did not see the dispatcher read topic %s. The messages wait there until it does.", p.Kafka.ReplayTopic)
	}
	return fmt.Sprintf("Nobody is known to read topic %s: a consumer on its own Kafka client must subscribe to it (WAYBILL_KAFKA_REPLAY_TOPIC). The messages wait there.", p.Kafka.ReplayTopic)
}

func boundaryOf(resource *v1alpha1.DeliveryPolicy, hop Hop) v1alpha1.Boundary {
	boundaries := resource.Status.Boundaries
	if i := slices.IndexFunc(boundaries, func(b v1alpha1.Boundary) bool { return b.Name == string(hop) }); i >= 0 {
		return boundaries[i]
	}
	return v1alpha1.Boundary{State: Unknown, Summary: "not read"}
}

// RecordTally puts progress in a replay's status.
func RecordTally(status *v1alpha1.DeadLetterReplayStatus, tally delivery.Tally) {
	status.Total, status.Examined, status.Handled, status.Letters = tally.Total, tally.Examined, tally.Handled, nil
	for _, letter := range tally.Letters[:min(len(tally.Letters), delivery.MaxListed)] {
		// A producer wrote these, so they can be anything.
		listed := v1alpha1.ListedLetter{ID: printable(letter.ID, maxListedID), Reason: printable(letter.Reason, maxListedReason), Attempts: int32(letter.Attempts)}
		if year := letter.FailedAt.Year(); 1970 < year && year < 9999 {
			listed.FailedAt = new(metav1.NewTime(letter.FailedAt).Rfc3339Copy())
		}
		status.Letters = append(status.Letters, listed)
	}
}

func printable(text string, limit int) string {
	return Clip(strings.Map(func(r rune) rune {
		if r < ' ' || 0x7f <= r && r < 0xa0 {
			return '?'
		}
		return r
	}, text), limit)
}

// SetReplayPhase moves a replay on. detail is added to what it has done so far.
func SetReplayPhase(resource *v1alpha1.DeadLetterReplay, phase v1alpha1.ReplayPhase, detail string, now time.Time) {
	s, at := &resource.Status, new(metav1.NewTime(now).Rfc3339Copy())
	if s.Phase = phase; phase == v1alpha1.ReplayRunning && s.StartTime == nil {
		s.StartTime = at
	}
	var parts []string
	if s.StartTime != nil {
		parts = append(parts, replayDone(resource))
	}
	if detail != "" {
		parts = append(parts, detail)
	}
	s.Summary = sentence(strings.Join(parts, "; "))
	if phase.Final() {
		s.CompletionTime, s.Reserved = at, 0
		meta.SetStatusCondition(&s.Conditions, metav1.Condition{
			Type: string(phase), Status: metav1.ConditionTrue, Reason: string(phase), Message: s.Summary,
			ObservedGeneration: resource.Generation, LastTransitionTime: *at,
		})
	}
}

func replayDone(resource *v1alpha1.DeadLetterReplay) string {
	what := "dead letters"
	if resource.Spec.TargetRef.Kind == v1alpha1.KindOutboxRelay {
		what = "parked rows"
	}
	verb := map[delivery.Action]string{delivery.Preview: "Matched", delivery.Replay: "Replayed", delivery.Discard: "Discarded"}
	return fmt.Sprintf("%s %d of %d %s", verb[delivery.Action(resource.Spec.Action)], resource.Status.Handled, resource.Status.Total, what)
}
