package topology

import (
	"fmt"
	"slices"
	"strconv"
)

// Reasons that only Kafka gives.
const (
	// ReasonRefused is a request that the broker turned down for a reason of its own.
	ReasonRefused = "Refused"
	// ReasonTooFewReplicas is a declared minInSyncReplicas above the replicas that a topic has.
	ReasonTooFewReplicas = "TooFewReplicas"
	// ReasonNewerMark is a throttle that a later version of Waybill set.
	ReasonNewerMark = "NewerMark"
)

// planCopies brings a topic up to its floors. Each step follows from the broker's state alone, so
// a manager can stop anywhere: throttle and move, wait, remove the throttle, and raise
// min.insync.replicas last, since doing that sooner would stop writes.
func (k *kafkaPlanner) planCopies(t *TopicState, floors Durability, highestInSync int) {
	if t.Config.UncleanElection {
		k.set(t, ConfigUncleanElection, "false", Change{Exposure: "a replica that lacked acknowledged messages could have become leader"})
	}
	floors.Replicas = max(floors.Replicas, t.Replicas())
	short, lax := t.Replicas() < floors.Replicas, t.Config.MinInSync < floors.MinInSyncReplicas
	if (short || floors.MinInSyncReplicas > floors.Replicas) && !k.fits(t, floors) {
		return
	}
	if !k.planMove(t, floors.Replicas) {
		// What Full would do next is listed by a policy that may not do it.
		if t != k.source && k.p.Management != Observe || k.p.OwnsSource {
			return
		}
	} else if lax && t.InSync() < floors.MinInSyncReplicas && k.mayWrite(t) {
		k.wait("%s of topic %s rises to %d once that many replicas of every partition are in sync",
			ConfigMinInSync, t.Name, floors.MinInSyncReplicas)
		return
	}
	if lax {
		wanted := floors.MinInSyncReplicas
		if t.InSync() >= highestInSync {
			wanted = highestInSync
		}
		k.set(t, ConfigMinInSync, strconv.Itoa(wanted), Change{
			Exposure: fmt.Sprintf("writes could be acknowledged with only %s in sync", Counted(t.Config.MinInSync, "replica")),
		})
	}
}

// planMove takes the next step towards the wanted replicas, and reports whether the topic has them.
func (k *kafkaPlanner) planMove(t *TopicState, wanted int) (done bool) {
	mark, have := t.Config.ThrottleMark(), t.Replicas()
	done = have >= wanted
	switch online := k.state.OnlineBrokers(); {
	case done && !mark.Present():
	case !k.mayWrite(t):
		if !done && t.Moving() == 0 {
			k.move(t, wanted)
		}
	case mark.Version > throttleMarkVersion:
		k.block(ReasonNewerMark, "the throttle of topic %s has mark version %d, and this manager knows %d: upgrade Waybill",
			t.Name, mark.Version, throttleMarkVersion)
	case t.MovesErr != nil:
		k.unread(t.MovesErr)
	case t.Moving() > 0:
		if !done {
			k.wait("topic %s is going from %d to %d replicas", t.Name, have, wanted)
		}
	case done:
		// Kafka changes no setting of a broker that is down, and the mark is all that leads back to it.
		if !slices.ContainsFunc(k.state.Brokers, func(b KafkaBroker) bool { return !b.Online && slices.Contains(mark.Rated, b.ID) }) {
			k.release(t)
		}
	case len(online) < wanted:
		k.wait("topic %s gets %d replicas once that many brokers are online, and now %d are", t.Name, wanted, len(online))
	default:
		k.move(t, wanted)
	}
	return done
}

func (k *kafkaPlanner) move(t *TopicState, wanted int) {
	placed := PlaceReplicas(t, k.state.Brokers, wanted)
	k.add(t, Change{
		Action: Update, Setting: "replicas", Op: MoveReplicas{OnTopic(t.Name), placed, throttleFor(t, placed)},
		Description: fmt.Sprintf("raise the replicas of topic %s from %d to %d", t.Name, t.Replicas(), wanted),
		Exposure:    "messages were kept on only " + Counted(t.Replicas(), "replica"),
	})
}

func (k *kafkaPlanner) release(t *TopicState) {
	k.add(t, Change{
		Action: Update, Setting: "throttle", Routine: true, Op: ReleaseThrottle{OnTopic(t.Name)},
		Description: "remove the replication throttle of topic " + t.Name,
	})
}

// PlanKafkaRelease is what a deleted policy has left to do: it lets each move end, and removes its throttle.
func PlanKafkaRelease(p *Policy, state *KafkaState) Plan {
	k := newKafkaPlanner(p, state)
	for _, name := range k.route.Topics() {
		if t := state.Topics[name]; t.Err != nil && k.writes(t) {
			k.unread(t.Err)
		}
	}
	for _, t := range k.throttled() {
		if k.planMove(t, 0); t.Moving() > 0 {
			k.wait("the replicas of topic %s are still moving", t.Name)
		} else if len(k.plan.Changes) == 0 {
			k.wait("a broker that the throttle of topic %s was set on is offline", t.Name)
		}
	}
	return k.plan
}

// writes reports whether the policy's changes to the topic are made.
func (k *kafkaPlanner) writes(t *TopicState) bool { return k.p.Management != Observe && k.mayWrite(t) }

// throttled lists the topics whose throttle is the policy's to remove.
func (k *kafkaPlanner) throttled() (topics []*TopicState) {
	for _, name := range k.route.Topics() {
		if t := k.state.Topics[name]; t.Config.ThrottleMark().Present() && k.writes(t) {
			topics = append(topics, t)
		}
	}
	return topics
}

func (k *kafkaPlanner) startsThrottle(change Change) bool {
	move, ok := change.Op.(MoveReplicas)
	return ok && move.Throttle != nil && k.writes(k.state.Topics[move.TopicName()])
}
