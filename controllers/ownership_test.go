package controllers

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/test/testenv"
)

func TestANameHasOneOwner(t *testing.T) {
	t.Parallel()
	first, v, k := newStoppedHarness(t), testenv.RabbitMQ(t), testenv.Kafka(t)
	second := first.AddNamespace(nil)
	spy := first.Spy()
	first.Start()
	first.ConnectRabbitMQ(v)
	first.ConnectKafka(k.Brokers)
	// The second namespace reaches the same clusters by other addresses.
	spec := second.RabbitMQSpec(v)
	spec.RabbitMQ.URL = "amqp://" + v.Addrs[len(v.Addrs)-1]
	second.Connect("rabbitmq", spec)
	second.ConnectKafka(k.Brokers[len(k.Brokers)-1:])
	second.WaitConnection("rabbitmq", v1alpha1.ReasonConnected)
	second.WaitConnection("kafka", v1alpha1.ReasonConnected)

	group := func(group, topic string) string {
		return fmt.Sprintf(`kafka: {consumerGroup: %s, topic: %s}, retry: {maxAttempts: 1}`, group, topic)
	}
	queue := func(name string) string {
		return fmt.Sprintf(`rabbitmq: {queue: %s}, retry: {maxAttempts: 1}, durability: {replicas: 1}`, name)
	}
	p := k.Prefix
	cases := []struct{ name, older, newer, taken string }{
		{"queue", queue("q"), queue("q"), "queue q "},
		{"derived-queue", queue("x"), queue("x.dlq"), "queue x.dlq"},
		{"derived-exchange", queue("w"), `rabbitmq: {queue: z, exchange: w.replay, routingKeys: [a]}`, "exchange w.replay"},
		{"dots", group(p+"a."+p+"b", p+"c"), group(p+"a", p+"b."+p+"c"), "topic " + p + "a." + p + "b." + p + "c."},
		{"underscore", `kafka: {topic: ` + p + `m.n}`, `kafka: {topic: ` + p + `m_n}`, "takes . and _ for the same"},
		{"group", group(p+"g", p+"t1"), group(p+"g", p+"t2"), "group " + p + "g "},
	}
	for _, c := range cases {
		first.CreatePolicy(c.name, "{%s}", c.older)
	}
	for _, c := range cases {
		first.WaitReady(c.name)
	}
	made := spy.Changes()

	for _, c := range cases {
		second.CreatePolicy(c.name, "{%s, deletionPolicy: Delete}", c.newer)
		message := second.WaitReason(c.name, v1alpha1.ConditionAccepted, v1alpha1.ReasonConflicted).Message
		assert.Contains(t, message, c.taken)
		assert.Contains(t, message, first.Namespace+"/"+c.name)
		assert.True(t, apierrors.IsNotFound(second.Get(t.Context(), second.Key(c.name+"-delivery"), &corev1.ConfigMap{})), "the loser is told no names")
	}
	first.Restart()
	first.WaitAudits("queue")
	for _, c := range cases[1:] {
		second.WaitReason(c.name, v1alpha1.ConditionAccepted, v1alpha1.ReasonConflicted)
		second.DeletePolicy(c.name)
	}
	first.WaitAudits("dots")
	assert.Equal(t, made, spy.Changes(), "neither a loser nor its deletion reaches the broker")
	for _, c := range cases {
		assert.Empty(t, first.WaitReady(c.name).Incidents)
	}

	first.DeletePolicy("queue")
	second.WaitReady("queue")
	second.DeletePolicy("queue")
	assert.Contains(t, queuesOf(t, v), "q", "an heir did not create the queue, and so does not delete it")
}

