package relay

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/waybill-operator/waybill/internal/relayspec"
)

// parkedTable stores the rows that cannot be sent, and those that must follow
// them. Only the engine's sending goroutine uses it.
type parkedTable struct {
	*Session
	name string
	// maybe has a bit set for each lane that has parked rows, and for some that
	// have none. It spares other rows a query, in constant memory.
	maybe laneFilter
	// occupied is false only if the table is empty.
	occupied bool
	// atMost is no less than the number of rows. They are counted again only when it nears the limit.
	atMost int64
}

type laneFilter [1 << 14]uint64

func (f *laneFilter) bit(l lane) (word *uint64, mask uint64) {
	spread := uint64(l) * 0x9e3779b97f4a7c15 >> 44
	return &f[spread/64], 1 << (spread % 64)
}

func (f *laneFilter) add(l lane) {
	word, mask := f.bit(l)
	*word |= mask
}

func (f *laneFilter) has(l lane) bool {
	word, mask := f.bit(l)
	return *word&mask != 0
}

// openParked calls found with each topic that has parked rows, and their reason.
func openParked(ctx context.Context, s *Session, found func(topic string, reason relayspec.ParkReason)) (*parkedTable, error) {
	p := &parkedTable{Session: s, name: s.Table.parkedSQL()}
	_, err := s.run(ctx, query{sql: "SELECT coalesce(lane, 0) FROM (SELECT DISTINCT lane FROM " + p.name + " ORDER BY lane) lanes", each: func(values [][]byte) error {
		p.occupied = true
		p.maybe.add(int8Of(values[0]))
		return nil
	}})
	if err == nil && p.occupied {
		_, err = s.run(ctx, query{sql: "SELECT left(topic, 256), reason, count(*) FROM " + p.name + " GROUP BY 1, 2", each: func(values [][]byte) error {
			found(string(values[0]), relayspec.ParkReason(values[1]))
			p.atMost += int8Of(values[2])
			return nil
		}})
	}
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", p.name, err)
	}
	return p, nil
}

// hasRoom reports whether so many more rows may be parked. An empty table takes any batch.
func (p *parkedTable) hasRoom(ctx context.Context, rows int) (bool, error) {
	fits := func() bool { return p.atMost == 0 || p.atMost+int64(rows) <= p.Config.MaxParkedRows }
	if fits() {
		return true, nil
	}
	_, err := p.run(ctx, query{sql: "SELECT count(*) FROM " + p.name, each: func(values [][]byte) error {
		p.atMost = int8Of(values[0])
		return nil
	}})
	if err != nil {
		return false, fmt.Errorf("count the rows of %s: %w", p.name, err)
	}
	return fits(), nil
}

func (p *parkedTable) full() *relayspec.Problem {
	return &relayspec.Problem{Reason: relayspec.ReasonParkedTableFull,
		Message: fmt.Sprintf("more rows must be parked, and %s has no room for them within its limit of %d", p.name, p.Config.MaxParkedRows),
		Remedy:  "Mend what keeps the rows parked, discard them, or raise maxParkedRows. All later rows wait in the outbox until then."}
}

// firstOf returns the seq of the first parked row of each lane that has one.
func (p *parkedTable) firstOf(ctx context.Context, lanes []lane) (map[lane]int64, error) {
	lanes = slices.DeleteFunc(slices.Clone(lanes), func(l lane) bool { return l == unordered || !p.maybe.has(l) })
	if len(lanes) == 0 {
		return nil, nil
	}
	slices.Sort(lanes)
	first := map[lane]int64{}
	// With "=" in place of the range, the planner may walk the primary key.
	_, err := p.run(ctx, query{
		sql: `SELECT p.lane, p.seq FROM unnest($1) wanted, LATERAL (
			SELECT lane, seq FROM ` + p.name + ` WHERE lane >= wanted AND lane <= wanted ORDER BY lane, seq LIMIT 1) p`,
		args: []any{slices.Compact(lanes)},
		each: func(values [][]byte) error {
			first[int8Of(values[0])] = int8Of(values[1])
			return nil
		},
	})
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", p.name, err)
	}
	return first, nil
}

// holdBack shuts the shipment's lanes that have parked rows.
func (p *parkedTable) holdBack(ctx context.Context, s *shipment) error {
	if !p.occupied {
		return nil
	}
	first, err := p.firstOf(ctx, s.lanes)
	for l := range first {
		s.closedAt[l] = -1
	}
	return err
}

