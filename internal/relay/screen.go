package relay

import (
	"fmt"
	"maps"
	"time"

	"github.com/waybill-operator/waybill/internal/relayspec"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

// attempt is the pending rows of a shipment that are not turned away.
type attempt struct {
	// rows go to the broker now, as messages.
	rows     []int
	messages []delivery.Message
	// deferred wait for a destination that has refused, and awaited is why, if one is resting.
	deferred []int
	awaited  error
}

// screen turns away the rows that must not be sent now, and encodes those that may.
func (d *dispatcher) screen(s *shipment, pending []int) attempt {
	config, now := d.config(), time.Now()
	d.refusals.begin()
	// A refused row is parked only to make way for others.
	makeWay := len(pending) > 0 && len(d.refusals.byTopic) > 0 && !now.Before(d.refusals.parkFrom) && (s.inTheWay == nil || s.inTheWay())
	next := attempt{rows: pending[:0], messages: d.messages[:0]}
	routes := map[string]*route{}
	var to *route
	for _, i := range pending {
		row := &s.rows[i]
		if at, closed := s.closedAt[s.lanes[i]]; closed && at < i {
			s.turnAway(i, queued)
			continue
		}
		if to == nil || to.topic != row.Topic {
			if to = routes[row.Topic]; to == nil {
				to = &route{row.Topic, d.barOf(config, row.Topic), d.refusals.byTopic[row.Topic]}
				routes[row.Topic] = to
			}
		}
		next.messages = append(next.messages, delivery.Message{})
		switch err, paced := d.message(config, row, &next.messages[len(next.messages)-1]), to.paced; {
		case err != nil:
			s.turnAway(i, verdict{relayspec.ParkInvalid, err.Error()})
		case to.bar.reason != "":
			s.turnAway(i, to.bar)
		case paced == nil:
			next.rows = append(next.rows, i)
			continue
		// The parked rows make the probes, so that the oldest leave first.
		case makeWay && paced.failures > 0 && (!s.parked || now.Before(paced.restUntil)):
			s.turnAway(i, verdict{relayspec.ParkRefused, paced.cause.Error()})
		case now.Before(paced.restUntil):
			next.deferred, next.awaited = append(next.deferred, i), paced.cause
		case paced.admitted >= paced.window:
			next.deferred = append(next.deferred, i)
		default:
			paced.admitted++
			next.rows = append(next.rows, i)
			continue
		}
		next.messages = next.messages[:len(next.messages)-1]
	}
	return next
}

// route is what is known of a topic before its rows are sent.
type route struct {
	topic string
	bar   verdict
	paced *refusal
}

// barOf says why no row may go to a topic, or nothing.
func (d *dispatcher) barOf(config *relayspec.Config, topic string) verdict {
	switch {
	case !config.Destinations.Allows(topic):
		return verdict{relayspec.ParkNotAllowed, "the topic is outside those that this relay may publish to"}
	case config.Routes.Holds(topic):
		d.remember(topic, relayspec.ParkRouteHeld)
		return verdict{relayspec.ParkRouteHeld, "a DeliveryPolicy on this route is not yet Programmed"}
	case d.unrouted[topic] && !config.Routes.Binds(topic):
		// The broker may have a binding by now, but it may be the first of several, and their hold still on its way here.
		return verdict{relayspec.ParkNoRoute, fmt.Sprintf("no queue is known to be bound to exchange %q for routing key %q: bind one, for example with a DeliveryPolicy",
			config.RabbitMQ.Exchange, topic)}
	}
	delete(d.unrouted, topic) // it is tried, and the broker's answer counts from here
	return verdict{}
}

// remember makes the dispatcher wary of a topic whose rows are parked.
func (d *dispatcher) remember(topic string, reason relayspec.ParkReason) {
	switch {
	case reason == relayspec.ParkRefused:
		d.refusals.watch(topic)
	case (reason == relayspec.ParkNoRoute || reason == relayspec.ParkRouteHeld) && len(d.unrouted) < maxWatchedTopics:
		d.unrouted[topic] = true
	}
}

// forgetRouted drops the topics that the config now knows a route for.
func (d *dispatcher) forgetRouted() {
	routes := d.config().Routes
	maps.DeleteFunc(d.unrouted, func(topic string, _ bool) bool { return routes.Binds(topic) && !routes.Holds(topic) })
}
