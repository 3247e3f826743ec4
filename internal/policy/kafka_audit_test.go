package policy

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/waybill-operator/waybill/internal/topology"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

// kafkaScene is a healthy policy with the library as its consumer, for a case to spoil.
type kafkaScene struct {
	*topology.Policy
	state             *topology.KafkaState
	source, tier, dlq *topology.TopicState
	first             *topology.PartitionState
	group             *topology.GroupState
	now               time.Time
}

func newKafkaScene() *kafkaScene {
	settings := delivery.DefaultSettings()
	settings.Retry.MaxAttempts = 3
	settings.Kafka = &delivery.KafkaSettings{Topic: "orders", Group: "g", StartFrom: delivery.Earliest}
	s := &kafkaScene{
		Policy: &topology.Policy{
			Settings: topology.WithDerivedNames(settings), Management: topology.Full, OwnsSource: true,
			DeadLetterRetention: topology.Forever, Notes: map[string]string{},
		},
		group: &topology.GroupState{Positions: map[string][]int64{"orders": {0, 0}}},
		now:   time.Unix(1_800_000_000, 0),
	}
	s.group.Members = []topology.GroupMember{{ClientID: delivery.LibraryClientID + "/" + delivery.LadderMark(s.Kafka.RetryTopics)}}
	s.state = &topology.KafkaState{
		Brokers: []topology.KafkaBroker{{ID: 1, Rack: "a"}, {ID: 2, Rack: "b"}, {ID: 3, Rack: "c"}},
		Topics:  map[string]*topology.TopicState{},
		Groups:  map[string]*topology.GroupState{"g": s.group},
	}
	for _, name := range topology.KafkaRouteOf(s.Policy).Topics() {
		s.addTopic(name)
	}
	s.source, s.tier, s.dlq = s.state.Topics["orders"], s.state.Topics["g.orders.retry.5s"], s.state.Topics["g.orders.dlq"]
	s.source.Config.Retention, s.source.Config.MaxMessageBytes, s.first = 8*delivery.Day, 1_000_000, &s.source.Partitions[0]
	return s
}

func (s *kafkaScene) addTopic(name string) *topology.TopicState {
	t := &topology.TopicState{Name: name, ID: "id", Partitions: make([]topology.PartitionState, 2), Config: topology.TopicConfig{
		MinInSync: 2, CleanupPolicy: "delete", Retention: topology.Forever, RetentionBytes: -1, MaxMessageBytes: 5_000_000,
	}}
	placeOn(t, 1, 2, 3)
	s.state.Topics[name] = t
	topology.NoteTopic(s.Notes, name, t.ID, name != "orders")
	return t
}

func placeOn(t *topology.TopicState, brokers ...int32) {
	for i := range t.Partitions {
		t.Partitions[i] = topology.PartitionState{Leader: brokers[0], Replicas: brokers, ISR: brokers}
	}
}

func (s *kafkaScene) verdict(hop Hop) Finding {
	findings := AuditKafka(s.Policy, s.state, s.now).Findings
	return Worst(slices.DeleteFunc(findings, func(f Finding) bool { return f.Hop != hop }))
}

