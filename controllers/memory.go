package controllers

import (
	"slices"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/policy"
	"github.com/waybill-operator/waybill/internal/topology"
)

const (
	// A setting that is undone for the third time within contestWindow has another owner.
	repairsBeforeContest = 2
	contestWindow        = time.Hour
	// brokerLag is how long a write may take to show before its absence counts as undoing it.
	brokerLag = 10 * time.Second
)

// memory is what the manager knows of a policy between passes. It starts from the stored status, and
// runs ahead of the cache and of a write that failed.
type memory struct {
	// mu guards what peers and metrics read. What it points to is replaced, never altered.
	mu     sync.Mutex
	status v1alpha1.DeliveryPolicyStatus
	counts counts
	audit  lastAudit

	// The rest belongs to whoever holds the policy in its queue.

	// saved is the status that Kubernetes has at savedVersion.
	saved        v1alpha1.DeliveryPolicyStatus
	savedVersion string
	// savedMetadata is that of savedVersion, where an edit has made it newer than the view's.
	savedMetadata *metav1.ObjectMeta
	firstRead     time.Time
	lastRead      time.Time
	retry         time.Duration
	// failing says that the last pass ended in a failed write, which status should go on showing.
	failing bool
	// settled is what the policy wanted when it was last in place, and nil if that was before a restart.
	settled *intent
	// unconfirmed are changes that were made, and that no reading has shown yet.
	unconfirmed []changeKey
	repairs     map[string][]time.Time
	// retired are the retry topics still to be drained, as a reading found them for generation retiredAt.
	retired   []string
	retiredAt int64
}

// counts are the exact figures of the last reading.
type counts struct {
	at                      time.Time
	depth, lag, deadLetters *int64
	oldestDeadLetter        time.Time
}

// lastAudit is where the status comes from. It is zero for a status from before a restart.
type lastAudit struct {
	// through is the last revision of the connection whose broker had answered when the audit began.
	through revision
	// routed says that the broker was read, and had the policy's queue and bindings.
	routed bool
}

// intent is what can change a policy's plan while its own spec stays the same.
type intent struct {
	topic          topology.TopicSettings
	durability     topology.Durability
	subscribesOnly bool
}

func intentOf(t *task) intent {
	return intent{t.sourceTopic(), t.policy.Durability, t.policy.SubscribesOnly}
}

type changeKey struct {
	object      topology.Object
	description string
}

func keyOf(change topology.Change) changeKey { return changeKey{change.Object, change.Description} }

func newMemory(resource *v1alpha1.DeliveryPolicy) *memory {
	m := &memory{status: resource.Status, saved: resource.Status, savedVersion: resource.ResourceVersion, lastRead: resource.CreationTimestamp.Time}
	if at := resource.Status.LastAuditTime; at != nil {
		m.lastRead, m.counts.at = at.Time, at.Time
	}
	return m
}

func (m *memory) snapshot() v1alpha1.DeliveryPolicyStatus {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.status
}

// auditVia is the latest status. current is false unless that is of the broker which the connection
// leads to now, and routed then tells whether messages reach the policy's queue there.
func (m *memory) auditVia(connection *v1alpha1.BrokerConnection) (status v1alpha1.DeliveryPolicyStatus, current, routed bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	current = m.audit.through == revisionOf(connection)
	return m.status, current, current && m.audit.routed
}

// shareSaved drops the status's own copy of all that it has in common with the saved one, which is all but the audit time.
func (m *memory) shareSaved() {
	m.mu.Lock()
	defer m.mu.Unlock()
	at := m.status.LastAuditTime
	m.status = m.saved
	m.status.LastAuditTime = at
}

func (m *memory) everApplied() bool { return m.snapshot().AppliedGeneration > 0 }

// inPlace reports whether the broker has been as the policy now wants it.
func (m *memory) inPlace(t *task) bool {
	return m.snapshot().AppliedGeneration == t.resource.Generation && (m.settled == nil || *m.settled == intentOf(t))
}

