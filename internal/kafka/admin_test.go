package kafka_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/waybill-operator/waybill/internal/kafka/kafkatest"
	"github.com/waybill-operator/waybill/internal/policy"
	"github.com/waybill-operator/waybill/internal/topology"
	"github.com/waybill-operator/waybill/pkg/consumer"
	"github.com/waybill-operator/waybill/pkg/delivery"
	"github.com/waybill-operator/waybill/test/testenv"
)

func TestAdminReadsTheClusterAndItsRacks(t *testing.T) {
	t.Parallel()
	m := manage(t, testenv.Kafka(t))
	cluster, err := m.admin.Cluster(t.Context())
	require.NoError(t, err)
	meta, err := m.Admin.BrokerMetadata(t.Context())
	require.NoError(t, err)
	assert.Equal(t, topology.Cluster{ID: meta.Cluster, Version: cluster.Version, Addresses: slices.Sorted(slices.Values(m.Brokers)), Nodes: 3, NodesOnline: 3}, cluster)
	assert.Regexp(t, `^4\.\d+`, cluster.Version)
	assert.Equal(t, topology.KafkaBroker{ID: 2, Rack: "rack-2", Online: true}, m.read(t).Brokers[1])
}

func TestAdminServesManyPoliciesInAFewRequestsAndThenWritesNothing(t *testing.T) {
	t.Parallel()
	m := manage(t, testenv.Kafka(t))
	var policies []*topology.Policy
	for i := range 8 {
		p := m.policy(fmt.Sprint("orders", i/2), fmt.Sprint("group", i))
		p.Guarantee, p.Kafka = delivery.AtMostOnce, &delivery.KafkaSettings{Topic: p.Kafka.Topic, Group: p.Kafka.Group}
		policies = append(policies, p)
	}
	policies = append(policies, m.policy("orders0", "retrying"))
	var jobs []*topology.Job
	state := m.readGroups(policies...)
	for _, p := range policies {
		jobs = append(jobs, &topology.Job{Policy: p, Changes: topology.PlanKafka(p, state, time.Now()).Changes})
	}

	m.admin.Apply(t.Context(), jobs)

	assert.Equal(t, 1, m.requests.take()["CreateTopics"])
	for _, job := range jobs {
		require.NoError(t, job.Err)
		assert.Len(t, job.Applied, len(job.Changes))
		job.Policy.Notes = job.Notes
	}
	state = m.read(t, policies...)
	for _, p := range policies {
		assert.Empty(t, topology.PlanKafka(p, state, time.Now()).Changes)
	}
	counts := m.requests.take()
	delete(counts, "ApiVersions") // one for each new connection
	assert.Subset(t, []string{
		"Metadata", "DescribeCluster", "DescribeQuorum", "DescribeConfigs", "ListPartitionReassignments", "ListOffsets",
		"FindCoordinator", "DescribeGroups", "ConsumerGroupDescribe", "OffsetFetch",
	}, slices.Collect(maps.Keys(counts)))
	for kind, count := range counts {
		assert.LessOrEqual(t, count, 2*len(m.Brokers), kind)
	}

	dlq := policies[8].Kafka.DeadLetterTopic
	m.AwaitTopic(t, dlq)
	configs, err := m.Admin.DescribeTopicConfigs(t.Context(), dlq)
	require.NoError(t, err)
	pinned := map[string]string{}
	for _, config := range configs[0].Configs {
		if config.Source.String() == "DYNAMIC_TOPIC_CONFIG" {
			pinned[config.Key] = config.MaybeValue()
		}
	}
	assert.Equal(t, map[string]string{
		"min.insync.replicas": "2", "unclean.leader.election.enable": "false", "cleanup.policy": "delete", "retention.ms": "-1",
		"retention.bytes": "-1", "max.message.bytes": "4198448", "message.timestamp.type": "LogAppendTime",
	}, pinned)
	assert.Equal(t, 3, state.Topics[dlq].Replicas())
}

