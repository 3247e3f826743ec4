package inbox

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/waybill-operator/waybill/internal/pgstore"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

// claim is the row by which a message takes the right to have its effect.
type claim struct {
	message *delivery.Received
	// key is empty for a message that has no marker and is always handled.
	key     string
	version int64
	// index is the message's place in its batch.
	index int
}

// claimFor applies the strategy. A message that it cannot identify will never
// be identified, so the error is permanent.
func (b *Inbox) claimFor(message *delivery.Received) (claim, error) {
	c := claim{message: message}
	err := b.recovering(func() error {
		key, err := b.keyOf(message)
		c.key = pgstore.Key(key)
		if err != nil || b.config.Version == nil {
			return err
		}
		if c.version, err = b.config.Version(message); err != nil {
			return fmt.Errorf("read the message's version: %w", err)
		}
		return nil
	})
	return c, delivery.Permanent(err)
}

func (b *Inbox) keyOf(message *delivery.Received) (string, error) {
	settings := &b.config.Settings
	switch {
	case settings.Deduplication.Strategy == delivery.Idempotent:
		return "", nil
	case b.config.Key != nil:
		key, err := b.config.Key(message)
		if err != nil {
			return "", fmt.Errorf("read the message's business key: %w", err)
		}
		if key == "" {
			return "", errors.New("the message's business key is empty, so a repeat could not be recognised")
		}
		return key, nil
	case settings.Deduplication.Strategy == delivery.VersionCheck:
		if len(message.Key) == 0 {
			return "", errors.New("the message has no key, so its version belongs to nothing: have the producer set one")
		}
		return string(message.Key), nil
	default:
		return settings.OperationID(&message.Message)
	}
}

// queueClaims adds to batch one statement that takes the claims and makes the
// commit durable, and has it note in won the keys that were new.
func (b *Inbox) queueClaims(batch *pgx.Batch, claims []claim, won map[string]bool) {
	marked := slices.DeleteFunc(slices.Clone(claims), func(c claim) bool { return c.key == "" })
	if len(marked) < len(claims) {
		batch.Queue(`SELECT ` + pgstore.DurableCommit)
	}
	if len(marked) == 0 {
		return
	}
	sql, args := b.sql.one, []any{b.config.Consumer, marked[0].key, marked[0].version}
	if len(marked) > 1 {
		// One order for all, so that overlapping batches wait and do not deadlock.
		slices.SortFunc(marked, func(x, y claim) int { return cmp.Compare(x.key, y.key) })
		keys, numbers := make([]string, len(marked)), make([]int64, len(marked))
		for i, c := range marked {
			keys[i], numbers[i] = c.key, c.version
		}
		sql, args[1], args[2] = b.sql.many, keys, numbers
	}
	if b.config.Version == nil {
		args = args[:2]
	}
	batch.Queue(sql, args...).Query(func(rows pgx.Rows) error {
		for rows.Next() {
			// Text has the same bytes in both wire formats.
			won[string(rows.RawValues()[0])] = true
		}
		return rows.Err()
	})
}
