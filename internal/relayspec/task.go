package relayspec

import "github.com/waybill-operator/waybill/pkg/delivery"

// Task is a one-time action on the parked rows. The active replica carries it out, also while it is
// suspended if that sends nothing. Its progress is stored with the rows that it changes, so it is
// never done twice and a successor resumes it.
type Task struct {
	// ID tells one task from another.
	ID     string             `json:"id"`
	Action delivery.Action    `json:"action"`
	Select delivery.Selection `json:"select"`
}

// TaskStatus is how far a Task has got.
type TaskStatus struct {
	ID   string `json:"id"`
	Done bool   `json:"done,omitempty"`
	// Failure says why a task that is Done did not do all that it was asked, with the remedy.
	Failure string `json:"failure,omitempty"`
	delivery.Tally
}
