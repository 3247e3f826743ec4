package relay

import (
	"errors"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"github.com/waybill-operator/waybill/internal/relayspec"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

var outcomeLabels = [...]string{
	delivery.Unknown: "unknown", delivery.Confirmed: "confirmed", delivery.Refused: "refused",
	delivery.Unroutable: "unroutable", delivery.Invalid: "invalid",
}

func gauge(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("waybill_relay_"+name, help, labels, nil)
}

var (
	activeGauge      = gauge("active", "1 while this replica holds the lease.")
	problemGauge     = gauge("problem", "1 for the reason why rows do not flow; absent while they do.", "reason")
	unconfirmedGauge = gauge("unconfirmed_publish_age_seconds", "Time since the batch that awaits confirms was first sent.")
	backlogGauge     = gauge("backlog_rows", "Rows that wait to be sent, parked ones aside.")
	oldestGauge      = gauge("oldest_row_age_seconds", "Age of the first row that waits to be sent.")
	parkedGauge      = gauge("parked_rows", "Rows in the parked table.")
	blockerGauge     = gauge("vacuum_blocked_seconds", "How long an old snapshot has kept vacuum from settled rows; 0 under a minute.")
	retainedGauge    = gauge("slot_retained_bytes", "WAL that the replication slot keeps on disk.")
	lagGauge         = gauge("slot_lag_bytes", "WAL past the replication slot's confirmed position.")
)

// metrics counts publishes, and reads its gauges from the state when scraped.
type metrics struct {
	state    *state
	registry *prometheus.Registry
	outcomes [len(outcomeLabels)]prometheus.Counter
	duration prometheus.Histogram
}

func newMetrics(s *state) *metrics {
	m := &metrics{state: s, registry: prometheus.NewRegistry(), duration: prometheus.NewHistogram(prometheus.HistogramOpts{
		Name: "waybill_relay_publish_duration_seconds", Help: "Time from sending a batch to the broker's last answer.",
		Buckets: prometheus.ExponentialBuckets(0.001, 4, 8),
	})}
	publishes := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "waybill_relay_publishes_total", Help: "Attempts to publish a row, by outcome. An unknown one is sent again and may be a duplicate.",
	}, []string{"outcome"})
	for outcome, label := range outcomeLabels {
		m.outcomes[outcome] = publishes.WithLabelValues(label)
	}
	m.registry.MustRegister(m, publishes, m.duration, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return m
}

func (m *metrics) published(results []delivery.Result, took time.Duration) {
	var counts [len(outcomeLabels)]float64
	for _, result := range results {
		if result.Err == nil || !errors.Is(result.Err, delivery.ErrBehind) {
			counts[result.Outcome]++
		}
	}
	for outcome, count := range counts {
		m.outcomes[outcome].Add(count)
	}
	m.duration.Observe(took.Seconds())
}

func (m *metrics) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{activeGauge, problemGauge, unconfirmedGauge, backlogGauge, oldestGauge, parkedGauge, blockerGauge, retainedGauge, lagGauge} {
		out <- desc
	}
}

// Collect leaves out what this replica does not know, as a zero would be a lie.
func (m *metrics) Collect(out chan<- prometheus.Metric) {
	set := func(desc *prometheus.Desc, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	}
	status := m.state.snapshot()
	var active, blocked float64
	if status.Role == relayspec.RoleActive {
		active = 1
	}
	set(activeGauge, active)
	set(unconfirmedGauge, m.state.unconfirmedAge().Seconds())
	if status.Problem != nil {
		set(problemGauge, 1, status.Problem.Reason)
	}
	facts := status.Facts
	if facts == nil {
		return
	}
	set(backlogGauge, float64(facts.Backlog.Rows))
	set(oldestGauge, facts.Backlog.OldestAgeSeconds)
	set(parkedGauge, float64(facts.Parked.Rows))
	if blocker := facts.Database.VacuumBlocker; blocker != nil {
		blocked = blocker.AgeSeconds
	}
	set(blockerGauge, blocked)
	if facts.Slot != nil {
		set(retainedGauge, float64(facts.Slot.RetainedBytes))
		set(lagGauge, float64(facts.Slot.LagBytes))
	}
}
