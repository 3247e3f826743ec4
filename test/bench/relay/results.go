package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"

	"github.com/waybill-operator/waybill/hack/sandbox"
	"github.com/waybill-operator/waybill/test/bench/report"
)

// The scenarios, subjects and units that ratios are made from.
const (
	scenarioDrain    = "drain to Kafka"
	scenarioHotKey   = "drain of one key"
	scenarioLatency  = "1,000 rows/s"
	scenarioHeap     = "smallest heap that keeps the rate"
	scenarioRabbitMQ = "drain to a quorum queue"

	subjectPoll      = "Waybill Poll"
	subjectWAL       = "Waybill WAL"
	subjectDebezium  = "Debezium"
	subjectBare      = "bare publisher"
	subjectWatermill = "Watermill"

	unitRate   = "rows/s"
	unitCPU    = "µs of CPU a row"
	unitMemory = "MiB peak RSS"
	unitP50    = "ms p50"
	unitP99    = "ms p99"
	unitIdle   = "% of a core"
)

// results are those of this run, laid over those of earlier runs on the same kind of machine.
type results struct{ *report.Report }

func loadResults(small bool) (*results, error) {
	r := &results{report.New("relay")}
	if small {
		r.Name += "-small"
	}
	path, err := r.path()
	if err != nil {
		return nil, err
	}
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return r, nil
	}
	var earlier report.Report
	if err == nil {
		err = json.Unmarshal(text, &earlier)
	}
	if err != nil {
		return nil, fmt.Errorf("read %s, or else remove it: %w", path, err)
	}
	if earlier.Version == r.Version && earlier.Machine == r.Machine {
		r.Measurements = earlier.Measurements
		r.deriveRatios()
	}
	return r, nil
}

func (r *results) path() (string, error) {
	root, err := sandbox.RepoRoot()
	return filepath.Join(root, "bin", "bench-"+r.Name+".json"), err
}

// record replaces a measurement and saves the file, so that an interrupted run keeps what it has.
func (r *results) record(scenario, subject string, value float64, unit string) error {
	r.Measurements = slices.DeleteFunc(r.Measurements, func(m report.Measurement) bool {
		return m.Scenario == scenario && m.Subject == subject && m.Unit == unit
	})
	r.Add(scenario, subject, value, unit)
	r.deriveRatios()
	path, err := r.path()
	if err != nil {
		return err
	}
	text, err := json.MarshalIndent(r.Report, "", "  ")
	if err != nil {
		return err
	}
	return sandbox.WriteFiles(filepath.Dir(path), map[string]string{filepath.Base(path): string(text) + "\n"})
}

// value is NaN for what has not been measured.
func (r *results) value(scenario, subject, unit string) float64 {
	for _, m := range r.Measurements {
		if m.Scenario == scenario && m.Subject == subject && m.Unit == unit {
			return m.Value
		}
	}
	return math.NaN()
}

func (r *results) deriveRatios() {
	against := func(scenario, subject, peer, unit string) float64 {
		return r.value(scenario, subject, unit) / r.value(scenario, peer, unit)
	}
	memory := max(r.value(scenarioDrain, subjectPoll, unitMemory), r.value(scenarioDrain, subjectWAL, unitMemory))
	r.Ratios = map[string]float64{}
	for key, ratio := range map[string]float64{
		"poll_vs_debezium":    against(scenarioDrain, subjectPoll, subjectDebezium, unitRate),
		"wal_vs_debezium":     against(scenarioDrain, subjectWAL, subjectDebezium, unitRate),
		"hot_key_vs_debezium": against(scenarioHotKey, subjectPoll, subjectDebezium, unitRate),
		"cpu_vs_debezium": max(against(scenarioDrain, subjectPoll, subjectDebezium, unitCPU),
			against(scenarioDrain, subjectWAL, subjectDebezium, unitCPU)),
		"rss_vs_debezium": memory / r.value(scenarioHeap, subjectDebezium, unitMemory),
		"p99_vs_debezium": min(against(scenarioLatency, subjectPoll, subjectDebezium, unitP99),
			against(scenarioLatency, subjectWAL, subjectDebezium, unitP99)),
		"rabbitmq_vs_bare":      against(scenarioRabbitMQ, subjectPoll, subjectBare, unitRate),
		"rabbitmq_vs_watermill": against(scenarioRabbitMQ, subjectPoll, subjectWatermill, unitRate),
	} {
		if !math.IsNaN(ratio) && !math.IsInf(ratio, 0) {
			r.Ratio(key, ratio)
		}
	}
}

// figures is what one run measured, by unit.
type figures map[string]float64

// trial is a measurement of one subject that can be repeated.
type trial struct {
	subject string
	run     func() (figures, error)
}

// compare runs the trials in turn, round after round, and records the medians.
func (b *bench) compare(scenario string, rounds int, trials ...trial) error {
	trials = slices.DeleteFunc(trials, func(t trial) bool { return !b.wants(t.subject) })
	samples := map[[2]string][]float64{}
	units := []string{unitRate, unitCPU, unitMemory, unitP50, unitP99, unitIdle}
	for round := 1; round <= rounds; round++ {
		for _, t := range trials {
			measured, err := t.run()
			if err != nil {
				return fmt.Errorf("%s: %w", t.subject, err)
			}
			line := fmt.Sprintf("   round %d, %s:", round, t.subject)
			for _, unit := range units {
				if value, ok := measured[unit]; ok {
					samples[[2]string{t.subject, unit}] = append(samples[[2]string{t.subject, unit}], value)
					line += fmt.Sprintf("  %.2f %s", value, unit)
				}
			}
			progress("%s", line)
		}
	}
	for _, t := range trials {
		for _, unit := range units {
			if values := samples[[2]string{t.subject, unit}]; len(values) > 0 {
				if err := b.record(scenario, t.subject, report.Median(values), unit); err != nil {
					return err
				}
			}
		}
	}
	return nil
}
