package rabbitmq

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/waybill-operator/waybill/internal/source"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

const (
	headerDeliveryCount = "x-delivery-count"
	headerAcquiredCount = "x-acquired-count"
	headerFirstExchange = "x-first-death-exchange"

	// entrySize is the memory that a header takes beside its bytes, in both of its forms.
	entrySize = 128
	// timeoutMargin is the share of the consumer timeout that is kept for settling.
	timeoutMargin = 30
)

// deliveryReceipt is a RabbitMQ delivery's [source.Delivery.Receipt].
type deliveryReceipt struct {
	subscription *subscription
	tag          uint64
	original     Publishing
	// retries is how many times the ladder has returned the message.
	retries int
	// noted is the message's name in the journal, once it has been looked up or written there.
	noted *fingerprint
}

func receiptOf(d *source.Delivery) *deliveryReceipt { return d.Receipt.(*deliveryReceipt) }

func (s *subscription) read(raw *amqp.Delivery, now time.Time) *source.Delivery {
	receipt := &deliveryReceipt{subscription: s, tag: raw.DeliveryTag, retries: s.retries[raw.Exchange], original: publishingOf(raw)}
	returned := s.returns(raw) > 0
	d := &source.Delivery{
		Message:     delivery.Message{ID: raw.MessageId, Topic: raw.RoutingKey, Payload: raw.Body, Time: raw.Timestamp},
		Origin:      delivery.Origin{Topic: raw.RoutingKey, Exchange: raw.Exchange, Time: raw.Timestamp},
		Claim:       s.claim,
		Note:        source.Note{Failures: receipt.retries},
		Redelivered: returned,
		Suspect:     returned,
		Size:        len(raw.Body) + source.Overhead,
		Deadline:    now.Add(s.BrokerTimeout - s.BrokerTimeout/timeoutMargin),
		Receipt:     receipt,
	}
	var letterHeaders delivery.Headers
	for name, value := range raw.Headers {
		if isBrokerHeader(name) {
			continue
		}
		header := delivery.Header{Key: name, Value: headerText(value)}
		d.Size += entrySize + len(name) + 2*len(header.Value)
		switch {
		case name == delivery.HeaderKey:
			d.Key = header.Value
		case name == delivery.HeaderID && d.ID == "":
			d.ID = string(header.Value)
		case delivery.IsLetterHeader(name):
			letterHeaders = append(letterHeaders, header)
		default:
			d.Headers = append(d.Headers, header)
		}
	}
	for _, property := range [...][2]string{
		{"content-type", raw.ContentType}, {"content-encoding", raw.ContentEncoding}, {"correlation-id", raw.CorrelationId},
		{"reply-to", raw.ReplyTo}, {"type", raw.Type}, {"app-id", raw.AppId},
	} {
		if _, shadowed := raw.Headers[property[0]]; property[1] != "" && !shadowed {
			d.Headers = append(d.Headers, delivery.Header{Key: property[0], Value: []byte(property[1])})
		}
	}
	slices.SortFunc(d.Headers, func(a, b delivery.Header) int { return cmp.Compare(a.Key, b.Key) })

	if first, died := raw.Headers[headerFirstExchange].(string); died && receipt.retries > 0 {
		d.Origin.Exchange = first
	}
	// A letter that names another consumer was passed on by a producer.
	if letterHeaders.Get(delivery.HeaderLetterConsumer) == s.queue {
		letter, err := delivery.ParseLetter(letterHeaders)
		if err == nil {
			d.Origin.Exchange = letter.Origin.Exchange
		} else if !errors.Is(err, delivery.ErrNoLetter) {
			d.Malformed = err
		}
	}
	return d
}

// returns is how often a consumer has held the message and not settled it. The
// broker counts the ladder's rejects as well, and marks each retry as redelivered.
// Before 4.3 its count starts again on each rung, so a retry's first returns go unseen.
func (s *subscription) returns(raw *amqp.Delivery) int {
	if !raw.Redelivered {
		return 0
	}
	count, _ := raw.Headers[headerDeliveryCount].(int64)
	return max(int(count), 1) - s.retries[raw.Exchange]
}

// isBrokerHeader reports whether RabbitMQ added the header on the way.
func isBrokerHeader(name string) bool {
	return name == "x-death" || name == headerDeliveryCount || name == headerAcquiredCount ||
		strings.HasPrefix(name, "x-first-death-") || strings.HasPrefix(name, "x-last-death-")
}

// headerText spells a typed AMQP value. A table or an array becomes JSON.
func headerText(value any) []byte {
	switch v := value.(type) {
	case nil:
		return nil
	case string:
		return []byte(v)
	case []byte:
		return v
	case time.Time:
		return []byte(v.UTC().Format(time.RFC3339))
	case amqp.Decimal:
		return fmt.Appendf(nil, "%de-%d", v.Value, v.Scale)
	case amqp.Table, []any:
		if text, err := json.Marshal(v); err == nil {
			return text
		}
	}
	return fmt.Append(nil, value)
}

// publishingOf leaves out the expiration, so that a copy never expires.
func publishingOf(raw *amqp.Delivery) Publishing {
	return Publishing{RoutingKey: raw.RoutingKey, Publishing: amqp.Publishing{
		Headers: raw.Headers, ContentType: raw.ContentType, ContentEncoding: raw.ContentEncoding,
		DeliveryMode: amqp.Persistent, Priority: raw.Priority, CorrelationId: raw.CorrelationId, ReplyTo: raw.ReplyTo,
		MessageId: raw.MessageId, Timestamp: raw.Timestamp, Type: raw.Type, AppId: raw.AppId, Body: raw.Body,
	}}
}

// copyWith is the message as it was published, with the given letter in the
// place of any earlier one. The broker's record of its deaths is optional.
func (r *deliveryReceipt) copyWith(letter delivery.Headers, deaths bool) Publishing {
	out := r.original
	out.Headers = make(amqp.Table, len(r.original.Headers)+len(letter))
	maps.Copy(out.Headers, r.original.Headers)
	maps.DeleteFunc(out.Headers, func(name string, _ any) bool {
		return name == headerDeliveryCount || name == headerAcquiredCount || delivery.IsLetterHeader(name) || !deaths && isBrokerHeader(name)
	})
	for _, header := range letter {
		out.Headers[header.Key] = string(header.Value)
	}
	return out
}
