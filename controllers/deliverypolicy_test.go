package controllers

import (
	"slices"
	"strings"
	"sync"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/policy"
	"github.com/waybill-operator/waybill/internal/topology"
	"github.com/waybill-operator/waybill/pkg/delivery"
	"github.com/waybill-operator/waybill/test/testenv"
)

func writesTo(h *harness, part string) []string {
	return slices.DeleteFunc(h.Writes(), func(write string) bool { return !strings.Contains(write, part) })
}

func TestAQuietAuditReadsOnceAndWritesNothing(t *testing.T) {
	t.Parallel()
	h, v, k := newStoppedHarness(t), testenv.RabbitMQ(t), testenv.Kafka(t)
	h.Start()
	h.ConnectRabbitMQ(v)
	h.ConnectKafka(k.Brokers)
	names := []string{"q1", "q2", "t1", "t2"}
	for _, name := range names[:2] {
		h.CreatePolicy(name, `{rabbitmq: {queue: %s, exchange: x, routingKeys: [a]}, retry: {maxAttempts: 2}, durability: {replicas: 1}}`, name)
	}
	for _, name := range names[2:] {
		h.CreatePolicy(name, `{kafka: {topic: %s, consumerGroup: %s}, retry: {maxAttempts: 2}}`, k.Name("t"), k.Name(name))
	}
	for _, name := range names {
		h.WaitReady(name)
	}
	assert.Empty(t, h.Log())
	h.Stop()
	logged := h.Log() // a stop may cut something short
	// A pass that is ahead of the cache repeats a creation, which the API server refuses.
	made := writesTo(h, "/configmaps")
	assert.Equal(t, []string{"POST /api/v1/namespaces/" + h.Namespace + "/configmaps"}, slices.Compact(slices.Clone(made)), "no ConfigMap is written over")

	spy := h.Spy()
	h.Start()
	// A new RabbitMQ queue has no statistics for some seconds, and their arrival is a change.
	testenv.WaitFor(t, "audits that write nothing", func() bool {
		before := len(h.Writes())
		h.WaitAudits("q1")
		h.WaitAudits("t1")
		return len(h.Writes()) == before
	})
	assert.Empty(t, spy.Changes())
	assert.Equal(t, made, writesTo(h, "/configmaps"))
	assert.Contains(t, spy.Reads(), 2, "the policies of a connection are read together")
	assert.Equal(t, logged, h.Log())
}

func TestTheConfigMapFollowsThePolicy(t *testing.T) {
	t.Parallel()
	h, k := newHarness(t), testenv.Kafka(t)
	h.ConnectKafka(k.Brokers)
	foreign := &corev1.ConfigMap{ObjectMeta: h.Meta("p-delivery"), Data: map[string]string{"theirs": "kept"}}
	require.NoError(t, h.Create(t.Context(), foreign))
	topic, group := k.Name("t"), k.Name("g")
	h.CreatePolicy("p", `{kafka: {topic: %s, consumerGroup: %s}, retry: {maxAttempts: 2}}`, topic, group)
	assert.Contains(t, h.WaitReason("p", v1alpha1.ConditionProgrammed, v1alpha1.ReasonChildFailed).Message, "is not Waybill's")
	assert.Equal(t, foreign.Data, h.Settings("p"))

	require.NoError(t, h.Delete(t.Context(), foreign))
	h.WaitReady("p")
	parsed := func() delivery.Settings {
		keys := h.Settings("p")
		settings, err := delivery.ParseSettings(func(key string) string { return keys[key] })
		require.NoError(t, err)
		return settings
	}
	first := group + "." + topic + ".retry.5s"
	assert.Equal(t, &delivery.KafkaSettings{
		BootstrapServers: k.Brokers, Topic: topic, Group: group, StartFrom: delivery.Earliest, RetryTopics: []string{first},
		DeadLetterTopic: group + "." + topic + ".dlq", ReplayTopic: group + "." + topic + ".replay",
	}, parsed().Kafka)

	var configMap corev1.ConfigMap
	require.NoError(t, h.Get(t.Context(), h.Key("p-delivery"), &configMap))
	assert.True(t, metav1.IsControlledBy(&configMap, h.Policy("p")))
	configMap.Data["WAYBILL_MAX_ATTEMPTS"], configMap.Labels = "9", nil
	require.NoError(t, h.Update(t.Context(), &configMap))
	testenv.WaitFor(t, "the edit to be undone", func() bool { return parsed().Retry.MaxAttempts == 2 })

	h.EditPolicy("p", func(p *v1alpha1.DeliveryPolicy) { p.Spec.Retry.Backoff = &v1alpha1.Backoff{Initial: "7s"} })
	h.WaitReady("p")
	assert.Equal(t, []string{group + "." + topic + ".retry.7s"}, parsed().Kafka.RetryTopics)
	assert.Equal(t, []string{first}, parsed().Kafka.RetiredRetryTopics, "consumers go on reading the old tier")
}

