package topology

import (
	"slices"
	"time"

	"github.com/waybill-operator/waybill/pkg/delivery"
)

// retirementGrace is how long a tier must have been unbound before a count of zero is believed.
// The broker samples a quorum queue every five seconds, and has no "delete if empty" for one.
const retirementGrace = 30 * time.Second

// planChain makes the way to the dead-letter queue, from its end.
func (pl *rabbitPlanner) planChain() {
	l := pl.ladder
	park, first, guard, route := chain(l.Queue)
	pl.planDeadLetterPolicy()
	pl.ensureQueue(DeadLetterQueue(l.Queue), l.deadLetterArguments, "the dead letters that it held were lost")
	pl.ensureExchange(park)
	pl.ensureBound(l.parkBinding())
	pl.ensureExchange(first)
	if pl.closesFirst() {
		for _, b := range pl.live.from[first.name] {
			pl.unbind(*b)
		}
	}
	pl.ensureExchange(guard)
	for _, n := range l.rungs() {
		pl.ensureBound(l.guardBindings(n)...)
	}
	pl.ensureExchange(route)
}

// closesFirst says that the first tier is unbound while the guard is made again. Until the guard
// has its bindings, last attempts would pass it and start over.
func (pl *rabbitPlanner) closesFirst() bool {
	return pl.live.Exchange(guardExchange(pl.ladder.Queue)) == nil
}

func (pl *rabbitPlanner) planTiers() {
	l := pl.ladder
	for _, n := range l.rungs() {
		pl.ensureExchange(backShape(l.Queue, n))
	}
	for _, tier := range l.Tiers {
		pl.ensureQueue(tier.Name(l.Queue), func() Table { return l.tierArguments(tier) }, "the messages that waited in it for a retry were lost")
	}
	pl.ensureExchange(replayShape(l.Queue))
}

func (pl *rabbitPlanner) planWaysBack() {
	if pl.source == nil && !pl.makesSource() {
		return
	}
	l := pl.ladder
	for _, n := range l.rungs() {
		pl.ensureBound(l.wayBack(BackExchange(l.Queue, n)))
	}
	pl.ensureBound(l.wayBack(ReplayExchange(l.Queue)))
}

// planFeeds unbinds a tier just before it binds the successor. With both bound a reject would be
// copied; with neither, as for that instant, it is parked early.
func (pl *rabbitPlanner) planFeeds() {
	l := pl.ladder
	closed := func(b RabbitBinding) bool { return pl.closesFirst() && b.From == firstExchange(l.Queue) }
	strays := slices.DeleteFunc(l.Strays(), closed)
	replaces := func(feed, old RabbitBinding) bool {
		old.To = feed.To
		return old == feed
	}
	for _, stray := range strays {
		if !slices.ContainsFunc(l.Tiers, func(t Tier) bool { return replaces(l.feed(t), stray) }) {
			pl.unbind(stray)
		}
	}
	// From the last tier back, so that a message which enters finds the rest of its way.
	for _, tier := range slices.Backward(l.Tiers) {
		feed := l.feed(tier)
		for _, stray := range strays {
			if replaces(feed, stray) {
				pl.unbind(stray)
			}
		}
		if closed(feed) || !pl.live.Bound(feed) {
			pl.add(Create, feed.Object(), Bind(feed), "")
		}
	}
}

// planRetirement deletes each retired tier once it is drained, and then its way back.
func (pl *rabbitPlanner) planRetirement() {
	l := pl.ladder
	for _, tier := range l.Retired {
		name, key := tier.Name(l.Queue), retiredKey(tier)
		if len(pl.live.into[queueObject(name)]) > 0 {
			pl.Notes[key] = "bound"
			continue
		}
		since := notedTime(pl.policy, key, pl.now)
		pl.Notes[key] = formatNote(since)
		q := pl.live.Queue(name)
		if pl.now.Sub(since) >= retirementGrace && !q.Unavailable && q.Counts != nil && q.Counts.Messages == 0 {
			pl.add(Delete, queueObject(name), DeleteDrainedQueue{Name: name}, ", which is retired and drained").Routine = true
		}
	}
	if !pl.live.Complete {
		return
	}
	rungs := l.rungs()
	for n := len(l.Tiers) + 1; n < delivery.MaxAttemptsLimit; n++ {
		if x := pl.live.Exchange(BackExchange(l.Queue, n)); x != nil && !slices.Contains(rungs, n) && checkMarks(exchangeObject(x.Name), x.Arguments, l.Queue) == nil {
			pl.add(Delete, exchangeObject(x.Name), DeleteExchange{Name: x.Name}, ", which no tier uses").Routine = true
		}
	}
}

// planRelease wakes each queue whose dead letters had no route before this plan. It would otherwise
// keep them for up to three minutes, and with 32 held it passes on no others.
func (pl *rabbitPlanner) planRelease() {
	l := pl.ladder
	pl.release(pl.source, len(l.absentOfChain()) > 0 || slices.ContainsFunc(l.rungs(), func(n int) bool {
		bindings := l.guardBindings(n)
		return !pl.live.Bound(bindings[0]) && pl.live.Bound(bindings[1])
	}))
	reachable := pl.source != nil || pl.makesSource()
	for _, tier := range slices.Concat(l.Tiers, l.Retired) {
		pl.release(pl.live.Queue(tier.Name(l.Queue)), reachable && !pl.live.Bound(l.wayBack(BackExchange(l.Queue, tier.N))))
	}
}
