package consumer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/waybill-operator/waybill/internal/source"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

const (
	// forwardTimeout bounds one try at writing a retry or a dead letter.
	forwardTimeout = 30 * time.Second
	// unconfirmedTries bounds the writes of a retry whose outcome stays unknown.
	unconfirmedTries = 8
	roundGap         = 25 * time.Millisecond
)

// result is what an attempt came to.
type result uint8

const (
	succeeded result = iota
	failed
	permanent
	unavailable
	// interrupted is an attempt that says nothing about its message, and is not spent.
	interrupted
)

var resultNames = [...]string{"success", "failure", "permanent", "unavailable", "interrupted"}

func classify(err error) result {
	switch {
	case err == nil:
		return succeeded
	case delivery.IsUnavailable(err):
		return unavailable
	case delivery.IsPermanent(err):
		return permanent
	}
	return failed
}

// judge is the result for one of the call's jobs, and the error to record.
func (c *call) judge(j *job, err error) (result, error) {
	if err == nil {
		return succeeded, nil
	}
	cause := context.Cause(c.ctx)
	expired := errors.Is(cause, delivery.ErrLeaseExpired)
	if cause != nil && !expired {
		return interrupted, cause
	}
	r := classify(err)
	// Neither a panic nor a slow batch points at one message, so each gets a call of its own.
	if _, broken := errors.AsType[brokenHandlerError](err); r == failed && len(c.jobs) > 1 && (broken || expired) {
		j.single = true
		return interrupted, err
	}
	if expired && !errors.Is(err, cause) {
		err = fmt.Errorf("%w: %w", cause, err)
	}
	return r, err
}

// conclude acts on the handler's results. Whatever needs the broker's answer is
// left to a goroutine, so that a failing message does not cost a worker.
func (c *call) conclude(errs []error, probe bool) {
	e := c.engine
	var (
		health tally
		done   []*job
		later  []func()
	)
	for i, j := range c.jobs {
		var err error
		if errs != nil {
			err = errs[i]
		}
		r, err := c.judge(j, err)
		if r == succeeded && e.kind == transactional {
			// The attempt is not over until its transaction is. There is one job to a call.
			e.observe(tally{transformed: true}, false)
			go e.commit(j, c.outputs, probe)
			return
		}
		e.metrics.attempts[r].Inc()
		health.add(r, j.Note.Failures == 0, err)
		switch {
		case e.config.Settings.Guarantee == delivery.AtMostOnce && c.messages != nil:
			if err != nil {
				e.metrics.dropped.Inc()
				e.log(j).Warn("Dropped a message that failed, as AtMostOnce allows", "error", errorText(err))
			}
			done = append(done, j)
		case r != succeeded:
			stale := slices.Contains(c.marked, j)
			later = append(later, func() { e.fail(j, r, err, stale) })
		default:
			e.source.Ack(j.Delivery)
			done = append(done, j)
		}
	}
	e.observe(health, probe)
	e.finish(done...)
	for _, settle := range later {
		go settle()
	}
}

func (e *engine) commit(j *job, outputs []delivery.Message, probe bool) {
	j.Outputs = outputs
	err := e.source.Commit(j.Claim.Held(), j.Delivery)
	j.Outputs = nil
	r := classify(err)
	if err != nil && j.Claim.Held().Err() != nil {
		r = interrupted
	}
	e.metrics.attempts[r].Inc()
	var health tally
	health.add(r, j.Note.Failures == 0, err)
	e.observe(health, probe)
	if err == nil {
		e.finish(j)
		return
	}
	e.metrics.rollbacks.Inc()
	e.fail(j, r, err, true)
}

// fail deals with an attempt that did not succeed. With staleNote, the job's
// stored note may still say that it is running.
func (e *engine) fail(j *job, r result, cause error, staleNote bool) {
	if r == failed || r == permanent {
		e.spend(j, r, cause)
		return
	}
	if staleNote {
		e.remember(j)
	}
	var delay time.Duration
	if r == unavailable {
		// Its own wait keeps a message that always meets an outage from pausing the rest without end.
		j.outages = min(j.outages+1, failuresInARow)
		delay = e.pause.gaps.Delay(j.outages)
	}
	e.postpone(j, delay)
}

