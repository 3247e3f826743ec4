package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// DeadLetterReplay is a one-time, bounded preview, replay or discard of a policy's dead letters or
// a relay's parked rows. It stays as the record of what was done.
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:shortName=dlr,categories=waybill
// +kubebuilder:printcolumn:name="Target",type=string,JSONPath=`.spec.targetRef.name`
// +kubebuilder:printcolumn:name="Action",type=string,JSONPath=`.spec.action`
// +kubebuilder:printcolumn:name="Phase",type=string,JSONPath=`.status.phase`
// +kubebuilder:printcolumn:name="Handled",type=integer,JSONPath=`.status.handled`
// +kubebuilder:printcolumn:name="Requested By",type=string,JSONPath=`.spec.requestedBy`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="Summary",type=string,priority=1,JSONPath=`.status.summary`
type DeadLetterReplay struct {
	metav1.TypeMeta `json:",inline"`
	// +optional
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec DeadLetterReplaySpec `json:"spec"`
	// +optional
	Status DeadLetterReplayStatus `json:"status,omitzero"`
}

// DeadLetterReplayList is a list of DeadLetterReplays.
// +kubebuilder:object:root=true
type DeadLetterReplayList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`
	Items           []DeadLetterReplay `json:"items"`
}

func init() { register(&DeadLetterReplay{}, &DeadLetterReplayList{}) }

// DeadLetterReplaySpec cannot change, but for suspend and ratePerSecond.
// +kubebuilder:validation:XValidation:rule="self.action == 'Preview' || has(self.reason)",fieldPath=".reason",reason=FieldValueRequired,message="a replay or discard stays as a record: say why in reason"
// +kubebuilder:validation:XValidation:rule="!has(self.pastMarkerRetention) || self.action == 'Replay' && self.targetRef.kind == 'DeliveryPolicy'",fieldPath=".pastMarkerRetention",message="only the replay of a policy's dead letters looks at marker retention: remove pastMarkerRetention"
// +kubebuilder:validation:XValidation:rule="self.targetRef == oldSelf.targetRef && self.action == oldSelf.action && self.filter == oldSelf.filter",message="only suspend and ratePerSecond can change: create another DeadLetterReplay"
// +kubebuilder:validation:XValidation:rule="self.?maxMessages.orValue(0) == oldSelf.?maxMessages.orValue(0) && self.?pastMarkerRetention.orValue(false) == oldSelf.?pastMarkerRetention.orValue(false)",message="only suspend and ratePerSecond can change: create another DeadLetterReplay"
// +kubebuilder:validation:XValidation:rule="has(self.reason) ? has(oldSelf.reason) && self.reason == oldSelf.reason : !has(oldSelf.reason)",fieldPath=".reason",message="the record cannot change"
// +kubebuilder:validation:XValidation:rule="has(self.requestedBy) ? has(oldSelf.requestedBy) && self.requestedBy == oldSelf.requestedBy : !has(oldSelf.requestedBy)",fieldPath=".requestedBy",message="the record cannot change"
type DeadLetterReplaySpec struct {
	// TargetRef names whose dead letters, or parked rows, are meant. Those of one target are
	// handled by one DeadLetterReplay at a time, the oldest first.
	TargetRef ReplayTarget `json:"targetRef"`
	// Action is Preview, which lists and changes nothing; Replay, which gives each message a new
	// set of attempts with the workload that failed on it; or Discard, which deletes it for good.
	// +kubebuilder:validation:Enum=Preview;Replay;Discard
	Action string `json:"action"`
	// Filter chooses the messages.
	Filter ReplayFilter `json:"filter"`
	// MaxMessages bounds how many are handled. Omitted means all that match.
	// +optional
	// +kubebuilder:validation:Minimum=1
	MaxMessages int64 `json:"maxMessages,omitempty"`
	// RatePerSecond bounds how fast. Omitted means as fast as the broker confirms.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=1000000
	RatePerSecond int32 `json:"ratePerSecond,omitempty"`
	// PastMarkerRetention also replays messages that are older than the policy's duplicate markers
	// are kept. Such a message takes effect again if a copy of it was once handled.
	// +optional
	PastMarkerRetention bool `json:"pastMarkerRetention,omitempty"`
	// Reason says why, for the record. Replay and Discard require it.
	// +optional
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=1024
	Reason string `json:"reason,omitempty"`
	// RequestedBy is the Kubernetes user who created this. The chart's admission policy refuses
	// any other name, and the kubectl plugin fills it in.
	// +optional
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=512
	RequestedBy string `json:"requestedBy,omitempty"`
	// Suspend stops after the batch under way, and lets later replays of the target go first.
	// +optional
	Suspend bool `json:"suspend,omitempty"`
}

// The kinds that a replay can target.
const (
	KindDeliveryPolicy = "DeliveryPolicy"
	KindOutboxRelay    = "OutboxRelay"
)

// ReplayTarget names a DeliveryPolicy or an OutboxRelay in the same namespace.
type ReplayTarget struct {
	// Kind is DeliveryPolicy for dead letters, or OutboxRelay for parked rows.
	// +kubebuilder:validation:Enum=DeliveryPolicy;OutboxRelay
	Kind string `json:"kind"`
	// Name of the resource.
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$`
	Name string `json:"name"`
}

