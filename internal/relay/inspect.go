package relay

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/waybill-operator/waybill/internal/relayspec"
)

var errNoTable = errors.New("the outbox table does not exist")

func mismatch(message, remedy string) error {
	return &relayspec.Problem{Reason: relayspec.ReasonTableMismatch, Message: message, Remedy: remedy}
}

func unsafeTable(message, remedy string) error {
	return &relayspec.Problem{Reason: relayspec.ReasonTableUnsafe, Message: message, Remedy: remedy}
}

func unlogged(table string) error {
	return unsafeTable(fmt.Sprintf("table %s is unlogged, so a crash or a failover would empty it", table),
		fmt.Sprintf("Run: ALTER TABLE %s SET LOGGED;", table))
}

// inspect reads the outbox table from the catalog, and refuses one that does
// not fit its mapping or from which rows could be lost or reordered.
func (s *Session) inspect(ctx context.Context) (*Table, error) {
	p := s.Config.Postgres
	schema, name, err := relayspec.ParseTable(p.Table)
	if err != nil {
		return nil, err
	}
	path := pgx.Identifier{schema, name}
	if schema == "" {
		path = path[1:]
	}
	t := &Table{completion: p.Completion}
	var kind, comment, unloggedPart string
	err = s.DB.QueryRow(ctx, `SELECT c.oid, n.nspname, c.relname, c.relkind::text, coalesce(obj_description(c.oid, 'pg_class'), ''),
		coalesce((SELECT min(part.oid::regclass::text) FROM pg_class part WHERE part.relkind = 'r' AND part.relpersistence <> 'p'
			AND part.oid = ANY (c.oid || ARRAY(SELECT relid::oid FROM pg_partition_tree(c.oid)))), '')
		FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.oid = to_regclass($1)`,
		path.Sanitize()).Scan(&t.OID, &t.Schema, &t.Name, &kind, &comment, &unloggedPart)
	switch {
	case errors.Is(err, pgx.ErrNoRows):
		return nil, errNoTable
	case err != nil:
		return nil, fmt.Errorf("look up table %s: %w", p.Table, err)
	case kind != "r" && kind != "p":
		return nil, mismatch(t.SQL()+" is not a table", "Name the table that holds the rows, not a view or a foreign table.")
	case unloggedPart != "":
		return nil, unlogged(unloggedPart)
	}
	t.Partitioned = kind == "p"
	if err := checkFormat(t.SQL(), comment); err != nil {
		return nil, err
	}
	columns, err := s.columnsOf(ctx, t.OID)
	if err != nil {
		return nil, err
	}
	if err := t.mapColumns(p, columns); err != nil {
		return nil, err
	}
	if err := s.checkRights(ctx, t); err != nil {
		return nil, err
	}
	if p.Mode != relayspec.ModePoll {
		return t, nil
	}
	if err := s.checkSequence(ctx, t); err != nil {
		return nil, err
	}
	// The bits of tgtype are those of DELETE and UPDATE.
	err = s.DB.QueryRow(ctx, `SELECT EXISTS (SELECT FROM pg_rewrite WHERE ev_class = $1) OR EXISTS (SELECT FROM pg_trigger WHERE NOT tgisinternal AND tgtype & 24 <> 0
		AND tgrelid = ANY ($1::oid || ARRAY(SELECT relid::oid FROM pg_partition_tree($1::oid))))`, t.OID).Scan(&t.meddled)
	if err != nil {
		return nil, fmt.Errorf("list the triggers of %s: %w", t.SQL(), err)
	}
	return t, s.checkIndex(ctx, t)
}

func (s *Session) columnsOf(ctx context.Context, table uint32) (map[string]*Column, error) {
	rows, _ := s.DB.Query(ctx, `WITH RECURSIVE typed(name, type, not_null) AS (
			SELECT attname, atttypid, attnotnull FROM pg_attribute WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped
			UNION ALL SELECT name, typbasetype, not_null FROM typed JOIN pg_type ON oid = type WHERE typtype = 'd')
		SELECT name, type, format_type(type, NULL), not_null, coalesce((SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef
			JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum) WHERE adrelid = $1 AND attname = name), '')
		FROM typed JOIN pg_type ON oid = type WHERE typtype <> 'd'`, table)
	columns := map[string]*Column{}
	var column Column
	_, err := pgx.ForEachRow(rows, []any{&column.Name, &column.OID, &column.Type, &column.NotNull, &column.Default}, func() error {
		columns[column.Name] = new(column)
		return nil
	})
	return columns, err
}

