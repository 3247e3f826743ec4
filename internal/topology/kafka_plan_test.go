package topology

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/pkg/delivery"
)

const (
	kafkaTier = "billing.orders.retry.25s"
	kafkaDLQ  = "billing.orders.dlq"
)

func TestKafkaPlanOfATopicThatExists(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		declared TopicSettings
		replicas int
		config   map[string]string
		changes  []string
		risky    bool
		blocked  string
	}{
		"what is omitted is left alone":   {replicas: 1, config: map[string]string{ConfigRetentionBytes: "1000", ConfigCleanupPolicy: "compact"}},
		"floors lower nothing":            {declared: TopicSettings{Durability{1, 1}, 1, 0}, replicas: 3, config: map[string]string{ConfigMinInSync: "2"}},
		"an inherited value is not reset": {declared: TopicSettings{Retention: 7 * delivery.Day}, replicas: 3},
		"unclean election goes": {
			replicas: 3, config: map[string]string{ConfigUncleanElection: "true"},
			changes: []string{"set unclean.leader.election.enable of topic orders from true to false"},
		},
		"longer retention": {
			declared: TopicSettings{Retention: Forever}, replicas: 3, changes: []string{"raise the retention of topic orders from 7d to Forever"},
		},
		"shorter retention": {
			declared: TopicSettings{Retention: time.Hour}, replicas: 3, risky: true, changes: []string{"shorten the retention of topic orders from 7d to 1h"},
		},
		"more partitions": {
			declared: TopicSettings{Partitions: 6}, replicas: 3, risky: true, changes: []string{"raise the partitions of topic orders from 2 to 6"},
		},
		"more replicas than brokers": {
			declared: TopicSettings{Durability: Durability{5, 4}}, replicas: 3,
			blocked: "topic orders needs 5 replicas and the cluster has 3 brokers: add brokers, or set durability.replicas to 3",
		},
		"more in sync than replicas": {
			declared: TopicSettings{Durability: Durability{0, 2}}, replicas: 1,
			blocked: "topic orders needs 2 in-sync replicas and has 1 replica: set durability.replicas to 2 or more",
		},
		"a newer manager's throttle": {
			replicas: 3, config: map[string]string{ConfigLeaderThrottle: "0:1,2147483647:2"},
			blocked: "the throttle of topic orders has mark version 2, and this manager knows 1: upgrade Waybill",
		},
		"another tool's throttle stays": {replicas: 3, config: map[string]string{ConfigLeaderThrottle: "0:1,0:2"}},
	} {
		t.Run(name, func(t *testing.T) {
			m := newKafkaModel(t, 3)
			m.create("orders", 2, c.replicas, c.config)
			plan := m.plan(kafkaPolicy("p", "", c.declared))
			assert.Equal(t, c.changes, kafkaDescriptions(plan))
			for _, change := range plan.Changes {
				assert.Equal(t, c.risky, change.Risk != "")
				assert.True(t, change.Source)
			}
			if c.blocked == "" {
				assert.Nil(t, plan.Blocked)
			} else {
				assert.EqualError(t, plan.Blocked, c.blocked)
			}
		})
	}
}

func TestKafkaReplicasRiseInStepsWithMinInSyncLast(t *testing.T) {
	t.Parallel()
	m := newKafkaModel(t, 3)
	m.create("orders", 2, 1, nil)
	p := kafkaPolicy("p", "", TopicSettings{Durability: Durability{3, 2}, Partitions: 4})

	m.brokers[2].Online = false
	assert.Equal(t, Plan{Waiting: "topic orders gets 3 replicas once that many brokers are online, and now 2 are", Notes: m.plan(p).Notes}, m.step(p))
	m.brokers[2].Online = true
	assert.Equal(t, []string{"raise the replicas of topic orders from 1 to 3"}, kafkaDescriptions(m.step(p)))
	assert.Equal(t, Plan{Waiting: "topic orders is going from 1 to 3 replicas", Throttled: true, Notes: p.Notes}, m.step(p))

	m.finishMoves()
	m.brokers[0].Online = false
	assert.NotContains(t, kafkaDescriptions(m.plan(p)), "remove the replication throttle of topic orders", "that broker would keep its rate")
	m.brokers[0].Online = true
	assert.Equal(t, []string{
		"remove the replication throttle of topic orders",
		"set min.insync.replicas of topic orders from 1 to 2",
		"raise the partitions of topic orders from 2 to 4",
	}, kafkaDescriptions(m.step(p)))
}

