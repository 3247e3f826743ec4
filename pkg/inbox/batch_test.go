package inbox_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/waybill-operator/waybill/pkg/consumer"
	"github.com/waybill-operator/waybill/pkg/delivery"
	"github.com/waybill-operator/waybill/pkg/inbox"
	"github.com/waybill-operator/waybill/test/subscription"
	"github.com/waybill-operator/waybill/test/testenv"
)

// obey applies a message, and then fails as its payload says.
func obey(ctx context.Context, tx pgx.Tx, m *delivery.Received) error {
	err := apply(ctx, tx, m)
	switch kind, _, _ := strings.Cut(string(m.Payload), " "); kind {
	case "error":
		return errBroken
	case "permanent":
		return delivery.Permanent(errBroken)
	case "blame":
		return inbox.Blame(m, errBroken)
	case "panic":
		panic("oops")
	case "sql":
		_, err = tx.Exec(ctx, `SELECT 1/0`)
	}
	return err
}

func numbered(count int) []*delivery.Received {
	messages := make([]*delivery.Received, count)
	for i := range messages {
		messages[i] = message(strconv.Itoa(i), "ok "+strconv.Itoa(i))
	}
	return messages
}

func TestABatchEndsAsItsMessagesWouldOneByOne(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testenv.Postgres(t).URL)
	handle := f.open().BatchHandler(each(obey))
	rapid.Check(t, func(r *rapid.T) {
		f.exec(`DELETE FROM effects; DELETE FROM waybill_inbox`)
		var batch []*delivery.Received
		var wantResults []string
		wantEffects, done := []string{}, map[string]bool{}
		for i := range rapid.IntRange(0, 12).Draw(r, "size") {
			kind := rapid.SampledFrom([]string{"ok", "ok", "ok", "ok", "ok", "error", "permanent", "blame", "panic", "sql"}).Draw(r, "kind")
			m := message(rapid.StringMatching(`[a-j]?`).Draw(r, "id"), fmt.Sprint(kind, " ", i))
			m.Attempt = rapid.SampledFrom([]int{1, 1, 1, 1, 2}).Draw(r, "attempt")
			batch = append(batch, m)
			switch {
			case done[m.ID]:
				kind = "ok"
			case kind == "ok":
				wantEffects, done[m.ID] = append(wantEffects, string(m.Payload)), m.ID != ""
			case kind != "permanent":
				kind = "error"
			}
			wantResults = append(wantResults, kind)
		}

		var results []string
		for _, err := range handle(t.Context(), batch) {
			require.False(r, delivery.IsUnavailable(err))
			switch {
			case err == nil:
				results = append(results, "ok")
			case delivery.IsPermanent(err):
				results = append(results, "permanent")
			default:
				results = append(results, "error")
			}
		}
		require.Equal(r, wantResults, results)
		require.Equal(r, wantEffects, f.effects())
	})
}

