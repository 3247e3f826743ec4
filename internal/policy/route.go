package policy

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/topology"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

var severities = []v1alpha1.State{Verified, Declared, AtRisk, Unknown, Broken}

// Worst is the finding in the worst state, and the first among equals. There must be one.
func Worst(findings []Finding) Finding {
	return slices.MaxFunc(findings, func(a, b Finding) int {
		return cmp.Compare(slices.Index(severities, a.State), slices.Index(severities, b.State))
	})
}

// route is a policy's findings, hop by hop in the order in which a message meets them.
type route [][]Finding

func newRoute(spec *v1alpha1.DeliveryPolicySpec, o *Outcome) route {
	p := o.Policy
	hops, findings := []Hop{Publish, Storage}, slices.Concat(o.Report.Findings, o.Findings)
	if hasConsumer(p) {
		hops = append(hops, Delivery, Retry, DeadLetter, Effect)
		findings = append(findings, effectFindings(spec, p, o.Report)...)
	}
	for _, effect := range valueOf(spec.Boundary).SideEffects {
		hops, findings = append(hops, Hop(effect.Name)), append(findings, sideEffectFinding(effect, p))
	}
	r := make(route, len(hops))
	for i, hop := range hops {
		for _, finding := range findings {
			if finding.Hop == hop {
				r[i] = append(r[i], finding)
			}
		}
		// Only a reading of the broker can speak for the hops inside it.
		insideBroker := hop == Storage || hop == Delivery || hop == Retry || hop == DeadLetter
		if len(r[i]) == 0 || insideBroker && o.Unreadable != nil {
			r[i] = append(r[i], uncovered(hop, o))
		}
	}
	return r
}

func uncovered(hop Hop, o *Outcome) Finding {
	switch {
	case o.Policy.Guarantee == delivery.AtMostOnce && (hop == Retry || hop == DeadLetter):
		return Finding{Hop: hop, State: Declared, Reason: ReasonAtMostOnce, Summary: "none: a failed message is dropped"}
	case o.Unreadable != nil:
		return Finding{Hop: hop, State: Unknown, Reason: o.Unreadable.Reason, Summary: "the broker could not be read"}
	}
	return Finding{Hop: hop, State: Unknown, Reason: ReasonNotRead, Summary: "not read"}
}

// verdicts has the worst finding of each hop.
func (r route) verdicts() []Finding {
	verdicts := make([]Finding, len(r))
	for i, findings := range r {
		verdicts[i] = Worst(findings)
	}
	return verdicts
}

func (r route) boundaries(spec *v1alpha1.DeliveryPolicySpec, p *topology.Policy) []v1alpha1.Boundary {
	boundaries := make([]v1alpha1.Boundary, len(r))
	for i, f := range r.verdicts() {
		boundaries[i] = v1alpha1.Boundary{Name: string(f.Hop), Reason: f.Reason, State: f.State, Summary: f.Summary, Terms: terms(f.Hop, spec, p)}
	}
	return boundaries
}

// RouteLines sets boundaries out in columns.
func RouteLines(boundaries []v1alpha1.Boundary) []string {
	width := 0
	for _, b := range boundaries {
		width = max(width, len(b.Name))
	}
	lines := make([]string, len(boundaries))
	for i, b := range boundaries {
		lines[i] = fmt.Sprintf("%-*s  %-8s  %s", width, b.Name, b.State, b.Summary)
	}
	return lines
}

// warnings has each remedy once, those for the worst states first. A finding that its hop's line
// does not show brings its summary along.
func (r route) warnings() []string {
	var warnings []string
	for _, state := range slices.Backward(severities) {
		for _, findings := range r {
			shown := Worst(findings)
			for _, f := range findings {
				if f.State != state || f.Remedy == "" {
					continue
				}
				line := fmt.Sprintf("%s: %s.", f.Hop, f.Remedy)
				if f.Summary != shown.Summary && f.Summary != "" {
					line = fmt.Sprintf("%s: %s; %s.", f.Hop, f.Summary, f.Remedy)
				}
				if !slices.Contains(warnings, line) {
					warnings = append(warnings, line)
				}
			}
		}
	}
	return warnings
}