func TestKafkaPolicyThatMayNotWriteItsSourceListsEveryStepAndWaitsForNone(t *testing.T) {
	t.Parallel()
	for _, management := range []Management{RetryOnly, Observe} {
		m := newKafkaModel(t, 3)
		p := kafkaPolicy("p", "", TopicSettings{Durability: Durability{3, 2}, Partitions: 4})
		p.Management, p.OwnsSource = management, false
		assert.Equal(t, ReasonSourceMissing, m.plan(p).Blocked.Reason)

		m.create("orders", 2, 1, nil)
		plan := m.plan(p)
		assert.Equal(t, []string{
			"raise the replicas of topic orders from 1 to 3",
			"set min.insync.replicas of topic orders from 1 to 2",
			"raise the partitions of topic orders from 2 to 4",
		}, kafkaDescriptions(plan))
		assert.Empty(t, plan.Waiting)
		assert.Nil(t, plan.Blocked)
	}
}

func TestKafkaPeerHoldsUpNoOtherPolicy(t *testing.T) {
	t.Parallel()
	m := newKafkaModel(t, 3)
	modest := kafkaPolicy("modest", "", TopicSettings{})
	greedy := kafkaPolicy("greedy", "", TopicSettings{Durability{5, 4}, 8, time.Hour})
	modest.Peers = []*Policy{modest, greedy}

	plan := m.settle(modest)
	assert.Equal(t, Plan{Notes: modest.Notes}, plan)
	topic := m.topics["orders"]
	assert.Equal(t, []any{3, 2, 8, time.Hour}, []any{topic.Replicas(), topic.Config.MinInSync, len(topic.Partitions), topic.Config.Retention})

	greedy.SourceTopic.Partitions = 16
	assert.Empty(t, m.plan(modest).Changes, "the approval is the peer's to wait for")
}

func TestKafkaPlanWritesNothingAboutWhatWasNotRead(t *testing.T) {
	t.Parallel()
	m := newKafkaModel(t, 3)
	p := kafkaPolicy("p", "billing", TopicSettings{})
	m.settle(p)
	for name := range m.topics {
		m.topics[name] = &TopicState{Name: name, Err: errors.New("no answer")}
	}
	assert.Equal(t, Plan{Waiting: "no answer", Notes: p.Notes}, m.plan(p))
	assert.Equal(t, Plan{Waiting: "no answer", Notes: p.Notes}, PlanKafkaDeletion(p, m.read(p), func(Object) bool { return false }))
}

func TestKafkaRetiredTierGoesOnlyWhenDrainedSealedAndUnwritable(t *testing.T) {
	t.Parallel()
	m := newKafkaModel(t, 3)
	p := kafkaPolicy("p", "billing", TopicSettings{})
	m.settle(p)
	member := func() []GroupMember {
		return []GroupMember{{delivery.LibraryClientID + "/" + delivery.LadderMark(p.Kafka.RetryTopics), []string{"orders", kafkaTier}}}
	}
	old := member()
	p.Retry.MaxAttempts = 2
	p.Settings = WithDerivedNames(p.Settings)
	expect := func(why string, changes ...string) {
		t.Helper()
		plan := m.step(p)
		require.Equal(t, changes, kafkaDescriptions(plan), why)
		require.Equal(t, []string{kafkaTier}, plan.Retired)
	}
	partition := &m.topics[kafkaTier].Partitions[0]

	m.group.Members = old
	expect("a member has the old ladder")
	m.group.Members = []GroupMember{{"rdkafka", []string{kafkaTier}}}
	expect("another client uses it")
	m.group.Members, m.group.Rebalancing = nil, true
	expect("the members are not known")
	m.group.Members, m.group.Rebalancing, partition.End = member(), false, 1
	expect("it holds a retry")
	m.group.Positions[kafkaTier] = []int64{1}
	expect("it is drained", "seal drained retry topic "+kafkaTier)
	expect("the grace begins")

	m.group.Members = old
	m.now = m.now.Add(SealGrace)
	expect("the release was rolled back", "reopen retired retry topic "+kafkaTier)
	m.group.Members = member()
	expect("and forward", "seal drained retry topic "+kafkaTier)
	expect("the grace begins again")
	m.now = m.now.Add(SealGrace - time.Second)
	expect("the grace is not over")
	m.now, partition.End = m.now.Add(time.Second), 2
	expect("a write got in before the seal")
	m.group.Positions[kafkaTier] = []int64{2}
	expect("nothing is left", "delete drained retry topic "+kafkaTier)

	assert.Empty(t, m.step(p).Retired)
	assert.NotContains(t, KafkaRouteOf(p).Topics(), kafkaTier)
}

