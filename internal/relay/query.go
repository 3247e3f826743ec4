package relay

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
)

// indexedSettings pins the plan. A queue's statistics are always wrong: a table
// that was empty when last analysed would be scanned and sorted for each batch.
// Only a plain index scan marks dead entries so that the next one skips them.
// A commit is made durable, as the slot may move past a parked row at once.
const indexedSettings = `SELECT set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true),
	set_config('enable_sort', 'off', true), set_config('jit', 'off', true), set_config('plan_cache_mode', 'force_generic_plan', true),
	set_config('max_parallel_workers_per_gather', '0', true),
	` + flushedSQL

// query is a statement that walks an index.
type query struct {
	sql string
	// args are int64, or slices of int64, bool, string, []byte or nullableText.
	args []any
	// formats are those of the result's columns. Nil is binary for all.
	formats []int16
	// each sees each row's values, which last only for the call. It may return errEnough.
	each func(values [][]byte) error
}

// nullableText is a text[] in which nil is NULL.
type nullableText [][]byte

// errEnough abandons the rest of a result, at the price of the connection.
var errEnough = errors.New("enough rows")

// run sends a whole transaction in one write, so that it costs one round trip
// and a relay that freezes leaves no transaction open. It returns the number of
// rows that the statement affected.
func (s *Session) run(ctx context.Context, q query) (int64, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	conn, err := s.DB.Acquire(ctx)
	if err != nil {
		return 0, err
	}
	defer conn.Release() // which closes a connection that is left busy or in a transaction

	params, oids, err := encodeArgs(conn.Conn().TypeMap(), q.args)
	if err != nil {
		return 0, err
	}
	allBinary := []int16{pgtype.BinaryFormatCode}
	if q.formats == nil {
		q.formats = allBinary
	}
	var batch pgconn.Batch
	batch.ExecParams("BEGIN ISOLATION LEVEL READ COMMITTED", nil, nil, nil, nil)
	batch.ExecParams(indexedSettings, nil, nil, nil, nil)
	const statement = 2
	batch.ExecParams(q.sql, params, oids, allBinary, q.formats)
	batch.ExecParams("COMMIT", nil, nil, nil, nil)

	var affected int64
	results := conn.Conn().PgConn().ExecBatch(ctx, &batch)
	for n := 0; results.NextResult(); n++ {
		rows := results.ResultReader()
		for n == statement && q.each != nil && rows.NextRow() {
			if err := q.each(rows.Values()); err != nil {
				abandon(conn.Conn().PgConn(), func() { _ = results.Close() })
				return 0, err
			}
		}
		if tag, err := rows.Close(); err == nil && n == statement {
			affected = tag.RowsAffected()
		}
	}
	return affected, results.Close()
}

// abandon ends a connection amid a result, which closeResult alone would read to its end.
func abandon(conn *pgconn.PgConn, closeResult func()) {
	_ = conn.Conn().Close()
	closeResult()
	// If the rest of the result was already at hand, the library has noticed nothing, and a pool would reuse the connection.
	closeQuietly(conn)
}

func encodeArgs(types *pgtype.Map, args []any) (params [][]byte, oids []uint32, err error) {
	params, oids = make([][]byte, len(args)), make([]uint32, len(args))
	for i, arg := range args {
		switch value := arg.(type) {
		case int64:
			oids[i] = pgtype.Int8OID
		case []int64:
			oids[i], params[i] = pgtype.Int8ArrayOID, int8Array(value)
			continue
		case []bool:
			oids[i] = pgtype.BoolArrayOID
		case []string:
			oids[i], params[i] = pgtype.TextArrayOID, textArray(value)
			continue
		case nullableText:
			oids[i], arg = pgtype.TextArrayOID, [][]byte(value)
		case [][]byte:
			oids[i], arg = pgtype.ByteaArrayOID, pgtype.FlatArray[[]byte](value)
		}
		if params[i], err = types.Encode(oids[i], pgtype.BinaryFormatCode, arg, nil); err != nil {
			return nil, nil, fmt.Errorf("encode parameter %d of type %T", i+1, arg) // the cause would quote it
		}
	}
	return params, oids, nil
}

// int8Array and textArray give the binary form of the lists that settle every row. The library's
// encoder allocates for each element.
func int8Array(values []int64) []byte {
	array := beginArray(pgtype.Int8OID, len(values), 8*len(values))
	for _, value := range values {
		array = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint32(array, 8), uint64(value))
	}
	return array
}

func textArray(values []string) []byte {
	size := 0
	for _, value := range values {
		size += len(value)
	}
	array := beginArray(pgtype.TextOID, len(values), size)
	for _, value := range values {
		array = append(binary.BigEndian.AppendUint32(array, uint32(len(value))), value...)
	}
	return array
}

// beginArray has room for count elements of size bytes in all.
func beginArray(element uint32, count, size int) []byte {
	const dimensions, flags, lowerBound = 1, 0, 1
	header := [...]uint32{dimensions, flags, element, uint32(count), lowerBound}
	array := make([]byte, 0, 4*(len(header)+count)+size)
	for _, field := range header {
		array = binary.BigEndian.AppendUint32(array, field)
	}
	return array
}

func int8Of(value []byte) int64 { return int64(binary.BigEndian.Uint64(value)) }

func boolOf(value []byte) bool { return value[0] != 0 }

// slab copies small values into shared chunks, to spare the allocator.
type slab struct{ free []byte }

func (s *slab) copy(value []byte) []byte {
	const chunk = 64 << 10
	switch {
	case value == nil:
		return nil
	case len(value) == 0:
		return []byte{}
	case len(value) <= len(s.free):
	case len(value) > chunk/8:
		return bytes.Clone(value)
	default:
		s.free = make([]byte, chunk)
	}
	kept := s.free[:len(value):len(value)]
	s.free = s.free[copy(kept, value):]
	return kept
}
