package delivery

import (
	"errors"
	"fmt"
	"slices"
	"time"
)

// Guarantee is what a workload may assume about each message.
type Guarantee string

// The guarantees. ExactlyOnce holds only within a [BoundaryType].
const (
	AtMostOnce  Guarantee = "AtMostOnce"
	AtLeastOnce Guarantee = "AtLeastOnce"
	ExactlyOnce Guarantee = "ExactlyOnce"
)

// BoundaryType names the mechanism within which an effect happens once.
type BoundaryType string

// The boundaries. The empty value means that none is declared.
const (
	PostgresTransaction BoundaryType = "PostgresTransaction"
	KafkaTransaction    BoundaryType = "KafkaTransaction"
	IdempotencyKey      BoundaryType = "IdempotencyKey"
)

// Strategy is how a consumer knows a repeat.
type Strategy string

// The strategies of deduplication.
const (
	ProcessedMessages Strategy = "ProcessedMessages"
	BusinessKey       Strategy = "BusinessKey"
	VersionCheck      Strategy = "VersionCheck"
	TTLCache          Strategy = "TTLCache"
	Idempotent        Strategy = "Idempotent"
)

// Ordering says which messages must be handled one after another.
type Ordering string

// The orderings.
const (
	Unordered Ordering = "None"
	PerKey    Ordering = "PerKey"
)

// StartFrom is where a Kafka group with no offsets begins.
type StartFrom string

// The starting points.
const (
	Earliest StartFrom = "Earliest"
	Latest   StartFrom = "Latest"
)

// Prefixes of the Kafka client id, and of the AMQP connection name and consumer
// tag. By them the audit knows a consumer that enforces retries and order.
const (
	LibraryClientID    = "waybill-consumer"
	DispatcherClientID = "waybill-dispatcher"
)

// Settings is a DeliveryPolicy as its consumer needs it, with every default
// applied and every name derived. Exactly one of Kafka and RabbitMQ is set.
type Settings struct {
	// Policy is the resource's "namespace/name", for logs and metrics.
	Policy        string
	Guarantee     Guarantee
	Boundary      BoundaryType
	Deduplication Deduplication
	Ordering      Ordering
	// Timeout is the lease of one attempt.
	Timeout time.Duration
	// Concurrency bounds the messages being handled at once.
	Concurrency int
	Retry       Retry

	Kafka    *KafkaSettings
	RabbitMQ *RabbitMQSettings
}

// Deduplication says how repeats are known, and for how long.
type Deduplication struct {
	Strategy  Strategy
	Retention time.Duration
	// KeyHeader names a header that holds a stable operation id. Empty means the message id.
	KeyHeader string
}

// KafkaSettings names a subscription's topics. The derived names are empty
// without a group, and under AtMostOnce.
type KafkaSettings struct {
	BootstrapServers []string
	Topic            string
	Group            string
	StartFrom        StartFrom
	// RetryTopics has the topic for each of [Retry.Delays]. Equal delays share one.
	RetryTopics []string
	// RetiredRetryTopics belonged to an earlier retry setting. They are read
	// until they are drained, and never written.
	RetiredRetryTopics []string
	DeadLetterTopic    string
	ReplayTopic        string
}

// RabbitMQSettings names a subscription's queues. The derived names are empty
// under AtMostOnce.
type RabbitMQSettings struct {
	// URL holds no credentials.
	URL             string
	VHost           string
	Exchange        string
	Queue           string
	DeadLetterQueue string
	ReplayExchange  string
}

// DefaultSettings is what a policy means when it declares nothing but its broker.
func DefaultSettings() Settings {
	return Settings{
		Guarantee:     AtLeastOnce,
		Deduplication: Deduplication{Strategy: ProcessedMessages, Retention: 30 * Day},
		Ordering:      Unordered,
		Timeout:       30 * time.Second,
		Concurrency:   32,
		Retry: Retry{
			MaxAttempts: 5,
			Backoff:     Backoff{Initial: 5 * time.Second, Multiplier: 5, Max: 10 * time.Minute},
		},
	}
}

// Validate names everything in s that a consumer could not honour.
func (s Settings) Validate() error {
	problems := []error{
		oneOf("guarantee", s.Guarantee, AtMostOnce, AtLeastOnce, ExactlyOnce),
		oneOf("ordering", s.Ordering, Unordered, PerKey),
		oneOf("deduplication strategy", s.Deduplication.Strategy, ProcessedMessages, BusinessKey, VersionCheck, TTLCache, Idempotent),
	}
	if s.Boundary != "" || s.Guarantee == ExactlyOnce {
		problems = append(problems, oneOf("boundary", s.Boundary, PostgresTransaction, KafkaTransaction, IdempotencyKey))
	}
	if s.Kafka != nil && s.Kafka.StartFrom != "" {
		problems = append(problems, oneOf("start from", s.Kafka.StartFrom, Earliest, Latest))
	}
	backoff := s.Retry.Backoff
	for _, rule := range []struct {
		broken bool
		remedy string
	}{
		{(s.Kafka == nil) == (s.RabbitMQ == nil), "set exactly one of the Kafka and the RabbitMQ settings"},
		{s.Kafka != nil && s.Kafka.Topic == "", "name the Kafka topic"},
		{s.RabbitMQ != nil && s.RabbitMQ.Queue == "", "name the RabbitMQ queue"},
		{s.Timeout <= 0, "set the timeout above zero"},
		{s.Concurrency < 1, "set concurrency to 1 or more"},
		{s.Deduplication.Retention <= 0, "set the deduplication retention above zero"},
		{s.Retry.MaxAttempts < 1 || s.Retry.MaxAttempts > MaxAttemptsLimit, fmt.Sprintf("set max attempts between 1 and %d", MaxAttemptsLimit)},
		{s.Retry.MaxAttempts > 1 && (min(backoff.Initial, backoff.Max) < time.Millisecond || backoff.Multiplier < 1),
			"give the backoff an initial and a max delay of 1ms or more, and a multiplier of 1 or more"},
		{s.Guarantee == ExactlyOnce && s.Deduplication.Strategy == TTLCache, "a TTLCache cannot give ExactlyOnce: use ProcessedMessages, or declare AtLeastOnce"},
		{s.Boundary == KafkaTransaction && s.Kafka == nil, "KafkaTransaction needs Kafka: use PostgresTransaction or IdempotencyKey"},
		{s.Deduplication.Strategy == VersionCheck && s.Ordering != PerKey, "VersionCheck drops what arrives out of order: set ordering to PerKey"},
	} {
		if rule.broken {
			problems = append(problems, errors.New(rule.remedy))
		}
	}
	return errors.Join(problems...)
}

func oneOf[T ~string](what string, value T, allowed ...T) error {
	if slices.Contains(allowed, value) {
		return nil
	}
	return fmt.Errorf("%s is %q: use one of %v", what, value, allowed)
}
