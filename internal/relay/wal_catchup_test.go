package relay

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/hack/sandbox"
	"github.com/waybill-operator/waybill/internal/relayspec"
	"github.com/waybill-operator/waybill/pkg/delivery"
	"github.com/waybill-operator/waybill/test/testenv"
)

func TestALargeTransactionGetsThroughToABrokerThatIsTooSlowForACatchUp(t *testing.T) {
	t.Parallel()
	broker := newMemoryBroker()
	// Every slot of a server must read the WAL that this writes, so it has one of its own.
	r := newRig(t, testenv.DatabaseOn(t, testenv.StartPostgres(t, sandbox.PostgresConfig{}).URL()), broker).withOutbox()
	r.config.Postgres.Mode, r.timing.catchUpPatience = relayspec.ModeWAL, time.Millisecond
	relay := r.start()
	for n := 1; n <= 2; n++ { // the second is past the snapshot
		r.insert("before", "k", n)
		r.awaitMessages("before", n)
	}
	relay.stop()

	const rows = 5 * batchRows
	r.insertMany("orders", 3, 1, rows)
	r.db.Exec(t, `SELECT pg_logical_emit_message(true, 'lag', repeat('x', $1))`, catchUpLag)
	sent := 0
	broker.setJudge(func(context.Context, *delivery.Message) (delivery.Outcome, bool) {
		if sent++; sent%(batchRows/4) == 0 {
			time.Sleep(20 * r.timing.catchUpPatience)
		}
		return delivery.Confirmed, true
	})
	r.start()
	r.awaitCount("outbox", 0)
	requireKeyOrder(t, r.awaitMessages("orders", rows))
	require.Greater(t, len(broker.received("orders")), rows, "a round was put off amid the transaction")
}
