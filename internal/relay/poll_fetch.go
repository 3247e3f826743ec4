package relay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"golang.org/x/sync/errgroup"
)

// part is the rows of a span of numbers, read by one statement.
type part struct {
	span
	// limit and room are the rows and bytes that it should have at most.
	limit, room int
	kept        slab

	rows []Row
	// seen and seenBytes also count the rows for which there was no room.
	seen, seenBytes int
}

// cutShort says that the span may have more rows.
func (p *part) cutShort() bool { return p.seen == p.limit || p.seen > len(p.rows) }

// fetch reads one batch, and says whether it was cut short.
//
// One backend prints rows more slowly than the relay sends them, so two share a batch of a backlog.
// They have different snapshots, which is safe only where the lower one can gain no row.
func (p *poller) fetch(ctx context.Context, from int64, buffer *rowBuffer) (rows []Row, more bool, err error) {
	buffer.rows = slices.Grow(buffer.rows[:0], p.limit)
	whole := &part{span: span{from, math.MaxInt64}, limit: p.limit, room: batchBytes, kept: slab{buffer.bytes}, rows: buffer.rows}
	parts := []*part{whole}
	if p.middle != nil && from <= *p.middle && p.floor.isFinal(*p.middle) {
		parts = whole.splitAfter(*p.middle)
	}
	reading, readingCtx := errgroup.WithContext(ctx)
	for _, part := range parts {
		reading.Go(func() error { return p.fill(readingCtx, part) })
	}
	if err := reading.Wait(); err != nil {
		return nil, false, err
	}
	batch := join(parts)
	// SQL promises no order across the join, though its only plan keeps it.
	if !slices.IsSortedFunc(batch.rows, func(a, b Row) int { return cmp.Compare(a.Position, b.Position) }) {
		return nil, false, errors.New("the database returned rows out of order")
	}
	buffer.rows = batch.rows
	if batch.seen > 0 {
		p.limit = max(1, min(batchBytes*batch.seen/batch.seenBytes, 4*p.limit, batchRows))
	}
	p.middle = nil
	if batch.more {
		p.middle = middleAfter(batch.rows, p.limit)
	}
	if p.middle != nil && *p.middle > p.floor.highest {
		err = p.lookAtTail(ctx)
	}
	return batch.rows, batch.more, err
}

// splitAfter shares a part's span, limits and memory between two.
func (p *part) splitAfter(middle int64) []*part {
	half, room := p.limit/2, p.room/2
	return []*part{
		{span: span{p.lo, middle}, limit: half, room: room, kept: slab{p.kept.free[:room]}, rows: p.rows[:0]},
		{span: span{middle + 1, p.hi}, limit: half, room: room, kept: slab{p.kept.free[room:]}, rows: p.rows[half:half]},
	}
}

// joined is the rows of adjacent parts that have no row missing between them.
type joined struct {
	rows            []Row
	seen, seenBytes int
	more            bool
}

// join drops what follows a part that may have more rows, to be read again. An empty part is one,
// since that is how a statement looks that ran after the lease was lost.
func join(parts []*part) joined {
	all := joined{rows: parts[0].rows[:0]}
	for i, p := range parts {
		all.rows, all.seen, all.seenBytes = append(all.rows, p.rows...), all.seen+p.seen, all.seenBytes+p.seenBytes
		if all.more = p.cutShort() || p.seen == 0 && i < len(parts)-1; all.more {
			break
		}
	}
	return all
}

// middleAfter is a number a little short of where half of limit more rows would end, if they are
// spaced like these. It is nil if there are too few to tell, or to be worth sharing.
func middleAfter(rows []Row, limit int) *int64 {
	const fewest, margin = 8, 0.95
	if min(len(rows), limit) < fewest {
		return nil
	}
	first, last := rows[0].Position, rows[len(rows)-1].Position
	spacing := float64(uint64(last-first)) / float64(len(rows)-1)
	ahead := spacing * float64(limit/2-1) * margin
	if float64(last)+ahead >= 1<<62 || ahead >= 1<<62 {
		return nil
	}
	return new(last + int64(ahead))
}

// lookAtTail lets the floor learn that a backlog is final before it is read.
func (p *poller) lookAtTail(ctx context.Context) error {
	t := p.Table
	_, err := p.run(ctx, query{
		sql:  fmt.Sprintf("SELECT t.%[1]s::int8 FROM %[2]s t WHERE %[3]s AND t.%[1]s IS NOT NULL ORDER BY t.%[1]s DESC LIMIT 1", t.Order.SQL(), t.SQL(), t.pendingSQL()),
		each: func(values [][]byte) error { p.floor.see(int8Of(values[0])); return nil },
	})
	return err
}

// fill reads a part under one snapshot.
func (p *poller) fill(ctx context.Context, into *part) error {
	los, his := p.gaps(into.span)
	values := make([][]byte, len(p.Table.Columns))
	var keptBytes int
	_, err := p.run(ctx, query{sql: p.readSQL, args: []any{los, his, int64(into.limit)}, formats: p.formats, each: func(raw [][]byte) error {
		into.seen++
		for _, value := range raw {
			into.seenBytes += len(value)
		}
		// When rows suddenly grow, the surplus is dropped and read again later.
		if keptBytes >= into.room*3/2 {
			if into.seenBytes > 8*into.room {
				return errEnough
			}
			return nil
		}
		keptBytes = into.seenBytes
		for i := range values {
			values[i] = into.kept.copy(raw[i+2])
		}
		row := p.Table.Row(int8Of(raw[0]), values)
		row.unread = row.Payload == nil && boolOf(raw[1])
		into.rows = append(into.rows, row)
		return nil
	}})
	if errors.Is(err, errEnough) {
		return nil
	}
	return err
}

// gaps returns the stretches of a span that hold no row which is out.
func (p *poller) gaps(within span) (los, his []int64) {
	var runs []span
	p.mu.Lock()
	for _, receipt := range p.out {
		runs = append(runs, receipt.runs...)
	}
	p.mu.Unlock()
	slices.SortFunc(runs, func(a, b span) int { return cmp.Compare(a.lo, b.lo) })
	from := within.lo
	for _, run := range runs {
		if run.lo > within.hi {
			break
		}
		if run.lo > from {
			los, his = append(los, from), append(his, run.lo-1)
		}
		if run.hi >= within.hi {
			return los, his
		}
		from = max(from, run.hi+1)
	}
	return append(los, from), append(his, within.hi)
}