func (s *Session) checkRights(ctx context.Context, t *Table) error {
	var read []string
	for _, column := range append([]*Column{t.Order, t.CreatedAt, t.Mark}, t.Columns...) {
		if column != nil {
			read = append(read, column.Name)
		}
	}
	deletes := t.completion.Type == relayspec.CompletionDelete || t.completion.CleanupAfter > 0
	var role string
	var mayRead, mayDelete, mayMark, hidden bool
	// Row security is harmless if one policy lets the role do anything to every row, and none restricts it.
	err := s.DB.QueryRow(ctx, `SELECT quote_ident(current_user),
		(SELECT bool_and(has_column_privilege($1::oid, name, 'SELECT')) FROM unnest($2::text[]) name),
		has_table_privilege($1::oid, 'DELETE'), $3::text = '' OR has_column_privilege($1::oid, NULLIF($3, ''), 'UPDATE'),
		row_security_active($1::oid) AND NOT (
			SELECT coalesce(bool_or(polpermissive AND polcmd = '*' AND pg_get_expr(polqual, polrelid) = 'true')
				AND bool_and(polpermissive OR polcmd = 'a'), false)
			FROM pg_policy WHERE polrelid = $1::oid AND EXISTS (
				SELECT FROM unnest(polroles) r WHERE CASE r WHEN 0 THEN true ELSE pg_has_role(r, 'USAGE') END))`,
		t.OID, read, t.completion.Column).Scan(&role, &mayRead, &mayDelete, &mayMark, &hidden)
	if err != nil {
		return fmt.Errorf("check the rights on %s: %w", t.SQL(), err)
	}
	var lacking []string
	if !mayRead {
		lacking = append(lacking, "SELECT")
	}
	if deletes && !mayDelete {
		lacking = append(lacking, "DELETE")
	}
	if !mayMark {
		lacking = append(lacking, "UPDATE ("+t.Mark.SQL()+")")
	}
	if rights := strings.Join(lacking, ", "); rights != "" {
		return &relayspec.Problem{Reason: relayspec.ReasonPermissionDenied, Message: fmt.Sprintf("role %s lacks %s on %s", role, rights, t.SQL()),
			Remedy: fmt.Sprintf("Run: GRANT %s ON %s TO %s;", rights, t.SQL(), role)}
	}
	if hidden {
		return unsafeTable(fmt.Sprintf("row-level security can hide rows of %s from role %s, and they would never be sent", t.SQL(), role),
			fmt.Sprintf("Exempt the role from any restrictive policy, and run: CREATE POLICY waybill_relay ON %s TO %s USING (true);", t.SQL(), role))
	}
	return nil
}

// checkSequence makes sure that a later insert always gets a higher number.
func (s *Session) checkSequence(ctx context.Context, t *Table) error {
	var name string
	var cache, increment int64
	var cycles bool
	err := s.DB.QueryRow(ctx, `SELECT seqrelid, seqrelid::regclass::text, seqcache, seqincrement, seqcycle
		FROM pg_attribute a LEFT JOIN pg_attrdef d ON (d.adrelid, d.adnum) = (a.attrelid, a.attnum), pg_sequence
		WHERE a.attrelid = $1 AND a.attname = $2 AND CASE
			WHEN a.attidentity <> '' THEN seqrelid = pg_get_serial_sequence(a.attrelid::regclass::text, a.attname)::regclass
			ELSE pg_get_expr(d.adbin, d.adrelid) = format('nextval(''%s''::regclass)', replace(seqrelid::regclass::text, '''', '''''')) END`,
		t.OID, t.Order.Name).Scan(&t.sequence, &name, &cache, &increment, &cycles)
	switch {
	case errors.Is(err, pgx.ErrNoRows):
		return unsafeTable(fmt.Sprintf("the order column %s of %s is not filled by a sequence, so it need not follow the order of inserts", t.Order.SQL(), t.SQL()), t.addOrderRemedy())
	case err != nil:
		return fmt.Errorf("check the sequence of %s: %w", t.SQL(), err)
	case cache > 1:
		return unsafeTable(fmt.Sprintf("sequence %s caches %d values in each session, so a later row can get a lower number", name, cache),
			fmt.Sprintf("Run: ALTER SEQUENCE %s CACHE 1;", name))
	case increment < 0 || cycles:
		return unsafeTable(fmt.Sprintf("sequence %s counts down or starts over, so a later row can get a lower number", name),
			fmt.Sprintf("Run: ALTER SEQUENCE %s INCREMENT 1 NO CYCLE;", name))
	case !t.Order.NotNull:
		return unsafeTable(fmt.Sprintf("the order column %s of %s may be NULL, and such a row would never be read", t.Order.SQL(), t.SQL()),
			fmt.Sprintf("Run: ALTER TABLE %s ALTER %s SET NOT NULL;", t.SQL(), t.Order.SQL()))
	}
	return nil
}

// checkIndex asks the planner, which alone knows whether a partial index will do.
func (s *Session) checkIndex(ctx context.Context, t *Table) error {
	var plan string
	_, err := s.run(ctx, query{
		sql:  fmt.Sprintf("EXPLAIN (FORMAT JSON) SELECT FROM %s t WHERE %s ORDER BY t.%s LIMIT 1", t.SQL(), t.pendingSQL(), t.Order.SQL()),
		each: func(values [][]byte) error { plan += string(values[0]); return nil },
	})
	if err != nil || !strings.Contains(plan, `"Node Type": "Sort"`) || !strings.Contains(plan, `"Relation Name"`) {
		return err
	}
	return mismatch(fmt.Sprintf("table %s has no index on its order column %s, so each batch would sort the whole table", t.SQL(), t.Order.SQL()),
		fmt.Sprintf("Run: CREATE INDEX ON %s (%s);", t.SQL(), t.Order.SQL()))
}
