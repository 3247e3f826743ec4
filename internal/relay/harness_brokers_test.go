package relay

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/waybill-operator/waybill/internal/publish"
	"github.com/waybill-operator/waybill/internal/relayspec"
	"github.com/waybill-operator/waybill/pkg/delivery"
	"github.com/waybill-operator/waybill/test/testenv"
)

// testBroker is a broker as a test sees it, past the relay.
type testBroker interface {
	configure(*relayspec.Config)
	// name is what a row calls a destination, whether or not it exists.
	name(short string) string
	// route makes a destination and starts to collect from it. It returns name(short).
	route(short string) string
	// received returns all that has come so far, duplicates included.
	received(topic string) []delivery.Message
	// proxy leads the config's connection through a proxy.
	proxy(*relayspec.Config) *testenv.Proxy
}

type collected struct {
	mu       sync.Mutex
	messages map[string][]delivery.Message
}

func (c *collected) add(topic string, message delivery.Message) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.messages == nil {
		c.messages = map[string][]delivery.Message{}
	}
	c.messages[topic] = append(c.messages[topic], message)
}

func (c *collected) received(topic string) []delivery.Message {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.messages[topic])
}

type kafkaBroker struct {
	collected
	t *testing.T
	*testenv.KafkaSpace
}

func onKafka(t *testing.T) testBroker { return &kafkaBroker{t: t, KafkaSpace: testenv.Kafka(t)} }

func (k *kafkaBroker) configure(c *relayspec.Config) {
	c.Connection.Kafka = &delivery.KafkaConnection{BootstrapServers: k.Brokers}
}

func (k *kafkaBroker) name(short string) string { return k.Name(short) }

func (k *kafkaBroker) route(short string) string { return k.routeWith(short, nil) }

func (k *kafkaBroker) routeWith(short string, configs map[string]string) string {
	topic := k.CreateTopic(k.t, short, 3, configs)
	client := k.Client(k.t, kgo.ConsumeTopics(topic), kgo.FetchMaxWait(200*time.Millisecond))
	var reading sync.WaitGroup
	k.t.Cleanup(reading.Wait)
	reading.Go(func() {
		for k.t.Context().Err() == nil {
			client.PollFetches(k.t.Context()).EachRecord(func(record *kgo.Record) {
				message := delivery.Message{Topic: topic, Key: record.Key, Payload: record.Value, Time: record.Timestamp}
				for _, header := range record.Headers {
					if header.Key == delivery.HeaderID {
						message.ID += string(header.Value)
					} else {
						message.Headers = append(message.Headers, delivery.Header(header))
					}
				}
				k.add(topic, message)
			})
		}
	})
	return topic
}

func (k *kafkaBroker) proxy(c *relayspec.Config) *testenv.Proxy {
	proxy := testenv.KafkaProxy(k.t, k.Brokers)
	c.Connection.Kafka = &delivery.KafkaConnection{BootstrapServers: proxy.Addrs()}
	return proxy
}

const testExchange = "events"

type rabbitBroker struct {
	collected
	t *testing.T
	*testenv.VHost
	channel *amqp.Channel
}

func onRabbitMQ(t *testing.T) testBroker { return onVHost(t, testenv.RabbitMQ(t)) }

func onVHost(t *testing.T, vhost *testenv.VHost) *rabbitBroker {
	return &rabbitBroker{t: t, VHost: vhost, channel: vhost.Channel(t)}
}

func (b *rabbitBroker) configure(c *relayspec.Config) {
	c.Connection.RabbitMQ, c.RabbitMQ.Exchange = &delivery.RabbitMQConnection{URL: b.URL}, testExchange
}

func (b *rabbitBroker) name(short string) string { return short }

func (b *rabbitBroker) route(short string) string {
	b.bind(short, short, nil)
	b.collect(short)
	return short
}

// bind makes a quorum queue that gets a routing key.
func (b *rabbitBroker) bind(queue, routingKey string, arguments amqp.Table) {
	if arguments == nil {
		arguments = amqp.Table{}
	}
	arguments["x-queue-type"] = "quorum"
	require.NoError(b.t, b.channel.ExchangeDeclare(testExchange, "topic", true, false, false, false, nil))
	_, err := b.channel.QueueDeclare(queue, true, false, false, false, arguments)
	require.NoError(b.t, err)
	require.NoError(b.t, b.channel.QueueBind(queue, routingKey, testExchange, false, nil))
}

