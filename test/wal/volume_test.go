package wal_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/hack/sandbox"
	"github.com/waybill-operator/waybill/test/bench/report"
	"github.com/waybill-operator/waybill/test/testenv"
)

func newWideRig(t *testing.T, pg *sandbox.Postgres) *rig {
	r := newRigOn(t, pg)
	r.exec("ALTER TABLE outboxevent ALTER payload TYPE text, ALTER payload SET STORAGE EXTERNAL")
	r.config.Kafka.Compression = "LZ4" // spares the brokers
	return r
}

// fill writes rows of 8 KiB, so many to a transaction.
func (r *rig) fill(rows, each int) (ids []string) {
	for n := range rows {
		ids = append(ids, fmt.Sprint(n))
		if n%each == 0 {
			r.exec(`INSERT INTO outboxevent SELECT n, 'Order', 'k', '', repeat('x', 8192) FROM generate_series($1::int, $2::int) n`, n, n+each-1)
		}
	}
	return ids
}

const bothPiecesWait = `SELECT count(*) = 2 FROM pg_stat_activity WHERE query LIKE 'SELECT data FROM pg_logical_slot_peek%' AND wait_event = 'ClientWrite'`

func TestACatchUpDoesNotHoldBackVacuumThroughABrokerOutage(t *testing.T) {
	t.Parallel()
	r := newWideRig(t, testenv.StartPostgres(t, sandbox.PostgresConfig{}))
	r.startStreaming().stop()
	ids := r.fill(4500, 900) // so that the round is put off amid a transaction
	r.exec("TRUNCATE outboxevent")
	r.broker.Cut()
	r.start()
	r.await(bothPiecesWait)
	r.await(`SELECT count(*) = 0 FROM pg_stat_activity WHERE query LIKE 'SELECT data FROM pg_logical_slot_peek%'`)
	require.Zero(t, value[int](r, "SELECT count(*) FROM pg_ls_tmpdir()"))

	r.broker.Heal()
	r.insert("last")
	r.expect(append(ids, "last")...)
	r.awaitConfirmed()
}

// These write much WAL, which every slot of a server must read. So they have one of their own, and take turns.
func TestVolume(t *testing.T) {
	t.Parallel()
	pg := testenv.StartPostgres(t, sandbox.PostgresConfig{})

	t.Run("an idle outbox holds no WAL of other tables", func(t *testing.T) {
		r := newRigOn(t, pg)
		r.startStreaming()
		r.exec(`CREATE TABLE other (filler text STORAGE EXTERNAL); INSERT INTO other SELECT repeat('x', 1000000) FROM generate_series(1, 200)`)
		r.awaitConfirmed()
		testenv.WaitFor(t, "the WAL to be released", func() bool {
			r.exec("SELECT pg_log_standby_snapshot()") // which the server does by itself every 15 s
			return value[bool](r, "SELECT pg_current_wal_lsn() - restart_lsn < 1e6"+ownSlot)
		})
	})

	t.Run("a transaction larger than the relay's memory passes in pieces", func(t *testing.T) {
		r := newWideRig(t, pg)
		relay := r.startStreaming()
		r.expect(r.fill(12_000, 12_000)...)
		peak, err := report.PeakRSS(relay.PID())
		require.NoError(t, err)
		require.Less(t, peak, int64(64<<20))
	})

	t.Run("a catch-up through SQL that is cut short by a crash loses nothing", func(t *testing.T) {
		r := newWideRig(t, pg)
		r.startStreaming().stop()
		ids := r.fill(4500, 100)
		r.exec("TRUNCATE outboxevent")
		r.broker.Cut()
		relay := r.start()
		r.await(bothPiecesWait)
		relay.crash()

		r.broker.Heal()
		relay = r.start()
		r.expect(ids...)
		require.Contains(t, relay.Log(), "catching up through SQL")
		r.insert("streamed")
		r.expect(append(ids, "streamed")...)
		require.Len(t, r.received(), len(ids)+1, "the stream goes on where the catch-up ended")
		r.awaitConfirmed()
		require.Zero(t, value[int](r, "SELECT count(*) FROM pg_replication_slots WHERE temporary"))
	})

	t.Run("a catch-up needs no spare slot", func(t *testing.T) {
		r := newWideRig(t, pg)
		r.startStreaming().stop()
		ids := r.fill(4500, 100)
		r.exec(`SELECT pg_create_physical_replication_slot('taken_' || n)
			FROM generate_series(1, current_setting('max_replication_slots')::int - (SELECT count(*) FROM pg_replication_slots)) n`)
		defer r.exec("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_type = 'physical'")
		relay := r.start()
		r.expect(ids...)
		require.Contains(t, relay.Log(), "one backend decodes")
	})

	t.Run("a server that refuses the catch-up's temporary file is streamed from", func(t *testing.T) {
		r := newWideRig(t, pg)
		r.startStreaming().stop()
		ids := r.fill(4500, 100)
		r.exec("ALTER DATABASE " + r.db.Name + " SET temp_file_limit = '1MB'")
		relay := r.start()
		r.expect(ids...)
		require.Contains(t, relay.Log(), "temp_file_limit")
	})
}
