package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// DeliveryPolicyStatus is the last audit. It is written when it changes, and otherwise every ten
// minutes, so counts in it are rounded. Metrics have the exact ones.
// +structType=atomic
type DeliveryPolicyStatus struct {
	// AppliedGeneration is the last generation of the spec that was in place on the broker.
	// Whatever differs from it afterwards is drift.
	// +optional
	AppliedGeneration int64 `json:"appliedGeneration,omitempty"`
	// Bookkeeping is what the manager must remember of the broker. Its contents are no API.
	// +optional
	Bookkeeping map[string]string `json:"bookkeeping,omitempty"`
	// Boundaries has an entry for each hop of the route and each side effect.
	// +optional
	// +listType=atomic
	Boundaries []Boundary `json:"boundaries,omitempty"`
	// Conditions are Accepted, Programmed, GuaranteeMet, and Ready when all three hold.
	// +optional
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
	// Contested lists settings that another writer keeps undoing, and that are no longer repaired.
	// +optional
	// +listType=atomic
	Contested []string `json:"contested,omitempty"`
	// Created lists broker objects that this policy made, each as its kind and name.
	// +optional
	// +listType=atomic
	Created []string `json:"created,omitempty"`
	// Guarantee is the verdict on the route as a whole.
	// +optional
	Guarantee GuaranteeStatus `json:"guarantee,omitzero"`
	// Incidents are windows in which messages may have been lost. Each stays after its repair,
	// until it is acknowledged.
	// +optional
	// +listType=atomic
	Incidents []Incident `json:"incidents,omitempty"`
	// LastAuditTime is when the broker was read for this status.
	// +optional
	LastAuditTime *metav1.Time `json:"lastAuditTime,omitempty"`
	// ObservedGeneration is the generation of the spec that this status describes.
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// PendingChanges are broker writes that were not made, each with why.
	// +optional
	// +listType=atomic
	PendingChanges []string `json:"pendingChanges,omitempty"`
	// Route is the boundaries as lines for people.
	// +optional
	// +listType=atomic
	Route []string `json:"route,omitempty"`
	// Summary is the verdict in a sentence.
	// +optional
	Summary string `json:"summary,omitempty"`
	// Warnings say what a person should do.
	// +optional
	// +listType=atomic
	Warnings []string `json:"warnings,omitempty"`
}

// GuaranteeStatus is the verdict on a route as a whole.
type GuaranteeStatus struct {
	// Boundary is the type of boundary inside which the guarantee is claimed.
	// +optional
	Boundary BoundaryType `json:"boundary,omitempty"`
	// Effective is the declared guarantee while it holds, None while a boundary is Broken, and
	// Unknown while one cannot be read.
	Effective string `json:"effective"`
	// State is that of the worst boundary.
	State State `json:"state"`
}

// Incident is a window in which messages may have been lost.
type Incident struct {
	// Cause is what was wrong, and what it may have done to messages.
	Cause string `json:"cause"`
	// From is the last time at which the route was seen without the fault.
	From metav1.Time `json:"from"`
	// ID acknowledges the incident, in the annotation waybill.dev/acknowledge.
	ID string `json:"id"`
	// Reason is the kind of fault, in CamelCase.
	Reason string `json:"reason"`
	// Until is when the fault was seen to be gone. It is omitted while the fault lasts.
	// +optional
	Until *metav1.Time `json:"until,omitempty"`
}
