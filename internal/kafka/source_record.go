package kafka

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/waybill-operator/waybill/internal/source"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

// headerSize is the memory that a header takes beside its bytes.
const headerSize = 40

// readRecord turns a record of the source, a retry tier or the replay topic into an arrival.
func readRecord(r *kgo.Record, logEnd int64, settings *delivery.KafkaSettings) arrival {
	a := arrival{offset: r.Offset, logEnd: logEnd, epoch: r.LeaderEpoch}
	if r.Attrs.IsControl() {
		return a
	}
	d, letterHeaders := copyRecord(r)
	a.delivery = d
	d.Topic = settings.Topic
	d.Origin = delivery.Origin{Topic: r.Topic, Position: &delivery.Position{Partition: r.Partition, Offset: r.Offset}, Time: d.Time}

	// A letter on the source topic is some other consumer's, passed on by a producer.
	if r.Topic != settings.Topic {
		letter, err := delivery.ParseLetter(letterHeaders)
		switch {
		case errors.Is(err, delivery.ErrNoLetter):
		case err != nil:
			d.Malformed = err
		default:
			if letter.Origin.Position != nil {
				d.Origin, d.Time = letter.Origin, letter.Origin.Time
			}
			if r.Topic != settings.ReplayTopic {
				d.Note.Failures, a.due = letter.Attempts, letter.DueAt
				if len(letter.Series) == seriesLength {
					a.series = letter.Series
				}
			}
		}
	}
	if d.ID == "" {
		d.ID = positionID(d.Origin)
	}
	return a
}

// positionID is the id of a record that has none.
func positionID(origin delivery.Origin) string {
	return fmt.Sprintf("%s/%d/%d", origin.Topic, origin.Position.Partition, origin.Position.Offset)
}

// copyRecord gives the message bytes of its own. A record points into its whole
// fetch, which one message that waits for a retry would keep in memory.
func copyRecord(r *kgo.Record) (d *source.Delivery, letterHeaders delivery.Headers) {
	size, names := len(r.Key)+len(r.Value), 0
	for _, header := range r.Headers {
		size += len(header.Value)
		names += len(header.Key) + headerSize
	}
	arena := make([]byte, 0, size)
	own := func(b []byte) []byte {
		if b == nil {
			return nil
		}
		start := len(arena)
		arena = append(arena, b...)
		return arena[start:len(arena):len(arena)]
	}

	d = &source.Delivery{Size: size + names + source.Overhead}
	d.Key, d.Payload = own(r.Key), own(r.Value)
	if r.Timestamp.After(time.Unix(0, 0)) {
		d.Time = r.Timestamp
	}
	for _, header := range r.Headers {
		switch {
		case header.Key == delivery.HeaderID:
			d.ID = string(header.Value)
		case delivery.IsLetterHeader(header.Key):
			letterHeaders = append(letterHeaders, delivery.Header(header))
		default:
			d.Headers = append(d.Headers, delivery.Header{Key: strings.Clone(header.Key), Value: own(header.Value)})
		}
	}
	return d, letterHeaders
}
