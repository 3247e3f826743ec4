package kafka

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/waybill-operator/waybill/internal/source"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

// A fetch may take this share of the bytes in flight on the wire, since each
// broker has one under way, and all of them together the other once unpacked.
const fetchShare, unpackedShare = 32, 4

// Source is the [source.Source] for Kafka. One group reads the topic, its retry
// tiers and its replay topic, committed records only.
type Source struct {
	source.Options
	kafka   *delivery.KafkaSettings
	dialing []kgo.Opt
	// self names this process in checkpoints.
	self    uint64
	letters *Publisher
	ready   atomic.Bool
	fetches *fetchBudget
	// firsts belongs to the goroutine that polls.
	firsts firstRetries
	// bulky is held to write a record that fits its topic only when compressed.
	bulky sync.Mutex
}

// NewSource checks its options and dials nothing yet.
func NewSource(options source.Options) (*Source, error) {
	s := &Source{Options: options, kafka: options.Settings.Kafka, self: rand.Uint64() | 1}
	clientID := options.ClientID + "/" + delivery.LadderMark(s.kafka.RetryTopics)
	var err error
	if s.dialing, err = ClientOptions(options.Connection.Kafka, clientID); err != nil {
		return nil, err
	}
	bytes := options.MaxInFlightBytes
	if s.fetches, err = newFetchBudget(s.dialing, bytes/fetchShare, bytes/unpackedShare, min(max(bytes, maxUnpackedBatch), math.MaxInt32)); err != nil {
		return nil, err
	}
	if err := kgo.ValidateOpts(newGroupSession(s, nil).options()...); err != nil {
		return nil, err
	}
	s.letters, err = NewPublisher(options.Connection.Kafka, PublisherOptions{ClientID: clientID})
	return s, err
}

// Run implements [source.Source].
func (s *Source) Run(ctx context.Context, sink source.Sink) {
	defer func() { _ = s.letters.Close() }()
	source.Reconnect(ctx, s.Logger, func() error { return newGroupSession(s, sink).run(ctx) })
}

// Ready implements [source.Source].
func (s *Source) Ready() bool { return s.ready.Load() }

// Ack implements [source.Source].
func (s *Source) Ack(d *source.Delivery) {
	receipt := receiptOf(d)
	receipt.partition.session.mu.Lock()
	defer receipt.partition.session.mu.Unlock()
	receipt.partition.settle(receipt.offset)
}

// Commit implements [source.Source].
func (s *Source) Commit(ctx context.Context, deliveries ...*source.Delivery) error {
	if s.Transactional {
		for _, d := range deliveries {
			if err := s.transact(d, d.Outputs); err != nil {
				return err
			}
		}
		return nil
	}
	return s.save(ctx, deliveries, func(_ *source.Delivery, receipt recordReceipt) { receipt.partition.settle(receipt.offset) })
}

// Remember implements [source.Source].
func (s *Source) Remember(ctx context.Context, deliveries ...*source.Delivery) error {
	return s.save(ctx, deliveries, func(d *source.Delivery, receipt recordReceipt) {
		receipt.partition.version++
		if d.Note == (source.Note{}) {
			delete(receipt.partition.notes, receipt.offset)
		} else {
			receipt.partition.notes[receipt.offset] = d.Note
		}
	})
}

// save changes the deliveries' partitions, and waits until the broker has the changes.
func (s *Source) save(ctx context.Context, deliveries []*source.Delivery, change func(*source.Delivery, recordReceipt)) error {
	wanted := map[*claimedPartition]uint64{}
	for _, d := range deliveries {
		receipt := receiptOf(d)
		p := receipt.partition
		p.session.mu.Lock()
		change(d, receipt)
		wanted[p] = p.version
		p.session.mu.Unlock()
	}
	var errs []error
	for p, version := range wanted {
		errs = append(errs, p.session.awaitSaved(ctx, p, version))
	}
	return errors.Join(errs...)
}

// Recall implements [source.Source].
func (s *Source) Recall(_ context.Context, d *source.Delivery) error {
	receipt := receiptOf(d)
	receipt.partition.session.mu.Lock()
	defer receipt.partition.session.mu.Unlock()
	if note, found := receipt.partition.notes[receipt.offset]; found {
		d.Note = note
	}
	return nil
}

// Forward implements [source.Source].
func (s *Source) Forward(ctx context.Context, d *source.Delivery, letter delivery.Letter) error {
	out := d.Message
	// The original's timestamp would have retention count from then.
	out.Topic, out.Time = s.kafka.DeadLetterTopic, time.Time{}
	if tiers := s.kafka.RetryTopics; letter.Reason == delivery.ReasonRetry {
		if len(tiers) == 0 {
			return errors.New("the settings name no retry topic")
		}
		out.Topic, letter.Series = tiers[min(letter.Attempts, len(tiers))-1], seriesOf(d)
	}
	var err error
	for _, form := range source.LetterForms(letter) {
		out.Headers = slices.Concat(d.Headers, form)
		if form == nil && out.ID == positionID(d.Origin) {
			out.ID = "" // it came with none, and must not grow
		}
		if s.Transactional {
			err = s.transact(d, []delivery.Message{out})
		} else if err = s.publish(ctx, receiptOf(d).partition.session.client, out); err == nil {
			// Until the offset is committed, a crash repeats this attempt.
			_ = s.Commit(ctx, d)
		}
		if !delivery.IsPermanent(err) {
			break
		}
	}
	if err != nil {
		return fmt.Errorf("write to topic %s: %w", out.Topic, err)
	}
	return nil
}

// publish returns a permanent error if the message itself is the trouble.
func (s *Source) publish(ctx context.Context, packing *kgo.Client, message delivery.Message) error {
	result := s.letters.Publish(ctx, []delivery.Message{message})[0]
	if result.Outcome == delivery.Invalid {
		s.bulky.Lock()
		defer s.bulky.Unlock()
		result = publishPacked(ctx, packing, &message, result)
	}
	switch result.Outcome {
	case delivery.Invalid:
		return delivery.Permanent(result.Err)
	case delivery.Unknown:
		return fmt.Errorf("%w: %w", source.ErrUnconfirmed, result.Err)
	default:
		return result.Err
	}
}