// ReplayFilter chooses messages by when they failed, or were parked, and by id.
// +kubebuilder:validation:XValidation:rule="!has(self.after) || self.after < self.before",fieldPath=".after",message="nothing can match: set after to a time earlier than before"
type ReplayFilter struct {
	// Before is required, so that a copy of this resource which is applied again later cannot touch
	// newer letters. What fails after the replay has started is never touched either.
	Before metav1.Time `json:"before"`
	// After leaves out what failed earlier.
	// +optional
	After *metav1.Time `json:"after,omitempty"`
	// MessageIDs are the only messages meant. Omitted means any.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=256
	// +kubebuilder:validation:items:MinLength=1
	// +kubebuilder:validation:items:MaxLength=320
	MessageIDs []string `json:"messageIDs,omitempty"`
}

// ReplayPhase is where a DeadLetterReplay stands.
// +kubebuilder:validation:Enum=Pending;Running;Suspended;Complete;Failed
type ReplayPhase string

// The phases. Complete and Failed are final, and each has a condition of its name.
const (
	ReplayPending   ReplayPhase = "Pending"
	ReplayRunning   ReplayPhase = "Running"
	ReplaySuspended ReplayPhase = "Suspended"
	ReplayComplete  ReplayPhase = "Complete"
	ReplayFailed    ReplayPhase = "Failed"
)

// Final reports whether nothing more will be done.
func (p ReplayPhase) Final() bool { return p == ReplayComplete || p == ReplayFailed }

// DeadLetterReplayStatus is the progress, and then the record.
type DeadLetterReplayStatus struct {
	// CompletionTime is when the phase became final.
	// +optional
	CompletionTime *metav1.Time `json:"completionTime,omitempty"`
	// Conditions has Complete or Failed once the phase is final, for kubectl wait.
	// +optional
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
	// Examined counts the messages that have been looked at, out of total.
	// +optional
	Examined int64 `json:"examined"`
	// Handled counts those replayed or discarded or, in a preview, those that match.
	// +optional
	Handled int64 `json:"handled"`
	// Letters are the first 200 matches of a preview. They hold no payload, key or error text.
	// +optional
	// +listType=atomic
	Letters []ListedLetter `json:"letters,omitempty"`
	// Phase is Pending, Running, Suspended, Complete or Failed.
	// +optional
	Phase ReplayPhase `json:"phase,omitempty"`
	// Reserved is how much of maxMessages may have been used. It is written ahead of the work, so
	// that the bound holds through a crash of the manager.
	// +optional
	Reserved int64 `json:"reserved,omitempty"`
	// StartTime is when work began.
	// +optional
	StartTime *metav1.Time `json:"startTime,omitempty"`
	// Summary says what was done, or what is awaited.
	// +optional
	Summary string `json:"summary,omitempty"`
	// Total is how many messages there were to look at.
	// +optional
	Total int64 `json:"total"`
	// Warnings are what a person should know or do, one line each.
	// +optional
	// +listType=atomic
	Warnings []string `json:"warnings,omitempty"`
}

// ListedLetter is one dead letter or parked row.
type ListedLetter struct {
	// Attempts is how many deliveries failed, where that is known.
	// +optional
	Attempts int32 `json:"attempts,omitempty"`
	// FailedAt is when it was dead-lettered or parked, where that is known.
	// +optional
	FailedAt *metav1.Time `json:"failedAt,omitempty"`
	// ID is the message id, if it has one.
	// +optional
	ID string `json:"id,omitempty"`
	// Reason is why, in CamelCase.
	Reason string `json:"reason"`
}
