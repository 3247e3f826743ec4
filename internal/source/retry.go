package source

import (
	"context"
	"log/slog"
	"time"

	"golang.org/x/time/rate"

	"github.com/waybill-operator/waybill/pkg/delivery"
)

// RetryPause is the wait before a source tries its broker again.
var RetryPause = delivery.Backoff{Initial: 50 * time.Millisecond, Multiplier: 2, Max: 3 * time.Second}

// Sleep waits for d and reports true, unless ctx ends first.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return ctx.Err() == nil
	}
}

// Reconnect runs one session with a broker after another, until ctx ends. A
// session returns nil to ask for the next at once.
func Reconnect(ctx context.Context, log *slog.Logger, session func() error) {
	for failures := 0; ctx.Err() == nil; {
		started := time.Now()
		err := session()
		if err == nil || ctx.Err() != nil {
			continue
		}
		if time.Since(started) > RetryPause.Max {
			failures = 0
		}
		failures++
		log.Warn("Not subscribed, and trying again", "error", err)
		Sleep(ctx, RetryPause.Delay(failures))
	}
}

// Complainer logs an error that may come many times a second, at most once in a while.
func Complainer(log *slog.Logger, message string) func(err error, fields ...any) {
	sometimes := rate.Sometimes{Interval: 10 * time.Second}
	return func(err error, fields ...any) {
		sometimes.Do(func() { log.Warn(message, append(fields, "error", err)...) })
	}
}
