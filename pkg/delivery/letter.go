package delivery

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// The headers of a retry or a dead letter. Every value is UTF-8 text, and times are RFC 3339.
const (
	// LetterHeaderPrefix starts each of them. A handler is never shown such a header.
	LetterHeaderPrefix = "waybill-letter-"

	HeaderLetterFormat          = LetterHeaderPrefix + "format"
	HeaderLetterReason          = LetterHeaderPrefix + "reason"
	HeaderLetterAttempts        = LetterHeaderPrefix + "attempts"
	HeaderLetterFailedAt        = LetterHeaderPrefix + "failed-at"
	HeaderLetterDueAt           = LetterHeaderPrefix + "due-at"
	HeaderLetterSeries          = LetterHeaderPrefix + "series"
	HeaderLetterError           = LetterHeaderPrefix + "error"
	HeaderLetterConsumer        = LetterHeaderPrefix + "consumer"
	HeaderLetterOriginTopic     = LetterHeaderPrefix + "origin-topic"
	HeaderLetterOriginExchange  = LetterHeaderPrefix + "origin-exchange"
	HeaderLetterOriginPartition = LetterHeaderPrefix + "origin-partition"
	HeaderLetterOriginOffset    = LetterHeaderPrefix + "origin-offset"
	HeaderLetterOriginTime      = LetterHeaderPrefix + "origin-time"
)

const (
	letterFormat = "1"

	// MaxLetterError caps the error text of a letter, in bytes.
	MaxLetterError = 1024
	// LetterHeadroom is more than the headers of any letter add to a message, in bytes.
	LetterHeadroom = 4096
)

// ErrNoLetter means that a message has no letter headers. A dead letter that
// RabbitMQ parked by itself has x-death instead.
var ErrNoLetter = errors.New("the message has no letter headers")

// Reason says why a message left its source.
type Reason string

// The reasons. All but ReasonRetry belong to dead letters.
const (
	// ReasonRetry marks a message that is on its way to another attempt.
	ReasonRetry Reason = "Retry"
	// ReasonAttemptsExhausted means that the last attempt failed.
	ReasonAttemptsExhausted Reason = "AttemptsExhausted"
	// ReasonPermanent means that the handler ruled out a retry.
	ReasonPermanent Reason = "Permanent"
	// ReasonCrashed means that the process kept dying while it handled this message alone.
	ReasonCrashed Reason = "Crashed"
	// ReasonMalformed means that the message could not be given to the handler.
	ReasonMalformed Reason = "Malformed"
)

// Origin is where a message first arrived. It stays the same over retries and replays.
type Origin struct {
	// Topic is the Kafka topic or the RabbitMQ routing key.
	Topic string
	// Exchange is set on RabbitMQ only.
	Exchange string
	// Position is set on Kafka only.
	Position *Position
	// Time is the message's own timestamp, if it had one.
	Time time.Time
}

// Position locates a record in its Kafka topic.
type Position struct {
	Partition int32
	Offset    int64
}

// Letter is what a consumer adds to a message that it sends on to a retry or a
// dead-letter queue. The payload, key, id and other headers stay as they were.
// A replay keeps the letter, for its origin; the attempts then start afresh.
type Letter struct {
	Reason Reason
	// Attempts is how many have been spent.
	Attempts int
	FailedAt time.Time
	// DueAt is when a retry may be handled.
	DueAt time.Time
	// Series is the same on all retries in one run of attempts, on Kafka. Two with
	// the same Series and Attempts are copies, of which a consumer handles one.
	Series string
	// Error is cut to [MaxLetterError] when it is written.
	Error string
	// Consumer is the Kafka group or the RabbitMQ queue.
	Consumer string
	Origin   Origin
}

// IsLetterHeader reports whether the named header belongs to a [Letter].
func IsLetterHeader(key string) bool { return strings.HasPrefix(key, LetterHeaderPrefix) }

