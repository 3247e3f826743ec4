package topology

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/waybill-operator/waybill/pkg/delivery"
)

// kafkaPlanner gathers the plan of one policy.
type kafkaPlanner struct {
	p      *Policy
	state  *KafkaState
	route  KafkaRoute
	source *TopicState
	plan   Plan
}

// PlanKafka lists what stands between the policy and the reading, which must cover its route.
func PlanKafka(p *Policy, state *KafkaState, now time.Time) Plan {
	k := newKafkaPlanner(p, state)
	k.planSource()
	for _, name := range k.route.Feeds() {
		k.planDerived(state.Topics[name])
	}
	if k.route.DeadLetter != "" {
		k.planDerived(state.Topics[k.route.DeadLetter])
	}
	if group := state.Groups[k.route.Group]; group != nil {
		k.planStart(group)
		for _, name := range k.route.Feeds() {
			k.planTrim(state.Topics[name], group)
		}
		for _, name := range k.route.Retired {
			k.planRetirement(state.Topics[name], group, now)
		}
	}
	k.plan.Throttled = len(k.throttled()) > 0 || slices.ContainsFunc(k.plan.Changes, k.startsThrottle)
	return k.plan
}

// PlanKafkaDeletion lists the deletes of the topics that the policy made and no other one names.
// Kafka drops a group's offsets with the topic.
func PlanKafkaDeletion(p *Policy, state *KafkaState, namedByOthers func(Object) bool) Plan {
	k := newKafkaPlanner(p, state)
	for _, name := range k.route.Topics() {
		t := state.Topics[name]
		switch {
		case !p.NotedTopic(name).Created || namedByOthers(Object{Topic, name}):
		case t.Err != nil:
			k.unread(t.Err)
		case !p.Made(t):
		case t.Config.ThrottleMark().Present():
			k.release(t) // first, as the mark would go with the topic and leave the brokers' rates
		default:
			k.add(t, Change{Action: Delete, Description: "delete topic " + name, Routine: true, Op: DeleteTopic{OnTopic(name), t.ID}})
		}
	}
	return k.plan
}

func newKafkaPlanner(p *Policy, state *KafkaState) *kafkaPlanner {
	k := &kafkaPlanner{p: p, state: state, route: state.Route(p), source: state.Topics[p.Kafka.Topic]}
	k.plan.Notes = map[string]string{}
	maps.Copy(k.plan.Notes, p.Notes)
	for _, name := range k.route.Topics() {
		if t := state.Topics[name]; t.Exists() {
			NoteTopic(k.plan.Notes, name, t.ID, p.Made(t))
		}
	}
	return k
}

func (k *kafkaPlanner) add(t *TopicState, change Change) {
	change.Object, change.Source = Object{Topic, t.Name}, t == k.source
	if change.Action == Create && k.p.NotedTopic(t.Name).ID != "" || k.p.Replaced(t) {
		change.Exposure = "it was deleted, with all that it held"
	}
	k.plan.Changes = append(k.plan.Changes, change)
}

func (k *kafkaPlanner) block(reason, format string, args ...any) {
	k.plan.Blocked = cmp.Or(k.plan.Blocked, &Problem{Reason: reason, Message: fmt.Sprintf(format, args...)})
}

func (k *kafkaPlanner) wait(format string, args ...any) {
	k.plan.Waiting = cmp.Or(k.plan.Waiting, fmt.Sprintf(format, args...))
}

// unread holds the plan open for something that could not be read.
func (k *kafkaPlanner) unread(err error) {
	if problem, ok := errors.AsType[*Problem](err); ok && problem.Reason == ReasonPermissionDenied {
		k.block(problem.Reason, "%s", problem.Message)
	} else {
		k.wait("%v", err)
	}
}

// mayWrite reports whether the policy's changes to the topic would be made, so that it matters to
// the policy when they cannot be.
func (k *kafkaPlanner) mayWrite(t *TopicState) bool {
	return t != k.source || k.p.OwnsSource || k.p.Management == Observe
}

func (k *kafkaPlanner) planSource() {
	t := k.source
	switch {
	case t.Err != nil:
		k.unread(t.Err)
	case t.Missing:
		if !k.p.OwnsSource {
			k.block(ReasonSourceMissing, "topic %s does not exist, and this policy may not create it: create it, or have a policy that owns it do so", t.Name)
		}
		wanted := k.p.newSource(len(k.state.Brokers))
		// Its maker holds a topic to the defaults, so a policy whose default gave way is not one.
		maker := k.p.SourceTopic.Retention != 0 || wanted.Retention == Forever
		k.create(t, wanted, safeConfig(wanted), maker)
	default:
		own, highest := k.p.SourceFloors(t), k.p.highestFloors(t)
		k.planCopies(t, own.Durability, highest.MinInSyncReplicas)
		k.planPartitions(t, own.Partitions)
		if own.Retention > t.Config.Retention || k.p.mayShorten(t, own.Retention) {
			k.planRetention(t, highest.Retention)
		}
		if k.p.Made(t) {
			k.planSizeLimit(t)
		}
	}
}

