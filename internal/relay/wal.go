package relay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/jackc/pglogrepl"

	"github.com/waybill-operator/waybill/internal/relayspec"
)

// walMode reads the table's inserts from a logical replication slot, in commit order.
type walMode struct {
	catchUpPatience time.Duration
	// feed is that of the source that is open, for observe.
	feed atomic.Pointer[walFeed]
}

func (m *walMode) open(ctx context.Context, s *Session) (Source, error) {
	server, err := readWALServer(ctx, s)
	if err != nil {
		return nil, err
	}
	if err := server.check(); err != nil {
		return nil, err
	}
	if err := s.checkUnchanged(ctx); err != nil {
		return nil, errors.Join(err, errWALChanged)
	}
	w := &walSource{Session: s, server: server, slot: server.slotName(s), application: server.derivedName(s.Table), patience: m.catchUpPatience}
	if err := endReaders(ctx, s, w.application, w.application+snapshotSuffix); err != nil {
		return nil, err
	}
	err = w.prepare(ctx)
	if err == nil {
		err = w.start(ctx)
	}
	if err != nil {
		w.disconnect()
		return nil, err
	}
	m.feed.Store(w.feed)
	return w, nil
}

func (m *walMode) observe(ctx context.Context, s *Session, facts *relayspec.Facts) error {
	server, err := readWALServer(ctx, s)
	if err != nil {
		return err
	}
	name := server.slotName(s)
	slot, err := readSlot(ctx, s, name)
	if err != nil {
		return err
	}
	state, err := loadWALState(ctx, s)
	if err != nil {
		return err
	}

	facts.Slot = &relayspec.Slot{Name: name, Dropped: s.Config.Postgres.WAL.Retire && (state == nil || state.Phase != phaseDropping)}
	if slot != nil {
		facts.Slot = &slot.Slot
	}
	facts.Slot.DropCommand = dropSlotSQL(name)
	if state != nil && state.Phase == phaseGap {
		facts.Slot.Gap = state.Gap
	}
	// What is still in the WAL cannot be counted without reading it.
	facts.Backlog = relayspec.Backlog{Estimated: true}
	if feed := m.feed.Load(); feed != nil && !s.Config.Suspend {
		if rows, since := feed.outstanding(); rows > 0 {
			facts.Backlog.Rows, facts.Backlog.OldestAgeSeconds = rows, max(0, time.Since(since).Seconds())
		}
	}
	return nil
}

// prepare leaves the source with a slot that has every row not yet sent, or with no state if the
// slot is retired, or it says what a person must do. Each step is recorded before the next, so a
// crash at any point is picked up by the next session.
func (w *walSource) prepare(ctx context.Context) (err error) {
	if w.state, err = loadWALState(ctx, w.Session); err != nil {
		return err
	}
	if w.state != nil && w.state.Phase == phaseDropping {
		return w.dropSlot(ctx)
	}
	if st := w.state; st != nil && st.Phase == phaseStream && st.Position >= st.AnchorLSN {
		st.FormerOID = 0 // all its rows are sent
	}
	now, err := w.find(ctx)
	if err != nil {
		return err
	}
	retire := w.Config.Postgres.WAL.Retire
	switch {
	case w.state == nil && now.slot == nil && retire:
		return nil
	case now.slot == nil && retire && w.state.Position == 0 && w.state.Phase != phaseGap:
		return w.dropSlot(ctx)
	case w.state == nil && now.slot == nil:
		w.state = &walState{Phase: phaseSnapshot}
	case w.state == nil:
		w.state = &walState{Phase: phaseStream}
		if now.slot.invalid() {
			w.state.Slot = w.slot
			w.state.Phase, w.state.Gap = phaseGap, w.state.gapCause(now)
		}
		w.Log.Info("taking over a replication slot", "slot", w.slot, "position", now.slot.confirmed.String())
	case w.state.Position != 0:
		if cause := w.state.gapCause(now); cause != "" {
			if err := w.state.openGap(ctx, w.Session, cause); err != nil {
				return err
			}
		}
	}
	if w.state.Position == 0 && (w.state.Phase != phaseGap || !retire) {
		if err := w.anchor(ctx, now); err != nil {
			return err
		}
	}
	if w.state.Phase == phaseGap {
		return w.state.gapProblem(w.Table)
	}
	if err := w.publication.check(ctx); err != nil {
		return err
	}
	if now.slot != nil && !now.slot.Failover && w.server.version >= postgres17 {
		if err := w.replication.Exec(ctx, `ALTER_REPLICATION_SLOT "`+w.slot+`" (FAILOVER true)`).Close(); err != nil {
			return fmt.Errorf("make %s a failover slot: %w", w.slot, err)
		}
	}
	if w.state.Timeline == now.timeline {
		return nil
	}
	w.state.Timeline, w.state.Position = now.timeline, max(w.state.Position, now.slot.confirmed)
	return w.state.save(ctx, w.Session)
}

