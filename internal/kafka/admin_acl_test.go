package kafka_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/waybill-operator/waybill/hack/sandbox"
	"github.com/waybill-operator/waybill/internal/kafka"
	"github.com/waybill-operator/waybill/internal/kafka/kafkatest"
	"github.com/waybill-operator/waybill/internal/policy"
	"github.com/waybill-operator/waybill/internal/topology"
	"github.com/waybill-operator/waybill/pkg/consumer"
	"github.com/waybill-operator/waybill/pkg/delivery"
	"github.com/waybill-operator/waybill/test/testenv"
)

const password = "a-test-password"

func loginAs(cluster *sandbox.Kafka, user, password string) *delivery.KafkaConnection {
	return &delivery.KafkaConnection{BootstrapServers: cluster.Listener("USERS"), SASL: &delivery.SASL{
		Mechanism: delivery.Plain, Username: user, Secret: &delivery.Secret{Data: map[string][]byte{"password": []byte(password)}},
	}}
}

func prefixedACL() *kadm.ACLBuilder {
	return kadm.NewACLs().ResourcePatternType(kadm.ACLPatternPrefixed)
}
func literalACL() *kadm.ACLBuilder { return kadm.NewACLs().ResourcePatternType(kadm.ACLPatternLiteral) }

func granter(t *testing.T, k *testenv.KafkaSpace, user string) func(*kadm.ACLBuilder, ...kadm.ACLOperation) {
	return func(on *kadm.ACLBuilder, operations ...kadm.ACLOperation) {
		t.Helper()
		results, err := k.Admin.CreateACLs(t.Context(), on.Allow("User:"+user).Operations(operations...))
		require.NoError(t, err)
		for _, result := range results {
			require.NoError(t, result.Err)
		}
	}
}

// testManagerACLs grants the rows of the table in docs/kafka.md, one after another.
func testManagerACLs(t *testing.T, cluster *sandbox.Kafka) {
	k := testenv.KafkaOn(t, cluster.Brokers())
	_, err := manageThrough(t, k, loginAs(cluster, "manager", "mistyped")).admin.Cluster(t.Context())
	problem, ok := errors.AsType[*topology.Problem](err)
	require.True(t, ok, err)
	assert.Equal(t, topology.ReasonAuthenticationFailed, problem.Reason, err)

	m := manageThrough(t, k, loginAs(cluster, "manager", password))
	grant := granter(t, k, "manager")
	topics := func() *kadm.ACLBuilder { return prefixedACL().Topics(m.Name("open")) }
	groups := func() *kadm.ACLBuilder { return prefixedACL().Groups(m.Name("open")) }
	awaitRefusal := func(p *topology.Policy, pattern string) {
		t.Helper()
		testenv.Eventually(t, func(c *assert.CollectT) {
			plan, job := kafkatest.Step(t, m.admin, p, time.Now())
			if plan.Blocked != nil {
				job.Err = plan.Blocked
			}
			require.Error(c, job.Err)
			assert.Regexp(c, pattern+"_AUTHORIZATION_FAILED: give the connection's user the ACL", job.Err.Error())
		})
	}
	// ACLs reach each broker in its own time, so a refusal is tried again.
	converge := func(p *topology.Policy) {
		t.Helper()
		testenv.WaitFor(t, "the policy to converge", func() bool {
			plan, _ := kafkatest.Step(t, m.admin, p, time.Now())
			return plan.Blocked == nil && plan.Waiting == "" && len(plan.Changes) == 0
		})
	}

	_, err = m.admin.Cluster(t.Context())
	require.NoError(t, err, "a connection needs no ACL")
	p, closed := m.policy("open-orders", "open-billing"), m.policy("closed-orders", "closed-billing")
	m.CreateTopic(t, "open-orders", 1, nil)
	awaitRefusal(p, "cannot describe topic .*: TOPIC")

	grant(topics(), kadm.OpDescribe, kadm.OpDescribeConfigs)
	grant(groups(), kadm.OpDescribe)
	m.awaitVerdict(p, policy.Delivery, "^Declared no consumer")
	state := m.read(t, p, closed)
	assert.NoError(t, errors.Join(state.Topics[p.Kafka.Topic].Err, state.Groups[p.Kafka.Group].Err), "one refusal spoils no other name")
	assert.ErrorContains(t, state.Groups[closed.Kafka.Group].Err, "GROUP_AUTHORIZATION_FAILED")
	m.awaitVerdict(closed, policy.Storage, "^Unknown .*TOPIC_AUTHORIZATION_FAILED")
	awaitRefusal(p, "cannot create topic .*: TOPIC")

	grant(topics(), kadm.OpCreate, kadm.OpAlterConfigs, kadm.OpAlter, kadm.OpDelete, kadm.OpRead)
	awaitRefusal(p, "cannot start group .*: GROUP")
	grant(groups(), kadm.OpRead)
	p.SourceTopic.Partitions, p.SourceTopic.Retention = 2, topology.Forever
	converge(p)

	single := m.policy("open-single", "")
	single.SourceTopic.Replicas = 1
	converge(single)
	single.SourceTopic.Replicas = 3
	awaitRefusal(single, "cannot list the cluster's replica moves: CLUSTER")
	grant(literalACL().Clusters(), kadm.OpDescribe, kadm.OpAlter, kadm.OpDescribeConfigs, kadm.OpAlterConfigs)
	converge(single)
	assert.Equal(t, 3, m.read(t, single).Topics[single.Kafka.Topic].Replicas())

	job := &topology.Job{Changes: topology.PlanKafkaDeletion(p, m.read(t, p), func(topology.Object) bool { return false }).Changes}
	m.admin.Apply(t.Context(), []*topology.Job{job})
	assert.NoError(t, job.Err)
	assert.Len(t, job.Applied, 3)
}