func TestAdminFailsOnlyTheTopicThatKafkaTakesForAnother(t *testing.T) {
	t.Parallel()
	m := manage(t, testenv.Kafka(t))
	m.CreateTopic(t, "order.placed", 1, nil)
	colliding, other := m.policy("order_placed", ""), m.policy("order.paid", "")
	state := m.read(t, colliding, other)
	jobs := []*topology.Job{
		{Changes: topology.PlanKafka(colliding, state, time.Now()).Changes},
		{Changes: topology.PlanKafka(other, state, time.Now()).Changes},
	}

	m.admin.Apply(t.Context(), jobs)

	assert.ErrorContains(t, jobs[0].Err, "collides with existing topic: "+m.Name("order.placed")+": choose another name")
	assert.Empty(t, jobs[0].Applied)
	assert.NoError(t, jobs[1].Err)
	assert.Len(t, jobs[1].Applied, 1)
}

func TestAdminNeitherClaimsNorDeletesATopicThatSomeoneElseMade(t *testing.T) {
	t.Parallel()
	m := manage(t, testenv.Kafka(t))
	p := m.policy("orders", "")
	creation := &topology.Job{Changes: topology.PlanKafka(p, m.read(t, p), time.Now()).Changes}
	m.converge(p)
	deletion := &topology.Job{Changes: topology.PlanKafkaDeletion(p, m.read(t, p), func(topology.Object) bool { return false }).Changes}
	require.Len(t, deletion.Changes, 1)
	_, err := m.Admin.DeleteTopic(t.Context(), p.Kafka.Topic)
	require.NoError(t, err)
	m.awaitVerdict(p, policy.Storage, "^Broken .* was deleted, with all that it held;")
	m.CreateTopic(t, "orders", 1, nil)
	m.awaitVerdict(p, policy.Storage, "^Broken .* and made again")

	m.admin.Apply(t.Context(), []*topology.Job{creation, deletion})

	assert.Equal(t, topology.Job{Changes: creation.Changes}, *creation)
	assert.Equal(t, topology.Job{Changes: deletion.Changes}, *deletion)
	assert.True(t, m.read(t, p).Topics[p.Kafka.Topic].Exists())
}

func TestAdminStartsANewGroupWhereItsPolicySaysAndMovesNoOther(t *testing.T) {
	t.Parallel()
	m := manage(t, testenv.Kafka(t))
	topic := m.CreateTopic(t, "orders", 1, nil)
	m.produce(topic, 5)
	for name, c := range map[string]struct {
		from                delivery.StartFrom
		committed, position int64
	}{"earliest": {delivery.Earliest, 0, 0}, "latest": {delivery.Latest, 0, 5}, "begun": {delivery.Latest, 2, 2}} {
		p := m.policy("orders", name)
		p.Guarantee, p.Kafka = delivery.AtMostOnce, &delivery.KafkaSettings{Topic: topic, Group: p.Kafka.Group, StartFrom: c.from}
		job := &topology.Job{Changes: topology.PlanKafka(p, m.readGroups(p), time.Now()).Changes}
		require.Len(t, job.Changes, 1)
		if c.committed > 0 {
			m.commit(p.Kafka.Group, topic, c.committed)
		}

		m.admin.Apply(t.Context(), []*topology.Job{job})

		require.NoError(t, job.Err)
		offsets, err := m.Admin.FetchOffsets(t.Context(), p.Kafka.Group)
		require.NoError(t, err)
		require.Contains(t, offsets, topic)
		assert.Equal(t, c.position, offsets[topic][0].At, name)
	}
}

func TestAuditTellsWhoEnforcesRetriesUnderEitherGroupProtocol(t *testing.T) {
	t.Parallel()
	m := manage(t, testenv.Kafka(t))
	p := m.policy("orders", "billing")
	m.converge(p)
	join := func(clientID string, more ...kgo.Opt) *kgo.Client {
		return m.Client(t, append(more, kgo.ClientID(clientID), kgo.ConsumerGroup(p.Kafka.Group), kgo.ConsumeTopics(p.Kafka.Topic))...)
	}
	m.awaitVerdict(p, policy.Retry, "^Declared 2 attempts: 5s apart, once a consumer is connected")

	classic := join(delivery.DispatcherClientID + "/" + delivery.LadderMark(p.Kafka.RetryTopics))
	m.awaitVerdict(p, policy.Retry, "^Verified 2 attempts: 5s apart, by the dispatcher")
	classic.Close()

	join("billing-java", kgo.ServerSideBalancer())
	m.awaitVerdict(p, policy.Retry, `^Declared .* if client "billing-java" enforces them`)
	groups, err := m.Admin.DescribeConsumerGroups(t.Context(), p.Kafka.Group)
	require.NoError(t, err)
	assert.Len(t, groups[p.Kafka.Group].Members, 1, "the member uses the new protocol")
}

