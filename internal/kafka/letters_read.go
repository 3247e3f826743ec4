package kafka

import (
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/waybill-operator/waybill/internal/letters"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

// letterParser reads one record after another, in the same memory.
type letterParser struct {
	// deciding are the headers of the last record that [delivery.ParseLetter] was given.
	deciding delivery.Headers
}

// read goes by the consumer's letter, and by the record's own time where that says too little.
func (p *letterParser) read(record *kgo.Record) letters.Letter {
	var id, replayedBy, parkedAt, topic []byte
	p.deciding = p.deciding[:0]
	for _, header := range record.Headers {
		switch header.Key {
		case delivery.HeaderID:
			id = header.Value
		case delivery.HeaderReplay:
			replayedBy = header.Value
		case headerParkedAt:
			parkedAt = header.Value
		case delivery.HeaderLetterOriginTopic:
			topic = header.Value
		case delivery.HeaderLetterError, delivery.HeaderLetterConsumer, delivery.HeaderLetterSeries:
			// These are most of a letter's text, and decide nothing.
		default:
			p.deciding = append(p.deciding, delivery.Header(header))
		}
	}
	parked := record.Timestamp
	if at := (time.Time{}); len(parkedAt) > 0 && at.UnmarshalText(parkedAt) == nil {
		parked = at
	}
	letter := letters.Letter{Receipt: record, ReplayedBy: string(replayedBy)}
	letter.ID, letter.Reason, letter.FailedAt = string(id), letters.ReasonUnknown, parked
	letter.Seen(parked)
	if written, err := delivery.ParseLetter(p.deciding); err == nil {
		letter.Note(written)
		if letter.ID == "" && written.Origin.Position != nil {
			letter.ID = positionID(delivery.Origin{Topic: string(topic), Position: written.Origin.Position})
		}
	}
	// A client that parks a replayed message as it is leaves on it the time of its earlier failure.
	if letter.FailedAt.IsZero() || letter.ReplayedBy != "" && parked.After(letter.FailedAt) {
		letter.FailedAt = parked
	}
	return letter
}
