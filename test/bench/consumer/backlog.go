package main

import (
	"crypto/rand"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/waybill-operator/waybill/pkg/delivery"
	"github.com/waybill-operator/waybill/test/subscription"
	"github.com/waybill-operator/waybill/test/testenv"
)

const (
	partitions   = 12
	payloadBytes = 256
	patience     = 2 * time.Minute
	// poisonHeader marks a message that always fails.
	poisonHeader = "poison"
)

// mix is the share of messages that always fail, as one in so many.
type mix int

const (
	clean   mix = 0
	failing mix = 100
)

func (m mix) poisons(i int) bool { return m != clean && i%int(m) == int(m)/2 }

// messages returns a backlog in which message i has the key i modulo keys, and how many of
// them are healthy. A failing message has a key of its own.
func (m mix) messages(count, keys, size int) (all []delivery.Message, healthy int) {
	for i := range count {
		message := delivery.Message{ID: randomUUID(), Key: []byte(strconv.Itoa(i % keys)), Payload: make([]byte, size)}
		_, _ = rand.Read(message.Payload)
		if m.poisons(i) {
			message.Key, message.Headers = []byte(message.ID), delivery.Headers{{Key: poisonHeader, Value: []byte("true")}}
		} else {
			healthy++
		}
		all = append(all, message)
	}
	return all, healthy
}

// randomUUID gives the marker's index the scattered keys that an outbox gives it.
func randomUUID() string {
	var b [16]byte
	_, _ = rand.Read(b[:])
	return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:])
}

// settings retry quickly, so that retries and dead letters fall within a run.
func settings(concurrency int, ordering delivery.Ordering) delivery.Settings {
	s := delivery.DefaultSettings()
	s.Concurrency, s.Ordering = concurrency, ordering
	s.Retry = delivery.Retry{MaxAttempts: 4, Backoff: delivery.Backoff{Initial: 250 * time.Millisecond, Multiplier: 1, Max: time.Second}}
	return s
}

func subscribe(t testing.TB, broker subscription.Broker, s delivery.Settings, partitions int) *subscription.Subscription {
	if broker == subscription.Kafka {
		return subscription.OnKafka(t, testenv.Kafka(t), s, partitions)
	}
	return subscription.New(t, broker, s)
}

// stopwatch runs from the start of the first message to the end of the last, which leaves out
// connecting and joining the group.
type stopwatch struct {
	total int
	left  atomic.Int64
	once  sync.Once
	began time.Time
	ended chan time.Time
}

func newStopwatch(total int) *stopwatch {
	w := &stopwatch{total: total, ended: make(chan time.Time, 1)}
	w.left.Store(int64(total))
	return w
}

func (w *stopwatch) begin() { w.once.Do(func() { w.began = time.Now() }) }

func (w *stopwatch) finish() {
	if w.left.Add(-1) == 0 {
		w.ended <- time.Now()
	}
}

func (w *stopwatch) rate(t testing.TB) float64 {
	select {
	case ended := <-w.ended:
		return float64(w.total) / ended.Sub(w.began).Seconds()
	case <-time.After(patience):
		t.Fatalf("%d of %d messages were not handled in %s", w.left.Load(), w.total, patience)
		return 0
	}
}
