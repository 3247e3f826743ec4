package policy

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/waybill-operator/waybill/internal/topology"
)

// The model compares each policy with every earlier winner, pair by pair.
func TestAPolicyLosesExactlyWhenAnEarlierWinnerHoldsOneOfItsNames(t *testing.T) {
	folded := func(c topology.Claim) string {
		if c.Kind == topology.Topic {
			return strings.ReplaceAll(c.String(), "_", ".")
		}
		return c.String()
	}
	claim := rapid.Custom(func(t *rapid.T) topology.Claim {
		return topology.Claim{Shared: rapid.Bool().Draw(t, "shared"), Object: topology.Object{
			Kind: rapid.SampledFrom([]topology.Kind{topology.Topic, topology.Queue, topology.Group}).Draw(t, "kind"),
			Name: rapid.SampledFrom([]string{"a.b", "a_b", "c"}).Draw(t, "name"),
		}}
	})
	type claimant struct {
		scope     Scope
		namespace string
		claims    []topology.Claim
	}
	clash := func(a, b claimant) bool {
		return a.scope == b.scope && slices.ContainsFunc(a.claims, func(x topology.Claim) bool {
			return slices.ContainsFunc(b.claims, func(y topology.Claim) bool {
				together := x.Shared && x == y && (x.Kind != topology.Group || a.namespace == b.namespace)
				return folded(x) == folded(y) && !together
			})
		})
	}
	rapid.Check(t, func(t *rapid.T) {
		var owners Owners
		var winners []claimant
		for i := range 12 {
			next := claimant{
				scope:     Scope{ClusterID: "c", VHost: rapid.SampledFrom([]string{"/", "v"}).Draw(t, "vhost")},
				namespace: rapid.SampledFrom([]string{"x", "y"}).Draw(t, "namespace"),
				claims:    rapid.SliceOfNDistinct(claim, 1, 3, folded).Draw(t, "claims"),
			}
			err := owners.Claim(next.scope, &topology.Policy{Owner: fmt.Sprint(next.namespace, "/", i)}, next.claims)
			require.Equal(t, slices.ContainsFunc(winners, func(w claimant) bool { return clash(w, next) }), err != nil, "%v", err)
			if err == nil {
				winners = append(winners, next)
			}
		}
	})
}
