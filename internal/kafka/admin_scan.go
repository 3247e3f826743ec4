package kafka

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/waybill-operator/waybill/internal/topology"
)

// Offsets overstate what a log holds: each transaction adds a marker, and an aborted one leaves
// its records. Judged by offsets alone, an idle group would lag for ever and then seem to lose
// messages, and dead letters would count twice. So where it would change a verdict, a reading
// fetches the stretch in question and counts what a consumer would get. What it cannot fetch,
// for want of rights or within its budget, counts as messages.
const (
	scanPartitionBytes = 256 << 10
	scanBrokerBytes    = 1 << 20
	// exactDeadLetters is how many dead letters of a partition are counted one by one.
	exactDeadLetters = 1000
	// shortLag is a lag that may well be markers alone, and is cheap to look at.
	shortLag = 8
	// scanMemory is how long a scan is kept that no reading has asked for.
	scanMemory = 10 * time.Minute
)

// scanKey names a partition as one group reads it. Dead letters have no group.
type scanKey struct {
	topicID   string
	partition int32
	group     string
}

// scan is what lies between the offsets from and next, which never changes.
type scan struct {
	from, next int64
	// first is the offset of its first message, or next while there is none.
	first    int64
	messages int64
	used     time.Time
}

type scanCache struct {
	mu    sync.Mutex
	scans map[scanKey]scan
	swept time.Time
}

func (c *scanCache) get(want stretch) scan {
	c.mu.Lock()
	defer c.mu.Unlock()
	s, ok := c.scans[want.key()]
	if !ok || s.from != want.from {
		return scan{from: want.from, first: want.from, next: want.from}
	}
	s.used = time.Now()
	c.scans[want.key()] = s
	return s
}

func (c *scanCache) put(key scanKey, s scan) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s.used = time.Now()
	if s.used.Sub(c.swept) > scanMemory {
		kept := map[scanKey]scan{}
		for key, old := range c.scans {
			if s.used.Sub(old.used) < scanMemory {
				kept[key] = old
			}
		}
		c.scans, c.swept = kept, s.used
	}
	c.scans[key] = s
}

// stretch is a scan that a reading wants, until it has found enough messages.
type stretch struct {
	topic     *topology.TopicState
	partition int
	group     string
	from      int64
	enough    int64
}

func (s stretch) key() scanKey { return scanKey{s.topic.ID, int32(s.partition), s.group} }

// scanLogs counts dead letters, and moves each position that matters up to its next real message.
func (r *reading) scanLogs(ctx context.Context, routes []topology.KafkaRoute) {
	var urgent, short []stretch
	for _, route := range routes {
		group := r.Groups[route.Group]
		if group == nil {
			continue
		}
		for _, name := range append([]string{route.Topic}, route.Retired...) {
			t := r.Topics[name]
			for i, p := range t.Partitions {
				switch unread := (stretch{t, i, route.Group, group.Position(name, i), 1}); {
				case unread.from == topology.NoOffset || unread.from >= p.End:
				case unread.from < p.Fresh || name != route.Topic:
					urgent = append(urgent, unread)
				case p.End-unread.from <= shortLag:
					short = append(short, unread)
				}
			}
		}
		if dlq := r.Topics[route.DeadLetter]; dlq != nil {
			for i, p := range dlq.Partitions {
				urgent = append(urgent, stretch{dlq, i, "", p.Start, exactDeadLetters})
			}
		}
	}
	r.advanceScans(ctx, append(urgent, short...))

	for _, route := range routes {
		if dlq := r.Topics[route.DeadLetter]; dlq != nil {
			dlq.Held = 0
			for i, p := range dlq.Partitions {
				s := r.scans.get(stretch{topic: dlq, partition: i, from: p.Start})
				dlq.Held += s.messages + max(0, p.End-s.next)
			}
		}
	}
	for groupName, group := range r.Groups {
		for name, positions := range group.Positions {
			t := r.Topics[name]
			for i, position := range positions {
				// Another reading may have scanned past the end that this one saw.
				if end := t.Partitions[i].End; position != topology.NoOffset && position < end {
					positions[i] = min(end, r.scans.get(stretch{topic: t, partition: i, group: groupName, from: position}).first)
				}
			}
		}
	}
}

