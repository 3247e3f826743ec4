package policy

import (
	"k8s.io/apimachinery/pkg/types"

	"github.com/waybill-operator/waybill/api/v1alpha1"
)

// Scope is a set of broker names: a Kafka cluster, or one virtual host of a RabbitMQ cluster.
type Scope struct {
	ClusterID, VHost string
	// Circle tells apart connections that report one cluster id and are not shown to reach one cluster.
	Circle string
}

// Reported is the scope by the broker's word alone, which anyone who runs a broker can give. It may
// keep a policy from deleting or shortening something, and must decide nothing else.
func (s Scope) Reported() Scope { return Scope{ClusterID: s.ClusterID, VHost: s.VHost} }

// Identity is what a connection's broker has said of itself, and where it said so.
type Identity struct {
	Connection       types.NamespacedName
	ClusterID, VHost string
	// Addresses accepted the connection's login. A status from before they were recorded has none.
	Addresses []string
}

// IdentityOf reads a connection's status.
func IdentityOf(c *v1alpha1.BrokerConnection) Identity {
	return Identity{types.NamespacedName{Namespace: c.Namespace, Name: c.Name}, c.Status.ClusterID, VHost(c.Spec), c.Status.Addresses}
}

// Scopes gives the scope of each connection. Two that report one cluster share a scope if they are in
// one namespace, or if one address has let both log in.
func Scopes(identities []Identity) map[types.NamespacedName]Scope {
	// A circle is a connected set of these, each within one reported scope.
	type point struct {
		reported           Scope
		namespace, address string
	}
	joined := map[point]point{}
	var root func(point) point
	root = func(p point) point {
		if next, ok := joined[p]; ok {
			joined[p] = root(next)
			return joined[p]
		}
		return p
	}
	home := func(id Identity) point {
		return point{reported: Scope{ClusterID: id.ClusterID, VHost: id.VHost}, namespace: id.Connection.Namespace}
	}
	// Until such a connection has answered again, its policies must not lose their names.
	unrecorded := map[Scope]bool{}
	for _, id := range identities {
		own := home(id)
		unrecorded[own.reported] = unrecorded[own.reported] || len(id.Addresses) == 0
		for _, address := range id.Addresses {
			if a, b := root(point{reported: own.reported, address: address}), root(own); a != b {
				joined[a] = b
			}
		}
	}
	// The first namespace by name stands for its circle, in whatever order the connections came.
	first := map[point]string{}
	for _, id := range identities {
		if circle, namespace := root(home(id)), id.Connection.Namespace; first[circle] == "" || namespace < first[circle] {
			first[circle] = namespace
		}
	}
	scopes := make(map[types.NamespacedName]Scope, len(identities))
	for _, id := range identities {
		scope := home(id).reported
		if !unrecorded[scope] {
			scope.Circle = first[root(home(id))]
		}
		scopes[id.Connection] = scope
	}
	return scopes
}