func TestKafkaSealedTierReopensWhenTheLadderWantsItAgain(t *testing.T) {
	t.Parallel()
	m := newKafkaModel(t, 3)
	p := kafkaPolicy("p", "billing", TopicSettings{})
	m.settle(p)
	before := p.Settings
	p.Retry.MaxAttempts = 2
	p.Settings = WithDerivedNames(p.Settings)
	m.settle(p)
	require.Equal(t, sealedBytes, m.topics[kafkaTier].Config.MaxMessageBytes)

	p.Settings = before
	assert.Empty(t, m.settle(p).Retired)
	assert.Equal(t, RoomFor(m.topics["orders"]), m.topics[kafkaTier].Config.MaxMessageBytes)
	assert.False(t, p.Retiring(kafkaTier))
}

func TestKafkaGroupWhoseOffsetsAreGoneSkipsNothingUnasked(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		from      delivery.StartFrom
		guarantee delivery.Guarantee
		risk      string
	}{
		"earliest":     {delivery.Earliest, delivery.AtLeastOnce, ""},
		"latest":       {delivery.Latest, delivery.AtLeastOnce, "the group's offsets are gone, so this skips whatever it had not read"},
		"at most once": {delivery.Earliest, delivery.AtMostOnce, "the group's offsets are gone, so this delivers messages again"},
	} {
		t.Run(name, func(t *testing.T) {
			m := newKafkaModel(t, 3)
			p := kafkaPolicy("p", "billing", TopicSettings{})
			p.Kafka.StartFrom, p.Guarantee = c.from, c.guarantee
			m.settle(p)
			m.topics["orders"].Partitions[0].End = 10
			clear(m.group.Positions)

			changes := m.plan(p).Changes
			require.Len(t, changes, 1)
			assert.Equal(t, c.risk, changes[0].Risk)

			m.create("orders", 1, 3, nil).Partitions[0].End = 10
			changes = m.plan(p).Changes
			assert.Equal(t, StartGroup{"orders", "billing", false}, changes[len(changes)-1].Op, "all in a replaced topic is new")
		})
	}
}

func TestKafkaDeletionTakesOnlyTheVeryTopicsThatThePolicyMade(t *testing.T) {
	t.Parallel()
	m := newKafkaModel(t, 3)
	m.create("billing.orders.replay", 1, 3, nil)
	p := kafkaPolicy("p", "billing", TopicSettings{})
	m.settle(p)
	m.create(kafkaTier, 1, 3, nil)
	NoteTopic(p.Notes, "unrelated", m.create("unrelated", 1, 3, nil).ID, true)
	p.Guarantee, p.Kafka = delivery.AtMostOnce, &delivery.KafkaSettings{Topic: "orders", Group: "billing"}

	plan := PlanKafkaDeletion(p, m.read(p), func(o Object) bool { return o.Name == "orders" })
	assert.ElementsMatch(t, []string{"delete topic billing.orders.retry.5s", "delete topic " + kafkaDLQ}, kafkaDescriptions(plan))
}

func TestKafkaDeadLettersStartToExpireOnlyWithApproval(t *testing.T) {
	t.Parallel()
	m := newKafkaModel(t, 3)
	m.create(kafkaDLQ, 1, 3, map[string]string{ConfigRetention: "-1"})
	p := kafkaPolicy("p", "billing", TopicSettings{})
	p.DeadLetterRetention = 30 * delivery.Day
	assert.Equal(t, []string{"shorten the retention of topic " + kafkaDLQ + " from Forever to 30d"}, kafkaDescriptions(m.settle(p)))
	assert.Equal(t, Forever, m.topics[kafkaDLQ].Config.Expiry())
}