func (e *engine) spend(j *job, r result, cause error) {
	j.Note.Failures++
	retry := e.config.Settings.Retry
	again := r == failed && j.Note.Failures < retry.MaxAttempts
	if again {
		j.Note.Due = time.Now().Add(retry.Backoff.Delay(j.Note.Failures))
	}
	// A dead letter under PerKey is what its key waits for.
	if again || !j.keyed {
		time.Sleep(e.untilNextRound())
	}
	switch {
	case again:
		e.retry(j, cause)
	case r == permanent:
		e.deadLetter(j, delivery.ReasonPermanent, cause)
	default:
		e.deadLetter(j, delivery.ReasonAttemptsExhausted, cause)
	}
}

// untilNextRound spaces out the settling of frequent failures, so that they share
// the broker's replicated writes. A failure after a quiet spell does not wait.
func (e *engine) untilNextRound() time.Duration {
	e.mu.Lock()
	defer e.mu.Unlock()
	now := time.Now()
	if since := now.Sub(e.round); since >= roundGap {
		e.round = now
	} else if since > 0 {
		e.round = e.round.Add(roundGap)
	}
	return e.round.Sub(now)
}

// retry has the broker hold the message for the delay. Under PerKey, or if the
// broker cannot, the message waits here and its count is stored.
func (e *engine) retry(j *job, cause error) {
	log := e.logAttempt(&j.Message, j.Note.Failures)
	delay := e.config.Settings.Retry.Backoff.Delay(j.Note.Failures)
	inPlace := e.config.Settings.Ordering == delivery.PerKey
	if !inPlace {
		letter := e.letter(j, delivery.ReasonRetry, cause)
		letter.DueAt = j.Note.Due
		err := e.forwardRetry(j, letter)
		if inPlace = err != nil; inPlace && j.Claim.Held().Err() == nil {
			log.Warn("Cannot reach the retry tier, so the message waits here", "error", err)
		}
	}
	if inPlace {
		e.remember(j)
	}
	e.metrics.retries.Inc()
	log.Info("Retrying a message that failed", "delay", delay, "error", errorText(cause))
	if inPlace {
		e.postpone(j, time.Until(j.Note.Due))
	} else {
		e.finish(j)
	}
}

// forwardRetry writes again after a write that may have arrived. The tier's reader merges such
// copies, whereas a message that waited here as well would have each later attempt twice.
func (e *engine) forwardRetry(j *job, letter delivery.Letter) error {
	for try := 1; ; try++ {
		err := e.forward(j, letter)
		if !errors.Is(err, source.ErrUnconfirmed) || try == unconfirmedTries || !source.Sleep(j.Claim.Open(), source.RetryPause.Delay(try)) {
			return err
		}
	}
}

// deadLetter keeps trying for as long as the job is ours. Until it succeeds the
// message stays unsettled, and keeps its key.
func (e *engine) deadLetter(j *job, reason delivery.Reason, cause error) {
	defer e.finish(j)
	letter := e.letter(j, reason, cause)
	log := e.logAttempt(&j.Message, letter.Attempts)
	for try := 1; ; try++ {
		err := e.forward(j, letter)
		if err == nil {
			e.metrics.deadLetters.WithLabelValues(string(reason)).Inc()
			log.Error("Dead-lettered a message", "reason", reason, "error", letter.Error)
			return
		}
		if try == 1 && j.Claim.Held().Err() == nil {
			log.Error("Cannot write a dead letter, so the message stays unsettled until that works", "error", err)
			j.Note.Failures = max(j.Note.Failures, e.config.Settings.Retry.MaxAttempts)
			e.remember(j)
		}
		if !source.Sleep(j.Claim.Open(), source.RetryPause.Delay(min(try, failuresInARow))) {
			return
		}
	}
}

func (e *engine) letter(j *job, reason delivery.Reason, cause error) delivery.Letter {
	return delivery.Letter{
		Reason:   reason,
		Attempts: j.Note.Failures,
		FailedAt: time.Now(),
		Error:    errorText(cause),
		Consumer: e.config.consumerName(),
		Origin:   j.Origin,
	}
}

func (e *engine) forward(j *job, letter delivery.Letter) error {
	ctx, cancel := context.WithTimeout(j.Claim.Held(), forwardTimeout)
	defer cancel()
	if err := ctx.Err(); err != nil {
		return err
	}
	err := e.source.Forward(ctx, j.Delivery, letter)
	if err != nil {
		e.metrics.forwardFailures.Inc()
	}
	return err
}
