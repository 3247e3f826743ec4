// Package subscription gives a test one policy's objects on a real broker, and
// the same ways to publish and to read dead letters on both brokers.
package subscription

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/waybill-operator/waybill/internal/kafka"
	"github.com/waybill-operator/waybill/internal/kafka/kafkatest"
	"github.com/waybill-operator/waybill/internal/rabbitmq"
	"github.com/waybill-operator/waybill/pkg/consumer"
	"github.com/waybill-operator/waybill/pkg/delivery"
	"github.com/waybill-operator/waybill/test/ladder"
	"github.com/waybill-operator/waybill/test/testenv"
)

// Broker names a kind of broker.
type Broker string

// The brokers.
const (
	Kafka    Broker = "kafka"
	RabbitMQ Broker = "rabbitmq"
)

// OnEachBroker runs test for both, as parallel subtests.
func OnEachBroker(t *testing.T, test func(t *testing.T, broker Broker)) {
	t.Helper()
	for _, broker := range []Broker{Kafka, RabbitMQ} {
		t.Run(string(broker), func(t *testing.T) {
			t.Parallel()
			test(t, broker)
		})
	}
}

// Settings are the defaults, with three attempts 50ms apart.
func Settings() delivery.Settings {
	s := delivery.DefaultSettings()
	s.Retry = delivery.Retry{MaxAttempts: 3, Backoff: delivery.Backoff{Initial: 50 * time.Millisecond, Multiplier: 1, Max: time.Second}}
	return s
}

// Subscription is a source with its retry tiers and dead letters.
type Subscription struct {
	// Settings has all its names.
	Settings   delivery.Settings
	Connection delivery.Connection
	// Kafka or VHost is set.
	Kafka *testenv.KafkaSpace
	VHost *testenv.VHost

	topic     string
	publisher delivery.Publisher
	letters   []delivery.Message
	reader    *kgo.Client
	channel   *amqp.Channel
}

// New makes a subscription on a shared broker. A Kafka topic gets one partition.
func New(t testing.TB, broker Broker, settings delivery.Settings) *Subscription {
	t.Helper()
	if broker == Kafka {
		return OnKafka(t, testenv.Kafka(t), settings, 1)
	}
	return OnRabbitMQ(t, testenv.RabbitMQ(t), settings)
}

// OnKafka makes a subscription under the prefix of k.
func OnKafka(t testing.TB, k *testenv.KafkaSpace, settings delivery.Settings, partitions int) *Subscription {
	t.Helper()
	settings.Policy = "test/orders"
	settings.Kafka = &delivery.KafkaSettings{BootstrapServers: k.Brokers, Topic: k.Name("orders"), Group: k.Name("g"), StartFrom: delivery.Earliest}
	s := &Subscription{Kafka: k, Settings: kafkatest.Provision(t, settings, partitions), topic: settings.Kafka.Topic}
	kafkatest.AwaitTopics(t, k, s.Settings.Kafka)
	s.Connection.Kafka = &delivery.KafkaConnection{BootstrapServers: k.Brokers}
	publisher, err := kafka.NewPublisher(s.Connection.Kafka, kafka.PublisherOptions{ClientID: "waybill-test"})
	require.NoError(t, err)
	s.PublishWith(t, publisher)
	return s
}

// OnRabbitMQ makes a subscription in v, for the routing key order.placed of the exchange orders.
func OnRabbitMQ(t testing.TB, v *testenv.VHost, settings delivery.Settings) *Subscription {
	t.Helper()
	settings.Policy = "test/orders"
	settings.RabbitMQ = &delivery.RabbitMQSettings{URL: "amqp://" + v.Addrs[0], VHost: v.Name, Exchange: "orders", Queue: "inventory.orders"}
	s := &Subscription{VHost: v, topic: "order.placed"}
	s.Settings, s.Connection.RabbitMQ = ladder.Declare(t, v, settings, s.topic), ladder.Connection(v)
	s.PublishWith(t, rabbitmq.NewPublisher(s.Connection.RabbitMQ, rabbitmq.PublisherOptions{Name: "waybill-test", Exchange: "orders"}))
	return s
}

// PublishWith has Publish use publisher, which is closed when the test ends.
func (s *Subscription) PublishWith(t testing.TB, publisher delivery.Publisher) {
	s.publisher = publisher
	t.Cleanup(func() { _ = publisher.Close() })
}

