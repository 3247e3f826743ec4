package policy

import (
	"fmt"
	"strings"
	"time"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/topology"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

// Reasons of findings on RabbitMQ.
const (
	ReasonQuorumQueue        = "QuorumQueue"
	ReasonQueueMissing       = "QueueMissing"
	ReasonBindingMissing     = "BindingMissing"
	ReasonBindingFragile     = "BindingFragile"
	ReasonAlternateExchange  = "AlternateExchange"
	ReasonClassicQueue       = "ClassicQueue"
	ReasonTransientQueue     = "TransientQueue"
	ReasonQueueUnavailable   = "QueueUnavailable"
	ReasonMembersOffline     = "MembersOffline"
	ReasonTooFewMembers      = "TooFewMembers"
	ReasonQueueExpires       = "QueueExpires"
	ReasonMessagesExpire     = "MessagesExpire"
	ReasonDropHead           = "DropHead"
	ReasonQueueNearlyFull    = "QueueNearlyFull"
	ReasonDeliveryLimit      = "DeliveryLimit"
	ReasonResourceAlarm      = "ResourceAlarm"
	ReasonAmbiguousPolicy    = "AmbiguousPolicy"
	ReasonBrokerSilent       = "BrokerSilent"
	ReasonConsumersAck       = "ConsumersAck"
	ReasonConsumersUnseen    = "ConsumersUnseen"
	ReasonAutomaticAcks      = "AutomaticAcks"
	ReasonUnboundedPrefetch  = "UnboundedPrefetch"
	ReasonConsumerTimeout    = "ConsumerTimeout"
	ReasonOrderNotKept       = "OrderNotKept"
	ReasonBrokerRetries      = "BrokerRetries"
	ReasonRetriesInPlace     = "RetriesInPlace"
	ReasonLadderIncomplete   = "LadderIncomplete"
	ReasonStrayBinding       = "StrayBinding"
	ReasonDelayShortened     = "DelayShortened"
	ReasonRequeueUnbounded   = "RequeueUnbounded"
	ReasonRejectsDropped     = "RejectsDropped"
	ReasonRejectsDiverted    = "RejectsDiverted"
	ReasonRejectsUnconfirmed = "RejectsUnconfirmed"
	ReasonDeadLettersHeld    = "DeadLettersHeld"
	ReasonDeadLettersParked  = "DeadLettersParked"
)

// rabbitAudit collects one policy's findings. Each hop ends with the finding that it has when all
// is well, which any worse one outweighs.
type rabbitAudit struct {
	Report
	live   *topology.RabbitSnapshot
	policy *topology.Policy
	// source is nil while the queue does not exist, and ladder when the policy has none.
	source   *topology.RabbitQueue
	settings topology.QueueSettings
	ladder   *topology.Ladder
}

// AuditRabbitMQ judges what a virtual host does with the policy's messages now.
func AuditRabbitMQ(live *topology.RabbitSnapshot, p *topology.Policy, now time.Time) Report {
	a := &rabbitAudit{live: live, policy: p, source: live.Queue(p.RabbitMQ.Queue), ladder: live.Ladder(p)}
	if a.source == nil {
		a.sourceMissing()
		return a.Report
	}
	a.settings = live.Settings(a.source)
	a.Depth = depth(a.source)
	a.storage()
	a.delivery()
	if p.Guarantee == delivery.AtMostOnce {
		return a.Report
	}
	if a.rejectsEnterLadder() {
		a.retry()
		a.deadLetter()
		a.DeadLetters, a.OldestDeadLetter = depth(live.Queue(topology.DeadLetterQueue(a.source.Name))), live.ParkedSince(p, now)
	}
	return a.Report
}

func depth(q *topology.RabbitQueue) *int64 {
	if q == nil || q.Counts == nil {
		return nil
	}
	return new(q.Counts.Messages)
}

// find returns the finding for more detail. The pointer is good until the next call.
func (a *rabbitAudit) find(hop Hop, state v1alpha1.State, reason, format string, args ...any) *Finding {
	a.Findings = append(a.Findings, Finding{Hop: hop, State: state, Reason: reason, Summary: fmt.Sprintf(format, args...)})
	return &a.Findings[len(a.Findings)-1]
}

// loses records a setting under which the broker may already have discarded messages.
func (a *rabbitAudit) loses(hop Hop, reason string, origin topology.Origin, queue, format string, args ...any) {
	f := a.find(hop, Broken, reason, "%s %s", origin, fmt.Sprintf(format, args...))
	f.Loss, f.Remedy = true, undo(origin, queue)
}

// undo says how to free a queue of a setting.
func undo(origin topology.Origin, queue string) string {
	switch origin.Kind {
	case topology.FromPolicy:
		return fmt.Sprintf("exclude %s from broker policy %s", queue, origin.Name)
	case topology.FromOperatorPolicy:
		return fmt.Sprintf("exclude %s from operator policy %s", queue, origin.Name)
	case topology.FromArgument:
		return fmt.Sprintf("replace %s by a queue without the argument %s", queue, origin.Name)
	}
	return fmt.Sprintf("set management to Full or RetryOnly, so that Waybill configures %s", queue)
}

// restore is the remedy for an object that is missing. ofSource marks one that RetryOnly leaves alone.
func (a *rabbitAudit) restore(o topology.Object, ofSource bool) string {
	switch {
	case ofSource && a.policy.Management != topology.Full:
		return fmt.Sprintf("create %s, or set management to Full", o)
	case a.policy.Management == topology.Observe:
		return "set management to Full or RetryOnly, so that Waybill builds the retry ladder"
	}
	return fmt.Sprintf("see the condition Programmed for why Waybill has not made %s", o)
}

// LacksRoute reports whether the finding is of a missing queue or binding, for lack of which an
// exchange confirms messages that the policy never gets.
func (f Finding) LacksRoute() bool {
	return f.Reason == ReasonQueueMissing || f.Reason == ReasonBindingMissing
}

func (a *rabbitAudit) sourceMissing() {
	p := a.policy
	queue := topology.Object{Kind: topology.Queue, Name: p.RabbitMQ.Queue}
	f := a.find(Storage, Broken, ReasonQueueMissing, "%s does not exist", queue)
	f.Remedy = a.restore(queue, true)
	if p.DeclaredByApplication {
		f.Remedy = "start the application that declares " + queue.String()
	}
	// Where Waybill makes the queue again, that repair opens the incident.
	f.Loss = p.HasSeen(queue) && (p.DeclaredByApplication || p.Management != topology.Full)
	hops := []Hop{Delivery, Retry, DeadLetter}
	if p.Guarantee == delivery.AtMostOnce {
		hops = hops[:1]
	}
	for _, hop := range hops {
		a.find(hop, Unknown, ReasonQueueMissing, "there is no queue to read")
	}
}

func (a *rabbitAudit) storage() {
	q, s := a.source, a.settings
	a.subscription()
	a.holds(Storage, q, s)
	keepsDeadLetters := s.DeadLetterExchange.Set
	switch ttl := s.MessageTTL; {
	case a.policy.Guarantee == delivery.AtMostOnce:
	case ttl.Set && !keepsDeadLetters:
		a.loses(Storage, ReasonMessagesExpire, ttl.Origin, q.Name, "deletes messages after %s", milliseconds(ttl.Value))
	case ttl.Set:
		a.find(Storage, AtRisk, ReasonMessagesExpire, "%s dead-letters messages that wait for %s", ttl.Origin, milliseconds(ttl.Value)).Remedy = undo(ttl.Origin, q.Name)
	}
	if alarms := a.live.Cluster.Alarms; len(alarms) > 0 {
		a.find(Storage, AtRisk, ReasonResourceAlarm, "the broker blocks publishers: %s", strings.Join(alarms, ", ")).Remedy = "free memory or disk space on the broker"
	}
	if a.live.LeadersUnread != "" {
		a.find(Storage, Unknown, ReasonBrokerSilent, "%s", a.live.LeadersUnread).Remedy = "check that all the broker's nodes answer, and its log for an Erlang process limit that is too low"
	}
	if q.Type == topology.Quorum {
		a.find(Storage, Verified, ReasonQuorumQueue, "quorum queue, %d of %d members online", q.Online, len(q.Members))
	}
}

func (a *rabbitAudit) subscription() {
	p := a.policy
	for _, b := range topology.SourceBindings(p) {
		if !a.live.Bound(b) {
			f := a.find(Storage, Broken, ReasonBindingMissing, "exchange %s does not route %q to the queue", b.From, b.Key)
			f.Remedy, f.Loss = a.restore(b.Object(), true), p.HasSeen(b.Object()) && p.Management != topology.Full
			break
		}
	}
	x := a.live.Exchange(p.SourceExchange)
	if p.SourceExchange == "" || x == nil {
		return
	}
	if alternate := a.live.Alternate(x); alternate != "" {
		a.find(Storage, AtRisk, ReasonAlternateExchange, "exchange %s passes what it cannot route to %s, so publishers would not notice a lost binding", x.Name, alternate).
			Remedy = fmt.Sprintf("watch what arrives at exchange %s, or take the alternate exchange off %s", alternate, x.Name)
	}
	if x.Transient {
		a.find(Storage, AtRisk, ReasonBindingFragile, "exchange %s is transient or deletes itself, and its bindings go with it", x.Name).
			Remedy = fmt.Sprintf("declare exchange %s as durable, without auto-delete", x.Name)
	}
	for _, key := range p.RoutingKeys {
		if x.Type == "direct" && strings.ContainsAny(key, "*#") {
			a.find(Storage, AtRisk, ReasonBindingFragile, "exchange %s is direct and takes %q literally", x.Name, key).Remedy = "list each routing key, or use a topic exchange"
			break
		}
	}
}

func milliseconds(ms int64) string {
	return delivery.FormatDuration(time.Duration(ms) * time.Millisecond)
}
