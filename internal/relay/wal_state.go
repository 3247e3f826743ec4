package relay

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"

	"github.com/waybill-operator/waybill/internal/relayspec"
)

const slotsTable = "waybill_slots"

// walPhase is what the relay does next with its slot. A person ends a gap by setting the phase.
type walPhase string

const (
	phaseSnapshot walPhase = "Snapshot"
	phaseStream   walPhase = "Stream"
	phaseGap      walPhase = "Gap"
	phaseDropping walPhase = "Dropping"
)

// walState is the relay's own record of its slot. A slot cannot tell that it was lost and made
// again, or that rows went unpublished for a while; comparing it with this record can.
type walState struct {
	Slot, Publication string
	OwnsPublication   bool
	Phase             walPhase
	Gap               string
	// Position is written before the slot is told it, so a slot that is further was moved by someone
	// else. It is zero until the fields below are set.
	Position pglogrepl.LSN

	SystemID string
	Timeline int32
	// TableOID is the outbox, and FormerOID the table that had its name before, or zero.
	TableOID, FormerOID uint32
	// Fingerprint changes when the publication stops covering the table, even if it does so again later.
	Fingerprint string
	// The slot has every row that committed after AnchorLSN. AnchorSnapshot sees those that came before.
	AnchorLSN      pglogrepl.LSN
	AnchorSnapshot string
}

// ownSlotsTable is shared by the outboxes of a schema, so that no two can take the same slot.
func (t *Table) ownSlotsTable() ownTable {
	return ownTable{name: t.sibling(slotsTable), mark: "slots", rights: "SELECT, INSERT, UPDATE, DELETE", definition: `(
  outbox text PRIMARY KEY,
  slot text NOT NULL UNIQUE,
  publication text NOT NULL,
  owns_publication boolean NOT NULL,
  phase text NOT NULL CHECK (phase IN ('Snapshot', 'Stream', 'Gap', 'Dropping')),
  gap text NOT NULL,
  position pg_lsn NOT NULL,
  system_id text NOT NULL,
  timeline integer NOT NULL,
  table_oid oid NOT NULL,
  former_oid oid NOT NULL,
  fingerprint text NOT NULL,
  anchor_lsn pg_lsn NOT NULL,
  anchor_snapshot text NOT NULL
)`}
}

const stateColumns = `slot, publication, owns_publication, phase, gap, position, system_id, timeline,
	table_oid, former_oid, fingerprint, anchor_lsn, anchor_snapshot`

// loadWALState returns nil if the table has never had a slot, or has retired it.
func loadWALState(ctx context.Context, s *Session) (*walState, error) {
	var st walState
	err := s.DB.QueryRow(ctx, `SELECT `+stateColumns+` FROM `+s.Table.sibling(slotsTable)+` WHERE outbox = $1`, s.Table.Name).Scan(
		&st.Slot, &st.Publication, &st.OwnsPublication, &st.Phase, &st.Gap, &st.Position, &st.SystemID, &st.Timeline,
		&st.TableOID, &st.FormerOID, &st.Fingerprint, &st.AnchorLSN, &st.AnchorSnapshot)
	switch {
	case errors.Is(err, pgx.ErrNoRows):
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("read %s: %w", slotsTable, err)
	}
	return &st, nil
}

// flushedSQL is a condition that holds always, and has the commit wait for the disk. Only CASE is sure to leave a stronger setting alone.
const flushedSQL = `CASE current_setting('synchronous_commit') WHEN 'off' THEN set_config('synchronous_commit', 'local', true) <> '' ELSE true END`

