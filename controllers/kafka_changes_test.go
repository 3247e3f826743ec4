package controllers

import (
	"context"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	corev1 "k8s.io/api/core/v1"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/policy"
	"github.com/waybill-operator/waybill/test/testenv"
)

var movingReplicas sync.Mutex

// moveReplicasAlone keeps two managers from moving replicas on the shared cluster at once: one that
// is done hands the brokers' throttle rates to the other's topic, whose policy may be gone by then.
func moveReplicasAlone(t *testing.T) {
	t.Parallel()
	movingReplicas.Lock()
	t.Cleanup(movingReplicas.Unlock)
}

func TestKafkaReplicasRiseInPlaceUnderLoadAcrossARestart(t *testing.T) {
	moveReplicasAlone(t)
	h := newKafkaHarness(t)
	topic := h.createSingleReplica("orders", 3, nil)
	producer := h.k.Client(t, kgo.DefaultProduceTopic(topic))
	loading, stopLoad := context.WithCancel(t.Context())
	defer stopLoad()
	acknowledged := make(chan int64, 1)
	go func() {
		var count int64
		for loading.Err() == nil && producer.ProduceSync(t.Context(), kgo.StringRecord("an order")).FirstErr() == nil {
			count++
		}
		acknowledged <- count
	}()

	h.CreatePolicy("orders", `{kafka: {topic: %s}, durability: {replicas: 3, minInSyncReplicas: 2}}`, topic)
	testenv.WaitFor(t, "the move to begin", func() bool {
		topics, err := h.k.Admin.ListTopics(t.Context(), topic)
		return err == nil && topics[topic].Partitions.NumReplicas() == 3
	})
	h.Restart()

	h.WaitReady("orders")
	h.waitShape(topic, 3, 3)
	h.waitConfig(topic, "min.insync.replicas", "2")
	h.waitConfig(topic, "leader.replication.throttled.replicas", "")
	h.waitConfig(topic, "follower.replication.throttled.replicas", "")
	testenv.WaitFor(t, "the finalizer to go with the throttle", func() bool { return len(h.Policy("orders").Finalizers) == 0 })
	require.Empty(t, acknowledged, "a write failed during the move")
	stopLoad()
	stored := <-acknowledged
	ends, err := h.k.Admin.ListEndOffsets(t.Context(), topic)
	require.NoError(t, err)
	assert.Equal(t, stored, ends[topic][0].Offset+ends[topic][1].Offset+ends[topic][2].Offset)
}

func TestKafkaRiskyChangesWaitForApproval(t *testing.T) {
	t.Parallel()
	h := newKafkaHarness(t)
	topic := h.k.Name("orders")
	h.CreatePolicy("orders", `kafka: {topic: %s, partitions: 1}`, topic)
	h.WaitReady("orders")

	h.EditPolicy("orders", func(p *v1alpha1.DeliveryPolicy) { p.Spec.Kafka.Retention = "1h" })
	h.WaitReason("orders", v1alpha1.ConditionProgrammed, v1alpha1.ReasonApprovalRequired)
	h.WaitAudits("orders")
	h.waitConfig(topic, "retention.ms", "-1")
	assert.Contains(t, h.Approve("orders"), "from Forever to 1h")
	h.waitConfig(topic, "retention.ms", "3600000")

	h.EditPolicy("orders", func(p *v1alpha1.DeliveryPolicy) { p.Spec.Kafka.Partitions, p.Spec.Kafka.Retention = 2, "2h" })
	h.waitConfig(topic, "retention.ms", "7200000")
	h.waitShape(topic, 1, 3)
	assert.Contains(t, h.Approve("orders"), "from 1 to 2")
	h.waitShape(topic, 2, 3)
	assert.Empty(t, h.WaitReady("orders").Incidents)
}

