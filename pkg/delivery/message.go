// Package delivery holds the words that every part of Waybill shares: a
// message, the outcome of publishing it, a policy's resolved settings and the
// way to a broker. It links no broker client and no Kubernetes package.
package delivery

import "time"

// Header names that have a meaning to Waybill.
const (
	// HeaderID carries the message id on Kafka. AMQP has the message-id property.
	HeaderID = "id"
	// HeaderKey carries the ordering key on AMQP. Kafka has the record key.
	HeaderKey = "key"
	// HeaderCausationID names the message whose handling produced this one.
	HeaderCausationID = "causation-id"
	// HeaderTraceParent is the W3C trace context, which passes through untouched.
	HeaderTraceParent = "traceparent"
)

// Header is one named value of a message. A nil Value is a header with no value.
type Header struct {
	Key   string
	Value []byte
}

// Headers keeps order and repeats, as Kafka does.
type Headers []Header

// Lookup returns the last value of the named header.
func (h Headers) Lookup(key string) ([]byte, bool) {
	for i := len(h) - 1; i >= 0; i-- {
		if h[i].Key == key {
			return h[i].Value, true
		}
	}
	return nil, false
}

// Get returns the last value of the named header as text, or "".
func (h Headers) Get(key string) string {
	value, _ := h.Lookup(key)
	return string(value)
}

// Message is what travels, in the same shape on both brokers.
type Message struct {
	// ID is the same on every resend, redelivery and replay.
	ID string
	// Topic is the Kafka topic or the RabbitMQ routing key.
	Topic string
	// Key is the unit of ordering. Nil means unordered; empty is a key like any other.
	Key []byte
	// Payload is the body. Nil is a tombstone on Kafka and an empty body on RabbitMQ.
	Payload []byte
	// Headers leaves out the id and the key, which have fields of their own.
	Headers Headers
	// Time is when the message was created. Zero means when it is published.
	Time time.Time
}