func TestKafkaConfigThatTheBrokerHidesIsNotTakenAsSafe(t *testing.T) {
	t.Parallel()
	m := newKafkaModel(t, 1)
	m.create("orders", 1, 1, nil)
	for hidden := range m.configs["orders"] {
		_, err := ParseTopicConfig(func(key string) string {
			if key == hidden {
				return ""
			}
			return m.configs["orders"][key]
		})
		assert.ErrorContains(t, err, hidden)
	}
}

func TestKafkaPeerOnAnotherConnectionHasNothingWrittenForIt(t *testing.T) {
	t.Parallel()
	m := newKafkaModel(t, 3)
	own := kafkaPolicy("own", "", TopicSettings{Durability{2, 1}, 1, time.Hour})
	stranger := kafkaPolicy("stranger", "", TopicSettings{Durability{3, 2}, 8, Forever})
	own.Connection, stranger.Connection, own.Peers = "a/kafka", "b/kafka", []*Policy{own, stranger}
	shape := func() []any {
		m.settle(own)
		topic := m.topics["orders"]
		return []any{topic.Replicas(), topic.Config.MinInSync, len(topic.Partitions), topic.Config.Retention}
	}
	assert.Equal(t, []any{2, 1, 1, time.Hour}, shape())
	own.SourceTopic.Retention = 2 * time.Hour
	assert.Equal(t, []any{2, 1, 1, 2 * time.Hour}, shape())
	own.SourceTopic.Retention = time.Minute
	assert.Equal(t, []any{2, 1, 1, 2 * time.Hour}, shape(), "nor is anything shortened under it")
}

func TestKafkaStrayTiersAreFoundWhenTheirNamesEndInAHash(t *testing.T) {
	t.Parallel()
	delays := []time.Duration{time.Millisecond, 1500 * time.Millisecond, 5 * time.Second, 125 * time.Second, 390625 * time.Millisecond, 1953125 * time.Millisecond, 30 * delivery.Day}
	// From names that all fit, through some that do, to those of which not even the group is whole.
	for _, length := range []int{10, 231, 232, 233, 249} {
		group := strings.Repeat("g", length)
		route := KafkaRoute{
			Topic: "orders", Group: group, Tiers: []string{RetryTopic(group, "orders", time.Second)},
			DeadLetter: DeadLetterTopic(group, "orders"), Replay: ReplayTopic(group, "orders"),
		}
		var old []string
		for _, delay := range delays {
			old = append(old, RetryTopic(group, "orders", delay))
		}
		all := slices.Concat(route.Topics(), old)
		if length == 10 || length == 249 {
			all = append(all, RetryTopic(group, "refunds", 5*time.Second))
		}
		slices.Sort(all)
		assert.ElementsMatch(t, old, route.StrayTiers(all), "a group of %d characters", length)
	}
}

func TestKafkaDeletedPolicyLetsItsMoveEndBeforeItRemovesTheThrottle(t *testing.T) {
	t.Parallel()
	m := newKafkaModel(t, 3)
	m.create("orders", 2, 1, nil)
	p := kafkaPolicy("p", "", TopicSettings{Durability: Durability{Replicas: 3}})
	assert.True(t, m.step(p).Throttled)

	plan := PlanKafkaRelease(p, m.read(p))
	assert.Empty(t, plan.Changes)
	assert.Equal(t, "the replicas of topic orders are still moving", plan.Waiting)
	m.finishMoves()
	plan = PlanKafkaRelease(p, m.read(p))
	assert.Equal(t, []string{"remove the replication throttle of topic orders"}, kafkaDescriptions(plan))
	assert.Empty(t, plan.Waiting)
	assert.False(t, m.settle(p).Throttled)
}

func TestTheWeakestOfTwoBrokersDefaultsCounts(t *testing.T) {
	t.Parallel()
	safe := TopicConfig{MinInSync: 2, CleanupPolicy: "delete", Retention: Forever, RetentionBytes: -1}
	weak := TopicConfig{MinInSync: 1, UncleanElection: true, CleanupPolicy: "compact", Retention: time.Hour, RetentionBytes: 0}
	for _, pair := range [][2]TopicConfig{{safe, weak}, {weak, safe}} {
		merged := pair[0]
		for _, key := range LossSettings {
			merged = merged.Weakest(key, pair[1])
		}
		assert.True(t, merged.Compacts() && merged.Deletes())
		merged.CleanupPolicy = weak.CleanupPolicy
		assert.Equal(t, weak, merged)
	}
}
