package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// OutboxRelayStatus is what the relay's pods last reported. Counts and ages are rounded here, and
// exact in the pods' metrics.
type OutboxRelayStatus struct {
	// ActivePod holds the lease.
	// +optional
	ActivePod string `json:"activePod,omitempty"`
	// Conditions are Accepted, Programmed (a pod has the table and runs this spec), GuaranteeMet
	// and Ready.
	// +optional
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
	// Destinations are the first 64 topics or routing keys for which the broker has confirmed a row.
	// +optional
	// +listType=set
	Destinations []string `json:"destinations,omitempty"`
	// LastAuditTime is when this was read. While nothing changes it is renewed every ten minutes.
	// +optional
	LastAuditTime *metav1.Time `json:"lastAuditTime,omitempty"`
	// ObservedGeneration is the generation that this status describes.
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// Outbox describes the rows that are not yet handed on.
	// +optional
	Outbox OutboxStatus `json:"outbox,omitzero"`
	// Publish is the audit's verdict on the hop from the table to the broker.
	// +optional
	Publish Boundary `json:"publish,omitzero"`
	// Slot is the replication slot in WAL mode. It is remembered while no pod answers.
	// +optional
	Slot string `json:"slot,omitempty"`
	// Warnings are what a person should do, one line each.
	// +optional
	// +listType=atomic
	Warnings []string `json:"warnings,omitempty"`
}

// OutboxStatus describes the rows that wait.
type OutboxStatus struct {
	// Backlog counts the rows that wait to be sent, parked ones aside, as in 7 or 300+.
	// +optional
	Backlog string `json:"backlog,omitempty"`
	// OldestRowAge is the age of the first of them.
	// +optional
	OldestRowAge string `json:"oldestRowAge,omitempty"`
	// Parked counts the rows in the parked table.
	// +optional
	Parked string `json:"parked,omitempty"`
	// RetainedWAL is the log that the slot keeps on the database's disk.
	// +optional
	RetainedWAL string `json:"retainedWAL,omitempty"`
}

// Reasons of an OutboxRelay's conditions, beside those that its pods report.
const (
	// ReasonNoPodAnswers means that no relay pod is running, or that the manager cannot reach one.
	ReasonNoPodAnswers = "NoPodAnswers"
	// ReasonSuspended means that spec.suspend is set.
	ReasonSuspended = "Suspended"
)
