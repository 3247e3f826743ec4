package controllers

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/policy"
	"github.com/waybill-operator/waybill/internal/topology"
)

func TestKafkaPolicyGetsItsTopicsAndDriftIsRepaired(t *testing.T) {
	t.Parallel()
	h := newKafkaHarness(t)
	topic, group := h.k.Name("orders"), h.k.Name("billing")
	stem := group + "." + topic
	h.CreatePolicy("billing", `{kafka: {topic: %s, partitions: 2, retention: 7d, consumerGroup: %s}, retry: {maxAttempts: 3}}`, topic, group)

	status := h.WaitReady("billing")
	assert.Contains(t, strings.Join(status.Route, "\n"), "Verified  2 partitions, 3 of 3 replicas in sync, min ISR 2, kept 7d")
	assert.Empty(t, status.Incidents)
	h.waitTopics(topic, stem+".retry.5s", stem+".retry.25s", stem+".dlq", stem+".replay")
	h.waitShape(topic, 2, 3)

	for _, drift := range []struct{ topic, key, bad, good, cause string }{
		{topic, "min.insync.replicas", "1", "2", "only 1 replica in sync"},
		{topic, "unclean.leader.election.enable", "true", "false", "could have become leader"},
		{stem + ".dlq", "retention.ms", "3600000", "-1", "dlq: messages older than 1h may have been deleted"},
		{stem + ".retry.5s", "cleanup.policy", "compact", "delete", "5s: messages may have been replaced"},
	} {
		h.alter(drift.topic, drift.key, drift.bad)
		h.waitIncident("billing", drift.cause)
		h.WaitReady("billing") // a broker that has yet to learn of the drift shows the good value too
		h.waitConfig(drift.topic, drift.key, drift.good)
	}
	h.WaitEvent("billing", "Repaired", "min.insync.replicas")

	_, err := h.k.Admin.DeleteTopic(t.Context(), topic)
	require.NoError(t, err)
	h.waitIncident("billing", "orders.* was deleted, with all that it held")
	h.waitShape(topic, 2, 3)
	assert.Len(t, h.WaitReady("billing").Incidents, 5)

	h.produce(stem+".dlq", 3, 0)
	h.WaitPolicy("billing", func(c *assert.CollectT, status v1alpha1.DeliveryPolicyStatus) {
		assert.Contains(c, strings.Join(status.Warnings, "\n"), "3 parked, the oldest for under 1h")
	})
}

func TestKafkaTopicReplacedBetweenTwoAuditsIsAnIncidentAndNoLongerOurs(t *testing.T) {
	t.Parallel()
	h := newKafkaHarness(t)
	topic := h.k.Name("orders")
	h.CreatePolicy("orders", `{kafka: {topic: %s, consumerGroup: %s}, retry: {maxAttempts: 1}, deletionPolicy: Delete}`, topic, h.k.Name("billing"))
	h.WaitReady("orders")

	h.Stop()
	_, err := h.k.Admin.DeleteTopic(t.Context(), topic)
	require.NoError(t, err)
	h.k.CreateTopic(t, "orders", 1, map[string]string{"min.insync.replicas": "2"})
	h.Start()

	h.waitIncident("orders", "was deleted, with all that it held")
	h.WaitReady("orders")
	h.DeletePolicy("orders")
	h.waitTopics(topic)
}

func TestKafkaMinInSyncCappedByOneReplicaIsReportedWithBothNumbers(t *testing.T) {
	t.Parallel()
	h := newKafkaHarness(t)
	topic := h.createSingleReplica("orders", 1, map[string]*string{"min.insync.replicas": new("2")})
	h.produce(topic, 1, 0) // Kafka does take an acks=all write on the one copy

	h.CreatePolicy("orders", `kafka: {topic: %s}`, topic)

	assert.Equal(t, fmt.Sprintf("topic %s has min.insync.replicas 2 but 1 replica, so Kafka acknowledges a write on 1", topic),
		h.WaitBoundary("orders", policy.Storage, policy.Broken).Summary)
	assert.Contains(t, strings.Join(h.Policy("orders").Status.Warnings, "\n"), "declare durability.replicas: 3")
	h.WaitAudits("orders")
	h.waitShape(topic, 1, 1)
}

func TestKafkaLagNearRetentionLostOffsetsAndCompaction(t *testing.T) {
	t.Parallel()
	h := newKafkaHarness(t)
	topic, group := h.k.Name("orders"), h.k.Name("billing")
	h.CreatePolicy("billing", `{kafka: {topic: %s, partitions: 1, retention: 4d, consumerGroup: %s}, retry: {maxAttempts: 1}}`, topic, group)
	h.WaitReady("billing")

	h.produce(topic, 5, 80*time.Hour)
	h.produce(topic, 20, 0)
	h.WaitAudits("billing") // an earlier one may have seen only some of them
	assert.Equal(t, "5 unread offsets are older than 3d, and topic "+topic+" keeps them for 4d",
		h.WaitBoundary("billing", policy.Delivery, policy.AtRisk).Summary)
	h.commit(group, topic, 5)
	h.WaitBoundary("billing", policy.Delivery, policy.Declared)

	trimmed, err := h.k.Admin.DeleteRecords(t.Context(), firstPartitionAt(topic, 12))
	require.NoError(t, errors.Join(err, trimmed.Error()))
	assert.Contains(t, h.WaitBoundary("billing", policy.Delivery, policy.Broken).Summary, "7 offsets of topic "+topic+" were deleted before group")
	h.commit(group, topic, 12)
	assert.Len(t, h.WaitReady("billing").Incidents, 1)

	h.alter(topic, "cleanup.policy", "compact")
	assert.Contains(t, h.WaitBoundary("billing", policy.Storage, policy.Broken).Summary, "is compacted")
}

func TestKafkaBadInputShowsOnItsOwnPolicyAndRecoversOnceMended(t *testing.T) {
	t.Parallel()
	h := newKafkaHarness(t)
	foreign := h.k.CreateTopic(t, "a.b", 1, nil)
	h.CreatePolicy("large", `{kafka: {topic: %s}, durability: {replicas: 5}}`, h.k.Name("large"))
	h.CreatePolicy("colliding", `kafka: {topic: %s}`, h.k.Name("a_b"))
	h.CreatePolicy("early", `{kafka: {topic: %s}, management: RetryOnly}`, h.k.Name("late"))
	h.CreatePolicy("sound", `kafka: {topic: %s}`, h.k.Name("sound"))

	h.WaitReady("sound")
	assert.Contains(t, h.WaitReason("large", v1alpha1.ConditionProgrammed, topology.ReasonClusterTooSmall).Message,
		"needs 5 replicas and the cluster has 3 brokers")
	assert.Contains(t, h.WaitReason("colliding", v1alpha1.ConditionProgrammed, topology.ReasonRefused).Message,
		"collides with existing topic: "+foreign)
	h.WaitReason("early", v1alpha1.ConditionProgrammed, topology.ReasonSourceMissing)
	h.waitTopics(foreign, h.k.Name("sound"))

	h.EditPolicy("large", func(p *v1alpha1.DeliveryPolicy) { p.Spec.Durability.Replicas = 3 })
	_, err := h.k.Admin.DeleteTopic(t.Context(), foreign)
	require.NoError(t, err)
	h.k.CreateTopic(t, "late", 1, nil)
	for _, name := range []string{"large", "colliding", "early"} {
		assert.Empty(t, h.WaitReady(name).Incidents)
	}
}
