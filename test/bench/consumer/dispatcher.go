package main

import (
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/hack/sandbox"
	"github.com/waybill-operator/waybill/internal/kafka"
	"github.com/waybill-operator/waybill/pkg/delivery"
	"github.com/waybill-operator/waybill/test/bench/report"
	"github.com/waybill-operator/waybill/test/subscription"
	"github.com/waybill-operator/waybill/test/testenv"
)

const (
	dispatchConcurrency = 64
	dispatchKeys        = 1000
	serviceTime         = 10 * time.Millisecond
	// memoryOutage is how long the service is away, which lets the dispatcher's buffers fill.
	memoryOutage = time.Second
)

// service takes serviceTime for each request, and counts each healthy message once.
func service(watch *stopwatch) http.HandlerFunc {
	var seen sync.Map
	return func(w http.ResponseWriter, r *http.Request) {
		watch.begin()
		done := time.Now().Add(serviceTime)
		_, _ = io.Copy(io.Discard, r.Body)
		time.Sleep(time.Until(done))
		if r.Header.Get(poisonHeader) != "" {
			w.WriteHeader(http.StatusInternalServerError)
		} else if _, repeat := seen.LoadOrStore(r.Header.Get("Idempotency-Key"), true); !repeat {
			watch.finish()
		}
	}
}

func startDispatcher(t testing.TB, s *subscription.Subscription, handler http.Handler) *sandbox.Process {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	flags := append(s.DispatcherFlags(t), "--target", server.URL, "--listen", testenv.FreeAddr(t))
	return testenv.Start(t, nil, testenv.Binary(t, "dispatcher"), flags...)
}

func dispatched(m mix) func(testing.TB, subscription.Broker, int) float64 {
	return func(t testing.TB, broker subscription.Broker, backlog int) float64 {
		s := subscribe(t, broker, settings(dispatchConcurrency, delivery.PerKey), partitions)
		messages, healthy := m.messages(backlog, dispatchKeys, payloadBytes)
		s.Publish(t, messages...)
		watch := newStopwatch(healthy)
		startDispatcher(t, s, service(watch))
		return watch.rate(t)
	}
}

// memoryBacklog is more than the dispatcher could hold, in one shape.
type memoryBacklog struct {
	name        string
	count, size int
	// smallFirst is how many small messages come before those, and tempt the dispatcher to read far ahead.
	smallFirst int
	// compression is a Kafka codec. With one, the payloads are zeros, so a small fetch is large once opened.
	compression string
}

var memoryBacklogs = []memoryBacklog{
	{name: "20,000 of 4 KiB", count: 20_000, size: 4 << 10},
	{name: "200 of 900 KiB", count: 200, size: 900 << 10},
	{name: "the same after 5,000 small", count: 200, size: 900 << 10, smallFirst: 5000},
	{name: "2,000 of 100 KiB, compressed", count: 2000, size: 100 << 10, compression: "Zstd"},
}

// peakMemory returns the dispatcher's largest resident size, in MiB, over an outage and the drain after it.
func peakMemory(t testing.TB, broker subscription.Broker, b memoryBacklog, shrink int) float64 {
	s := subscribe(t, broker, settings(dispatchConcurrency, delivery.PerKey), partitions)
	messages, count := clean.messages(b.count/shrink, dispatchKeys, b.size)
	if b.compression != "" {
		publisher, err := kafka.NewPublisher(s.Connection.Kafka, kafka.PublisherOptions{Compression: b.compression})
		require.NoError(t, err)
		s.PublishWith(t, publisher)
		for _, message := range messages {
			clear(message.Payload)
		}
	}
	small, smallCount := clean.messages(b.smallFirst/shrink, dispatchKeys, payloadBytes)
	s.Publish(t, append(small, messages...)...)

	watch := newStopwatch(smallCount + count)
	healthy, back := service(watch), sync.OnceValue(func() time.Time { return time.Now().Add(memoryOutage) })
	dispatcher := startDispatcher(t, s, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.ContentLength == payloadBytes || time.Until(back()) <= 0 {
			healthy(w, r)
			return
		}
		_, _ = io.Copy(io.Discard, r.Body)
		w.WriteHeader(http.StatusServiceUnavailable)
	}))
	watch.rate(t)
	peak, err := report.PeakRSS(dispatcher.PID())
	require.NoError(t, err)
	return float64(peak) / (1 << 20)
}
