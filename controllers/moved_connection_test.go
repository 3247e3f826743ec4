package controllers

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/topology"
	"github.com/waybill-operator/waybill/pkg/delivery"
	"github.com/waybill-operator/waybill/test/testenv"
)

// reticentBroker does not say which cluster it is until it is told to.
type reticentBroker struct {
	broker
	answers *atomic.Bool
}

func (b reticentBroker) Cluster(ctx context.Context) (topology.Cluster, error) {
	if !b.answers.Load() {
		return topology.Cluster{}, errors.New("no answer")
	}
	return b.broker.Cluster(ctx)
}

func TestNoConsumerOrReplayGetsANewAddressBeforeItsBrokerHasAnswered(t *testing.T) {
	t.Parallel()
	h, v := newStoppedHarness(t), testenv.RabbitMQ(t)
	require.Greater(t, len(v.Addrs), 1, "another node gives the new address")
	before, after := "amqp://"+v.Addrs[0], "amqp://"+v.Addrs[1]
	var answers atomic.Bool
	h.Options.Image.Name = testImage
	h.Options.openBroker = func(c delivery.Connection) (broker, error) {
		b, err := openBroker(c)
		if err == nil && c.RabbitMQ.URL == after {
			b = reticentBroker{b, &answers}
		}
		return b, err
	}
	h.Start()
	h.ConnectRabbitMQ(v)
	h.CreatePolicy("mail", `{rabbitmq: {queue: mail}, retry: {maxAttempts: 1}, durability: {replicas: 1}, dispatch: {service: {name: mailer, port: 80}}}`)
	h.WaitReady("mail")
	dispatcherConnection := func() string {
		var files corev1.ConfigMap
		require.True(t, h.Exists("mail-dispatcher", &files))
		return files.Data["connection.json"]
	}

	h.EditConnection("rabbitmq", func(spec *v1alpha1.BrokerConnectionSpec) { spec.RabbitMQ.URL = after })
	h.WaitReason("mail", v1alpha1.ConditionGuaranteeMet, v1alpha1.ReasonBrokerError)
	h.Restart()
	h.EditPolicy("mail", func(p *v1alpha1.DeliveryPolicy) { p.Spec.Processing = &v1alpha1.Processing{Concurrency: 2} })
	h.WaitReason("mail", v1alpha1.ConditionProgrammed, v1alpha1.ReasonBrokerError)
	assert.Contains(t, slices.Collect(maps.Values(h.Settings("mail"))), before)
	assert.Contains(t, dispatcherConnection(), before)
	h.CreateReplay("look", v1alpha1.KindDeliveryPolicy, "mail", "Preview", anyTime)
	waiting := h.WaitReplay("look", func(s v1alpha1.DeadLetterReplayStatus) bool { return s.Phase != "" })
	require.Contains(t, waiting.Summary, "at its new address")

	h.EditPolicy("mail", func(p *v1alpha1.DeliveryPolicy) { p.Spec.Suspend = true })
	testenv.WaitFor(t, "the dispatcher to be suspended all the same", func() bool {
		var deployment appsv1.Deployment
		return h.Exists("mail-dispatcher", &deployment) && *deployment.Spec.Replicas == 0
	})

	answers.Store(true)
	h.WaitReady("mail")
	assert.Contains(t, slices.Collect(maps.Values(h.Settings("mail"))), after)
	assert.Contains(t, dispatcherConnection(), after)
	h.WaitReplayEnd("look", v1alpha1.ReplayComplete)
}