// find reads the slot, the publication and the server's identity.
func (w *walSource) find(ctx context.Context) (now walFindings, err error) {
	if w.state != nil && w.state.Slot != w.slot {
		former, err := readSlot(ctx, w.Session, w.state.Slot)
		if err != nil {
			return now, err
		}
		if former != nil && former.database == w.server.database {
			return now, &relayspec.Problem{
				Reason:  relayspec.ReasonSlotUnusable,
				Message: fmt.Sprintf("the table is read through replication slot %s, not %s", former.Name, w.slot),
				Remedy:  "Name that slot. Or, to give up the rows that it holds, run: " + dropSlotSQL(former.Name),
			}
		}
	}
	if now.slot, err = readSlot(ctx, w.Session, w.slot); err != nil {
		return now, err
	}
	if now.slot != nil {
		if err := now.slot.usable(w.server); err != nil {
			return now, err
		}
	}
	now.name, now.tableOID = w.slot, w.Table.OID

	w.publication = publication{Session: w.Session, server: w.server}
	fallback := w.server.derivedName(w.Table)
	switch {
	case w.state != nil:
		fallback = w.state.Publication
	case now.slot != nil && w.slot != fallback:
		fallback = debeziumPublication
	}
	w.publication.name = cmp.Or(w.Config.Postgres.WAL.Publication, fallback)
	if now.fingerprint, err = w.publication.fingerprint(ctx); err != nil {
		return now, err
	}

	if err := w.connectReplication(ctx); err != nil {
		return now, err
	}
	system, err := pglogrepl.IdentifySystem(ctx, w.replication)
	now.systemID, now.timeline = system.SystemID, system.Timeline
	return now, err
}

// anchor puts a publication and a slot in place, and records the point from which the slot has
// every row. After a gap that happens at once, so that the gap stops growing while a person decides.
func (w *walSource) anchor(ctx context.Context, now walFindings) error {
	st, exists := w.state, now.fingerprint != ""
	// A publication made now would not cover what a slot that is taken over already holds.
	takeover := st.Phase == phaseStream && st.Publication == ""
	st.OwnsPublication = !takeover && (!exists || st.OwnsPublication && st.Publication == w.publication.name)
	st.Slot, st.Publication = w.slot, w.publication.name
	if !takeover {
		if err := st.save(ctx, w.Session); err != nil {
			return err
		}
	}
	err := w.publication.check(ctx)
	if err != nil && st.OwnsPublication {
		if err = w.publication.establish(ctx, exists); err == nil {
			err = w.publication.check(ctx)
		}
	}
	if err != nil {
		return err
	}
	if st.Fingerprint, err = w.publication.fingerprint(ctx); err != nil {
		return err
	}
	if st.Fingerprint == "" {
		return errWALChanged
	}

	if now.slot != nil && !now.slot.invalid() {
		st.Position = now.slot.confirmed
		err = w.DB.QueryRow(ctx, `SELECT pg_current_wal_flush_lsn(), pg_current_snapshot()::text`).Scan(&st.AnchorLSN, &st.AnchorSnapshot)
	} else {
		err = w.createSlot(ctx, now.slot != nil)
	}
	if err != nil {
		return err
	}
	if st.TableOID != w.Table.OID && st.SystemID == now.systemID {
		st.FormerOID = st.TableOID
	}
	st.TableOID, st.SystemID, st.Timeline = w.Table.OID, now.systemID, now.timeline
	return st.save(ctx, w.Session)
}

// createSlot leaves the snapshot connection in a transaction that sees exactly the rows before the slot.
func (w *walSource) createSlot(ctx context.Context, replace bool) error {
	if replace {
		if _, err := w.DB.Exec(ctx, dropSlotSQL(w.slot)); err != nil {
			return fmt.Errorf("drop invalid replication slot %s: %w", w.slot, err)
		}
	}
	options := pglogrepl.CreateReplicationSlotOptions{Mode: pglogrepl.LogicalReplication, SnapshotAction: "EXPORT_SNAPSHOT"}
	if w.server.version >= postgres17 {
		options.SnapshotAction = "(SNAPSHOT 'export', FAILOVER true)"
	}
	w.Log.Info("creating a replication slot, which waits for transactions that are open", "slot", w.slot)
	created, err := pglogrepl.CreateReplicationSlot(ctx, w.replication, `"`+w.slot+`"`, "pgoutput", options)
	if hasCode(err, codeLimitExceeded) {
		return &relayspec.Problem{
			Reason:  relayspec.ReasonWALUnavailable,
			Message: "every replication slot of the server is taken",
			Remedy:  "Drop a slot that is no longer read, or raise max_replication_slots.",
		}
	}
	if err != nil {
		return fmt.Errorf("create replication slot %s: %w", w.slot, err)
	}
	st := w.state
	if st.AnchorLSN, err = pglogrepl.ParseLSN(created.ConsistentPoint); err != nil {
		return err
	}
	if err := w.beginSnapshot(ctx, "SET TRANSACTION SNAPSHOT "+literal(created.SnapshotName)); err != nil {
		return err
	}
	results, err := w.snapshot.Exec(ctx, `SELECT pg_current_snapshot()`).ReadAll()
	if err != nil {
		return err
	}
	st.Position, st.AnchorSnapshot = st.AnchorLSN, string(results[0].Rows[0][0])
	return nil
}

// dropSlot removes the slot, the relay's own publication, and last the record of both.
func (w *walSource) dropSlot(ctx context.Context) error {
	st := w.state
	if _, err := w.DB.Exec(ctx, `SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots
		WHERE slot_name = $1 AND database = current_database() AND `+w.Fence, st.Slot); err != nil {
		return fmt.Errorf("drop replication slot %s: %w", st.Slot, err)
	}
	if st.OwnsPublication {
		// One that the table's owner created on the relay's advice is that owner's to drop.
		_, err := w.DB.Exec(ctx, "DROP PUBLICATION IF EXISTS "+publication{name: st.Publication}.sql())
		if err != nil && !hasCode(err, codeInsufficientPrivilege) {
			return fmt.Errorf("drop publication %s: %w", st.Publication, err)
		}
	}
	if err := execFenced(ctx, w.Session, `DELETE FROM `+w.Table.sibling(slotsTable)+` WHERE outbox = $1 AND `+w.Fence, w.Table.Name); err != nil {
		return err
	}
	w.Log.Info("dropped the replication slot", "slot", st.Slot)
	w.state = nil
	return nil
}
