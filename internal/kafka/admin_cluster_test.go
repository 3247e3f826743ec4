package kafka_test

import (
	"context"
	"crypto/rand"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/waybill-operator/waybill/hack/sandbox"
	"github.com/waybill-operator/waybill/internal/kafka/kafkatest"
	"github.com/waybill-operator/waybill/internal/policy"
	"github.com/waybill-operator/waybill/internal/topology"
	"github.com/waybill-operator/waybill/test/testenv"
)

// The subtests change brokers' settings and stop brokers, so they take turns on a cluster of their own.
func TestAdminOnAClusterOfItsOwn(t *testing.T) {
	t.Parallel()
	cluster := testenv.StartKafka(t, sandbox.KafkaConfig{
		Nodes:     3,
		Listeners: []sandbox.KafkaListener{{Name: "USERS", Protocol: "SASL_PLAINTEXT"}},
		Users:     map[string]string{"manager": password, "relay": password, "consumer": password},
		Properties: map[string]string{
			"authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
			"super.users":           "User:ANONYMOUS",
		},
	})
	t.Run("replicas rise under load and across restarts", func(t *testing.T) { testReplicasRise(t, cluster) })
	t.Run("a topic has the weakest default among its replicas", func(t *testing.T) { testBrokerDefaults(t, cluster) })
	t.Run("the manager's documented ACLs are enough", func(t *testing.T) { testManagerACLs(t, cluster) })
	t.Run("the relay's and consumer's documented ACLs are enough", func(t *testing.T) { testWorkloadACLs(t, cluster) })
	t.Run("a publisher is told why it is refused", func(t *testing.T) { testPublisherRefusals(t, cluster) })
	t.Run("nothing stale is verified while brokers fail", func(t *testing.T) { testFailingBrokers(t, cluster) })
}

func testBrokerDefaults(t *testing.T, cluster *sandbox.Kafka) {
	k := testenv.KafkaOn(t, cluster.Brokers())
	m := manage(t, k)
	inherits := k.CreateTopic(t, "inherits", 1, nil)
	pinned := k.CreateTopic(t, "pinned", 1, map[string]string{"retention.ms": "172800000"})
	// Broker 3 is not the one that metadata and settings are read from.
	alter := func(op kadm.IncrementalOp) {
		altered, err := k.Admin.AlterBrokerConfigs(t.Context(), []kadm.AlterConfig{{Op: op, Name: "log.retention.ms", Value: new("86400000")}}, 3)
		require.NoError(t, err)
		require.NoError(t, altered[0].Err)
	}
	alter(kadm.SetConfig)
	defer alter(kadm.DeleteConfig)
	testenv.Eventually(t, func(c *assert.CollectT) {
		state, err := m.admin.Read(t.Context(), []topology.KafkaRoute{{Topic: inherits}, {Topic: pinned}})
		require.NoError(c, err)
		assert.Equal(c, 24*time.Hour, state.Topics[inherits].Config.Retention)
		assert.Equal(c, 48*time.Hour, state.Topics[pinned].Config.Retention)
	})
}