// advanceScans takes each unfinished scan one fetch further, with one request to each leader.
func (r *reading) advanceScans(ctx context.Context, wanted []stretch) {
	type fetched struct {
		key scanKey
		scan
	}
	asked, names := map[partitionKey]fetched{}, map[[16]byte]string{}
	requests := map[int32]kmsg.Request{}
	for _, want := range wanted {
		p, s := want.topic.Partitions[want.partition], r.scans.get(want)
		at := partitionKey{want.topic.Name, int32(want.partition)}
		_, taken := asked[at]
		if taken || !want.topic.Exists() || p.Err != nil || s.messages >= want.enough || s.next < p.Start || s.next >= p.End {
			continue
		}
		asked[at] = fetched{want.key(), s}
		id := parseTopicID(want.topic.ID)
		names[id] = at.topic
		if requests[p.Leader] == nil {
			req := kmsg.NewPtrFetchRequest()
			req.MaxBytes, req.IsolationLevel = scanBrokerBytes, 1 // read committed
			requests[p.Leader] = req
		}
		partition := kmsg.NewFetchRequestTopicPartition()
		partition.Partition, partition.FetchOffset, partition.PartitionMaxBytes = at.partition, s.next, scanPartitionBytes
		req := requests[p.Leader].(*kmsg.FetchRequest)
		req.Topics = append(req.Topics, kmsg.FetchRequestTopic{
			Topic: at.topic, TopicID: id, Partitions: []kmsg.FetchRequestTopicPartition{partition},
		})
	}

	for _, resp := range r.askEach(ctx, requests) {
		for _, t := range resp.(*kmsg.FetchResponse).Topics {
			if t.Topic == "" {
				t.Topic = names[t.TopicID]
			}
			for i := range t.Partitions {
				if f, ok := asked[partitionKey{t.Topic, t.Partitions[i].Partition}]; ok {
					r.scans.put(f.key, f.extend(&t.Partitions[i]))
				}
			}
		}
	}
}

// extend takes in the batches of a fetch. It reads their headers alone: the manager has no
// business with payloads, and a small batch can decompress to more memory than it has.
func (s scan) extend(answer *kmsg.FetchResponseTopicPartition) scan {
	const (
		lengthPrefix  = 12 // the first offset and the length, which the length leaves out
		transactional = 0x10
		marker        = 0x20
	)
	if answer.ErrorCode != 0 {
		return s
	}
	aborts := answer.AbortedTransactions
	slices.SortFunc(aborts, func(x, y kmsg.FetchResponseTopicPartitionAbortedTransaction) int {
		return cmp.Compare(x.FirstOffset, y.FirstOffset)
	})
	aborting := map[int64]bool{}
	var batch kmsg.RecordBatch
	// The last batch of a fetch may be cut short.
	for rest := answer.RecordBatches; batch.ReadFrom(rest) == nil && batch.Magic == 2; rest = rest[lengthPrefix+int(batch.Length):] {
		begin, end := max(s.next, batch.FirstOffset), batch.FirstOffset+int64(batch.LastOffsetDelta)+1
		for ; len(aborts) > 0 && aborts[0].FirstOffset < end; aborts = aborts[1:] {
			aborting[aborts[0].ProducerID] = true
		}
		var messages int64
		if batch.Attributes&marker != 0 {
			delete(aborting, batch.ProducerID)
		} else if batch.Attributes&transactional == 0 || !aborting[batch.ProducerID] {
			messages = min(int64(batch.NumRecords), end-begin)
		}
		if end <= begin {
			continue
		}
		if s.messages == 0 {
			if s.first = end; messages > 0 {
				s.first = begin
			}
		}
		s.next, s.messages = end, s.messages+max(0, messages)
	}
	return s
}
