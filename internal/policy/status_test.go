package policy

import (
	"flag"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/topology"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

// Properties run on the same cases every time, unless -rapid.seed asks for others.
func init() { _ = flag.Set("rapid.seed", "1") }

var brokerHops = []Hop{Storage, Delivery, Retry, DeadLetter}

// audits takes one policy through a series of outcomes, a minute apart.
type audits struct {
	resource *v1alpha1.DeliveryPolicy
	policy   *topology.Policy
	status   v1alpha1.DeliveryPolicyStatus
	now      time.Time
}

func newAudits(t testing.TB, spec string) *audits {
	resource, p, err := resolveYAML(t, "team", kafkaAt, `kafka: {topic: t, consumerGroup: g}, `+spec)
	require.NoError(t, err)
	return &audits{resource: resource, policy: p, now: time.Date(2027, 1, 2, 0, 0, 0, 0, time.UTC)}
}

// next adds a healthy finding for each hop to those of the outcome.
func (a *audits) next(o Outcome) v1alpha1.DeliveryPolicyStatus {
	o.Policy, o.LastRead, o.Now = a.policy, a.now, a.now.Add(time.Minute)
	o.Findings = []Finding{{Hop: Publish, State: Verified, Reason: "Fine", Summary: "fine"}}
	if o.Unreadable == nil {
		for _, hop := range brokerHops {
			o.Report.Findings = append(o.Report.Findings, Finding{Hop: hop, State: Verified, Reason: "Fine", Summary: "fine"})
		}
	}
	a.now, a.status = o.Now, Status(a.resource, a.status, &o)
	return a.status
}

func (a *audits) acknowledge(ids ...string) {
	a.resource.Annotations = map[string]string{v1alpha1.AnnotationAcknowledge: strings.Join(ids, ", ")}
}

func seeing(findings ...Finding) Outcome { return Outcome{Report: Report{Findings: findings}} }

var (
	expiring = Finding{Hop: DeadLetter, State: Broken, Reason: "Expiring", Summary: "letters expire", Loss: true}
	outage   = Outcome{Unreadable: &topology.Problem{Reason: topology.ReasonUnreachable, Message: "no answer"}}
)

func TestTheVerdictIsThatOfTheWorstFinding(t *testing.T) {
	a := newAudits(t, "")
	rapid.Check(t, func(t *rapid.T) {
		findings := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) Finding {
			return Finding{
				Hop: rapid.SampledFrom(brokerHops).Draw(t, "hop"), State: rapid.SampledFrom(severities).Draw(t, "state"),
				Reason: "Seen", Summary: "seen", Remedy: rapid.SampledFrom([]string{"", "do this", "do that"}).Draw(t, "remedy"),
			}
		}), 0, 5).Draw(t, "findings")
		has := func(state v1alpha1.State) bool {
			return slices.ContainsFunc(findings, func(f Finding) bool { return f.State == state })
		}
		met, effective := metav1.ConditionTrue, "AtLeastOnce"
		if has(Broken) {
			met, effective = metav1.ConditionFalse, "None"
		} else if has(Unknown) {
			met, effective = metav1.ConditionUnknown, "Unknown"
		}
		status := a.next(seeing(slices.Clone(findings)...))
		assert.Equal(t, met, meta.FindStatusCondition(status.Conditions, v1alpha1.ConditionGuaranteeMet).Status)
		assert.Equal(t, met, meta.FindStatusCondition(status.Conditions, v1alpha1.ConditionReady).Status)
		assert.Equal(t, effective, status.Guarantee.Effective)
		assert.NotEqual(t, Verified, status.Guarantee.State, "the consumer's code is only ever declared")
		for _, f := range findings {
			assert.Contains(t, strings.Join(status.Warnings, "\n"), f.Remedy)
		}

		again := a.next(seeing(findings...))
		again.LastAuditTime = status.LastAuditTime
		assert.Equal(t, status, again, "the same reading gives the same status")
	})
}

