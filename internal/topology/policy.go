// Package topology says what a policy wants of a broker and how that differs from what is there.
// It does no I/O.
package topology

import (
	"slices"
	"time"

	"github.com/waybill-operator/waybill/pkg/delivery"
)

// Forever is the retention without limit. It compares as the longest.
const Forever = delivery.Forever

// Management is how much a policy may write to its broker.
type Management string

// The levels of management.
const (
	Full      Management = "Full"
	RetryOnly Management = "RetryOnly"
	Observe   Management = "Observe"
)

// Policy is a DeliveryPolicy with every default applied. Where it matters whether a value was
// declared, zero stands for omitted.
type Policy struct {
	// Settings has the derived names. Under AtMostOnce it has one attempt.
	delivery.Settings

	// Owner is the resource's "namespace/name". It stays the same when the resource is made again.
	Owner string
	// Connection is the "namespace/name" of the BrokerConnection whose rights the policy uses.
	Connection string
	Management Management
	// OwnsSource is false under RetryOnly and Observe, and for a tenant that may only subscribe to
	// its Kafka topic. Changes marked Source are then not made.
	OwnsSource bool
	// SubscribesOnly marks a tenant that may read from the source topic or exchange, and no more.
	SubscribesOnly bool
	// Dispatched says that the dispatcher is the consumer.
	Dispatched bool

	// Durability is as declared for the policy's own objects, with the floor of a shared connection.
	Durability Durability
	// DeadLetterRetention is Forever unless declared.
	DeadLetterRetention time.Duration

	// SourceTopic is what this policy declares of its Kafka topic.
	SourceTopic TopicSettings
	// Peers are the accepted policies that name this Kafka topic, with their Notes. They may include
	// this one, and need only one of those with an equal Stake.
	Peers []*Policy

	// SourceExchange and RoutingKeys bind the RabbitMQ queue. Both are empty, or neither is.
	SourceExchange string
	RoutingKeys    []string
	// DeclaredByApplication says that the consumer declares the RabbitMQ queue.
	DeclaredByApplication bool

	// Created are the objects of earlier changes marked Record.
	Created []Object
	// Notes are those of the last plan.
	Notes map[string]string
}

// HasCreated reports whether the policy is on record as the maker of the object.
func (p *Policy) HasCreated(o Object) bool { return slices.Contains(p.Created, o) }

// Durability holds floors for the number of copies. Zero means omitted: what exists is then only
// audited.
type Durability struct {
	Replicas, MinInSyncReplicas int
}

// ForNew gives the floors for an object that Waybill creates.
func (d Durability) ForNew() Durability {
	if d.Replicas == 0 {
		d.Replicas = 3
	}
	if d.MinInSyncReplicas == 0 {
		d.MinInSyncReplicas = min(2, d.Replicas)
	}
	return d
}

// TopicSettings are the declared settings of a Kafka topic. Zero means omitted.
type TopicSettings struct {
	Durability
	Partitions int
	Retention  time.Duration
}

// Merge gives the higher of each setting.
func (s TopicSettings) Merge(other TopicSettings) TopicSettings {
	return TopicSettings{
		Durability: Durability{
			Replicas:          max(s.Replicas, other.Replicas),
			MinInSyncReplicas: max(s.MinInSyncReplicas, other.MinInSyncReplicas),
		},
		Partitions: max(s.Partitions, other.Partitions),
		Retention:  max(s.Retention, other.Retention),
	}
}
