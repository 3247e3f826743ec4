package relay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/waybill-operator/waybill/internal/source"
)

// An empty table is polled at a third of the time for which it has been empty,
// within these bounds: quickly while rows trickle in, and rarely when idle.
const (
	minPollPause = 3 * time.Millisecond
	maxPollPause = 100 * time.Millisecond
)

// poller reads the table from its head each time, less the rows that it has
// handed out. A cursor would skip a row whose transaction commits late.
type poller struct {
	*Session
	readSQL string
	formats []int16
	floor   *floor
	spare   spareBuffers

	// limit is the number of rows that are expected to fill a batch.
	limit              int
	lastRows, nextRead time.Time

	mu  sync.Mutex
	out []*pollReceipt
}

// pollReceipt lists the rows of a batch, in rising order.
type pollReceipt struct {
	seqs []int64
	ids  []string
	runs []span
}

// span is the numbers from lo to hi, both included.
type span struct{ lo, hi int64 }

func (*pollMode) open(_ context.Context, s *Session) (Source, error) {
	t := s.Table
	order, payload := "t."+t.Order.SQL(), "t."+t.Payload.SQL()
	selected := []string{order + "::int8", payload + " IS NOT NULL"}
	formats := []int16{pgtype.BinaryFormatCode, pgtype.BinaryFormatCode}
	for _, column := range t.Columns {
		expression, format := "t."+column.SQL(), int16(pgtype.TextFormatCode)
		switch column {
		case t.Payload:
			size := "octet_length(" + payload + "::text)"
			if column.OID == pgtype.ByteaOID {
				size, format = "octet_length("+payload+")", pgtype.BinaryFormatCode
			}
			// Measuring JSON means printing it, so only what is large on disk is measured.
			expression = fmt.Sprintf("CASE WHEN pg_column_size(%[1]s) < %[2]d THEN %[1]s WHEN %[3]s <= %[4]d THEN %[1]s END", payload, maxPayload/128, size, maxPayload)
		case t.ID:
			if column.OID == pgtype.BPCharOID {
				expression += "::text" // without its padding, as Settle compares it
			}
		}
		selected, formats = append(selected, expression), append(formats, format)
	}
	// The fence keeps a replica that has lost the lease from reading rows that
	// follow ones which its successor has parked.
	sql := fmt.Sprintf(`SELECT r.* FROM unnest($1, $2) gap(lo, hi), LATERAL (
		SELECT %s FROM %s t WHERE %[3]s BETWEEN gap.lo AND gap.hi AND %[4]s ORDER BY %[3]s LIMIT $3) r WHERE %[5]s LIMIT $3`,
		strings.Join(selected, ", "), t.SQL(), order, t.pendingSQL(), s.Fence)
	return &poller{Session: s, readSQL: sql, formats: formats, floor: newFloor(s.sequenceUsers), spare: make(spareBuffers, 2), limit: 32, lastRows: time.Now()}, nil
}

func (p *poller) Read(ctx context.Context) (Batch, error) {
	buffer := p.spare.take(batchBytes)
	for {
		if pause := time.Until(p.nextRead); pause > 0 && !source.Sleep(ctx, pause) {
			return Batch{}, ctx.Err()
		}
		began := time.Now()
		from, err := p.floor.begin(ctx, began)
		if err != nil {
			return Batch{}, err
		}
		rows, more, err := p.fetch(ctx, from, buffer)
		if err != nil {
			return Batch{}, err
		}
		p.floor.finish(rows, more, time.Now())
		if len(rows) > 0 {
			p.lastRows = began
		}
		if !more {
			p.nextRead = began.Add(min(max(began.Sub(p.lastRows)/3, minPollPause), maxPollPause))
		}
		if len(rows) > 0 {
			return Batch{Rows: rows, Receipt: p.handOut(rows), Recycle: func() { p.spare.recycle(buffer) }}, nil
		}
	}
}

