package relay

import (
	"context"
	"flag"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/waybill-operator/waybill/internal/relayspec"
	"github.com/waybill-operator/waybill/pkg/delivery"
	"github.com/waybill-operator/waybill/test/testenv"
)

// Properties run on the same cases every time, unless -rapid.seed asks for others.
func init() { _ = flag.Set("rapid.seed", "1") }

// draw returns a number below n.
func draw(t *rapid.T, n int) int { return rapid.IntRange(0, n-1).Draw(t, "choice") }

// Each row has a script of what the broker does with its first few attempts.
// The cases share a database and a relay, which some of them interrupt.
func TestNoScriptOfFaultsLosesARowOrReordersAKey(t *testing.T) {
	t.Parallel()
	type answer struct {
		outcome delivery.Outcome
		stored  bool
	}
	answers := rapid.SampledFrom([]answer{
		{delivery.Unknown, true}, {delivery.Unknown, false}, {delivery.Refused, false}, {delivery.Unroutable, false}, {delivery.Invalid, false},
	})
	r, broker := memoryRig(t)
	r.withOutbox().config.RetryParked = relayspec.Duration(2 * time.Millisecond)
	r.timing.maxBackoff, r.timing.observe = time.Millisecond, time.Hour
	r.timing.refusalPatience, r.timing.maxRest = 0, time.Millisecond

	var mu sync.Mutex
	scripts := map[string][]answer{}
	broker.setJudge(func(_ context.Context, m *delivery.Message) (delivery.Outcome, bool) {
		mu.Lock()
		defer mu.Unlock()
		script := scripts[string(m.Payload)]
		if len(script) == 0 {
			return delivery.Confirmed, true
		}
		scripts[string(m.Payload)] = script[1:]
		return script[0].outcome, script[0].stored
	})
	relay, n, cases := r.start(), 0, 0

	rapid.Check(t, func(rt *rapid.T) {
		cases++
		topic, first := fmt.Sprint("case", cases), n
		for range 1 + draw(rt, 3) {
			var keys []string
			var numbers []int
			for range 1 + draw(rt, 12) {
				n++
				keys, numbers = append(keys, []string{"a", "b", "c", ""}[draw(rt, 4)]), append(numbers, n)
				if script := rapid.SliceOfN(answers, 1, 3).Draw(rt, "script"); draw(rt, 3) == 0 {
					mu.Lock()
					scripts[fmt.Sprintf(`{"n": %d}`, n)] = slices.Clone(script)
					mu.Unlock()
				}
			}
			r.db.Exec(t, `INSERT INTO outbox (topic, key, payload) SELECT $1, NULLIF(key, ''), jsonb_build_object('n', n)
				FROM unnest($2::text[], $3::int[]) rows(key, n) ORDER BY n`, topic, keys, numbers)
			r.insert("bystander", "", 0) // for whose sake refused rows are parked
			switch draw(rt, 16) {
			case 7:
				relay.stop()
				relay = r.start()
			case 8:
				r.db.Exec(t, `SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = current_database() AND application_name LIKE 'waybill-relay-%'`)
				r.db.Exec(t, `DO $$ BEGIN UPDATE outbox_lease SET expires_at = now(); EXCEPTION WHEN undefined_table THEN END $$`)
			}
		}
		for deadline := time.Now().Add(testenv.Patience); len(firstCopies(broker.received(topic))) < n-first; time.Sleep(2 * time.Millisecond) {
			require.True(rt, time.Now().Before(deadline), "a row is lost")
		}
		requireKeyOrder(rt, firstCopies(broker.received(topic)))
	})
	r.awaitCount("outbox", 0)
	r.awaitCount("outbox_parked", 0)
}
