package ledger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/waybill-operator/waybill/internal/pgstore"
)

// Record is one effect that the provider says it applied.
type Record struct {
	// Key is the idempotency key that it was given.
	Key string
	// Reference is the provider's own id.
	Reference string
}

// Disagreement is a way in which the ledger and the provider differ.
type Disagreement string

// The disagreements that [Ledger.Reconcile] finds.
const (
	// MissingAtProvider is a success that the provider does not have.
	MissingAtProvider Disagreement = "MissingAtProvider"
	// MissingInLedger is an effect for which the ledger has no entry.
	MissingInLedger Disagreement = "MissingInLedger"
	// StateDiffers is an applied effect whose entry is not Succeeded.
	StateDiffers Disagreement = "StateDiffers"
	// ReferenceDiffers is a success that the two know by different ids.
	ReferenceDiffers Disagreement = "ReferenceDiffers"
	// Repeated is an effect that the provider applied more than once.
	Repeated Disagreement = "Repeated"
)

// Discrepancy is one key on which the ledger and the provider disagree.
type Discrepancy struct {
	Kind Disagreement
	Key  string
	// Entry is the ledger's side. It is zero for MissingInLedger.
	Entry Entry
	// References are the provider's side.
	References []string
}

// Reconcile compares the provider's list of the effects it applied from since
// to until with the ledger, and returns where they disagree, ordered by key. It
// changes nothing, and holds the period's keys in memory.
//
// The two sides time an effect differently, so one near the edge of the period
// may be in only one list. A listed effect is therefore looked for in the whole
// ledger, and an unlisted success is reported only if Lookup, when there is one,
// does not find it either.
func (l *Ledger) Reconcile(ctx context.Context, since, until time.Time, applied iter.Seq2[Record, error]) ([]Discrepancy, error) {
	if !since.Before(until) {
		return nil, errors.New("ledger: the period to reconcile is empty: since must be before until")
	}
	listed := map[string][]string{}
	keys := []string{}
	for record, err := range applied {
		if err != nil {
			return nil, fmt.Errorf("ledger: list the provider's effects: %w", err)
		}
		// Pages of a listing can overlap, and that is no repeat.
		if reference := storable(record.Reference); !slices.Contains(listed[record.Key], reference) {
			listed[record.Key] = append(listed[record.Key], reference)
			keys = append(keys, pgstore.Key(record.Key))
		}
	}
	entries, err := l.query(ctx, `SELECT `+entryColumns+` FROM `+l.table.String()+`
		WHERE effect = $1 AND (key = ANY($2) OR state = 'Succeeded' AND updated_at >= $3 AND updated_at < $4)`,
		l.config.Effect, keys, since, until)
	if err != nil {
		return nil, err
	}

	var found []Discrepancy
	for _, entry := range entries {
		references, isListed := listed[entry.Key]
		delete(listed, entry.Key)
		if !isListed {
			if references, err = l.lookupUnlisted(ctx, entry.Key); err != nil {
				return nil, err
			}
		}
		if kind := compare(entry, references); kind != "" {
			found = append(found, Discrepancy{Kind: kind, Key: entry.Key, Entry: entry, References: references})
		}
	}
	for key, references := range listed {
		found = append(found, Discrepancy{Kind: MissingInLedger, Key: key, References: references})
	}
	slices.SortFunc(found, func(a, b Discrepancy) int { return cmp.Compare(a.Key, b.Key) })
	return found, nil
}

func (l *Ledger) lookupUnlisted(ctx context.Context, key string) ([]string, error) {
	reference, err := l.lookup(ctx, key)
	switch state, _ := interpret(err); state {
	case Succeeded:
		return []string{storable(reference)}, nil
	case Uncertain:
		return nil, fmt.Errorf("ledger: ask the provider about %s: %w", key, err)
	default:
		return nil, nil
	}
}

func compare(entry Entry, references []string) Disagreement {
	switch {
	case len(references) == 0:
		return MissingAtProvider
	case len(references) > 1:
		return Repeated
	case entry.State == Started && entry.settlesIn > 0:
		return "" // the call is under way
	case entry.State != Succeeded:
		return StateDiffers
	case entry.Reference != references[0]:
		return ReferenceDiffers
	default:
		return ""
	}
}
