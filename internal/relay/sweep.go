package relay

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/waybill-operator/waybill/internal/relayspec"
)

// sweep walks the parked table in order and sends whatever can now go. So
// nobody has to release a row.
type sweep struct {
	*parkedTable
	dispatcher *dispatcher
	// cursor is the last seq that this pass has dealt with.
	cursor int64
	// shut holds the topics that have turned a row away in this pass, so that
	// one probe stands for all the rows that wait for the same thing.
	shut map[string]relayspec.ParkReason
	// left says that this pass has left a row behind.
	left bool
	// began is when the last pass did, and ended when one last reached the end.
	began, ended time.Time
	// next is when another pass is due, and zero during one.
	next time.Time
	// front is a second pass from the start, which lasts while its rows leave. It runs at the
	// interval during a long pass, so that the oldest rows do not wait for the end of that.
	front      *sweep
	frontEnded time.Time
}

// parkedEntry is what is known of a parked row before its content is read.
type parkedEntry struct {
	seq      int64
	lane     lane
	size     int64
	topic    string
	id       string
	parkedAt time.Time
	verdict
}

func newSweep(table *parkedTable, dispatcher *dispatcher) *sweep {
	s := &sweep{parkedTable: table, dispatcher: dispatcher}
	s.rewind()
	return s
}

func (s *sweep) rewind() {
	s.cursor, s.shut, s.left = math.MinInt64, map[string]relayspec.ParkReason{}, false
	s.next, s.front = time.Time{}, nil
}

// step does a little of the pass, and says when to do more.
func (s *sweep) step(ctx, intake context.Context) (time.Duration, error) {
	interval := time.Duration(s.dispatcher.config().RetryParked)
	idle, now := min(interval, s.dispatcher.timing.watch), time.Now()
	switch {
	case !s.occupied:
		s.ended, s.next = now, now.Add(interval)
		return idle, nil
	// A destination that takes rows only now and then must not wait for the
	// end of a long pass each time. Some passes do reach it, for the other rows.
	case s.dispatcher.refusals.restEnded(s.began, now) && (!s.next.IsZero() || now.Sub(s.ended) < 10*interval):
		s.rewind()
	case now.Before(s.next):
		return idle, nil
	}
	if s.cursor == math.MinInt64 {
		s.began, s.frontEnded, s.next = now, now, time.Time{}
	} else if s.front == nil && now.Sub(s.frontEnded) >= interval {
		s.front = newSweep(s.parkedTable, s.dispatcher)
	}
	// Several pages to a turn, so that a busy key's queue shrinks faster than it grows.
	for range 4 {
		began := time.Now()
		listed, gone, err := cmp.Or(s.front, s).tryPage(ctx, intake)
		switch {
		case err != nil:
			return 0, err
		case intake.Err() != nil:
			return 0, nil
		case gone > 0:
		case s.front != nil:
			s.front, s.frontEnded = nil, time.Now()
		case listed > 0:
			// Rows that stay get a tenth of the time.
			return min(9*time.Since(began), interval), nil
		default:
			if !s.left {
				s.occupied, s.maybe = false, laneFilter{}
			}
			s.rewind()
			s.ended, s.next = began, began.Add(interval)
			return idle, nil
		}
	}
	return 0, nil
}

// tryPage sends what can go of the rows after the cursor.
func (s *sweep) tryPage(ctx, intake context.Context) (listed, gone int, err error) {
	entries, err := s.list(ctx)
	if err != nil {
		return 0, 0, fmt.Errorf("read %s: %w", s.name, err)
	}
	outcome, err := s.sendPage(ctx, intake, entries, func(parkedEntry) bool { return true })
	if err != nil {
		return 0, 0, err
	}
	if len(outcome.gone)+len(outcome.changed) > 0 {
		if leased, err := s.apply(ctx, outcome, "SELECT WHERE "+s.Fence); !leased {
			return 0, 0, cmp.Or(err, errLeaseLost)
		}
	}
	return len(entries), len(outcome.gone), nil
}

func (s *sweep) list(ctx context.Context) (entries []parkedEntry, err error) {
	_, err = s.run(ctx, query{
		sql: fmt.Sprintf(`SELECT seq, coalesce(lane, 0), left(topic, 256), reason, detail, octet_length(id)::int8 + octet_length(topic)
			+ coalesce(octet_length(key), 0) + coalesce(octet_length(payload), 0) + coalesce(octet_length(headers), 0) + coalesce(octet_length(column_headers), 0),
			left(id, 1024), (extract(epoch FROM parked_at) * 1e6)::int8
			FROM %s WHERE seq > $1 ORDER BY seq LIMIT %d`, s.name, batchRows),
		args: []any{s.cursor},
		each: func(v [][]byte) error {
			entries = append(entries, parkedEntry{
				seq: int8Of(v[0]), lane: int8Of(v[1]), topic: string(v[2]), verdict: verdict{relayspec.ParkReason(v[3]), string(v[4])},
				size: int8Of(v[5]), id: string(v[6]), parkedAt: time.UnixMicro(int8Of(v[7])).UTC(),
			})
			return nil
		},
	})
	return entries, err
}

