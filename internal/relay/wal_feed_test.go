package relay

import (
	"context"
	"testing"

	"github.com/jackc/pglogrepl"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// Rows, commits, keepalives, reads and confirms come in any order, as when one partition answers late.
func TestSafePositionIsBeforeEveryUnsettledRowAndCatchesUpWhenThereIsNone(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		feed, ctx := newWALFeed(1), context.Background()
		var (
			reached = pglogrepl.LSN(1)
			// before has, for each unsettled row, the last position that was reached before it.
			before  []pglogrepl.LSN
			batches []int
			untaken int
		)
		t.Repeat(map[string]func(*rapid.T){
			"row": func(t *rapid.T) {
				require.NoError(t, feed.add(ctx, &decodedRow{}))
				before, untaken = append(before, reached), untaken+1
			},
			"commit or keepalive": func(*rapid.T) {
				reached++
				feed.reach(reached)
			},
			"read": func(t *rapid.T) {
				if untaken == 0 {
					t.Skip()
				}
				batch, err := feed.take(ctx)
				require.NoError(t, err)
				require.Len(t, batch.Rows, untaken)
				batches, untaken = append(batches, untaken), 0
			},
			"settle": func(t *rapid.T) {
				n := rapid.IntRange(0, len(batches)).Draw(t, "batches")
				feed.settle(n)
				for _, rows := range batches[:n] {
					before = before[rows:]
				}
				batches = batches[n:]
			},
			"": func(t *rapid.T) {
				want := reached
				if len(before) > 0 {
					want = before[0]
				}
				require.Equal(t, want, feed.safePosition())
			},
		})
	})
}