func testReplicasRise(t *testing.T, cluster *sandbox.Kafka) {
	k := testenv.KafkaOn(t, cluster.Brokers())
	// Each step is taken by a new Admin with no notes, as after a restart of the manager.
	restarted := func(p *topology.Policy) *managed {
		p.Notes = nil
		return manage(t, k)
	}
	single := func(name string, want topology.Durability) *topology.Policy {
		p := manage(t, k).policy(name, "")
		p.SourceTopic.Durability = want
		req := kmsg.NewPtrCreateTopicsRequest()
		req.Topics = []kmsg.CreateTopicsRequestTopic{{
			Topic: p.Kafka.Topic, NumPartitions: -1, ReplicationFactor: -1,
			ReplicaAssignment: []kmsg.CreateTopicsRequestTopicReplicaAssignment{{Partition: 0, Replicas: []int32{1}}},
		}}
		_, err := req.RequestWith(t.Context(), k.Client(t))
		require.NoError(t, err)
		k.AwaitTopic(t, p.Kafka.Topic)
		return p
	}
	small, large := single("small", topology.Durability{Replicas: 3}), single("large", topology.Durability{Replicas: 3, MinInSyncReplicas: 2})
	producer := k.Client(t, kgo.DefaultProduceTopic(large.Kafka.Topic))
	var acknowledged atomic.Int64
	send := func(size int) {
		value := make([]byte, size)
		_, _ = rand.Read(value)
		if assert.NoError(t, producer.ProduceSync(t.Context(), kgo.SliceRecord(value)).FirstErr()) {
			acknowledged.Add(1)
		}
	}
	for range 16 {
		send(900_000)
	}
	loading, stopLoad := context.WithCancel(t.Context())
	var load sync.WaitGroup
	defer load.Wait()
	defer stopLoad()
	load.Go(func() {
		for loading.Err() == nil {
			send(100)
		}
	})
	// An administrator's own rate on broker 3 holds the large topic half-way.
	setRate := func(rate string) {
		altered, err := k.Admin.AlterBrokerConfigs(t.Context(), []kadm.AlterConfig{{Name: "follower.replication.throttled.rate", Value: &rate}}, 3)
		require.NoError(t, err)
		require.NoError(t, altered[0].Err)
	}
	awaitRates := func(want map[string]int) {
		t.Helper()
		testenv.Eventually(t, func(c *assert.CollectT) { assert.Equal(c, want, ratesByBroker(c, k)) })
	}
	setRate("1000")
	awaitRates(map[string]int{"3": 1})

	for _, p := range []*topology.Policy{small, large} {
		_, job := kafkatest.Step(t, restarted(p).admin, p, time.Now())
		require.NoError(t, job.Err)
		require.Len(t, job.Applied, 1)
		awaitRates(map[string]int{"1": 2, "2": 2, "3": 1})
	}
	restarted(small).converge(small)
	m := restarted(large)
	plan, _ := kafkatest.Step(t, m.admin, large, time.Now())
	assert.Empty(t, plan.Changes)
	assert.Contains(t, plan.Waiting, "is going from 1 to 3 replicas")
	state := m.read(t, small, large)
	assert.Empty(t, state.Topics[small.Kafka.Topic].Config.LeaderThrottle)
	assert.Equal(t, 1, state.Topics[large.Kafka.Topic].Config.MinInSync)
	assert.ElementsMatch(t, []int32{1, 2}, state.Topics[large.Kafka.Topic].Config.ThrottleMark().Rated, "the move that goes on keeps the rates")
	m.awaitVerdict(large, policy.Storage, "^Broken .* has 1 replica, not 3")

	setRate("1000000000")
	restarted(large).converge(large)
	stopLoad()
	load.Wait()
	m.awaitVerdict(large, policy.Storage, "^Verified 1 partition, 3 of 3 replicas in sync, min ISR 2")
	topic := m.read(t, large).Topics[large.Kafka.Topic]
	assert.Equal(t, acknowledged.Load(), topic.Partitions[0].End)
	assert.EqualValues(t, 1, topic.Partitions[0].Replicas[0], "the leader stays")
	assert.Empty(t, topic.Config.LeaderThrottle+topic.Config.FollowerThrottle)
	awaitRates(map[string]int{"3": 1})
}

// ratesByBroker counts the throttle rates that are set on each broker.
func ratesByBroker(t require.TestingT, k *testenv.KafkaSpace) map[string]int {
	brokers, err := k.Admin.DescribeBrokerConfigs(context.Background(), 1, 2, 3)
	require.NoError(t, err)
	rates := map[string]int{}
	for _, broker := range brokers {
		for _, config := range broker.Configs {
			if config.Source == kmsg.ConfigSourceDynamicBrokerConfig {
				rates[broker.Name]++
			}
		}
	}
	return rates
}

func testFailingBrokers(t *testing.T, cluster *sandbox.Kafka) {
	m := manage(t, testenv.KafkaOn(t, cluster.Brokers()))
	p, single := m.policy("orders", ""), m.policy("single", "")
	single.SourceTopic.Partitions, single.SourceTopic.Replicas = 3, 1
	m.converge(p)
	m.converge(single)
	m.awaitVerdict(p, policy.Storage, "^Verified")

	// Broker 1 is also the one that the Admin has been asking.
	require.NoError(t, cluster.Nodes[0].Stop())
	m.awaitVerdict(p, policy.Storage, "^AtRisk .* 2 of 3 in sync at worst; bring broker 1 back in sync")
	m.awaitVerdict(single, policy.Storage, "^Unknown .* has no leader for 1 of 3 partitions; bring back broker 1")
	status, err := m.admin.Cluster(t.Context())
	require.NoError(t, err)
	assert.Equal(t, []any{3, 2, []string{"broker 1 is offline"}}, []any{status.Nodes, status.NodesOnline, status.Alarms})

	// With the controllers' quorum gone, the last broker goes on saying that two replicas are in sync.
	leader := m.read(t, p).Topics[p.Kafka.Topic].Partitions[0].Leader
	for _, node := range cluster.Nodes[1:] {
		if node.ID != leader {
			require.NoError(t, node.Kill())
		}
	}
	m.awaitVerdict(p, policy.Storage, "^Unknown the controller does not answer")
}
