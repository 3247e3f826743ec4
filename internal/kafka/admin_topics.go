package kafka

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/waybill-operator/waybill/internal/topology"
)

const (
	// recordsPerRequest keeps a request under the 10,000 metadata records that Kafka's controller
	// allows one operation. Each topic, partition and setting is a record.
	recordsPerRequest = 8000
	// assumedPartitions stands in for the broker's default when sizing a request.
	assumedPartitions = 32
)

// inBatches hands the writes to send in runs that fit one request.
func inBatches(writes []*write, records func(*write) int, send func([]*write)) {
	from, size := 0, 0
	for i, w := range writes {
		if size += records(w); size > recordsPerRequest && i > from {
			send(writes[from:i])
			from, size = i, records(w)
		}
	}
	send(writes[from:])
}

// onePerTopic leaves one write for each topic, as Kafka demands of a request. Policies that share
// a topic can ask for different things when they were planned from different readings.
func onePerTopic(writes []*write) []*write {
	var kept []*write
	seen := map[string]bool{}
	for _, w := range writes {
		if w.needless = seen[w.topic()]; !w.needless {
			kept, seen[w.topic()] = append(kept, w), true
		}
	}
	return kept
}

func (a *Admin) createTopics(ctx context.Context, writes []*write) {
	records := func(w *write) int {
		op := w.op.(topology.CreateTopic)
		return 1 + len(op.Config) + cmp.Or(op.Partitions, assumedPartitions)
	}
	inBatches(onePerTopic(writes), records, func(batch []*write) {
		req := kmsg.NewPtrCreateTopicsRequest()
		for _, w := range batch {
			op := w.op.(topology.CreateTopic)
			t := kmsg.CreateTopicsRequestTopic{
				Topic: w.topic(), NumPartitions: int32(cmp.Or(op.Partitions, -1)), ReplicationFactor: int16(op.Replicas),
			}
			for key, value := range op.Config {
				t.Configs = append(t.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: key, Value: &value})
			}
			req.Topics = append(req.Topics, t)
		}
		resp, err := req.RequestWith(ctx, a.writer())
		if err != nil {
			failAll(batch, err)
			return
		}
		results, ids := outcomes{}, map[string][16]byte{}
		for _, t := range resp.Topics {
			results.note(t.Topic, t.ErrorCode, t.ErrorMessage)
			ids[t.Topic] = t.TopicID
		}
		results.assign(batch)

		a.mu.Lock()
		defer a.mu.Unlock()
		for _, w := range batch {
			switch {
			case errors.Is(w.err, kerr.TopicAlreadyExists):
				w.err, w.needless = nil, true
			case w.err == nil:
				w.createdID, a.unseen[w.topic()] = formatTopicID(ids[w.topic()]), time.Now()
			}
		}
	})
}

func (a *Admin) setTopicConfigs(ctx context.Context, writes []*write) {
	inBatches(writes, func(*write) int { return 1 }, func(batch []*write) {
		configs := map[string]settings{}
		for _, w := range batch {
			op := w.op.(topology.SetTopicConfig)
			if configs[w.topic()] == nil {
				configs[w.topic()] = settings{}
			}
			if w.needless = configs[w.topic()][op.Key] != nil; !w.needless {
				configs[w.topic()][op.Key] = &op.Value
			}
		}
		results, err := a.alterConfigs(ctx, kmsg.ConfigResourceTypeTopic, configs)
		if err != nil {
			failAll(batch, err)
			return
		}
		results.assign(batch)
	})
}

// settings are values to set, and nil for each to remove.
type settings map[string]*string

func (a *Admin) alterConfigs(ctx context.Context, kind kmsg.ConfigResourceType, configs map[string]settings) (outcomes, error) {
	req := kmsg.NewPtrIncrementalAlterConfigsRequest()
	for name, values := range configs {
		resource := kmsg.IncrementalAlterConfigsRequestResource{ResourceType: kind, ResourceName: name}
		for key, value := range values {
			config := kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: key, Value: value}
			if value == nil {
				config.Op = kmsg.IncrementalAlterConfigOpDelete
			}
			resource.Configs = append(resource.Configs, config)
		}
		req.Resources = append(req.Resources, resource)
	}
	resp, err := req.RequestWith(ctx, a.writer())
	if err != nil {
		return nil, err
	}
	results := outcomes{}
	for _, resource := range resp.Resources {
		results.note(resource.ResourceName, resource.ErrorCode, resource.ErrorMessage)
	}
	return results, nil
}

func (a *Admin) setPartitions(ctx context.Context, writes []*write) {
	count := func(w *write) int { return w.op.(topology.SetPartitions).Count }
	inBatches(onePerTopic(writes), count, func(batch []*write) {
		req := kmsg.NewPtrCreatePartitionsRequest()
		for _, w := range batch {
			req.Topics = append(req.Topics, kmsg.CreatePartitionsRequestTopic{Topic: w.topic(), Count: int32(count(w))})
		}
		resp, err := req.RequestWith(ctx, a.writer())
		if err != nil {
			failAll(batch, err)
			return
		}
		results := outcomes{}
		for _, t := range resp.Topics {
			results.note(t.Topic, t.ErrorCode, t.ErrorMessage)
		}
		results.assign(batch)
	})
}

func (a *Admin) trimTopics(ctx context.Context, writes []*write) {
	writes = onePerTopic(writes)
	req := kmsg.NewPtrDeleteRecordsRequest()
	for _, w := range writes {
		t := kmsg.DeleteRecordsRequestTopic{Topic: w.topic()}
		for partition, offset := range w.op.(topology.TrimTopic).Before {
			t.Partitions = append(t.Partitions, kmsg.DeleteRecordsRequestTopicPartition{Partition: partition, Offset: offset})
		}
		req.Topics = append(req.Topics, t)
	}
	resp, err := req.RequestWith(ctx, a.writer())
	if err != nil {
		failAll(writes, err)
		return
	}
	results := outcomes{}
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			results.note(t.Topic, p.ErrorCode, nil)
		}
	}
	results.assign(writes)
}

func (a *Admin) deleteTopics(ctx context.Context, writes []*write) {
	inBatches(onePerTopic(writes), func(*write) int { return 1 }, func(batch []*write) {
		req := kmsg.NewPtrDeleteTopicsRequest()
		names := map[[16]byte]string{}
		for _, w := range batch {
			id := parseTopicID(w.op.(topology.DeleteTopic).ID)
			req.Topics, names[id] = append(req.Topics, kmsg.DeleteTopicsRequestTopic{TopicID: id}), w.topic()
		}
		resp, err := req.RequestWith(ctx, a.writer())
		if err != nil {
			failAll(batch, err)
			return
		}
		results := outcomes{}
		for _, t := range resp.Topics {
			results.note(names[t.TopicID], t.ErrorCode, t.ErrorMessage)
		}
		for _, w := range batch {
			if w.err = results.of(w.topic()); errors.Is(w.err, kerr.UnknownTopicID) {
				w.err, w.needless = nil, true
			}
		}
	})
}
