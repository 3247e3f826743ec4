package rabbitmq

import (
	"cmp"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/waybill-operator/waybill/internal/letters"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

// deathReasons words the broker's reasons as a consumer's are worded.
var deathReasons = map[string]string{
	"rejected": string(delivery.ReasonAttemptsExhausted), "delivery_limit": "DeliveryLimit", "expired": "Expired", "maxlen": "QueueFull",
}

// readLetter goes by the consumer's letter or by the broker's x-death, whichever is the later. A
// replayed message keeps its letter, and the broker may be what parks it the next time.
func readLetter(raw *amqp.Delivery, read int) letters.Letter {
	letter := letters.Letter{Receipt: letterReceipt{read: read, tag: raw.DeliveryTag, original: new(publishingOf(raw))}}
	id, _ := raw.Headers[delivery.HeaderID].(string)
	letter.ID, letter.Reason = cmp.Or(raw.MessageId, id), letters.ReasonUnknown
	letter.ReplayedBy, _ = raw.Headers[delivery.HeaderReplay].(string)

	var headers delivery.Headers
	for name, value := range raw.Headers {
		if delivery.IsLetterHeader(name) {
			headers = append(headers, delivery.Header{Key: name, Value: headerText(value)})
		}
	}
	if written, err := delivery.ParseLetter(headers); err == nil {
		letter.Note(written)
	}

	var died time.Time
	var rejects int64
	var lastUndated bool
	deaths, _ := raw.Headers["x-death"].([]any)
	for _, entry := range deaths {
		death, _ := entry.(amqp.Table)
		at, _ := death["time"].(time.Time)
		if letter.Seen(at); at.After(died) {
			died = at
		}
		count, _ := death["count"].(int64)
		if death["reason"] == "rejected" {
			rejects += count
		}
		// An entry has the time of the first death that it counts.
		if count > 1 && death["queue"] == raw.Headers["x-last-death-queue"] && death["reason"] == raw.Headers["x-last-death-reason"] {
			lastUndated = true
		}
	}
	if died.After(letter.FailedAt) {
		reason, _ := raw.Headers["x-last-death-reason"].(string)
		letter.Reason, letter.Attempts, letter.FailedAt = cmp.Or(deathReasons[reason], letters.ReasonUnknown), int(rejects), died
		letter.Inexact = lastUndated
	}
	if letter.Seen(raw.Timestamp); letter.FailedAt.IsZero() {
		letter.FailedAt, letter.Undated = raw.Timestamp, true
	}
	return letter
}
