package consumer

import (
	"context"
	"fmt"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"github.com/waybill-operator/waybill/internal/source"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

// handleFunc is any of the three kinds of handler, with the results of a batch handler.
type handleFunc func(ctx context.Context, c *call) []error

// call is one run of the handler, and its lease.
type call struct {
	engine   *engine
	jobs     []*job
	messages []*Message
	outputs  []delivery.Message
	probe    bool
	alone    bool
	// places is how much of the stage the call holds.
	places int64
	// marked are the jobs whose stored notes say that they are running.
	marked []*job

	ctx    context.Context
	cancel context.CancelCauseFunc

	mu      sync.Mutex
	timer   *time.Timer
	expires time.Time
	// returned and abandoned settle a race between the handler and its timer.
	returned, abandoned bool
}

// process runs jobs that were taken together, and sees to it that each is settled or postponed.
func (e *engine) process(ctx context.Context, jobs []*job, probe bool) {
	var together, apart []*job
	for _, j := range jobs {
		switch {
		case !j.seen && !e.screen(j):
		case j.single || j.mark >= source.Alone:
			apart = append(apart, j)
		default:
			together = append(together, j)
		}
	}
	if len(together) > 0 {
		e.attempt(ctx, together, probe)
	}
	for _, j := range apart {
		e.attempt(ctx, []*job{j}, probe)
	}
	if probe && len(together)+len(apart) == 0 {
		e.observe(tally{}, true)
	}
}

// attempt runs the handler once over jobs, and acts on its results.
func (e *engine) attempt(ctx context.Context, jobs []*job, probe bool) {
	c := &call{engine: e, jobs: jobs, probe: probe, alone: jobs[0].mark >= source.Alone}
	c.ctx, c.cancel = context.WithCancelCause(ctx)
	defer c.cancel(nil)
	e.mu.Lock()
	e.calls[c] = struct{}{}
	e.mu.Unlock()
	defer func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		delete(e.calls, c)
	}()

	if err := c.prepare(); err != nil {
		c.cancel(delivery.ErrRevoked)
		c.leaveStage()
		c.conclude(c.forAll(err), probe)
		return
	}
	started := time.Now()
	c.describe(started)
	c.mu.Lock()
	c.expires = started.Add(e.config.Settings.Timeout)
	c.timer = time.AfterFunc(e.config.Settings.Timeout, c.expire)
	c.mu.Unlock()

	results := c.invoke()

	e.metrics.duration.Observe(time.Since(started).Seconds())
	c.mu.Lock()
	c.timer.Stop()
	c.returned = true
	abandoned := c.abandoned
	c.mu.Unlock()
	if !abandoned {
		c.leaveStage()
	}
	if !abandoned || c.holdsKeys() {
		c.conclude(results, !abandoned && probe)
	}
}

// prepare does what must come before the handler. An error means that it must not run.
func (c *call) prepare() error {
	e := c.engine
	places := int64(1)
	if c.alone {
		places = int64(e.config.Batches)
	}
	if err := e.stage.Acquire(c.ctx, places); err != nil {
		return err
	}
	c.places = places
	if c.anyClosed() {
		return delivery.ErrRevoked
	}
	if e.config.Settings.Guarantee == delivery.AtMostOnce {
		return e.source.Commit(c.ctx, deliveries(c.jobs)...)
	}
	c.marked = e.markRunning(c.jobs)
	return c.ctx.Err()
}

func (c *call) anyClosed() bool {
	return slices.ContainsFunc(c.jobs, func(j *job) bool { return j.Claim.Open().Err() != nil })
}

func (c *call) describe(now time.Time) {
	e := c.engine
	messages := make([]Message, len(c.jobs))
	c.messages = make([]*Message, len(c.jobs))
	for i, j := range c.jobs {
		messages[i] = Message{
			Message:     j.Message,
			Attempt:     j.Note.Failures + 1,
			Redelivered: j.Redelivered || j.Note.Failures > 0 || j.outages > 0 || j.single,
			Destination: e.config.destination(),
			Tracker:     c,
		}
		c.messages[i] = &messages[i]
		if !j.Time.IsZero() {
			e.metrics.age.Observe(max(now.Sub(j.Time), 0).Seconds())
		}
	}
}

// brokenHandlerError is a panic, or a batch handler's wrong number of results.
// It says nothing of which message is the cause.
type brokenHandlerError struct{ text string }

func (e brokenHandlerError) Error() string { return e.text }

func (c *call) invoke() (results []error) {
	defer func() {
		if value := recover(); value != nil {
			err := brokenHandlerError{fmt.Sprintf("the handler panicked: %v", value)}
			c.engine.logMessage(c.messages[0]).Error("The handler panicked", "error", errorText(err), "batch", len(c.jobs), "stack", string(debug.Stack()))
			results = c.forAll(err)
		}
	}()
	results = c.engine.handle(c.ctx, c)
	if results != nil && len(results) != len(c.jobs) {
		return c.forAll(brokenHandlerError{fmt.Sprintf("the batch handler returned %d results for %d messages", len(results), len(c.jobs))})
	}
	return results
}

func (c *call) forAll(err error) []error { return slices.Repeat([]error{err}, len(c.jobs)) }

// leaveStage clears a suspect's mark first, so that the next crash is not laid at its door.
func (c *call) leaveStage() {
	if c.alone {
		c.engine.remember(c.marked...)
		c.marked = nil
	}
	c.engine.stage.Release(c.places)
}

// holdsKeys reports whether the jobs must stay put for as long as the handler runs.
func (c *call) holdsKeys() bool {
	return slices.ContainsFunc(c.jobs, func(j *job) bool { return j.keyed })
}

// expire cancels the handler, and after a last wait stops counting on its return.
func (c *call) expire() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.returned || time.Now().Before(c.expires) {
		return
	}
	c.cancel(delivery.ErrLeaseExpired)
	c.timer = time.AfterFunc(cancelWait, c.abandon)
}

// abandon fails the attempt of a handler that ignores its context. The handler
// keeps its worker and, under PerKey, its keys and so its messages.
func (c *call) abandon() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.returned {
		return
	}
	c.abandoned = true
	c.engine.log(c.jobs[0]).Warn("The handler is still running after its lease: make it honour its context, or call Extend")
	c.leaveStage()
	if !c.holdsKeys() {
		c.conclude(c.forAll(delivery.ErrLeaseExpired), c.probe)
	} else if c.probe {
		c.engine.observe(tally{}, true)
	}
}

// Extend implements [delivery.Tracker].
func (c *call) Extend(d time.Duration) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.returned || c.ctx.Err() != nil {
		return context.Cause(c.ctx)
	}
	var err error
	until := time.Now().Add(d)
	for _, j := range c.jobs {
		if !j.Deadline.IsZero() && until.After(j.Deadline) {
			until, err = j.Deadline, delivery.ErrLeaseLimit
		}
	}
	if until.After(c.expires) {
		c.expires = until
		c.timer.Reset(time.Until(until))
	}
	return err
}

// ReportDuplicate implements [delivery.Tracker].
func (c *call) ReportDuplicate(message *Message) {
	c.engine.metrics.duplicates.Inc()
	c.engine.logMessage(message).Debug("Skipped a duplicate")
}

// ReportRollback implements [delivery.Tracker].
func (c *call) ReportRollback(message *Message, cause error) {
	c.engine.metrics.rollbacks.Inc()
	c.engine.logMessage(message).Debug("Rolled back a transaction", "error", errorText(cause))
}