func TestAuditCountsMessagesAndNotTransactionMarkers(t *testing.T) {
	t.Parallel()
	m := manage(t, testenv.Kafka(t))
	p := m.policy("orders", "billing")
	p.SourceTopic.Retention = 4 * delivery.Day
	m.converge(p)
	producer, began := m.Client(t, kgo.TransactionalID(m.Name("producer"))), time.Now()
	for _, end := range []kgo.TransactionEndTry{kgo.TryCommit, kgo.TryCommit, kgo.TryAbort} {
		require.NoError(t, producer.BeginTransaction())
		old := began.Add(-80 * time.Hour)
		require.NoError(t, producer.ProduceSync(t.Context(),
			&kgo.Record{Topic: p.Kafka.Topic, Timestamp: old}, &kgo.Record{Topic: p.Kafka.DeadLetterTopic, Timestamp: old}).FirstErr())
		require.NoError(t, producer.EndTransaction(t.Context(), end))
	}
	testenv.Eventually(t, func(c *assert.CollectT) {
		assert.EqualValues(c, 6, m.read(c, p).Topics[p.Kafka.Topic].Partitions[0].End)
	})

	report := m.awaitVerdict(p, policy.DeadLetter, "^Verified .* holds 2;")
	assert.WithinRange(t, report.OldestDeadLetter, began.Truncate(time.Millisecond), time.Now(), "a letter's age counts from when it was parked")

	m.commit(p.Kafka.Group, p.Kafka.Topic, 3) // after the last message, with a marker and an aborted record to come
	testenv.Eventually(t, func(c *assert.CollectT) {
		assert.Equal(c, new(int64(0)), policy.AuditKafka(p, m.read(c, p), time.Now()).Lag)
	})
	var end kadm.Offsets
	end.AddOffset(p.Kafka.Topic, 0, 6, -1)
	trimmed, err := m.Admin.DeleteRecords(t.Context(), end)
	require.NoError(t, errors.Join(err, trimmed.Error()))
	m.awaitVerdict(p, policy.Delivery, "^Declared .* nothing unread has expired")
}

func TestRetiredTierIsSealedAgainstWritersAndGoesOnceDrained(t *testing.T) {
	t.Parallel()
	m := manage(t, testenv.Kafka(t))
	p := m.policy("orders", "billing")
	m.converge(p)
	tier, later := p.Kafka.RetryTopics[0], time.Now().Add(time.Hour)
	m.produce(tier, 1200)
	m.commit(p.Kafka.Group, tier, 1100)
	m.converge(p)
	assert.EqualValues(t, 1100, m.read(t, p).Topics[tier].Partitions[0].Start, "what was handled is dropped, and no more")

	p.Retry.Backoff.Initial = time.Second
	p.Settings = topology.WithDerivedNames(p.Settings)
	successor := kafkatest.Policy(p.Settings)
	assert.Equal(t, []string{tier}, m.converge(p).Retired)
	assert.Equal(t, []string{tier}, kafkatest.Converge(t, m.admin, p, later).Retired, "it still holds retries")
	assert.Equal(t, []string{tier}, m.converge(successor).Retired, "a policy with no memory of it finds it too")

	// A transaction that is open when the seal comes must still be able to end.
	m.commit(p.Kafka.Group, tier, 1200)
	seal := &topology.Job{Changes: topology.PlanKafka(p, m.read(t, p), time.Now()).Changes}
	late := m.Client(t, kgo.TransactionalID(m.Name("late")))
	retry := func() *kgo.Record { return &kgo.Record{Topic: tier, Value: []byte("a retry with its headers")} }
	require.NoError(t, late.BeginTransaction())
	require.NoError(t, late.ProduceSync(t.Context(), retry()).FirstErr())
	m.admin.Apply(t.Context(), []*topology.Job{seal})
	require.Len(t, seal.Applied, 1)
	writer, written := m.Client(t), int64(1202)
	testenv.WaitFor(t, "the leader to refuse writes", func() bool {
		err := writer.ProduceSync(t.Context(), retry()).FirstErr()
		if err == nil {
			written++
		}
		return errors.Is(err, kerr.MessageTooLarge)
	})
	require.NoError(t, late.EndTransaction(t.Context(), kgo.TryCommit))
	testenv.Eventually(t, func(c *assert.CollectT) { assert.Equal(c, written, m.read(c, p).Topics[tier].Partitions[0].End) })
	m.converge(p)
	assert.Equal(t, []string{tier}, kafkatest.Converge(t, m.admin, p, later).Retired, "the late retry holds it")

	m.commit(p.Kafka.Group, tier, written)
	assert.Equal(t, []string{tier}, m.converge(p).Retired)
	assert.Empty(t, kafkatest.Converge(t, m.admin, p, later).Retired)
	assert.True(t, m.read(t, successor).Topics[tier].Missing)
}