// A proxy stands for another team's own broker: it gives the same cluster id at other addresses, and
// is cut before anything can be written through it.
func TestAClusterIDAloneGivesNoSayOverAnotherTeamsNames(t *testing.T) {
	t.Parallel()
	k, v := testenv.Kafka(t), testenv.RabbitMQ(t)
	team := kafkaHarness{newStoppedHarness(t), k}
	other := team.AddNamespace(nil)
	team.Start()
	team.ConnectKafka(k.Brokers)
	team.ConnectRabbitMQ(v)
	kafka := testenv.KafkaProxy(t, k.Brokers)
	management, managementURL := testenv.ProxyURL(t, v.ManagementURL)
	rabbit := other.RabbitMQSpec(v)
	rabbit.RabbitMQ.ManagementURL = managementURL
	other.ConnectKafka(kafka.Addrs())
	other.Connect("rabbitmq", rabbit)
	for _, name := range []string{"kafka", "rabbitmq"} {
		theirs, _ := other.WaitConnection(name, v1alpha1.ReasonConnected)
		ours, _ := team.WaitConnection(name, v1alpha1.ReasonConnected)
		require.Equal(t, ours.ClusterID, theirs.ClusterID)
	}
	kafka.Cut()
	management.Cut()

	topic, group := k.Name("orders"), k.Name("billing")
	other.CreatePolicy("group", `{kafka: {topic: %s, consumerGroup: %s}}`, topic, group)
	other.CreatePolicy("topic", `{kafka: {topic: %s, partitions: 4, retention: 30d}}`, topic)
	other.CreatePolicy("queue", smallQueue, "q")
	for _, name := range []string{"group", "topic", "queue"} {
		other.WaitReason(name, v1alpha1.ConditionAccepted, v1alpha1.ReasonAccepted)
	}
	team.CreatePolicy("group", `{kafka: {topic: %s, partitions: 1, retention: 1d, consumerGroup: %s}, retry: {maxAttempts: 1}}`, topic, group)
	team.CreatePolicy("queue", smallQueue, "q")
	team.WaitReady("group")
	team.WaitReady("queue")
	team.waitShape(topic, 1, 3)
	team.waitConfig(topic, "retention.ms", "86400000")
}

func TestDeleteSparesATopicWhoseOtherReaderHasLostItsWayToTheCluster(t *testing.T) {
	t.Parallel()
	h := newKafkaHarness(t)
	topic := h.k.Name("orders")
	h.CreatePolicy("maker", "{kafka: {topic: %s}, deletionPolicy: Delete}", topic)
	h.WaitReady("maker")
	h.k.AwaitTopic(t, topic)
	h.Connect("second", kafkaSpec(h.k.Brokers))
	h.CreatePolicy("other", "{connectionRef: {name: second}, kafka: {topic: %s}, management: Observe}", topic)
	h.WaitReady("other")

	// Made again with a wrong address, the connection no longer says which cluster it leads to.
	h.Stop()
	require.NoError(t, h.Delete(t.Context(), &v1alpha1.BrokerConnection{ObjectMeta: h.Meta("second")}))
	h.Connect("second", kafkaSpec([]string{testenv.FreeAddr(t)}))
	h.Start()
	h.DeletePolicy("maker")
	topics, err := h.k.Admin.ListTopics(t.Context(), topic)
	require.NoError(t, err)
	assert.True(t, topics.Has(topic))
}

func TestOneNameInTwoVirtualHostsIsNoConflict(t *testing.T) {
	t.Parallel()
	h := newHarness(t)
	for _, name := range []string{"a", "b"} {
		h.Connect(name, h.RabbitMQSpec(testenv.RabbitMQ(t)))
		h.CreatePolicy(name, `{connectionRef: {name: %s}, rabbitmq: {queue: q}, retry: {maxAttempts: 1}, durability: {replicas: 1}}`, name)
	}
	h.WaitReady("a")
	h.WaitReady("b")
}