func (st *walState) save(ctx context.Context, s *Session) error {
	err := execFenced(ctx, s, `INSERT INTO `+s.Table.sibling(slotsTable)+` (outbox, `+stateColumns+`)
		SELECT $1::text, $2::text, $3::text, $4::boolean, $5::text, $6::text, $7::pg_lsn, $8::text, $9::integer,
			$10::oid, $11::oid, $12::text, $13::pg_lsn, $14::text
		WHERE `+s.Fence+` AND `+flushedSQL+`
		ON CONFLICT (outbox) DO UPDATE SET (`+stateColumns+`) = ($2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14)`,
		s.Table.Name, st.Slot, st.Publication, st.OwnsPublication, string(st.Phase), st.Gap, st.Position.String(), st.SystemID,
		st.Timeline, int64(st.TableOID), int64(st.FormerOID), st.Fingerprint, st.AnchorLSN.String(), st.AnchorSnapshot)
	if hasCode(err, codeUniqueViolation) {
		return &relayspec.Problem{
			Reason:  relayspec.ReasonSlotUnusable,
			Message: fmt.Sprintf("replication slot %s belongs to the relay of another table, as %s says", st.Slot, s.Table.sibling(slotsTable)),
			Remedy:  "Give each table its own slot. pg_copy_logical_replication_slot makes one at the same position.",
		}
	}
	return err
}

// errWALChanged ends a session, so that the next one looks at everything afresh.
var errWALChanged = &relayspec.Problem{
	Reason: relayspec.ReasonDatabaseError, Message: "the lease, the table, its slot or its publication has changed", Remedy: "The relay is checking them afresh.",
}

func execFenced(ctx context.Context, s *Session, sql string, args ...any) error {
	tag, err := s.DB.Exec(ctx, sql, args...)
	if err != nil {
		return fmt.Errorf("write %s: %w", slotsTable, err)
	}
	if tag.RowsAffected() == 0 {
		return errWALChanged
	}
	return nil
}

// walFindings is what the database says now of the things that a walState records.
type walFindings struct {
	// slot is the slot called name, or nil if there is none.
	name        string
	slot        *slotFacts
	systemID    string
	timeline    int32
	tableOID    uint32
	fingerprint string
}

// gapCause says why the slot may lack rows that the relay has not sent, or nothing if it has them all.
func (st *walState) gapCause(now walFindings) string {
	switch {
	case now.slot == nil || now.name != st.Slot:
		return fmt.Sprintf("replication slot %s is gone, by a failover, a restore or a drop", st.Slot)
	case now.slot.invalid():
		return fmt.Sprintf("PostgreSQL invalidated replication slot %s (%s)", st.Slot, now.slot.invalidation)
	case now.systemID != st.SystemID:
		return "the database was moved to another cluster"
	case now.tableOID != st.TableOID:
		return "the table was replaced by another of the same name"
	case now.fingerprint != st.Fingerprint:
		return fmt.Sprintf("publication %s was dropped or altered", st.Publication)
	case now.slot.synced && now.timeline != st.Timeline:
		// A promoted standby may have the slot's last position and not yet its record.
		return ""
	case now.slot.confirmed > st.Position:
		return fmt.Sprintf("something else moved or recreated replication slot %s: it is at %s and the relay left it at %s", st.Slot, now.slot.confirmed, st.Position)
	}
	return ""
}

// inAcceptedGap says that a person has accepted that rows at this position may be missing.
func (st *walState) inAcceptedGap(position pglogrepl.LSN) bool {
	return st.Gap != "" && position < st.AnchorLSN
}

// openGap records a gap. The slot is anchored anew by whichever session comes next.
func (st *walState) openGap(ctx context.Context, s *Session, cause string) error {
	st.Phase, st.Gap, st.Position = phaseGap, cause, 0
	return st.save(ctx, s)
}

func (st *walState) gapProblem(t *Table) error {
	// Only the first choice counts: a later Stream would cut short the snapshot that was asked for.
	set := func(phase walPhase) string {
		return fmt.Sprintf("UPDATE %s SET phase = '%s' WHERE outbox = %s AND phase = '%s';", t.sibling(slotsTable), phase, literal(t.Name), phaseGap)
	}
	return &relayspec.Problem{
		Reason:  relayspec.ReasonSlotGap,
		Message: "rows may have been missed: " + st.Gap,
		Remedy: "New rows are kept, and wait. To send every row that is still in the table and go on, run: " + set(phaseSnapshot) +
			" To go on without them: " + set(phaseStream),
	}
}
