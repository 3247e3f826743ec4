package topology

import "github.com/waybill-operator/waybill/pkg/delivery"

func quorumArguments(p *Policy) Table {
	return marked(p, Table{
		"x-queue-type":                string(Quorum),
		"x-quorum-initial-group-size": int64(p.Durability.ForNew().Replicas),
		"x-" + keyOverflow:            rejectPublish,
	})
}

// Dead-lettering is set by arguments, since a broker policy can be outranked or deleted, and a
// queue that leaves at-least-once deletes the dead letters that it holds.
func deadLetteringTo(exchange string, arguments Table) Table {
	arguments["x-"+keyDeadLetterTo], arguments["x-"+keyStrategy] = exchange, atLeastOnce
	return arguments
}

func sourceArguments(p *Policy) Table {
	arguments := quorumArguments(p)
	if p.Ordering == delivery.PerKey {
		arguments["x-single-active-consumer"] = true
	}
	if p.Guarantee == delivery.AtMostOnce {
		return arguments
	}
	for key, value := range deliveryBounds(p) {
		arguments["x-"+key] = value
	}
	return deadLetteringTo(RouteExchange(p.RabbitMQ.Queue), arguments)
}

// deliveryBounds end a loop of requeues or crashes. They cannot follow retry, as arguments are
// fixed, so the limit leaves the most attempts room for as many consumer restarts. Under PerKey a
// message stays unacknowledged through all its retries, and the consumer does the counting; no
// limit at all would requeue to the back.
func deliveryBounds(p *Policy) Table {
	if p.Ordering == delivery.PerKey {
		return Table{keyDeliveryLimit: int64(1_000_000), keyConsumerTimeout: delivery.Day.Milliseconds()}
	}
	return Table{keyDeliveryLimit: int64(2 * delivery.MaxAttemptsLimit)}
}

// AttemptJournal is the stream in which the library and the dispatcher count attempts. They declare
// it themselves, so that other consumers do not pay for it.
func AttemptJournal(queue string) string { return RabbitMQName(queue, "attempts") }

// AttemptJournalArguments are the arguments of the AttemptJournal.
func AttemptJournalArguments(s delivery.Settings) Table {
	return marked(&Policy{Settings: s, Owner: s.Policy}, Table{
		"x-queue-type":                    "stream",
		"x-" + keyMaxBytes:                int64(8 << 20),
		"x-stream-max-segment-size-bytes": int64(1 << 20),
	})
}

func (l *Ladder) tierArguments(t Tier) Table {
	arguments := deadLetteringTo(BackExchange(l.Queue, t.N), quorumArguments(l.policy))
	arguments["x-"+keyMessageTTL], arguments[markTier] = t.Delay.Milliseconds(), int64(t.N)
	return arguments
}

func (l *Ladder) deadLetterArguments() Table {
	arguments := quorumArguments(l.policy)
	// Each look at a dead letter counts as a delivery. Older brokers refuse -1 and need none.
	if l.live.Version.LimitsDeliveries() {
		arguments["x-"+keyDeliveryLimit] = noLimit
	}
	return arguments
}
