package relay

import (
	"bytes"
	"context"
	"encoding/hex"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/waybill-operator/waybill/internal/relay/pgoutput"
	"github.com/waybill-operator/waybill/internal/relayspec"
)

// decodedRow is a row with what WAL mode needs to know beside.
type decodedRow struct {
	Row
	size        int
	committedAt time.Time
	// completes says that the row is deleted or marked once sent, which takes order and xid.
	completes bool
	order     []byte
	xid       uint32
}

// walDecoder turns pgoutput's messages, and the rows of a snapshot, into the rows of a feed.
type walDecoder struct {
	table *Table
	feed  *walFeed
	// columns are Table.Columns, followed by Table.Order if rows are completed by it.
	columns []*Column
	// tableColumns names every column that the table has now, in order.
	tableColumns []string
	completes    bool

	// places has a key for each table that is the outbox. Its value gives the place of each of
	// columns among an insert's values, or -1.
	places        map[uint32][]int
	begin         pgoutput.Begin
	inTransaction bool

	tuple, values [][]byte
}

func newWALDecoder(ctx context.Context, s *Session, feed *walFeed, formerOID uint32) (*walDecoder, error) {
	d := &walDecoder{
		table: s.Table, feed: feed, columns: s.Table.Columns,
		completes: s.Config.Postgres.Completion.Type != relayspec.CompletionKeep,
		places:    map[uint32][]int{s.Table.OID: nil, formerOID: nil},
	}
	if d.completes && s.Table.Order != nil {
		d.columns = append(slices.Clip(d.columns), s.Table.Order)
	}
	err := s.DB.QueryRow(ctx, `SELECT ARRAY(SELECT attname::text FROM pg_attribute
		WHERE attrelid = $1::oid AND attnum > 0 AND NOT attisdropped AND attgenerated = '' ORDER BY attnum)`, int64(s.Table.OID)).Scan(&d.tableColumns)
	return d, err
}

// message takes one message, which it does not keep. Updates, deletes and other tables' rows, which
// a publication that was taken over may have, are no events.
func (d *walDecoder) message(ctx context.Context, message []byte) (err error) {
	if len(message) == 0 {
		return pgoutput.ErrMalformed
	}
	switch message[0] {
	case pgoutput.KindBegin:
		d.inTransaction = true
		d.begin, err = pgoutput.ParseBegin(message)
	case pgoutput.KindRelation:
		err = d.relation(message)
	case pgoutput.KindInsert:
		err = d.insert(ctx, message)
	case pgoutput.KindCommit:
		var end pglogrepl.LSN
		if end, err = pgoutput.ParseCommit(message); err == nil {
			d.inTransaction = false
			d.feed.reach(end)
		}
	}
	return err
}

func (d *walDecoder) relation(message []byte) error {
	relation, err := pgoutput.ParseRelation(message)
	if _, isOutbox := d.places[relation.OID]; err != nil || !isOutbox {
		return err
	}
	places := make([]int, len(d.columns))
	for i, column := range d.columns {
		places[i] = d.placeOf(column, relation.Columns)
		if places[i] < 0 && (column == d.table.ID || column == d.table.Payload) {
			return &relayspec.Problem{
				Reason:  relayspec.ReasonTableMismatch,
				Message: fmt.Sprintf("the slot has rows that were written when %s had no column %s", d.table.SQL(), column.SQL()),
				Remedy:  "Map the column that those rows had until they are sent.",
			}
		}
	}
	d.places[relation.OID] = places
	return nil
}

// placeOf finds a column in the table as it was when a row was written. A column that was added
// since has no place, and one that was renamed stands where it stood, under a name that is gone.
func (d *walDecoder) placeOf(column *Column, then []pgoutput.Column) int {
	if place := slices.IndexFunc(then, func(c pgoutput.Column) bool { return c.Name == column.Name }); place >= 0 {
		return place
	}
	place := slices.Index(d.tableColumns, column.Name)
	if place >= 0 && place < len(then) && then[place].Type == column.OID && !slices.Contains(d.tableColumns, then[place].Name) {
		return place
	}
	return -1
}

func (d *walDecoder) insert(ctx context.Context, message []byte) error {
	oid, tuple, err := pgoutput.ParseInsert(message, d.tuple[:0])
	d.tuple = tuple
	places, isOutbox := d.places[oid]
	if err != nil || !isOutbox {
		return err
	}
	if places == nil || slices.Max(places) >= len(tuple) {
		return fmt.Errorf("%w: a row does not fit its table", pgoutput.ErrMalformed)
	}
	d.values = d.values[:0]
	for _, place := range places {
		var value []byte
		if place >= 0 {
			value = tuple[place]
		}
		d.values = append(d.values, value)
	}
	return d.row(ctx, d.values)
}

// row adds a row to the feed. The values, one for each of columns, are not kept, and may be overwritten.
func (d *walDecoder) row(ctx context.Context, values [][]byte) error {
	row := decodedRow{committedAt: d.begin.CommittedAt, completes: d.completes, xid: d.begin.XID}
	for i, value := range values {
		if digits, isHex := bytes.CutPrefix(value, []byte(`\x`)); isHex && d.columns[i].OID == pgtype.ByteaOID {
			n, err := hex.Decode(digits, digits)
			if err != nil {
				return fmt.Errorf("%w: column %s is not hexadecimal", pgoutput.ErrMalformed, d.columns[i].SQL())
			}
			values[i] = digits[:n]
		}
		row.size += len(values[i])
	}
	if mapped := len(d.table.Columns); len(values) > mapped {
		row.order = values[mapped]
	}
	row.Row = d.table.Row(int64(d.begin.CommitLSN), values)
	return d.feed.add(ctx, &row)
}