func TestAHopThatWasNotReadIsNeverVerified(t *testing.T) {
	a := newAudits(t, "")
	status := Status(a.resource, a.status, &Outcome{Policy: a.policy})
	assert.Equal(t, Unknown, status.Guarantee.State)

	read := a.next(Outcome{}).LastAuditTime
	status = a.next(outage)
	for _, b := range status.Boundaries[1:5] {
		assert.Equal(t, Unknown, b.State, b.Name)
	}
	assert.Equal(t, read, status.LastAuditTime)
}

func TestMarkersMustOutlastEveryCopy(t *testing.T) {
	const exactly = `guarantee: ExactlyOnce, boundary: {type: PostgresTransaction`
	for name, c := range map[string]struct {
		spec      string
		retention time.Duration
		warning   string
	}{
		"the default outlasts a week": {exactly + `}`, 7 * delivery.Day, ""},
		"a longer topic":              {exactly + `}`, 60 * delivery.Day, "to 60d, or lower kafka.retention to 30d"},
		"a topic with no expiry":      {exactly + `}`, topology.Forever, "to Forever"},
		"markers with no expiry":      {exactly + `, deduplication: {retention: Forever}}`, topology.Forever, ""},
		"retries alone":               {exactly + `, deduplication: {retention: 10m}}`, 0, "retention to 905s."},
		"a business key":              {exactly + `, deduplication: {strategy: BusinessKey}}`, topology.Forever, ""},
		"a cache":                     {`boundary: {deduplication: {strategy: TTLCache, retention: 1h}}`, delivery.Day, "to 1d"},
		"no deduplication":            {``, topology.Forever, ""},
	} {
		t.Run(name, func(t *testing.T) {
			status := newAudits(t, c.spec).next(Outcome{Report: Report{SourceRetention: c.retention}})
			if c.warning == "" {
				assert.Empty(t, status.Warnings)
				assert.Equal(t, Declared, status.Guarantee.State)
				return
			}
			require.Len(t, status.Warnings, 1)
			assert.Contains(t, status.Warnings[0], c.warning)
			assert.Equal(t, AtRisk, status.Guarantee.State)
		})
	}
}

func TestWhatLiesOutsideTheBoundaryIsListed(t *testing.T) {
	const boundary = `guarantee: ExactlyOnce, boundary: {type: KafkaTransaction, sideEffects: [{name: charge, protection: IdempotencyKey, recovery: ask}`
	status := newAudits(t, boundary+`]}`).next(Outcome{})
	assert.Equal(t, "Exactly once inside the declared KafkaTransaction; outside it: charge.", status.Summary)
	assert.Equal(t, "ask", status.Boundaries[6].Terms.Recovery)

	status = newAudits(t, boundary+`, {name: mail, protection: None}]}`).next(Outcome{})
	assert.Equal(t, "mail        AtRisk    outside the boundary: a redelivery repeats it", status.Route[7])
}

func TestDeadLettersAreCountedRoughlyAndAged(t *testing.T) {
	a := newAudits(t, `boundary: {type: PostgresTransaction}`)
	status := a.next(Outcome{Report: Report{DeadLetters: new(int64(1234)), OldestDeadLetter: a.now.Add(-40 * delivery.Day)}})
	assert.Equal(t, []string{"DeadLetter: 1000+ parked, the oldest for 40d, which is longer than markers are kept; mend the cause, then replay or discard."}, status.Warnings)
}

