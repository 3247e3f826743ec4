package policy

import (
	"fmt"
	"time"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/topology"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

// Reasons of the findings that do not depend on the broker.
const (
	ReasonNotRead          = "NotRead"
	ReasonAtMostOnce       = "AtMostOnce"
	ReasonDuplicatesArrive = "DuplicatesPossible"
	ReasonBoundaryDeclared = "BoundaryDeclared"
	ReasonMarkersExpire    = "MarkersExpireEarly"
	ReasonOutsideBoundary  = "OutsideBoundary"
	ReasonUnprotected      = "Unprotected"
)

func hasConsumer(p *topology.Policy) bool { return p.Kafka == nil || p.Kafka.Group != "" }

// effectFindings judge what is declared of the consumer's code.
func effectFindings(spec *v1alpha1.DeliveryPolicySpec, p *topology.Policy, report Report) []Finding {
	declared := Finding{Hop: Effect, State: Declared, Reason: ReasonBoundaryDeclared}
	switch {
	case p.Guarantee == delivery.AtMostOnce:
		declared.Reason, declared.Summary = ReasonAtMostOnce, "a message may have no effect"
	case p.Boundary == delivery.KafkaTransaction:
		declared.Summary = "output and offset share one Kafka transaction"
	case p.Boundary == delivery.IdempotencyKey:
		declared.Summary = "the receiver knows a repeat by its idempotency key"
	case p.Boundary == "" && valueOf(spec.Boundary).Deduplication == nil:
		declared.Reason, declared.Summary = ReasonDuplicatesArrive, "the handler must tolerate duplicates"
	case p.Boundary == delivery.PostgresTransaction && p.Deduplication.Strategy == delivery.ProcessedMessages:
		declared.Summary = "marker and effect share one transaction"
	default:
		declared.Summary = strategySummaries[p.Deduplication.Strategy]
	}
	findings := []Finding{declared}
	if !keepsMarkers(spec, p) {
		return findings
	}
	window, why := copyWindow(p, report)
	if kept := p.Deduplication.Retention; kept < window {
		finding := Finding{
			Hop: Effect, State: AtRisk, Reason: ReasonMarkersExpire,
			Summary: fmt.Sprintf("markers are kept for %s, but %s", delivery.FormatDuration(kept), why),
			Remedy:  "raise boundary.deduplication.retention to " + delivery.FormatDuration(window),
		}
		if window == report.SourceRetention {
			finding.Remedy += ", or lower kafka.retention to " + delivery.FormatDuration(kept)
		}
		findings = append(findings, finding)
	}
	return findings
}

var strategySummaries = map[delivery.Strategy]string{
	delivery.ProcessedMessages: "the handler knows a repeat by its marker",
	delivery.BusinessKey:       "a unique business key refuses a repeat",
	delivery.VersionCheck:      "a version check refuses a repeat",
	delivery.TTLCache:          "a cache stops most repeats, and can forget",
	delivery.Idempotent:        "the handler is idempotent",
}

// keepsMarkers reports whether repeats are known by something that expires.
func keepsMarkers(spec *v1alpha1.DeliveryPolicySpec, p *topology.Policy) bool {
	strategy := p.Deduplication.Strategy
	return p.Guarantee != delivery.AtMostOnce &&
		(strategy == delivery.ProcessedMessages || strategy == delivery.TTLCache) &&
		(p.Boundary == delivery.PostgresTransaction || valueOf(spec.Boundary).Deduplication != nil)
}

// copyWindow is how long after a message was handled another copy can arrive by itself. Dead letters
// do not count: a replay leaves alone those that are older than the markers.
func copyWindow(p *topology.Policy, report Report) (window time.Duration, why string) {
	window = time.Duration(p.Retry.MaxAttempts) * p.Timeout
	for _, delay := range p.Retry.Delays() {
		window += delay
	}
	switch retention := report.SourceRetention; {
	case retention == topology.Forever:
		return retention, "the topic can deliver a message again at any time"
	case retention > window:
		return retention, "the topic can deliver a message again for " + delivery.FormatDuration(retention)
	}
	return window, "a copy can be retried for " + delivery.FormatDuration(window)
}

// sideEffectFinding has the side effect's name in place of a hop.
func sideEffectFinding(effect v1alpha1.SideEffect, p *topology.Policy) Finding {
	finding := Finding{Hop: Hop(effect.Name), State: Declared, Reason: ReasonOutsideBoundary}
	switch {
	case effect.Protection == v1alpha1.ProtectionIdempotencyKey:
		finding.Summary = "outside the boundary, behind an idempotency key"
	case effect.Protection == v1alpha1.ProtectionLedger:
		finding.Summary = "outside the boundary, behind a ledger"
	case p.Guarantee == delivery.AtMostOnce:
		finding.Summary = "outside the boundary, and never retried"
	default:
		finding.State, finding.Reason = AtRisk, ReasonUnprotected
		finding.Summary = "outside the boundary: a redelivery repeats it"
		finding.Remedy = "protect it with an IdempotencyKey or a Ledger"
	}
	return finding
}

// deadLetterWarning is empty while nothing is parked.
func deadLetterWarning(spec *v1alpha1.DeliveryPolicySpec, p *topology.Policy, report Report, now time.Time) string {
	count := valueOf(report.DeadLetters)
	if count == 0 {
		return ""
	}
	warning := fmt.Sprintf("%s: %s parked", DeadLetter, Round(count))
	if !report.OldestDeadLetter.IsZero() {
		age := now.Sub(report.OldestDeadLetter)
		warning += ", the oldest for " + RoundAge(age)
		if keepsMarkers(spec, p) && age > p.Deduplication.Retention {
			warning += ", which is longer than markers are kept"
		}
	}
	return warning + "; mend the cause, then replay or discard."
}
