package policy

import (
	"cmp"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/topology"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

// terms say where responsibility passes on at a hop, as the policy declares it.
func terms(hop Hop, spec *v1alpha1.DeliveryPolicySpec, p *topology.Policy) v1alpha1.Terms {
	byBroker := func(kafka, rabbitMQ string) string {
		if p.Kafka != nil {
			return kafka
		}
		return rabbitMQ
	}
	boundary := valueOf(spec.Boundary)
	consumer := "the consumer"
	if w := spec.WorkloadRef; w != nil {
		consumer = w.Kind + " " + w.Name
	}
	team := cmp.Or(boundary.Owner, consumer)
	if p.Dispatched {
		consumer = "the dispatcher"
	}
	atMostOnce := p.Guarantee == delivery.AtMostOnce

	switch hop {
	case Publish:
		return v1alpha1.Terms{AckPoint: "the broker's confirm", Owner: "the producer", Recovery: "send again with the same id"}
	case Storage:
		return v1alpha1.Terms{
			CommitPoint: byBroker("written to every in-sync replica", "written to a majority of members"),
			Owner:       "the broker",
			Recovery:    "another replica takes over",
		}
	case Delivery:
		if atMostOnce {
			return v1alpha1.Terms{AckPoint: "before the handler runs", Owner: consumer, Recovery: "none"}
		}
		return v1alpha1.Terms{
			AckPoint: byBroker("the offset commit, after the handler", "the ack, after the handler"),
			Owner:    consumer,
			Recovery: "an unsettled message is delivered again",
		}
	case Retry, DeadLetter:
		if atMostOnce {
			return v1alpha1.Terms{}
		}
		t := v1alpha1.Terms{AckPoint: "the next home's confirm", Owner: byBroker(consumer, "the broker"), Recovery: "dead-lettered after the last attempt"}
		if hop == DeadLetter {
			t.Owner, t.Recovery = team, "replay or discard"
		} else if p.Ordering == delivery.PerKey {
			t.AckPoint, t.Owner = "none: the message is retried in place", consumer
		}
		return t
	case Effect:
		t := v1alpha1.Terms{CommitPoint: commitPoints[p.Boundary], Owner: team}
		if t.CommitPoint != "" && boundary.Covers != "" {
			t.CommitPoint += ", over " + boundary.Covers
		}
		return t
	}
	t := v1alpha1.Terms{Owner: team}
	for _, effect := range boundary.SideEffects {
		if Hop(effect.Name) == hop {
			t.Recovery = effect.Recovery
		}
	}
	return t
}

var commitPoints = map[delivery.BoundaryType]string{
	delivery.PostgresTransaction: "the PostgreSQL commit",
	delivery.KafkaTransaction:    "the Kafka transaction's commit",
	delivery.IdempotencyKey:      "the receiver's record of the key",
}
