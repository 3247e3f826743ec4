// Package publish keeps the promises of delivery.Publisher that do not depend
// on the broker: a failed message holds back the later ones of its key, and no
// message is blamed for its neighbour.
package publish

import (
	"slices"

	"github.com/waybill-operator/waybill/pkg/delivery"
)

// Lane is the unit of ordering.
type Lane struct{ Topic, Key string }

// LaneOf returns the lane of m, or false if m is unordered.
func LaneOf(m *delivery.Message) (Lane, bool) {
	return Lane{m.Topic, string(m.Key)}, m.Key != nil
}

// Call is the state of one Publish. Messages go by their index. It is not safe
// for concurrent use.
type Call struct {
	results  []delivery.Result
	lane     func(i int) (Lane, bool)
	failedAt map[Lane]int
	suspects []int
}

// Send tries the given messages once, in order, and reports on each by Confirm,
// Fail, Suspect or Behind. When isolating, it must not let them share a fate
// with the messages of another call.
type Send func(call *Call, indices []int, isolating bool)

// Run publishes count messages through send and returns their results.
func Run(count int, lane func(i int) (Lane, bool), send Send) []delivery.Result {
	call := &Call{results: make([]delivery.Result, count), lane: lane}
	indices := make([]int, count)
	for i := range indices {
		indices[i] = i
	}
	call.try(indices, false, send)
	return call.results
}

// try halves a group that failed together until the culprit stands alone.
func (c *Call) try(indices []int, isolating bool, send Send) {
	if len(indices) == 0 {
		return
	}
	alone := isolating && len(indices) == 1
	send(c, indices, isolating)
	suspects := c.suspects
	c.suspects = nil
	if alone && len(suspects) == 1 {
		c.block(suspects[0])
		return
	}
	slices.Sort(suspects)
	c.try(suspects[:len(suspects)/2], true, send)
	c.try(suspects[len(suspects)/2:], true, send)
}

// Lane returns the lane of message i, or false if it is unordered.
func (c *Call) Lane(i int) (Lane, bool) { return c.lane(i) }

// Confirm records that the broker holds message i.
func (c *Call) Confirm(i int) { c.results[i] = delivery.Result{Outcome: delivery.Confirmed} }

// Fail gives message i its final outcome, and so holds back the rest of its lane.
func (c *Call) Fail(i int, outcome delivery.Outcome, cause error) {
	c.results[i] = delivery.Result{Outcome: outcome, Err: cause}
	c.block(i)
}

// FailAll is Fail for each of the messages that is not Behind.
func (c *Call) FailAll(indices []int, outcome delivery.Outcome, cause error) {
	for _, i := range indices {
		if !c.Behind(i) {
			c.Fail(i, outcome, cause)
		}
	}
}

// Suspect says that message i failed in a way that may be a neighbour's fault.
// It is sent again, and the outcome stands only if it fails so on its own. The
// later messages of its lane must be suspects too.
func (c *Call) Suspect(i int, outcome delivery.Outcome, cause error) {
	c.results[i] = delivery.Result{Outcome: outcome, Err: cause}
	c.suspects = append(c.suspects, i)
}

// Behind reports whether message i must not be sent, and if so settles its result.
func (c *Call) Behind(i int) bool {
	if len(c.failedAt) == 0 {
		return false
	}
	lane, ordered := c.lane(i)
	if at, failed := c.failedAt[lane]; !ordered || !failed || at >= i {
		return false
	}
	c.results[i] = delivery.Result{Outcome: delivery.Refused, Err: delivery.ErrBehind}
	return true
}

func (c *Call) block(i int) {
	lane, ordered := c.lane(i)
	if !ordered {
		return
	}
	if c.failedAt == nil {
		c.failedAt = map[Lane]int{}
	}
	if at, failed := c.failedAt[lane]; !failed || i < at {
		c.failedAt[lane] = i
	}
}
