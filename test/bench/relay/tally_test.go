package main

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestTallyPassesOnlyACompleteRunInOrder(t *testing.T) {
	for name, c := range map[string]struct {
		rows  []int
		bytes int
		fault string
	}{
		"keys interleaved, with a duplicate": {rows: []int{1, 0, 2, 0, 3}, bytes: 100},
		"a row lost":                         {rows: []int{0, 1, 3}, bytes: 100, fault: "context canceled"},
		"a key reordered":                    {rows: []int{2, 0, 1, 3}, bytes: 100, fault: "row 0 came after row 2"},
		"a row that was never written":       {rows: []int{0, 1, 2, 3, 4}, bytes: 100, fault: "no row has"},
		"a payload cut short":                {rows: []int{0, 1, 2, 3}, bytes: 10, fault: "came with 10 bytes"},
	} {
		t.Run(name, func(t *testing.T) {
			count := newTally(shape{rows: 4, bytes: 100, keys: 2}, 0)
			for _, n := range c.rows {
				count.add(rowID(n), c.bytes, time.Now())
			}
			ended, cancel := context.WithCancel(t.Context())
			cancel()
			if err := count.wait(ended, 4, nil); c.fault == "" {
				require.NoError(t, err)
			} else {
				require.ErrorContains(t, err, c.fault)
			}
		})
	}
}