// Headers renders l. What is empty is left out, but for the origin's topic.
func (l Letter) Headers() Headers {
	headers := Headers{{HeaderLetterFormat, []byte(letterFormat)}, {HeaderLetterOriginTopic, []byte(l.Origin.Topic)}}
	add := func(key, value string) {
		if value != "" {
			headers = append(headers, Header{key, []byte(value)})
		}
	}
	add(HeaderLetterReason, string(l.Reason))
	add(HeaderLetterAttempts, strconv.Itoa(l.Attempts))
	add(HeaderLetterFailedAt, formatLetterTime(l.FailedAt))
	add(HeaderLetterDueAt, formatLetterTime(l.DueAt))
	add(HeaderLetterSeries, l.Series)
	add(HeaderLetterError, CapError(l.Error))
	add(HeaderLetterConsumer, l.Consumer)
	add(HeaderLetterOriginExchange, l.Origin.Exchange)
	add(HeaderLetterOriginTime, formatLetterTime(l.Origin.Time))
	if position := l.Origin.Position; position != nil {
		add(HeaderLetterOriginPartition, strconv.Itoa(int(position.Partition)))
		add(HeaderLetterOriginOffset, strconv.FormatInt(position.Offset, 10))
	}
	return headers
}

// CapError makes text valid UTF-8 of at most [MaxLetterError] bytes.
func CapError(text string) string {
	const ellipsis = "…"
	text = strings.ToValidUTF8(text[:min(len(text), 2*MaxLetterError)], "?")
	if len(text) <= MaxLetterError {
		return text
	}
	return strings.ToValidUTF8(text[:MaxLetterError-len(ellipsis)], "") + ellipsis
}

// ParseLetter is the inverse of [Letter.Headers]. It returns [ErrNoLetter] if there is none.
func ParseLetter(headers Headers) (Letter, error) {
	format, found := headers.Lookup(HeaderLetterFormat)
	if !found {
		return Letter{}, ErrNoLetter
	}
	if string(format) != letterFormat {
		return Letter{}, fmt.Errorf("header %s is %.20q, and this program reads format %s: use a newer Waybill", HeaderLetterFormat, format, letterFormat)
	}
	r := letterReader{headers: headers}
	letter := Letter{
		Reason:   Reason(headers.Get(HeaderLetterReason)),
		Attempts: int(r.number(HeaderLetterAttempts, 16)),
		FailedAt: r.time(HeaderLetterFailedAt),
		DueAt:    r.time(HeaderLetterDueAt),
		Series:   headers.Get(HeaderLetterSeries),
		Error:    CapError(headers.Get(HeaderLetterError)),
		Consumer: headers.Get(HeaderLetterConsumer),
		Origin: Origin{
			Topic:    headers.Get(HeaderLetterOriginTopic),
			Exchange: headers.Get(HeaderLetterOriginExchange),
			Time:     r.time(HeaderLetterOriginTime),
		},
	}
	if _, found := headers.Lookup(HeaderLetterOriginOffset); found {
		letter.Origin.Position = &Position{int32(r.number(HeaderLetterOriginPartition, 31)), r.number(HeaderLetterOriginOffset, 63)}
	}
	if r.err != nil {
		return Letter{}, r.err
	}
	return letter, nil
}

// letterReader gathers errors, so that a letter can be read as one expression.
type letterReader struct {
	headers Headers
	err     error
}

func (r *letterReader) number(key string, bits int) int64 {
	text, _ := r.headers.Lookup(key)
	number, err := strconv.ParseUint(string(text), 10, bits)
	if err != nil {
		r.err = errors.Join(r.err, fmt.Errorf("header %s is %.40q, not a whole number of up to %d bits", key, text, bits))
	}
	return int64(number)
}

func (r *letterReader) time(key string) (parsed time.Time) {
	text, _ := r.headers.Lookup(key)
	if len(text) == 0 {
		return time.Time{}
	}
	if parsed.UnmarshalText(text) != nil || !spellable(parsed) {
		r.err = errors.Join(r.err, fmt.Errorf("header %s is %.40q, not an RFC 3339 time", key, text))
	}
	return parsed.UTC()
}

// formatLetterTime leaves out a time that RFC 3339 cannot spell, such as
// microseconds that a producer sent as seconds.
func formatLetterTime(t time.Time) string {
	if !spellable(t) {
		return ""
	}
	return t.UTC().Format(time.RFC3339Nano)
}

func spellable(t time.Time) bool {
	year := t.UTC().Year()
	return !t.IsZero() && 0 <= year && year <= 9999
}