func (m *memory) records() (created []topology.Object, notes map[string]string) {
	status := m.snapshot()
	for _, line := range status.Created {
		kind, name, _ := strings.Cut(line, " ")
		created = append(created, topology.Object{Kind: topology.Kind(kind), Name: name})
	}
	return created, status.Bookkeeping
}

func (m *memory) setNotes(notes map[string]string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.status.Bookkeeping = notes
}

// noteApplied records a write. It is false for one that is only being made again because no reading
// has yet shown it.
func (m *memory) noteApplied(change topology.Change, repair bool, now time.Time) (fresh bool) {
	if repair && change.Action == topology.Update && !m.mayLag(change, now) {
		if m.repairs == nil {
			m.repairs = map[string][]time.Time{}
		}
		setting := policy.SettingOf(change)
		m.repairs[setting] = append(m.recentRepairs(setting, now), now)
	}
	if fresh = !slices.Contains(m.unconfirmed, keyOf(change)); fresh {
		m.unconfirmed = append(m.unconfirmed, keyOf(change))
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	line, created := change.Object.String(), slices.Clone(m.status.Created)
	if change.Action == topology.Delete {
		m.status.Created = slices.DeleteFunc(created, func(other string) bool { return other == line })
	} else if change.Action == topology.Create && change.Record && !slices.Contains(created, line) {
		m.status.Created = append(created, line)
	}
	return fresh
}

// confirm forgets the writes that a plan no longer asks for.
func (m *memory) confirm(plan topology.Plan) {
	m.unconfirmed = slices.DeleteFunc(m.unconfirmed, func(key changeKey) bool {
		return !slices.ContainsFunc(plan.Changes, func(change topology.Change) bool { return keyOf(change) == key })
	})
	if len(m.unconfirmed) == 0 {
		m.unconfirmed = nil // a new policy has dozens, and the space would stay
	}
}

// mayLag reports whether a repair was made so lately that the broker may not show it yet.
func (m *memory) mayLag(change topology.Change, now time.Time) bool {
	times := m.repairs[policy.SettingOf(change)]
	return len(times) > 0 && now.Sub(times[len(times)-1]) < brokerLag && slices.Contains(m.unconfirmed, keyOf(change))
}

func (m *memory) recentRepairs(setting string, now time.Time) []time.Time {
	return slices.DeleteFunc(slices.Clone(m.repairs[setting]), func(at time.Time) bool { return now.Sub(at) > contestWindow })
}

// isContested is never true of a missing object: to leave that unrepaired would lose messages.
func (m *memory) isContested(resource *v1alpha1.DeliveryPolicy, change topology.Change, now time.Time) bool {
	status, setting := m.snapshot(), policy.SettingOf(change)
	return change.Action == topology.Update && status.ObservedGeneration == resource.Generation && !m.mayLag(change, now) &&
		(slices.Contains(status.Contested, setting) || len(m.recentRepairs(setting, now)) >= repairsBeforeContest)
}

// remember takes in the end of a pass or audit.
func (m *memory) remember(t *task, status v1alpha1.DeliveryPolicyStatus) {
	o, previous := &t.outcome, m.snapshot()
	for _, setting := range previous.Contested {
		if !slices.Contains(status.Contested, setting) {
			delete(m.repairs, setting)
		}
	}
	m.failing = o.Failure != nil
	if previous.ObservedGeneration != status.ObservedGeneration {
		m.repairs, m.retry = nil, 0
	}
	if m.firstRead.IsZero() {
		m.firstRead = time.Now()
	}
	now, audit := counts{at: m.counts.at}, lastAudit{through: t.view.answered[t.connection]}
	if o.Refusal == nil && o.Unreadable == nil {
		m.lastRead, audit.routed = o.Now, !slices.ContainsFunc(o.Report.Findings, policy.Finding.LacksRoute)
		now = counts{o.Now, o.Report.Depth, o.Report.Lag, o.Report.DeadLetters, o.Report.OldestDeadLetter}
		if o.Complete() {
			m.settled = new(intentOf(t))
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.status, m.counts, m.audit = status, now, audit
}
