// Package inbox gives each message one effect in PostgreSQL. It runs a handler
// inside the transaction that stores the message's marker, so the marker, the
// handler's writes and any outbox rows it adds commit or vanish together. The
// consumer acknowledges only after the commit. A repeat finds the marker, and
// is acknowledged without calling the handler.
//
// The guarantee covers what is written through that transaction and nothing
// else. A handler can run more than once for a message, of which one run
// commits; for calls to other systems see package ledger.
package inbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/waybill-operator/waybill/internal/pgstore"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

// Config sets up an inbox. For the default strategy, Settings is enough.
type Config struct {
	// Settings is the policy, as given to the consumer. It chooses the
	// strategy, and how long markers are kept.
	Settings delivery.Settings
	// Consumer scopes the markers, so that several consumers can share a table
	// and each have its effect. The default is "kafka:<group>:<topic>" or
	// "rabbitmq:<vhost>:<queue>". A new name forgets what the old one handled.
	Consumer string
	// Table is "table" or "schema.table". The default is [DefaultTable], or
	// [DefaultVersionTable] under VersionCheck.
	Table string

	// Key names the operation that a message stands for, in place of its id or
	// the policy's keyHeader. BusinessKey needs one of the two. Under
	// VersionCheck it names the entity, and the default is the message's key.
	// An error or an empty key dead-letters the message.
	Key func(message *delivery.Received) (string, error)
	// Version reads the entity's version from a message. VersionCheck needs it,
	// and calls the handler only for a version above the last one it committed.
	// An error dead-letters the message.
	Version func(message *delivery.Received) (int64, error)

	// Logger receives panics and failures of pruning. It defaults to [slog.Default].
	Logger *slog.Logger
}

// Inbox runs handlers in marker transactions. It is safe for concurrent use,
// and any number of processes can share its table.
type Inbox struct {
	config Config
	pool   *pgxpool.Pool
	table  pgstore.Table
	sql    claimSQL

	stopPruning context.CancelFunc
	pruned      chan struct{}
}

// Open returns an inbox on pool, creating its table if that is missing. Until
// [Inbox.Close] it deletes markers that have outlived the policy's retention.
//
// Each running handler holds one connection, so the pool's size also bounds
// concurrency. Time spent waiting for one is not taken from the handler's lease.
func Open(ctx context.Context, pool *pgxpool.Pool, config Config) (*Inbox, error) {
	config, err := config.resolve()
	if err != nil {
		return nil, fmt.Errorf("inbox: %w", err)
	}
	layout := layoutOf(config.Settings.Deduplication.Strategy)
	table, err := pgstore.NewTable(cmp.Or(config.Table, layout.defaultTable), layout.format)
	if err == nil && config.Settings.Deduplication.Strategy != delivery.Idempotent {
		err = table.Ensure(ctx, pool)
	}
	if err != nil {
		return nil, fmt.Errorf("inbox: %w", err)
	}
	ctx, stop := context.WithCancel(context.WithoutCancel(ctx))
	box := &Inbox{config: config, pool: pool, table: table, sql: layout.claims(table), stopPruning: stop, pruned: make(chan struct{})}
	go box.keepPruning(ctx)
	return box, nil
}

// Close stops the pruning. It leaves the pool open.
func (b *Inbox) Close() {
	b.stopPruning()
	<-b.pruned
}

// Handler does one message's work through tx, and leaves the commit and the
// rollback to the inbox. Its error means what a [delivery.Handler]'s does.
type Handler func(ctx context.Context, tx pgx.Tx, message *delivery.Received) error

// Handler returns a handler for consumer.New that runs handle in a marker
// transaction: three round trips if handle makes one.
//
// The commit is synchronous whatever the database's setting. A failed BEGIN or
// a lost database is reported as unavailable and spends no attempt. A deadlock
// or a serialization failure is run again at once, a few times.
func (b *Inbox) Handler(handle Handler) delivery.Handler {
	work := func(ctx context.Context, tx pgx.Tx, messages []*delivery.Received) error {
		return handle(ctx, tx, messages[0])
	}
	return func(ctx context.Context, message *delivery.Received) error {
		c, err := b.claimFor(message)
		if err != nil {
			return err
		}
		return b.transact(ctx, []claim{c}, work)
	}
}

func (c Config) resolve() (Config, error) {
	settings := &c.Settings
	defaults := delivery.DefaultSettings()
	strategy := cmp.Or(settings.Deduplication.Strategy, defaults.Deduplication.Strategy)
	settings.Deduplication.Strategy = strategy
	settings.Deduplication.Retention = cmp.Or(settings.Deduplication.Retention, defaults.Deduplication.Retention)
	c.Logger = cmp.Or(c.Logger, slog.Default())
	c.Consumer = pgstore.Key(cmp.Or(c.Consumer, settings.Subscription()))

	switch strategy {
	case delivery.ProcessedMessages, delivery.BusinessKey, delivery.VersionCheck, delivery.Idempotent:
	case delivery.TTLCache:
		return c, errors.New("the policy's strategy is TTLCache, which keeps no markers in PostgreSQL: use package ttlcache, or declare ProcessedMessages")
	default:
		return c, fmt.Errorf("the strategy %q is unknown: use ProcessedMessages, BusinessKey, VersionCheck or Idempotent", strategy)
	}
	switch {
	case c.Consumer == "":
		return c, errors.New("the settings name no consumer group or queue: pass the policy's settings, or set Config.Consumer")
	case settings.Deduplication.Retention < 0:
		return c, errors.New("the deduplication retention is negative")
	case strategy == delivery.BusinessKey && c.Key == nil && settings.Deduplication.KeyHeader == "":
		return c, errors.New("the strategy BusinessKey needs a key: set Config.Key, or boundary.deduplication.keyHeader in the policy")
	case strategy == delivery.VersionCheck && c.Version == nil:
		return c, errors.New("the strategy VersionCheck needs a version: set Config.Version")
	case strategy != delivery.VersionCheck && c.Version != nil:
		return c, fmt.Errorf("the strategy is %s, which would ignore Config.Version: declare VersionCheck in the policy", strategy)
	case strategy == delivery.Idempotent && c.Key != nil:
		return c, errors.New("the strategy is Idempotent, which would ignore Config.Key: declare BusinessKey in the policy")
	}
	return c, nil
}
