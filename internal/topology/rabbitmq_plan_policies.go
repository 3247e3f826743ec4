package topology

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/waybill-operator/waybill/pkg/delivery"
)

// steeringPriority is high, so that a catch-all policy added later seldom outranks Waybill's: the
// queue would stop dead-lettering until the next audit.
const steeringPriority = 1000

// steeringName is the broker policy with which Waybill sets what a queue's arguments do not.
func steeringName(queue string) string { return "waybill." + queue }

// releaseName is the broker policy that exists for an instant to wake a queue.
func releaseName(queue string) string { return "waybill-release." + queue }

// displaced is the policy that would apply to the queue without Waybill's.
func (s *RabbitSnapshot) displaced(queue string, queueType QueueType) RabbitPolicy {
	policy, _ := s.policies.winner(queue, queueType, steeringName(queue), releaseName(queue))
	return policy
}

// steering is the policy that gives a queue these keys. Only one policy applies to a queue, so it
// carries on the keys of the one that it displaces.
func (s *RabbitSnapshot) steering(queue string, queueType QueueType, keys Table) RabbitPolicy {
	displaced := s.displaced(queue, queueType)
	wanted := RabbitPolicy{Name: steeringName(queue), Pattern: ExactPattern(queue), ApplyTo: "queues", Priority: steeringPriority, Definition: Table{}}
	if live, exists := s.policies.byName[wanted.Name]; exists {
		wanted.Priority = live.Priority
	}
	if displaced.Name != "" {
		wanted.Priority = max(wanted.Priority, displaced.Priority+1)
	}
	maps.Copy(wanted.Definition, displaced.Definition)
	maps.Copy(wanted.Definition, keys)
	return wanted
}

// ensurePolicy returns nil when nothing differs.
func (pl *rabbitPlanner) ensurePolicy(wanted RabbitPolicy) *Change {
	live, exists := pl.live.policies.byName[wanted.Name]
	if exists && live.ApplyTo == wanted.ApplyTo && live.Priority == wanted.Priority && sameTable(live.Definition, wanted.Definition) {
		return nil
	}
	var settings []string
	for _, key := range slices.Sorted(maps.Keys(wanted.Definition)) {
		value := wanted.Definition[key]
		if n, ok := wanted.Definition.Number(key); ok {
			value = n
		}
		settings = append(settings, fmt.Sprintf("%s=%v", key, value))
	}
	detail := fmt.Sprintf(" at priority %d with %s", wanted.Priority, strings.Join(settings, ", "))
	if !exists {
		return pl.add(Create, policyObject(wanted.Name), PutPolicy(wanted), detail)
	}
	change := pl.add(Update, policyObject(wanted.Name), PutPolicy(wanted), detail)
	change.Setting = "definition"
	return change
}

// dropSteering returns nil when there is none.
func (pl *rabbitPlanner) dropSteering(queue string) *Change {
	if p, exists := pl.live.policies.byName[steeringName(queue)]; exists && p.Pattern == ExactPattern(queue) {
		change := pl.add(Delete, policyObject(p.Name), DeletePolicy{Name: p.Name}, "")
		change.Routine = true
		return change
	}
	return nil
}

// planSteering leads the rejects of a queue that Waybill did not make into the ladder. It does not
// wait for the application to declare the queue, so that the first reject is already caught.
func (pl *rabbitPlanner) planSteering() {
	queue, q := pl.ladder.Queue, pl.source
	if q == nil && pl.makesSource() || q != nil && q.Arguments["x-"+keyDeadLetterTo] != nil && q.Arguments[markQueue] != nil {
		pl.dropSteering(queue)
		return
	}
	queueType, keys := Quorum, Table{keyDeadLetterTo: RouteExchange(queue)}
	if q != nil {
		queueType = q.Type
	}
	displaced := pl.live.displaced(queue, queueType)
	// A classic queue would ignore the whole policy if it held a key for quorum queues.
	if queueType == Quorum {
		keys[keyStrategy], keys[keyOverflow] = atLeastOnce, rejectPublish
		for key, value := range deliveryBounds(pl.policy) {
			if displaced.Definition[key] == nil {
				keys[key] = value
			}
		}
	}
	wanted := pl.live.steering(queue, queueType, keys)
	delete(wanted.Definition, keyDeadLetterKey)
	change := pl.ensurePolicy(wanted)
	if change == nil || q == nil {
		return
	}
	current := pl.live.Settings(q).DeadLetterExchange
	if current.Value == RouteExchange(queue) {
		// Following the displaced policy is upkeep.
		change.Routine = change.Action == Update && confirmsDeadLetters(q, pl.live.Settings(q)) == (queueType == Quorum)
		return
	}
	change.Exposure = "rejected messages did not reach the retry tiers or the dead-letter queue"
	if current.Set && change.Action == Create {
		change.Risk = fmt.Sprintf("dead letters will no longer go to exchange %q, where %s sends them", current.Value, current.Origin)
	}
}

