package conformance

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/waybill-operator/waybill/internal/kafka"
	"github.com/waybill-operator/waybill/internal/topology"
	"github.com/waybill-operator/waybill/pkg/delivery"
	"github.com/waybill-operator/waybill/test/testenv"
)

type kafkaRoute struct {
	*route
	space  *testenv.KafkaSpace
	names  *delivery.KafkaSettings
	client *kgo.Client
}

func newKafka(t *testing.T, partitions int, options ...option) *kafkaRoute {
	space := testenv.Kafka(t)
	return subscribeKafka(t, space, space.CreateTopic(t, "orders", partitions, nil), "g", settingsWith(options...))
}

// subscribeKafka gives the derived topics the source's size limit, which leaves a letter no headroom.
func subscribeKafka(t *testing.T, space *testenv.KafkaSpace, topic, group string, s delivery.Settings) *kafkaRoute {
	s.Kafka = &delivery.KafkaSettings{BootstrapServers: space.Brokers, Topic: topic, Group: space.Name(group)}
	s = topology.WithDerivedNames(s)
	k := &kafkaRoute{space: space, names: s.Kafka, client: space.Client(t, kgo.ProducerBatchMaxBytes(32<<20), kgo.ProducerLinger(0))}
	k.route = &route{broker: k, t: t, settings: s, topic: topic}
	if s.Guarantee != delivery.AtMostOnce {
		k.createTopics(append(slices.Compact(slices.Clone(s.Kafka.RetryTopics)), s.Kafka.DeadLetterTopic, s.Kafka.ReplayTopic)...)
	}
	return k
}

func (k *kafkaRoute) createTopics(topics ...string) {
	created, err := k.space.Admin.CreateTopics(k.t.Context(), 1, 1, map[string]*string{"min.insync.replicas": new("1")}, topics...)
	require.NoError(k.t, errors.Join(err, created.Error()))
	for _, topic := range topics {
		k.space.AwaitTopic(k.t, topic)
	}
}

func (k *kafkaRoute) publish(messages ...delivery.Message) { k.produce(k.topic, messages...) }

func (k *kafkaRoute) produce(topic string, messages ...delivery.Message) {
	var records []*kgo.Record
	for _, m := range messages {
		m.Topic = topic
		records = append(records, kafka.Record(&m))
	}
	atOnce := len(records)
	if slices.ContainsFunc(records, func(r *kgo.Record) bool { return len(r.Value) > 50_000 }) {
		atOnce = 1 // or a batch would pass the topic's limit
	}
	for chunk := range slices.Chunk(records, atOnce) {
		require.NoError(k.t, k.client.ProduceSync(k.t.Context(), chunk...).FirstErr())
	}
}

// read returns the committed records of a topic.
func (k *kafkaRoute) read(topic string) (messages []delivery.Message) {
	ends, err := k.space.Admin.ListCommittedOffsets(k.t.Context(), topic)
	require.NoError(k.t, errors.Join(err, ends.Error()))
	left := map[int32]int64{}
	ends.Each(func(end kadm.ListedOffset) {
		if end.Offset > 0 {
			left[end.Partition] = end.Offset
		}
	})
	if len(left) == 0 {
		return nil
	}
	reader, err := kgo.NewClient(kgo.SeedBrokers(k.space.Brokers...), kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords())
	require.NoError(k.t, err)
	defer reader.Close()
	ctx, cancel := context.WithTimeout(k.t.Context(), testenv.Patience)
	defer cancel()
	for len(left) > 0 {
		fetches := reader.PollFetches(ctx)
		require.NoError(k.t, fetches.Err())
		for r := range fetches.RecordsAll() {
			if r.Offset+1 >= left[r.Partition] {
				delete(left, r.Partition)
			}
			if r.Attrs.IsControl() {
				continue
			}
			m := delivery.Message{Key: r.Key, Payload: r.Value, Time: r.Timestamp}
			for _, header := range r.Headers {
				if header.Key == delivery.HeaderID {
					m.ID = string(header.Value)
				} else {
					m.Headers = append(m.Headers, delivery.Header(header))
				}
			}
			messages = append(messages, m)
		}
	}
	return messages
}

