package checker

import "time"

const (
	// Notice is how long after a break has begun a reading from before it can still be reported.
	Notice = 12 * time.Second
	// Stale is how long the verdict from before a break may stand. It leaves time to restart the manager.
	Stale = 90 * time.Second
)

// Audit is what a policy's status said of one hop.
type Audit struct {
	State string
	// Stated is the status's lastAuditTime, and Seen when the status was read.
	Stated, Seen time.Time
}

// Break is a fault under which a hop does not hold or cannot be read, with the audits seen while it lasted.
type Break struct {
	Policy, Hop string
	From        time.Time
	Audits      []Audit
}

// FalseVerified counts the audits that said Verified when they should have known better.
func (b Break) FalseVerified() int {
	stated := map[int64]bool{}
	for _, audit := range b.Audits {
		if audit.State == "Verified" && (audit.Stated.Sub(b.From) >= Notice || audit.Seen.Sub(b.From) >= Stale) {
			stated[audit.Stated.Unix()] = true
		}
	}
	return len(stated)
}
