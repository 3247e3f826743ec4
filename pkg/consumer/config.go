package consumer

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/waybill-operator/waybill/internal/kafka"
	"github.com/waybill-operator/waybill/internal/rabbitmq"
	"github.com/waybill-operator/waybill/internal/topology"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

// Config sets up a consumer. Only Settings is required.
type Config struct {
	// Settings is the policy, from [delivery.SettingsFromEnv],
	// [delivery.SettingsFromDir] or [delivery.DefaultSettings]. If it names no
	// dead-letter topic or queue, the derived names are used.
	Settings delivery.Settings
	// Connection adds the login and TLS. An address that it leaves out is taken from Settings.
	Connection delivery.Connection

	// Logger defaults to [slog.Default]. No payload is ever logged.
	Logger *slog.Logger
	// Registerer receives the metrics. Nil publishes none. Several consumers can share one.
	Registerer prometheus.Registerer
	// ClientID is how the broker lists the consumer. It defaults to
	// [delivery.LibraryClientID], by which prefix the audit knows the library.
	ClientID string

	// MaxInFlight bounds the messages taken from the broker and not yet settled,
	// those that wait included. The default is four for each that can be in a
	// handler, at least 1024 on Kafka, and at least 4096 under PerKey, where
	// retries wait in memory. A Kafka transaction has 400 at most.
	MaxInFlight int
	// MaxInFlightBytes bounds their size. One message is always let in. The default is 16 MiB.
	MaxInFlightBytes int
	// BatchSize bounds one call of a batch handler. The default is 256. A batch
	// is whatever is ready, so nothing waits for one to fill.
	BatchSize int
	// Batches is how many calls of a batch handler run at once. The default is
	// 4, or the policy's concurrency if that is lower.
	Batches int

	// DrainTimeout is how long a shutdown waits for running handlers before it
	// cancels them. The default of 20s suits a pod's usual grace period.
	DrainTimeout time.Duration
	// ProbeInterval is the longest gap between probes while intake is paused. The default is 1s.
	ProbeInterval time.Duration
	// SessionTimeout is how long Kafka waits for a silent member before it gives
	// its partitions to another. The default is 15s.
	SessionTimeout time.Duration
	// ConsumerTimeout is how long RabbitMQ lets a delivery go unsettled, which
	// bounds a lease. It changes nothing on the broker. The default is that of
	// the queues Waybill creates: 30m, or 24h under PerKey.
	ConsumerTimeout time.Duration
}

type handlerKind uint8

const (
	perMessage handlerKind = iota
	batched
	transactional
)

const (
	defaultInFlightBytes  = 16 << 20
	defaultOrderedWindow  = 4096
	defaultKafkaWindow    = 1024
	defaultBatchSize      = 256
	defaultBatches        = 4
	defaultDrainTimeout   = 20 * time.Second
	defaultProbeInterval  = time.Second
	defaultSessionTimeout = 15 * time.Second

	// Messages in flight for each in a handler, so that no handler waits for the broker.
	readAhead = 4
)

