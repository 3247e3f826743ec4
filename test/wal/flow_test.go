package wal_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/hack/sandbox"
	"github.com/waybill-operator/waybill/internal/relayspec"
	"github.com/waybill-operator/waybill/test/testenv"
)

func TestSnapshotComesFirstAndThenInsertsInCommitOrder(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.insert("old-2", "old-1", "old-3")
	relay := r.startStreaming()

	slow, err := r.db.Pool.Begin(t.Context())
	require.NoError(t, err)
	_, err = slow.Exec(t.Context(), insertSQL("began-first"))
	require.NoError(t, err)
	r.insert("committed-first")
	require.NoError(t, slow.Commit(t.Context()))
	r.exec("BEGIN;" + insertSQL("rolled-back") + "ROLLBACK")
	r.exec("UPDATE outboxevent SET id = 'updated' WHERE id = 'old-1'")
	r.insertAndDelete("deleted")
	sent := []string{"old-2", "old-1", "old-3", "committed-first", "began-first", "deleted"}
	r.expect(sent...)
	require.True(t, value[bool](r, "SELECT pubinsert AND NOT (pubupdate OR pubdelete OR pubtruncate OR puballtables) FROM pg_publication"))
	require.Equal(t, 5, value[int](r, "SELECT count(*) FROM outboxevent"), "a Debezium table is left alone")

	r.awaitConfirmed()
	relay.stop()
	r.insert("while-stopped")
	slot := r.start().awaitSlot("a slot", func(s *relayspec.Slot) bool { return s.WALStatus == "reserved" })
	require.True(t, slot.Failover)
	require.Positive(t, slot.RetainedBytes)
	r.expect(append(sent, "while-stopped")...)
	require.Len(t, r.received(), len(sent)+1, "a graceful stop repeats nothing")
}

func TestCrashDuringTheSnapshotLosesAndReordersNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.exec("ALTER TABLE outboxevent ADD seq serial")
	r.insert("old-1", "updated-since", "old-2")
	r.broker.Cut()
	relay := r.start()
	r.await("SELECT position > '0/0' FROM waybill_slots")
	relay.crash()
	require.Equal(t, "Snapshot", value[string](r, "SELECT phase FROM waybill_slots"))

	r.insertAndDelete("new-1")
	r.insert("new-2")
	r.exec("UPDATE outboxevent SET type = 'Touched' WHERE id IN ('updated-since', 'new-2')")
	r.broker.Heal()
	r.startStreaming()
	r.insert("new-3")
	r.expect("old-1", "updated-since", "old-2", "new-1", "new-2", "new-3")
}

func TestSlotNeverPassesAnUnconfirmedRow(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.exec("ALTER DATABASE " + r.db.Name + " SET wal_sender_timeout = '2s'")
	relay := r.startStreaming()
	r.insert("confirmed")
	r.expect("confirmed")

	r.broker.DropRequests()
	r.insertAndDelete("unconfirmed")
	after := r.now()
	// Keepalives go past the row, and the relay has a chance to record one of them.
	r.await("SELECT sent_lsn > $1 FROM pg_stat_replication WHERE pid IN (SELECT active_pid"+ownSlot+")", after)
	for range 2 {
		r.await("SELECT xmin::text <> $1 FROM waybill_slots", value[string](r, "SELECT xmin::text FROM waybill_slots"))
	}
	require.True(t, value[bool](r, "SELECT confirmed_flush_lsn < $1"+ownSlot, after))
	relay.crash()
	require.Equal(t, []string{"confirmed"}, r.received())

	r.broker.Heal()
	r.start()
	r.expect("confirmed", "unconfirmed")
	r.awaitConfirmed()
}

