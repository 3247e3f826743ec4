package controllers

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/policy"
)

type readRecorder struct {
	client.Client
	names []string
}

func (r *readRecorder) Get(ctx context.Context, key client.ObjectKey, object client.Object, options ...client.GetOption) error {
	r.names = append(r.names, key.Name)
	return r.Client.Get(ctx, key, object, options...)
}

func TestAReplayReadsItsCredentialsOnce(t *testing.T) {
	t.Parallel()
	h := newStoppedHarness(t)
	h.SetSecret("login", map[string]string{"username": "app", "password": "secret"})
	shared := &v1alpha1.BrokerConnection{ObjectMeta: h.Meta("rabbitmq"), Spec: v1alpha1.BrokerConnectionSpec{
		RabbitMQ: &v1alpha1.RabbitMQConnection{URL: "amqp://127.0.0.1:1", SecretRef: *secretRef("other")},
	}}
	reads := &readRecorder{Client: h.Client}
	connection, err := (&auditor{client: reads}).ownConnection(t.Context(), policy.Access{Connection: shared, Namespace: h.Namespace}, secretRef("login"))
	require.NoError(t, err)
	assert.Equal(t, "app", string(connection.RabbitMQ.Secret.Data["username"]))
	assert.Equal(t, []string{"login"}, reads.names)
}
