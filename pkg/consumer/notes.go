package consumer

import (
	"context"
	"errors"
	"time"

	"github.com/waybill-operator/waybill/internal/source"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

// A message that kills the process is found in three steps, and a first
// delivery pays for none of them. After one crash, the messages that come back are
// marked before they run. After a second, those with a mark run alone. A crash
// then can only be that message's doing, and all three count as its attempts.
const crashesToBlame = 3

// noteTimeout bounds reading or writing a note. Without one, a message can get
// more attempts than the policy says, but it is not lost.
const noteTimeout = 10 * time.Second

var (
	errCrashed = errors.New("the process died while it was handling this message and no other")
	errSpent   = errors.New("an earlier consumer spent the last attempt and could not write the dead letter")
)

// screen looks into a job's past, and reports whether it may run now. If not, it has been dealt with.
func (e *engine) screen(j *job) bool {
	j.seen = true
	settings := &e.config.Settings
	if j.Redelivered {
		e.metrics.redeliveries.Inc()
	}
	if settings.Guarantee == delivery.AtMostOnce {
		return true
	}
	if j.Malformed == nil && settings.Guarantee == delivery.ExactlyOnce && j.ID == "" {
		_, j.Malformed = settings.OperationID(&j.Message)
	}
	if j.Malformed != nil {
		go e.deadLetter(j, delivery.ReasonMalformed, j.Malformed)
		return false
	}
	if !j.Redelivered {
		return true
	}

	ctx, cancel := context.WithTimeout(j.Claim.Open(), noteTimeout)
	defer cancel()
	travelled := j.Note.Failures
	if err := e.source.Recall(ctx, j.Delivery); err != nil && j.Claim.Open().Err() == nil {
		e.noteTrouble.Do(func() { e.log(j).Warn("Cannot read the message's earlier attempts", "error", err) })
	}
	reason, cause := delivery.ReasonAttemptsExhausted, errSpent
	switch j.Note.Mark {
	case source.Alone:
		j.Note.Failures += crashesToBlame
	case source.Blamed:
		j.Note.Failures++
	case source.Idle, source.Shared:
	}
	if j.Note.Mark >= source.Alone {
		reason, cause = delivery.ReasonCrashed, errCrashed
		e.log(j).Error("The last consumer died while it was handling this message alone")
	}
	if j.Suspect || j.Note.Mark != source.Idle {
		j.mark, j.Note.Mark = min(j.Note.Mark+1, source.Blamed), source.Idle
	}

	// A retry that was under way when the limit was lowered still gets its attempt.
	if j.Note.Failures > travelled && j.Note.Failures >= settings.Retry.MaxAttempts {
		go e.deadLetter(j, reason, cause)
		return false
	}
	if wait := time.Until(j.Note.Due); wait > 0 {
		e.postpone(j, min(wait, settings.Retry.Backoff.Max))
		return false
	}
	return true
}

// markRunning writes the marks that are due, so that a crash leaves a trace.
func (e *engine) markRunning(jobs []*job) (marked []*job) {
	for _, j := range jobs {
		if j.mark != source.Idle {
			j.Note.Mark, j.mark = j.mark, source.Idle
			marked = append(marked, j)
		}
	}
	e.remember(marked...)
	for _, j := range marked {
		j.Note.Mark = source.Idle
	}
	return marked
}

func (e *engine) remember(jobs ...*job) {
	if len(jobs) == 0 {
		return
	}
	claim := jobs[0].Claim.Held()
	ctx, cancel := context.WithTimeout(claim, noteTimeout)
	defer cancel()
	if err := e.source.Remember(ctx, deliveries(jobs)...); err != nil && claim.Err() == nil {
		e.noteTrouble.Do(func() {
			e.log(jobs[0]).Warn("Cannot store the message's attempts, so a crash would forget them", "error", err)
		})
	}
}
