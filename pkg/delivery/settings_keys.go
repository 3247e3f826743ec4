package delivery

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"
)

const (
	keyFormat      = "WAYBILL_FORMAT"
	keyBroker      = "WAYBILL_BROKER"
	keyRetryDelays = "WAYBILL_RETRY_DELAYS"

	settingsFormat = "1"
	brokerKafka    = "Kafka"
	brokerRabbitMQ = "RabbitMQ"
)

// field ties a key to a part of Settings, so that writing and reading cannot drift apart.
type field struct {
	key string
	get func() string
	set func(string) error
}

func (s *Settings) fields() []field {
	fields := []field{
		textField("WAYBILL_POLICY", &s.Policy),
		textField("WAYBILL_GUARANTEE", &s.Guarantee),
		textField("WAYBILL_BOUNDARY", &s.Boundary),
		textField("WAYBILL_DEDUPLICATION_STRATEGY", &s.Deduplication.Strategy),
		durationField("WAYBILL_DEDUPLICATION_RETENTION", &s.Deduplication.Retention),
		textField("WAYBILL_DEDUPLICATION_KEY_HEADER", &s.Deduplication.KeyHeader),
		textField("WAYBILL_ORDERING", &s.Ordering),
		durationField("WAYBILL_TIMEOUT", &s.Timeout),
		numberField("WAYBILL_CONCURRENCY", &s.Concurrency),
		numberField("WAYBILL_MAX_ATTEMPTS", &s.Retry.MaxAttempts),
		durationField("WAYBILL_BACKOFF_INITIAL", &s.Retry.Backoff.Initial),
		numberField("WAYBILL_BACKOFF_MULTIPLIER", &s.Retry.Backoff.Multiplier),
		durationField("WAYBILL_BACKOFF_MAX", &s.Retry.Backoff.Max),
	}
	if k := s.Kafka; k != nil {
		fields = append(fields,
			listField("WAYBILL_KAFKA_BOOTSTRAP_SERVERS", &k.BootstrapServers),
			textField("WAYBILL_KAFKA_TOPIC", &k.Topic),
			textField("WAYBILL_KAFKA_GROUP", &k.Group),
			textField("WAYBILL_KAFKA_START_FROM", &k.StartFrom),
			listField("WAYBILL_KAFKA_RETRY_TOPICS", &k.RetryTopics),
			listField("WAYBILL_KAFKA_RETIRED_RETRY_TOPICS", &k.RetiredRetryTopics),
			textField("WAYBILL_KAFKA_DLQ_TOPIC", &k.DeadLetterTopic),
			textField("WAYBILL_KAFKA_REPLAY_TOPIC", &k.ReplayTopic),
		)
	}
	if r := s.RabbitMQ; r != nil {
		fields = append(fields,
			textField("WAYBILL_RABBITMQ_URL", &r.URL),
			textField("WAYBILL_RABBITMQ_VHOST", &r.VHost),
			textField("WAYBILL_RABBITMQ_EXCHANGE", &r.Exchange),
			textField("WAYBILL_RABBITMQ_QUEUE", &r.Queue),
			textField("WAYBILL_RABBITMQ_DLQ", &r.DeadLetterQueue),
			textField("WAYBILL_RABBITMQ_REPLAY_EXCHANGE", &r.ReplayExchange),
		)
	}
	return fields
}

// Keys renders s as the flat WAYBILL_* keys of a policy's ConfigMap. What is empty is left out.
func (s Settings) Keys() map[string]string {
	keys := map[string]string{keyFormat: settingsFormat, keyBroker: brokerRabbitMQ}
	if s.Kafka != nil {
		keys[keyBroker] = brokerKafka
	}
	for _, f := range s.fields() {
		if value := f.get(); value != "" {
			keys[f.key] = value
		}
	}
	// For consumers in other languages, whose usual unit is the millisecond.
	keys["WAYBILL_TIMEOUT_MS"] = milliseconds(s.Timeout)
	var delays, delaysMS []string
	for _, delay := range s.Retry.Delays() {
		delays, delaysMS = append(delays, FormatDuration(delay)), append(delaysMS, milliseconds(delay))
	}
	keys[keyRetryDelays], keys[keyRetryDelays+"_MS"] = strings.Join(delays, ","), strings.Join(delaysMS, ",")
	return keys
}

func milliseconds(d time.Duration) string { return strconv.FormatInt(d.Milliseconds(), 10) }

// SettingsFromEnv reads a policy's ConfigMap that was given to the process with envFrom.
func SettingsFromEnv() (Settings, error) { return ParseSettings(os.Getenv) }

// SettingsFromDir reads a policy's ConfigMap that is mounted as a folder.
func SettingsFromDir(dir string) (Settings, error) {
	files, err := readKeys(dir)
	if err != nil {
		return Settings{}, fmt.Errorf("read the policy's ConfigMap: %w", err)
	}
	return ParseSettings(func(key string) string { return string(files[key]) })
}

// ParseSettings is the inverse of [Settings.Keys]. A key with no value keeps its default.
func ParseSettings(lookup func(key string) string) (Settings, error) {
	get := func(key string) string { return Text([]byte(lookup(key))) }
	if format := get(keyFormat); format != "" && format != settingsFormat {
		return Settings{}, fmt.Errorf("%s is %s, and this program reads format %s: build it with a newer Waybill", keyFormat, format, settingsFormat)
	}
	s := DefaultSettings()
	switch broker := get(keyBroker); broker {
	case brokerKafka:
		s.Kafka = &KafkaSettings{StartFrom: Earliest}
	case brokerRabbitMQ:
		s.RabbitMQ = &RabbitMQSettings{}
	default:
		return Settings{}, fmt.Errorf("%s is %q, not %s or %s: give the pod the ConfigMap <policy>-delivery, with envFrom or as a volume",
			keyBroker, broker, brokerKafka, brokerRabbitMQ)
	}
	var problems []error
	for _, f := range s.fields() {
		if value := get(f.key); value != "" {
			if err := f.set(value); err != nil {
				problems = append(problems, fmt.Errorf("%s: %w", f.key, err))
			}
		}
	}
	if len(problems) > 0 {
		return Settings{}, errors.Join(problems...)
	}
	return s, s.Validate()
}

func textField[T ~string](key string, target *T) field {
	return field{key, func() string { return string(*target) }, func(value string) error {
		*target = T(value)
		return nil
	}}
}

func listField(key string, target *[]string) field {
	return field{key, func() string { return strings.Join(*target, ",") }, func(value string) error {
		*target = strings.Fields(strings.ReplaceAll(value, ",", " "))
		return nil
	}}
}

func numberField(key string, target *int) field {
	return field{key, func() string { return strconv.Itoa(*target) }, func(value string) (err error) {
		if *target, err = strconv.Atoi(value); err != nil {
			return fmt.Errorf("%q is no whole number", value)
		}
		return nil
	}}
}

func durationField(key string, target *time.Duration) field {
	return field{key, func() string { return FormatDuration(*target) }, func(value string) (err error) {
		*target, err = ParseDuration(value)
		return err
	}}
}