func TestAnIncidentOutlastsItsRepairUntilItIsAcknowledged(t *testing.T) {
	t.Parallel()
	h, v := newHarness(t), testenv.RabbitMQ(t)
	h.ConnectRabbitMQ(v)
	h.CreatePolicy("p", `{rabbitmq: {queue: q, exchange: x, routingKeys: [a]}, retry: {maxAttempts: 1}, durability: {replicas: 1}}`)
	h.WaitReady("p")
	h.EditPolicy("p", func(p *v1alpha1.DeliveryPolicy) { p.Spec.RabbitMQ.RoutingKeys = []string{"a", "b"} })
	assert.Empty(t, h.WaitReady("p").Incidents, "an edit is no drift")
	hasIncidents := func(n int) v1alpha1.DeliveryPolicyStatus {
		t.Helper()
		return h.WaitPolicy("p", func(c *assert.CollectT, status v1alpha1.DeliveryPolicyStatus) {
			assert.Len(c, status.Incidents, n)
			hasReason(c, status.Conditions, v1alpha1.ConditionReady, v1alpha1.ReasonReady)
		})
	}

	channel := v.Channel(t)
	require.NoError(t, channel.QueueUnbind("q", "a", "x", nil))
	incident := hasIncidents(1).Incidents[0]
	assert.Contains(t, incident.Cause, "were not queued")
	require.NotNil(t, incident.Until)
	assert.False(t, incident.Until.Before(&incident.From))
	h.WaitEvent("p", eventRepaired, "create binding")
	h.WaitEvent("p", eventIncident, "were not queued")

	h.Restart()
	h.WaitAudits("p")
	status := hasIncidents(1)
	assert.Equal(t, incident, status.Incidents[0])
	h.RunPrinted(status.Warnings[len(status.Warnings)-1])
	hasIncidents(0)

	// Drift is drift even if it comes with an edit, while no manager runs.
	h.Stop()
	_, err := channel.QueueDelete("q", false, false, false)
	require.NoError(t, err)
	h.EditPolicy("p", func(p *v1alpha1.DeliveryPolicy) { p.Spec.Rationale = "edited" })
	h.Start()
	assert.Contains(t, hasIncidents(1).Incidents[0].Cause, "queue q")
	count, _ := h.Metric("waybill_policy_incidents", "policy", "p")
	assert.Equal(t, 1.0, count)
}

func TestDriftIsInStatusBeforeItIsRepaired(t *testing.T) {
	t.Parallel()
	h, k := newStoppedHarness(t), testenv.Kafka(t)
	spy := h.Spy()
	h.Start()
	h.ConnectKafka(k.Brokers)
	h.CreatePolicy("p", `kafka: {topic: %s}`, k.Name("t"))
	h.WaitReady("p")

	release := make(chan struct{})
	letGo := sync.OnceFunc(func() { close(release) })
	defer letGo()
	spy.beforeApply.Store(new(func() { <-release }))
	_, err := k.Admin.DeleteTopic(t.Context(), k.Name("t"))
	require.NoError(t, err)
	h.WaitBoundary("p", policy.Storage, policy.Broken)
	open := h.Policy("p").Status.Incidents
	require.Len(t, open, 1, "a manager that dies now has left the evidence")
	assert.Nil(t, open[0].Until)

	letGo()
	closed := h.WaitReady("p").Incidents
	require.Len(t, closed, 1)
	assert.Equal(t, open[0].ID, closed[0].ID)
	assert.NotNil(t, closed[0].Until)
}