// collect files what a queue gets under the queue's name.
func (b *rabbitBroker) collect(queue string) {
	deliveries, err := b.channel.Consume(queue, "", true, false, false, false, nil)
	require.NoError(b.t, err)
	go func() {
		for d := range deliveries { // ends with the channel
			message := delivery.Message{ID: d.MessageId, Topic: d.RoutingKey, Payload: d.Body, Time: d.Timestamp}
			for name, value := range d.Headers {
				var bytes []byte
				if text, ok := value.(string); ok {
					bytes = []byte(text)
				}
				if name == delivery.HeaderKey {
					message.Key = bytes
				} else {
					message.Headers = append(message.Headers, delivery.Header{Key: name, Value: bytes})
				}
			}
			b.add(queue, message)
		}
	}()
}

func (b *rabbitBroker) proxy(c *relayspec.Config) *testenv.Proxy {
	proxy, url := testenv.ProxyURL(b.t, b.URL)
	c.Connection.RabbitMQ = &delivery.RabbitMQConnection{URL: url}
	return proxy
}

// memoryBroker takes every message, unless its judge says otherwise.
type memoryBroker struct {
	collected
	judging sync.Mutex
	judge   judgeFunc
	// session is the latest to use the broker.
	session atomic.Pointer[Session]
}

// judgeFunc gives a message its outcome, and says whether the broker stores it.
type judgeFunc func(context.Context, *delivery.Message) (outcome delivery.Outcome, stored bool)

func newMemoryBroker() *memoryBroker { return &memoryBroker{} }

func (m *memoryBroker) setJudge(judge judgeFunc) {
	m.judging.Lock()
	defer m.judging.Unlock()
	m.judge = judge
}

// pause holds the next publish until resume is called, and tells when it has begun.
func (m *memoryBroker) pause() (begun <-chan struct{}, resume func()) {
	reached, gate := make(chan struct{}), make(chan struct{})
	reach := sync.OnceFunc(func() { close(reached) })
	m.setJudge(func(ctx context.Context, _ *delivery.Message) (delivery.Outcome, bool) {
		reach()
		select {
		case <-gate:
			return delivery.Confirmed, true
		case <-ctx.Done():
			return delivery.Unknown, false
		}
	})
	return reached, func() { close(gate) }
}

func (m *memoryBroker) Publish(ctx context.Context, messages []delivery.Message) []delivery.Result {
	m.judging.Lock()
	judge := m.judge
	m.judging.Unlock()
	lane := func(i int) (publish.Lane, bool) { return publish.LaneOf(&messages[i]) }
	return publish.Run(len(messages), lane, func(call *publish.Call, indices []int, _ bool) {
		for _, i := range indices {
			if call.Behind(i) {
				continue
			}
			outcome, stored := delivery.Confirmed, true
			if judge != nil {
				outcome, stored = judge(ctx, &messages[i])
			}
			if stored {
				m.add(messages[i].Topic, cloneMessage(messages[i]))
			}
			switch cause := errors.New("so the test has it"); outcome {
			case delivery.Confirmed:
				call.Confirm(i)
			case delivery.Refused:
				call.Fail(i, outcome, publish.OfDestination(cause))
			default:
				call.Fail(i, outcome, cause)
			}
		}
	})
}

// cloneMessage is needed since the relay reuses the memory of a confirmed message.
func cloneMessage(m delivery.Message) delivery.Message {
	m.Key, m.Payload, m.Headers = slices.Clone(m.Key), slices.Clone(m.Payload), slices.Clone(m.Headers)
	for i := range m.Headers {
		m.Headers[i].Value = slices.Clone(m.Headers[i].Value)
	}
	return m
}

func (*memoryBroker) configure(c *relayspec.Config) {
	c.Connection.Kafka = &delivery.KafkaConnection{BootstrapServers: []string{"127.0.0.1:1"}} // never dialled
}

func (*memoryBroker) Ping(context.Context) error             { return nil }
func (*memoryBroker) Close() error                           { return nil }
func (*memoryBroker) name(short string) string               { return short }
func (*memoryBroker) route(short string) string              { return short }
func (*memoryBroker) proxy(*relayspec.Config) *testenv.Proxy { return nil }