func confirmsDeadLetters(q *RabbitQueue, settings QueueSettings) bool {
	return q.Type == Quorum && settings.DeadLetterExchange.Set && settings.ConfirmsDeadLetters() && settings.RefusesWhenFull()
}

// planDeadLetterPolicy sets the retention by a policy, which unlike an argument can be changed. It
// also lifts the delivery limit that an upgrade from 3.13 would bring.
func (pl *rabbitPlanner) planDeadLetterPolicy() {
	name, retention := DeadLetterQueue(pl.ladder.Queue), pl.policy.DeadLetterRetention
	q, keys := pl.live.Queue(name), Table{}
	if retention != Forever {
		keys[keyMessageTTL] = retention.Milliseconds()
	}
	if q != nil && q.Arguments["x-"+keyDeliveryLimit] == nil && pl.live.Version.LimitsDeliveries() {
		keys[keyDeliveryLimit] = noLimit
	}
	var change *Change
	if len(keys) == 0 {
		change = pl.dropSteering(name)
	} else {
		change = pl.ensurePolicy(pl.live.steering(name, Quorum, keys))
	}
	if change == nil || q == nil {
		return
	}
	before, cause := pl.live.policies.byName[steeringName(name)].retention(), ""
	if displaced := pl.live.displaced(name, Quorum); retention == Forever && change.Action != Create {
		// With no retention of Waybill's own, that of the policy which it displaced comes into force.
		retention, cause = displaced.retention(), ", unless the queue is first excluded from broker policy "+displaced.Name
	}
	if change.Routine = retention >= before; !change.Routine {
		change.Description = fmt.Sprintf("shorten the retention of queue %s from %s to %s", name, delivery.FormatDuration(before), delivery.FormatDuration(retention))
		change.Risk = "dead letters will be deleted after " + delivery.FormatDuration(retention) + cause
	}
}

// retention is Forever for a policy that expires no message.
func (p RabbitPolicy) retention() time.Duration {
	if ttl, ok := p.Definition.Number(keyMessageTTL); ok && ttl < Forever.Milliseconds() {
		return time.Duration(ttl) * time.Millisecond
	}
	return Forever
}

// release makes a queue route its held dead letters again, which any change of its policy does. The
// passing policy copies the one in force, so the queue's settings stay as they are throughout.
func (pl *rabbitPlanner) release(q *RabbitQueue, needed bool) {
	if q == nil {
		return
	}
	name := releaseName(q.Name)
	leftover, present := pl.live.policies.byName[name]
	present = present && leftover.Pattern == ExactPattern(q.Name)
	// A change to the steering policy wakes the queue by itself, and a copy of the old would undo it.
	steered := slices.ContainsFunc(pl.Changes, func(c Change) bool { return c.Object == policyObject(steeringName(q.Name)) })
	if needed && !present && !steered && confirmsDeadLetters(q, pl.live.Settings(q)) {
		current, _ := pl.live.policyOf(q)
		passing := RabbitPolicy{
			Name: name, Pattern: ExactPattern(q.Name), ApplyTo: "queues", Priority: current.Priority + 1,
			Definition: Table{keyOverflow: rejectPublish},
		}
		maps.Copy(passing.Definition, current.Definition)
		pl.add(Create, policyObject(name), PutPolicy(passing), ", to release held dead letters").Routine = true
		present = true
	}
	if present {
		pl.add(Delete, policyObject(name), DeletePolicy{Name: name}, "").Routine = true
	}
}