func TestKafkaRetryEditKeepsAnOldTierUntilItIsDrained(t *testing.T) {
	t.Parallel()
	h := newKafkaHarness(t)
	topic, group := h.k.Name("orders"), h.k.Name("billing")
	old, current := group+"."+topic+".retry.5s", group+"."+topic+".retry.1s"
	h.CreatePolicy("billing", `{kafka: {topic: %s, partitions: 1, consumerGroup: %s}, retry: {maxAttempts: 2}}`, topic, group)
	h.WaitReady("billing")
	h.produce(old, 3, 0)

	h.EditPolicy("billing", func(p *v1alpha1.DeliveryPolicy) { p.Spec.Retry.Backoff = &v1alpha1.Backoff{Initial: "1s"} })
	h.Restart()

	h.WaitReady("billing")
	h.WaitAudits("billing")
	settings := h.Settings("billing")
	assert.Equal(t, []string{current, old}, []string{settings["WAYBILL_KAFKA_RETRY_TOPICS"], settings["WAYBILL_KAFKA_RETIRED_RETRY_TOPICS"]})
	h.produce(old, 1, 0) // a consumer that has yet to restart
	h.commit(group, old, 4)
	h.waitConfig(old, "max.message.bytes", "80")
	assert.Empty(t, h.WaitReady("billing").Incidents)
}

func TestKafkaSharedTopicGetsTheHighestSettingsAndOutlivesItsMaker(t *testing.T) {
	t.Parallel()
	h := newKafkaHarness(t)
	topic, group := h.k.Name("orders"), h.k.Name("billing")
	h.CreatePolicy("billing", `{kafka: {topic: %s, retention: 1d, consumerGroup: %s}, retry: {maxAttempts: 2}, deletionPolicy: Delete}`, topic, group)
	h.WaitReady("billing")
	h.CreatePolicy("archive", `{kafka: {topic: %s, retention: 30d}, durability: {replicas: 1}, deletionPolicy: Delete}`, topic)

	h.WaitReady("archive")
	h.WaitAudits("billing")
	h.waitConfig(topic, "retention.ms", "2592000000")
	h.waitConfig(topic, "min.insync.replicas", "2")
	status := h.WaitReady("billing")
	assert.Empty(t, status.PendingChanges)
	assert.Empty(t, status.Incidents)

	h.DeletePolicy("billing")
	h.waitTopics(topic)
	h.DeletePolicy("archive")
	h.waitTopics(topic)
}

func TestKafkaTopicsAreRetainedAndAdoptedAgain(t *testing.T) {
	t.Parallel()
	h := newKafkaHarness(t)
	topic, group := h.k.Name("orders"), h.k.Name("billing")
	stem := group + "." + topic
	const spec = `{kafka: {topic: %s, partitions: 1, consumerGroup: %s}, retry: {maxAttempts: 2, backoff: {initial: %s}}, deletionPolicy: %s}`
	h.CreatePolicy("billing", spec, topic, group, "5s", "Retain")
	h.WaitReady("billing")
	h.produce(stem+".dlq", 2, 0)
	h.produce(stem+".retry.5s", 1, 0)
	h.DeletePolicy("billing")

	h.CreatePolicy("billing", spec, topic, group, "1s", "Delete")
	assert.Equal(t, []string{"topic " + stem + ".retry.1s"}, h.WaitReady("billing").Created)
	assert.Contains(t, h.WaitBoundary("billing", policy.DeadLetter, policy.Verified).Summary, "holds 2")
	assert.Equal(t, stem+".retry.5s", h.Settings("billing")["WAYBILL_KAFKA_RETIRED_RETRY_TOPICS"])

	h.DeletePolicy("billing")
	h.waitTopics(topic, stem+".retry.5s", stem+".dlq", stem+".replay")
}

func TestKafkaObserveAndRetryOnlyListWhatFullWouldChange(t *testing.T) {
	t.Parallel()
	h := newKafkaHarness(t)
	topic, group := h.k.CreateTopic(t, "orders", 1, map[string]string{"retention.ms": "86400000"}), h.k.Name("billing")
	stem := group + "." + topic
	h.CreatePolicy("billing", `{kafka: {topic: %s, retention: 7d, consumerGroup: %s}, retry: {maxAttempts: 1}, management: Observe}`, topic, group)

	h.WaitBoundary("billing", policy.DeadLetter, policy.Broken)
	h.WaitAudits("billing")
	pending := strings.Join(h.Policy("billing").Status.PendingChanges, "\n")
	assert.Contains(t, pending, "from 1d to 7d")
	assert.Contains(t, pending, "create topic "+stem+".dlq")
	h.waitTopics(topic)
	offsets, _ := h.k.Admin.FetchOffsets(t.Context(), group)
	assert.Empty(t, offsets)

	h.EditPolicy("billing", func(p *v1alpha1.DeliveryPolicy) { p.Spec.Management = v1alpha1.ManagementRetryOnly })
	assert.Len(t, h.WaitReady("billing").PendingChanges, 1)
	h.waitTopics(topic, stem+".dlq", stem+".replay")
	h.waitConfig(topic, "retention.ms", "86400000")

	h.EditPolicy("billing", func(p *v1alpha1.DeliveryPolicy) { p.Spec.Management = v1alpha1.ManagementFull })
	h.waitConfig(topic, "retention.ms", "604800000")
	status := h.WaitReady("billing")
	assert.Empty(t, status.PendingChanges)
	assert.Empty(t, status.Incidents)
}

