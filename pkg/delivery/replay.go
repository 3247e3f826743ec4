package delivery

import (
	"slices"
	"time"
)

// HeaderReplay is added to a replayed message. It identifies the replay.
const HeaderReplay = "waybill-replay"

// MaxListed is the most letters that a preview lists.
const MaxListed = 200

// Action is what is done with dead letters or parked rows.
type Action string

// The actions.
const (
	Preview Action = "Preview"
	Replay  Action = "Replay"
	Discard Action = "Discard"
)

// Selection bounds an [Action].
type Selection struct {
	// Before and After bound the time at which a letter failed, or a row was parked. After is
	// inclusive, and may be zero.
	Before time.Time `json:"before"`
	After  time.Time `json:"after,omitzero"`
	// IDs, if there are any, are the only messages meant.
	IDs []string `json:"ids,omitempty"`
	// Max bounds the messages, and PerSecond their rate. Zero is no bound.
	Max       int64 `json:"max,omitempty"`
	PerSecond int   `json:"perSecond,omitempty"`
}

// Matches reports whether a letter is within the times and ids of s.
func (s Selection) Matches(letter LetterSummary) bool {
	return letter.FailedAt.Before(s.Before) && !letter.FailedAt.Before(s.After) && (len(s.IDs) == 0 || slices.Contains(s.IDs, letter.ID))
}

// LetterSummary is what may be shown of a dead letter or a parked row: nothing of its content.
type LetterSummary struct {
	ID       string    `json:"id"`
	Reason   string    `json:"reason"`
	Attempts int       `json:"attempts,omitempty"`
	FailedAt time.Time `json:"failedAt,omitzero"`
}

// Tally is the progress of an [Action].
type Tally struct {
	// Total is how many letters there were at the start, and Examined how many of them have been read.
	Total    int64 `json:"total"`
	Examined int64 `json:"examined"`
	// Handled counts those replayed or discarded or, in a preview, those that match.
	Handled int64 `json:"handled"`
	// Letters are the first [MaxListed] matches of a preview.
	Letters []LetterSummary `json:"letters,omitempty"`
}