func TestKafkaAudit(t *testing.T) {
	t.Parallel()
	silent := errors.New("no answer")
	type scene = *kafkaScene
	for name, c := range map[string]struct {
		spoil func(scene)
		hop   Hop
		want  string
		loss  bool
	}{
		"healthy storage":      {func(scene) {}, Storage, "Verified 2 partitions, 3 of 3 replicas in sync, min ISR 2, kept 8d", false},
		"healthy delivery":     {func(scene) {}, Delivery, "Verified read by the library, and nothing unread has expired", false},
		"healthy retries":      {func(scene) {}, Retry, "Verified 3 attempts: 5s, 25s apart, by the library", false},
		"healthy dead letters": {func(scene) {}, DeadLetter, "Verified topic g.orders.dlq, no expiry, empty", false},

		"min ISR capped at one replica": {func(s scene) { placeOn(s.source, 1) },
			Storage, "Broken topic orders has min.insync.replicas 2 but 1 replica, so Kafka acknowledges a write on 1", false},
		"one replica, as declared": {func(s scene) { placeOn(s.source, 1); s.source.Config.MinInSync, s.SourceTopic.Replicas = 1, 1 },
			Storage, "AtRisk topic orders has 1 replica, so one lost disk loses messages", false},
		"a replica still being added does not count": {func(s scene) {
			s.first.Adding, s.first.ISR, s.source.Config.MinInSync, s.SourceTopic.Replicas = []int32{2, 3}, []int32{1}, 1, 3
		}, Storage, "Broken topic orders has 1 replica, not 3", false},
		"min ISR below the declared": {func(s scene) { s.source.Config.MinInSync, s.SourceTopic.MinInSyncReplicas = 1, 2 },
			Storage, "Broken topic orders has 3 replicas but min.insync.replicas 1, not 2", false},
		"min ISR 1 with none declared": {func(s scene) { s.source.Config.MinInSync = 1 },
			Storage, "AtRisk topic orders has 3 replicas but min.insync.replicas 1, not 2", false},
		"replicas out of sync": {func(s scene) { s.first.ISR = []int32{1} },
			Storage, "AtRisk topic orders lacks replicas on 1 of 2 partitions: 1 of 3 in sync at worst, and writes are refused below 2", false},
		"one rack": {func(s scene) { s.state.Brokers[1].Rack, s.first.Replicas = "a", []int32{1, 2} },
			Storage, "AtRisk topic orders has every replica in one rack for 1 of 2 partitions", false},
		"unclean election": {func(s scene) { s.source.Config.UncleanElection = true },
			Storage, "Broken topic orders allows unclean election, which drops acknowledged messages", false},
		"compaction beside deletion": {func(s scene) { s.source.Config.CleanupPolicy = "delete,compact" },
			Storage, "Broken topic orders is compacted, so a message can be replaced before it is read", false},
		"AtMostOnce allows loss": {func(s scene) { s.source.Config.UncleanElection, s.Guarantee = true, delivery.AtMostOnce },
			Storage, "AtRisk topic orders allows unclean election, which drops acknowledged messages", false},
		"retention below the declared": {func(s scene) { s.SourceTopic.Retention = 30 * delivery.Day },
			Storage, "AtRisk topic orders keeps messages for 8d, not 30d", false},
		"size retention": {func(s scene) { s.source.Config.RetentionBytes = 1024 },
			Storage, "AtRisk topic orders drops messages, read or not, beyond 1024 bytes a partition", false},
		"never made": {func(s scene) { *s.source = topology.TopicState{Name: "orders", Missing: true}; clear(s.Notes) },
			Storage, "Broken topic orders does not exist", false},
		"deleted": {func(s scene) { *s.source = topology.TopicState{Name: "orders", Missing: true} },
			Storage, "Broken topic orders was deleted, with all that it held", true},
		"deleted and made again": {func(s scene) { s.dlq.ID = "other" },
			DeadLetter, "Broken topic g.orders.dlq was deleted, with all that it held, and made again", true},

		"no leader":         {func(s scene) { s.first.Leader = -1 }, Storage, "Unknown topic orders has no leader for 1 of 2 partitions", false},
		"topic not read":    {func(s scene) { s.tier.Err = silent }, Retry, "Unknown topic g.orders.retry.5s could not be read", false},
		"leader is silent":  {func(s scene) { s.first.Err = silent }, Storage, "Unknown topic orders could not be read", false},
		"offsets not known": {func(s scene) { s.first.Err = silent }, Delivery, "Unknown the offsets of topic orders could not be read", false},
		"group not read":    {func(s scene) { s.group.Err = silent }, Retry, "Unknown group g could not be read", false},
		"controller is silent": {func(s scene) { s.source.MovesErr = silent },
			Storage, "Unknown the controller does not answer, so what the brokers say of replicas may be old", false},

		"offsets lost": {func(s scene) { s.first.Start, s.first.End = 340, 400 },
			Delivery, "Broken 300+ offsets of topic orders were deleted before group g read them", true},
		"offset past the end": {func(s scene) { s.group.Positions["orders"][1] = 7 },
			Delivery, "Broken group g is 7 offsets past the end of topic orders, so new messages can be skipped", true},
		"lag near retention": {func(s scene) { s.first.Fresh, s.first.End = 5, 400 },
			Delivery, "AtRisk 5 unread offsets are older than 6d, and topic orders keeps them for 8d", false},
		"old messages that Latest never wanted": {func(s scene) {
			s.first.Start, s.first.Fresh, s.first.End, s.Kafka.StartFrom, s.group.Positions["orders"][0] = 3, 5, 400, delivery.Latest, topology.NoOffset
		}, Delivery, "Verified read by the library, and nothing unread has expired", false},
		"no consumer": {func(s scene) { s.group.Members = nil }, Retry, "Declared 3 attempts: 5s, 25s apart, once a consumer is connected", false},
		"another client among the members": {func(s scene) { s.group.Members = append(s.group.Members, topology.GroupMember{ClientID: "java\n1"}) },
			Retry, `Declared 3 attempts: 5s, 25s apart, if client "java?1" enforces them`, false},
		"a member on another topic of the group": {func(s scene) {
			s.group.Members = append(s.group.Members, topology.GroupMember{ClientID: "java", Topics: []string{"other"}})
		}, Retry, "Verified 3 attempts: 5s, 25s apart, by the library", false},
		"an earlier ladder": {func(s scene) { s.group.Members[0].ClientID = delivery.DispatcherClientID + "/00000000" },
			Retry, "AtRisk a consumer runs with other retry delays than are declared", false},
		"a retired tier that nobody reads": {func(s scene) {
			s.addTopic("g.orders.retry.1h").Partitions[0].End, s.group.Members[0].Topics = 4, []string{"orders"}
		}, Retry, "AtRisk retired topic g.orders.retry.1h holds 4 retries that no consumer reads", false},
		"a retired tier deleted before it was drained": {func(s scene) {
			*s.addTopic("g.orders.retry.1h") = topology.TopicState{Name: "g.orders.retry.1h", Missing: true}
		},
			Retry, "Broken topic g.orders.retry.1h was deleted, with all that it held", true},
		"retries expire": {func(s scene) { s.tier.Config.Retention = time.Hour }, Retry, "Broken topic g.orders.retry.5s expires messages after 1h", false},
		"dead letters expire unasked": {func(s scene) { s.dlq.Config.Retention = 7 * delivery.Day },
			DeadLetter, "Broken topic g.orders.dlq expires messages after 7d", false},
		"dead letters near their declared expiry": {func(s scene) {
			s.DeadLetterRetention, s.dlq.Config.Retention, s.dlq.Held, s.dlq.Oldest = 4*time.Hour, 4*time.Hour, 2, s.now.Add(-200*time.Minute)
		}, DeadLetter, "AtRisk dead letters are older than 3h and expire after 4h", false},
		"no room for the error headers": {func(s scene) { s.dlq.Config.MaxMessageBytes = 1_000_000 }, DeadLetter,
			"AtRisk topic g.orders.dlq takes 1000000 bytes and the source 1000000, so a large message that fails would stall its partition", false},
	} {
		t.Run(name, func(t *testing.T) {
			s := newKafkaScene()
			c.spoil(s)
			got := s.verdict(c.hop)
			assert.Equal(t, c.want, fmt.Sprint(got.State, " ", got.Summary))
			assert.Equal(t, c.loss, got.Loss)
		})
	}
}

func TestKafkaAuditCountsLagAndDeadLettersOnlyWhenAllWereRead(t *testing.T) {
	t.Parallel()
	s := newKafkaScene()
	s.first.End, s.dlq.Held, s.dlq.Oldest = 12, 3, s.now.Add(-time.Hour)
	report := AuditKafka(s.Policy, s.state, s.now)
	assert.Equal(t, []any{new(int64(12)), new(int64(3)), s.dlq.Oldest, 8 * delivery.Day},
		[]any{report.Lag, report.DeadLetters, report.OldestDeadLetter, report.SourceRetention})

	s.first.Err, s.dlq.Partitions[1].Err = errors.New("no answer"), errors.New("no answer")
	report = AuditKafka(s.Policy, s.state, s.now)
	assert.Nil(t, report.Lag)
	assert.Nil(t, report.DeadLetters)
}
