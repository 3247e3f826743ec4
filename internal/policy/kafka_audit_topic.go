package policy

import (
	"fmt"
	"slices"

	"github.com/waybill-operator/waybill/internal/topology"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

// auditTopic records what is wrong with how a topic stores messages, and reports whether it exists.
func (a *kafkaAudit) auditTopic(hop Hop, t *topology.TopicState, floors topology.TopicSettings) bool {
	const republish = "find who deleted it, and publish again what was not yet handled"
	switch {
	case t.Err != nil:
		a.unread(hop, ReasonTopicUnread, topicObject(t), t.Err)
		return false
	case t.Missing && a.p.NotedTopic(t.Name).ID != "":
		a.add(hop, Broken, ReasonTopicDeleted, republish, "topic %s was deleted, with all that it held", t.Name)
		// A retired topic is not made again, and is forgotten after this reading.
		found := &a.report.Findings[len(a.report.Findings)-1]
		found.Loss, found.Fleeting = true, slices.Contains(a.route.Retired, t.Name)
		return false
	case t.Missing:
		a.add(hop, Broken, ReasonTopicMissing, a.howToCreate(t), "topic %s does not exist", t.Name)
		return false
	case a.p.Replaced(t):
		a.lost(hop, ReasonTopicDeleted, republish, "topic %s was deleted, with all that it held, and made again", t.Name)
		a.report.Findings[len(a.report.Findings)-1].Fleeting = true
	}

	a.auditLiveness(hop, t)
	a.auditCopies(hop, t, floors.Durability)
	if t.Config.UncleanElection {
		a.add(hop, a.lossy(), ReasonUncleanElection, "set unclean.leader.election.enable of topic "+t.Name+" to false",
			"topic %s allows unclean election, which drops acknowledged messages", t.Name)
	}
	if t.Config.Compacts() {
		a.add(hop, a.lossy(), ReasonCompacted, "check its retention, then set cleanup.policy of topic "+t.Name+" to delete",
			"topic %s is compacted, so a message can be replaced before it is read", t.Name)
	}
	return true
}

func (a *kafkaAudit) howToCreate(t *topology.TopicState) string {
	switch {
	case t == a.source && !a.p.OwnsSource:
		return "create the topic, or have a policy with management Full that owns it do so"
	case a.p.Management == topology.Observe:
		return "set management to RetryOnly or Full, which creates the retry, dead-letter and replay topics"
	}
	return "" // the condition Programmed says what stands in the way
}

// auditLiveness keeps metadata from passing for the present unless the controller and every leader answered.
func (a *kafkaAudit) auditLiveness(hop Hop, t *topology.TopicState) {
	offline := t.Count(func(p *topology.PartitionState) bool { return p.Leader < 0 })
	switch {
	case offline > 0:
		a.add(hop, Unknown, ReasonPartitionOffline, "bring back "+brokerList(absentReplicas(t)),
			"topic %s has no leader for %s", t.Name, partitionsOf(t, offline))
	case t.OffsetsErr() != nil:
		a.unread(hop, ReasonTopicUnread, topicObject(t), t.OffsetsErr())
	case t.MovesErr != nil && !topology.HasReason(t.MovesErr, topology.ReasonPermissionDenied):
		a.report.Unsettled = true
		a.add(hop, Unknown, ReasonTopicUnread, "check the cluster's controller quorum",
			"the controller does not answer, so what the brokers say of replicas may be old")
	}
}

func (a *kafkaAudit) auditCopies(hop Hop, t *topology.TopicState, floors topology.Durability) {
	replicas, configured := t.Replicas(), t.Config.MinInSync
	has := topology.Counted(replicas, "replica")
	// Kafka accepts a minimum above the number of replicas, and silently uses the lower of the two.
	effective := min(configured, replicas)
	// One copy breaks a promise of more. Where none was made, it is one fault from a loss.
	state := AtRisk
	if effective == 1 && (floors.MinInSyncReplicas > 1 || replicas < floors.Replicas || configured > 1 && floors.Replicas == 0) {
		state = a.lossy()
	}
	moreReplicas := fmt.Sprintf("declare durability.replicas: %d under management Full, or reassign its partitions", max(3, floors.Replicas, configured))
	if floors.Replicas > replicas && (t != a.source || a.p.OwnsSource) && a.p.Management != topology.Observe {
		moreReplicas = "" // under way, or the condition Programmed says why not
	}

	switch {
	case configured > replicas:
		a.add(hop, state, ReasonMinInSyncCapped, moreReplicas,
			"topic %s has min.insync.replicas %d but %s, so Kafka acknowledges a write on %d", t.Name, configured, has, replicas)
	case replicas < floors.Replicas:
		a.add(hop, state, ReasonReplicasLow, moreReplicas, "topic %s has %s, not %d", t.Name, has, floors.Replicas)
	case replicas == 1:
		a.add(hop, state, ReasonReplicasLow, moreReplicas, "topic %s has 1 replica, so one lost disk loses messages", t.Name)
	case configured < max(2, floors.MinInSyncReplicas):
		wanted := max(2, floors.MinInSyncReplicas)
		a.add(hop, state, ReasonMinInSyncLow,
			fmt.Sprintf("declare durability.minInSyncReplicas: %d under management Full, or set min.insync.replicas of topic %s", wanted, t.Name),
			"topic %s has %s but min.insync.replicas %d, not %d", t.Name, has, configured, wanted)
	case configured == replicas && t == a.source:
		a.add(hop, Verified, ReasonNoSpareReplica, fmt.Sprintf("give it %d replicas", replicas+1),
			"topic %s needs all of its %s in sync, so writes stop while a broker restarts", t.Name, has)
	}

	if behind := t.Count(func(p *topology.PartitionState) bool { return len(p.ISR) < p.SettledReplicas() }); behind > 0 {
		consequence := ""
		if t.InSync() < effective {
			consequence = fmt.Sprintf(", and writes are refused below %d", effective)
		}
		a.add(hop, AtRisk, ReasonReplicasOutOfSync, "bring "+brokerList(absentReplicas(t))+" back in sync",
			"topic %s lacks replicas on %s: %d of %d in sync at worst%s", t.Name, partitionsOf(t, behind), t.InSync(), replicas, consequence)
	}
	if crowded := a.inOneRack(t); crowded > 0 {
		a.add(hop, AtRisk, ReasonOneRack, "reassign them across racks",
			"topic %s has every replica in one rack for %s", t.Name, partitionsOf(t, crowded))
	}
}

func partitionsOf(t *topology.TopicState, some int) string {
	return fmt.Sprintf("%d of %s", some, topology.Counted(len(t.Partitions), "partition"))
}

// inOneRack counts the replicated partitions that use one rack of a cluster that has several.
func (a *kafkaAudit) inOneRack(t *topology.TopicState) int {
	brokers := a.state.Brokers
	if !slices.ContainsFunc(brokers, func(b topology.KafkaBroker) bool { return b.Rack != brokers[0].Rack }) {
		return 0
	}
	rackOf := func(id int32) string {
		if i := slices.IndexFunc(brokers, func(b topology.KafkaBroker) bool { return b.ID == id }); i >= 0 {
			return brokers[i].Rack
		}
		return ""
	}
	return t.Count(func(p *topology.PartitionState) bool {
		return len(p.Replicas) > 1 && rackOf(p.Replicas[0]) != "" &&
			!slices.ContainsFunc(p.Replicas, func(id int32) bool { return rackOf(id) != rackOf(p.Replicas[0]) })
	})
}

// absentReplicas lists the brokers that hold a replica which is out of sync or has no leader.
func absentReplicas(t *topology.TopicState) []int32 {
	var absent []int32
	for _, p := range t.Partitions {
		for _, id := range p.Replicas {
			if (p.Leader < 0 || !slices.Contains(p.ISR, id)) && !slices.Contains(p.Adding, id) {
				absent = append(absent, id)
			}
		}
	}
	slices.Sort(absent)
	return slices.Compact(absent)
}

func brokerList(ids []int32) string {
	list := "broker"
	if len(ids) != 1 {
		list = "brokers"
	}
	for i, id := range ids {
		if i > 0 {
			list += ","
		}
		list += fmt.Sprintf(" %d", id)
	}
	return list
}

// auditDerived adds what a retry, dead-letter or replay topic must not do: drop or refuse a message.
func (a *kafkaAudit) auditDerived(hop Hop, t *topology.TopicState, inUse bool) bool {
	floors := a.p.DerivedFloors(t)
	if !a.auditTopic(hop, t, floors) {
		return false
	}
	if kept := t.Config.Expiry(); kept < floors.Retention {
		a.add(hop, a.lossy(), ReasonRetentionShort, "raise retention.ms of topic "+t.Name,
			"topic %s expires messages after %s", t.Name, delivery.FormatDuration(kept))
	}
	if limit := t.Config.RetentionBytes; limit >= 0 && t.Config.Deletes() {
		a.add(hop, a.lossy(), ReasonSizeRetention, "set retention.bytes of topic "+t.Name+" to -1",
			"topic %s drops messages beyond %d bytes a partition", t.Name, limit)
	}
	needed := min(a.source.Config.MaxMessageBytes+delivery.LetterHeadroom, topology.RoomFor(a.source))
	if inUse && a.source.Exists() && t.Config.MaxMessageBytes < needed {
		a.add(hop, AtRisk, ReasonNoRoomForLetters, fmt.Sprintf("set max.message.bytes of topic %s to %d", t.Name, topology.RoomFor(a.source)),
			"topic %s takes %d bytes and the source %d, so a large message that fails would stall its partition",
			t.Name, t.Config.MaxMessageBytes, a.source.Config.MaxMessageBytes)
	}
	return true
}
