package kafka

import (
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// topicBalancer is the cooperative sticky balancer, applied to each topic by itself. Over all topics
// at once it evens out only the number of partitions, and can leave a member nothing but those of
// the retry and replay topics, which are mostly idle.
type topicBalancer struct{ kgo.GroupBalancer }

func newTopicBalancer() topicBalancer { return topicBalancer{kgo.CooperativeStickyBalancer()} }

// MemberBalancer implements [kgo.GroupBalancer].
func (t topicBalancer) MemberBalancer(members []kmsg.JoinGroupResponseMember) (kgo.GroupMemberBalancer, map[string]struct{}, error) {
	group, err := kgo.NewConsumerBalancer(t, members)
	if err != nil {
		return nil, nil, err
	}
	return group, group.MemberTopics(), nil
}

// Balance implements [kgo.ConsumerBalancerBalance].
func (t topicBalancer) Balance(group *kgo.ConsumerBalancer, topics map[string]int32) kgo.IntoSyncAssignment {
	sticky, whole := t.GroupBalancer.(kgo.ConsumerBalancerBalance), group.NewPlan()
	for topic, partitions := range topics {
		planned := sticky.Balance(group, map[string]int32{topic: partitions}).(*kgo.BalancePlan).AsMemberIDMap()
		group.EachMember(func(member *kmsg.JoinGroupResponseMember, _ *kmsg.ConsumerMemberMetadata) {
			if share := planned[member.MemberID][topic]; len(share) > 0 {
				whole.AddPartitions(member, topic, share)
			}
		})
	}
	return whole
}