func TestAPanicOverOnePolicyShowsOnItAlone(t *testing.T) {
	t.Parallel()
	h, k := newStoppedHarness(t), testenv.Kafka(t)
	h.Spy().beforePlan.Store(new(func(p *topology.Policy) {
		if p.Kafka.Topic == k.Name("cursed") {
			panic("a bug")
		}
	}))
	h.ConnectKafka(k.Brokers)
	for _, name := range []string{"cursed", "fine"} {
		h.CreatePolicy(name, `kafka: {topic: %s}`, k.Name(name))
	}
	h.Start()
	h.WaitReason("cursed", v1alpha1.ConditionReady, v1alpha1.ReasonInternalError)
	h.WaitReady("fine")
	assert.Contains(t, h.Log(), "a bug")
}

func TestMetricsHaveTheExactCounts(t *testing.T) {
	t.Parallel()
	h, v := newHarness(t), testenv.RabbitMQ(t)
	h.ConnectRabbitMQ(v)
	h.CreatePolicy("p", smallQueue, "q")
	h.WaitReady("p")
	channel := v.Channel(t)
	for queue, count := range map[string]int{"q": 7, "q.dlq": 23} {
		for range count {
			require.NoError(t, channel.PublishWithContext(t.Context(), "", queue, false, false, amqp.Publishing{}))
		}
	}
	testenv.WaitFor(t, "the counts", func() bool {
		depth, _ := h.Metric("waybill_policy_depth_messages", "policy", "p")
		parked, _ := h.Metric("waybill_policy_dead_letter_messages", "policy", "p")
		return depth == 7 && parked == 23
	})
	h.WaitPolicy("p", func(c *assert.CollectT, status v1alpha1.DeliveryPolicyStatus) {
		assert.Contains(c, strings.Join(status.Warnings, "\n"), "DeadLetter: 20+ parked")
	})
	_, found := h.Metric("waybill_policy_boundary_state", "policy", "p", "boundary", "Effect", "state", "Declared")
	assert.True(t, found)
	_, found = h.Metric("waybill_policy_lag_messages", "policy", "p")
	assert.False(t, found, "a queue has no lag")

	h.DeletePolicy("p")
	testenv.WaitFor(t, "the series to go", func() bool {
		_, found := h.Metric("waybill_policy_ready", "policy", "p")
		return !found
	})
}

func TestARiskyChangeWaitsForItsOwnApproval(t *testing.T) {
	t.Parallel()
	h, k := newHarness(t), testenv.Kafka(t)
	h.ConnectKafka(k.Brokers)
	topic := k.Name("t")
	h.CreatePolicy("p", `kafka: {topic: %s, retention: 3h}`, topic)
	h.WaitReady("p")
	declare := func(retention v1alpha1.Retention) {
		h.EditPolicy("p", func(p *v1alpha1.DeliveryPolicy) { p.Spec.Kafka.Retention = retention })
	}
	staysAtThreeHours := func() {
		t.Helper()
		h.WaitAudits("p")
		h.WaitReason("p", v1alpha1.ConditionProgrammed, v1alpha1.ReasonApprovalRequired)
		waitTopicSetting(t, k, topic, "retention.ms", "10800000")
	}

	declare("2h")
	forTwoHours := h.WaitReason("p", v1alpha1.ConditionProgrammed, v1alpha1.ReasonApprovalRequired).Message
	assert.Contains(t, forTwoHours, "from 3h to 2h")
	assert.Equal(t, []string{"Needs approval: shorten the retention of topic " + topic + " from 3h to 2h"}, h.Policy("p").Status.PendingChanges)
	declare("1h")
	h.RunPrinted(forTwoHours)
	staysAtThreeHours()

	h.Approve("p")
	assert.Empty(t, h.WaitReady("p").Incidents)
	waitTopicSetting(t, k, topic, "retention.ms", "3600000")
	h.WaitEvent("p", eventApproved, "from 3h to 1h")

	// The annotation that is left behind does not approve the same change a second time.
	declare("3h")
	h.WaitReady("p")
	declare("1h")
	staysAtThreeHours()
}