func (k *kafkaPlanner) planDerived(t *TopicState) {
	floors, room := k.p.DerivedFloors(t), RoomFor(k.source)
	switch {
	case t.Err != nil:
		k.unread(t.Err)
	case t.Missing:
		floors.Partitions = min(derivedPartitions, cmp.Or(max(len(k.source.Partitions), k.p.SourceTopic.Partitions), 1))
		config := safeConfig(floors)
		config[ConfigMaxMessageBytes] = strconv.Itoa(room)
		if t.Name == k.route.DeadLetter {
			// Age and expiry then count from when a letter was parked, whatever time its writer gave it.
			config[ConfigTimestampType] = "LogAppendTime"
		}
		k.create(t, floors, config, true)
	default:
		delete(k.plan.Notes, sealedNote+t.Name)
		k.planCopies(t, floors.Durability, floors.MinInSyncReplicas)
		k.planRetention(t, floors.Retention)
		k.planSizeLimit(t)
		// Ending compaction starts expiry, so it waits while a retention is still to be approved.
		if t.Config.Compacts() && (floors.Retention == Forever || t.Config.Retention == floors.Retention) {
			k.set(t, ConfigCleanupPolicy, "delete", Change{Exposure: "messages may have been replaced by later ones of their key"})
		}
		if k.source.Exists() && t.Config.MaxMessageBytes < room {
			// This follows the source's own limit, so it is no sign of drift.
			k.set(t, ConfigMaxMessageBytes, strconv.Itoa(room), Change{Routine: true})
		}
	}
}

func (k *kafkaPlanner) create(t *TopicState, wanted TopicSettings, config map[string]string, record bool) {
	if !k.fits(t, wanted.Durability) {
		return
	}
	k.add(t, Change{
		Action: Create, Record: record, Description: "create topic " + t.Name,
		Op: CreateTopic{OnTopic(t.Name), wanted.Partitions, wanted.Replicas, config},
	})
}

// fits reports whether the cluster has the brokers for these floors, and blocks the plan if not.
func (k *kafkaPlanner) fits(t *TopicState, floors Durability) bool {
	brokers := len(k.state.Brokers)
	switch {
	case floors.Replicas <= brokers && floors.MinInSyncReplicas <= floors.Replicas:
		return true
	case !k.mayWrite(t):
	case floors.Replicas > brokers:
		k.block(ReasonClusterTooSmall, "topic %s needs %s and the cluster has %s: add brokers, or set durability.replicas to %d",
			t.Name, Counted(floors.Replicas, "replica"), Counted(brokers, "broker"), brokers)
	default:
		k.block(ReasonTooFewReplicas, "topic %s needs %d in-sync replicas and has %s: set durability.replicas to %d or more",
			t.Name, floors.MinInSyncReplicas, Counted(floors.Replicas, "replica"), floors.MinInSyncReplicas)
	}
	return false
}

// set adds the change of one setting.
func (k *kafkaPlanner) set(t *TopicState, key, value string, change Change) {
	change.Action, change.Setting, change.Op = Update, key, SetTopicConfig{OnTopic(t.Name), key, value}
	change.Description = cmp.Or(change.Description, fmt.Sprintf("set %s of topic %s from %s to %s", key, t.Name, t.Config.value(key), value))
	k.add(t, change)
}

func (k *kafkaPlanner) planRetention(t *TopicState, wanted time.Duration) {
	if wanted == t.Config.Retention {
		return
	}
	from, to := delivery.FormatDuration(t.Config.Retention), delivery.FormatDuration(wanted)
	change := Change{Description: fmt.Sprintf("raise the retention of topic %s from %s to %s", t.Name, from, to)}
	if wanted < t.Config.Retention {
		change.Description = fmt.Sprintf("shorten the retention of topic %s from %s to %s", t.Name, from, to)
		change.Risk = fmt.Sprintf("messages older than %s are deleted, read or not", to)
	} else if t.Config.Deletes() {
		change.Exposure = fmt.Sprintf("messages older than %s may have been deleted", from)
	}
	k.set(t, ConfigRetention, TopicConfig{Retention: wanted}.value(ConfigRetention), change)
}

func (k *kafkaPlanner) planSizeLimit(t *TopicState) {
	if limit := t.Config.RetentionBytes; limit >= 0 {
		k.set(t, ConfigRetentionBytes, "-1", Change{Exposure: fmt.Sprintf("messages beyond %d bytes a partition may have been deleted", limit)})
	}
}

func (k *kafkaPlanner) planPartitions(t *TopicState, wanted int) {
	switch have := len(t.Partitions); {
	case wanted <= have:
	case t.Moving() > 0 || t.Replicas() < k.p.SourceFloors(t).Replicas:
		// Kafka adds no partitions during a move, and gives new ones the old number of replicas.
		if k.p.OwnsSource {
			k.wait("topic %s gets more partitions once its replicas have moved", t.Name)
			return
		}
		fallthrough
	default:
		k.add(t, Change{
			Action: Update, Setting: "partitions", Op: SetPartitions{OnTopic(t.Name), wanted},
			Description: fmt.Sprintf("raise the partitions of topic %s from %d to %d", t.Name, have, wanted),
			Risk:        "keys move to other partitions, so a message can overtake an earlier one of its key",
		})
	}
}

// Counted spells a number with its noun, as in "1 replica" and "3 replicas".
func Counted(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return strconv.Itoa(n) + " " + noun + "s"
}
