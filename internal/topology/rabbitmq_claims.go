package topology

import (
	"slices"
	"unicode/utf8"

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

// RabbitNames tells which objects of a virtual host can bear on some policies.
type RabbitNames struct{ queues, sources map[string]bool }

// RabbitNamesOf covers the policies.
func RabbitNamesOf(policies []*Policy) RabbitNames {
	n := RabbitNames{queues: make(map[string]bool, len(policies)), sources: map[string]bool{}}
	for _, p := range policies {
		n.queues[p.RabbitMQ.Queue], n.sources[p.SourceExchange] = true, true
	}
	return n
}

// Covers reports whether a queue or exchange is a source of the policies, or may be part of a ladder
// of theirs, under any retry setting.
func (n RabbitNames) Covers(o Object) bool {
	return n.derives(o.Name) || o.Kind == Queue && n.queues[o.Name] || o.Kind == Exchange && n.sources[o.Name]
}

// CoversBinding reports whether the binding leads out of a ladder, or into a ladder or a source queue.
func (n RabbitNames) CoversBinding(from string, to Object) bool {
	return n.derives(from) || n.derives(to.Name) || to.Kind == Queue && n.queues[to.Name]
}

func (n RabbitNames) derives(name string) bool {
	// Of a name that ends in a hash, the queue's name may be cut off, with a part of a character.
	if len(name) > maxRabbitMQName-utf8.UTFMax {
		return true
	}
	for i := range len(name) {
		if name[i] == '.' && n.queues[name[:i]] {
			return true
		}
	}
	return false
}
