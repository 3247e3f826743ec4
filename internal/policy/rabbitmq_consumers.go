package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/waybill-operator/waybill/internal/topology"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

// defaultConsumerTimeout is the broker's, and is assumed until a consumer shows the real one.
const defaultConsumerTimeout = 30 * time.Minute

// isWaybill knows the library and the dispatcher by their tag.
func isWaybill(c topology.RabbitConsumer) bool {
	return strings.HasPrefix(c.Tag, delivery.LibraryClientID) || strings.HasPrefix(c.Tag, delivery.DispatcherClientID)
}

func isForeign(c topology.RabbitConsumer) bool { return !isWaybill(c) }

// culprit names the first by tag of the consumers that match, or is empty.
func (a *rabbitAudit) culprit(match func(topology.RabbitConsumer) bool) string {
	matching := slices.DeleteFunc(slices.Clone(a.source.Consumers), func(c topology.RabbitConsumer) bool { return !match(c) })
	if len(matching) == 0 {
		return ""
	}
	c := slices.MinFunc(matching, func(a, b topology.RabbitConsumer) int {
		return cmp.Or(cmp.Compare(a.Tag, b.Tag), cmp.Compare(a.Host, b.Host), cmp.Compare(a.User, b.User))
	})
	name := fmt.Sprintf("consumer %q", c.Tag)
	if c.User != "" && c.Host != "" {
		name += fmt.Sprintf(" (user %s at %s)", c.User, c.Host)
	}
	if len(matching) > 1 {
		name += fmt.Sprintf(", like %d more,", len(matching)-1)
	}
	return name
}

func (a *rabbitAudit) delivery() {
	q := a.source
	if a.live.ConsumersUnread != "" {
		a.find(Delivery, Unknown, ReasonBrokerSilent, "consumers cannot be listed: %s", a.live.ConsumersUnread).
			Remedy = "turn off management.disable_stats and management_agent.disable_metrics_collector on the broker"
		return
	}
	a.order()
	mayLose := a.policy.Guarantee == delivery.AtMostOnce
	if !mayLose {
		a.acks()
		a.ackDeadline()
	}
	switch {
	case a.consumersUnlisted():
		a.Unsettled = true
		a.find(Delivery, Declared, ReasonConsumersUnseen, "the broker has yet to list every consumer")
	case len(q.Consumers) == 0:
		a.find(Delivery, Declared, ReasonConsumersUnseen, "no consumer seen yet")
	case mayLose && a.culprit(func(c topology.RabbitConsumer) bool { return !c.AutoAck && isForeign(c) }) != "":
		a.find(Delivery, Declared, ReasonConsumersAck, "consumers ack by hand, and must do so before they handle a message")
	case mayLose:
		a.find(Delivery, Verified, ReasonConsumersAck, "every consumer acks before it handles a message")
	default:
		a.find(Delivery, Verified, ReasonConsumersAck, "every consumer acks by hand, prefetch %s", prefetchRange(q.Consumers))
	}
}

// consumersUnlisted reports whether the broker counts more consumers of the queue than it has listed.
func (a *rabbitAudit) consumersUnlisted() bool {
	return a.source.Counts != nil && a.source.Counts.Consumers > len(a.source.Consumers)
}

func prefetchRange(consumers []topology.RabbitConsumer) string {
	low, high := consumers[0].Prefetch, consumers[0].Prefetch
	for _, c := range consumers {
		low, high = min(low, c.Prefetch), max(high, c.Prefetch)
	}
	if low == high {
		return fmt.Sprint(low)
	}
	return fmt.Sprintf("%d to %d", low, high)
}

func (a *rabbitAudit) acks() {
	if who := a.culprit(func(c topology.RabbitConsumer) bool { return c.AutoAck }); who != "" {
		f := a.find(Delivery, Broken, ReasonAutomaticAcks, "%s acks automatically", who)
		f.Loss, f.Remedy = true, "turn off automatic acks, and ack each message after its work is done"
	}
	if who := a.culprit(func(c topology.RabbitConsumer) bool { return !c.AutoAck && c.Prefetch == 0 }); who != "" {
		a.find(Delivery, AtRisk, ReasonUnboundedPrefetch, "%s has no prefetch bound", who).
			Remedy = fmt.Sprintf("call basic.qos with a prefetch count such as %d before consuming", a.policy.Concurrency)
	}
}

func (a *rabbitAudit) order() {
	if a.policy.Ordering != delivery.PerKey {
		return
	}
	if single, _ := a.source.Arguments["x-single-active-consumer"].(bool); !single {
		f := a.find(Delivery, AtRisk, ReasonOrderNotKept, "the queue has no single active consumer, so a second consumer would break the order of a key")
		f.Remedy = "run one consumer, or move to a queue with x-single-active-consumer"
		if n := len(a.source.Consumers); n > 1 {
			f.State, f.Summary = Broken, fmt.Sprintf("%d consumers share the queue, which breaks the order of a key", n)
		}
	}
}

// ackDeadline compares how long a message may stay unacknowledged with how long the broker waits.
// Past that it closes the channel, and all that the consumer holds is delivered again.
func (a *rabbitAudit) ackDeadline() {
	p := a.policy
	limit := topology.Forever
	if timeout := a.settings.ConsumerTimeout; timeout.Set {
		limit = time.Duration(timeout.Value) * time.Millisecond
	} else if !slices.ContainsFunc(a.source.Consumers, func(c topology.RabbitConsumer) bool { return c.Timeout > 0 }) {
		limit = defaultConsumerTimeout
	}
	for _, c := range a.source.Consumers {
		if c.Timeout > 0 {
			limit = min(limit, c.Timeout)
		}
	}
	needed, what := p.Timeout, "processing.timeout is"
	if p.Ordering == delivery.PerKey {
		what = "retries in place can take"
		for _, delay := range p.Retry.Delays() {
			needed += delay + p.Timeout
		}
	}
	if needed >= limit {
		a.find(Delivery, AtRisk, ReasonConsumerTimeout, "%s %s, and the broker waits %s for an ack", what, delivery.FormatDuration(needed), delivery.FormatDuration(limit)).
			Remedy = "lower processing.timeout or the retries in place, or raise the broker's consumer timeout"
	}
}
