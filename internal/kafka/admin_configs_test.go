package kafka

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/waybill-operator/waybill/internal/topology"
)

func TestATopicThatInheritsFromASilentBrokerIsUnread(t *testing.T) {
	on := func(brokers ...int32) *topology.TopicState {
		return &topology.TopicState{Partitions: []topology.PartitionState{{Leader: 1, Replicas: brokers}}}
	}
	withIt, withoutIt := on(1, 2), on(1)
	r := &reading{
		KafkaState: &topology.KafkaState{}, silent: map[int32]error{2: errNotAnswered},
		inherited: map[string][]*topology.TopicState{topology.ConfigRetention: {withIt, withoutIt}},
	}
	r.readDefaults(t.Context())
	assert.ErrorContains(t, withIt.Err, "broker 2 does not answer")
	assert.NoError(t, withoutIt.Err)
}
