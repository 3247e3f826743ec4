package controllers

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/child"
	"github.com/waybill-operator/waybill/internal/relayspec"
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

// newReticentKafka has a connection to the first broker, which answers until the test says otherwise.
func newReticentKafka(t *testing.T) (h kafkaHarness, answers *atomic.Bool) {
	t.Helper()
	k := testenv.Kafka(t)
	require.Greater(t, len(k.Brokers), 1, "another broker gives the new address")
	h, answers = kafkaHarness{newStoppedHarness(t), k}, new(atomic.Bool)
	answers.Store(true)
	h.Options.Image.Name = testImage
	h.Options.openBroker = func(c delivery.Connection) (broker, error) {
		b, err := openBroker(c)
		return reticentBroker{b, answers}, err
	}
	h.Start()
	h.ConnectKafka(k.Brokers[:1])
	return h, answers
}

func (h kafkaHarness) moveToSecondBroker() {
	h.t.Helper()
	h.EditConnection("kafka", func(spec *v1alpha1.BrokerConnectionSpec) { spec.Kafka.BootstrapServers = h.k.Brokers[1:2] })
	h.WaitConnection("kafka", v1alpha1.ReasonBrokerError)
}

func TestADeletedConfigMapComesBackInAnOutageButNeverWithAnUntriedAddress(t *testing.T) {
	t.Parallel()
	h, answers := newReticentKafka(t)
	h.CreatePolicy("p", `{kafka: {topic: %s, partitions: 1, consumerGroup: %s}, retry: {maxAttempts: 2}}`, h.k.Name("t"), h.k.Name("g"))
	h.WaitReady("p")
	retired := h.Settings("p")["WAYBILL_KAFKA_RETRY_TOPICS"]
	h.produce(retired, 1, 0)
	h.EditPolicy("p", func(p *v1alpha1.DeliveryPolicy) { p.Spec.Retry.Backoff = &v1alpha1.Backoff{Initial: "7s"} })
	h.WaitReady("p")
	settings := h.Settings("p")
	require.Equal(t, retired, settings["WAYBILL_KAFKA_RETIRED_RETRY_TOPICS"])
	awaitPass := func(rationale string) {
		t.Helper()
		h.EditPolicy("p", func(p *v1alpha1.DeliveryPolicy) { p.Spec.Rationale = rationale })
		h.WaitReason("p", v1alpha1.ConditionProgrammed, v1alpha1.ReasonBrokerError)
	}
	remade := func(rationale string) bool {
		t.Helper()
		h.Stop()
		require.NoError(t, h.Delete(t.Context(), &corev1.ConfigMap{ObjectMeta: h.Meta("p-delivery")}))
		h.Start()
		awaitPass(rationale)
		return h.Exists("p-delivery", &corev1.ConfigMap{})
	}

	answers.Store(false)
	h.WaitConnection("kafka", v1alpha1.ReasonBrokerError)
	require.True(t, remade("in an outage"))
	assert.Equal(t, settings, h.Settings("p"))

	h.moveToSecondBroker()
	awaitPass("moved")
	assert.Equal(t, settings, h.Settings("p"))
	assert.False(t, remade("moved, and restarted"))

	answers.Store(true)
	h.WaitReady("p")
	assert.Contains(t, slices.Collect(maps.Values(h.Settings("p"))), h.k.Brokers[1])
}

func TestNoReplayStartsOnAnAuditFromBeforeItsConnectionWasEdited(t *testing.T) {
	t.Parallel()
	h, v := newStoppedHarness(t), testenv.RabbitMQ(t)
	spy, released := h.Spy(), make(chan struct{})
	h.Start()
	h.ConnectRabbitMQ(v)
	h.CreatePolicy("pay", smallQueue, "pay")
	h.WaitReady("pay")

	spy.beforeRead.Store(new(func(ctx context.Context, _ int) {
		select {
		case <-released:
		case <-ctx.Done():
		}
	}))
	h.EditConnection("rabbitmq", func(spec *v1alpha1.BrokerConnectionSpec) { spec.RabbitMQ.URL = "amqp://" + v.Addrs[1] })
	h.WaitConnection("rabbitmq", v1alpha1.ReasonConnected)
	h.CreateReplay("look", v1alpha1.KindDeliveryPolicy, "pay", "Preview", anyTime)
	waiting := h.WaitReplay("look", func(s v1alpha1.DeadLetterReplayStatus) bool { return s.Phase != "" })
	require.Equal(t, v1alpha1.ReplayPending, waiting.Phase, waiting.Summary)
	assert.Contains(t, waiting.Summary, "audit")

	close(released)
	h.WaitReplayEnd("look", v1alpha1.ReplayComplete)
}

