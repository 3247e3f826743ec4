package v1alpha1

// State says how far a boundary is known to hold.
// +kubebuilder:validation:Enum=Verified;Declared;AtRisk;Unknown;Broken
type State string

const (
	// StateVerified was read from the live system, and holds.
	StateVerified State = "Verified"
	// StateDeclared rests on code that Waybill cannot see.
	StateDeclared State = "Declared"
	// StateAtRisk holds now; one more fault, or time, breaks it.
	StateAtRisk State = "AtRisk"
	// StateUnknown could not be read.
	StateUnknown State = "Unknown"
	// StateBroken means that messages can be lost, or retried without bound, now.
	StateBroken State = "Broken"
)

// Boundary is the audit's verdict on one hop of a message's route, or on one side effect.
type Boundary struct {
	// Name is Publish, Storage, Delivery, Retry, DeadLetter, Effect, or the name of a side effect.
	Name string `json:"name"`
	// Reason is the cause of the state, in CamelCase.
	Reason string `json:"reason"`
	// State says how far the boundary is known to hold.
	State State `json:"state"`
	// Summary is what was seen.
	Summary string `json:"summary"`
	// Terms say where responsibility for a message passes on.
	// +optional
	Terms Terms `json:"terms,omitzero"`
}

// Terms say where responsibility for a message passes on at a boundary.
type Terms struct {
	// AckPoint is when the sender may forget the message.
	// +optional
	AckPoint string `json:"ackPoint,omitempty"`
	// CommitPoint is when the step becomes durable.
	// +optional
	CommitPoint string `json:"commitPoint,omitempty"`
	// Owner answers for the step.
	// +optional
	Owner string `json:"owner,omitempty"`
	// Recovery is what happens after a failure of the step.
	// +optional
	Recovery string `json:"recovery,omitempty"`
}
