package controllers

import (
	"context"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/child"
	"github.com/waybill-operator/waybill/internal/observe"
	"github.com/waybill-operator/waybill/internal/policy"
	"github.com/waybill-operator/waybill/internal/secret"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

// brokerFor gathers what a resource's pods need to reach the broker. It checks that their Secrets
// exist, since a pod with a missing one only hangs in ContainerCreating.
func (a *auditor) brokerFor(ctx context.Context, access policy.Access, credentials *v1alpha1.SecretRef) (child.Broker, error) {
	broker, _, err := a.readBroker(ctx, access, credentials)
	return broker, err
}

// readBroker is brokerFor, with the Secrets that it read by their names.
func (a *auditor) readBroker(ctx context.Context, access policy.Access, credentials *v1alpha1.SecretRef) (_ child.Broker, secrets map[string]*delivery.Secret, err error) {
	broker, secrets := child.Broker{Access: access, Credentials: credentials}, map[string]*delivery.Secret{}
	for _, name := range broker.Secrets() {
		if secrets[name], err = observe.Secret(ctx, a.client, access.Namespace, name); err != nil {
			return broker, nil, err
		}
	}
	broker.CA, err = a.publicCA(ctx, access.Connection.Namespace, broker.CASecret())
	return broker, secrets, err
}

// ownConnection is the way to the broker with the rights of a resource's own pods, for use by the manager.
func (a *auditor) ownConnection(ctx context.Context, access policy.Access, credentials *v1alpha1.SecretRef) (delivery.Connection, error) {
	if err := access.MayMoveMessages(credentials); err != nil {
		return delivery.Connection{}, err
	}
	broker, secrets, err := a.readBroker(ctx, access, credentials)
	return broker.Connection(func(name string) *delivery.Secret { return secrets[name] }), err
}

// publicCA is the certificates in a Secret, or "" for no Secret.
func (a *auditor) publicCA(ctx context.Context, namespace string, ref *v1alpha1.SecretRef) (string, error) {
	if ref == nil {
		return "", nil
	}
	stored, err := observe.Secret(ctx, a.client, namespace, ref.Name)
	if err != nil {
		return "", err
	}
	ca, err := secret.CA(stored)
	return ca, invalidSecret(err)
}

// requireKey checks that a Secret exists and has a value under the key.
func (a *auditor) requireKey(ctx context.Context, namespace, name, key string) error {
	stored, err := observe.Secret(ctx, a.client, namespace, name)
	if err != nil {
		return err
	}
	values, err := secret.Read(stored)
	if err == nil {
		_, err = values.Require(key)
	}
	return invalidSecret(err)
}
