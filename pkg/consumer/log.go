package consumer

import (
	"fmt"
	"log/slog"
	"strings"

	"github.com/waybill-operator/waybill/pkg/delivery"
)

// maxLogField caps what a producer can put in one field of a log line.
const maxLogField = 256

// log names the job's present or next attempt, or its last if none is left.
func (e *engine) log(j *job) *slog.Logger {
	return e.logAttempt(&j.Message, min(j.Note.Failures+1, e.config.Settings.Retry.MaxAttempts))
}

func (e *engine) logMessage(m *Message) *slog.Logger { return e.logAttempt(&m.Message, m.Attempt) }

func (e *engine) logAttempt(m *delivery.Message, attempt int) *slog.Logger {
	fields := []any{"message_id", logField(m.ID), "attempt", attempt}
	for _, field := range [][2]string{
		{"key", string(m.Key)},
		{"causation_id", m.Headers.Get(delivery.HeaderCausationID)},
		{"traceparent", m.Headers.Get(delivery.HeaderTraceParent)},
	} {
		if field[1] != "" {
			fields = append(fields, field[0], logField(field[1]))
		}
	}
	return e.config.Logger.With(fields...)
}

func logField(text string) string {
	return strings.ToValidUTF8(text[:min(len(text), maxLogField)], "?")
}

// errorText goes through fmt, which survives an Error method that panics, as that of a nil pointer does.
func errorText(err error) string { return delivery.CapError(fmt.Sprint(err)) }
