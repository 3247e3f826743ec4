package topology

import "github.com/waybill-operator/waybill/pkg/delivery"

// PlanDeletion lists the deletes of what the policy made, sparing each object that another policy
// names. It stops the inflow first, and never deletes the source exchange.
func (s *RabbitSnapshot) PlanDeletion(p *Policy, namedByOthers func(Object) bool) Plan {
	queue := p.RabbitMQ.Queue
	if namedByOthers(queueObject(queue)) {
		// The ladder goes with the queue, whoever made it.
		return Plan{}
	}
	pl := &rabbitPlanner{live: s, policy: p}
	mine := func(o Object) bool {
		arguments, exists := s.argumentsOf(o)
		return exists && createdBy(p, arguments) && !namedByOthers(o)
	}
	route := exchangeObject(RouteExchange(queue))
	switch q := s.Queue(queue); {
	case mine(queueObject(queue)) && p.Management == Full:
		pl.add(Delete, queueObject(queue), DeleteQueue{Name: queue}, "")
	case q != nil:
		for _, b := range s.into[queueObject(queue)] {
			if b.ForeignID == "" && p.HasCreated(b.Object()) {
				pl.unbind(*b).Source = pl.leavesSource()
			}
		}
		if q.Arguments["x-"+keyDeadLetterTo] == route.Name {
			// The queue stays, and would hold its rejects for good without the ladder.
			return pl.Plan
		}
	}
	if mine(route) {
		pl.dropSteering(queue)
	}
	if mine(queueObject(DeadLetterQueue(queue))) {
		pl.dropSteering(DeadLetterQueue(queue))
	}
	var everyRung []int
	for n := 1; n < delivery.MaxAttemptsLimit; n++ {
		everyRung = append(everyRung, n)
	}
	for _, name := range append((&Ladder{Queue: queue, Tiers: s.tiers[queue]}).Queues(), AttemptJournal(queue)) {
		if mine(queueObject(name)) {
			pl.add(Delete, queueObject(name), DeleteQueue{Name: name}, "")
		}
	}
	for _, shape := range exchangeShapes(queue, everyRung) {
		if mine(exchangeObject(shape.name)) {
			pl.add(Delete, exchangeObject(shape.name), DeleteExchange{Name: shape.name}, "")
		}
	}
	return pl.Plan
}
