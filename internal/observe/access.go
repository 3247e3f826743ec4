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
	connection, err := BrokerConnection(ctx, reader, policy.ConnectionKey(namespace, ref))
	if err != nil {
		return policy.Access{}, err
	}
	var tenant corev1.Namespace
	if connection.Namespace != namespace && connection.Spec.Sharing != nil {
		if err := reader.Get(ctx, client.ObjectKey{Name: namespace}, &tenant); err != nil {
			return policy.Access{}, fmt.Errorf("read the labels of namespace %s: %w", namespace, err)
		}
	}
	return policy.Admit(connection, namespace, tenant.Labels)
}

// BrokerConnection reads a connection. A missing one is a *topology.Problem.
func BrokerConnection(ctx context.Context, reader client.Reader, key client.ObjectKey) (*v1alpha1.BrokerConnection, error) {
	var connection v1alpha1.BrokerConnection
	err := reader.Get(ctx, key, &connection)
	if apierrors.IsNotFound(err) {
		return nil, &topology.Problem{
			Reason:  v1alpha1.ReasonConnectionNotFound,
			Message: fmt.Sprintf("BrokerConnection %s does not exist in a namespace that Waybill watches: create it", key),
		}
	}
	if err != nil {
		return nil, fmt.Errorf("read BrokerConnection %s: %w", key, err)
	}
	return &connection, nil
}
