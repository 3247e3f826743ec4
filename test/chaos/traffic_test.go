package chaos

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/waybill-operator/waybill/hack/sandbox"
	"github.com/waybill-operator/waybill/test/testenv"
)

const (
	// batch is the events in one transaction. They come in pairs of one key.
	batch         = 32
	keysPerWriter = 128
	// writersPerRoute commit side by side, so the outbox's sequence is not the order of commits.
	writersPerRoute = 2
	pollEvery       = 250 * time.Millisecond
)

// writer numbers a route's events.
type writer struct{ next atomic.Int64 }

func (w *writer) taken() int { return int(w.next.Load()) }

// commit tries until the route's next batch is committed. A try whose answer was lost adds no second one.
func (r *rig) commit(ctx context.Context, route *route, writer int) error {
	first := route.writer.next.Add(batch) - batch
	return sandbox.Await(ctx, func(ctx context.Context) error {
		_, err := r.db.Exec(ctx, `WITH fresh AS (
				INSERT INTO committed VALUES ($1, $2, $3) ON CONFLICT (route, first) DO UPDATE SET size = $3 WHERE false RETURNING first, size)
			INSERT INTO `+route.flow.table()+` (topic, key, payload)
			SELECT $4, $5::int || '-' || n / 2 % $6, to_jsonb(n) FROM fresh, generate_series(first, first + size - 1) n ORDER BY n`,
			route.Name, first, batch, route.flow.broker.topic(route), writer, keysPerWriter)
		return err
	})
}

// write commits at each route's rate, and makes up for outages, until stop is closed.
func (r *rig) write(ctx context.Context, rate func(*route) float64, stop <-chan struct{}) error {
	writers, ctx := errgroup.WithContext(ctx)
	for _, route := range r.routes() {
		every := time.Duration(float64(time.Second) * batch * writersPerRoute / rate(route))
		for writer := range writersPerRoute {
			writers.Go(func() error {
				for due := time.Now().Add(every / writersPerRoute * time.Duration(writer)); ; due = due.Add(every) {
					select {
					case <-stop:
						return nil
					case <-time.After(time.Until(due)):
					}
					if err := r.commit(ctx, route, writer); err != nil {
						return fmt.Errorf("write to %s: %w", route.Name, err)
					}
				}
			})
		}
	}
	return writers.Wait()
}

func (r *rig) messages() (total int) {
	for _, route := range r.routes() {
		total += route.writer.taken()
	}
	return total
}

// awaitFlowing waits until each route has given all their effects to a batch that is written from now on.
func (r *rig) awaitFlowing(ctx context.Context, routes []*route) error {
	from := make([]int, len(routes))
	for i, route := range routes {
		from[i] = route.writer.taken()
	}
	ctx, cancel := context.WithTimeout(ctx, testenv.Patience)
	defer cancel()
	for i, route := range routes {
		err := sandbox.Await(ctx, func(ctx context.Context) error {
			var flowing bool
			err := r.db.QueryRow(ctx, `SELECT EXISTS (SELECT FROM effects WHERE route = $1 AND n >= $2 GROUP BY n / $3 HAVING count(*) >= $3)`,
				route.Name, from[i], batch).Scan(&flowing)
			if err == nil && !flowing {
				err = fmt.Errorf("no batch from message %d on is complete", from[i])
			}
			return err
		})
		if err != nil {
			return fmt.Errorf("%s stands still: %w", route.Name, err)
		}
	}
	return nil
}

// drain waits until no row is unsent and every message has an effect or a dead letter. If
// that never happens the test goes on, so that the checker counts what is missing.
func (r *rig) drain(t *testing.T) {
	deadline := time.Now().Add(testenv.Patience)
	for _, route := range r.routes() {
		for from := 0; ; time.Sleep(pollEvery) {
			r.readDeadLetters(t, route)
			var unsent bool
			require.NoError(t, r.db.QueryRow(t.Context(), `SELECT EXISTS (SELECT FROM `+route.flow.table()+` UNION ALL SELECT FROM `+route.flow.table()+`_parked), (
					SELECT coalesce(min(n), $3) FROM (SELECT generate_series($2::int, $3::int - 1)
					EXCEPT SELECT n FROM effects WHERE route = $1 AND n >= $2 EXCEPT SELECT unnest($4::int[])) missing (n))`,
				route.Name, from, route.writer.taken(), slices.Collect(maps.Keys(route.deadLetters))).Scan(&unsent, &from))
			if !unsent && from == route.writer.taken() {
				break
			}
			if time.Now().After(deadline) {
				t.Errorf("%s did not drain: message %d of %d is missing; rows are unsent: %t", route.Name, from, route.writer.taken(), unsent)
				break
			}
		}
	}
}

func (r *rig) readDeadLetters(t *testing.T, route *route) {
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	defer cancel()
	require.NoError(t, sandbox.Await(ctx, func(ctx context.Context) error {
		return route.flow.broker.readDeadLetters(ctx, route, func(n int, _ string) { route.deadLetters[n] = true })
	}))
}