// choose moves the cursor over entries, and returns up to a batch that is worth trying.
func (s *sweep) choose(ctx context.Context, entries []parkedEntry, wanted func(parkedEntry) bool) (map[int64]parkedEntry, error) {
	lanes := make([]lane, len(entries))
	for i, entry := range entries {
		lanes[i] = entry.lane
	}
	first, err := s.firstOf(ctx, lanes)
	if err != nil {
		return nil, err
	}
	chosen, skipped := map[int64]parkedEntry{}, map[lane]bool{}
	routes, unbound := s.dispatcher.config().Routes, map[string]bool{}
	var size int64
	for start, i := s.cursor, 0; i < len(entries) && size < batchBytes; i++ {
		entry := entries[i]
		s.cursor = entry.seq
		head, ordered := first[entry.lane]
		if _, known := unbound[entry.topic]; !known {
			unbound[entry.topic] = !routes.Binds(entry.topic) && !routes.Holds(entry.topic)
		}
		waits := s.shut[entry.topic] == entry.reason || entry.reason == relayspec.ParkNoRoute && unbound[entry.topic]
		if ordered && (head <= start || skipped[entry.lane]) || waits || !wanted(entry) {
			skipped[entry.lane], s.left = true, true
			continue
		}
		chosen[entry.seq] = entry
		size += entry.size
	}
	return chosen, nil
}

// pageOutcome is what is to become of some parked rows, by seq.
type pageOutcome struct {
	gone    map[int64]bool
	changed map[int64]verdict
}

// sendPage tries the wanted entries, up to a batch of them.
func (s *sweep) sendPage(ctx, intake context.Context, entries []parkedEntry, wanted func(parkedEntry) bool) (pageOutcome, error) {
	outcome := pageOutcome{map[int64]bool{}, map[int64]verdict{}}
	chosen, err := s.choose(ctx, entries, wanted)
	if err != nil || len(chosen) == 0 {
		return outcome, err
	}
	rows, err := s.load(ctx, chosen)
	if err != nil {
		return outcome, fmt.Errorf("read %s: %w", s.name, err)
	}
	shipment := newShipment(rows)
	shipment.parked = true
	for i, row := range rows {
		entry := chosen[row.Position]
		// A row whose topic or key was mended keeps its place in line.
		shipment.lanes[i] = entry.lane
		s.dispatcher.remember(row.Topic, entry.reason)
	}
	if err := s.dispatcher.dispatch(ctx, intake, shipment); err != nil {
		return outcome, err
	}
	for i, row := range rows {
		why, stays := shipment.turnedAway[i]
		if !stays {
			outcome.gone[row.Position] = true
			continue
		}
		s.left = true
		s.noteShut(row.Topic, why.reason)
		if why.detail = why.storedDetail(); why != chosen[row.Position].verdict {
			outcome.changed[row.Position] = why
		}
	}
	return outcome, nil
}

// apply writes an outcome to the table, if the guard, a statement of the same transaction, yields a row.
func (s *sweep) apply(ctx context.Context, outcome pageOutcome, guard string) (applied bool, err error) {
	var changed []int64
	var reasons, details []string
	for seq, why := range outcome.changed {
		changed, reasons, details = append(changed, seq), append(reasons, string(why.reason)), append(details, why.detail)
	}
	_, err = s.run(ctx, query{
		sql: fmt.Sprintf(`WITH guard AS (%[2]s), gone AS (DELETE FROM %[1]s WHERE seq = ANY ($1) AND EXISTS (SELECT FROM guard)),
			changed AS (UPDATE %[1]s SET reason = $3[array_position($2, seq)], detail = $4[array_position($2, seq)]
				WHERE seq = ANY ($2) AND EXISTS (SELECT FROM guard))
			SELECT EXISTS (SELECT FROM guard)`, s.name, guard),
		args: []any{slices.Collect(maps.Keys(outcome.gone)), changed, reasons, details},
		each: func(values [][]byte) error { applied = boolOf(values[0]); return nil },
	})
	return applied && err == nil, err
}

func (s *sweep) noteShut(topic string, reason relayspec.ParkReason) {
	ofRow := reason == relayspec.ParkInvalid || reason == relayspec.ParkQueued ||
		reason == relayspec.ParkNoRoute && s.Config.RabbitMQ.ExchangeType == "headers"
	if !ofRow && len(s.shut) < batchRows {
		s.shut[topic] = reason
	}
}

// load reads rows in order, with their seq as Position.
func (s *sweep) load(ctx context.Context, chosen map[int64]parkedEntry) (rows []Row, err error) {
	var kept slab
	_, err = s.run(ctx, query{
		sql: fmt.Sprintf(`SELECT seq, id, topic, key, CASE WHEN octet_length(payload) <= %[1]d THEN payload END, coalesce(octet_length(payload) > %[1]d, false),
			headers, column_headers FROM %[2]s WHERE seq = ANY ($1) AND %[3]s ORDER BY seq`, maxPayload, s.name, s.Fence),
		args: []any{slices.Collect(maps.Keys(chosen))},
		each: func(v [][]byte) error {
			row := Row{Position: int8Of(v[0]), ID: string(v[1]), Topic: string(v[2]), Key: kept.copy(v[3]), Payload: kept.copy(v[4]), unread: boolOf(v[5]), Headers: kept.copy(v[6])}
			var err error
			if row.ColumnHeaders, err = appendJSONHeaders(nil, kept.copy(v[7])); err != nil {
				// Someone has mended them badly: have the row turned away for its headers.
				row.Headers = kept.copy(v[7])
			}
			rows = append(rows, row)
			return nil
		},
	})
	if len(rows) < len(chosen) {
		s.left = true // deleted meanwhile, or hidden by the fence: the next pass will tell
	}
	return rows, err
}
