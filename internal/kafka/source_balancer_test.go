package kafka

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestEveryMemberGetsItsShareOfEachTopicAndNoPartitionHasTwoOwners(t *testing.T) {
	topics := map[string]int32{"orders": 6, "retry.1s": 3, "retry.5s": 3, "retry.25s": 3, "replay": 3}
	balancer, generation := newTopicBalancer(), int32(0)
	owned := map[string]map[string][]int32{}
	rebalance := func() {
		generation++
		var members []kmsg.JoinGroupResponseMember
		for _, id := range slices.Sorted(maps.Keys(owned)) {
			members = append(members, kmsg.JoinGroupResponseMember{
				MemberID: id, ProtocolMetadata: balancer.JoinGroupMetadata(slices.Sorted(maps.Keys(topics)), owned[id], generation),
			})
		}
		group, _, err := balancer.MemberBalancer(members)
		require.NoError(t, err)
		plan, err := group.(kgo.GroupMemberBalancerOrError).BalanceOrError(topics)
		require.NoError(t, err)
		next := plan.(*kgo.BalancePlan).AsMemberIDMap()
		for id, share := range next {
			for other, held := range owned {
				for topic, partitions := range share {
					moved := slices.ContainsFunc(partitions, func(p int32) bool { return slices.Contains(held[topic], p) })
					require.False(t, other != id && moved, "%s got a partition of %s that %s has not given up", id, topic, other)
				}
			}
		}
		owned = next
	}
	for size := 1; size <= 3; size++ {
		owned[fmt.Sprint("member-", size)] = nil
		rebalance() // the first round takes partitions away, and the second hands them out
		rebalance()
		require.Len(t, owned, size)
		for id, share := range owned {
			require.Len(t, share["orders"], 6/size, id)
			require.NotEmpty(t, share["replay"], id)
		}
	}
}
