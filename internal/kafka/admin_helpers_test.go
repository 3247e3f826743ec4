package kafka_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/waybill-operator/waybill/internal/kafka"
	"github.com/waybill-operator/waybill/internal/kafka/kafkatest"
	"github.com/waybill-operator/waybill/internal/policy"
	"github.com/waybill-operator/waybill/internal/topology"
	"github.com/waybill-operator/waybill/pkg/consumer"
	"github.com/waybill-operator/waybill/pkg/delivery"
	"github.com/waybill-operator/waybill/test/testenv"
)

// managed is a share of a cluster with an Admin whose requests are counted.
type managed struct {
	*testenv.KafkaSpace
	t        *testing.T
	admin    *kafka.Admin
	requests *requestCounts
}

func manage(t *testing.T, k *testenv.KafkaSpace) *managed {
	return manageThrough(t, k, &delivery.KafkaConnection{BootstrapServers: k.Brokers})
}

func manageThrough(t *testing.T, k *testenv.KafkaSpace, connection *delivery.KafkaConnection) *managed {
	t.Helper()
	m := &managed{KafkaSpace: k, t: t, requests: &requestCounts{byKind: map[string]int{}}}
	var err error
	m.admin, err = kafka.NewAdmin(connection, "waybill-test", kgo.WithHooks(m.requests))
	require.NoError(t, err)
	t.Cleanup(m.admin.Close)
	return m
}

// policy has one partition and, with a group, one retry.
func (m *managed) policy(topic, group string) *topology.Policy {
	s := delivery.DefaultSettings()
	s.Retry.MaxAttempts = 2
	s.Kafka = &delivery.KafkaSettings{Topic: m.Name(topic), StartFrom: delivery.Earliest}
	if group != "" {
		s.Kafka.Group = m.Name(group)
	}
	p := kafkatest.Policy(s)
	p.SourceTopic.Partitions = 1
	return p
}

// converge also waits for the brokers that the Admin does not ask, and that other clients may.
func (m *managed) converge(p *topology.Policy) topology.Plan {
	m.t.Helper()
	plan := kafkatest.Converge(m.t, m.admin, p, time.Now())
	kafkatest.AwaitTopics(m.t, m.KafkaSpace, p.Kafka)
	return plan
}

func (m *managed) read(t require.TestingT, policies ...*topology.Policy) *topology.KafkaState {
	var routes []topology.KafkaRoute
	for _, p := range policies {
		routes = append(routes, topology.KafkaRouteOf(p))
	}
	state, err := m.admin.Read(m.t.Context(), routes)
	require.NoError(t, err)
	return state
}

// readGroups waits for the groups' coordinators, which a new cluster does not have at first.
func (m *managed) readGroups(policies ...*topology.Policy) (state *topology.KafkaState) {
	m.t.Helper()
	testenv.Eventually(m.t, func(c *assert.CollectT) {
		state = m.read(c, policies...)
		for _, group := range state.Groups {
			assert.NoError(c, group.Err)
		}
	})
	return state
}

// awaitVerdict waits until the hop's state and summary match the pattern.
func (m *managed) awaitVerdict(p *topology.Policy, hop policy.Hop, pattern string) (report policy.Report) {
	m.t.Helper()
	testenv.Eventually(m.t, func(c *assert.CollectT) {
		report = policy.AuditKafka(p, m.read(c, p), time.Now())
		worst := policy.Worst(slices.DeleteFunc(slices.Clone(report.Findings), func(f policy.Finding) bool { return f.Hop != hop }))
		assert.Regexp(c, pattern, fmt.Sprint(worst.State, " ", worst.Summary, "; ", worst.Remedy))
	})
	return report
}

func (m *managed) produce(topic string, count int) {
	m.t.Helper()
	records := make([]*kgo.Record, count)
	for i := range records {
		records[i] = &kgo.Record{Topic: topic, Value: []byte("a message")}
	}
	require.NoError(m.t, m.Client(m.t).ProduceSync(m.t.Context(), records...).FirstErr())
}

func (m *managed) commit(group, topic string, offset int64) {
	m.t.Helper()
	var offsets kadm.Offsets
	offsets.AddOffset(topic, 0, offset, -1)
	testenv.Eventually(m.t, func(c *assert.CollectT) {
		assert.NoError(c, m.Admin.CommitAllOffsets(m.t.Context(), group, offsets))
	})
}

// runConsumer runs the library until the returned function is called.
func runConsumer(t *testing.T, c *consumer.Consumer) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(t, c.Run(ctx)) })
	return func() {
		cancel()
		running.Wait()
	}
}

type requestCounts struct {
	mu     sync.Mutex
	byKind map[string]int
}

func (r *requestCounts) OnBrokerWrite(_ kgo.BrokerMetadata, key int16, _ int, _, _ time.Duration, _ error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.byKind[kmsg.NameForKey(key)]++
}

// take returns the counts since it was last called.
func (r *requestCounts) take() map[string]int {
	r.mu.Lock()
	defer r.mu.Unlock()
	counts := maps.Clone(r.byKind)
	clear(r.byKind)
	return counts
}
