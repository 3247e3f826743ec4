package policy

import (
	"slices"
	"strings"
	"time"

	"github.com/waybill-operator/waybill/internal/topology"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

func (a *kafkaAudit) groupUnread(hop Hop, group *topology.GroupState) {
	a.unread(hop, ReasonGroupUnread, topology.Object{Kind: topology.Group, Name: a.route.Group}, group.Err)
}

// enforcers says who reads the source: Waybill's own consumers, or else the id of another client.
func (a *kafkaAudit) enforcers(group *topology.GroupState) (waybill, otherClient string, connected bool) {
	members := group.MembersOn(a.route.Topic)
	var kinds, others []string
	for _, m := range members {
		switch {
		case m.IsDispatcher():
			kinds = append(kinds, "the dispatcher")
		case m.IsLibrary():
			kinds = append(kinds, "the library")
		default:
			others = append(others, printableClientID(m.ClientID))
		}
	}
	slices.Sort(kinds)
	if len(others) > 0 {
		otherClient = slices.Min(others)
	}
	return strings.Join(slices.Compact(kinds), " and "), otherClient, len(members) > 0
}

// printableClientID bounds a name that any client can choose.
func printableClientID(id string) string {
	const limit = 60
	id = strings.Map(func(r rune) rune {
		if r < ' ' || r > '~' {
			return '?'
		}
		return r
	}, id)
	return `"` + id[:min(len(id), limit)] + `"`
}

func (a *kafkaAudit) auditDelivery(group *topology.GroupState) {
	t := a.source
	switch {
	case group.Err != nil:
		a.groupUnread(Delivery, group)
		return
	case !t.Exists():
		a.add(Delivery, Unknown, ReasonTopicUnread, "", "there is no reading of topic %s", t.Name)
		return
	case t.OffsetsErr() != nil:
		a.add(Delivery, Unknown, ReasonTopicUnread, "", "the offsets of topic %s could not be read", t.Name)
	default:
		a.report.Lag = new(group.Lag(t))
	}

	switch waybill, other, connected := a.enforcers(group); {
	case !connected:
		a.add(Delivery, Declared, ReasonGroupEmpty, "", "no consumer is connected, and nothing unread has expired")
	case other != "":
		a.add(Delivery, Declared, ReasonOtherMembers, "", "client %s commits its own offsets, and nothing unread has expired", other)
	default:
		a.add(Delivery, Verified, ReasonWaybillMembers, "", "read by %s, and nothing unread has expired", waybill)
	}
	if a.p.LostOffsets(t, group) && t.Count(func(p *topology.PartitionState) bool { return p.End > 0 }) > 0 {
		state := AtRisk
		if a.p.Kafka.StartFrom == delivery.Latest {
			state = a.lossy()
		}
		a.add(Delivery, state, ReasonOffsetsGone, "reset the group's offsets to where it was, or set startFrom to Earliest to read the topic again",
			"the offsets of group %s expired or were deleted, so it starts again from %s", a.route.Group, a.p.Kafka.StartFrom)
	}
	a.auditPositions(Delivery, t, group)
}

// auditPositions compares where the group is with what the topic still holds.
func (a *kafkaAudit) auditPositions(hop Hop, t *topology.TopicState, group *topology.GroupState) {
	var expired, expiring, pastEnd int64
	for i, p := range t.Partitions {
		position := group.Position(t.Name, i)
		if p.Err != nil || position == topology.NoOffset && a.p.Kafka.StartFrom == delivery.Latest {
			continue
		}
		if position != topology.NoOffset {
			expired += max(0, p.Start-position)
			pastEnd += max(0, position-p.End)
		}
		expiring += max(0, p.Fresh-max(position, p.Start))
	}
	if expired > 0 {
		a.lost(hop, ReasonExpiredUnread, "publish those messages again, then start a consumer or reset the group's offsets",
			"%s offsets of topic %s were deleted before group %s read them", Round(expired), t.Name, a.route.Group)
	}
	if pastEnd > 0 {
		a.lost(hop, ReasonOffsetPastEnd, "find what truncated the log, then reset the group's offsets",
			"group %s is %s offsets past the end of topic %s, so new messages can be skipped", a.route.Group, Round(pastEnd), t.Name)
	}
	if expiry := t.Config.Expiry(); expiring > 0 {
		a.add(hop, AtRisk, ReasonLagNearRetention, "start or scale up the consumers, or raise kafka.retention",
			"%s unread offsets are older than %s, and topic %s keeps them for %s",
			Round(expiring), delivery.FormatDuration(topology.NearExpiry(expiry)), t.Name, delivery.FormatDuration(expiry))
	}
}

func (a *kafkaAudit) auditRetry(group *topology.GroupState) {
	ladder := schedule(a.p)
	switch waybill, other, connected := a.enforcers(group); {
	case group.Err != nil:
		a.groupUnread(Retry, group)
	case !connected:
		a.add(Retry, Declared, ReasonGroupEmpty, "", "%s, once a consumer is connected", ladder)
	case other != "":
		a.add(Retry, Declared, ReasonOtherMembers,
			"Kafka does not retry by itself: use the Go library or dispatch, or have the client follow the -delivery ConfigMap",
			"%s, if client %s enforces them", ladder, other)
	default:
		a.add(Retry, Verified, ReasonWaybillMembers, "", "%s, by %s", ladder, waybill)
	}
	if slices.ContainsFunc(group.MembersOn(a.route.Topic), func(m topology.GroupMember) bool {
		return (m.IsLibrary() || m.IsDispatcher()) && !m.HasLadderOf(a.p.Kafka)
	}) {
		a.add(Retry, AtRisk, ReasonOtherLadder, "restart the consumers, so that they read the -delivery ConfigMap again",
			"a consumer runs with other retry delays than are declared")
	}
	for _, name := range a.route.Tiers {
		if t := a.state.Topics[name]; a.auditDerived(Retry, t, true) {
			a.auditPositions(Retry, t, group)
		}
	}
}

// auditRetired covers the retry topics of earlier ladders for as long as they hold anything.
func (a *kafkaAudit) auditRetired(group *topology.GroupState) {
	for _, name := range a.route.Retired {
		t := a.state.Topics[name]
		if t.Missing && a.p.Retiring(name) || group.Err != nil {
			continue
		}
		lag := group.Lag(t)
		if drained := t.Exists() && t.OffsetsErr() == nil && lag == 0; !drained && !a.auditDerived(Retry, t, false) {
			continue
		}
		a.auditPositions(Retry, t, group)
		writers := group.Writers(a.p, name)
		switch {
		case lag > 0 && len(group.Members) > 0 && len(group.MembersOn(name)) == 0:
			a.add(Retry, AtRisk, ReasonRetiredTopic, "have the consumers read WAYBILL_KAFKA_RETIRED_RETRY_TOPICS too",
				"retired topic %s holds %s retries that no consumer reads", name, Round(lag))
		case lag > 0:
		case len(writers) > 0:
			a.add(Retry, Verified, ReasonRetiredTopic, "it is kept until they are restarted with the new settings and stop using it",
				"retired topic %s is drained, and consumers may still write to it", name)
		case !a.p.Made(t):
			a.add(Retry, Verified, ReasonRetiredTopic, "delete it by hand", "retired topic %s is drained, and this policy did not create it", name)
		}
	}
}

func (a *kafkaAudit) auditDeadLetters(group *topology.GroupState, now time.Time) {
	t := a.state.Topics[a.route.DeadLetter]
	if a.auditDerived(DeadLetter, t, true) {
		held := ""
		if t.OffsetsErr() == nil {
			a.report.DeadLetters, held = new(t.Held), ", empty"
		}
		if t.Held > 0 {
			a.report.OldestDeadLetter, held = t.Oldest, ", holds "+Round(t.Held)
		}
		a.add(DeadLetter, Verified, ReasonDeadLetterTopic, "", "topic %s, %s%s", t.Name, keptFor(t), held)
		if expiry := t.Config.Expiry(); t.Held > 0 && !t.Oldest.IsZero() && now.Sub(t.Oldest) > topology.NearExpiry(expiry) {
			a.add(DeadLetter, AtRisk, ReasonLettersNearExpiry, "replay the dead letters, or raise deadLetter.retention",
				"dead letters are older than %s and expire after %s", delivery.FormatDuration(topology.NearExpiry(expiry)), delivery.FormatDuration(expiry))
		}
	}
	if replay := a.state.Topics[a.route.Replay]; a.auditDerived(DeadLetter, replay, true) {
		a.auditPositions(DeadLetter, replay, group)
	}
}