func TestATenantStaysInsideItsGrant(t *testing.T) {
	t.Parallel()
	platform, v, k := newStoppedHarness(t), testenv.RabbitMQ(t), testenv.Kafka(t)
	selected := map[string]string{"messaging": "enabled"}
	tenant, stranger := platform.AddNamespace(selected), platform.AddNamespace(nil)
	spy := platform.Spy()
	platform.Start()
	platform.ConnectRabbitMQ(v)
	platform.ConnectKafka(k.Brokers)
	own, shared := k.Name(tenant.Namespace+"."), k.CreateTopic(t, "shared", 1, map[string]string{"retention.ms": "3600000", "min.insync.replicas": "2"})
	kafka := func(format string, args ...any) string {
		return fmt.Sprintf("{connectionRef: {name: kafka, namespace: %s}, %s}", platform.Namespace, fmt.Sprintf(format, args...))
	}
	rabbit := func(format string, args ...any) string {
		return strings.Replace(kafka(format, args...), "name: kafka", "name: rabbitmq", 1)
	}

	tenant.CreatePolicy("own", "%s", kafka("kafka: {topic: %st}", own))
	assert.Contains(t, tenant.WaitReason("own", v1alpha1.ConditionAccepted, v1alpha1.ReasonNotShared).Message, "set sharing")
	sharing := &v1alpha1.Sharing{NamePrefix: k.Prefix + "{namespace}.", MinReplicas: 2, Grants: []v1alpha1.Grant{
		{Namespace: tenant.Namespace, Subscribe: []v1alpha1.NamePattern{v1alpha1.NamePattern(shared), "events"}},
		{Namespace: stranger.Namespace, Own: []v1alpha1.NamePattern{"*"}},
	}}
	sharing.NamespaceSelector.MatchLabels = selected
	for _, name := range []string{"kafka", "rabbitmq"} {
		platform.EditConnection(name, func(spec *v1alpha1.BrokerConnectionSpec) { spec.Sharing = sharing })
	}
	tenant.WaitReady("own")
	made := spy.Changes()

	for name, c := range map[string]struct{ spec, reason, message string }{
		"topic":    {kafka("kafka: {topic: %s, consumerGroup: %sg}", k.Name("other"), own), v1alpha1.ReasonNotGranted, "topic " + k.Name("other")},
		"group":    {kafka("kafka: {topic: %st, consumerGroup: %s}", own, k.Name("g")), v1alpha1.ReasonNotGranted, "group " + k.Name("g")},
		"manage":   {kafka("kafka: {topic: %s}", shared), v1alpha1.ReasonNotGranted, "under own"},
		"observe":  {kafka("kafka: {topic: %s}, management: Observe", k.Name("other")), v1alpha1.ReasonNotGranted, "under subscribe"},
		"queue":    {rabbit("rabbitmq: {queue: events}"), v1alpha1.ReasonNotGranted, "queue events"},
		"exchange": {rabbit("rabbitmq: {queue: %sq, exchange: amq.topic, routingKeys: ['#']}", own), v1alpha1.ReasonNotGranted, "exchange amq.topic"},
		"floor":    {kafka("kafka: {topic: %sf}, durability: {replicas: 1}", own), v1alpha1.ReasonBelowFloor, "at least 2"},
		"pod":      {rabbit("rabbitmq: {queue: %sq}, %s", own, dispatch), v1alpha1.ReasonCredentialsRequired, "set credentialsSecretRef"},
	} {
		tenant.CreatePolicy(name, "%s", c.spec)
		assert.Contains(t, tenant.WaitReason(name, v1alpha1.ConditionAccepted, c.reason).Message, c.message, name)
	}
	stranger.CreatePolicy("p", "%s", kafka("kafka: {topic: %s}", k.Name("s")))
	assert.Contains(t, stranger.WaitReason("p", v1alpha1.ConditionAccepted, v1alpha1.ReasonNotShared).Message, "messaging=enabled")
	assert.Equal(t, made, spy.Changes(), "a refusal makes no broker write")

	// A subscriber gets its own retry and dead-letter objects, and changes nothing of the source.
	tenant.CreatePolicy("reader", "%s", kafka("kafka: {topic: %s, retention: 9h, consumerGroup: %sg}, retry: {maxAttempts: 1}", shared, own))
	assert.Equal(t, []string{"Left to the source's owner: raise the retention of topic " + shared + " from 1h to 9h"}, tenant.WaitReady("reader").PendingChanges)
	waitTopicSetting(t, k, shared, "retention.ms", "3600000")
	tenant.CreatePolicy("binder", "%s", rabbit("rabbitmq: {queue: %sb, exchange: events, routingKeys: [a]}, retry: {maxAttempts: 1}", own))
	assert.Contains(t, tenant.WaitReason("binder", v1alpha1.ConditionProgrammed, "SourceMissing").Message, "may only subscribe")
	assert.NotContains(t, spy.Changes(), "create exchange events")
	require.NoError(t, v.Channel(t).ExchangeDeclare("events", "topic", true, false, false, false, nil))
	tenant.WaitReady("binder")
	assert.Equal(t, "amqp://"+v.Addrs[0], tenant.Settings("binder")["WAYBILL_RABBITMQ_URL"])
	assert.Empty(t, writesTo(tenant, "/secrets"))

	// Labels are read again, so taking one away takes the grant away.
	tenant.Kube.Kubectl(t, "label", "namespace", tenant.Namespace, "messaging-")
	tenant.WaitReason("own", v1alpha1.ConditionAccepted, v1alpha1.ReasonNotShared)
	waitTopicSetting(t, k, own+"t", "retention.ms", "-1")
}