func TestASettingThatIsUndoneThreeTimesIsLeftAlone(t *testing.T) {
	t.Parallel()
	h, k := newHarness(t), testenv.Kafka(t)
	h.ConnectKafka(k.Brokers)
	topic := k.Name("t")
	h.CreatePolicy("p", `kafka: {topic: %s, retention: 2h}`, topic)
	h.WaitReady("p")
	for repairs := 1; repairs <= 2; repairs++ {
		setTopicSetting(t, k, topic, "retention.ms", "3600000")
		h.WaitPolicy("p", func(c *assert.CollectT, status v1alpha1.DeliveryPolicyStatus) {
			assert.Len(c, status.Incidents, repairs)
			hasReason(c, status.Conditions, v1alpha1.ConditionReady, v1alpha1.ReasonReady)
		})
		waitTopicSetting(t, k, topic, "retention.ms", "7200000")
	}
	setTopicSetting(t, k, topic, "retention.ms", "3600000")
	message := h.WaitReason("p", v1alpha1.ConditionProgrammed, v1alpha1.ReasonContested).Message
	assert.Contains(t, message, "retention.ms of topic "+topic)
	assert.Contains(t, message, "RetryOnly")

	h.Stop()
	spy := h.Spy()
	h.Start()
	h.WaitAudits("p")
	assert.Empty(t, spy.Changes(), "a restart does not take the fight up again")

	h.EditPolicy("p", func(p *v1alpha1.DeliveryPolicy) { p.Spec.Rationale = "the other writer is stopped" })
	assert.Empty(t, h.WaitReady("p").Contested)
	waitTopicSetting(t, k, topic, "retention.ms", "7200000")
}

func TestObserveAndRetryOnlyListWhatFullWouldChange(t *testing.T) {
	t.Parallel()
	h, k := newStoppedHarness(t), testenv.Kafka(t)
	spy := h.Spy()
	h.Start()
	h.ConnectKafka(k.Brokers)
	topic := k.CreateTopic(t, "t", 1, map[string]string{"retention.ms": "3600000", "min.insync.replicas": "2"})
	deadLetters := topology.DeadLetterTopic(k.Name("g"), topic)
	raise := "Full would: raise the retention of topic " + topic + " from 1h to 2h"
	manage := func(management v1alpha1.Management) []string {
		h.EditPolicy("p", func(p *v1alpha1.DeliveryPolicy) { p.Spec.Management = management })
		h.WaitReason("p", v1alpha1.ConditionProgrammed, v1alpha1.ReasonProgrammed)
		return h.Policy("p").Status.PendingChanges
	}

	h.CreatePolicy("p", `{kafka: {topic: %s, consumerGroup: %s, retention: 2h}, retry: {maxAttempts: 1}, management: Observe}`, topic, k.Name("g"))
	h.WaitReason("p", v1alpha1.ConditionProgrammed, v1alpha1.ReasonObserving)
	h.WaitBoundary("p", policy.DeadLetter, policy.Broken)
	assert.Subset(t, h.Policy("p").Status.PendingChanges, []string{raise, "Full would: create topic " + deadLetters})
	h.WaitAudits("p")
	assert.Empty(t, spy.Changes())

	assert.Equal(t, []string{raise}, manage(v1alpha1.ManagementRetryOnly))
	waitTopicSetting(t, k, deadLetters, "retention.ms", "-1")
	waitTopicSetting(t, k, topic, "retention.ms", "3600000")

	assert.Empty(t, manage(v1alpha1.ManagementFull))
	waitTopicSetting(t, k, topic, "retention.ms", "7200000")
	assert.NotContains(t, strings.Join(h.Events("p"), "\n"), eventRepaired)
}

