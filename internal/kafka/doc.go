// Package kafka is all that Waybill says to Kafka: it dials, reads and changes topics and groups
// for the manager, and holds the one confirmed publisher and the one source of messages.
package kafka