// resolve checks c and applies its defaults. Afterwards Batches calls of
// BatchSize messages run at once, for either kind of handler.
func (c Config) resolve(kind handlerKind) (Config, error) {
	if err := c.Settings.Validate(); err != nil {
		return c, fmt.Errorf("consumer settings: %w", err)
	}
	if min(c.MaxInFlight, c.MaxInFlightBytes, c.BatchSize, c.Batches) < 0 || min(c.DrainTimeout, c.ProbeInterval, c.SessionTimeout, c.ConsumerTimeout) < 0 {
		return c, errors.New("consumer config: a bound or a duration is negative: leave it at zero for its default")
	}
	if err := c.resolveBroker(); err != nil {
		return c, fmt.Errorf("consumer config: %w", err)
	}
	if err := c.suits(kind); err != nil {
		return c, fmt.Errorf("consumer config: %w", err)
	}
	c.ConsumerTimeout = cmp.Or(c.ConsumerTimeout, rabbitmq.ConsumerTimeout(c.Settings.Ordering))
	if kind == batched {
		c.BatchSize = cmp.Or(c.BatchSize, defaultBatchSize)
		c.Batches = cmp.Or(c.Batches, min(defaultBatches, c.Settings.Concurrency))
	} else {
		c.BatchSize, c.Batches = 1, c.Settings.Concurrency
	}
	window := readAhead * c.BatchSize * c.Batches
	switch {
	case c.Settings.RabbitMQ != nil && c.Settings.Timeout > c.ConsumerTimeout/readAhead:
		// The broker's clock runs while a message waits its turn, so with leases this long none may wait.
		window /= readAhead
	case c.Settings.Ordering == delivery.PerKey || kind == transactional:
		window = max(window, defaultOrderedWindow)
	case c.Settings.Kafka != nil:
		// Reading ahead takes nothing from other members, as a prefetch does.
		window = max(window, defaultKafkaWindow)
	}
	if c.MaxInFlight = cmp.Or(c.MaxInFlight, window); kind == transactional {
		c.MaxInFlight = min(c.MaxInFlight, kafka.MaxTransactionalInFlight)
	}
	c.MaxInFlightBytes = cmp.Or(c.MaxInFlightBytes, defaultInFlightBytes)
	c.DrainTimeout = cmp.Or(c.DrainTimeout, defaultDrainTimeout)
	c.ProbeInterval = cmp.Or(c.ProbeInterval, defaultProbeInterval)
	c.SessionTimeout = cmp.Or(c.SessionTimeout, defaultSessionTimeout)
	c.ClientID = cmp.Or(c.ClientID, delivery.LibraryClientID)
	c.Logger = cmp.Or(c.Logger, slog.Default()).With("policy", c.Settings.Policy, "destination", c.destination())
	return c, nil
}

func (c *Config) resolveBroker() error {
	var deadLetters string
	if settings := c.Settings.Kafka; settings != nil {
		if settings.Group == "" {
			return errors.New("the policy has no consumer group: set kafka.consumerGroup")
		}
		connection := *cmp.Or(c.Connection.Kafka, &delivery.KafkaConnection{})
		if len(connection.BootstrapServers) == 0 {
			connection.BootstrapServers = settings.BootstrapServers
		}
		c.Connection.Kafka, deadLetters = &connection, settings.DeadLetterTopic
	}
	if settings := c.Settings.RabbitMQ; settings != nil {
		connection := *cmp.Or(c.Connection.RabbitMQ, &delivery.RabbitMQConnection{})
		connection.URL = cmp.Or(connection.URL, settings.URL)
		connection.VHost = cmp.Or(connection.VHost, settings.VHost)
		c.Connection.RabbitMQ, deadLetters = &connection, settings.DeadLetterQueue
	}
	if c.Connection.Kafka != nil && c.Connection.RabbitMQ != nil {
		return errors.New("the connection is for one broker and the settings for the other")
	}
	if deadLetters == "" {
		c.Settings = topology.WithDerivedNames(c.Settings)
	}
	return c.Connection.Validate()
}

// suits refuses a handler that would not keep the boundary that the policy declares.
func (c *Config) suits(kind handlerKind) error {
	switch {
	case kind != transactional && c.Settings.Boundary == delivery.KafkaTransaction:
		return errors.New("the policy's boundary is KafkaTransaction: use NewKafkaTransaction")
	case kind == transactional && c.Settings.Kafka == nil:
		return errors.New("a Kafka transaction needs a Kafka policy: use New with package inbox and an outbox")
	case kind == transactional && c.Settings.Guarantee == delivery.AtMostOnce:
		return errors.New("AtMostOnce commits the offset before the handler runs: use New, or declare ExactlyOnce")
	}
	return nil
}

// consumerName is what tells this subscription from others to the same messages.
func (c *Config) consumerName() string {
	if c.Settings.Kafka != nil {
		return c.Settings.Kafka.Group
	}
	return c.Settings.RabbitMQ.Queue
}

func (c *Config) destination() string {
	if c.Settings.Kafka != nil {
		return c.Settings.Kafka.Topic
	}
	return c.Settings.RabbitMQ.Queue
}
