package kafka

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/waybill-operator/waybill/internal/publish"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

const (
	// defaultMessageLimit is Kafka's default max.message.bytes.
	defaultMessageLimit = 1_048_588
	// The client takes batch limits in this range.
	minBatchLimit, maxBatchLimit = 512, 64 << 20
)

var publishableTopic = regexp.MustCompile(`^[a-zA-Z0-9._-]{1,249}$`)

// errStaleProducer says that the client is too old, or that a topic has changed since it was cached.
var errStaleProducer = errors.New("the producer is stale")

// topicInfo is what decides, before anything is sent, whether a message can be.
type topicInfo struct {
	// verdict has an Err if no message can go to the topic.
	verdict delivery.Result
	// limit is max.message.bytes, or the default if assumed.
	limit   int
	assumed bool
	// doubted has the topic looked up again.
	doubted bool
	// introduced says that the client has loaded its partitions.
	introduced bool
	// closed holds why a partition takes no writes, out of so many partitions.
	closed     map[int]error
	partitions int
}

// closedTo returns why the partition of m takes no writes, or nil. Sending would
// find that out too, but only after retries for which other topics would wait.
func (t topicInfo) closedTo(m *delivery.Message) error {
	if len(t.closed) == 0 || m.Key == nil && len(t.closed) < t.partitions {
		return nil
	}
	return t.closed[kgo.StickyKeyPartitioner(nil).ForTopic(m.Topic).Partition(&kgo.Record{Key: m.Key}, t.partitions)]
}

func (t topicInfo) judge(m *delivery.Message) delivery.Result {
	if err := t.closedTo(m); err != nil {
		return delivery.Result{Outcome: delivery.Refused, Err: err}
	}
	size := batchSize(m)
	if t.verdict.Err != nil || size <= t.limit {
		return t.verdict
	}
	remedy := "raise its max.message.bytes, or shrink the message"
	if t.assumed {
		remedy = "this is Kafka's default, assumed because the user may not DescribeConfigs on the topic"
	}
	return delivery.Result{Outcome: delivery.Invalid,
		Err: fmt.Errorf("the message is too large: it takes %d bytes and topic %q allows %d; %s", size, m.Topic, t.limit, remedy)}
}

// batchSize is at least the size of an uncompressed batch that holds only m.
func batchSize(m *delivery.Message) int {
	const batchAndRecordOverhead, headerOverhead = 96, 8
	size := batchAndRecordOverhead + len(m.Key) + len(m.Payload) + len(delivery.HeaderID) + len(m.ID) + headerOverhead
	for _, header := range m.Headers {
		size += len(header.Key) + len(header.Value) + headerOverhead
	}
	return size
}

func errForbidden(topic string) error {
	return fmt.Errorf("the Kafka user may not write to topic %q: grant it Write on the topic", topic)
}

func errTooFewReplicas(topic string) error {
	return publish.OfDestination(fmt.Errorf("topic %q has fewer in-sync replicas than its min.insync.replicas: %w", topic, kerr.NotEnoughReplicas))
}

func (p *producer) batchLimit(topic string) int32 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return int32(max(p.topics[topic].limit, minBatchLimit))
}

func (p *producer) doubt(topic string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	info := p.topics[topic]
	info.doubted = true
	p.topics[topic] = info
}

