package topology

import "fmt"

// Marks are arguments that the broker stores and ignores.
const (
	markFormat = "x-waybill-format"
	markOwner  = "x-waybill-owner"
	// markQueue names the source queue whose ladder the object is part of.
	markQueue = "x-waybill-queue"
	markTier  = "x-waybill-tier"

	markFormatVersion = int64(1)
)

func marked(p *Policy, arguments Table) Table {
	arguments[markFormat], arguments[markOwner], arguments[markQueue] = markFormatVersion, p.Owner, p.RabbitMQ.Queue
	return arguments
}

// Obstacle says why the policy must not use the objects that bear its names, or is nil.
func (s *RabbitSnapshot) Obstacle(p *Policy) *Problem {
	name := p.RabbitMQ.Queue
	if q := s.Queue(name); q != nil && q.Arguments[markQueue] != nil {
		if problem := checkMarks(queueObject(name), q.Arguments, name); problem != nil {
			return problem
		}
	}
	if x := s.Exchange(p.SourceExchange); x != nil && x.Arguments[markQueue] != nil {
		return &Problem{ReasonNameTaken, fmt.Sprintf("exchange %s is part of the retry ladder of queue %v: choose another exchange", x.Name, x.Arguments[markQueue])}
	}
	if l := s.Ladder(p); l != nil {
		return l.obstacle()
	}
	return nil
}

func (l *Ladder) obstacle() *Problem {
	if v := l.live.Version; !v.HasLadder() {
		return &Problem{ReasonBrokerTooOld, fmt.Sprintf("RabbitMQ %s cannot count retries: upgrade to 3.13 or later", v)}
	}
	for _, name := range l.Queues() {
		if q := l.live.Queue(name); q != nil {
			if problem := checkMarks(queueObject(name), q.Arguments, l.Queue); problem != nil {
				return problem
			}
		}
	}
	for _, shape := range exchangeShapes(l.Queue, l.rungs()) {
		x := l.live.Exchange(shape.name)
		if x == nil {
			continue
		}
		if problem := checkMarks(exchangeObject(x.Name), x.Arguments, l.Queue); problem != nil {
			return problem
		}
		if alternate, _ := x.Arguments.Text(keyAlternate); x.Type != shape.kind() || alternate != shape.alternate {
			return &Problem{ReasonNameTaken, fmt.Sprintf("exchange %s is not as Waybill made it: delete it, and it will be made again", x.Name)}
		}
	}
	for _, queue := range []string{l.Queue, DeadLetterQueue(l.Queue)} {
		if p, exists := l.live.policies.byName[steeringName(queue)]; exists && p.Pattern != ExactPattern(queue) {
			return &Problem{ReasonNameTaken, fmt.Sprintf("broker policy %s has the pattern %q and is not Waybill's: rename it", p.Name, p.Pattern)}
		}
	}
	return nil
}

func checkMarks(o Object, arguments Table, queue string) *Problem {
	if format, _ := arguments.Number(markFormat); format > markFormatVersion {
		return &Problem{ReasonNewerFormat, fmt.Sprintf("%s has format %d and this Waybill knows %d: upgrade Waybill", o, format, markFormatVersion)}
	}
	switch source, isMarked := arguments.Text(markQueue); {
	case !isMarked:
		return &Problem{ReasonNameTaken, fmt.Sprintf("%s exists and Waybill did not make it: move it out of the way, or choose another queue name", o)}
	case source != queue:
		return &Problem{ReasonNameTaken, fmt.Sprintf("%s belongs to queue %s: choose another queue name", o, source)}
	}
	return nil
}

func createdBy(p *Policy, arguments Table) bool {
	format, _ := arguments.Number(markFormat)
	return format <= markFormatVersion && arguments[markOwner] == p.Owner && arguments[markQueue] == p.RabbitMQ.Queue
}