func TestDeletedRowIsParkedOnceBeforeTheSlotAdvances(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.config.RetryParked = relayspec.Duration(1e8)
	r.startStreaming().stop()
	slot, earlier := r.slot(), r.db.Name
	r.exec("SELECT pg_copy_logical_replication_slot($1, $2)", slot, earlier)
	position := value[string](r, "SELECT position::text FROM waybill_slots")
	for _, id := range []string{"late-2", "late-1"} {
		r.exec(`INSERT INTO outboxevent VALUES ('` + id + `', 'Late', 'k', 'Placed', '{"whole": true}'); DELETE FROM outboxevent`)
	}
	r.insert("flows")
	relay, end := r.start(), r.now()
	const parked = `SELECT coalesce(string_agg(id || convert_from(payload, 'UTF8'), ' ' ORDER BY seq), '') FROM outboxevent_parked`
	const both = `late-2{"whole": true} late-1{"whole": true}`
	r.await("SELECT confirmed_flush_lsn >= $1 FROM pg_replication_slots WHERE slot_name = $2", end, slot)
	require.Equal(t, both, value[string](r, parked))
	r.expect("flows")

	// This is what a crash between parking and recording the position leaves.
	relay.crash()
	r.exec("SELECT pg_drop_replication_slot($1), pg_copy_logical_replication_slot($2, $1), pg_drop_replication_slot($2)", slot, earlier)
	r.exec("UPDATE waybill_slots SET position = $1", position)
	r.start()
	r.awaitConfirmed()
	require.Equal(t, both, value[string](r, parked))

	r.consume("Late")
	r.expect("flows", "late-2", "late-1")
	r.await("SELECT count(*) = 0 FROM outboxevent_parked")
}

func TestNewLeaderEndsTheFrozenLeadersWalsender(t *testing.T) {
	t.Parallel()
	// On a server of its own, no other test's WAL can start a catch-up through SQL, which replaces the walsender.
	r := newRigOn(t, testenv.StartPostgres(t, sandbox.PostgresConfig{Settings: map[string]string{"wal_sender_timeout": "0"}}))
	frozen := r.startStreaming()
	standby := r.start()
	standby.awaitStatus("a standby", func(s relayspec.Status) bool { return s.Role == relayspec.RoleStandby })
	const sender = "SELECT active_pid" + ownSlot
	former := value[int](r, sender)
	require.NoError(t, frozen.Freeze())
	r.insertAndDelete("while-frozen")
	r.expect("while-frozen")

	successor := value[int](r, sender)
	require.NotEqual(t, former, successor)
	require.NoError(t, frozen.Thaw())
	frozen.awaitStatus("the old leader to stand by", func(s relayspec.Status) bool { return s.Role == relayspec.RoleStandby })
	r.insertAndDelete("after-the-thaw")
	r.expect("while-frozen", "after-the-thaw")
	require.Equal(t, successor, value[int](r, sender), "the thawed leader leaves its successor's walsender alone")
}

func TestDatabaseRestartsAreNoGap(t *testing.T) {
	t.Parallel()
	pg := testenv.StartPostgres(t, sandbox.PostgresConfig{})
	r := newRigOn(t, pg)
	r.startStreaming()
	var ids []string
	// A shutdown waits for the slot's reader, and a crash takes the slot back to the last checkpoint.
	for name, end := range map[string]func() error{"shutdown": pg.Stop, "crash": pg.Kill} {
		r.insertAndDelete("confirmed before the " + name)
		r.awaitConfirmed()
		r.insertAndDelete("just before the " + name)
		require.NoError(t, end())
		require.NoError(t, pg.Restart(t.Context()))
		r.db.Pool.Reset()
		ids = append(ids, "confirmed before the "+name, "just before the "+name)
		r.expect(ids...)
	}
	r.awaitConfirmed()
}

