package kafka

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/waybill-operator/waybill/internal/topology"
)

// The timestamps by which ListOffsets names the two ends of a log.
const (
	logEnd   = -1
	logStart = -2
)

var errNoLeader = errors.New("it has no leader")

// offsetQuery asks a partition's leader for the first offset at or after a timestamp.
type offsetQuery struct {
	topic     *topology.TopicState
	partition int32
	timestamp int64
}

func (q offsetQuery) state() *topology.PartitionState { return &q.topic.Partitions[q.partition] }

func (q offsetQuery) fail(err error) {
	q.state().Err = explain(err, fmt.Sprintf("read the offsets of partition %d of topic %s", q.partition, q.topic.Name))
}

type partitionKey struct {
	topic     string
	partition int32
}

// offsetQueries holds at most one query for a partition, which is all that Kafka allows a request.
type offsetQueries map[partitionKey]offsetQuery

func (qs offsetQueries) add(t *topology.TopicState, partition int, timestamp int64) {
	if t.Exists() && t.Partitions[partition].Err == nil {
		qs[partitionKey{t.Name, int32(partition)}] = offsetQuery{t, int32(partition), timestamp}
	}
}

func (r *reading) everyPartition(topics []string, timestamp int64) offsetQueries {
	queries := offsetQueries{}
	for _, name := range topics {
		for i := range r.Topics[name].Partitions {
			queries.add(r.Topics[name], i, timestamp)
		}
	}
	return queries
}

func (r *reading) readStarts(ctx context.Context, topics []string) {
	r.listOffsets(ctx, r.everyPartition(topics, logStart), func(q offsetQuery, offset, _ int64) {
		q.state().Start = offset
	})
}

// readEnds also has each leader vouch for the metadata: it refuses a leader epoch that is not its own.
func (r *reading) readEnds(ctx context.Context, topics []string) {
	r.listOffsets(ctx, r.everyPartition(topics, logEnd), func(q offsetQuery, offset, _ int64) {
		q.state().End = offset
	})
}

// readAges finds which unread messages are near their expiry, and the time of the oldest dead letter.
func (r *reading) readAges(ctx context.Context, routes []topology.KafkaRoute, now time.Time) {
	expiring, letters := offsetQueries{}, offsetQueries{}
	for _, route := range routes {
		source, group := r.Topics[route.Topic], r.Groups[route.Group]
		if expiry := source.Config.Expiry(); group != nil && expiry != topology.Forever {
			horizon := max(0, now.Add(-topology.NearExpiry(expiry)).UnixMilli())
			for i, p := range source.Partitions {
				if max(p.Start, group.Position(route.Topic, i)) < p.End {
					expiring.add(source, i, horizon)
				}
			}
		}
		if dlq := r.Topics[route.DeadLetter]; dlq != nil {
			for i, p := range dlq.Partitions {
				if p.Start < p.End {
					letters.add(dlq, i, 0)
				}
			}
		}
	}
	r.listOffsets(ctx, expiring, func(q offsetQuery, offset, _ int64) {
		if p := q.state(); offset < 0 {
			p.Fresh = p.End
		} else {
			p.Fresh = min(offset, p.End)
		}
	})
	r.listOffsets(ctx, letters, func(q offsetQuery, offset, timestamp int64) {
		if at := time.UnixMilli(timestamp); offset >= 0 && (q.topic.Oldest.IsZero() || at.Before(q.topic.Oldest)) {
			q.topic.Oldest = at
		}
	})
}

// listOffsets sends one request to each leader, side by side. It reports each answer, one at a
// time, and puts each failure on its partition.
func (r *reading) listOffsets(ctx context.Context, queries offsetQueries, answer func(q offsetQuery, offset, timestamp int64)) {
	byLeader := map[int32]map[string][]kmsg.ListOffsetsRequestTopicPartition{}
	for key, q := range queries {
		p := q.state()
		if p.Leader < 0 {
			q.fail(errNoLeader)
			delete(queries, key)
			continue
		}
		if byLeader[p.Leader] == nil {
			byLeader[p.Leader] = map[string][]kmsg.ListOffsetsRequestTopicPartition{}
		}
		byLeader[p.Leader][key.topic] = append(byLeader[p.Leader][key.topic], kmsg.ListOffsetsRequestTopicPartition{
			Partition: q.partition, CurrentLeaderEpoch: p.LeaderEpoch, Timestamp: q.timestamp,
		})
	}
	requests := map[int32]kmsg.Request{}
	for leader, topics := range byLeader {
		req := kmsg.NewPtrListOffsetsRequest()
		for topic, partitions := range topics {
			req.Topics = append(req.Topics, kmsg.ListOffsetsRequestTopic{Topic: topic, Partitions: partitions})
		}
		requests[leader] = req
	}

	for _, resp := range r.askEach(ctx, requests) {
		for _, t := range resp.(*kmsg.ListOffsetsResponse).Topics {
			for _, p := range t.Partitions {
				key := partitionKey{t.Topic, p.Partition}
				q, asked := queries[key]
				if !asked {
					continue
				}
				delete(queries, key)
				if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
					q.fail(err)
				} else {
					answer(q, p.Offset, p.Timestamp)
				}
			}
		}
	}
	for _, q := range queries {
		if err := r.silent[q.state().Leader]; err != nil {
			q.fail(err)
		} else {
			q.fail(errNotAnswered)
		}
	}
}

// askEach sends each broker its request and returns the answers. A broker that fails goes in silent.
func (r *reading) askEach(ctx context.Context, requests map[int32]kmsg.Request) map[int32]kmsg.Response {
	for id := range r.silent {
		delete(requests, id)
	}
	responses := map[int32]kmsg.Response{}
	var mu sync.Mutex
	var wg sync.WaitGroup
	for id, req := range requests {
		wg.Go(func() {
			resp, err := r.broker(id).Request(ctx, req)
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				r.silent[id] = fmt.Errorf("its leader, broker %d, does not answer", id)
			} else {
				responses[id] = resp
			}
		})
	}
	wg.Wait()
	return responses
}