func TestAnIncidentSpansItsFaultAndAnyOutage(t *testing.T) {
	a := newAudits(t, "")
	a.next(Outcome{})
	lastGood := a.now
	opened := a.next(seeing(expiring)).Incidents
	require.Len(t, opened, 1)
	assert.Equal(t, lastGood, opened[0].From.Time.UTC())

	a.acknowledge(opened[0].ID)
	assert.Equal(t, opened, a.next(seeing(expiring)).Incidents, "a fault that lasts cannot be acknowledged away")
	assert.Equal(t, opened, a.next(outage).Incidents)
	assert.Equal(t, opened, a.next(seeing(Finding{Hop: DeadLetter, State: Unknown, Reason: "Unread"})).Incidents)
	assert.Empty(t, a.next(Outcome{}).Incidents)

	a.next(seeing(expiring))
	closed := a.next(Outcome{}).Incidents
	require.Len(t, closed, 1, "the old acknowledgement does not cover a new incident")
	assert.Equal(t, a.now, closed[0].Until.Time.UTC())
}

func drifted(topics ...string) (o Outcome) {
	for _, topic := range topics {
		o.Drift = append(o.Drift, topology.Change{Object: topology.Object{Kind: topology.Topic, Name: topic}, Exposure: "it was deleted"})
	}
	o.Decision.Apply = o.Drift
	return o
}

func TestDriftIsOneIncidentHoweverLongItsRepairTakes(t *testing.T) {
	a := newAudits(t, "")
	a.next(Outcome{})
	lastGood := a.now
	first := drifted("t", "u")
	first.Report.Findings = []Finding{expiring}
	a.next(first)
	a.next(drifted("u"))
	a.next(outage)
	assert.Nil(t, a.status.Incidents[0].Until)
	list := a.next(Outcome{}).Incidents
	require.Len(t, list, 1)
	assert.Equal(t, "topic t: it was deleted; topic u: it was deleted", list[0].Cause)
	assert.Equal(t, []time.Time{lastGood, a.now}, []time.Time{list[0].From.UTC(), list[0].Until.UTC()})
}

func TestALossThatOneReadingShowsIsKeptBesideOtherDrift(t *testing.T) {
	a := newAudits(t, "")
	a.next(Outcome{})
	o := drifted("u")
	o.Report.Findings = []Finding{{Hop: Storage, State: Broken, Reason: "Replaced", Summary: "made again", Loss: true, Fleeting: true}}
	a.next(o)
	list := a.next(Outcome{}).Incidents
	require.Len(t, list, 2)
	assert.Equal(t, "Storage: made again", list[1].Cause)
	assert.NotNil(t, list[1].Until)
}

func TestAPolicyThatWasNeverInPlaceHasNoIncident(t *testing.T) {
	o := seeing(expiring)
	o.Decision.Blocked = &topology.Problem{Reason: topology.ReasonClusterTooSmall, Message: "too small"}
	status := newAudits(t, "").next(o)
	assert.Empty(t, status.Incidents)
	assert.Equal(t, "Not programmed: too small.", status.Summary)
}

func TestManyIncidentsStayFewAndCoverEveryWindow(t *testing.T) {
	a := newAudits(t, "")
	a.next(Outcome{})
	first := a.now
	for range 3 * maxIncidents {
		a.next(drifted("t"))
		a.next(Outcome{})
	}
	list := a.status.Incidents
	require.Len(t, list, maxIncidents)
	until := metav1.NewTime(first)
	for _, incident := range list {
		assert.True(t, incident.From.Equal(&until), "a gap before %v", incident)
		until = *incident.Until
	}
	assert.Equal(t, a.now, until.UTC())

	a.acknowledge(incidentIDs(list[1:]))
	assert.Equal(t, list[:1], a.next(Outcome{}).Incidents)
}

func TestRoundKeepsTheLeadingDigit(t *testing.T) {
	for count, text := range map[int64]string{0: "0", 9: "9", 10: "10+", 99: "90+", 100: "100+", 1<<63 - 1: "9000000000000000000+"} {
		assert.Equal(t, text, Round(count))
	}
}

func TestAWarningThatEndsInSQLGetsNoFullStop(t *testing.T) {
	assert.Equal(t, "run: SELECT 1;", sentence("run: SELECT 1;"))
	assert.Equal(t, "mend it.", sentence("mend it"))
}
