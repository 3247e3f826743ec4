// Package debezium writes a column's value as Kafka Connect's JsonConverter does behind Debezium's
// outbox router. Consumers parse these bytes and Kafka hashes them to choose a partition, so they
// must be the same to the last byte.
package debezium

import (
	"encoding/base64"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/jackc/pgx/v5/pgtype"
)

// Column is what Debezium makes a Connect schema from.
type Column struct {
	// Type is the OID of the type.
	Type    uint32
	NotNull bool
	// Default is the default expression as pg_get_expr prints it, or empty.
	Default string
}

// connectType is how Debezium maps a PostgreSQL type.
type connectType struct {
	schema, name string
	write        func(to, value []byte) ([]byte, error)
	// placeholder is the default that Debezium declares for a column filled by a function.
	placeholder string
}

var (
	textType = connectType{schema: "string", write: appendString}
	jsonType = connectType{schema: "string", name: "io.debezium.data.Json", write: appendString, placeholder: "{}"}

	connectTypes = map[uint32]connectType{
		pgtype.TextOID: textType, pgtype.VarcharOID: textType, pgtype.BPCharOID: textType,
		pgtype.JSONOID: jsonType, pgtype.JSONBOID: jsonType,
		pgtype.UUIDOID:  {schema: "string", name: "io.debezium.data.Uuid", write: appendString, placeholder: "00000000-0000-0000-0000-000000000000"},
		pgtype.Int2OID:  {schema: "int16", write: appendInteger, placeholder: "0"},
		pgtype.Int4OID:  {schema: "int32", write: appendInteger, placeholder: "0"},
		pgtype.Int8OID:  {schema: "int64", write: appendInteger, placeholder: "0"},
		pgtype.ByteaOID: {schema: "bytes", write: appendBase64},
	}
)

// ErrUnsupportedType is the error of NewConverter.
var ErrUnsupportedType = errors.New("only text, varchar, char, uuid, json, jsonb, integer and bytea columns can be encoded as JSON")

// Converter encodes the values of one column.
type Converter struct {
	write          func(to, value []byte) ([]byte, error)
	prefix, suffix string
}

// NewConverter returns a JsonConverter with schemas.enable set to withSchema.
func NewConverter(column Column, withSchema bool) (*Converter, error) {
	mapped, known := connectTypes[column.Type]
	if !known {
		return nil, ErrUnsupportedType
	}
	if !withSchema {
		return &Converter{write: mapped.write}, nil
	}
	schema := fmt.Sprintf(`{"type":%q,"optional":%t`, mapped.schema, !column.NotNull)
	if mapped.name != "" {
		schema += fmt.Sprintf(`,"name":%q,"version":1`, mapped.name)
	}
	if value, declared := mapped.defaultOf(column.Default); declared {
		schema += `,"default":` + string(value)
	}
	return &Converter{write: mapped.write, prefix: `{"schema":` + schema + `},"payload":`, suffix: "}"}, nil
}

var (
	quotedDefault   = regexp.MustCompile(`(?s)^'(.*)'::[^']+$`)
	functionDefault = regexp.MustCompile(`^\(?[\w.]+\(`)
	numberDefault   = regexp.MustCompile(`^\d+$`)
)

func (t connectType) defaultOf(expression string) (encoded []byte, declared bool) {
	value := expression
	switch quoted := quotedDefault.FindStringSubmatch(expression); {
	case t.schema == "bytes":
		return nil, false
	case quoted != nil:
		value = strings.ReplaceAll(quoted[1], "''", "'")
	case functionDefault.MatchString(expression):
		value = t.placeholder
	case !numberDefault.MatchString(expression):
		return nil, false
	}
	encoded, err := t.write(nil, []byte(value))
	return encoded, err == nil
}

// Encode takes a value in PostgreSQL's text form, or the raw bytes of a bytea, or nil for NULL.
// Its errors do not quote the value.
func (c *Converter) Encode(value []byte) ([]byte, error) {
	// A quarter more is room for the escapes of usual JSON text.
	encoded := append(make([]byte, 0, len(c.prefix)+len(value)+len(value)/4+len("null}")), c.prefix...)
	if value == nil {
		return append(append(encoded, "null"...), c.suffix...), nil
	}
	encoded, err := c.write(encoded, value)
	if err != nil {
		return nil, err
	}
	return append(encoded, c.suffix...), nil
}

func appendInteger(to, value []byte) ([]byte, error) {
	number, err := strconv.ParseInt(string(value), 10, 64)
	if err != nil {
		return nil, errors.New("it is not an integer")
	}
	return strconv.AppendInt(to, number, 10), nil
}

func appendBase64(to, value []byte) ([]byte, error) {
	return append(base64.StdEncoding.AppendEncode(append(to, '"'), value), '"'), nil
}

// appendString follows Jackson, which differs from encoding/json: it writes hexadecimal digits in
// upper case, escapes characters beyond the basic plane, and leaves U+2028 and HTML alone.
func appendString(to, text []byte) ([]byte, error) {
	const shortly, letters = "\"\\\b\f\n\r\t", `"\bfnrt`
	to = append(to, '"')
	copied := 0
	for i := 0; i < len(text); {
		if b := text[i]; b >= ' ' && b < utf8.RuneSelf && b != '"' && b != '\\' {
			i++
			continue
		}
		r, size := utf8.DecodeRune(text[i:])
		if r == utf8.RuneError && size == 1 {
			return nil, errors.New("it is not valid UTF-8")
		}
		if size == 2 || size == 3 {
			i += size
			continue
		}
		to = append(to, text[copied:i]...)
		if short := strings.IndexByte(shortly, text[i]); short >= 0 {
			to = append(to, '\\', letters[short])
		} else if size == 1 {
			to = appendEscape(to, r)
		} else {
			high, low := utf16.EncodeRune(r)
			to = appendEscape(appendEscape(to, high), low)
		}
		i += size
		copied = i
	}
	return append(append(to, text[copied:]...), '"'), nil
}

func appendEscape(to []byte, r rune) []byte {
	const digits = "0123456789ABCDEF"
	return append(to, '\\', 'u', digits[r>>12&15], digits[r>>8&15], digits[r>>4&15], digits[r&15])
}
