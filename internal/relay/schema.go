package relay

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"reflect"
	"regexp"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/waybill-operator/waybill/internal/relayspec"
	"github.com/waybill-operator/waybill/pkg/outbox"
)

// tableFormat is the version of the tables that Waybill defines. Each carries it in its comment.
const tableFormat = 1

var formatMark = regexp.MustCompile(`^Waybill [a-z ]+, format (\d+)`)

// ownTable is a table that the relay keeps beside the outbox.
type ownTable struct {
	name, mark, definition, rights string
}

// suffixed names a table after the outbox. A name that would be too long ends in a hash.
func (t *Table) suffixed(suffix string) string {
	if len(t.Name)+len(suffix) <= relayspec.MaxIdentifier {
		return t.Name + suffix
	}
	suffix = fmt.Sprintf("%s_%08x", suffix, crc32.ChecksumIEEE([]byte(t.Name)))
	return strings.ToValidUTF8(t.Name[:relayspec.MaxIdentifier-len(suffix)], "") + suffix
}

func (t *Table) leaseSQL() string  { return t.sibling(t.suffixed("_lease")) }
func (t *Table) parkedSQL() string { return t.sibling(t.suffixed("_parked")) }

func (t *Table) ownTables() []ownTable {
	return []ownTable{{
		name: t.leaseSQL(), mark: "lease", rights: "SELECT, INSERT, UPDATE", definition: `(
  singleton boolean PRIMARY KEY DEFAULT true CHECK (singleton),
  owner text NOT NULL,
  holder text NOT NULL,
  host text NOT NULL,
  epoch bigint NOT NULL,
  expires_at timestamptz NOT NULL,
  tasks jsonb NOT NULL DEFAULT '{}'
)`}, {
		name: t.parkedSQL(), mark: "parked rows", rights: "SELECT, INSERT, UPDATE, DELETE", definition: `(
  seq bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  id text NOT NULL,
  topic text NOT NULL,
  key text,
  payload bytea,
  headers text,
  column_headers text,
  reason text NOT NULL,
  detail text NOT NULL,
  parked_at timestamptz NOT NULL DEFAULT now(),
  lane bigint,
  fingerprint bytea NOT NULL UNIQUE,
  UNIQUE (lane, seq)
)`}}
}

func (o ownTable) commentSQL() string {
	return fmt.Sprintf("COMMENT ON TABLE %s IS 'Waybill %s, format %d';", o.name, o.mark, tableFormat)
}

// prepareTables creates what is missing, checks all three tables and sets s.Table.
func (s *Session) prepareTables(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 3*connectTimeout)
	defer cancel()
	var role string
	var readOnly bool
	if err := s.DB.QueryRow(ctx, `SELECT quote_ident(current_user), pg_is_in_recovery()`).Scan(&role, &readOnly); err != nil {
		return err
	}
	if readOnly {
		return &relayspec.Problem{Reason: relayspec.ReasonDatabaseReadOnly, Message: "the PostgreSQL server is a standby", Remedy: "Connect the relay to the primary."}
	}
	table, err := s.inspect(ctx)
	if errors.Is(err, errNoTable) {
		if err := s.createOutbox(ctx, role); err != nil {
			return err
		}
		table, err = s.inspect(ctx)
	}
	if err != nil {
		return err
	}
	s.Table = table
	return s.prepareOwnTables(ctx, role)
}

func (s *Session) createOutbox(ctx context.Context, role string) error {
	p := s.Config.Postgres
	if p.Format != relayspec.FormatWaybill || !reflect.ValueOf(p.Columns).IsZero() || p.Completion.Type == relayspec.CompletionMark {
		return &relayspec.Problem{Reason: relayspec.ReasonTableMissing, Message: fmt.Sprintf("table %s does not exist", p.Table),
			Remedy: "Create it, or correct its name, with double quotes if it has capitals. The relay creates only a table of the default layout."}
	}
	schema, err := outbox.Table(p.Table).Schema()
	if err != nil {
		return err
	}
	return s.create(ctx, p.Table, schema, fmt.Sprintf("GRANT SELECT, DELETE ON %s TO %s;", p.Table, role))
}

func (s *Session) prepareOwnTables(ctx context.Context, role string) error {
	var missing, definitions, grants []string
	tables := s.Table.ownTables()
	if s.Config.Postgres.Mode == relayspec.ModeWAL {
		tables = append(tables, s.Table.ownSlotsTable())
	}
	for _, own := range tables {
		grant := fmt.Sprintf("GRANT %s ON %s TO %s;", own.rights, own.name, role)
		var comment string
		var allowed, logged bool
		err := s.DB.QueryRow(ctx, `SELECT coalesce(obj_description(oid, 'pg_class'), ''), relpersistence = 'p',
			(SELECT bool_and(has_table_privilege(c.oid, needed)) FROM unnest(string_to_array($2, ', ')) needed)
			FROM pg_class c WHERE oid = to_regclass($1)`, own.name, own.rights).Scan(&comment, &logged, &allowed)
		switch {
		case errors.Is(err, pgx.ErrNoRows):
			missing, grants = append(missing, own.name), append(grants, grant)
			definitions = append(definitions, "CREATE TABLE IF NOT EXISTS "+own.name+" "+own.definition+";", own.commentSQL())
		case err != nil:
			return err
		case !formatMark.MatchString(comment):
			return mismatch(fmt.Sprintf("table %s is not marked as Waybill's", own.name),
				"If it is another's, rename it. If it is the relay's and lost its comment, run: "+own.commentSQL())
		case checkFormat(own.name, comment) != nil:
			return checkFormat(own.name, comment)
		case !logged:
			return unlogged(own.name)
		case !allowed:
			return &relayspec.Problem{Reason: relayspec.ReasonPermissionDenied, Message: fmt.Sprintf("role %s lacks rights on %s", role, own.name), Remedy: "Run: " + grant}
		}
	}
	if len(missing) == 0 {
		return nil
	}
	return s.create(ctx, strings.Join(missing, " and "), strings.Join(definitions, "\n"), strings.Join(grants, "\n"))
}

// create runs ddl in one transaction, or else says how to.
func (s *Session) create(ctx context.Context, what, ddl, grants string) error {
	// Replicas start together, and IF NOT EXISTS is not proof against a race.
	_, err := s.DB.Exec(ctx, `SELECT pg_advisory_xact_lock(hashtext('waybill relay tables')); `+ddl, pgx.QueryExecModeSimpleProtocol)
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok && (refusal.Code == codeInsufficientPrivilege || refusal.Code == codeNoSuchSchema) {
		return &relayspec.Problem{Reason: relayspec.ReasonTableMissing,
			Message: fmt.Sprintf("the relay cannot create %s: %s", what, refusal.Message),
			Remedy:  "Run: " + strings.NewReplacer("(\n  ", "(", "\n  ", " ", "\n)", ")", "\n", " ").Replace(ddl+"\n"+grants)}
	}
	if err == nil {
		s.Log.Info("created", "tables", what)
	}
	return err
}

func checkFormat(table, comment string) error {
	match := formatMark.FindStringSubmatch(comment)
	if match == nil {
		return nil
	}
	if format, err := strconv.Atoi(match[1]); err == nil && format <= tableFormat {
		return nil
	}
	return &relayspec.Problem{Reason: relayspec.ReasonNewerFormat,
		Message: fmt.Sprintf("table %s has format %s and this relay knows format %d", table, match[1], tableFormat), Remedy: "Upgrade Waybill."}
}
