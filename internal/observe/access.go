// Package observe finds the connections and Secrets that resources refer to, and keeps a client for
// each connection.
package observe

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/policy"
	"github.com/waybill-operator/waybill/internal/topology"
)

// +kubebuilder:rbac:groups="",resources=namespaces,verbs=get;list;watch

// Access resolves a connectionRef for a resource in the given namespace. A refusal is a
// *topology.Problem, whose reason is ConnectionNotFound or NotShared; any other error is transient.
func Access(ctx context.Context, reader client.Reader, namespace string, ref v1alpha1.ConnectionRef) (policy.Access, error) {
	key := policy.ConnectionKey(namespace, ref)
	// A list, unlike a get, tells a namespace that is not watched from a failure.
	var connections v1alpha1.BrokerConnectionList
	if err := reader.List(ctx, &connections, client.UnsafeDisableDeepCopy); err != nil {
		return policy.Access{}, fmt.Errorf("list BrokerConnections: %w", err)
	}
	for i := range connections.Items {
		connection := &connections.Items[i]
		if client.ObjectKeyFromObject(connection) != key {
			continue
		}
		var tenant corev1.Namespace
		if key.Namespace != namespace && connection.Spec.Sharing != nil {
			if err := reader.Get(ctx, client.ObjectKey{Name: namespace}, &tenant); err != nil && !apierrors.IsNotFound(err) {
				return policy.Access{}, fmt.Errorf("read the labels of namespace %s: %w", namespace, err)
			}
		}
		return policy.Admit(connection.DeepCopy(), namespace, tenant.Labels)
	}
	return policy.Access{}, &topology.Problem{
		Reason:  v1alpha1.ReasonConnectionNotFound,
		Message: fmt.Sprintf("BrokerConnection %s does not exist in a namespace that Waybill watches: create it", key),
	}
}
