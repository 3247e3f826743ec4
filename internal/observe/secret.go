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
	"github.com/waybill-operator/waybill/pkg/delivery"
)

// Secrets are fetched by name and never listed or watched, so the manager sees none that no resource names.
// +kubebuilder:rbac:groups="",resources=secrets,verbs=get

// Secret reads a Secret. A missing one is a *topology.Problem.
func Secret(ctx context.Context, reader client.Reader, namespace, name string) (*delivery.Secret, error) {
	var stored corev1.Secret
	err := reader.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, &stored)
	if apierrors.IsNotFound(err) {
		return nil, &topology.Problem{
			Reason:  v1alpha1.ReasonSecretNotFound,
			Message: fmt.Sprintf("Secret %s does not exist in namespace %s: create it", name, namespace),
		}
	}
	if err != nil {
		return nil, fmt.Errorf("read Secret %s/%s: %w", namespace, name, err)
	}
	return &delivery.Secret{Name: name, Data: stored.Data}, nil
}

// Connection is the way to a broker, with the present contents of its Secrets.
func Connection(ctx context.Context, reader client.Reader, resource *v1alpha1.BrokerConnection) (delivery.Connection, error) {
	var err error
	connection := policy.Connection(resource.Spec, func(name string) (found *delivery.Secret) {
		if err == nil {
			found, err = Secret(ctx, reader, resource.Namespace, name)
		}
		return found
	})
	return connection, err
}
