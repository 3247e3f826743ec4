package topology

import (
	"flag"
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// Properties run on the same cases every time, unless -rapid.seed asks for others.
func init() { _ = flag.Set("rapid.seed", "1") }

func TestPlacementOnlyAddsReplicasAndSpansAsManyRacksAsItCan(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(r *rapid.T) {
		var brokers []KafkaBroker
		var ids []int32
		for id := range int32(rapid.IntRange(1, 9).Draw(r, "brokers")) {
			brokers = append(brokers, KafkaBroker{id, rapid.SampledFrom([]string{"a", "b", "c", "d"}).Draw(r, "rack"), rapid.IntRange(0, 5).Draw(r, "up") > 0})
			ids = append(ids, id)
		}
		topic := &TopicState{Name: rapid.StringMatching(`[a-z]{1,8}`).Draw(r, "name")}
		for range rapid.IntRange(1, 12).Draw(r, "partitions") {
			replicas := rapid.Permutation(ids).Draw(r, "order")[:rapid.IntRange(1, min(3, len(ids))).Draw(r, "have")]
			topic.Partitions = append(topic.Partitions, PartitionState{Replicas: replicas})
		}
		want := rapid.IntRange(1, 5).Draw(r, "want")

		placed := PlaceReplicas(topic, brokers, want)

		require.Equal(r, placed, PlaceReplicas(topic, brokers, want), "a restarted manager chooses the same")
		racks := func(ids []int32) int {
			seen := map[string]bool{}
			for _, id := range ids {
				seen[brokers[id].Rack] = true
			}
			return len(seen)
		}
		for i, p := range topic.Partitions {
			usable := slices.DeleteFunc(slices.Clone(ids), func(id int32) bool { return !brokers[id].Online && !slices.Contains(p.Replicas, id) })
			got, moved := placed[int32(i)]
			require.Equal(r, len(p.Replicas) < min(want, len(usable)), moved)
			if !moved {
				continue
			}
			require.Equal(r, p.Replicas, got[:len(p.Replicas)], "the leader and every copy stay")
			require.Subset(r, usable, got)
			require.Len(r, slices.Compact(slices.Sorted(slices.Values(got))), min(want, len(usable)))
			require.Equal(r, min(racks(usable), racks(p.Replicas)+len(got)-len(p.Replicas)), racks(got))
		}
	})
}

func TestPlacementSpreadsNewReplicasOverTheBrokers(t *testing.T) {
	t.Parallel()
	m := newKafkaModel(t, 6)
	load := map[int32]int{}
	for _, replicas := range PlaceReplicas(m.create("orders", 60, 1, nil), m.brokers, 3) {
		for _, id := range replicas {
			load[id]++
		}
	}
	for _, broker := range m.brokers {
		assert.InDelta(t, 30, load[broker.ID], 1)
	}
}

func TestASharedTopicOnlyRisesAndEndsAtTheHighestOfItsPolicies(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(r *rapid.T) {
		m := newKafkaModel(r, 5)
		if rapid.Bool().Draw(r, "exists") {
			m.create("orders", rapid.IntRange(1, 4).Draw(r, "partitions"), rapid.IntRange(1, 3).Draw(r, "replicas"),
				map[string]string{ConfigRetention: strconv.Itoa(rapid.IntRange(1, 4).Draw(r, "hours") * 3_600_000)})
		}
		var policies []*Policy
		var highest TopicSettings
		for i := range rapid.IntRange(1, 4).Draw(r, "policies") {
			declared := TopicSettings{Retention: time.Duration(rapid.IntRange(0, 5).Draw(r, "retention")) * time.Hour}
			declared.Replicas = rapid.IntRange(0, 5).Draw(r, "replicas")
			declared.MinInSyncReplicas = rapid.IntRange(0, declared.Replicas).Draw(r, "in sync")
			policies, highest = append(policies, kafkaPolicy(fmt.Sprint("p", i), "", declared)), highest.Merge(declared)
		}
		settings := func() (s TopicSettings) {
			if topic := m.topics["orders"]; topic != nil {
				s = TopicSettings{Durability{topic.Replicas(), topic.Config.MinInSync}, len(topic.Partitions), topic.Config.Retention}
			}
			return s
		}

		// The policies arrive one by one and are planned in any order, while moves end when they will.
		for arrived := range policies {
			for _, p := range policies {
				p.Peers = policies[:arrived+1]
			}
			for range rapid.IntRange(0, 4).Draw(r, "steps") {
				before := settings()
				m.step(policies[rapid.IntRange(0, arrived).Draw(r, "next")])
				require.Equal(r, settings(), settings().Merge(before), "a setting fell")
				if rapid.Bool().Draw(r, "caught up") {
					m.finishMoves()
				}
			}
		}
		for _, p := range rapid.Permutation(policies).Draw(r, "order") {
			m.settle(p)
		}

		require.Equal(r, settings(), settings().Merge(highest))
		require.False(r, m.topics["orders"].Config.ThrottleMark().Present())
		for _, p := range policies {
			plan := m.plan(p)
			require.Empty(r, plan.Waiting)
			require.Nil(r, plan.Blocked)
			for _, change := range plan.Changes {
				require.NotEmpty(r, change.Risk, change.Description)
				require.Equal(r, highest.Retention, p.SourceTopic.Retention, "only the longest retention may be proposed")
			}
		}
	})
}

func FuzzThrottleMarkSurvivesAnyList(f *testing.F) {
	f.Add("0:1,1:2", int32(3))
	f.Add("", int32(0))
	f.Add(" 2147483646:7 ,:,2147483647:x", int32(7))
	f.Fuzz(func(t *testing.T, list string, broker int32) {
		before := TopicConfig{LeaderThrottle: list}.ThrottleMark()
		after := TopicConfig{LeaderThrottle: WithRated(list, []int32{broker})}.ThrottleMark()
		require.Equal(t, before.Version, after.Version)
		require.Subset(t, after.Rated, append(before.Rated, broker))
	})
}
