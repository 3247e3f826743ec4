package relay

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/waybill-operator/waybill/internal/relayspec"
)

// role is what a column is used for.
type role struct {
	// field is the setting that names the column.
	field string
	// types are those allowed, and nil allows any that has a text form.
	types []uint32
	// wanted describes the types, and definition makes such a column.
	wanted, definition string
	optional           bool
}

var (
	integerTypes = []uint32{pgtype.Int8OID, pgtype.Int4OID, pgtype.Int2OID}
	textTypes    = []uint32{pgtype.TextOID, pgtype.VarcharOID, pgtype.BPCharOID}
	jsonTypes    = []uint32{pgtype.JSONBOID, pgtype.JSONOID, pgtype.TextOID, pgtype.VarcharOID}
	timeTypes    = []uint32{pgtype.TimestamptzOID, pgtype.TimestampOID}

	idRole        = role{"columns.id", slices.Concat(integerTypes, textTypes, []uint32{pgtype.UUIDOID}), "uuid, text or an integer", "uuid NOT NULL DEFAULT gen_random_uuid()", false}
	topicRole     = role{"columns.topic or columns.topicTemplate", nil, "text", "text", false}
	keyRole       = role{"columns.key", nil, "text, or a type with a readable text form", "text", true}
	payloadRole   = role{"columns.payload", slices.Concat(jsonTypes, []uint32{pgtype.ByteaOID}), "jsonb, json, text or bytea", "jsonb", false}
	headersRole   = role{"columns.headers", jsonTypes, "jsonb, json or text", "jsonb", true}
	headerRole    = role{"columns.headerColumns", nil, "text, or a type with a readable text form", "text", false}
	createdAtRole = role{"columns.createdAt", timeTypes, "a timestamp", "timestamptz DEFAULT now()", true}
	markRole      = role{"completion.column", slices.Concat(timeTypes, []uint32{pgtype.BoolOID}), "a timestamp or a boolean", "timestamptz", false}
)

// mapper matches settings to columns, and keeps the first fault.
type mapper struct {
	*Table
	all   map[string]*Column
	fault error
}

func (m *mapper) fail(err error) { m.fault = cmp.Or(m.fault, err) }

// find returns the column that is named, or else the format's.
func (m *mapper) find(r role, named, standard string) *Column {
	name := cmp.Or(named, standard)
	column := m.all[name]
	switch {
	case r.optional && (named == relayspec.NoColumn || named == "" && column == nil):
		return nil
	case column == nil:
		quoted := pgx.Identifier{name}.Sanitize()
		m.fail(mismatch(fmt.Sprintf("table %s has no column %s (it has %s)", m.SQL(), quoted, strings.Join(slices.Sorted(maps.Keys(m.all)), ", ")),
			fmt.Sprintf("Name another in %s, or run: ALTER TABLE %s ADD COLUMN %s %s;", r.field, m.SQL(), quoted, r.definition)))
	case r.types == nil && column.OID == pgtype.ByteaOID, r.types != nil && !slices.Contains(r.types, column.OID):
		remedy := "Name another in " + r.field
		if r.optional {
			remedy += ` ("-" for none)`
		}
		if slices.Contains(r.types, pgtype.TextOID) {
			remedy += fmt.Sprintf(", or run: ALTER TABLE %s ALTER %s TYPE text;", m.SQL(), column.SQL())
		} else {
			remedy += fmt.Sprintf(", such as one made by: ALTER TABLE %s ADD COLUMN %s %s;", m.SQL(), pgx.Identifier{"waybill_" + name}.Sanitize(), r.definition)
		}
		m.fail(mismatch(fmt.Sprintf("column %s of %s is %s and must be %s", column.SQL(), m.SQL(), column.Type, r.wanted), remedy))
	}
	return column
}

// place adds a column to those that are read.
func (m *mapper) place(column *Column) int {
	if column != nil && !slices.Contains(m.Columns, column) {
		m.Columns = append(m.Columns, column)
	}
	return slices.Index(m.Columns, column)
}

