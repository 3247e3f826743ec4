package rabbitmq

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/waybill-operator/waybill/internal/source"
	"github.com/waybill-operator/waybill/internal/topology"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

// Source is the [source.Source] for RabbitMQ. Dead letters leave on a
// connection of their own, since a broker alarm blocks the acks of any that publishes.
type Source struct {
	source.Options
	queue string
	// self names this process in the journal.
	self writerID
	// retries tells the failed attempts of a delivery by its exchange.
	retries map[string]int

	park, replay *Publisher
	ready        atomic.Bool
}

// ConsumerTimeout is how long a queue that Waybill creates lets a delivery go
// unsettled. Under PerKey it is the queue's argument, and otherwise the broker's default.
func ConsumerTimeout(ordering delivery.Ordering) time.Duration {
	if ordering == delivery.PerKey {
		return delivery.Day
	}
	return 30 * time.Minute
}

// NewSource checks its options and dials nothing yet.
func NewSource(options source.Options) (*Source, error) {
	connection := options.Connection.RabbitMQ
	if _, err := ResolveEndpoint(connection); err != nil {
		return nil, err
	}
	queue := options.Settings.RabbitMQ.Queue
	s := &Source{
		Options: options,
		queue:   queue,
		retries: map[string]int{},
		park:    NewPublisher(connection, PublisherOptions{Name: options.ClientID + " dead letters", Exchange: topology.ParkExchange(queue)}),
		replay:  NewPublisher(connection, PublisherOptions{Name: options.ClientID + " renewals", Exchange: topology.ReplayExchange(queue)}),
	}
	_, _ = rand.Read(s.self[:]) // it never fails
	for n := 1; n < delivery.MaxAttemptsLimit; n++ {
		s.retries[topology.BackExchange(queue, n)] = n
	}
	return s, nil
}

// Run implements [source.Source].
func (s *Source) Run(ctx context.Context, sink source.Sink) {
	defer func() { _, _ = s.park.Close(), s.replay.Close() }()
	window := prefetchWindow{wanted: min(s.MaxInFlight, maxPrefetch), bytes: s.MaxInFlightBytes}
	window.count = window.wanted
	source.Reconnect(ctx, s.Logger, func() error {
		if err := s.subscribe(ctx, sink, &window); err != nil {
			return fmt.Errorf("queue %s: %w", s.queue, err)
		}
		return nil
	})
}

// Ready implements [source.Source].
func (s *Source) Ready() bool { return s.ready.Load() }

// Ack implements [source.Source].
func (s *Source) Ack(d *source.Delivery) {
	receipt := receiptOf(d)
	receipt.subscription.journal.erase(receipt)
	receipt.subscription.acks.add(receipt.tag, d.Size)
}

// Commit implements [source.Source].
func (s *Source) Commit(ctx context.Context, deliveries ...*source.Delivery) error {
	ackers := map[*acker]struct{}{}
	for _, d := range deliveries {
		s.Ack(d)
		ackers[receiptOf(d).subscription.acks] = struct{}{}
	}
	var errs []error
	for acks := range ackers {
		errs = append(errs, acks.await(ctx))
	}
	return errors.Join(errs...)
}

// Forward implements [source.Source]. A retry is a reject, which the queue's
// dead-lettering holds on to until the tier has confirmed it.
func (s *Source) Forward(ctx context.Context, d *source.Delivery, letter delivery.Letter) error {
	receipt := receiptOf(d)
	if letter.Reason == delivery.ReasonRetry {
		return receipt.subscription.reject(ctx, d)
	}
	var result delivery.Result
	for i, form := range source.LetterForms(letter) {
		result = s.park.PublishRaw(ctx, []Publishing{receipt.copyWith(form, i == 0)})[0]
		if result.Outcome != delivery.Invalid {
			break
		}
	}
	if result.Outcome == delivery.Invalid {
		// No client can publish it again, but the broker can move it, and parks it in the end.
		return receipt.subscription.reject(ctx, d)
	}
	if result.Err != nil {
		return fmt.Errorf("publish to exchange %s: %w", topology.ParkExchange(s.queue), result.Err)
	}
	s.Ack(d)
	return nil
}

// Remember implements [source.Source].
func (s *Source) Remember(ctx context.Context, deliveries ...*source.Delivery) error {
	byJournal := map[*attemptJournal][]*source.Delivery{}
	for _, d := range deliveries {
		journal := receiptOf(d).subscription.journal
		byJournal[journal] = append(byJournal[journal], d)
	}
	var errs []error
	for journal, own := range byJournal {
		errs = append(errs, journal.remember(ctx, own))
	}
	return errors.Join(errs...)
}

// Recall implements [source.Source].
func (s *Source) Recall(ctx context.Context, d *source.Delivery) error {
	return receiptOf(d).subscription.journal.recall(ctx, d)
}
