package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/waybill-operator/waybill/api/v1alpha1"
)

const (
	// stateStale takes the place of a state that is too old to be believed.
	stateStale v1alpha1.State = "Stale"
	// staleAfter is the ten minutes within which the manager renews a status, and a margin for a
	// slow reading or a change of leader.
	staleAfter = 12 * time.Minute
)

// worstFirst is the order of a report.
var worstFirst = []v1alpha1.State{v1alpha1.StateBroken, v1alpha1.StateUnknown, stateStale, v1alpha1.StateAtRisk, v1alpha1.StateDeclared, v1alpha1.StateVerified}

// audit is the verdict on a set of resources.
type audit struct {
	Version   int       `json:"version"`
	Time      time.Time `json:"time"`
	Server    string    `json:"server"`
	Namespace string    `json:"namespace,omitempty"`
	Strict    bool      `json:"strict"`
	Passed    bool      `json:"passed"`
	// Counts has how many resources are in each state.
	Counts    map[v1alpha1.State]int `json:"counts"`
	Errors    []string               `json:"errors,omitempty"`
	Resources []verdict              `json:"resources"`
}

// verdict is the audit of one policy or relay.
type verdict struct {
	Kind      string         `json:"kind"`
	Namespace string         `json:"namespace"`
	Name      string         `json:"name"`
	State     v1alpha1.State `json:"state"`
	// Stale says why the status cannot be taken for the present.
	Stale          string                    `json:"stale,omitempty"`
	Summary        string                    `json:"summary"`
	Declared       v1alpha1.Guarantee        `json:"declaredGuarantee,omitempty"`
	Guarantee      *v1alpha1.GuaranteeStatus `json:"guarantee,omitempty"`
	Outbox         v1alpha1.OutboxStatus     `json:"outbox,omitzero"`
	LastAuditTime  *metav1.Time              `json:"lastAuditTime,omitempty"`
	Hops           []v1alpha1.Boundary       `json:"hops,omitempty"`
	Incidents      []v1alpha1.Incident       `json:"incidents,omitempty"`
	PendingChanges []string                  `json:"pendingChanges,omitempty"`
	Warnings       []string                  `json:"warnings,omitempty"`
}

