// Package policy resolves a DeliveryPolicy and judges it against what was read from a broker.
// It does no I/O.
package policy

import (
	"time"

	"github.com/waybill-operator/waybill/api/v1alpha1"
)

// Hop is one step of a message's route.
type Hop string

// The hops, in the order in which a message meets them.
const (
	Publish    Hop = "Publish"
	Storage    Hop = "Storage"
	Delivery   Hop = "Delivery"
	Retry      Hop = "Retry"
	DeadLetter Hop = "DeadLetter"
	Effect     Hop = "Effect"
)

// The states of a finding, from best to worst.
const (
	Verified = v1alpha1.StateVerified
	Declared = v1alpha1.StateDeclared
	AtRisk   = v1alpha1.StateAtRisk
	Unknown  = v1alpha1.StateUnknown
	Broken   = v1alpha1.StateBroken
)

// Finding is one thing that the audit saw. A hop takes the state, reason and summary of its worst
// finding, the first among equals; a hop that the policy has and no finding covers is Unknown.
type Finding struct {
	Hop   Hop
	State v1alpha1.State
	// Reason is a CamelCase constant.
	Reason string
	// Summary is a short lower-case phrase with the numbers: "quorum queue, 3 of 3 members online".
	// Status is written when it changes, so live counts go through Round and ages through RoundAge.
	Summary string
	// Remedy is an imperative phrase with no full stop. In any state, it becomes a warning.
	Remedy string
	// Loss marks a Broken finding under which messages may already have been lost. It opens an
	// incident, which outlasts the finding.
	Loss bool
	// Fleeting marks a loss that only one reading can show, as the notes of its plan remove the trace.
	Fleeting bool
}

// Report is a broker's audit of one policy.
type Report struct {
	// Findings cover Storage and, for a policy with consumers, Delivery; and Retry and DeadLetter
	// too unless the guarantee is AtMostOnce.
	Findings []Finding
	// Depth counts messages in the source queue, Lag those that the group has yet to read, and
	// DeadLetters those parked. Each is nil where it does not apply or was not read.
	Depth, Lag, DeadLetters *int64
	// OldestDeadLetter is zero when there is none or the broker does not say.
	OldestDeadLetter time.Time
	// SourceRetention is how long the source keeps a message that was already handled, and so can
	// deliver it again: topology.Forever for no limit, and zero for a queue or when not read.
	SourceRetention time.Duration
	// Unsettled asks for another look soon, as when a new queue has no statistics yet.
	Unsettled bool
}
