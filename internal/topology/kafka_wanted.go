package topology

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/waybill-operator/waybill/pkg/delivery"
)

const (
	// derivedPartitions is the most that a retry, dead-letter or replay topic gets. They carry a
	// small part of the traffic, and a policy has up to twenty-one of them.
	derivedPartitions = 3
	// defaultMaxMessageBytes is Kafka's own default, assumed of a source that does not exist yet.
	defaultMaxMessageBytes = 1_048_588
)

// SourceFloors is what this policy alone asks of its source topic: what it declares, and the
// defaults if it made the topic. Settings only rise, so the topic ends with the highest of what
// its policies ask, and none of them waits for what another declares.
func (p *Policy) SourceFloors(t *TopicState) TopicSettings {
	floors := p.SourceTopic
	if p.Made(t) {
		floors.Durability = floors.ForNew()
		floors.Retention = cmp.Or(floors.Retention, Forever)
	}
	return floors
}

// DerivedFloors is what the policy asks of one of its retry, dead-letter or replay topics.
func (p *Policy) DerivedFloors(t *TopicState) TopicSettings {
	floors := TopicSettings{Durability: p.Durability, Retention: Forever}
	if t.Missing || p.Made(t) {
		floors.Durability = floors.ForNew()
	}
	if t.Name == p.Kafka.DeadLetterTopic {
		floors.Retention = p.DeadLetterRetention
	}
	return floors
}

// Stake is all that matters of a policy to the others on its topic.
type Stake struct {
	connection string
	owns       bool
	declared   TopicSettings
	noted      TopicNote
}

// Stake is equal for two policies that are the same peer to every other.
func (p *Policy) Stake() Stake {
	return Stake{p.Connection, p.OwnsSource, p.SourceTopic, p.NotedTopic(p.Kafka.Topic)}
}

// coOwners are the other policies that may write to the source topic with this one's connection.
// Those of another connection make their own changes, if their own rights allow it.
func (p *Policy) coOwners() []*Policy {
	return slices.DeleteFunc(slices.Clone(p.Peers), func(peer *Policy) bool {
		return peer.Owner == p.Owner || !peer.OwnsSource || peer.Connection != p.Connection
	})
}

// highestFloors merges what the owners on this connection ask of a source topic that exists.
func (p *Policy) highestFloors(t *TopicState) TopicSettings {
	merged := p.SourceFloors(t)
	for _, peer := range p.coOwners() {
		merged = merged.Merge(peer.SourceFloors(t))
	}
	return merged
}

// mayShorten reports whether no other owner, through whichever connection, asks for a longer retention.
func (p *Policy) mayShorten(t *TopicState, to time.Duration) bool {
	return to != 0 && !slices.ContainsFunc(p.Peers, func(peer *Policy) bool {
		return peer.Owner != p.Owner && peer.OwnsSource && peer.SourceFloors(t).Retention > to
	})
}

// newSource merges what those owners ask of a source topic that is to be made. A declared retention
// goes before the default of an owner that declares none. An owner for which the cluster is too
// small is left out, so that it holds up no other.
func (p *Policy) newSource(brokers int) TopicSettings {
	merged := p.SourceTopic
	merged.Durability = merged.ForNew()
	for _, peer := range p.coOwners() {
		asked := peer.SourceTopic
		if asked.Durability = asked.ForNew(); asked.Replicas > brokers {
			asked.Durability = Durability{}
		}
		merged = merged.Merge(asked)
	}
	merged.Retention = cmp.Or(merged.Retention, Forever)
	return merged
}

// RoomFor is the size limit that a derived topic needs. Kafka limits a batch after compression,
// and a failed record is written again by itself, with more headers and perhaps another codec.
func RoomFor(source *TopicState) int {
	const mostGrowth = 32 << 20
	limit := int64(defaultMaxMessageBytes)
	if source.Exists() {
		limit = int64(source.Config.MaxMessageBytes)
	}
	return int(min(limit+min(3*limit, mostGrowth)+delivery.LetterHeadroom, math.MaxInt32))
}

// safeConfig is what every topic that Waybill makes is given, whatever the broker's defaults are.
func safeConfig(floors TopicSettings) map[string]string {
	config := TopicConfig{MinInSync: floors.MinInSyncReplicas, CleanupPolicy: "delete", Retention: floors.Retention, RetentionBytes: -1}
	values := map[string]string{}
	for _, key := range LossSettings {
		values[key] = config.value(key)
	}
	return values
}
