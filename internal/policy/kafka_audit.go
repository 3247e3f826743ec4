package policy

import (
	"fmt"
	"time"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/topology"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

// The reasons of findings about a Kafka topic.
const (
	ReasonTopicReplicated   = "Replicated"
	ReasonTopicMissing      = "TopicMissing"
	ReasonTopicDeleted      = "TopicDeleted"
	ReasonTopicUnread       = "TopicUnread"
	ReasonPartitionOffline  = "PartitionOffline"
	ReasonMinInSyncCapped   = "MinInSyncCapped"
	ReasonMinInSyncLow      = "MinInSyncLow"
	ReasonReplicasLow       = "ReplicasLow"
	ReasonReplicasOutOfSync = "ReplicasOutOfSync"
	ReasonNoSpareReplica    = "NoSpareReplica"
	ReasonOneRack           = "OneRack"
	ReasonUncleanElection   = "UncleanElection"
	ReasonCompacted         = "Compacted"
	ReasonRetentionShort    = "RetentionShort"
	ReasonSizeRetention     = "SizeRetention"
	ReasonNoRoomForLetters  = "NoRoomForLetters"
)

// The reasons of findings about a Kafka consumer group.
const (
	ReasonGroupUnread       = "GroupUnread"
	ReasonGroupEmpty        = "NoMembers"
	ReasonWaybillMembers    = "WaybillConsumers"
	ReasonOtherMembers      = "OtherConsumers"
	ReasonOtherLadder       = "OtherLadder"
	ReasonExpiredUnread     = "ExpiredUnread"
	ReasonLagNearRetention  = "LagNearRetention"
	ReasonOffsetPastEnd     = "OffsetPastEnd"
	ReasonOffsetsGone       = "OffsetsGone"
	ReasonRetiredTopic      = "RetiredRetryTopic"
	ReasonDeadLetterTopic   = "DeadLetterTopic"
	ReasonLettersNearExpiry = "LettersNearExpiry"
)

// kafkaAudit gathers the report on one policy.
type kafkaAudit struct {
	p      *topology.Policy
	state  *topology.KafkaState
	route  topology.KafkaRoute
	source *topology.TopicState
	report Report
}

// AuditKafka judges a policy by a reading, which must cover its route.
func AuditKafka(p *topology.Policy, state *topology.KafkaState, now time.Time) Report {
	a := &kafkaAudit{p: p, state: state, route: state.Route(p), source: state.Topics[p.Kafka.Topic]}
	a.auditSource()
	group := state.Groups[a.route.Group]
	if group == nil {
		return a.report
	}
	a.auditDelivery(group)
	if p.Guarantee != delivery.AtMostOnce {
		a.auditRetry(group)
		a.auditDeadLetters(group, now)
	}
	a.auditRetired(group)
	return a.report
}

// add records a finding whose summary is still to be formatted.
func (a *kafkaAudit) add(hop Hop, state v1alpha1.State, reason, remedy, summary string, args ...any) {
	a.report.Findings = append(a.report.Findings, Finding{
		Hop: hop, State: state, Reason: reason, Summary: fmt.Sprintf(summary, args...), Remedy: remedy,
	})
}

// lost records that messages may be gone already.
func (a *kafkaAudit) lost(hop Hop, reason, remedy, summary string, args ...any) {
	a.add(hop, a.lossy(), reason, remedy, summary, args...)
	last := &a.report.Findings[len(a.report.Findings)-1]
	last.Loss = last.State == Broken
}

// lossy is the state of something that loses messages, which AtMostOnce allows.
func (a *kafkaAudit) lossy() v1alpha1.State {
	if a.p.Guarantee == delivery.AtMostOnce {
		return AtRisk
	}
	return Broken
}

// unread records that a hop rests on something that could not be read.
func (a *kafkaAudit) unread(hop Hop, reason string, object topology.Object, err error) {
	remedy := err.Error()
	if topology.HasReason(err, topology.ReasonPermissionDenied) {
		reason = topology.ReasonPermissionDenied
	} else {
		a.report.Unsettled = true
	}
	a.add(hop, Unknown, reason, remedy, "%s could not be read", object)
}

func topicObject(t *topology.TopicState) topology.Object {
	return topology.Object{Kind: topology.Topic, Name: t.Name}
}

func (a *kafkaAudit) auditSource() {
	t, floors := a.source, a.p.SourceFloors(a.source)
	if !a.auditTopic(Storage, t, floors) {
		return
	}
	a.report.SourceRetention = t.Config.Expiry()
	a.add(Storage, Verified, ReasonTopicReplicated, "", "%s, %d of %s in sync, min ISR %d, %s",
		topology.Counted(len(t.Partitions), "partition"), t.InSync(), topology.Counted(t.Replicas(), "replica"),
		t.Config.MinInSync, keptFor(t))

	if kept := t.Config.Expiry(); kept < floors.Retention {
		a.add(Storage, AtRisk, ReasonRetentionShort, "raise retention.ms of topic "+t.Name,
			"topic %s keeps messages for %s, not %s", t.Name, delivery.FormatDuration(kept), delivery.FormatDuration(floors.Retention))
	}
	if limit := t.Config.RetentionBytes; limit >= 0 && t.Config.Deletes() {
		a.add(Storage, AtRisk, ReasonSizeRetention, "set retention.bytes of topic "+t.Name+" to -1",
			"topic %s drops messages, read or not, beyond %d bytes a partition", t.Name, limit)
	}
}

func keptFor(t *topology.TopicState) string {
	if t.Config.Expiry() == topology.Forever {
		return "no expiry"
	}
	return "kept " + delivery.FormatDuration(t.Config.Expiry())
}
