package ledger

import (
	"context"
	"errors"
	"fmt"

	"github.com/waybill-operator/waybill/internal/pgstore"
)

// settlePage is how many entries Settle holds in memory.
const settlePage = 500

// Get returns the entry of an operation, or [ErrNoEntry].
func (l *Ledger) Get(ctx context.Context, operation string) (Entry, error) {
	return l.get(ctx, Key(l.config.Effect, operation))
}

// InReview returns up to limit entries that wait for a person, oldest first.
func (l *Ledger) InReview(ctx context.Context, limit int) ([]Entry, error) {
	return l.query(ctx, `SELECT `+entryColumns+` FROM `+l.table.String()+`
		WHERE effect = $1 AND state = 'Review' ORDER BY updated_at LIMIT $2`, l.config.Effect, max(limit, 0))
}

// Resolution is a person's finding about an entry.
type Resolution struct {
	// State is Succeeded, Declined or NotApplied. NotApplied allows a new
	// call, which a replay of the dead letter then makes.
	State State
	// Reference is the provider's id, for Succeeded.
	Reference string
	// Note says who found out, and how.
	Note string
}

// Resolve records a finding about the entry with this key, which must be in
// Review or Declined.
func (l *Ledger) Resolve(ctx context.Context, key string, finding Resolution) error {
	if finding.State != Succeeded && finding.State != Declined && finding.State != NotApplied {
		return fmt.Errorf("ledger: cannot resolve to %q: choose Succeeded, Declined or NotApplied", finding.State)
	}
	key = pgstore.Key(key)
	_, changed, err := l.queryOne(ctx, `
		UPDATE `+l.table.String()+` SET state = $2, reference = $3, detail = $4, updated_at = now()
		WHERE key = $1 AND state IN ('Review', 'Declined')`+returnEntry,
		key, string(finding.State), storable(finding.Reference), storable(finding.Note))
	if err != nil || changed {
		return err
	}
	entry, err := l.get(ctx, key)
	if err != nil {
		return err
	}
	return fmt.Errorf("ledger: entry %s is %s, and only one in Review or Declined can be resolved", key, entry.State)
}

// Settle asks the provider about every entry that is still in doubt after its
// grace, and returns how many it settled or sent to review. [Ledger.Do] does
// this when the message returns; run Settle now and then for messages that do
// not. It never applies an effect. An entry whose lookup fails stays in doubt,
// and the first such error is returned after the rest have been tried.
func (l *Ledger) Settle(ctx context.Context) (settled int, err error) {
	var firstFailure error
	for after := ""; ; {
		entries, err := l.query(ctx, `SELECT `+entryColumns+` FROM `+l.table.String()+`
			WHERE effect = $1 AND state IN ('Started', 'Uncertain') AND settles_at <= now() AND key > $2
			ORDER BY key LIMIT $3`, l.config.Effect, after, settlePage)
		if err != nil || len(entries) == 0 {
			return settled, errors.Join(firstFailure, err)
		}
		for _, entry := range entries {
			after = entry.Key
			entry, err := l.settle(ctx, entry)
			if err == nil && !entry.State.inDoubt() {
				settled++
			} else if firstFailure == nil {
				firstFailure = err
			}
		}
	}
}
