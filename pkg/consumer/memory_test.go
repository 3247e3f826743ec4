package consumer

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/internal/source"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

// memorySource is a queue for tests of the engine's own logic, which run on a
// fake clock. The conformance suite covers the real brokers.
type memorySource struct {
	messages []delivery.Message
	// revokeAfter lists how long each claim lasts. The last one stays.
	revokeAfter []time.Duration
	// retryOutcomes are those of the first writes of a retry. One that is nil settles its message.
	retryOutcomes []error

	mu      sync.Mutex
	settled map[string]bool
	notes   map[string]source.Note
	letters map[string]delivery.Letter
}

func newMemorySource(messages ...delivery.Message) *memorySource {
	return &memorySource{messages: messages, settled: map[string]bool{}, notes: map[string]source.Note{}, letters: map[string]delivery.Letter{}}
}

func (s *memorySource) Run(ctx context.Context, sink source.Sink) {
	for round := 0; ctx.Err() == nil; round++ {
		claim := source.NewClaim()
		lasting, cancel := ctx, func() {}
		if round < len(s.revokeAfter) {
			lasting, cancel = context.WithTimeout(ctx, s.revokeAfter[round])
		}
		room := 0
		for _, m := range s.messages {
			if s.isSettled(m.ID) {
				continue
			}
			if room == 0 {
				if room, _, _ = sink.Room(lasting); room == 0 {
					break
				}
			}
			room--
			sink.Offer(&source.Delivery{Message: m, Claim: claim, Redelivered: round > 0})
		}
		<-lasting.Done()
		cancel()
		sink.Revoke(0, claim)
		claim.End()
	}
}

func (s *memorySource) isSettled(id string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.settled[id]
}

func (s *memorySource) settledCount() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.settled)
}

func (s *memorySource) update(d *source.Delivery, change func()) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if d.Claim.Held().Err() != nil {
		return delivery.ErrRevoked
	}
	change()
	return nil
}

func (*memorySource) Ready() bool { return true }

func (s *memorySource) Ack(d *source.Delivery) { _ = s.Commit(context.Background(), d) }

func (s *memorySource) Commit(_ context.Context, deliveries ...*source.Delivery) (err error) {
	for _, d := range deliveries {
		err = s.update(d, func() { s.settled[d.ID] = true })
	}
	return err
}

// Forward has no retry tiers, so after retryOutcomes every retry waits in place.
func (s *memorySource) Forward(_ context.Context, d *source.Delivery, letter delivery.Letter) error {
	if letter.Reason == delivery.ReasonRetry {
		if len(s.retryOutcomes) == 0 {
			return errors.ErrUnsupported
		}
		err := s.retryOutcomes[0]
		if s.retryOutcomes = s.retryOutcomes[1:]; err != nil {
			return err
		}
	}
	return s.update(d, func() { s.settled[d.ID], s.letters[d.ID] = true, letter })
}

func (s *memorySource) Remember(_ context.Context, deliveries ...*source.Delivery) (err error) {
	for _, d := range deliveries {
		// As with the real sources, a process never reads its own marks.
		err = s.update(d, func() { s.notes[d.ID] = source.Note{Failures: d.Note.Failures, Due: d.Note.Due} })
	}
	return err
}

func (s *memorySource) Recall(_ context.Context, d *source.Delivery) error {
	return s.update(d, func() { d.Note = s.notes[d.ID] })
}

func testConfig() Config {
	settings := delivery.DefaultSettings()
	settings.Kafka = &delivery.KafkaSettings{BootstrapServers: []string{"127.0.0.1:1"}, Topic: "orders", Group: "g"}
	return Config{Settings: settings, Logger: slog.New(slog.DiscardHandler)}
}

// drive runs c over s until all is settled.
func drive(t testing.TB, c *Consumer, s *memorySource, poll time.Duration) {
	c.engine.source = s
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { _ = c.Run(ctx) })
	defer running.Wait()
	defer cancel()
	for deadline := time.Now().Add(24 * time.Hour); s.settledCount() < len(s.messages); time.Sleep(poll) {
		require.True(t, time.Now().Before(deadline), "%d of %d messages were settled", s.settledCount(), len(s.messages))
	}
}