func TestKafkaNamesThatCollideHaveOneOwner(t *testing.T) {
	t.Parallel()
	h := newKafkaHarness(t)
	const spec = `{kafka: {topic: %s, partitions: 1, consumerGroup: %s}, retry: {maxAttempts: 1}, deletionPolicy: Delete}`
	topic, group := h.k.Name("b.c"), h.k.Name("a")
	stem := group + "." + topic
	h.CreatePolicy("a-first", spec, topic, group)
	h.WaitReady("a-first")

	for name, names := range map[string][2]string{
		"underscore":  {h.k.Name("b_c"), h.k.Name("other")},
		"other-split": {"c", group + "." + h.k.Name("b")},
		"derived":     {stem + ".dlq", h.k.Name("another")},
	} {
		h.CreatePolicy(name, spec, names[0], names[1])
		assert.Contains(t, h.WaitReason(name, v1alpha1.ConditionAccepted, v1alpha1.ReasonConflicted).Message, "a-first")
		h.DeletePolicy(name)
	}

	h.WaitAudits("a-first")
	h.waitTopics(topic, stem+".dlq", stem+".replay")
	assert.Empty(t, h.WaitReady("a-first").Incidents)
	h.DeletePolicy("a-first")
	h.waitTopics()
}

func TestKafkaOldTiersWhoseNamesEndInAHashAreAdoptedAgain(t *testing.T) {
	t.Parallel()
	h := newKafkaHarness(t)
	topic, group := h.k.Name(strings.Repeat("t", 100)), h.k.Name(strings.Repeat("g", 100))
	const spec = `{kafka: {topic: %s, partitions: 1, consumerGroup: %s}, retry: {maxAttempts: 2, backoff: {initial: %s}}}`
	h.CreatePolicy("billing", spec, topic, group, "5s")
	h.WaitReady("billing")
	old := h.Settings("billing")["WAYBILL_KAFKA_RETRY_TOPICS"]
	require.Regexp(t, "-[0-9a-f]{16}$", old)
	h.DeletePolicy("billing")
	require.NoError(t, h.Delete(t.Context(), &corev1.ConfigMap{ObjectMeta: h.Meta("billing-delivery")}), "as the garbage collector would")

	h.CreatePolicy("billing", spec, topic, group, "1s")
	h.WaitReady("billing")
	assert.Equal(t, old, h.Settings("billing")["WAYBILL_KAFKA_RETIRED_RETRY_TOPICS"])
}

func TestKafkaPolicyDeletedDuringAMoveLeavesNoThrottle(t *testing.T) {
	moveReplicasAlone(t)
	const leaders = "leader.replication.throttled.replicas"
	k := testenv.Kafka(t)
	h := kafkaHarness{newStoppedHarness(t), k}
	spy, deleted := h.Spy(), make(chan struct{})
	// The manager learns nothing more of the move until the policy has been deleted.
	spy.beforeRead.Store(new(func(ctx context.Context, _ int) {
		if len(spy.Changes()) > 0 {
			select {
			case <-deleted:
			case <-ctx.Done():
			}
		}
	}))
	h.Start()
	h.ConnectKafka(k.Brokers)
	topic := h.createSingleReplica("orders", 1, nil)
	h.CreatePolicy("orders", `{kafka: {topic: %s}, durability: {replicas: 3}}`, topic)
	h.waitShape(topic, 1, 3)
	h.Stop()
	require.NoError(t, h.Delete(t.Context(), &v1alpha1.DeliveryPolicy{ObjectMeta: h.Meta("orders")}))
	close(deleted)
	require.Equal(t, []string{v1alpha1.FinalizerThrottle}, h.Policy("orders").Finalizers)

	h.Start()
	h.WaitGone("orders")
	assert.Equal(t, []string{"raise the replicas of topic " + topic + " from 1 to 3", "remove the replication throttle of topic " + topic}, slices.Compact(spy.Changes()))
	h.waitConfig(topic, leaders, "")
}
