package topology

import (
	"slices"

	"github.com/waybill-operator/waybill/pkg/delivery"
)

// RabbitMQClaims lists every name that the policy declares or derives, retired tiers included.
func RabbitMQClaims(p *Policy) []Claim {
	queue := p.RabbitMQ.Queue
	objects := []Object{queueObject(queue)}
	if p.Guarantee != delivery.AtMostOnce {
		objects = append(objects, ladderObjects(p)...)
	}
	claims := make([]Claim, 0, len(objects)+1)
	for _, o := range objects {
		claims = append(claims, Claim{Object: o})
	}
	if p.SourceExchange != "" {
		claims = append(claims, Claim{Object: exchangeObject(p.SourceExchange), Shared: true})
	}
	return claims
}

// RabbitMQObjects lists the queues and exchanges that a reading must cover for this policy. It has
// the ladder under AtMostOnce too, since an earlier guarantee may have left one.
func RabbitMQObjects(p *Policy) []Object {
	objects := append(ladderObjects(p), queueObject(p.RabbitMQ.Queue))
	if p.SourceExchange != "" {
		objects = append(objects, exchangeObject(p.SourceExchange))
	}
	return objects
}

func ladderObjects(p *Policy) []Object {
	queue := p.RabbitMQ.Queue
	l := Ladder{Queue: queue, Tiers: declaredTiers(p)}
	l.Retired = slices.DeleteFunc(notedTiers(p.Notes), func(t Tier) bool { return slices.Contains(l.Tiers, t) })
	objects := []Object{queueObject(AttemptJournal(queue)), exchangeObject(AttemptJournal(queue))}
	for _, name := range l.Queues() {
		objects = append(objects, queueObject(name))
	}
	for _, shape := range exchangeShapes(queue, l.rungs()) {
		objects = append(objects, exchangeObject(shape.name))
	}
	return objects
}
