package ttlcache_test

import (
	"context"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/waybill-operator/waybill/pkg/delivery"
	"github.com/waybill-operator/waybill/pkg/ttlcache"
	"github.com/waybill-operator/waybill/test/testenv"
	"github.com/waybill-operator/waybill/test/testenv/example"
)

// A repeat is skipped while the cache remembers it, and handled again once it does not.
func Example() {
	ctx, t := context.Background(), example.Begin("ttlcache")
	defer t.End()
	client := redis.NewClient(&redis.Options{Addr: testenv.StartValkey(t).Addr, ContextTimeoutEnabled: true})
	defer func() { _ = client.Close() }()

	settings := delivery.DefaultSettings()
	settings.Deduplication = delivery.Deduplication{Strategy: delivery.TTLCache, Retention: time.Hour}
	cache := example.Must(ttlcache.New(client, ttlcache.Config{Settings: settings, Consumer: "thumbnails", Timeout: 10 * time.Second}))
	handle := cache.Handler(func(_ context.Context, m *delivery.Received) error {
		fmt.Println("rendering", m.ID)
		return nil
	})

	message := &delivery.Received{Message: delivery.Message{ID: "photo-7"}}
	example.Check(handle(ctx, message))
	example.Check(handle(ctx, message))
	fmt.Println("the cache loses its data")
	example.Check(client.FlushAll(ctx).Err())
	example.Check(handle(ctx, message))
	// Output:
	// rendering photo-7
	// the cache loses its data
	// rendering photo-7
}