// Numbered returns messages whose id, key and payload are prefix-0, prefix-1 and so on.
func Numbered(prefix string, count int) []delivery.Message {
	messages := make([]delivery.Message, count)
	for i := range messages {
		name := fmt.Sprintf("%s-%d", prefix, i)
		messages[i] = delivery.Message{ID: name, Key: []byte(name), Payload: []byte(name)}
	}
	return messages
}

// Publish sends messages to the source and waits for their confirms.
func (s *Subscription) Publish(t testing.TB, messages ...delivery.Message) {
	t.Helper()
	for chunk := range slices.Chunk(slices.Clone(messages), 2000) {
		for i := range chunk {
			chunk[i].Topic = s.topic
		}
		for _, result := range s.publisher.Publish(t.Context(), chunk) {
			require.NoError(t, result.Err)
		}
	}
}

// Config is what a consumer of the subscription needs.
func (s *Subscription) Config() consumer.Config {
	return consumer.Config{Settings: s.Settings, Connection: s.Connection, ProbeInterval: 50 * time.Millisecond}
}

// Run runs c until stop is called or the test ends.
func Run(t testing.TB, c *consumer.Consumer) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan struct{})
	go func() {
		defer close(done)
		assert.NoError(t, c.Run(ctx))
	}()
	stop = func() {
		cancel()
		<-done
	}
	t.Cleanup(stop)
	return stop
}

// Mount writes the settings as the kubelet would mount their ConfigMap, and returns the folder.
func Mount(t testing.TB, settings delivery.Settings) string {
	t.Helper()
	dir := t.TempDir()
	for key, value := range settings.Keys() {
		require.NoError(t, os.WriteFile(filepath.Join(dir, key), []byte(value), 0o600))
	}
	return dir
}

// DispatcherFlags returns the flags that point a dispatcher at the subscription.
func (s *Subscription) DispatcherFlags(t testing.TB) []string {
	t.Helper()
	connection, err := json.Marshal(s.Connection)
	require.NoError(t, err)
	file := filepath.Join(t.TempDir(), "connection.json")
	require.NoError(t, os.WriteFile(file, connection, 0o600))
	return []string{"--settings-dir", Mount(t, s.Settings), "--connection-file", file}
}

// DeadLetters waits until there are at least count, and returns all that there
// are, with their ids and payloads. It takes them off a RabbitMQ queue.
func (s *Subscription) DeadLetters(t testing.TB, count int) []delivery.Message {
	t.Helper()
	testenv.WaitFor(t, fmt.Sprintf("%d dead letters", count), func() bool {
		if s.Kafka != nil {
			s.readKafkaLetters(t)
		} else {
			s.readRabbitMQLetters(t)
		}
		return len(s.letters) >= count
	})
	return s.letters
}

func (s *Subscription) readKafkaLetters(t testing.TB) {
	topic := s.Settings.Kafka.DeadLetterTopic
	ends, err := s.Kafka.Admin.ListEndOffsets(t.Context(), topic)
	require.NoError(t, err)
	require.NoError(t, ends.Error())
	total := 0
	for _, end := range ends[topic] {
		total += int(end.Offset)
	}
	for len(s.letters) < total {
		if s.reader == nil {
			s.reader = s.Kafka.Client(t, kgo.ConsumeTopics(topic))
		}
		fetches := s.reader.PollFetches(t.Context())
		require.NoError(t, fetches.Err())
		for record := range fetches.RecordsAll() {
			letter := delivery.Message{Payload: record.Value}
			for _, h := range record.Headers {
				if h.Key == delivery.HeaderID {
					letter.ID = string(h.Value)
				}
			}
			s.letters = append(s.letters, letter)
		}
	}
}

func (s *Subscription) readRabbitMQLetters(t testing.TB) {
	if s.channel == nil {
		s.channel = s.VHost.Channel(t)
	}
	for {
		letter, found, err := s.channel.Get(s.Settings.RabbitMQ.DeadLetterQueue, true)
		require.NoError(t, err)
		if !found {
			return
		}
		s.letters = append(s.letters, delivery.Message{ID: letter.MessageId, Payload: letter.Body})
	}
}

// IDs returns the ids of messages.
func IDs(messages []delivery.Message) []string {
	ids := make([]string, len(messages))
	for i, message := range messages {
		ids[i] = message.ID
	}
	return ids
}