// mapColumns fills in the table's columns from the settings.
func (t *Table) mapColumns(p relayspec.Postgres, all map[string]*Column) error {
	m := &mapper{Table: t, all: all}
	named, standard := p.Columns, p.Format.DefaultColumns()
	t.ID = m.find(idRole, named.ID, standard.ID)
	t.Key = m.find(keyRole, named.Key, standard.Key)
	t.Payload = m.find(payloadRole, named.Payload, standard.Payload)
	t.Headers = m.find(headersRole, named.Headers, standard.Headers)
	t.CreatedAt = m.find(createdAtRole, named.CreatedAt, standard.CreatedAt)
	t.id, t.key, t.payload, t.headers = m.place(t.ID), m.place(t.Key), m.place(t.Payload), m.place(t.Headers)

	source := named
	if named.Topic == "" && named.TopicTemplate == "" {
		source = standard
	}
	parts, err := relayspec.ParseTemplate(source.TopicTemplate)
	m.fail(err)
	if source.Topic != "" {
		parts = []relayspec.TemplatePart{{Column: source.Topic}}
	}
	for _, part := range parts {
		place := -1
		if part.Column != "" {
			place = m.place(m.find(topicRole, part.Column, ""))
		}
		t.topic = append(t.topic, topicPart{part.Text, place})
	}
	for _, header := range named.HeaderColumns {
		t.columnHeaders = append(t.columnHeaders, columnHeader{cmp.Or(header.Header, header.Column), m.place(m.find(headerRole, header.Column, ""))})
	}
	m.mapOrder(p.Mode, named.Order, standard.Order)
	if p.Completion.Type == relayspec.CompletionMark {
		m.mapMark(p.Completion)
	}
	return m.fault
}

func (m *mapper) mapOrder(mode relayspec.Mode, named, standard string) {
	name := cmp.Or(named, standard)
	switch column := m.all[name]; {
	case column != nil && slices.Contains(integerTypes, column.OID):
		m.Order = column
	case mode != relayspec.ModePoll && named == "":
	case column == nil:
		quoted := pgx.Identifier{name}.Sanitize()
		m.fail(mismatch(fmt.Sprintf("table %s has no column %s to order its rows by", m.SQL(), quoted),
			fmt.Sprintf("Name a column that a sequence fills in columns.order, use mode WAL, or run: ALTER TABLE %s ADD COLUMN %s %s;", m.SQL(), quoted, orderDefinition(m.Partitioned))))
	default:
		m.fail(unsafeTable(fmt.Sprintf("the order column %s of %s is %s, which can tie or run behind the order of inserts; it must be an integer from a sequence",
			column.SQL(), m.SQL(), column.Type), m.addOrderRemedy()))
	}
}

func orderDefinition(partitioned bool) string {
	if partitioned {
		return "bigserial"
	}
	return "bigint GENERATED ALWAYS AS IDENTITY UNIQUE"
}

func (t *Table) addOrderRemedy() string {
	return fmt.Sprintf("Use mode WAL, or set columns.order to waybill_seq and run: ALTER TABLE %s ADD COLUMN waybill_seq %s;", t.SQL(), orderDefinition(t.Partitioned))
}

func (m *mapper) mapMark(completion relayspec.Completion) {
	switch m.Mark = m.find(markRole, completion.Column, ""); {
	case m.Mark == nil:
	case m.Mark.OID == pgtype.BoolOID && m.Mark.Default == "true":
		m.fail(unsafeTable(fmt.Sprintf("the mark %s of %s starts as true, so every row would count as sent", m.Mark.SQL(), m.SQL()),
			fmt.Sprintf("Name another in completion.column, or run: ALTER TABLE %s ALTER %s SET DEFAULT false;", m.SQL(), m.Mark.SQL())))
	case m.Mark.OID != pgtype.BoolOID && (m.Mark.NotNull || m.Mark.Default != "" && !strings.HasPrefix(m.Mark.Default, "NULL")):
		m.fail(unsafeTable(fmt.Sprintf("the mark %s of %s does not start as NULL, so every row would count as sent", m.Mark.SQL(), m.SQL()),
			fmt.Sprintf("Name another in completion.column, or run: ALTER TABLE %s ALTER %[2]s DROP NOT NULL, ALTER %[2]s DROP DEFAULT;", m.SQL(), m.Mark.SQL())))
	case m.Mark.OID == pgtype.BoolOID && completion.CleanupAfter > 0 && m.CreatedAt == nil:
		m.fail(mismatch("clean-up of rows with a boolean mark needs a timestamp to tell their age",
			fmt.Sprintf("Name one in columns.createdAt, such as one made by: ALTER TABLE %s ADD COLUMN created_at %s;", m.SQL(), createdAtRole.definition)))
	}
}
