// Package kafkatest builds a policy's topics for a test, as the manager would and with no Kubernetes.
package kafkatest

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/internal/kafka"
	"github.com/waybill-operator/waybill/internal/topology"
	"github.com/waybill-operator/waybill/pkg/delivery"
	"github.com/waybill-operator/waybill/test/testenv"
)

// Provision makes the source topic unless it exists, the group's retry, dead-letter and replay
// topics, and the group's first offsets. It returns the settings with their derived names.
func Provision(t testing.TB, s delivery.Settings, partitions int) delivery.Settings {
	t.Helper()
	admin, err := kafka.NewAdmin(&delivery.KafkaConnection{BootstrapServers: s.Kafka.BootstrapServers}, "waybill-test")
	require.NoError(t, err)
	defer admin.Close()
	cluster, err := admin.Cluster(t.Context())
	require.NoError(t, err)

	p := Policy(s)
	p.Durability.Replicas = min(3, cluster.Nodes)
	p.SourceTopic = topology.TopicSettings{Durability: p.Durability, Partitions: partitions}
	Converge(t, admin, p, time.Now())
	return p.Settings
}

// AwaitTopics waits until every broker knows the settings' topics. An Admin waits only for some.
func AwaitTopics(t testing.TB, k *testenv.KafkaSpace, s *delivery.KafkaSettings) {
	t.Helper()
	for _, topic := range slices.Compact(slices.Concat([]string{s.Topic, s.DeadLetterTopic, s.ReplayTopic}, s.RetryTopics)) {
		if topic != "" {
			k.AwaitTopic(t, topic)
		}
	}
}

// Policy is a policy under full management that declares only these settings.
func Policy(s delivery.Settings) *topology.Policy {
	return &topology.Policy{
		Settings: topology.WithDerivedNames(s), Owner: "test/" + s.Kafka.Topic + "/" + s.Kafka.Group,
		Management: topology.Full, OwnsSource: true, DeadLetterRetention: topology.Forever,
	}
}

// Step reads, plans and applies once, risky changes included, and keeps the policy's notes.
func Step(t testing.TB, admin *kafka.Admin, p *topology.Policy, now time.Time) (topology.Plan, *topology.Job) {
	t.Helper()
	state, err := admin.Read(t.Context(), []topology.KafkaRoute{topology.KafkaRouteOf(p)})
	require.NoError(t, err)
	plan := topology.PlanKafka(p, state, now)
	job := &topology.Job{Policy: p, Changes: plan.Changes}
	admin.Apply(t.Context(), []*topology.Job{job})
	p.Notes = plan.Notes
	maps.Copy(p.Notes, job.Notes)
	return plan, job
}

// Converge steps until there is nothing to change or wait for, and returns the last plan.
func Converge(t testing.TB, admin *kafka.Admin, p *topology.Policy, now time.Time) topology.Plan {
	t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); ; {
		plan, job := Step(t, admin, p, now)
		require.Nil(t, plan.Blocked)
		if len(plan.Changes) == 0 && plan.Waiting == "" {
			return plan
		}
		require.True(t, time.Now().Before(deadline), "no convergence: %v, %q, %v", plan.Changes, plan.Waiting, job.Err)
		if len(job.Applied) == 0 {
			time.Sleep(100 * time.Millisecond)
		}
	}
}
