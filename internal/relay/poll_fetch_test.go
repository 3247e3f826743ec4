package relay

import (
	"fmt"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestJoinedPartsAreTheHeadOfTheTableWhereverTheyAreSplit(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var table []Row
		var number int64
		for _, step := range rapid.SliceOfN(rapid.Int64Range(1, 4), 0, 40).Draw(t, "steps") {
			number += step
			table = append(table, Row{Position: number})
		}
		limit := rapid.IntRange(2, 30).Draw(t, "limit")
		whole := &part{span: span{0, math.MaxInt64}, limit: limit, rows: make([]Row, 0, limit)}
		parts := whole.splitAfter(rapid.Int64Range(0, number+1).Draw(t, "middle"))
		fencedLower := rapid.Bool().Draw(t, "the lease is lost before the lower part is read")
		for i, p := range parts {
			room := rapid.IntRange(1, limit).Draw(t, "rows that fit")
			for _, row := range table {
				if row.Position < p.lo || row.Position > p.hi || p.seen == p.limit || i == 0 && fencedLower {
					continue
				}
				if p.seen++; p.seen <= room {
					p.rows = append(p.rows, row)
				}
			}
		}
		batch := join(parts)
		for i, row := range batch.rows {
			require.Equal(t, table[i].Position, row.Position)
		}
		require.True(t, batch.more || len(batch.rows) == len(table), "rows are left, and the batch does not say so")
	})
}

func TestBacklogOfUnevenNumbersAndSizesIsSentOnceAndInOrder(t *testing.T) {
	t.Parallel()
	r, _ := memoryRig(t)
	r.withOutbox()
	sent := 0
	for _, stretch := range []struct{ rows, spacing, bytes int }{{9000, 1, 10}, {5000, 1000, 10}, {5000, 1, 10}, {300, 3, 30_000}, {5000, 1 << 40, 10}, {5000, 1, 10}} {
		r.db.Exec(t, fmt.Sprintf("ALTER TABLE outbox ALTER seq SET INCREMENT BY %d", stretch.spacing))
		r.db.Exec(t, `INSERT INTO outbox (topic, key, payload)
			SELECT 'orders', 'k', jsonb_build_object('n', n, 'pad', repeat('x', $3::int)) FROM generate_series($1::int, $2::int) n`, sent+1, sent+stretch.rows, stretch.bytes)
		sent += stretch.rows
	}
	r.start()
	requireKeyOrder(t, r.awaitMessages("orders", sent))
	r.awaitCount("outbox", 0)
	assert.Len(t, r.broker.received("orders"), sent)
}

func TestBatchIsSharedOnlyWhereNoWriterCanStillAddARow(t *testing.T) {
	t.Parallel()
	r, _ := memoryRig(t)
	r.withOutbox()
	late := r.begin()
	r.execIn(late, insertSQL, "orders", "late", 1)
	r.insertMany("orders", 50, 2, 20_000)
	s := &Session{DB: r.db.Pool, Config: r.config.WithDefaults(), Fence: "true"}
	var err error
	s.Table, err = s.inspect(t.Context())
	require.NoError(t, err)
	source, err := new(pollMode).open(t.Context(), s)
	require.NoError(t, err)
	p := source.(*poller)
	// A shared batch falls a little short of the limit.
	nextIsShared := func() bool {
		p.floor.nextProbe = p.floor.nextProbe.AddDate(-1, 0, 0)
		limit := p.limit
		batch, err := p.Read(t.Context())
		require.NoError(t, err)
		return len(batch.Rows) < limit
	}
	for range 5 {
		require.False(t, nextIsShared())
	}
	require.NoError(t, late.Rollback(t.Context()))
	require.True(t, nextIsShared())
}