func TestBatchHandler(t *testing.T) {
	t.Parallel()
	url := testenv.Postgres(t).URL

	for kind, want := range map[string]int{"ok": 1, "blame": 3, "error": 13} {
		t.Run(fmt.Sprintf("64 messages with one %s take %d transactions", kind, want), func(t *testing.T) {
			f, runs, batch := newFixture(t, url), 0, numbered(64)
			batch[40].Payload = []byte(kind)
			f.open().BatchHandler(func(ctx context.Context, tx pgx.Tx, ms []*delivery.Received) error {
				runs++
				return each(obey)(ctx, tx, ms)
			})(t.Context(), batch)
			assert.Equal(t, want, runs)
		})
	}

	t.Run("an outage is not searched for a culprit", func(t *testing.T) {
		runs, batch := 0, numbered(8)
		batch[7].Attempt = 2
		results := newFixture(t, url).open().BatchHandler(func(context.Context, pgx.Tx, []*delivery.Received) error {
			runs++
			return delivery.Unavailable(errBroken)
		})(t.Context(), batch)
		assert.Equal(t, 1, runs)
		for _, err := range results {
			assert.True(t, delivery.IsUnavailable(err))
		}
	})

	t.Run("a message that hangs costs its neighbours one attempt", func(t *testing.T) {
		f, batch := newFixture(t, url), numbered(3)
		box := f.open()
		attempt := func() []error {
			ctx, expire := context.WithCancelCause(t.Context())
			defer expire(nil)
			return box.BatchHandler(each(func(ctx context.Context, tx pgx.Tx, m *delivery.Received) error {
				if m.ID == "1" {
					expire(delivery.ErrLeaseExpired)
					return delivery.Permanent(errBroken)
				}
				return apply(ctx, tx, m)
			}))(ctx, batch)
		}
		for i, err := range attempt() {
			require.ErrorIs(t, err, delivery.ErrLeaseExpired)
			assert.False(t, delivery.IsPermanent(err), "it is not known whose error that was")
			batch[i].Attempt++
		}
		results := attempt()
		require.NoError(t, results[0])
		assert.True(t, delivery.IsPermanent(results[1]))
		assert.True(t, delivery.IsUnavailable(results[2]), "it was not tried")
	})

	t.Run("batches that overlap in opposite orders have one effect each", func(t *testing.T) {
		f, forward := newFixture(t, url), numbered(2000)
		backward := slices.Clone(forward)
		slices.Reverse(backward)
		handle := f.open().BatchHandler(func(ctx context.Context, tx pgx.Tx, ms []*delivery.Received) error {
			_, err := tx.Exec(ctx, `INSERT INTO effects (payload) SELECT '' FROM generate_series(1, $1)`, len(ms))
			return err
		})
		var wg sync.WaitGroup
		for _, batch := range [][]*delivery.Received{forward, backward} {
			wg.Go(func() { assert.NoError(t, errors.Join(handle(t.Context(), batch)...)) })
		}
		wg.Wait()
		assert.Len(t, f.effects(), 2000)
	})
}

func TestBatchesKeepKeyOrderAroundFailures(t *testing.T) {
	t.Parallel()
	url := testenv.Postgres(t).URL
	subscription.OnEachBroker(t, func(t *testing.T, broker subscription.Broker) {
		settings := subscription.Settings()
		settings.Ordering = delivery.PerKey
		f, s := newFixture(t, url), subscription.New(t, broker, settings)
		const keys, steps = 20, 10
		want := map[string][]string{}
		var messages []delivery.Message
		for i := range keys * steps {
			m := delivery.Message{ID: strconv.Itoa(i), Key: []byte(strconv.Itoa(i % keys))}
			m.Payload = fmt.Appendf(nil, "%s %d", m.Key, i)
			messages = append(messages, m, m) // every message comes twice
			if i != 45 {
				want[string(m.Key)] = append(want[string(m.Key)], string(m.Payload))
			}
		}
		s.Publish(t, messages...)

		box := f.open(func(c *inbox.Config) { c.Settings = s.Settings })
		c, err := consumer.NewBatch(s.Config(), box.BatchHandler(each(func(ctx context.Context, tx pgx.Tx, m *delivery.Received) error {
			if n, _ := strconv.Atoi(m.ID); n == 45 || n%17 == 0 && m.Attempt == 1 {
				return errBroken
			}
			return apply(ctx, tx, m)
		})))
		require.NoError(t, err)
		subscription.Run(t, c)

		testenv.WaitFor(t, "every effect", func() bool { return len(f.effects()) >= keys*steps-1 })
		assert.Equal(t, []string{"45", "45"}, subscription.IDs(s.DeadLetters(t, 2)))
		got := map[string][]string{}
		for _, effect := range f.effects() {
			key, _, _ := strings.Cut(effect, " ")
			got[key] = append(got[key], effect)
		}
		assert.Equal(t, want, got)
	})
}
