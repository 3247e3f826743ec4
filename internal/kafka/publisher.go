package kafka

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/waybill-operator/waybill/internal/publish"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

// PublisherOptions are the few things about publishing that may vary.
type PublisherOptions struct {
	ClientID string
	// Compression is None (or empty), Snappy, LZ4, Zstd or Gzip.
	Compression string
}

// Publisher is the delivery.Publisher for Kafka: acks=all, idempotent, with
// Java's partitioning of keys, and never creating a topic.
type Publisher struct {
	options []kgo.Opt

	mu      sync.Mutex
	current *producer
	// open holds current and the retired producers that calls still use.
	open   map[*producer]struct{}
	closed bool
}

// NewPublisher checks its settings and dials nothing yet.
func NewPublisher(connection *delivery.KafkaConnection, options PublisherOptions) (*Publisher, error) {
	codec, known := map[string]kgo.CompressionCodec{
		"": kgo.NoCompression(), "None": kgo.NoCompression(), "Snappy": kgo.SnappyCompression(),
		"LZ4": kgo.Lz4Compression(), "Zstd": kgo.ZstdCompression(), "Gzip": kgo.GzipCompression(),
	}[options.Compression]
	if !known {
		return nil, fmt.Errorf("unknown compression %q: use None, Snappy, LZ4, Zstd or Gzip", options.Compression)
	}
	base, err := ClientOptions(connection, options.ClientID)
	if err != nil {
		return nil, err
	}
	return &Publisher{options: append(base, kgo.ProducerBatchCompression(codec)), open: map[*producer]struct{}{}}, nil
}

// Record is the wire form of a message: its id is the first header.
func Record(m *delivery.Message) *kgo.Record {
	record := new(kgo.Record)
	new(recordArena).fill(record, m)
	return record
}

// recordArena lets the records of a batch share two allocations.
type recordArena struct {
	headers []kgo.RecordHeader
	ids     []byte
}

func (a *recordArena) fill(record *kgo.Record, m *delivery.Message) {
	first := len(a.headers)
	if m.ID != "" {
		start := len(a.ids)
		a.ids = append(a.ids, m.ID...)
		a.headers = append(a.headers, kgo.RecordHeader{Key: delivery.HeaderID, Value: a.ids[start:len(a.ids):len(a.ids)]})
	}
	for _, header := range m.Headers {
		a.headers = append(a.headers, kgo.RecordHeader(header))
	}
	record.Topic, record.Key, record.Value, record.Timestamp = m.Topic, m.Key, m.Payload, m.Time
	record.Headers = a.headers[first:len(a.headers):len(a.headers)]
}

// Publish implements delivery.Publisher.
func (p *Publisher) Publish(ctx context.Context, messages []delivery.Message) []delivery.Result {
	lane := func(i int) (publish.Lane, bool) { return publish.LaneOf(&messages[i]) }
	return publish.Run(len(messages), lane, func(call *publish.Call, indices []int, isolating bool) {
		p.send(ctx, call, messages, indices, isolating)
	})
}

func (p *Publisher) send(ctx context.Context, call *publish.Call, messages []delivery.Message, indices []int, isolating bool) {
	producer, topics, err := p.prepare(ctx, messages, indices)
	if err != nil {
		call.FailAll(indices, delivery.Unknown, err)
		return
	}
	defer p.release(producer)

	sendable := make([]int, 0, len(indices))
	for _, i := range indices {
		if call.Behind(i) {
			continue
		}
		if verdict := topics[messages[i].Topic].judge(&messages[i]); verdict.Err != nil {
			call.Fail(i, verdict.Outcome, verdict.Err)
			continue
		}
		sendable = append(sendable, i)
	}

	errs := producer.produce(ctx, messages, sendable, isolating)
	for n, i := range sendable {
		switch err := errs[n]; {
		case err == nil:
			call.Confirm(i)
		case call.Behind(i):
		case blamesBatch(err):
			producer.doubt(messages[i].Topic)
			call.Suspect(i, delivery.Invalid, fmt.Errorf("Kafka rejects the message: %w", err))
		case errors.Is(err, kerr.TopicAuthorizationFailed):
			// The client remembers a refusal for minutes, and a fresh one asks again.
			if time.Since(producer.born) > 5*time.Second {
				p.retire(producer)
			}
			call.Fail(i, delivery.Unroutable, errForbidden(messages[i].Topic))
		case errors.Is(err, kerr.NotEnoughReplicas):
			p.retire(producer)
			call.Fail(i, delivery.Refused, errTooFewReplicas(messages[i].Topic))
		default:
			p.retire(producer)
			call.Fail(i, delivery.Unknown, fmt.Errorf("no confirm from Kafka for topic %q: %w", messages[i].Topic, err))
		}
	}
}

// blamesBatch reports whether err is one record's fault, though it fails all
// that are buffered for the partition.
func blamesBatch(err error) bool {
	code, _ := errors.AsType[*kerr.Error](err)
	switch code {
	case kerr.MessageTooLarge, kerr.RecordListTooLarge, kerr.InvalidRecord, kerr.InvalidTimestamp, kerr.InvalidTopicException:
		return true
	}
	return false
}

// prepare returns a producer, to be released, that knows the messages' topics.
func (p *Publisher) prepare(ctx context.Context, messages []delivery.Message, indices []int) (*producer, map[string]topicInfo, error) {
	for {
		producer, err := p.acquire()
		if err != nil {
			return nil, nil, err
		}
		topics, err := producer.topicsOf(ctx, messages, indices)
		if err == nil {
			return producer, topics, nil
		}
		p.retire(producer)
		p.release(producer)
		if !errors.Is(err, errStaleProducer) {
			return nil, nil, fmt.Errorf("cannot reach Kafka: %w", err)
		}
	}
}

// Ping checks that a broker answers and accepts the login.
func (p *Publisher) Ping(ctx context.Context) error {
	producer, err := p.acquire()
	if err != nil {
		return err
	}
	defer p.release(producer)
	// Unlike the client's own Ping, this does not always ask the same broker first.
	request := kmsg.NewPtrMetadataRequest()
	request.Topics = []kmsg.MetadataRequestTopic{}
	if _, err := request.RequestWith(ctx, producer.client); err != nil {
		p.retire(producer)
		return fmt.Errorf("cannot reach Kafka: %w", err)
	}
	return nil
}

func (p *Publisher) acquire() (*producer, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return nil, publish.ErrClosed
	}
	if p.current == nil {
		fresh, err := newProducer(p.options)
		if err != nil {
			return nil, err
		}
		p.current, p.open[fresh] = fresh, struct{}{}
	}
	p.current.users++
	return p.current, nil
}

// retire keeps new calls off a producer. Closing a client is the only way to be
// rid of its unanswered records and of what it has cached about a topic.
func (p *Publisher) retire(producer *producer) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.current == producer {
		p.current = nil
	}
}

func (p *Publisher) release(producer *producer) {
	p.mu.Lock()
	producer.users--
	_, open := p.open[producer]
	last := open && producer.users == 0 && producer != p.current
	if last {
		delete(p.open, producer)
	}
	p.mu.Unlock()
	if last {
		producer.close()
	}
}

// Close implements delivery.Publisher.
func (p *Publisher) Close() error {
	p.mu.Lock()
	open := p.open
	p.current, p.open, p.closed = nil, nil, true
	p.mu.Unlock()
	for producer := range open {
		producer.close()
	}
	return nil
}
