package policy

import (
	"fmt"
	"slices"
	"strings"

	"github.com/waybill-operator/waybill/internal/topology"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

// rejectsEnterLadder otherwise judges Retry and DeadLetter by where the rejects go instead.
func (a *rabbitAudit) rejectsEnterLadder() bool {
	q, to := a.source, a.settings.DeadLetterExchange
	route := topology.RouteExchange(q.Name)
	switch obstacle := a.live.Obstacle(a.policy); {
	case obstacle != nil:
		cause, remedy, _ := strings.Cut(obstacle.Message, ": ")
		a.find(Retry, Broken, obstacle.Reason, "%s", cause).Remedy = remedy
		a.find(DeadLetter, Broken, obstacle.Reason, "%s", cause)
	case a.ladder != nil && to.Value == route:
		return true
	case to.Set:
		a.diverted(to)
	default:
		a.find(Retry, Broken, ReasonRejectsDropped, "a rejected message is not retried")
		f := a.find(DeadLetter, Broken, ReasonRejectsDropped, "queue %s has no dead-letter exchange, so it drops rejected messages", q.Name)
		// Where Waybill steers the queue again, that repair opens the incident.
		f.Loss, f.Remedy = a.policy.Management == topology.Observe, undo(topology.Origin{}, q.Name)
		if a.policy.Management != topology.Observe {
			f.Remedy = "see the condition Programmed for why Waybill does not steer queue " + q.Name
		}
		if name := a.settings.Policy; name != "" {
			f.Summary = fmt.Sprintf("policy %s leaves queue %s no dead-letter exchange, so it drops rejected messages", name, q.Name)
		}
	}
	return false
}

// diverted judges a queue whose dead letters go to an exchange of someone else's.
func (a *rabbitAudit) diverted(to topology.Setting[string]) {
	q := a.source
	switch {
	case a.policy.Ordering == delivery.PerKey:
		a.retriesInPlace()
	case a.policy.Retry.MaxAttempts > 1:
		f := a.find(Retry, Broken, ReasonRejectsDiverted, "no retries: %s sends rejects to exchange %q", to.Origin, to.Value)
		f.Remedy = undo(to.Origin, q.Name)
	default:
		a.find(Retry, Declared, ReasonRejectsDiverted, "1 attempt, unless exchange %q sends rejects back", to.Value)
	}
	a.handsOver(DeadLetter, q, a.settings)
	a.held(DeadLetter, q, false)
	a.find(DeadLetter, Declared, ReasonRejectsDiverted, "dead letters go to exchange %q, which Waybill does not follow", to.Value)
}

func (a *rabbitAudit) retry() {
	l, source := a.ladder, a.source
	missing := l.MissingForRetries()
	a.incomplete(Retry, missing)
	if strays := l.Strays(); len(strays) > 0 {
		a.find(Retry, Broken, ReasonStrayBinding, "%s copies or diverts rejected messages", strays[0].Object()).Remedy = "remove " + strays[0].Object().String()
	}
	if len(l.Tiers) > 0 {
		a.handsOver(Retry, source, a.settings)
	}
	before := len(a.Findings)
	for _, tier := range slices.Concat(l.Tiers, l.Retired) {
		if q := a.live.Queue(tier.Name(l.Queue)); q != nil {
			a.tier(tier, q, len(missing) > 0)
		}
	}
	a.Findings = append(a.Findings[:before], onePerReason(a.Findings[before:])...)
	a.requeues()
	switch {
	case a.policy.Ordering == delivery.PerKey:
		a.retriesInPlace()
	case len(l.Tiers) == 0:
		a.find(Retry, Verified, ReasonBrokerRetries, "1 attempt, no retries%s", draining(l))
	default:
		a.find(Retry, Verified, ReasonBrokerRetries, "%s, by the broker%s", schedule(a.policy), draining(l))
	}
	if key := a.settings.DeadLetterKey; key.Set {
		a.find(Retry, Verified, ReasonBrokerRetries, "%s replaces the routing key", key.Origin).
			Remedy = fmt.Sprintf("%s, or retries and dead letters get the routing key %q", undo(key.Origin, source.Name), key.Value)
	}
}

// onePerReason keeps a catch-all policy from giving a warning for each of nineteen tiers.
func onePerReason(ofTiers []Finding) []Finding {
	var kept []Finding
	counts := map[string]int{}
	for _, f := range ofTiers {
		if counts[f.Reason]++; counts[f.Reason] == 1 {
			kept = append(kept, f)
		}
	}
	for i, f := range kept {
		if more := counts[f.Reason] - 1; more > 0 {
			kept[i].Remedy += " (likewise for " + topology.Counted(more, "more tier") + ")"
		}
	}
	return kept
}

func draining(l *topology.Ladder) string {
	if len(l.Retired) == 0 {
		return ""
	}
	return "; " + topology.Counted(len(l.Retired), "retired tier") + " left to drain"
}

func (a *rabbitAudit) tier(tier topology.Tier, q *topology.RabbitQueue, cut bool) {
	s := a.live.Settings(q)
	a.holds(Retry, q, s)
	a.handsOver(Retry, q, s)
	a.held(Retry, q, cut)
	if back := topology.BackExchange(a.ladder.Queue, tier.N); s.DeadLetterExchange.Value != back {
		a.find(Retry, Broken, ReasonLadderIncomplete, "queue %s does not return messages through %s", q.Name, back).Remedy = fmt.Sprintf("drain and delete queue %s", q.Name)
	}
	if ttl := s.MessageTTL; ttl.Value < tier.Delay.Milliseconds() {
		a.find(Retry, AtRisk, ReasonDelayShortened, "%s cuts the delay of retry %d from %s to %s", ttl.Origin, tier.N, delivery.FormatDuration(tier.Delay), milliseconds(ttl.Value)).
			Remedy = undo(ttl.Origin, q.Name)
	}
}

// requeues looks at the way round the ladder: a message that its consumer puts straight back.
func (a *rabbitAudit) requeues() {
	if a.source.Type != topology.Quorum {
		return
	}
	if !a.settings.DeliveryLimit.Set {
		a.find(Retry, AtRisk, ReasonRequeueUnbounded, "queue %s has no delivery limit, so a message that is requeued or crashes its consumer comes back for ever", a.source.Name).
			Remedy = "set delivery-limit in a broker policy for queue " + a.source.Name
	}
	if who := a.culprit(isForeign); who != "" && a.live.Version.AtLeast(4, 3) {
		a.find(Retry, AtRisk, ReasonRequeueUnbounded, "on RabbitMQ %s a nack with requeue is not counted, so %s could loop a message for ever", a.live.Version, who).
			Remedy = "have consumers use basic.reject, or nack without requeue"
	}
}

func (a *rabbitAudit) retriesInPlace() {
	if who := a.culprit(isForeign); who != "" {
		a.find(Retry, Declared, ReasonRetriesInPlace, "%s must retry in place by itself: a reject is dead-lettered at once", who).
			Remedy = "consume with the Go library or the dispatcher, which retry in place and keep each key in order"
		return
	}
	state := Verified
	if len(a.source.Consumers) == 0 || a.consumersUnlisted() {
		state = Declared
	}
	a.find(Retry, state, ReasonRetriesInPlace, "%s, in place, by the library or the dispatcher", schedule(a.policy))
}

func (a *rabbitAudit) incomplete(hop Hop, missing []topology.Object) {
	if len(missing) == 0 {
		return
	}
	f := a.find(hop, Broken, ReasonLadderIncomplete, "%s is missing", missing[0])
	if len(missing) > 1 {
		f.Summary += fmt.Sprintf(", with %d more of the retry ladder", len(missing)-1)
	}
	f.Remedy = a.restore(missing[0], false)
}

func (a *rabbitAudit) deadLetter() {
	missing := a.ladder.MissingForParking()
	a.incomplete(DeadLetter, missing)
	q := a.live.Queue(topology.DeadLetterQueue(a.source.Name))
	if q != nil {
		a.deadLetterQueue(q)
	}
	a.handsOver(DeadLetter, a.source, a.settings)
	a.held(DeadLetter, a.source, len(missing) > 0)
}

func (a *rabbitAudit) deadLetterQueue(q *topology.RabbitQueue) {
	s, retention := a.live.Settings(q), a.policy.DeadLetterRetention
	ttl := s.MessageTTL
	if ttl.Set && ttl.Value < retention.Milliseconds() {
		a.loses(DeadLetter, ReasonMessagesExpire, ttl.Origin, q.Name, "expires dead letters after %s", milliseconds(ttl.Value))
	}
	a.holds(DeadLetter, q, s)
	if limit := s.DeliveryLimit; limit.Set {
		a.loses(DeadLetter, ReasonDeliveryLimit, limit.Origin, q.Name, "sets a delivery limit of %d, which deletes dead letters that are looked at more often", limit.Value)
	}
	if !s.RefusesWhenFull() && !s.MaxLength.Set && !s.MaxBytes.Set {
		a.find(DeadLetter, Broken, ReasonDropHead, "%s sets drop-head, so any length limit deletes dead letters", s.Overflow.Origin).Remedy = undo(s.Overflow.Origin, q.Name)
	}
	kept := "until they are removed"
	if ttl.Set {
		kept = "for " + milliseconds(ttl.Value)
	}
	a.find(DeadLetter, Verified, ReasonDeadLettersParked, "kept in %s %s", q.Name, kept)
}
