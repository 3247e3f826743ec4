package topology

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// The topic settings that Waybill reads or writes.
const (
	ConfigMinInSync        = "min.insync.replicas"
	ConfigUncleanElection  = "unclean.leader.election.enable"
	ConfigCleanupPolicy    = "cleanup.policy"
	ConfigRetention        = "retention.ms"
	ConfigRetentionBytes   = "retention.bytes"
	ConfigMaxMessageBytes  = "max.message.bytes"
	ConfigTimestampType    = "message.timestamp.type"
	ConfigLeaderThrottle   = "leader.replication.throttled.replicas"
	ConfigFollowerThrottle = "follower.replication.throttled.replicas"
)

// ParseTopicConfig reads a topic's effective settings. It fails on one that is absent, so that a
// broker which hides a setting is never taken to have a safe one.
func ParseTopicConfig(value func(key string) string) (TopicConfig, error) {
	var err error
	unreadable := func(key string) { err = fmt.Errorf("the broker gives no usable value for %s", key) }
	number := func(key string) int64 {
		n, parseErr := strconv.ParseInt(value(key), 10, 64)
		if parseErr != nil {
			unreadable(key)
		}
		return n
	}
	config := TopicConfig{
		MinInSync:        int(number(ConfigMinInSync)),
		CleanupPolicy:    value(ConfigCleanupPolicy),
		Retention:        Forever,
		RetentionBytes:   number(ConfigRetentionBytes),
		MaxMessageBytes:  int(number(ConfigMaxMessageBytes)),
		LeaderThrottle:   value(ConfigLeaderThrottle),
		FollowerThrottle: value(ConfigFollowerThrottle),
	}
	if ms := number(ConfigRetention); ms >= 0 && ms < Forever.Milliseconds() {
		config.Retention = time.Duration(ms) * time.Millisecond
	}
	unclean, parseErr := strconv.ParseBool(value(ConfigUncleanElection))
	if parseErr != nil {
		unreadable(ConfigUncleanElection)
	}
	config.UncleanElection = unclean
	if config.CleanupPolicy == "" {
		unreadable(ConfigCleanupPolicy)
	}
	return config, err
}

// LossSettings are those under which a topic can lose a message that it has confirmed.
var LossSettings = []string{ConfigMinInSync, ConfigUncleanElection, ConfigCleanupPolicy, ConfigRetention, ConfigRetentionBytes}

// Weakest gives c with the less safe of two values for one of the LossSettings.
func (c TopicConfig) Weakest(key string, other TopicConfig) TopicConfig {
	switch key {
	case ConfigMinInSync:
		c.MinInSync = min(c.MinInSync, other.MinInSync)
	case ConfigUncleanElection:
		c.UncleanElection = c.UncleanElection || other.UncleanElection
	case ConfigCleanupPolicy:
		if other.Compacts() && !c.Compacts() || other.Deletes() && !c.Deletes() {
			c.CleanupPolicy += "," + other.CleanupPolicy
		}
	case ConfigRetention:
		c.Retention = min(c.Retention, other.Retention)
	case ConfigRetentionBytes:
		if c.RetentionBytes < 0 || other.RetentionBytes >= 0 && other.RetentionBytes < c.RetentionBytes {
			c.RetentionBytes = other.RetentionBytes
		}
	}
	return c
}

// Compacts reports whether a later message replaces an earlier one of its key.
func (c TopicConfig) Compacts() bool { return strings.Contains(c.CleanupPolicy, "compact") }

// Deletes reports whether the limits of time and size apply at all.
func (c TopicConfig) Deletes() bool { return strings.Contains(c.CleanupPolicy, "delete") }

// Expiry is how long the topic really keeps a message.
func (c TopicConfig) Expiry() time.Duration {
	if !c.Deletes() {
		return Forever
	}
	return c.Retention
}

// value spells a setting that a plan can change, as it is written to the broker.
func (c TopicConfig) value(key string) string {
	switch key {
	case ConfigMinInSync:
		return strconv.Itoa(c.MinInSync)
	case ConfigUncleanElection:
		return strconv.FormatBool(c.UncleanElection)
	case ConfigCleanupPolicy:
		return c.CleanupPolicy
	case ConfigRetention:
		if c.Retention == Forever {
			return "-1"
		}
		return strconv.FormatInt(c.Retention.Milliseconds(), 10)
	case ConfigRetentionBytes:
		return strconv.FormatInt(c.RetentionBytes, 10)
	case ConfigMaxMessageBytes:
		return strconv.Itoa(c.MaxMessageBytes)
	case ConfigLeaderThrottle:
		return c.LeaderThrottle
	}
	panic("no plan changes the topic setting " + key)
}

// KafkaOp is the Op of a Change on Kafka.
type KafkaOp interface {
	// TopicName is the topic that the write is about.
	TopicName() string
	// ShownBy reports whether a reading of that topic's metadata and settings reflects the write.
	ShownBy(*TopicState) bool
}

// OnTopic is the topic of an op.
type OnTopic string

// TopicName implements KafkaOp.
func (t OnTopic) TopicName() string { return string(t) }

// CreateTopic makes a topic. Zero partitions means the broker's default.
type CreateTopic struct {
	OnTopic
	Partitions, Replicas int
	Config               map[string]string
}

// ShownBy implements KafkaOp.
func (CreateTopic) ShownBy(t *TopicState) bool { return t.Exists() }

// SetTopicConfig writes one setting and leaves the others alone.
type SetTopicConfig struct {
	OnTopic
	Key, Value string
}

// ShownBy implements KafkaOp.
func (op SetTopicConfig) ShownBy(t *TopicState) bool { return t.Config.value(op.Key) == op.Value }

// SetPartitions raises the number of partitions to Count.
type SetPartitions struct {
	OnTopic
	Count int
}

// ShownBy implements KafkaOp.
func (op SetPartitions) ShownBy(t *TopicState) bool { return len(t.Partitions) >= op.Count }

// MoveReplicas starts a reassignment, under Throttle unless that is nil.
type MoveReplicas struct {
	OnTopic
	Replicas map[int32][]int32
	Throttle *Throttle
}

// ShownBy implements KafkaOp.
func (op MoveReplicas) ShownBy(t *TopicState) bool {
	for partition, replicas := range op.Replicas {
		if int(partition) < len(t.Partitions) && len(t.Partitions[partition].Replicas) < len(replicas) {
			return false
		}
	}
	return true
}

// ReleaseThrottle removes what a finished MoveReplicas set.
type ReleaseThrottle struct{ OnTopic }

// ShownBy implements KafkaOp.
func (ReleaseThrottle) ShownBy(t *TopicState) bool { return !t.Config.ThrottleMark().Present() }

// StartGroup commits the first offsets of a group that has none on the topic and no members.
type StartGroup struct {
	OnTopic
	Group  string
	Latest bool
}

// ShownBy implements KafkaOp. The coordinator that took the commit also answers for it.
func (StartGroup) ShownBy(*TopicState) bool { return true }

// TrimTopic drops the records before an offset, by partition.
type TrimTopic struct {
	OnTopic
	Before map[int32]int64
}

// ShownBy implements KafkaOp. The leader that trimmed also answers for it.
func (TrimTopic) ShownBy(*TopicState) bool { return true }

// DeleteTopic deletes the topic with this ID, and never a later one of the same name.
type DeleteTopic struct {
	OnTopic
	ID string
}

// ShownBy implements KafkaOp.
func (op DeleteTopic) ShownBy(t *TopicState) bool { return t.Err == nil && t.ID != op.ID }