// fetch reads one batch under one snapshot, and says whether it was cut short.
func (p *poller) fetch(ctx context.Context, from int64, buffer *rowBuffer) (rows []Row, more bool, err error) {
	rows, kept := buffer.rows[:0], slab{buffer.bytes}
	los, his := p.gaps(from)
	values := make([][]byte, len(p.Table.Columns))
	var keptBytes, seenBytes, seen int
	_, err = p.run(ctx, query{sql: p.readSQL, args: []any{los, his, int64(p.limit)}, formats: p.formats, each: func(raw [][]byte) error {
		seen++
		for _, value := range raw {
			seenBytes += len(value)
		}
		// When rows suddenly grow, the surplus is dropped and read again later.
		if keptBytes >= batchBytes*3/2 {
			if seenBytes > 8*batchBytes {
				return errEnough
			}
			return nil
		}
		keptBytes = seenBytes
		for i := range values {
			values[i] = kept.copy(raw[i+2])
		}
		row := p.Table.Row(int8Of(raw[0]), values)
		row.unread = row.Payload == nil && boolOf(raw[1])
		rows = append(rows, row)
		return nil
	}})
	if err != nil && !errors.Is(err, errEnough) {
		return nil, false, err
	}
	// SQL promises no order across the join, though its only plan keeps it.
	if !slices.IsSortedFunc(rows, func(a, b Row) int { return cmp.Compare(a.Position, b.Position) }) {
		return nil, false, errors.New("the database returned rows out of order")
	}
	buffer.rows = rows
	more = seen == p.limit || seen > len(rows)
	if seen > 0 {
		p.limit = max(1, min(batchBytes*seen/seenBytes, 4*p.limit, batchRows))
	}
	return rows, more, nil
}

// gaps returns the spans from the given number upward that hold no row which is out.
func (p *poller) gaps(from int64) (los, his []int64) {
	var runs []span
	p.mu.Lock()
	for _, receipt := range p.out {
		runs = append(runs, receipt.runs...)
	}
	p.mu.Unlock()
	slices.SortFunc(runs, func(a, b span) int { return cmp.Compare(a.lo, b.lo) })
	for _, run := range runs {
		if run.lo > from {
			los, his = append(los, from), append(his, run.lo-1)
		}
		if run.hi == math.MaxInt64 {
			return los, his
		}
		from = max(from, run.hi+1)
	}
	return append(los, from), append(his, math.MaxInt64)
}

func (p *poller) handOut(rows []Row) *pollReceipt {
	receipt := &pollReceipt{seqs: make([]int64, len(rows)), ids: make([]string, len(rows))}
	for i := range rows {
		seq := rows[i].Position
		receipt.seqs[i], receipt.ids[i] = seq, rows[i].ID
		if last := len(receipt.runs) - 1; last >= 0 && seq-1 <= receipt.runs[last].hi {
			receipt.runs[last].hi = seq
		} else {
			receipt.runs = append(receipt.runs, span{seq, seq})
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.out = append(p.out, receipt)
	return receipt
}

func (p *poller) Settle(ctx context.Context, receipts []any) error {
	seqs, ids := receipts[0].(*pollReceipt).seqs, receipts[0].(*pollReceipt).ids
	for _, receipt := range receipts[1:] {
		seqs, ids = append(seqs, receipt.(*pollReceipt).seqs...), append(ids, receipt.(*pollReceipt).ids...)
	}
	t := p.Table
	// IS TRUE keeps the pairs a hashed filter, where a join could turn quadratic.
	listed := fmt.Sprintf("t.%[1]s = ANY ($1) AND ((t.%[1]s::int8, %[2]s) IN (SELECT unnest($1), unnest($2))) IS TRUE", t.Order.SQL(), t.idSQL())
	settled, err := p.run(ctx, query{sql: t.completeSQL(listed + " AND " + p.Fence), args: []any{seqs, ids}})
	if err != nil {
		return err
	}
	if settled < int64(len(seqs)) || t.meddled {
		if err := p.checkSettled(ctx, listed, seqs, ids); err != nil {
			return err
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.out = slices.Delete(p.out, 0, len(receipts))
	return nil
}

// checkSettled tells rows that someone else removed from rows that would be sent for ever.
func (p *poller) checkSettled(ctx context.Context, listed string, seqs []int64, ids []string) error {
	var leased, remain bool
	_, err := p.run(ctx, query{
		sql:  fmt.Sprintf("SELECT %s, EXISTS (SELECT FROM %s t WHERE %s AND %s)", p.Fence, p.Table.SQL(), listed, p.Table.pendingSQL()),
		args: []any{seqs, ids},
		each: func(values [][]byte) error { leased, remain = boolOf(values[0]), boolOf(values[1]); return nil },
	})
	switch {
	case err != nil:
		return err
	case !leased:
		return errLeaseLost
	case remain:
		return unsafeTable(fmt.Sprintf("sent rows stay pending in %s after the relay deletes or marks them", p.Table.SQL()),
			"Remove the trigger or rule that undoes the change.")
	}
	return nil
}

func (*poller) Close() {}
