package consumer

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/waybill-operator/waybill/pkg/delivery"
)

const metricPrefix = "waybill_consumer_"

// metrics is one collector for all the consumers of a subscription in this process.
type metrics struct {
	attempts                                                               [len(resultNames)]prometheus.Counter
	deadLetters                                                            *prometheus.CounterVec
	redeliveries, duplicates, rollbacks, retries, dropped, forwardFailures prometheus.Counter
	age, duration                                                          prometheus.Histogram
	parts                                                                  []prometheus.Collector

	mu      sync.Mutex
	engines map[*engine]struct{}
}

// load is the state of the running engines, taken together.
type load struct{ messages, bytes, oldest, paused, subscribed float64 }

func registerMetrics(config Config) (*metrics, error) {
	m := newMetrics(prometheus.Labels{"policy": config.Settings.Policy, "destination": config.destination(), "consumer": config.consumerName()})
	if config.Registerer == nil {
		return m, nil
	}
	err := config.Registerer.Register(m)
	if taken, ok := errors.AsType[prometheus.AlreadyRegisteredError](err); ok {
		if existing, ok := taken.ExistingCollector.(*metrics); ok {
			return existing, nil
		}
	}
	if err != nil {
		return nil, fmt.Errorf("register the consumer's metrics: %w", err)
	}
	return m, nil
}

func newMetrics(labels prometheus.Labels) *metrics {
	m := &metrics{engines: map[*engine]struct{}{}}
	counters := func(name, help string, by ...string) *prometheus.CounterVec {
		vec := prometheus.NewCounterVec(prometheus.CounterOpts{Name: metricPrefix + name, Help: help, ConstLabels: labels}, by)
		m.parts = append(m.parts, vec)
		return vec
	}
	counter := func(name, help string) prometheus.Counter { return counters(name, help).WithLabelValues() }
	histogram := func(name, help string, buckets []float64) prometheus.Histogram {
		h := prometheus.NewHistogram(prometheus.HistogramOpts{Name: metricPrefix + name, Help: help, ConstLabels: labels, Buckets: buckets})
		m.parts = append(m.parts, h)
		return h
	}
	gauge := func(name, help string, pick func(load) float64) {
		options := prometheus.GaugeOpts{Name: metricPrefix + name, Help: help, ConstLabels: labels}
		m.parts = append(m.parts, prometheus.NewGaugeFunc(options, func() float64 { return pick(m.load()) }))
	}

	attempts := counters("attempts_total", "Attempts at a message, by result.", "result")
	for r, name := range resultNames {
		m.attempts[r] = attempts.WithLabelValues(name)
	}
	m.deadLetters = counters("dead_letters_total", "Dead letters that the broker confirmed, by reason.", "reason")
	for _, reason := range []delivery.Reason{delivery.ReasonAttemptsExhausted, delivery.ReasonPermanent, delivery.ReasonCrashed, delivery.ReasonMalformed} {
		m.deadLetters.WithLabelValues(string(reason))
	}
	m.redeliveries = counter("redeliveries_total", "Messages that an earlier consumer or connection may have held.")
	m.duplicates = counter("duplicates_total", "Messages that the handler knew as repeats.")
	m.rollbacks = counter("rollbacks_total", "Messages whose transaction was rolled back.")
	m.retries = counter("retries_total", "Failed attempts that were followed by another.")
	m.dropped = counter("dropped_total", "Messages that failed under AtMostOnce.")
	m.forwardFailures = counter("forward_failures_total", "Writes to a retry tier or the dead-letter queue that were not confirmed.")
	m.age = histogram("message_age_seconds", "Time from a message's timestamp to the start of an attempt.", prometheus.ExponentialBuckets(0.005, 4, 13))
	m.duration = histogram("handler_duration_seconds", "Time that a call of the handler took.", prometheus.ExponentialBuckets(0.001, 3, 13))
	gauge("in_flight_messages", "Messages taken from the broker and not yet settled.", func(l load) float64 { return l.messages })
	gauge("in_flight_bytes", "Size of the messages in flight.", func(l load) float64 { return l.bytes })
	gauge("oldest_in_flight_seconds", "How long the oldest message in flight has been held.", func(l load) float64 { return l.oldest })
	gauge("paused", "1 while intake is paused by an outage or by failures.", func(l load) float64 { return l.paused })
	gauge("subscribed", "1 while the consumer is subscribed to its broker.", func(l load) float64 { return l.subscribed })
	return m
}

// watch includes e in the gauges until the returned function is called.
func (m *metrics) watch(e *engine) (stop func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.engines[e] = struct{}{}
	return func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.engines, e)
	}
}

func (m *metrics) load() (l load) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for e := range m.engines {
		if e.source.Ready() {
			l.subscribed = 1
		}
		e.mu.Lock()
		l.messages += float64(e.held.Len())
		l.bytes += float64(e.bytes)
		if first := e.held.Front(); first != nil {
			l.oldest = max(l.oldest, time.Since(first.Value.(*job).since).Seconds())
		}
		if e.pause.open() {
			l.paused = 1
		}
		e.mu.Unlock()
	}
	return l
}

// Describe implements [prometheus.Collector].
func (m *metrics) Describe(descriptions chan<- *prometheus.Desc) {
	for _, part := range m.parts {
		part.Describe(descriptions)
	}
}

// Collect implements [prometheus.Collector].
func (m *metrics) Collect(values chan<- prometheus.Metric) {
	for _, part := range m.parts {
		part.Collect(values)
	}
}
