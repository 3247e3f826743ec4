package pgoutput

import (
	"testing"

	"github.com/jackc/pglogrepl"
	"github.com/stretchr/testify/require"
)

var samples = map[string]string{
	"begin":    "B\x00\x00\x00\x01\x00\x00\x00\x10\x00\x03\x06\xf0\x00\x00\x00\x00\x00\x00\x02\xee",
	"commit":   "C\x00\x00\x00\x00\x01\x00\x00\x00\x10\x00\x00\x00\x01\x00\x00\x00\x40\x00\x03\x06\xf0\x00\x00\x00\x00",
	"relation": "R\x00\x00\x40\x01public\x00outbox\x00d\x00\x02\x01id\x00\x00\x00\x0b\x86\xff\xff\xff\xff\x00key\x00\x00\x00\x00\x19\xff\xff\xff\xff",
	"insert":   "I\x00\x00\x40\x01N\x00\x03t\x00\x00\x00\x02abnt\x00\x00\x00\x00",
}

// accepts reports whether a parser takes message, and checks what it read against pglogrepl.
func accepts(t *testing.T, message []byte) bool {
	reference := func() pglogrepl.Message {
		parsed, err := pglogrepl.Parse(message)
		require.NoError(t, err)
		return parsed
	}
	if begin, err := ParseBegin(message); err == nil {
		want := reference().(*pglogrepl.BeginMessage)
		require.Equal(t, want.FinalLSN, begin.CommitLSN)
		require.Equal(t, want.Xid, begin.XID)
		if year := begin.CommittedAt.Year(); year > 1970 && year < 2200 { // pglogrepl overflows outside
			require.True(t, want.CommitTime.Equal(begin.CommittedAt))
		}
		return true
	}
	if end, err := ParseCommit(message); err == nil {
		require.Equal(t, reference().(*pglogrepl.CommitMessage).TransactionEndLSN, end)
		return true
	}
	if relation, err := ParseRelation(message); err == nil {
		parsed := reference().(*pglogrepl.RelationMessage)
		want := Relation{OID: parsed.RelationID}
		for _, column := range parsed.Columns {
			want.Columns = append(want.Columns, Column{Name: column.Name, Type: column.DataType})
		}
		require.Equal(t, want, relation)
		return true
	}
	oid, values, err := ParseInsert(message, nil)
	if err != nil {
		require.ErrorIs(t, err, ErrMalformed)
		return false
	}
	if len(values) > 0 { // pglogrepl refuses a row of no columns
		parsed := reference().(*pglogrepl.InsertMessage)
		require.Equal(t, parsed.RelationID, oid)
		require.Len(t, values, len(parsed.Tuple.Columns))
		for i, column := range parsed.Tuple.Columns {
			require.Equal(t, column.DataType == pglogrepl.TupleDataTypeNull, values[i] == nil)
			require.Equal(t, string(column.Data), string(values[i]))
		}
	}
	return true
}

func TestOnlyWholeMessagesAreAccepted(t *testing.T) {
	for name, message := range samples {
		t.Run(name, func(t *testing.T) {
			require.True(t, accepts(t, []byte(message)))
			require.False(t, accepts(t, []byte(message+"x")))
			for n := range len(message) {
				require.False(t, accepts(t, []byte(message[:n])), "the first %d bytes", n)
			}
		})
	}
}

func TestInsertTellsEmptyFromNullWithoutAllocating(t *testing.T) {
	message, values := []byte(samples["insert"]), make([][]byte, 0, 3)
	require.Zero(t, testing.AllocsPerRun(10, func() { _, values, _ = ParseInsert(message, values[:0]) }))
	require.Equal(t, [][]byte{[]byte("ab"), nil, {}}, values)
}

func FuzzParsersAgreeWithPglogrepl(f *testing.F) {
	for _, message := range samples {
		f.Add([]byte(message))
	}
	f.Fuzz(func(t *testing.T, message []byte) { accepts(t, message) })
}