func auditOf(s *snapshot, strict bool) *audit {
	a := &audit{Version: formatVersion, Time: s.time, Server: s.server, Namespace: s.namespace, Strict: strict, Counts: map[v1alpha1.State]int{}}
	for i := range s.policies {
		if p := &s.policies[i]; s.wanted.covers(policyKind, p.Name) {
			a.Resources = append(a.Resources, policyVerdict(p, s.time))
		}
	}
	for i := range s.relays {
		if r := &s.relays[i]; s.wanted.covers(relayKind, r.Name) {
			a.Resources = append(a.Resources, relayVerdict(r, s.time))
		}
	}
	slices.SortStableFunc(a.Resources, func(a, b verdict) int {
		return cmp.Or(slices.Index(worstFirst, a.State)-slices.Index(worstFirst, b.State), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	if a.Passed = s.unread == nil; !a.Passed {
		a.Errors = strings.Split(s.unread.Error(), "\n")
	}
	for _, v := range a.Resources {
		a.Counts[v.State]++
		holds := v.State == v1alpha1.StateVerified || v.State == v1alpha1.StateDeclared || v.State == v1alpha1.StateAtRisk && !strict
		a.Passed = a.Passed && holds
	}
	return a
}

func policyVerdict(p *v1alpha1.DeliveryPolicy, now time.Time) verdict {
	s := &p.Status
	v := verdict{
		Kind: policyKind.name, Namespace: p.Namespace, Name: p.Name, State: s.Guarantee.State, Summary: s.Summary, Declared: p.Spec.Guarantee,
		LastAuditTime: s.LastAuditTime, Hops: s.Boundaries, Incidents: s.Incidents, PendingChanges: s.PendingChanges, Warnings: s.Warnings,
	}
	if s.Guarantee.State != "" {
		v.Guarantee = &s.Guarantee
	}
	v.date(p.Generation, s.ObservedGeneration, now)
	return v
}

func relayVerdict(r *v1alpha1.OutboxRelay, now time.Time) verdict {
	s := &r.Status
	v := verdict{Kind: relayKind.name, Namespace: r.Namespace, Name: r.Name, State: s.Publish.State, Outbox: s.Outbox, LastAuditTime: s.LastAuditTime, Warnings: s.Warnings}
	if ready := meta.FindStatusCondition(s.Conditions, v1alpha1.ConditionReady); ready != nil {
		v.Summary = ready.Message
	}
	if s.Publish.State != "" {
		v.Hops = []v1alpha1.Boundary{s.Publish}
	}
	v.date(r.Generation, s.ObservedGeneration, now)
	return v
}

// date marks a verdict that is out of date. Broken and Unknown stay, as they are no better.
func (v *verdict) date(generation, observed int64, now time.Time) {
	switch {
	case v.State == "":
		v.State, v.Summary = v1alpha1.StateUnknown, "Not audited yet: if this lasts, check that the manager runs and watches this namespace."
	case observed < generation:
		v.Stale = fmt.Sprintf("the audit is of generation %d, and the spec is at %d", observed, generation)
	case v.LastAuditTime == nil && v.State != v1alpha1.StateUnknown:
		v.Stale = "the audit has no time"
	case v.LastAuditTime != nil && now.Sub(v.LastAuditTime.Time) > staleAfter:
		v.Stale = "the last reading was " + duration.HumanDuration(now.Sub(v.LastAuditTime.Time)) + " ago"
		if v.State != v1alpha1.StateUnknown {
			v.Stale += "; check that the manager runs"
		}
	}
	v.State = v.Shown(v.State)
}

// Shown is the state to show for the resource or one of its hops.
func (v verdict) Shown(state v1alpha1.State) v1alpha1.State {
	if v.Stale != "" && state != v1alpha1.StateBroken && state != v1alpha1.StateUnknown {
		return stateStale
	}
	return state
}

// hop is the state of the named hop, or Unknown.
func (v verdict) hop(name string) v1alpha1.State {
	if i := slices.IndexFunc(v.Hops, func(b v1alpha1.Boundary) bool { return b.Name == name }); i >= 0 {
		return v.Shown(v.Hops[i].State)
	}
	return v1alpha1.StateUnknown
}

// Facts is the line under a resource's name.
func (v verdict) Facts() string {
	var facts []string
	add := func(label, value string) {
		if value != "" {
			facts = append(facts, label+" "+value)
		}
	}
	add("declared", string(v.Declared))
	if g := v.Guarantee; g != nil {
		add("boundary", string(g.Boundary))
		if g.Effective != string(v.Declared) && v.Stale == "" {
			add("effective", g.Effective)
		}
	}
	add("backlog", v.Outbox.Backlog)
	add("oldest row", v.Outbox.OldestRowAge)
	add("parked", v.Outbox.Parked)
	add("retained WAL", v.Outbox.RetainedWAL)
	if v.LastAuditTime != nil {
		add("read at", stamp(v.LastAuditTime.Time))
	}
	return strings.Join(facts, ", ")
}

// Verdict is the first word of a report.
func (a *audit) Verdict() string {
	switch {
	case len(a.Errors) > 0:
		return "INCOMPLETE"
	case a.Passed:
		return "PASS"
	}
	return "FAIL"
}

// Tally counts the resources by state, the worst first.
func (a *audit) Tally() string {
	var counts []string
	for _, state := range worstFirst {
		if n := a.Counts[state]; n > 0 {
			counts = append(counts, fmt.Sprintf("%d %s", n, state))
		}
	}
	return strings.Join(counts, ", ")
}

func stamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }

func describeIncident(i v1alpha1.Incident) string {
	until := "now"
	if i.Until != nil {
		until = stamp(i.Until.Time)
	}
	return fmt.Sprintf("%s, from %s until %s: %s", i.ID, stamp(i.From.Time), until, i.Cause)
}