func TestARelayGetsNoNewAddressBeforeItsBrokerHasAnsweredAndCanStillBeSuspended(t *testing.T) {
	t.Parallel()
	h, answers := newReticentKafka(t)
	h.SetSecret("postgres", map[string]string{"uri": "postgresql://127.0.0.1:1/app"})
	h.CreateRelay("orders", "table: outbox", "connectionRef: {name: kafka}")
	h.WaitRelayReason("orders", v1alpha1.ReasonNoPodAnswers)
	running := func() relayspec.Config {
		var files corev1.ConfigMap
		require.True(t, h.Exists("orders-relay", &files))
		config, err := relayspec.Parse([]byte(files.Data[child.RelayConfigFile]))
		require.NoError(t, err)
		return config
	}

	answers.Store(false)
	h.moveToSecondBroker()
	h.Restart()
	for _, suspend := range []bool{true, false} {
		h.PatchRelay("orders", fmt.Sprintf(`{"suspend": %t}`, suspend))
		status := h.WaitRelay("orders", func(*assert.CollectT, v1alpha1.OutboxRelayStatus) {})
		require.Equal(t, h.k.Brokers[:1], running().Connection.Kafka.BootstrapServers)
		assert.Contains(t, meta.FindStatusCondition(status.Conditions, v1alpha1.ConditionReady).Message, "keeps its old address")
		testenv.WaitFor(t, "the config to follow suspend", func() bool { return running().Suspend == suspend })
	}

	answers.Store(true)
	testenv.WaitFor(t, "the new address", func() bool { return slices.Equal(h.k.Brokers[1:2], running().Connection.Kafka.BootstrapServers) })
}

func TestARelayMovesToAnotherBrokerOnlyOnceItsPoliciesAreBoundThere(t *testing.T) {
	t.Parallel()
	before, after := testenv.RabbitMQ(t), testenv.RabbitMQ(t)
	h, db := newRelayHarness(t)
	// The exchange there confirms a row for the sake of any one queue.
	channel := after.Channel(t)
	require.NoError(t, channel.ExchangeDeclare("orders", "topic", true, false, false, false, nil))
	_, err := channel.QueueDeclare("theirs", true, false, false, false, nil)
	require.NoError(t, err)
	require.NoError(t, channel.QueueBind("theirs", "#", "orders", false, nil))
	db.Exec(t, outboxTable)
	spy := h.Spy()
	h.Start()
	h.ConnectRabbitMQ(before)
	h.CreatePolicy("stock", boundQueue, "stock", 1)
	h.CreateRelay("orders", "table: outbox", toOrders)
	h.WaitReady("stock")
	h.WaitRelayReason("orders", v1alpha1.ReasonReady)

	h.Stop()
	require.NoError(t, h.Delete(t.Context(), &v1alpha1.BrokerConnection{ObjectMeta: h.Meta("rabbitmq")}))
	h.ConnectRabbitMQ(after)
	released := make(chan struct{})
	release := sync.OnceFunc(func() { close(released) })
	defer release()
	spy.beforeApply.Store(new(func() { <-released }))
	h.PatchRelay("orders", `{"maxParkedRows": 50}`)
	h.Start()
	h.WaitRelay("orders", func(c *assert.CollectT, s v1alpha1.OutboxRelayStatus) {
		ready := meta.FindStatusCondition(s.Conditions, v1alpha1.ConditionReady)
		assert.True(c, ready.Reason == v1alpha1.ReasonReady || strings.Contains(ready.Message, "/stock has its queue and bindings"), ready.Message)
	})
	insertRows(t, db, "order.placed", 5)
	testenv.WaitFor(t, "the rows to leave the outbox", func() bool { return outboxIsEmpty(t, db) })
	theirs, err := channel.QueueDeclarePassive("theirs", true, false, false, false, nil)
	require.NoError(t, err)
	require.Zero(t, theirs.Messages, "rows went where the policy has no queue")
	waitQueueDepth(t, before, "stock", 5)
	h.RunReplay("look", v1alpha1.KindOutboxRelay, "orders", "Preview", anyTime)

	release()
	h.WaitRelayReason("orders", v1alpha1.ReasonReady)
	insertRows(t, db, "order.placed", 5)
	waitQueueDepth(t, after, "stock", 5)
}
