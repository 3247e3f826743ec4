package wal_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/hack/sandbox"
	"github.com/waybill-operator/waybill/internal/relayspec"
	"github.com/waybill-operator/waybill/test/testenv"
)

func TestRowsThatTheSlotMissedAreNeverASilentGap(t *testing.T) {
	t.Parallel()
	const (
		dropSlot = "SELECT pg_drop_replication_slot(slot) FROM waybill_slots"
		replace  = "ALTER TABLE outboxevent RENAME TO former; CREATE TABLE outboxevent (LIKE former INCLUDING ALL)"
	)
	for name, c := range map[string]struct {
		running bool
		// Between breaks and hides a row is written that the slot misses.
		breaks, hides, cause string
	}{
		"slot dropped":   {breaks: dropSlot, cause: "is gone"},
		"slot recreated": {breaks: dropSlot, hides: "SELECT pg_create_logical_replication_slot(slot, 'pgoutput') FROM waybill_slots", cause: "moved or recreated"},
		"slot advanced":  {hides: "SELECT pg_replication_slot_advance(slot, pg_current_wal_flush_lsn()) FROM waybill_slots", cause: "moved or recreated"},

		"table replaced":                   {breaks: replace, cause: "table was replaced"},
		"table replaced under the relay":   {running: true, breaks: replace, cause: "table was replaced"},
		"publication dropped":              {breaks: "DROP PUBLICATION p", cause: "publication p"},
		"publication dropped and restored": {running: true, breaks: "DROP PUBLICATION p", hides: "CREATE PUBLICATION p FOR TABLE outboxevent", cause: "publication p"},
		"table unpublished for a moment": {
			running: true, breaks: "ALTER PUBLICATION p DROP TABLE outboxevent", hides: "ALTER PUBLICATION p ADD TABLE outboxevent", cause: "publication p",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			r.config.Postgres.WAL.Publication = "p"
			relay := r.startStreaming()
			r.insertAndDelete("sent")
			r.expect("sent")
			if !c.running {
				relay.stop()
			}
			if c.running { // in one transaction, so that the relay cannot look in between
				r.exec(c.breaks + ";" + insertSQL("missed") + c.hides)
			} else {
				r.exec(c.breaks)
				r.insert("missed")
				r.exec(c.hides)
				relay = r.start()
			}

			require.Contains(t, relay.awaitProblem(relayspec.ReasonSlotGap).Message, "may have been missed")
			r.insertAndDelete("during-the-gap")
			require.Equal(t, []string{"sent"}, r.received())
			relay.closeGap(c.cause, refill)
			r.expect("sent", "missed", "during-the-gap")
		})
	}
}

func TestRunningBothStatementsOfAGapsRemedySkipsNoRow(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.startStreaming().stop()
	r.exec("SELECT pg_drop_replication_slot(slot) FROM waybill_slots")
	r.insert("missed")
	problem := r.start().awaitProblem(relayspec.ReasonSlotGap)
	r.insertAndDelete("during-the-gap")
	r.exec(strings.Join(statements(problem), ""))
	r.expect("missed", "during-the-gap")
}

func TestRowsOfAReplacedTableComeBeforeThoseOfItsSuccessor(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.startStreaming().stop()
	r.insertAndDelete("former")
	r.exec("DROP TABLE outboxevent;" + debeziumTable)
	r.insert("successor")
	r.start().closeGap("table was replaced", refill)
	r.expect("former", "successor")
}

func TestInvalidatedSlotIsReportedAndMayBeSkipped(t *testing.T) {
	t.Parallel()
	r := newRigOn(t, testenv.StartPostgres(t, sandbox.PostgresConfig{Settings: map[string]string{"max_slot_wal_keep_size": "64MB"}}))
	r.startStreaming().stop()
	r.config.Suspend = true
	relay := r.start()
	limited := relay.awaitSlot("the slot", func(s *relayspec.Slot) bool { return s.WALStatus == "reserved" })
	require.Positive(t, *limited.SafeBytes)
	relay.stop()

	r.insert("missed")
	for range 6 {
		r.exec("SELECT pg_logical_emit_message(false, 'x', 'x'), pg_switch_wal()")
	}
	r.exec("CHECKPOINT")
	r.config.Suspend = false
	relay = r.start()
	relay.awaitSlot("the gap", func(s *relayspec.Slot) bool { return strings.Contains(s.Gap, "wal_removed") })
	r.insertAndDelete("during-the-gap")
	relay.closeGap("invalidated", skip)
	r.expect("during-the-gap")
	relay.awaitStatus("recovery", func(s relayspec.Status) bool { return s.Problem == nil && s.Facts != nil && s.Facts.Slot.Gap == "" })
}

func TestFailoverToALaggingStandby(t *testing.T) {
	t.Parallel()
	primary := testenv.StartPostgres(t, sandbox.PostgresConfig{})
	synced, unsynced := newRigOn(t, primary), newRigOn(t, primary)
	synced.exec("SELECT pg_create_physical_replication_slot('standby', true)")
	standby := testenv.StartStandby(t, primary, sandbox.PostgresConfig{
		Settings: map[string]string{"primary_slot_name": "standby", "hot_standby_feedback": "on", "sync_replication_slots": "on"},
	})
	onStandby := func(r *rig) string { return strings.Replace(r.db.URL, primary.Addr, standby.Addr, 1) }
	observer := &rig{T: t, db: connect(t, onStandby(synced))}
	synced.await("SELECT xmin IS NOT NULL FROM pg_replication_slots WHERE slot_name = 'standby'")

	relays := []relay{synced.startStreaming()}
	testenv.WaitFor(t, "the standby's copy of the slot", func() bool {
		synced.exec("SELECT pg_log_standby_snapshot()")
		return value[bool](observer, "SELECT count(*) = 1 FROM pg_replication_slots WHERE synced AND NOT temporary")
	})
	observer.exec("ALTER SYSTEM SET sync_replication_slots = off")
	observer.exec("SELECT pg_reload_conf()")
	observer.await("SELECT count(*) = 0 FROM pg_stat_activity WHERE backend_type = 'slotsync worker'")
	relays = append(relays, unsynced.startStreaming())
	observer.await("SELECT pg_last_wal_replay_lsn() >= $1", synced.now())

	// The old primary goes on for a while, so the relay has seen positions that the new one will use again.
	require.NoError(t, standby.Promote(t.Context()))
	for i, r := range []*rig{synced, unsynced} {
		r.exec("SELECT pg_logical_emit_message(false, 'x', repeat('x', 1000000))")
		r.insert("erased")
		r.expect("erased")
		r.awaitConfirmed()

		r.db = connect(t, onStandby(r))
		r.insert("after-1", "after-2")
		r.exec("UPDATE outboxevent_lease SET expires_at = '-infinity'")
		r.config.Postgres.URI = r.db.URL
		require.NoError(t, relays[i].Configure(r.config))
	}
	synced.expect("erased", "after-1", "after-2")
	relays[1].closeGap("is gone", refill)
	unsynced.expect("erased", "after-1", "after-2")
}
