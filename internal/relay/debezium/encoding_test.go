package debezium

import (
	"encoding/json"
	"testing"
	"unicode/utf8"

	"github.com/jackc/pgx/v5/pgtype"
	"github.com/stretchr/testify/require"
)

// The comparison with the real Debezium is in test/debezium.

func TestValuesThatDoNotFitTheirColumnAreRefusedUnquoted(t *testing.T) {
	for oid, value := range map[uint32]string{pgtype.TextOID: "secret\xff", pgtype.Int8OID: "secret"} {
		converter, err := NewConverter(Column{Type: oid}, false)
		require.NoError(t, err)
		_, err = converter.Encode([]byte(value))
		require.Error(t, err)
		require.NotContains(t, err.Error(), "secret")
	}
}

func TestTypeWithAnUnknownMappingIsRefused(t *testing.T) {
	_, err := NewConverter(Column{Type: pgtype.NumericOID}, false)
	require.ErrorIs(t, err, ErrUnsupportedType)
}

func FuzzEncodedTextDecodesToItself(f *testing.F) {
	f.Add("é😀\"\\\x01\x7f\n\t/<\u2028\ufffd", `'it''s'::text`)
	f.Add("\xf0\x9f", "md5((random())::text)")
	f.Add("", "7")
	f.Fuzz(func(t *testing.T, text, defaultExpression string) {
		converter, err := NewConverter(Column{Type: pgtype.TextOID, Default: defaultExpression}, true)
		require.NoError(t, err)
		encoded, err := converter.Encode(append([]byte{}, text...))
		require.Equal(t, utf8.ValidString(text), err == nil)
		if err == nil {
			var decoded struct{ Payload *string }
			require.NoError(t, json.Unmarshal(encoded, &decoded))
			require.Equal(t, &text, decoded.Payload)
		}
	})
}
