// Package conformance proves the consumer's guarantees from outside. Each case
// runs on a real Kafka and a real RabbitMQ, with real process kills.
package conformance
