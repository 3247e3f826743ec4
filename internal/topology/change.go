package topology

import "errors"

// Action is what a Change does to its object.
type Action string

// The actions.
const (
	Create Action = "Create"
	Update Action = "Update"
	Delete Action = "Delete"
)

// Change is one write to a broker.
type Change struct {
	Action Action
	Object Object
	// Setting names what an Update alters, such as "retention.ms". Repairs are counted for each
	// object and setting, to notice another writer that keeps undoing them.
	Setting string
	// Description is an imperative phrase for people: "raise partitions of topic orders from 3 to 6".
	// An approval is bound to this text, so it holds both values and nothing that moves by itself.
	Description string
	// Risk says how the change can lose or reorder messages. A change with a risk waits for approval.
	Risk string
	// Source marks a change that only `management: Full` may make, and only for a policy that
	// owns its source. Otherwise it is listed in status and left undone.
	Source bool
	// Routine marks upkeep that is no sign of drift, such as removing a drained tier or a step of a
	// replica move. Any other change to a policy that was already programmed is a repair.
	Routine bool
	// Exposure says what may have happened to messages until now, should this change be a repair:
	// "messages published while it was missing were not queued". It then opens an incident.
	Exposure string
	// Record keeps the object of an applied Create in Policy.Created, until a Delete of it is applied.
	Record bool
	// Op is the broker's own description of the write. Only that broker's code looks inside.
	Op any
}

// Plan is what stands between one policy and the live broker. The zero Plan means nothing does.
type Plan struct {
	// Changes are what `management: Full` would write, in a safe order. The controller leaves out
	// those that lack approval or that the policy may not make, so none may depend on one of those.
	Changes []Change
	// Waiting names work under way that needs no write now, such as a replica move. The policy is
	// not Programmed meanwhile, and is looked at again soon.
	Waiting string
	// Blocked is an obstacle that needs a person, such as too few brokers. Changes are still applied.
	Blocked *Problem
	// Notes are stored in status, and come back as Policy.Notes. Keep them few, short and stable.
	Notes map[string]string
	// Retired lists retry topics that the policy no longer uses and its consumers must still drain.
	Retired []string
	// Throttled says that the broker has, or is about to get, a throttle that the policy must remove
	// before it goes.
	Throttled bool
}

// Job is the changes to apply for one policy, and what became of them.
type Job struct {
	Policy  *Policy
	Changes []Change
	// Applied lists the changes that this job made.
	Applied []Change
	// Notes are merged over those of the plan.
	Notes map[string]string
	// Err is the first failure. Wrap a *Problem to choose the condition's reason.
	Err error
}

// Problem is an error for a condition: a CamelCase reason, and a message with cause and remedy.
type Problem struct {
	Reason  string
	Message string
}

func (p *Problem) Error() string { return p.Message }

// HasReason reports whether err is or wraps a *Problem with the given reason.
func HasReason(err error, reason string) bool {
	problem, ok := errors.AsType[*Problem](err)
	return ok && problem.Reason == reason
}

// Reasons that both brokers give.
const (
	ReasonUnreachable          = "Unreachable"
	ReasonAuthenticationFailed = "AuthenticationFailed"
	ReasonTLSFailed            = "TLSFailed"
	ReasonPermissionDenied     = "PermissionDenied"
	ReasonClusterTooSmall      = "ClusterTooSmall"
	ReasonSourceMissing        = "SourceMissing"
)

// Cluster is what a broker says of itself.
type Cluster struct {
	// ID is the same through every address of one cluster, and is never empty.
	ID      string
	Version string
	// Addresses are some of those at which the login was accepted, in a stable order. They are never
	// empty, and never merely what the broker claims.
	Addresses []string
	// Nodes counts the members, and NodesOnline those that are running.
	Nodes, NodesOnline int
	// Alarms are lines for people, in a stable order.
	Alarms []string
}
