package controllers

import (
	"context"
	"maps"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/waybill-operator/waybill/api/v1alpha1"
)

func policyMetric(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("waybill_policy_"+name, help, append([]string{"namespace", "policy"}, labels...), nil)
}

func connectionMetric(name, help string) *prometheus.Desc {
	return prometheus.NewDesc("waybill_connection_"+name, help, []string{"namespace", "connection"}, nil)
}

var (
	metricReady       = policyMetric("ready", "1 if the policy is Ready.")
	metricBoundary    = policyMetric("boundary_state", "1 for the state that a boundary is in.", "boundary", "state")
	metricLastAudit   = policyMetric("last_audit_timestamp_seconds", "When the broker was last read for the policy.")
	metricDepth       = policyMetric("depth_messages", "Messages in the RabbitMQ queue.")
	metricLag         = policyMetric("lag_messages", "Kafka records that the group has yet to read.")
	metricDeadLetters = policyMetric("dead_letter_messages", "Messages in the dead-letter queue or topic.")
	metricOldestDead  = policyMetric("oldest_dead_letter_timestamp_seconds", "The time of the oldest dead letter.")
	metricIncidents   = policyMetric("incidents", "Incidents that are not yet acknowledged.")
	metricUp          = connectionMetric("up", "1 if the broker answered and accepted the credentials.")
	metricAlarms      = connectionMetric("alarms", "Alarms that the broker has raised.")
	metricRelayReady  = prometheus.NewDesc("waybill_outboxrelay_ready", "1 if the OutboxRelay is Ready. A suspended one has no series.", []string{"namespace", "relay"}, nil)
)

// auditMetrics reports the last audit at each scrape, so a deleted resource leaves no series behind,
// and a count that was not read is absent and not zero.
type auditMetrics struct{ auditor *auditor }

// Describe implements prometheus.Collector.
func (auditMetrics) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{
		metricReady, metricBoundary, metricLastAudit, metricDepth, metricLag, metricDeadLetters, metricOldestDead, metricIncidents, metricUp, metricAlarms,
		metricRelayReady,
	} {
		out <- desc
	}
}

// Collect implements prometheus.Collector.
func (m auditMetrics) Collect(out chan<- prometheus.Metric) {
	for _, e := range m.auditor.registry.last.Load().all() {
		collectPolicy(out, e)
	}
	m.auditor.mu.Lock()
	lanes, leading := maps.Clone(m.auditor.lanes), m.auditor.launch != nil
	m.auditor.mu.Unlock()
	if leading {
		m.collectRelays(out)
	}
	for key, l := range lanes {
		if h := l.health.Load(); h != nil {
			out <- prometheus.MustNewConstMetric(metricUp, prometheus.GaugeValue, oneIf(h.down == nil), key.Namespace, key.Name)
			if h.down == nil {
				out <- prometheus.MustNewConstMetric(metricAlarms, prometheus.GaugeValue, float64(len(h.cluster.Alarms)), key.Namespace, key.Name)
			}
		}
	}
}

// collectRelays speaks for a relay that has no pod to speak for itself.
func (m auditMetrics) collectRelays(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	var relays v1alpha1.OutboxRelayList
	if m.auditor.client.List(ctx, &relays, client.UnsafeDisableDeepCopy) != nil {
		return // the cache is not filled yet
	}
	for i := range relays.Items {
		if relay := &relays.Items[i]; !relay.Spec.Suspend {
			ready := oneIf(meta.IsStatusConditionTrue(relay.Status.Conditions, v1alpha1.ConditionReady))
			out <- prometheus.MustNewConstMetric(metricRelayReady, prometheus.GaugeValue, ready, relay.Namespace, relay.Name)
		}
	}
}

func collectPolicy(out chan<- prometheus.Metric, e *entry) {
	e.memory.mu.Lock()
	status, counts := e.memory.status, e.memory.counts
	e.memory.mu.Unlock()
	gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, append([]string{e.resource.Namespace, e.resource.Name}, labels...)...)
	}
	gauge(metricReady, oneIf(meta.IsStatusConditionTrue(status.Conditions, v1alpha1.ConditionReady)))
	gauge(metricIncidents, float64(len(status.Incidents)))
	for _, boundary := range status.Boundaries {
		gauge(metricBoundary, 1, boundary.Name, string(boundary.State))
	}
	for desc, count := range map[*prometheus.Desc]*int64{metricDepth: counts.depth, metricLag: counts.lag, metricDeadLetters: counts.deadLetters} {
		if count != nil {
			gauge(desc, float64(*count))
		}
	}
	if !counts.at.IsZero() {
		gauge(metricLastAudit, float64(counts.at.UnixMilli())/1000)
	}
	if !counts.oldestDeadLetter.IsZero() {
		gauge(metricOldestDead, float64(counts.oldestDeadLetter.Unix()))
	}
}

func oneIf(holds bool) float64 {
	if holds {
		return 1
	}
	return 0
}
