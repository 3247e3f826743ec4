package topology

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/waybill-operator/waybill/pkg/delivery"
)

const (
	// sealedBytes is a size limit that lets in a transaction's end marker (78 bytes) and no retry.
	sealedBytes = 80
	// SealGrace is how long a sealed topic is watched before it goes. It outlasts a write that was
	// accepted just before the seal and is still being replicated.
	SealGrace = 30 * time.Second
	// trimAfter is how many handled records of a partition make it worth a write to drop them.
	trimAfter = 1000
)

// planStart gives a group with no offsets its first ones, so that startFrom holds for a client in
// any language. Left alone, most start at the end and skip what was published before they joined.
func (k *kafkaPlanner) planStart(group *GroupState) {
	t, seenOn := k.source, k.p.Notes[offsetsNote]
	switch {
	case group.Err != nil:
		if seenOn == "" {
			k.unread(group.Err)
		}
		return
	case t.Exists() && group.HasOffsets(t.Name):
		k.plan.Notes[offsetsNote] = t.ID
		return
	case t.Err != nil, len(group.Members) > 0, t.Missing && (!k.p.OwnsSource || k.plan.Blocked != nil):
		return
	}

	lost := k.p.LostOffsets(t, group)
	// All that a new topic holds is newer than the policy, and so is all in one that was replaced.
	isNew := t.Missing || k.p.Made(t) || seenOn != ""
	op := StartGroup{OnTopic(t.Name), k.route.Group, k.p.Kafka.StartFrom == delivery.Latest && (lost || !isNew)}
	change := Change{Action: Update, Object: Object{Group, op.Group}, Setting: "offsets", Routine: !lost, Op: op}
	change.Description = fmt.Sprintf("start group %s at the beginning of topic %s", op.Group, t.Name)
	if op.Latest {
		change.Description = fmt.Sprintf("start group %s at the end of topic %s", op.Group, t.Name)
	}
	if lost && t.Count(func(p *PartitionState) bool { return p.End > 0 || p.Err != nil }) > 0 {
		switch {
		case op.Latest:
			change.Risk = "the group's offsets are gone, so this skips whatever it had not read"
		case k.p.Guarantee == delivery.AtMostOnce:
			change.Risk = "the group's offsets are gone, so this delivers messages again"
		case t.Count(func(p *PartitionState) bool { return p.Start > 0 }) > 0:
			change.Exposure = "the group's offsets were gone, and messages that it had not read may have expired"
		}
	}
	k.plan.Changes = append(k.plan.Changes, change)
}

// planTrim drops what the group has handled from a retry or replay topic, which never expires.
func (k *kafkaPlanner) planTrim(t *TopicState, group *GroupState) {
	if !k.p.Made(t) || !t.Exists() || t.Config.Compacts() || group.Err != nil {
		return
	}
	before := map[int32]int64{}
	for i, p := range t.Partitions {
		if position := group.Position(t.Name, i); p.Err == nil && position <= p.End && position-p.Start >= trimAfter {
			before[int32(i)] = position
		}
	}
	if len(before) > 0 {
		k.add(t, Change{
			Action: Update, Setting: "start", Routine: true, Op: TrimTopic{OnTopic(t.Name), before},
			Description: "drop the handled records of topic " + t.Name,
		})
	}
}

// Writers returns the members that may still send retries to a retired topic.
func (g *GroupState) Writers(p *Policy, retired string) []GroupMember {
	return slices.DeleteFunc(g.MembersOn(retired), func(m GroupMember) bool { return m.HasLadderOf(p.Kafka) })
}

// planRetirement removes a retry topic of an earlier ladder. Once it is drained and no member is
// known to write to it, it is sealed, so that the broker itself refuses a writer that nobody saw.
// It goes if it is still drained after SealGrace.
func (k *kafkaPlanner) planRetirement(t *TopicState, group *GroupState, now time.Time) {
	if t.Missing {
		delete(k.plan.Notes, topicNote+t.Name)
		delete(k.plan.Notes, sealedNote+t.Name)
		return
	}
	k.plan.Retired = append(k.plan.Retired, t.Name)
	if t.Err != nil || t.OffsetsErr() != nil || group.Err != nil || group.Rebalancing || !k.p.Made(t) {
		return
	}
	sealed, written, drained := t.Config.MaxMessageBytes == sealedBytes, len(group.Writers(k.p, t.Name)) > 0, group.Lag(t) == 0
	if !sealed || written {
		delete(k.plan.Notes, sealedNote+t.Name)
	}
	since, err := time.Parse(time.RFC3339, k.plan.Notes[sealedNote+t.Name])
	switch {
	case sealed && written:
		k.set(t, ConfigMaxMessageBytes, strconv.Itoa(RoomFor(k.source)), Change{Routine: true, Description: "reopen retired retry topic " + t.Name})
	case written || !drained:
	case !sealed:
		k.set(t, ConfigMaxMessageBytes, strconv.Itoa(sealedBytes), Change{Routine: true, Description: "seal drained retry topic " + t.Name})
	case err != nil:
		k.plan.Notes[sealedNote+t.Name] = formatNote(now)
	case now.Sub(since) < SealGrace:
	case t.Config.ThrottleMark().Present():
		k.release(t)
	default:
		k.add(t, Change{Action: Delete, Routine: true, Description: "delete drained retry topic " + t.Name, Op: DeleteTopic{OnTopic(t.Name), t.ID}})
	}
}
