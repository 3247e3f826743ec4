package controllers

import (
	"crypto/rand"
	"fmt"
	"strings"
	"testing"
	"time"

	rabbithole "github.com/michaelklishin/rabbit-hole/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/policy"
	"github.com/waybill-operator/waybill/internal/topology"
	"github.com/waybill-operator/waybill/test/testenv"
)

func TestEachFaultOfAConnectionIsNamedAndMendsItself(t *testing.T) {
	t.Parallel()
	h, v := newStoppedHarness(t), testenv.RabbitMQ(t)
	spy := h.Spy()
	h.Start()
	user, passwords := testenv.Name(t), []string{rand.Text(), rand.Text()}
	setPassword := func(password string) {
		_, err := v.Admin.PutUser(user, rabbithole.UserSettings{Password: password, Tags: rabbithole.UserTags{"monitoring", "policymaker"}})
		require.NoError(t, err)
	}
	setPassword(passwords[0])
	t.Cleanup(func() { _, _ = v.Admin.DeleteUser(user) })
	_, err := v.Admin.UpdatePermissionsIn(v.Name, user, rabbithole.Permissions{Configure: ".*", Write: ".*", Read: ".*"})
	require.NoError(t, err)
	shows := func(reason, text string) {
		t.Helper()
		testenv.WaitFor(t, reason, func() bool {
			_, ready := h.WaitConnection("rabbitmq", reason)
			return ready.Status == metav1.ConditionFalse && strings.Contains(ready.Message, text)
		})
		// An audit that the fault overtook has the reason from its own reading.
		h.WaitMessage("p", v1alpha1.ConditionReady, reason, "BrokerConnection "+h.Namespace+"/rabbitmq is not ready")
	}

	h.CreatePolicy("p", smallQueue, "q")
	assert.Contains(t, h.WaitReason("p", v1alpha1.ConditionAccepted, v1alpha1.ReasonConnectionNotFound).Message, "create it")

	spec := h.RabbitMQSpec(v)
	spec.RabbitMQ.SecretRef.Name = "login"
	h.Connect("rabbitmq", spec)
	shows(v1alpha1.ReasonSecretNotFound, "Secret login does not exist")
	assert.Equal(t, "q", h.Settings("p")["WAYBILL_RABBITMQ_QUEUE"], "the ConfigMap does not wait for the broker")

	h.SetSecret("login", map[string]string{"username": user})
	shows(v1alpha1.ReasonSecretInvalid, "no key password")

	h.SetSecret("login", map[string]string{"username": user, "password": passwords[1]})
	shows(topology.ReasonAuthenticationFailed, "password")

	h.SetSecret("login", map[string]string{"username": user + "\n", "password": passwords[0] + "\r\n"})
	h.WaitReady("p")
	status, _ := h.WaitConnection("rabbitmq", v1alpha1.ReasonConnected)
	assert.Equal(t, "RabbitMQ", status.Broker)
	assert.NotEmpty(t, status.ClusterID)
	assert.Regexp(t, `^\d+\.\d+`, status.Version)
	assert.Len(t, v.Addrs, int(status.Nodes))

	// A rotation, with the broker first: the audit is blind meanwhile, and says so.
	setPassword(passwords[1])
	shows(topology.ReasonAuthenticationFailed, "password")
	h.WaitBoundary("p", policy.Storage, policy.Unknown)
	assert.Equal(t, metav1.ConditionTrue, h.WaitReason("p", v1alpha1.ConditionProgrammed, v1alpha1.ReasonProgrammed).Status)
	h.SetSecret("login", map[string]string{"username": user, "password": passwords[1]})
	assert.Empty(t, h.WaitReady("p").Incidents)
	testenv.WaitFor(t, "the replaced clients to close", func() bool { return spy.open.Load() == 1 })

	told := h.Kube.Kubectl(t, "-n", h.Namespace, "get", "waybill,events", "-o", "yaml") + h.Log()
	for _, password := range passwords {
		assert.NotContains(t, told, password)
	}

	require.NoError(t, h.Delete(t.Context(), &v1alpha1.BrokerConnection{ObjectMeta: h.Meta("rabbitmq")}))
	h.WaitReason("p", v1alpha1.ConditionAccepted, v1alpha1.ReasonConnectionNotFound)
	testenv.WaitFor(t, "the client to close", func() bool { return spy.open.Load() == 0 })
	h.DeletePolicy("p")
	testenv.WaitFor(t, "the lane to end", func() bool {
		_, found := h.Metric("waybill_connection_up")
		return !found
	})
	assert.ElementsMatch(t, []string{"q", "q.dlq"}, queuesOf(t, v))
}

func TestAnOutageIsUnknownUntilItEnds(t *testing.T) {
	t.Parallel()
	h, k := newStoppedHarness(t), testenv.Kafka(t)
	h.Options.BrokerTimeout = 5 * time.Second
	h.Start()
	proxy := testenv.KafkaProxy(t, k.Brokers)
	h.ConnectKafka(proxy.Addrs())
	h.CreatePolicy("p", `kafka: {topic: %s}`, k.Name("t"))
	h.WaitReady("p")
	before, _ := h.WaitConnection("kafka", v1alpha1.ReasonConnected)

	proxy.Cut()
	during, _ := h.WaitConnection("kafka", topology.ReasonUnreachable)
	assert.Equal(t, before.ClusterID, during.ClusterID)
	assert.Equal(t, metav1.ConditionUnknown, h.WaitReason("p", v1alpha1.ConditionGuaranteeMet, topology.ReasonUnreachable).Status)
	h.WaitEvent("p", topology.ReasonUnreachable, "")
	up, _ := h.Metric("waybill_connection_up", "connection", "kafka")
	assert.Zero(t, up)

	proxy.Heal()
	h.WaitReady("p")
	h.WaitEvent("p", v1alpha1.ReasonReady, "")
}

func TestAPolicyOnTheWrongBrokerOrTooSmallAClusterSaysSo(t *testing.T) {
	t.Parallel()
	h, v, k := newHarness(t), testenv.RabbitMQ(t), testenv.Kafka(t)
	h.ConnectRabbitMQ(v)
	h.ConnectKafka(k.Brokers)
	h.CreatePolicy("wrong", `{connectionRef: {name: kafka}, rabbitmq: {queue: q}}`)
	h.CreatePolicy("queue", `{rabbitmq: {queue: q}, retry: {maxAttempts: 1}, durability: {replicas: 7}}`)
	h.CreatePolicy("topic", `{kafka: {topic: %s}, durability: {replicas: 7}}`, k.Name("t"))

	assert.Contains(t, h.WaitReason("wrong", v1alpha1.ConditionAccepted, v1alpha1.ReasonWrongBroker).Message, "leads to Kafka")
	for name, nodes := range map[string]int{"queue": len(v.Addrs), "topic": len(k.Brokers)} {
		assert.Regexp(t, fmt.Sprintf(`7 replicas.* %d`, nodes), h.WaitReason(name, v1alpha1.ConditionReady, topology.ReasonClusterTooSmall).Message)
		h.EditPolicy(name, func(p *v1alpha1.DeliveryPolicy) { p.Spec.Durability.Replicas = int32(nodes) })
		assert.Empty(t, h.WaitReady(name).Incidents, "what was never in place lost nothing")
	}
}
