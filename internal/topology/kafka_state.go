package topology

import (
	"slices"
	"time"
)

// KafkaState is one live reading of a Kafka cluster. Whatever could not be read carries its error,
// and nothing in it is left over from an earlier reading.
type KafkaState struct {
	// Brokers are the registered brokers, by id.
	Brokers []KafkaBroker
	// Topics and Groups have an entry for each name that was asked for.
	Topics map[string]*TopicState
	Groups map[string]*GroupState
	// Strays are, by dead-letter topic, the retry topics that an Unrecorded route was found to have.
	Strays map[string][]string
}

// KafkaBroker is a member of the cluster.
type KafkaBroker struct {
	ID     int32
	Rack   string
	Online bool
}

// OnlineBrokers returns the brokers that can take a replica now.
func (s *KafkaState) OnlineBrokers() []KafkaBroker {
	return slices.DeleteFunc(slices.Clone(s.Brokers), func(b KafkaBroker) bool { return !b.Online })
}

// TopicState is a topic as the cluster has it.
type TopicState struct {
	Name string
	// Err says why nothing is known of the topic, not even whether it exists.
	Err     error
	Missing bool
	// ID changes when a topic is deleted and made again.
	ID string
	// Partitions is indexed by partition number.
	Partitions []PartitionState
	Config     TopicConfig
	// MovesErr says why replica moves could not be listed, so that Adding and Removing say nothing.
	MovesErr error
	// Held counts the messages in a dead-letter topic, and Oldest is the time of the first.
	Held   int64
	Oldest time.Time
}

// Exists reports whether the topic was read and is there.
func (t *TopicState) Exists() bool { return t.Err == nil && !t.Missing }

// Moving counts the partitions whose replicas are being reassigned.
func (t *TopicState) Moving() int {
	return t.Count(func(p *PartitionState) bool { return len(p.Adding)+len(p.Removing) > 0 })
}

// Count counts the partitions that match.
func (t *TopicState) Count(match func(*PartitionState) bool) int {
	count := 0
	for i := range t.Partitions {
		if match(&t.Partitions[i]) {
			count++
		}
	}
	return count
}

// Replicas is the fewest settled replicas that any partition has.
func (t *TopicState) Replicas() int { return t.fewest((*PartitionState).SettledReplicas) }

// InSync is the fewest in-sync replicas that any partition has.
func (t *TopicState) InSync() int {
	return t.fewest(func(p *PartitionState) int { return len(p.ISR) })
}

func (t *TopicState) fewest(of func(*PartitionState) int) int {
	least := 0
	for i := range t.Partitions {
		if n := of(&t.Partitions[i]); i == 0 || n < least {
			least = n
		}
	}
	return least
}

// OffsetsErr says why the offsets of some partition are not known.
func (t *TopicState) OffsetsErr() error {
	for i := range t.Partitions {
		if err := t.Partitions[i].Err; err != nil {
			return err
		}
	}
	return nil
}

// PartitionState is one partition of a topic.
type PartitionState struct {
	// Leader is -1 when there is none.
	Leader, LeaderEpoch int32
	// During a move, Replicas is the old list and the new one together.
	Replicas, ISR, Adding, Removing []int32
	// Err says why the leader gave no offsets.
	Err error
	// Start and End bound the log. Start is read only for the topics of a group.
	Start, End int64
	// Fresh is the first offset that is not near its expiry. It is read only where a group lags.
	Fresh int64
}

// SettledReplicas counts the replicas that a move is neither adding nor, on balance, removing.
func (p *PartitionState) SettledReplicas() int {
	return len(p.Replicas) - max(len(p.Adding), len(p.Removing))
}

// TopicConfig holds the effective value of each topic setting that bears on delivery.
type TopicConfig struct {
	MinInSync       int
	UncleanElection bool
	// CleanupPolicy is a list of "delete" and "compact".
	CleanupPolicy string
	// Retention is Forever for no limit, and RetentionBytes negative.
	Retention       time.Duration
	RetentionBytes  int64
	MaxMessageBytes int
	// LeaderThrottle and FollowerThrottle are the lists of throttled replicas.
	LeaderThrottle, FollowerThrottle string
}

// NearExpiry is the age from which a message counts as about to expire.
func NearExpiry(retention time.Duration) time.Duration { return retention - retention/4 }

// GroupState is a consumer group as its coordinator has it. One that does not exist is empty.
type GroupState struct {
	// Err says why nothing is known of the group.
	Err         error
	Rebalancing bool
	Members     []GroupMember
	// Positions holds, by topic and partition, the committed offset or NoOffset. It is moved past
	// transaction markers and aborted records where the reading looked for them.
	Positions map[string][]int64
}

// NoOffset is the position of a group that has committed nothing on a partition.
const NoOffset = -1

// GroupMember is a connected consumer.
type GroupMember struct {
	ClientID string
	// Topics is its subscription, and empty when the coordinator does not show it.
	Topics []string
}

// Position is the group's position on a partition, or NoOffset.
func (g *GroupState) Position(topic string, partition int) int64 {
	if positions := g.Positions[topic]; partition < len(positions) {
		return positions[partition]
	}
	return NoOffset
}

// HasOffsets reports whether the group has committed anything on the topic.
func (g *GroupState) HasOffsets(topic string) bool {
	return slices.ContainsFunc(g.Positions[topic], func(offset int64) bool { return offset != NoOffset })
}

// Lag counts the offsets of the topic that the group has yet to read.
func (g *GroupState) Lag(t *TopicState) int64 {
	var lag int64
	for i := range t.Partitions {
		p := &t.Partitions[i]
		lag += max(0, p.End-max(p.Start, g.Position(t.Name, i)))
	}
	return lag
}

// MembersOn returns the members that may be reading the topic.
func (g *GroupState) MembersOn(topic string) []GroupMember {
	return slices.DeleteFunc(slices.Clone(g.Members), func(m GroupMember) bool {
		return len(m.Topics) > 0 && !slices.Contains(m.Topics, topic)
	})
}
