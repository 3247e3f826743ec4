package relay

import (
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/waybill-operator/waybill/internal/relayspec"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

// Column is a column as the catalog has it.
type Column struct {
	Name string
	// OID is the column's type, or for a domain the type beneath it.
	OID uint32
	// Type is that type in SQL.
	Type    string
	NotNull bool
	// Default is the default expression, or empty.
	Default string
}

// SQL is the quoted name.
func (c *Column) SQL() string { return pgx.Identifier{c.Name}.Sanitize() }

// Table is an outbox table that fits its mapping.
type Table struct {
	OID          uint32
	Schema, Name string
	Partitioned  bool

	// Columns are those that Row needs, each once.
	Columns []*Column
	// ID and Payload are always set, and Order in Poll mode. The others may be nil.
	Order, ID, Key, Payload, Headers, CreatedAt, Mark *Column

	completion relayspec.Completion
	// sequence is the OID of the sequence that fills Order.
	sequence uint32
	// meddled says that a trigger or rule has a say in an update or delete, and so may undo one that counted.
	meddled bool
	// The places in Columns of the parts of a row; -1 for none.
	id, key, payload, headers int
	topic                     []topicPart
	columnHeaders             []columnHeader
}

// topicPart is literal text, or the place of a column.
type topicPart struct {
	text  string
	place int
}

type columnHeader struct {
	name  string
	place int
}

// SQL is the quoted, schema-qualified name.
func (t *Table) SQL() string { return t.sibling(t.Name) }

func (t *Table) sibling(name string) string { return pgx.Identifier{t.Schema, name}.Sanitize() }

// Row maps values, one for each of Columns, in PostgreSQL's text form. NULL is
// nil, and a bytea payload is its raw bytes. The row refers to the values' bytes
// but not to the slice that lists them.
func (t *Table) Row(position int64, values [][]byte) Row {
	row := Row{Position: position, ID: string(values[t.id]), Topic: t.topicOf(values), Payload: values[t.payload]}
	if t.key >= 0 {
		row.Key = t.text(values, t.key)
	}
	if t.headers >= 0 {
		row.Headers = values[t.headers]
	}
	if len(t.columnHeaders) > 0 {
		row.ColumnHeaders = make(delivery.Headers, len(t.columnHeaders))
		for i, header := range t.columnHeaders {
			row.ColumnHeaders[i] = delivery.Header{Key: header.name, Value: t.text(values, header.place)}
		}
	}
	return row
}

// topicOf is empty if a column that it needs is NULL.
func (t *Table) topicOf(values [][]byte) string {
	if len(t.topic) == 1 && t.topic[0].place < 0 {
		return t.topic[0].text
	}
	var topic strings.Builder
	for _, part := range t.topic {
		switch {
		case part.place < 0:
			topic.WriteString(part.text)
		case values[part.place] == nil:
			return ""
		default:
			topic.Write(t.text(values, part.place))
		}
	}
	return topic.String()
}

// text spells out booleans, which PostgreSQL writes as t and f.
func (t *Table) text(values [][]byte, place int) []byte {
	value := values[place]
	switch {
	case value == nil || t.Columns[place].OID != pgtype.BoolOID:
		return value
	case string(value) == "t":
		return []byte("true")
	default:
		return []byte("false")
	}
}