func TestRetiredSlotIsDroppedOnlyOnceDrained(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.startStreaming().stop()
	r.insertAndDelete("last")
	r.broker.Cut()
	r.config.Postgres.WAL.Retire = true
	relay := r.start()
	status := relay.awaitStatus("a row that waits", func(s relayspec.Status) bool { return s.Facts != nil && s.Facts.Backlog.Rows == 1 })
	require.False(t, status.Facts.Slot.Dropped)
	require.Equal(t, "SELECT pg_drop_replication_slot('"+r.slot()+"');", status.Facts.Slot.DropCommand)

	r.broker.Heal()
	relay.awaitSlot("the drop", func(s *relayspec.Slot) bool { return s.Dropped })
	r.expect("last")
	const left = "SELECT (SELECT count(*)" + ownSlot + ") + (SELECT count(*) FROM pg_publication) + (SELECT count(*) FROM waybill_slots)"
	require.Zero(t, value[int](r, left))

	relay.stop()
	relay = r.start()
	relay.awaitSlot("the drop", func(s *relayspec.Slot) bool { return s.Dropped })
	relay.stop()
	require.Zero(t, value[int](r, left), "a retired relay makes no new slot")
}

func TestSentRowsAreCompleted(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		table, pending string
		completion     relayspec.Completion
	}{
		"deleted by order and id": {"ADD seq bigserial UNIQUE", "true", relayspec.Completion{Type: relayspec.CompletionDelete}},
		"marked by id":            {"ADD sent boolean", "sent IS NULL", relayspec.Completion{Column: "sent"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			r.exec("ALTER TABLE outboxevent " + c.table)
			r.config.Postgres.Completion = c.completion
			r.insert("old")
			r.startStreaming()
			r.insert("new")
			r.expect("old", "new")
			r.await("SELECT count(*) = 0 FROM outboxevent WHERE " + c.pending)
		})
	}
}

func TestRowIsCompletedThoughItsCommitWasNotYetVisible(t *testing.T) {
	t.Parallel()
	r := newRigOn(t, testenv.StartPostgres(t, sandbox.PostgresConfig{
		Settings: map[string]string{"synchronous_standby_names": "absent", "synchronous_commit": "local"},
	}))
	r.config.Postgres.Completion.Type = relayspec.CompletionDelete
	r.startStreaming()
	committed := make(chan error, 1)
	go func() {
		_, err := r.db.Pool.Exec(t.Context(), "SET LOCAL synchronous_commit = on;"+insertSQL("waits"))
		committed <- err
	}()
	r.expect("waits")
	r.await("SELECT xmin::text <> $1 FROM outboxevent_lease", value[string](r, "SELECT xmin::text FROM outboxevent_lease"))
	r.exec("SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'")
	require.NoError(t, <-committed)
	r.await("SELECT count(*) = 0 FROM outboxevent")
}

func TestPartitionedTableWithOddNamesAndChangedColumns(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	const table = `"It's"."Out ""box\"`
	r.exec(`CREATE SCHEMA "It's"; ALTER DATABASE ` + r.db.Name + ` SET bytea_output = escape;
		CREATE TABLE ` + table + ` (gone int, id text, aggregatetype text, "Key" text, payload bytea) PARTITION BY LIST (aggregatetype);
		ALTER TABLE ` + table + ` DROP gone;
		CREATE TABLE leaf (payload bytea, "Key" text, aggregatetype text, id text); ALTER TABLE ` + table + ` ATTACH PARTITION leaf DEFAULT`)
	insert := func(id string) { r.exec(`INSERT INTO `+table+` VALUES ($1, 'Order', 'k', '\x00ff5c78')`, id) }
	r.config.Postgres.Table, r.config.Postgres.Columns.Key, r.config.Postgres.WAL.Publication = table, "Key", `Pub's "own", \too`
	insert("snapshot")
	relay := r.start()
	r.expect("snapshot")
	relay.stop()

	insert("before")
	r.exec(`ALTER TABLE ` + table + ` RENAME "Key" TO renamed; ALTER TABLE ` + table + ` ADD added text DEFAULT 'x'`)
	insert("after")
	r.config.Postgres.Columns.Key, r.config.Postgres.Columns.HeaderColumns = "renamed", []relayspec.HeaderColumn{{Column: "added"}}
	r.start()
	r.expect("snapshot", "before", "after")
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, record := range r.records {
		require.Equal(t, "k \x00\xff\\x", string(record.Key)+" "+string(record.Value))
	}
	require.Equal(t, "x", string(r.records[len(r.records)-1].Headers[1].Value))
}
