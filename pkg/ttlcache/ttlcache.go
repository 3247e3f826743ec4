// Package ttlcache skips most repeats of a message by remembering, in Valkey or
// Redis and for a limited time, which messages have been handled.
//
// This is at-least-once with fewer duplicates, and never exactly once. The work
// and the marker are separate writes, so the handler runs again after a crash
// between them, for two copies that arrive together, and after the marker has
// expired, been evicted or been lost in a failover. It suits work whose repeat
// is a waste and no harm. The marker is set only after the work has succeeded,
// so the cache can never cause a message to be skipped that was not handled.
package ttlcache

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/waybill-operator/waybill/pkg/delivery"
)

const (
	defaultTimeout = time.Second
	// restFactor times the timeout is how long a failed cache is left alone.
	restFactor = 5
)

// Config sets up a cache. Settings is enough.
type Config struct {
	// Settings is the policy. Its deduplication retention is the markers' time
	// to live, and its keyHeader, if any, replaces the message id.
	Settings delivery.Settings
	// Consumer scopes the markers. The default is [delivery.Settings.Subscription].
	Consumer string
	// Timeout bounds each command. The default is 1s.
	Timeout time.Duration
	// Logger is told when the cache fails. It defaults to [slog.Default].
	Logger *slog.Logger
}

// Cache remembers handled messages. It is safe for concurrent use.
type Cache struct {
	config Config
	client redis.Cmdable
	prefix string
	// failedAt is when a command last failed.
	failedAt atomic.Pointer[time.Time]
}

// New returns a cache on client, which should have ContextTimeoutEnabled set:
// without it go-redis waits for its own timeouts and not for Config.Timeout. It
// refuses a policy that declares ExactlyOnce.
func New(client redis.Cmdable, config Config) (*Cache, error) {
	config.Consumer = cmp.Or(config.Consumer, config.Settings.Subscription())
	config.Timeout = cmp.Or(config.Timeout, defaultTimeout)
	config.Logger = cmp.Or(config.Logger, slog.Default())
	switch ttl := config.Settings.Deduplication.Retention; {
	case config.Settings.Guarantee == delivery.ExactlyOnce:
		return nil, errors.New("ttlcache: a cache cannot give ExactlyOnce: use package inbox, or declare AtLeastOnce")
	case config.Consumer == "":
		return nil, errors.New("ttlcache: the settings name no consumer group or queue: pass the policy's settings, or set Config.Consumer")
	case ttl < time.Millisecond || ttl == delivery.Forever:
		return nil, errors.New("ttlcache: markers must expire: set boundary.deduplication.retention to a duration such as 1h")
	case config.Timeout < 0:
		return nil, errors.New("ttlcache: Config.Timeout is negative")
	}
	// The 1 is the format's version. The length keeps one consumer's keys apart from another's.
	prefix := fmt.Sprintf("waybill:1:%d:%s:", len(config.Consumer), config.Consumer)
	return &Cache{config: config, client: client, prefix: prefix}, nil
}

// Handler returns a handler that calls handle unless the message is remembered.
// While the cache is down every message is handled, since a repeat is allowed
// and a stop is not needed.
func (c *Cache) Handler(handle delivery.Handler) delivery.Handler {
	return func(ctx context.Context, message *delivery.Received) error {
		id, err := c.config.Settings.OperationID(&message.Message)
		if err != nil {
			return err
		}
		if id == "" {
			return handle(ctx, message)
		}
		key, seen := c.prefix+id, false
		c.try(ctx, func(ctx context.Context) error {
			count, err := c.client.Exists(ctx, key).Result()
			seen = count > 0
			return err
		})
		if seen {
			message.ReportDuplicate()
			return nil
		}
		if err := handle(ctx, message); err != nil {
			return err
		}
		// The work is done even if the lease has just run out.
		c.try(context.WithoutCancel(ctx), func(ctx context.Context) error {
			return c.client.Set(ctx, key, "", c.config.Settings.Deduplication.Retention).Err()
		})
		return nil
	}
}

// try runs command unless one failed a moment ago, so that a dead cache does
// not cost every message two timeouts.
func (c *Cache) try(ctx context.Context, command func(context.Context) error) {
	last := c.failedAt.Load()
	if last != nil && time.Since(*last) < restFactor*c.config.Timeout {
		return
	}
	commandCtx, cancel := context.WithTimeout(ctx, c.config.Timeout)
	defer cancel()
	if err := command(commandCtx); err != nil && ctx.Err() == nil && c.failedAt.CompareAndSwap(last, new(time.Now())) {
		c.config.Logger.Warn("the cache failed, so repeats are being handled again", "consumer", c.config.Consumer, "error", err)
	}
}
