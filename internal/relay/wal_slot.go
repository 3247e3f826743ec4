package relay

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"

	"github.com/waybill-operator/waybill/internal/relayspec"
	"github.com/waybill-operator/waybill/internal/source"
)

// Values of server_version_num.
const (
	postgres14 = 140000
	postgres15 = 150000
	postgres17 = 170000
)

// walServer is what WAL mode needs of the server. Only standbyNames can change while a session lasts.
type walServer struct {
	version  int
	database string
	walLevel string
	// standbyNames is synchronous_standby_names.
	standbyNames string
	// maxWALSize is in bytes.
	maxWALSize int64
}

func readWALServer(ctx context.Context, s *Session) (walServer, error) {
	var server walServer
	err := s.DB.QueryRow(ctx, `SELECT current_setting('server_version_num')::integer, current_database()::text, current_setting('wal_level'),
		current_setting('synchronous_standby_names'), pg_size_bytes(current_setting('max_wal_size'))`).
		Scan(&server.version, &server.database, &server.walLevel, &server.standbyNames, &server.maxWALSize)
	return server, err
}

func (w walServer) check() error {
	switch {
	case w.version < postgres14:
		return &relayspec.Problem{Reason: relayspec.ReasonWALUnavailable, Message: "WAL mode needs PostgreSQL 14 or later", Remedy: "Upgrade the server, or use Poll mode."}
	case w.walLevel != "logical":
		return &relayspec.Problem{
			Reason:  relayspec.ReasonWALUnavailable,
			Message: "WAL mode needs wal_level = logical, and the server has " + w.walLevel,
			Remedy:  "Use Poll mode, or run this and restart the server: ALTER SYSTEM SET wal_level = logical;",
		}
	case strings.Contains(w.standbyNames, "*"):
		// Commits would then wait for the broker, and count as replicated when no standby has them.
		return &relayspec.Problem{
			Reason:  relayspec.ReasonWALUnavailable,
			Message: "synchronous_standby_names has a *, so the server could take the relay for a synchronous standby",
			Remedy:  "List the standbys by name in synchronous_standby_names, or use Poll mode.",
		}
	}
	return nil
}

var notInSlotName = regexp.MustCompile(`[^a-z0-9_]+`)

// derivedName names a table's slot, its publication and the connections that read it. The hash is
// there because slots are named across all databases of a server.
func (w walServer) derivedName(t *Table) string {
	sum := sha256.Sum256([]byte(w.database + "\x00" + t.Schema + "\x00" + t.Name))
	return fmt.Sprintf("waybill_%.30s_%x", notInSlotName.ReplaceAllString(strings.ToLower(t.Name), "_"), sum[:6])
}

func (w walServer) slotName(s *Session) string {
	return cmp.Or(s.Config.Postgres.WAL.Slot, w.derivedName(s.Table))
}

// slotFacts is a row of pg_replication_slots.
type slotFacts struct {
	relayspec.Slot
	plugin, database string
	twoPhase, synced bool
	invalidation     string
	// holder describes the process that has the slot now.
	holder string
	// Decoding reads from restart and sends from confirmed. The server's WAL ends at end.
	restart, confirmed, end pglogrepl.LSN
}

func (f *slotFacts) invalid() bool { return f.invalidation != "" }

// readSlot returns nil if there is no such slot. Columns that came after PostgreSQL 14 are read through JSON.
func readSlot(ctx context.Context, s *Session, name string) (*slotFacts, error) {
	f := slotFacts{Slot: relayspec.Slot{Name: name}}
	err := s.DB.QueryRow(ctx, `
		SELECT coalesce(s.plugin::text, ''), coalesce(s.database::text, ''), s.active, s.two_phase, coalesce(s.wal_status, ''), s.safe_wal_size,
			coalesce(s.restart_lsn, '0/0'), coalesce(s.confirmed_flush_lsn, '0/0'), pg_current_wal_flush_lsn(),
			coalesce((j->>'failover')::boolean, false), coalesce((j->>'synced')::boolean, false),
			coalesce(j->>'invalidation_reason', CASE s.wal_status WHEN 'lost' THEN 'wal_removed' ELSE '' END),
			coalesce(current_setting('synchronized_standby_slots', true), '') <> '',
			format('process %s (%s)', s.active_pid, (SELECT application_name FROM pg_stat_activity WHERE pid = s.active_pid))
		FROM pg_replication_slots s, to_jsonb(s) j WHERE s.slot_name = $1`, name).Scan(
		&f.plugin, &f.database, &f.Active, &f.twoPhase, &f.WALStatus, &f.SafeBytes, &f.restart, &f.confirmed, &f.end,
		&f.Failover, &f.synced, &f.invalidation, &f.WaitsForStandbys, &f.holder)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("read replication slot %s: %w", name, err)
	}
	if f.restart != 0 {
		f.RetainedBytes = walBetween(f.restart, f.end)
	}
	if f.confirmed != 0 {
		f.LagBytes = walBetween(f.confirmed, f.end)
	}
	return &f, nil
}

func walBetween(from, to pglogrepl.LSN) int64 { return int64(max(from, to) - from) }

// usable refuses a slot that the relay cannot or must not read.
func (f *slotFacts) usable(server walServer) error {
	var fault string
	switch {
	case f.plugin == "":
		fault = "is a physical slot"
	case f.database != server.database:
		fault = "belongs to database " + f.database
	case f.plugin != "pgoutput":
		fault = "uses plugin " + f.plugin + ", and the relay reads pgoutput"
	case f.twoPhase:
		fault = "decodes prepared transactions, which may yet roll back"
	case f.Active:
		return &relayspec.Problem{
			Reason:  relayspec.ReasonSlotInUse,
			Message: fmt.Sprintf("replication slot %s is being read by %s", f.Name, f.holder),
			Remedy:  "Stop that connector. The relay then takes over where it left off.",
		}
	default:
		return nil
	}
	return &relayspec.Problem{
		Reason:  relayspec.ReasonSlotUnusable,
		Message: fmt.Sprintf("replication slot %s %s", f.Name, fault),
		Remedy:  "Name another slot, or none to have the relay create its own.",
	}
}

func dropSlotSQL(name string) string {
	return "SELECT pg_drop_replication_slot(" + literal(name) + ");"
}

// endReaders ends the connections that read this table's slot, and waits until they are gone. An earlier
// leader that is frozen or cut off would otherwise keep the slot until wal_sender_timeout. They are
// known by name, so that a running connector is never among them.
func endReaders(ctx context.Context, s *Session, applications ...string) error {
	for {
		var ended int
		err := s.DB.QueryRow(ctx, `SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity
			WHERE application_name = ANY ($1::text[]) AND datname = current_database() AND `+s.Fence, applications).Scan(&ended)
		if err != nil {
			return fmt.Errorf("end the slot's earlier reader: %w", err)
		}
		if ended == 0 {
			return nil
		}
		if !source.Sleep(ctx, 10*time.Millisecond) {
			return context.Cause(ctx)
		}
	}
}
