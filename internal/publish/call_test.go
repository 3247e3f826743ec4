package publish_test

import (
	"errors"
	"flag"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/waybill-operator/waybill/internal/publish"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

// Properties run on the same cases every time, unless -rapid.seed asks for others.
func init() { _ = flag.Set("rapid.seed", "1") }

// The broker of this test fails a whole group if it holds one bad message.
func TestOnlyTheCulpritIsBlamedAndOnlyItsKeyIsHeld(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		keys := rapid.SliceOfN(rapid.SampledFrom([]string{"", "a", "b", "c"}), 0, 40).Draw(t, "keys")
		bad := rapid.SliceOfN(rapid.IntRange(0, 5), len(keys), len(keys)).Draw(t, "bad if 5")
		written := map[string][]int{}
		results := publish.Run(len(keys),
			func(i int) (publish.Lane, bool) { return publish.Lane{Key: keys[i]}, keys[i] != "" },
			func(call *publish.Call, indices []int, _ bool) {
				var group []int
				spoilt := false
				for _, i := range indices {
					if !call.Behind(i) {
						group, spoilt = append(group, i), spoilt || bad[i] == 5
					}
				}
				for _, i := range group {
					if spoilt {
						call.Suspect(i, delivery.Invalid, errors.New("spoilt"))
					} else {
						written[keys[i]] = append(written[keys[i]], i)
						call.Confirm(i)
					}
				}
			})

		held, want := map[string]bool{}, map[string][]int{}
		for i, key := range keys {
			switch {
			case held[key]:
				require.Equal(t, delivery.Result{Outcome: delivery.Refused, Err: delivery.ErrBehind}, results[i])
			case bad[i] == 5:
				require.Equal(t, delivery.Invalid, results[i].Outcome)
				held[key] = key != ""
			default:
				require.Equal(t, delivery.Result{Outcome: delivery.Confirmed}, results[i])
				want[key] = append(want[key], i)
			}
		}
		require.Equal(t, want, written)
	})
}