// park stores the rows that were turned away, in order. A row that is read again
// after a crash is stored once.
func (p *parkedTable) park(ctx context.Context, s *shipment) error {
	var (
		positions, lanes              []int64
		ids, topics, reasons, details []string
		keys, headers, columnHeaders  nullableText
		payloads, fingerprints        [][]byte
		unread                        []bool
	)
	for _, i := range slices.Sorted(maps.Keys(s.turnedAway)) {
		row, why := &s.rows[i], s.turnedAway[i]
		positions, lanes, ids, topics = append(positions, row.Position), append(lanes, s.lanes[i]), append(ids, row.ID), append(topics, row.Topic)
		keys, payloads, unread = append(keys, row.Key), append(payloads, row.Payload), append(unread, row.unread)
		headers, columnHeaders = append(headers, row.Headers), append(columnHeaders, headersJSON(row.ColumnHeaders))
		reasons, details, fingerprints = append(reasons, string(why.reason)), append(details, why.storedDetail()), append(fingerprints, fingerprint(row))
		p.maybe.add(s.lanes[i])
	}
	p.occupied, p.atMost = true, p.atMost+int64(len(ids))

	payload, source := "r.payload", ""
	if slices.Contains(unread, true) {
		payload, source = "CASE WHEN r.unread THEN big.payload ELSE r.payload END", p.unreadPayloadSQL()
	}
	// The share lock keeps a takeover from missing rows that are being parked.
	var leased bool
	_, err := p.run(ctx, query{
		sql: `WITH lease AS (SELECT FROM ` + p.Table.leaseSQL() + ` WHERE ` + p.held + ` FOR SHARE),
		stored AS (
			INSERT INTO ` + p.name + ` (id, topic, key, payload, headers, column_headers, reason, detail, lane, fingerprint)
			SELECT r.id, r.topic, r.key, ` + payload + `, r.headers, r.column_headers, r.reason, r.detail, NULLIF(r.lane, 0), r.fingerprint
			FROM (SELECT * FROM unnest($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12) WITH ORDINALITY
				AS r(position, lane, id, topic, key, payload, unread, headers, column_headers, reason, detail, fingerprint, n)
				WHERE EXISTS (SELECT FROM lease)) r ` + source + `
			ORDER BY r.n ON CONFLICT (fingerprint) DO NOTHING)
		SELECT EXISTS (SELECT FROM lease)`,
		args: []any{positions, lanes, ids, topics, keys, payloads, unread, headers, columnHeaders, reasons, details, fingerprints},
		each: func(values [][]byte) error { leased = boolOf(values[0]); return nil },
	})
	if err != nil {
		return fmt.Errorf("park rows in %s: %w", p.name, err)
	}
	if !leased {
		return errLeaseLost
	}
	return nil
}

// unreadPayloadSQL joins the payloads that are too large to pass through the
// relay, and leaves out a row that someone has deleted meanwhile.
func (p *parkedTable) unreadPayloadSQL() string {
	t := p.Table
	payload := "t." + t.Payload.SQL()
	if t.Payload.OID != pgtype.ByteaOID {
		payload = "convert_to(" + payload + "::text, 'UTF8')"
	}
	return fmt.Sprintf(`LEFT JOIN LATERAL (SELECT true AS found, %s AS payload FROM %s t WHERE r.unread AND t.%s = r.position AND %s = r.id LIMIT 1) big ON true
		WHERE NOT r.unread OR big.found`, payload, t.SQL(), t.Order.SQL(), t.idSQL())
}

// fingerprint covers the content too, since a position can be given out again
// after a failover, and a different row must never pass for one already parked.
func fingerprint(row *Row) []byte {
	hash := sha256.New()
	_, _ = hash.Write(binary.BigEndian.AppendUint64(nil, uint64(row.Position)))
	for _, part := range [][]byte{[]byte(row.ID), []byte(row.Topic), row.Key, row.Payload, row.Headers, headersJSON(row.ColumnHeaders)} {
		_, _ = hash.Write(binary.BigEndian.AppendUint64(nil, uint64(len(part))))
		_, _ = hash.Write(part)
	}
	return hash.Sum(nil)
}

// storedDetail is short, and text that PostgreSQL accepts.
func (v verdict) storedDetail() string {
	return strings.ToValidUTF8(strings.ReplaceAll(v.detail[:min(len(v.detail), 600)], "\x00", ""), "")
}