func (k *kafkaRoute) deadLetters() (letters []deadLetter) {
	for _, m := range k.read(k.names.DeadLetterTopic) {
		letters = append(letters, asDeadLetter(k.t, m))
	}
	return letters
}

func (k *kafkaRoute) replay() { k.produce(k.names.ReplayTopic, k.read(k.names.DeadLetterTopic)...) }

func (k *kafkaRoute) committed() kadm.OffsetResponses {
	committed, err := k.space.Admin.FetchOffsets(k.t.Context(), k.names.Group)
	if !errors.Is(err, kerr.GroupIDNotFound) {
		require.NoError(k.t, err)
	}
	return committed
}

func (k *kafkaRoute) unsettled() (lag int) {
	topics := slices.DeleteFunc(append(slices.Clone(k.names.RetryTopics), k.topic, k.names.ReplayTopic), func(topic string) bool { return topic == "" })
	// In this order, a message that moves to a tier between the two requests is not missed.
	committed := k.committed()
	ends, err := k.space.Admin.ListEndOffsets(k.t.Context(), slices.Compact(topics)...)
	require.NoError(k.t, errors.Join(err, ends.Error()))
	ends.Each(func(end kadm.ListedOffset) {
		at, _ := committed.Lookup(end.Topic, end.Partition)
		lag += int(end.Offset - max(at.At, 0))
	})
	return lag
}

func (k *kafkaRoute) refuseDeadLetters(refuse bool) {
	if refuse {
		k.deleteTopic(k.names.DeadLetterTopic)
	} else {
		k.createTopics(k.names.DeadLetterTopic)
	}
}

// deleteTopic waits for every broker. One that has yet to hear of it would still take writes, and
// show the topic in the place of a successor.
func (k *kafkaRoute) deleteTopic(topic string) {
	_, err := k.space.Admin.DeleteTopic(k.t.Context(), topic)
	require.NoError(k.t, err)
	brokers, err := k.space.Admin.ListBrokers(k.t.Context())
	require.NoError(k.t, err)
	for _, id := range brokers.NodeIDs() {
		testenv.WaitFor(k.t, "a broker to forget "+topic, func() bool {
			request := kmsg.NewPtrMetadataRequest()
			request.Topics = []kmsg.MetadataRequestTopic{{Topic: &topic}}
			view, err := request.RequestWith(k.t.Context(), k.client.Broker(int(id)))
			return err == nil && view.Topics[0].ErrorCode == kerr.UnknownTopicOrPartition.Code
		})
	}
}

func (k *kafkaRoute) proxied() (*testenv.Proxy, delivery.Connection) {
	proxy := testenv.KafkaProxy(k.t, k.space.Brokers)
	return proxy, delivery.Connection{Kafka: &delivery.KafkaConnection{BootstrapServers: proxy.Addrs()}}
}

func (k *kafkaRoute) members() []kadm.DescribedGroupMember {
	groups, err := k.space.Admin.DescribeGroups(k.t.Context(), k.names.Group)
	require.NoError(k.t, err)
	return groups[k.names.Group].Members
}

// noticeDeath does what the session timeout would.
func (k *kafkaRoute) noticeDeath() {
	leave := kmsg.NewPtrLeaveGroupRequest()
	leave.Group = k.names.Group
	for _, member := range k.members() {
		leave.Members = append(leave.Members, kmsg.LeaveGroupRequestMember{MemberID: member.MemberID})
	}
	_, err := leave.RequestWith(k.t.Context(), k.client)
	require.NoError(k.t, err)
}

func (k *kafkaRoute) sibling() *route {
	return subscribeKafka(k.t, k.space, k.topic, "sibling", k.settings).route
}
