package topology

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/pkg/delivery"
)

// kafkaModel is a cluster in memory that refuses the writes which Kafka refuses.
type kafkaModel struct {
	t       require.TestingT
	brokers []KafkaBroker
	topics  map[string]*TopicState
	configs map[string]map[string]string
	group   *GroupState
	now     time.Time
	lastID  int
}

func newKafkaModel(t require.TestingT, brokers int) *kafkaModel {
	m := &kafkaModel{
		t: t, topics: map[string]*TopicState{}, configs: map[string]map[string]string{},
		group: &GroupState{Positions: map[string][]int64{}}, now: time.Unix(1_800_000_000, 0),
	}
	for id := range int32(brokers) {
		m.brokers = append(m.brokers, KafkaBroker{ID: id, Rack: strconv.Itoa(int(id % 3)), Online: true})
	}
	return m
}

// kafkaPolicy is a policy on the topic "orders", with two retries if it has a group.
func kafkaPolicy(owner, group string, declared TopicSettings) *Policy {
	s := delivery.DefaultSettings()
	s.Retry.MaxAttempts = 3
	s.Kafka = &delivery.KafkaSettings{Topic: "orders", Group: group, StartFrom: delivery.Earliest}
	return &Policy{
		Settings: WithDerivedNames(s), Owner: owner, Management: Full, OwnsSource: true,
		Durability: declared.Durability, SourceTopic: declared, DeadLetterRetention: Forever,
	}
}

func (m *kafkaModel) create(name string, partitions, replicas int, config map[string]string) *TopicState {
	require.LessOrEqual(m.t, replicas, len(m.brokers))
	m.lastID++
	m.topics[name] = &TopicState{Name: name, ID: fmt.Sprint("id", m.lastID)}
	m.configs[name] = map[string]string{
		ConfigMinInSync: "1", ConfigUncleanElection: "false", ConfigCleanupPolicy: "delete",
		ConfigRetention: "604800000", ConfigRetentionBytes: "-1", ConfigMaxMessageBytes: "1048588",
	}
	m.configure(name, config)
	m.grow(m.topics[name], max(1, partitions), replicas)
	delete(m.group.Positions, name)
	return m.topics[name]
}

func (m *kafkaModel) configure(name string, config map[string]string) {
	maps.Copy(m.configs[name], config)
	var err error
	m.topics[name].Config, err = ParseTopicConfig(func(key string) string { return m.configs[name][key] })
	require.NoError(m.t, err)
}

func (m *kafkaModel) grow(t *TopicState, partitions, replicas int) {
	for i := len(t.Partitions); i < partitions; i++ {
		var ids []int32
		for n := range replicas {
			ids = append(ids, m.brokers[(i+n)%len(m.brokers)].ID)
		}
		t.Partitions = append(t.Partitions, PartitionState{Leader: ids[0], Replicas: ids, ISR: ids})
	}
}

// finishMoves lets every new replica catch up.
func (m *kafkaModel) finishMoves() {
	for _, t := range m.topics {
		for i := range t.Partitions {
			if p := &t.Partitions[i]; len(p.Adding) > 0 {
				p.ISR, p.Adding = p.Replicas, nil
			}
		}
	}
}

func (m *kafkaModel) read(p *Policy) *KafkaState {
	state := &KafkaState{Brokers: m.brokers, Topics: map[string]*TopicState{}, Groups: map[string]*GroupState{}}
	for _, name := range KafkaRouteOf(p).Topics() {
		if state.Topics[name] = m.topics[name]; m.topics[name] == nil {
			state.Topics[name] = &TopicState{Name: name, Missing: true}
		}
	}
	if p.Kafka.Group != "" {
		state.Groups[p.Kafka.Group] = m.group
	}
	return state
}

func (m *kafkaModel) plan(p *Policy) Plan { return PlanKafka(p, m.read(p), m.now) }

// step applies the changes of one plan that need no approval, and returns that plan.
func (m *kafkaModel) step(p *Policy) Plan {
	plan := m.plan(p)
	p.Notes = plan.Notes
	for _, change := range plan.Changes {
		if change.Risk == "" && (p.OwnsSource || !change.Source) {
			m.apply(p, change)
		}
	}
	return plan
}

func (m *kafkaModel) settle(p *Policy) Plan {
	for range 5 {
		m.step(p)
		m.finishMoves()
	}
	return m.plan(p)
}

func (m *kafkaModel) apply(p *Policy, change Change) {
	name := change.Op.(KafkaOp).TopicName()
	t := m.topics[name]
	switch op := change.Op.(type) {
	case CreateTopic:
		require.Nil(m.t, t)
		NoteTopic(p.Notes, name, m.create(name, op.Partitions, op.Replicas, op.Config).ID, change.Record)
	case SetTopicConfig:
		m.configure(name, map[string]string{op.Key: op.Value})
		if op.Key == ConfigMinInSync {
			require.GreaterOrEqual(m.t, t.InSync(), t.Config.MinInSync, "this would stop writes")
		}
	case SetPartitions:
		require.Zero(m.t, t.Moving())
		m.grow(t, op.Count, t.Replicas())
	case MoveReplicas:
		require.Zero(m.t, t.Moving())
		if op.Throttle != nil {
			m.configure(name, map[string]string{
				ConfigLeaderThrottle: WithRated(op.Throttle.Leaders, op.Throttle.Brokers), ConfigFollowerThrottle: op.Throttle.Followers,
			})
		}
		for i, replicas := range op.Replicas {
			partition := &t.Partitions[i]
			partition.Replicas, partition.Adding = replicas, replicas[len(partition.Replicas):]
		}
	case ReleaseThrottle:
		m.configure(name, map[string]string{ConfigLeaderThrottle: "", ConfigFollowerThrottle: ""})
	case StartGroup:
		m.group.Positions[name] = slices.Repeat([]int64{0}, len(t.Partitions))
	case TrimTopic:
		for i, offset := range op.Before {
			t.Partitions[i].Start = offset
		}
	case DeleteTopic:
		require.Equal(m.t, t.ID, op.ID)
		delete(m.topics, name)
	}
}

func kafkaDescriptions(plan Plan) []string {
	var descriptions []string
	for _, change := range plan.Changes {
		descriptions = append(descriptions, change.Description)
	}
	return descriptions
}
