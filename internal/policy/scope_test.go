package policy

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"k8s.io/apimachinery/pkg/types"
)

func TestConnectionsShareAScopeOnlyWhenShownToReachOneCluster(t *testing.T) {
	t.Parallel()
	at := func(namespace, cluster string, addresses ...string) Identity {
		return Identity{Connection: types.NamespacedName{Namespace: namespace}, ClusterID: cluster, Addresses: addresses}
	}
	for name, c := range map[string]struct {
		// The first two are compared.
		identities []Identity
		shared     bool
	}{
		"one address":              {[]Identity{at("a", "c", "x", "y"), at("b", "c", "y", "z")}, true},
		"one namespace":            {[]Identity{at("a", "c", "x"), at("a", "c", "y")}, true},
		"the id alone":             {[]Identity{at("a", "c", "x"), at("b", "c", "y")}, false},
		"a cluster that was moved": {[]Identity{at("a", "c", "x"), at("b", "d", "x")}, false},
		"through a third":          {[]Identity{at("a", "c", "x"), at("b", "c", "y"), at("d", "c", "x"), at("d", "c", "y")}, true},
		"through another cluster":  {[]Identity{at("a", "c", "x"), at("b", "c", "y"), at("d", "e", "x", "y")}, false},
		"a status with no address": {[]Identity{at("a", "c"), at("b", "c", "y")}, true},
	} {
		for i := range c.identities {
			c.identities[i].Connection.Name = fmt.Sprint(i)
		}
		scopes := Scopes(c.identities)
		assert.Equal(t, c.shared, scopes[c.identities[0].Connection] == scopes[c.identities[1].Connection], name)
		slices.Reverse(c.identities)
		assert.Equal(t, scopes, Scopes(c.identities), name)
	}
}
