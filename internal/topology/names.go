package topology

import (
	"crypto/sha256"
	"encoding/hex"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/waybill-operator/waybill/pkg/delivery"
)

// Derived names locate stored messages, so nothing in this file may change its result.

const (
	maxKafkaName    = 249
	maxRabbitMQName = 255
	hashBytes       = 8
)

var notInKafkaName = regexp.MustCompile(`[^a-zA-Z0-9._-]`)

// RetryTopic holds a group's failed records for the given delay.
func RetryTopic(group, topic string, delay time.Duration) string {
	return kafkaName(group, topic, "retry."+delivery.FormatDuration(delay))
}

// DeadLetterTopic holds the records that a group gave up on.
func DeadLetterTopic(group, topic string) string { return kafkaName(group, topic, "dlq") }

// ReplayTopic brings dead letters back to one group alone.
func ReplayTopic(group, topic string) string { return kafkaName(group, topic, "replay") }

// RetryQueue holds a queue's messages before their nth retry, counted from 1.
func RetryQueue(queue string, n int, delay time.Duration) string {
	return RabbitMQName(queue, "retry."+strconv.Itoa(n)+"."+delivery.FormatDuration(delay))
}

// BackExchange returns messages to the queue for their nth retry. It is the
// exchange of such a delivery, which is therefore attempt n+1.
func BackExchange(queue string, n int) string { return RabbitMQName(queue, "back."+strconv.Itoa(n)) }

// DeadLetterQueue holds the messages that a queue's consumers gave up on.
func DeadLetterQueue(queue string) string { return RabbitMQName(queue, "dlq") }

// ReplayExchange brings dead letters back to one queue alone.
func ReplayExchange(queue string) string { return RabbitMQName(queue, "replay") }

// RabbitMQName is the name of the object that plays the given role for a queue.
func RabbitMQName(queue, role string) string {
	name := queue + "." + role
	if len(name) <= maxRabbitMQName {
		return name
	}
	return endInHash(name, name, maxRabbitMQName)
}

// WithDerivedNames returns s with the names of its retry, dead-letter and replay objects.
func WithDerivedNames(s delivery.Settings) delivery.Settings {
	if s.Guarantee == delivery.AtMostOnce {
		return s
	}
	if s.Kafka != nil && s.Kafka.Group != "" {
		k := *s.Kafka
		k.RetryTopics = nil
		for _, delay := range s.Retry.Delays() {
			k.RetryTopics = append(k.RetryTopics, RetryTopic(k.Group, k.Topic, delay))
		}
		k.DeadLetterTopic, k.ReplayTopic = DeadLetterTopic(k.Group, k.Topic), ReplayTopic(k.Group, k.Topic)
		s.Kafka = &k
	}
	if s.RabbitMQ != nil {
		r := *s.RabbitMQ
		r.DeadLetterQueue, r.ReplayExchange = DeadLetterQueue(r.Queue), ReplayExchange(r.Queue)
		s.RabbitMQ = &r
	}
	return s
}

// kafkaName also hashes when the group has characters that a topic may not.
func kafkaName(group, topic, role string) string {
	name := group + "." + topic + "." + role
	legal := notInKafkaName.ReplaceAllString(name, "-")
	if legal == name && len(name) <= maxKafkaName {
		return name
	}
	return endInHash(legal, name, maxKafkaName)
}

// endInHash cuts readable to fit the limit, and keeps it distinct by a hash of the whole name.
func endInHash(readable, whole string, limit int) string {
	sum := sha256.Sum256([]byte(whole))
	tail := "-" + hex.EncodeToString(sum[:hashBytes])
	return strings.ToValidUTF8(readable[:min(len(readable), limit-len(tail))], "") + tail
}
