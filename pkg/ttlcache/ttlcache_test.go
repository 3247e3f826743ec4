package ttlcache_test

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/pkg/delivery"
	"github.com/waybill-operator/waybill/pkg/ttlcache"
	"github.com/waybill-operator/waybill/test/testenv"
)

func config(consumer string) ttlcache.Config {
	settings := delivery.DefaultSettings()
	settings.Deduplication = delivery.Deduplication{Strategy: delivery.TTLCache, Retention: time.Hour}
	return ttlcache.Config{Settings: settings, Consumer: consumer, Timeout: time.Minute, Logger: slog.New(slog.DiscardHandler)}
}

func connect(t *testing.T, addr string) *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: addr, ContextTimeoutEnabled: true})
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// deliverer returns a function that delivers one message and says whether the handler ran.
func deliverer(t *testing.T, client *redis.Client, config ttlcache.Config) func(id string, result error) bool {
	cache, err := ttlcache.New(client, config)
	require.NoError(t, err)
	return func(id string, result error) (ran bool) {
		err := cache.Handler(func(context.Context, *delivery.Received) error {
			ran = true
			return result
		})(t.Context(), &delivery.Received{Message: delivery.Message{ID: id}})
		require.Equal(t, result, err)
		return ran
	}
}

func TestCache(t *testing.T) {
	addr := testenv.StartValkey(t).Addr
	client := connect(t, addr)

	t.Run("a repeat is skipped only after a success", func(t *testing.T) {
		deliver := deliverer(t, client, config(t.Name()))
		assert.True(t, deliver("a", errors.New("broken")))
		assert.True(t, deliver("a", nil))
		assert.False(t, deliver("a", nil))
	})

	t.Run("a crash in the handler leaves no marker", func(t *testing.T) {
		cache, err := ttlcache.New(client, config(t.Name()))
		require.NoError(t, err)
		require.Panics(t, func() {
			_ = cache.Handler(func(context.Context, *delivery.Received) error { panic("killed") })(t.Context(), &delivery.Received{Message: delivery.Message{ID: "a"}})
		})
		assert.True(t, deliverer(t, client, config(t.Name()))("a", nil))
	})

	t.Run("consumers and messages with no id do not hide each other", func(t *testing.T) {
		first, second := deliverer(t, client, config("x")), deliverer(t, client, config("x:y"))
		assert.Equal(t, []bool{true, true, true, true, true}, []bool{first("y:z", nil), second("z", nil), first("z", nil), first("", nil), first("", nil)})
	})

	t.Run("a marker expires", func(t *testing.T) {
		short := config(t.Name())
		short.Settings.Deduplication.Retention = 50 * time.Millisecond
		deliver := deliverer(t, client, short)
		require.True(t, deliver("a", nil))
		testenv.WaitFor(t, "the repeat to be handled", func() bool { return deliver("a", nil) })
	})

	t.Run("messages are handled while the cache is silent, and skipped again after", func(t *testing.T) {
		proxy, impatient := testenv.NewProxy(t, addr), config(t.Name())
		impatient.Timeout = 100 * time.Millisecond
		require.True(t, deliverer(t, client, config(t.Name()))("a", nil))
		deliver := deliverer(t, connect(t, proxy.Addr()), impatient)
		proxy.Stall()
		assert.True(t, deliver("a", nil))
		proxy.Heal()
		testenv.WaitFor(t, "the repeat to be skipped", func() bool { return !deliver("a", nil) })
	})
}

func TestNewRefusesWhatACacheCannotGive(t *testing.T) {
	exact, endless := config("c"), config("c")
	exact.Settings.Guarantee = delivery.ExactlyOnce
	endless.Settings.Deduplication.Retention = delivery.Forever
	for want, c := range map[string]ttlcache.Config{"cannot give ExactlyOnce": exact, "must expire": endless, "set Config.Consumer": config("")} {
		_, err := ttlcache.New(nil, c)
		require.ErrorContains(t, err, want)
	}
}