// topicsOf describes the topics of the messages. Only good news comes from the
// cache: a message is never turned away on an old reading.
func (p *producer) topicsOf(ctx context.Context, messages []delivery.Message, indices []int) (map[string]topicInfo, error) {
	if time.Since(p.born) > producerLife {
		return nil, errStaleProducer
	}
	largest := map[string]int{}
	for _, i := range indices {
		largest[messages[i].Topic] = max(largest[messages[i].Topic], batchSize(&messages[i]))
	}
	topics := make(map[string]topicInfo, len(largest))
	var unsure []string
	p.mu.Lock()
	for topic, size := range largest {
		switch info, cached := p.topics[topic]; {
		case cached && info.introduced && !info.doubted && len(info.closed) == 0 && size <= info.limit:
			topics[topic] = info
		case !publishableTopic.MatchString(topic) || topic == "." || topic == "..":
			topics[topic] = topicInfo{verdict: delivery.Result{Outcome: delivery.Invalid,
				Err: errors.New("the topic is no Kafka topic name: use 1 to 249 of a-z, A-Z, 0-9, '.', '_' and '-'")}}
		default:
			unsure = append(unsure, topic)
		}
	}
	p.mu.Unlock()
	if len(unsure) == 0 {
		return topics, nil
	}
	if err := p.lookUp(ctx, unsure, topics); err != nil {
		return nil, err
	}
	strangers, err := p.cache(unsure, topics)
	if err != nil {
		return nil, err
	}
	if err := p.introduce(ctx, strangers); err != nil {
		return nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, topic := range strangers {
		info := p.topics[topic]
		info.introduced = true
		p.topics[topic] = info
	}
	return topics, nil
}

// cache keeps what was found of the named topics, and returns those that the client has yet to load.
func (p *producer) cache(names []string, found map[string]topicInfo) (strangers []string, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, topic := range names {
		info := found[topic]
		old, cached := p.topics[topic]
		if cached && old.limit != info.limit {
			return nil, errStaleProducer
		}
		if info.verdict.Err != nil {
			continue
		}
		if info.introduced = old.introduced; !info.introduced {
			strangers = append(strangers, topic)
		}
		p.topics[topic] = info
	}
	return strangers, nil
}

// lookUp asks a broker whether the named topics exist, and for their limits.
func (p *producer) lookUp(ctx context.Context, names []string, topics map[string]topicInfo) error {
	metadata := kmsg.NewPtrMetadataRequest()
	metadata.AllowAutoTopicCreation = false
	for _, name := range names {
		metadata.Topics = append(metadata.Topics, kmsg.MetadataRequestTopic{Topic: &name})
	}
	found, err := metadata.RequestWith(ctx, p.client)
	if err != nil {
		return err
	}
	if len(found.Topics) != len(names) {
		return fmt.Errorf("asked about %d topics and was told of %d", len(names), len(found.Topics))
	}
	describe := kmsg.NewPtrDescribeConfigsRequest()
	usable := map[string][]kmsg.MetadataResponseTopicPartition{}
	for _, topic := range found.Topics {
		if topic.Topic == nil {
			return errors.New("the broker's metadata has a topic with no name")
		}
		name := *topic.Topic
		switch err := kerr.ErrorForCode(topic.ErrorCode); {
		case err == nil:
			usable[name] = topic.Partitions
			describe.Resources = append(describe.Resources, kmsg.DescribeConfigsRequestResource{
				ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: name, ConfigNames: []string{"max.message.bytes", "min.insync.replicas"}})
		case errors.Is(err, kerr.UnknownTopicOrPartition):
			topics[name] = topicInfo{verdict: delivery.Result{Outcome: delivery.Unroutable,
				Err: fmt.Errorf("topic %q does not exist: create it, for example with a DeliveryPolicy", name)}}
		case errors.Is(err, kerr.TopicAuthorizationFailed):
			topics[name] = topicInfo{verdict: delivery.Result{Outcome: delivery.Unroutable, Err: errForbidden(name)}}
		default:
			topics[name] = topicInfo{verdict: delivery.Result{Outcome: delivery.Refused, Err: publish.OfDestination(fmt.Errorf("topic %q: %w", name, err))}}
		}
	}
	if len(describe.Resources) == 0 {
		return nil
	}
	described, err := describe.RequestWith(ctx, p.client)
	if err != nil {
		return err
	}
	configs := map[string][]kmsg.DescribeConfigsResponseResourceConfig{}
	for _, resource := range described.Resources {
		configs[resource.ResourceName] = resource.Configs
	}
	for name, partitions := range usable {
		topics[name] = describedTopic(name, partitions, configs[name])
	}
	return nil
}

// describedTopic has no configs if the user may not read them.
func describedTopic(name string, partitions []kmsg.MetadataResponseTopicPartition, configs []kmsg.DescribeConfigsResponseResourceConfig) topicInfo {
	info, minInSync := topicInfo{limit: defaultMessageLimit, assumed: true, closed: map[int]error{}, partitions: len(partitions)}, 1
	for _, config := range configs {
		if config.Value == nil {
			continue
		}
		switch value, err := strconv.Atoi(*config.Value); {
		case err != nil:
		case config.Name == "max.message.bytes":
			info.limit, info.assumed = min(value, maxBatchLimit), false
		case config.Name == "min.insync.replicas":
			minInSync = value
		}
	}
	for _, partition := range partitions {
		switch n := int(partition.Partition); {
		case partition.Leader < 0:
			info.closed[n] = publish.OfDestination(fmt.Errorf("partition %d of topic %q has no leader: %w", n, name, kerr.LeaderNotAvailable))
		// Kafka caps the minimum at the number of replicas.
		case len(partition.ISR) < min(minInSync, len(partition.Replicas)):
			info.closed[n] = errTooFewReplicas(name)
		}
	}
	return info
}
