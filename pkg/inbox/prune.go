package inbox

import (
	"context"
	"fmt"
	"time"

	"github.com/waybill-operator/waybill/pkg/delivery"
)

const (
	// pruneChunk keeps each delete short, so that it holds back neither vacuum nor a handler.
	pruneChunk   = 5000
	pruneTimeout = time.Minute

	minPruneInterval = time.Second
	maxPruneInterval = 5 * time.Minute
)

// Prune deletes this consumer's markers that are older than the policy's
// retention, by the database's clock, and returns how many. A message whose
// marker is gone has its effect again if it returns. An open inbox prunes by
// itself every few minutes. Versions are never pruned.
func (b *Inbox) Prune(ctx context.Context) (deleted int64, err error) {
	dedup := b.config.Settings.Deduplication
	if dedup.Retention == delivery.Forever || dedup.Strategy == delivery.VersionCheck || dedup.Strategy == delivery.Idempotent {
		return 0, nil
	}
	sql := fmt.Sprintf(`
		DELETE FROM %[1]s WHERE %[3]s AND key = ANY (ARRAY(
			SELECT key FROM %[1]s WHERE consumer = $1 AND processed_at < now() - make_interval(secs => $2)
			ORDER BY processed_at LIMIT %[2]d FOR UPDATE SKIP LOCKED))`, b.table, pruneChunk, ownRows)
	for {
		chunkCtx, cancel := context.WithTimeout(ctx, pruneTimeout)
		tag, err := b.pool.Exec(chunkCtx, sql, b.config.Consumer, dedup.Retention.Seconds())
		cancel()
		if err != nil {
			return deleted, fmt.Errorf("prune %s: %w", b.table, err)
		}
		if deleted += tag.RowsAffected(); tag.RowsAffected() < pruneChunk {
			return deleted, nil
		}
	}
}

// keepPruning waits before its first pass: after a long stop, the messages that
// were in flight come back first, and need their markers however old.
func (b *Inbox) keepPruning(ctx context.Context) {
	defer close(b.pruned)
	ticker := time.NewTicker(min(max(b.config.Settings.Deduplication.Retention/10, minPruneInterval), maxPruneInterval))
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		if _, err := b.Prune(ctx); err != nil && ctx.Err() == nil {
			b.config.Logger.Warn("old markers were not deleted", "consumer", b.config.Consumer, "error", err)
		}
	}
}