func TestRetryEditLosesNoMessageThatTheLibraryHasInAnOldTier(t *testing.T) {
	t.Parallel()
	m := manage(t, testenv.Kafka(t))
	p := m.policy("orders", "billing")
	p.Retry.Backoff.Initial = 2 * time.Second
	p.Settings = topology.WithDerivedNames(p.Settings)
	m.converge(p)
	tier, later := p.Kafka.RetryTopics[0], time.Now().Add(time.Hour)
	var handled atomic.Int64
	start := func() (stop func()) {
		config := consumer.Config{Settings: p.Settings, Connection: delivery.Connection{Kafka: &delivery.KafkaConnection{BootstrapServers: m.Brokers}}}
		c, err := consumer.New(config, func(_ context.Context, message *consumer.Message) error {
			if message.Attempt == 1 {
				return errors.New("not yet")
			}
			handled.Add(1)
			return nil
		})
		require.NoError(t, err)
		return runConsumer(t, c)
	}
	stopOld := start()
	defer stopOld()
	m.awaitVerdict(p, policy.Retry, "^Verified .* by the library")

	p.Retry.Backoff.Initial = time.Millisecond
	p.Settings = topology.WithDerivedNames(p.Settings)
	m.converge(p)
	assert.Equal(t, []string{tier}, kafkatest.Converge(t, m.admin, p, later).Retired, "it is empty, but the running consumer writes to it")
	m.awaitVerdict(p, policy.Retry, "^AtRisk a consumer runs with other retry delays")
	m.produce(p.Kafka.Topic, 5)
	testenv.Eventually(t, func(c *assert.CollectT) { assert.EqualValues(c, 5, m.read(c, p).Topics[tier].Partitions[0].End) })
	stopOld()
	defer start()()

	testenv.WaitFor(t, "the old tier to go", func() bool {
		later = later.Add(topology.SealGrace)
		return len(kafkatest.Converge(t, m.admin, p, later).Retired) == 0
	})
	assert.EqualValues(t, 5, handled.Load())
	m.produce(p.Kafka.Topic, 1)
	testenv.WaitFor(t, "a retry by the new ladder", func() bool { return handled.Load() == 6 })
	m.awaitVerdict(p, policy.Retry, "^Verified 2 attempts: 1ms apart, by the library")
}

func TestAdminNamesWhyItCannotReachTheCluster(t *testing.T) {
	t.Parallel()
	k := testenv.Kafka(t)
	for name, c := range map[string]struct {
		connection      delivery.KafkaConnection
		reason, message string
	}{
		"nothing listens": {
			delivery.KafkaConnection{BootstrapServers: []string{testenv.FreeAddr(t)}},
			topology.ReasonUnreachable, "cannot read the cluster: connect: connection refused: check bootstrapServers",
		},
		"TLS to a plain listener": {
			delivery.KafkaConnection{BootstrapServers: k.Brokers, TLS: &delivery.TLS{}},
			topology.ReasonUnreachable, "check that tls and sasl are what its listener asks for",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			_, err := manageThrough(t, k, &c.connection).admin.Cluster(t.Context())
			problem, ok := errors.AsType[*topology.Problem](err)
			require.True(t, ok, err)
			assert.Equal(t, c.reason, problem.Reason)
			assert.Contains(t, problem.Message, c.message)
		})
	}
}