func TestASharedTopicGetsTheHighestSettingsAndOutlivesItsMaker(t *testing.T) {
	t.Parallel()
	h, k := newHarness(t), testenv.Kafka(t)
	h.ConnectKafka(k.Brokers)
	topic := k.Name("t")
	h.CreatePolicy("maker", `{kafka: {topic: %s, retention: 3h, consumerGroup: %s}, retry: {maxAttempts: 1}, deletionPolicy: Delete}`, topic, k.Name("g"))
	h.WaitReady("maker")
	h.CreatePolicy("short", `{kafka: {topic: %s, retention: 1h}, deletionPolicy: Delete}`, topic)
	h.CreatePolicy("long", `kafka: {topic: %s, retention: 5h}`, topic)
	for _, name := range []string{"long", "short", "maker"} {
		h.WaitReady(name)
	}
	waitTopicSetting(t, k, topic, "retention.ms", "18000000")

	h.DeletePolicy("long")
	assert.Contains(t, h.WaitReason("maker", v1alpha1.ConditionProgrammed, v1alpha1.ReasonApprovalRequired).Message, "from 5h to 3h")
	assert.Empty(t, h.Policy("maker").Status.Incidents, "another policy's wishes are no drift")

	h.DeletePolicy("maker")
	waitTopicSetting(t, k, topology.DeadLetterTopic(k.Name("g"), topic), "retention.ms", "")
	h.DeletePolicy("short")
	waitTopicSetting(t, k, topic, "retention.ms", "18000000")
}

func TestDeletionTouchesTheBrokerOnlyWhenAsked(t *testing.T) {
	t.Parallel()
	h, v := newStoppedHarness(t), testenv.RabbitMQ(t)
	spy := h.Spy()
	h.Start()
	h.ConnectRabbitMQ(v)
	for _, name := range []string{"retained", "deleted", "let-go"} {
		h.CreatePolicy(name, smallQueue, name)
		h.WaitReady(name)
	}
	deletion := func(name string, to v1alpha1.DeletionPolicy) {
		h.EditPolicy(name, func(p *v1alpha1.DeliveryPolicy) { p.Spec.DeletionPolicy = to })
	}
	for _, name := range []string{"deleted", "let-go"} {
		deletion(name, v1alpha1.DeletionDelete)
		h.WaitReady(name)
		assert.Equal(t, []string{v1alpha1.FinalizerDelete}, h.Policy(name).Finalizers)
	}
	made := spy.Changes()
	assert.Empty(t, h.Policy("retained").Finalizers)
	h.DeletePolicy("retained")

	// With the broker out of reach a Delete waits, and can be called off.
	h.SetSecret("rabbitmq", map[string]string{"username": v.Username, "password": "wrong"})
	h.WaitConnection("rabbitmq", topology.ReasonAuthenticationFailed)
	for _, name := range []string{"deleted", "let-go"} {
		require.NoError(t, h.Delete(t.Context(), h.Policy(name)))
		assert.Contains(t, h.WaitReason(name, v1alpha1.ConditionProgrammed, v1alpha1.ReasonDeleting).Message, "set deletionPolicy to Retain")
	}
	deletion("let-go", v1alpha1.DeletionRetain)
	h.WaitGone("let-go")
	assert.Equal(t, made, spy.Changes())

	h.RabbitMQSpec(v)
	h.WaitGone("deleted")
	assert.ElementsMatch(t, []string{"retained", "retained.dlq", "let-go", "let-go.dlq"}, queuesOf(t, v))
}
