package policy

import (
	"fmt"
	"time"

	"github.com/waybill-operator/waybill/internal/topology"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

const (
	// heldTooLong tells dead letters that are stuck from those that are on their way.
	heldTooLong = 10 * time.Second
	// heldStopsAll is dead_letter_worker_consumer_prefetch: with this many held, no other gets through.
	heldStopsAll = 32

	classicQueueRemedy = "move to a quorum queue, as docs/runbooks/classic-queue.md describes"
)

// holds checks what every queue on the route must do: be there, be copied and discard nothing.
func (a *rabbitAudit) holds(hop Hop, q *topology.RabbitQueue, s topology.QueueSettings) {
	if q.Unavailable {
		a.Unsettled = true
		f := a.find(hop, Broken, ReasonQueueUnavailable, "queue %s is down", q.Name)
		f.Remedy = "start the broker node that holds queue " + q.Name
		if q.Type == topology.Quorum {
			f.Summary = fmt.Sprintf("queue %s has no leader, with %d of %d members online", q.Name, q.Online, len(q.Members))
			f.Remedy = "bring a majority of its members back, and check rabbitmq-queues quorum_status"
		}
	}
	if s.Doubt != "" {
		a.find(hop, Unknown, ReasonAmbiguousPolicy, "%s", s.Doubt).Remedy = "give the broker policies different priorities and plain patterns, or upgrade to RabbitMQ 4.2.5"
	}
	mayLose := a.policy.Guarantee == delivery.AtMostOnce
	a.copies(hop, q, mayLose)
	if mayLose {
		return
	}
	if s.Expires.Set {
		a.loses(hop, ReasonQueueExpires, s.Expires.Origin, q.Name, "deletes queue %s with its messages when unused for %s", q.Name, milliseconds(s.Expires.Value))
	}
	var messages, bytes int64
	if q.Counts != nil {
		messages, bytes = q.Counts.Messages, q.Counts.Bytes
	}
	a.lengthLimit(hop, q, s, s.MaxLength, messages, "messages")
	a.lengthLimit(hop, q, s, s.MaxBytes, bytes, "bytes")
}

func (a *rabbitAudit) copies(hop Hop, q *topology.RabbitQueue, mayLose bool) {
	declared, members := a.policy.Durability.Replicas, len(q.Members)
	switch {
	case q.Type != topology.Quorum && q.Type != topology.Classic:
		a.find(hop, Broken, topology.ReasonUnsupportedQueueType, "queue %s has the type %s, which cannot hold a message until it is handled", q.Name, q.Type).Remedy = "use a quorum queue"
	case q.Transient && !mayLose:
		a.find(hop, Broken, ReasonTransientQueue, "queue %s is transient or deletes itself, and its messages go with it", q.Name).Remedy = classicQueueRemedy
	case q.Type == topology.Classic:
		a.find(hop, AtRisk, ReasonClassicQueue, "classic queue, on one node").Remedy = classicQueueRemedy
	case members < declared:
		a.find(hop, AtRisk, ReasonTooFewMembers, "queue %s has %s, and %d are declared", q.Name, topology.Counted(members, "member"), declared).
			Remedy = "add members with rabbitmq-queues grow, or lower durability.replicas"
	case declared == 0 && members < 3:
		a.find(hop, AtRisk, ReasonTooFewMembers, "queue %s has %s and stops with the loss of one", q.Name, topology.Counted(members, "member")).
			Remedy = fmt.Sprintf("set durability.replicas to 3 to add members, or to %d to accept this", members)
	case q.Online < members:
		a.find(hop, AtRisk, ReasonMembersOffline, "queue %s has %d of %d members online", q.Name, q.Online, members).Remedy = "start the broker nodes that are down"
	}
}

func (a *rabbitAudit) lengthLimit(hop Hop, q *topology.RabbitQueue, s topology.QueueSettings, limit topology.Setting[int64], used int64, unit string) {
	refuses := s.RefusesWhenFull() || q.Type == topology.Classic && s.Overflow.Value == "reject-publish-dlx"
	switch {
	case !limit.Set:
	case !refuses:
		origin := s.Overflow.Origin
		if !s.Overflow.Set {
			origin = limit.Origin
		}
		a.loses(hop, ReasonDropHead, origin, q.Name, "drops the oldest messages of %s past %d %s", q.Name, limit.Value, unit)
	case used >= limit.Value-limit.Value/5:
		a.find(hop, AtRisk, ReasonQueueNearlyFull, "queue %s holds %s %s, and %s refuses more than %d", q.Name, Round(used), unit, limit.Origin, limit.Value).
			Remedy = fmt.Sprintf("drain queue %s, or raise the limit of %s", q.Name, limit.Origin)
	}
}

// handsOver checks that a queue keeps each dead letter until the next queue has confirmed it.
func (a *rabbitAudit) handsOver(hop Hop, q *topology.RabbitQueue, s topology.QueueSettings) {
	switch {
	case q.Type == topology.Classic:
		a.find(hop, Broken, ReasonRejectsUnconfirmed, "a classic queue dead-letters without confirms, and requeues without limit").Remedy = classicQueueRemedy
	case !s.ConfirmsDeadLetters():
		a.loses(hop, ReasonRejectsUnconfirmed, s.Strategy.Origin, q.Name, "has %s dead-letter at most once", q.Name)
	case !s.RefusesWhenFull():
		a.loses(hop, ReasonDropHead, s.Overflow.Origin, q.Name, "sets drop-head, so %s dead-letters at most once", q.Name)
	}
}

// held reports dead letters that wait in q, at once if their way is known to be cut.
func (a *rabbitAudit) held(hop Hop, q *topology.RabbitQueue, cut bool) {
	if q.Counts == nil || q.Counts.Held == 0 || !cut && q.Counts.HeldFor < heldTooLong {
		return
	}
	f := a.find(hop, AtRisk, ReasonDeadLettersHeld, "%s dead letters are held in %s", Round(q.Counts.Held), q.Name)
	f.Remedy = fmt.Sprintf("make sure that the next queue exists and has room for the %s dead letters held in %s; the broker tries every 3 minutes", Round(q.Counts.Held), q.Name)
	if q.Counts.Held >= heldStopsAll {
		f.Summary += ", enough to stop all others"
	}
}
