package relay

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/waybill-operator/waybill/internal/publish"
	"github.com/waybill-operator/waybill/internal/relayspec"
	"github.com/waybill-operator/waybill/internal/source"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

// brokerLink is a publisher that can also say whether its broker is there.
type brokerLink interface {
	delivery.Publisher
	Ping(context.Context) error
}

// dispatcher has rows confirmed, however long the broker takes, or finds that
// they cannot be.
type dispatcher struct {
	publisher brokerLink
	// encode may be nil.
	encode encoder
	config func() *relayspec.Config
	timing timing
	state  *state

	refusals *refusals
	// unrouted holds the topics that have rows parked for want of a route.
	unrouted map[string]bool
	// messages is reused from one dispatch to the next.
	messages []delivery.Message
	// turns counts the beginnings and ends of dispatches, so it is odd during one.
	turns atomic.Uint64
}

// dispatch returns nil once every row is confirmed or turned away. It begins no
// new attempt after intake has ended.
func (d *dispatcher) dispatch(ctx, intake context.Context, s *shipment) error {
	pending := make([]int, len(s.rows))
	for i := range pending {
		pending[i] = i
	}
	d.messages = slices.Grow(d.messages, len(pending))
	defer clear(d.messages[:len(pending)])
	next := d.screen(s, pending)
	if len(next.rows)+len(next.deferred) == 0 {
		return nil
	}
	d.turns.Add(1)
	defer d.turns.Add(1)
	defer d.state.awaitConfirms()()

	for failures := 0; len(next.rows)+len(next.deferred) > 0; next = d.screen(s, pending) {
		again, trouble := d.try(ctx, s, next)
		pending = slices.Concat(again, next.deferred)
		slices.Sort(pending)
		var pause time.Duration
		switch {
		case trouble.Err != nil:
			if len(again) < len(next.rows) {
				failures = 0
			} else if intake.Err() == nil {
				d.state.report(brokerProblem, brokerTrouble(trouble))
			}
			pause = d.timing.backoff(failures)
			failures++
		case len(next.rows) == 0:
			d.state.report(brokerProblem, brokerTrouble(delivery.Result{Outcome: delivery.Refused, Err: next.awaited}))
			pause = d.timing.watch / 4
		case len(again) == 0 && next.awaited == nil:
			d.state.report(brokerProblem, nil)
		}
		if len(pending) > 0 && !source.Sleep(intake, pause) {
			return intake.Err()
		}
	}
	d.state.report(brokerProblem, nil)
	return nil
}

// try publishes once. It returns the rows to try again, and the first fault that is the whole broker's.
func (d *dispatcher) try(ctx context.Context, s *shipment, a attempt) (again []int, trouble delivery.Result) {
	if len(a.rows) == 0 {
		return nil, trouble
	}
	ctx, cancel := context.WithTimeout(ctx, d.timing.publish)
	defer cancel()
	began := time.Now()
	results := d.publisher.Publish(ctx, a.messages)
	now := time.Now()
	d.state.published(a.messages, results, now.Sub(began))

	for n, result := range results {
		switch i := a.rows[n]; {
		case result.Outcome == delivery.Confirmed:
		case result.Outcome == delivery.Invalid:
			s.turnAway(i, verdict{relayspec.ParkInvalid, result.Err.Error()})
		case result.Outcome == delivery.Unroutable:
			s.turnAway(i, verdict{relayspec.ParkNoRoute, result.Err.Error()})
			d.remember(s.rows[i].Topic, relayspec.ParkNoRoute)
		case !publish.BlamesDestination(result.Err):
			again, s.troubled = append(again, i), true
			if trouble.Err == nil && !errors.Is(result.Err, delivery.ErrBehind) {
				trouble = result
			}
		case d.refusals.note(s.rows[i].Topic, result.Err, now):
			again, s.troubled = append(again, i), true
		default:
			s.turnAway(i, verdict{relayspec.ParkRefused, result.Err.Error()})
		}
	}
	if trouble.Err != nil {
		d.refusals.begin() // silence says nothing about a destination
	}
	d.refusals.conclude(now)
	return again, trouble
}

func brokerTrouble(result delivery.Result) *relayspec.Problem {
	if result.Outcome == delivery.Refused {
		return &relayspec.Problem{Reason: relayspec.ReasonBrokerRefused, Message: result.Err.Error(),
			Remedy: "Mend this on the broker. Rows wait in the table until then."}
	}
	return &relayspec.Problem{Reason: relayspec.ReasonBrokerUnavailable, Message: fmt.Sprint(result.Err),
		Remedy: "Check the broker, its address and the credentials. Rows wait in the table until it answers."}
}

// watchBroker pings while there is nothing to send, so that a wrong password
// shows before the first row does.
func (d *dispatcher) watchBroker(ctx context.Context) {
	var seen uint64
	for failures := 0; ; {
		if turns := d.turns.Load(); turns == seen && turns%2 == 0 {
			bounded, cancel := context.WithTimeout(ctx, d.timing.publish/3)
			err := d.publisher.Ping(bounded)
			cancel()
			switch {
			case ctx.Err() != nil || d.turns.Load() != turns:
			case err == nil:
				failures = 0
				d.state.report(brokerProblem, nil)
			case failures < 2: // one silent node of a cluster is no outage
				failures++
				continue
			default:
				d.state.report(brokerProblem, brokerTrouble(delivery.Result{Err: err}))
			}
		}
		seen = d.turns.Load()
		if !source.Sleep(ctx, d.timing.observe) {
			return
		}
	}
}
