package relay

import (
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"slices"
	"sync/atomic"
	"time"

	"github.com/waybill-operator/waybill/internal/relayspec"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

// lane stands for a topic and key, whose rows keep their order. It is stored
// with parked rows, so its hash is part of the table's format. A collision only
// makes one key wait for another.
type lane = int64

// unordered is the lane of a row with no key.
const unordered lane = 0

func laneOf(row *Row) lane {
	if row.Key == nil {
		return unordered
	}
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(row.Topic))
	_, _ = hash.Write([]byte{0})
	_, _ = hash.Write(row.Key)
	return lane(hash.Sum64() | 1<<63)
}

// verdict is why a row is not sent.
type verdict struct {
	reason relayspec.ParkReason
	detail string
}

var queued = verdict{relayspec.ParkQueued, "an earlier row of its topic and key is parked"}

// shipment is rows on their way to being confirmed or turned away.
type shipment struct {
	rows  []Row
	lanes []lane
	// turnedAway holds verdicts by row; the rows that it lacks are confirmed.
	turnedAway map[int]verdict
	// closedAt is the row after which a lane is shut; -1 shuts it from the start.
	closedAt map[lane]int
	// troubled says that a publish went unconfirmed, so a client may still be reading the rows.
	troubled bool
}

func newShipment(rows []Row) *shipment {
	s := &shipment{rows: rows, lanes: make([]lane, len(rows)), turnedAway: map[int]verdict{}, closedAt: map[lane]int{}}
	for i := range rows {
		s.lanes[i] = laneOf(&rows[i])
	}
	return s
}

func (s *shipment) turnAway(i int, why verdict) {
	s.turnedAway[i] = why
	if at, closed := s.closedAt[s.lanes[i]]; s.lanes[i] != unordered && (!closed || i < at) {
		s.closedAt[s.lanes[i]] = i
	}
}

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
	messages := d.messages
	if pending, messages = d.screen(s, pending, messages); len(pending) == 0 {
		return nil
	}
	d.turns.Add(1)
	defer d.turns.Add(1)
	defer d.state.awaitConfirms()()

	for failures := 0; len(pending) > 0; pending, messages = d.screen(s, pending, messages[:0]) {
		bounded, cancel := context.WithTimeout(ctx, d.timing.publish)
		began := time.Now()
		results := d.publisher.Publish(bounded, messages)
		cancel()
		d.state.published(messages, results, time.Since(began))

		tried := len(pending)
		var trouble delivery.Result
		if pending, trouble = sortOut(s, pending, results); trouble.Err == nil {
			d.state.report(brokerProblem, nil)
			continue
		}
		if len(pending) < tried {
			failures = 0
		} else if intake.Err() == nil {
			d.state.report(brokerProblem, brokerTrouble(trouble))
		}
		if !sleep(intake, d.timing.backoff(failures)) {
			return intake.Err()
		}
		failures++
	}
	return nil
}

// screen turns away the rows that must not be sent now, and encodes the rest.
func (d *dispatcher) screen(s *shipment, pending []int, messages []delivery.Message) ([]int, []delivery.Message) {
	config := d.config()
	sendable := pending[:0]
	for _, i := range pending {
		row := &s.rows[i]
		if at, closed := s.closedAt[s.lanes[i]]; closed && at < i {
			s.turnAway(i, queued)
			continue
		}
		messages = append(messages, delivery.Message{})
		switch err := d.message(config, row, &messages[len(messages)-1]); {
		case err != nil:
			s.turnAway(i, verdict{relayspec.ParkInvalid, err.Error()})
		case !config.Destinations.Allows(row.Topic):
			s.turnAway(i, verdict{relayspec.ParkNotAllowed, "the topic is outside those that this relay may publish to"})
		case config.Routes.Holds(row.Topic):
			s.turnAway(i, verdict{relayspec.ParkRouteHeld, "a DeliveryPolicy on this route is not yet Programmed"})
		default:
			sendable = append(sendable, i)
			continue
		}
		messages = messages[:len(messages)-1]
	}
	return sendable, messages
}

// sortOut returns the rows to try again, and the first fault that is the broker's.
func sortOut(s *shipment, sent []int, results []delivery.Result) (again []int, trouble delivery.Result) {
	for n, result := range results {
		switch i := sent[n]; result.Outcome {
		case delivery.Confirmed:
		case delivery.Invalid:
			s.turnAway(i, verdict{relayspec.ParkInvalid, result.Err.Error()})
		case delivery.Unroutable:
			s.turnAway(i, verdict{relayspec.ParkNoRoute, result.Err.Error()})
		default:
			again, s.troubled = append(again, i), true
			if trouble.Err == nil && !errors.Is(result.Err, delivery.ErrBehind) {
				trouble = result
			}
		}
	}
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
		if !sleep(ctx, d.timing.observe) {
			return
		}
	}
}
