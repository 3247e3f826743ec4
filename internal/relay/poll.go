package relay

import (
	"context"
	"fmt"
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
	limit int
	// middle is the number at which the next batch is expected to be half read, if rows were left.
	middle             *int64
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