// testWorkloadACLs takes a message from the relay's publisher through a retry to the dead letters.
func testWorkloadACLs(t *testing.T, cluster *sandbox.Kafka) {
	m := manage(t, testenv.KafkaOn(t, cluster.Brokers()))
	p := m.policy("orders", "billing")
	p.Retry.Backoff.Initial, p.Guarantee, p.Boundary = time.Millisecond, delivery.ExactlyOnce, delivery.KafkaTransaction
	p.Settings = topology.WithDerivedNames(p.Settings)
	topic, group := p.Kafka.Topic, p.Kafka.Group
	granter(t, m.KafkaSpace, "relay")(literalACL().Topics(topic), kadm.OpWrite, kadm.OpDescribeConfigs)
	grant := granter(t, m.KafkaSpace, "consumer")
	grant(literalACL().Topics(topic), kadm.OpRead)
	grant(literalACL().Groups(group), kadm.OpRead)
	grant(prefixedACL().Topics(group+"."+topic+"."), kadm.OpRead, kadm.OpWrite)
	grant(prefixedACL().TransactionalIDs(group+".waybill."), kadm.OpWrite)
	m.converge(p) // a broker that has the topics has the earlier ACLs

	publisher, err := kafka.NewPublisher(loginAs(cluster, "relay", password), kafka.PublisherOptions{})
	require.NoError(t, err)
	defer func() { assert.NoError(t, publisher.Close()) }()
	testenv.Eventually(t, func(c *assert.CollectT) {
		assert.Equal(c, []delivery.Result{{Outcome: delivery.Confirmed}}, publisher.Publish(t.Context(), []delivery.Message{{ID: "1", Topic: topic}}))
	})
	failing, err := consumer.NewKafkaTransaction(
		consumer.Config{Settings: p.Settings, Connection: delivery.Connection{Kafka: loginAs(cluster, "consumer", password)}},
		func(context.Context, *consumer.Message) ([]delivery.Message, error) {
			return nil, errors.New("declined")
		})
	require.NoError(t, err)
	defer runConsumer(t, failing)()

	m.awaitVerdict(p, policy.DeadLetter, "^Verified .* holds ")
	m.awaitVerdict(p, policy.Retry, "^Verified 2 attempts: 1ms apart, by the library")
}
