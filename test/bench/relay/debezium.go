package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/waybill-operator/waybill/test/bench/report"
	"github.com/waybill-operator/waybill/test/debezium"
)

// tuning holds the settings of Debezium and its producer that the sweep varies.
type tuning struct{ batch, queue, pollMS, producerKiB, lingerMS, bufferMiB int }

func (t tuning) String() string {
	return fmt.Sprintf("%s batch %d, queue %d, poll %d ms, producer batch %d KiB, linger %d ms", subjectDebezium, t.batch, t.queue, t.pollMS, t.producerKiB, t.lingerMS)
}

// The first of each list is used if there has been no sweep.
var (
	throughputTunings = []tuning{
		{8192, 65536, 10, 256, 10, 128},
		{32768, 262144, 10, 256, 50, 256},
		{16384, 131072, 10, 512, 50, 256},
		{8192, 65536, 1, 512, 20, 128},
		leanTuning,
	}
	latencyTunings = []tuning{{2048, 8192, 1, 64, 0, 32}, {2048, 8192, 2, 64, 0, 32}, {2048, 8192, 5, 64, 0, 32}}
	// leanTuning keeps little in memory, for small heaps and large rows.
	leanTuning = tuning{2048, 8192, 10, 256, 10, 32}
)

const (
	scenarioSweep        = "sweep, drain of a fifth"
	scenarioLatencySweep = "sweep, 1,000 rows/s"
	scenarioHeapSweep    = "sweep of heaps, drain of a fifth"
	// keptRate is the share of its best rate that Debezium must reach on a smaller heap.
	keptRate = 0.9
)

func (t tuning) settings() map[string]string {
	return map[string]string{
		"max.batch.size": strconv.Itoa(t.batch), "max.queue.size": strconv.Itoa(t.queue), "poll.interval.ms": strconv.Itoa(t.pollMS),
		"producer.override.batch.size": strconv.Itoa(t.producerKiB << 10), "producer.override.linger.ms": strconv.Itoa(t.lingerMS),
		"producer.override.buffer.memory": strconv.Itoa(t.bufferMiB << 20),
		"producer.override.acks":          "all", "producer.override.enable.idempotence": "true", "producer.override.compression.type": "none",
		"producer.override.max.in.flight.requests.per.connection": "5",
		"snapshot.mode": "no_data", "publication.autocreate.mode": "disabled", "publication.name": "outbox", "table.include.list": "public.outboxevent",
		"skipped.operations": "u,d,t", "tombstones.on.delete": "false", "extended.headers.enabled": "false", "statistics.metrics.enabled": "false",
	}
}

// debezium runs a connector on the warm worker.
func (b *bench) debezium(t tuning) mover {
	return func(ctx context.Context, db *database, to *destination) (*moving, error) {
		slot, dropSlot, err := b.copySlot(ctx, db)
		if err != nil {
			return nil, err
		}
		settings, connect := t.settings(), b.connect
		settings["slot.name"], settings["transforms.outbox.route.topic.replacement"] = slot, to.name
		if db.bytes > 10<<10 {
			settings["max.queue.size.in.bytes"] = strconv.Itoa(256 << 20)
		}
		if err := connect.Add(ctx, slot, db.url, settings); err != nil {
			return nil, errors.Join(err, dropSlot())
		}
		return &moving{
			pid: connect.PID(), db: db,
			// The start of a connector is not held against it.
			ready: func(*tally) error {
				err := await(ctx, func() (streaming bool, err error) {
					err = b.postgres.QueryRow(ctx, `SELECT active FROM pg_replication_slots WHERE slot_name = $1`, slot).Scan(&streaming)
					return streaming || !connect.Running(), err
				})
				if err != nil {
					return errors.Join(err, connect.Failure(ctx, slot))
				}
				return nil
			},
			failure: func() error { return connect.Failure(ctx, slot) },
			stop: func() error {
				if !connect.Running() {
					return errors.Join(fmt.Errorf("the Kafka Connect worker has ended:\n%s", connect.LogTail()), dropSlot())
				}
				return errors.Join(connect.Remove(context.Background(), slot), dropSlot())
			},
		}, nil
	}
}

var errOutOfMemory = errors.New("the Kafka Connect worker ran out of memory")

func (b *bench) fifth() shape { return standard(b.rows / 5) }

// startConnect starts a worker and warms it until its compiler has seen three fifths of a backlog.
func (b *bench) startConnect(ctx context.Context, warmWith tuning, jvm ...string) (err error) {
	jvm = append(jvm, "-XX:+ExitOnOutOfMemoryError", "-XX:MaxInlineLevel=15")
	if b.connect, err = debezium.Start(ctx, filepath.Join(b.dir, b.newName()), b.servers.KafkaBrokers, jvm); err != nil {
		return err
	}
	for range 3 {
		warm, err := b.drainOf(ctx, b.fifth(), b.debezium(warmWith), b.openTopic)()
		if err != nil {
			return err
		}
		progress("   warming Debezium: %.0f %s", warm[unitRate], unitRate)
	}
	return nil
}

// warmConnect leaves a warm worker with ample heap running, if Debezium is to be measured.
func (b *bench) warmConnect(ctx context.Context) error {
	if b.connect != nil && b.connect.Running() || !b.wants(subjectDebezium) {
		return nil
	}
	return b.startConnect(ctx, throughputTunings[0], "-Xms2g", "-Xmx2g", "-XX:+UseParallelGC")
}

func (b *bench) stopConnect() error {
	connect := b.connect
	if connect == nil {
		return nil
	}
	b.connect = nil
	return connect.Kill()
}

func (b *bench) sweep(ctx context.Context) error {
	if err := b.warmConnect(ctx); err != nil {
		return err
	}
	var drains, latencies []trial
	for _, t := range throughputTunings {
		drains = append(drains, trial{t.String(), b.drainOf(ctx, b.fifth(), b.debezium(t), b.openTopic)})
	}
	for _, t := range latencyTunings {
		latencies = append(latencies, trial{t.String(), b.latencyOf(ctx, b.debezium(t), b.window/2)})
	}
	return errors.Join(b.compare(scenarioSweep, 1, drains...), b.compare(scenarioLatencySweep, 1, latencies...))
}

// best returns the tuning with the highest score, passing over those that have none.
func best(tunings []tuning, score func(tuning) float64) tuning {
	chosen := tunings[0]
	for _, t := range tunings {
		if score(t) > score(chosen) {
			chosen = t
		}
	}
	return chosen
}

func (b *bench) fastest() tuning {
	return best(throughputTunings, func(t tuning) float64 { return b.value(scenarioSweep, t.String(), unitRate) })
}

func (b *bench) quickest() tuning {
	return best(latencyTunings, func(t tuning) float64 { return -b.value(scenarioLatencySweep, t.String(), unitP99) })
}

// heaps tries ever larger heaps, each in a new worker, until one keeps the rate of the sweep's best.
func (b *bench) heaps(ctx context.Context) error {
	target := keptRate * b.value(scenarioSweep, b.fastest().String(), unitRate)
	if math.IsNaN(target) {
		return errors.New("it needs the result of the part sweep")
	}
	heaps := []int{64, 96, 128, 256, 512, 1024, 2048}
	if b.small { // where rates are noise
		heaps = []int{256}
	}
	for i, heap := range heaps {
		t := leanTuning
		if heap > 512 {
			t = b.fastest()
		}
		rate, peak, err := b.onHeap(ctx, heap, t)
		if errors.Is(err, errOutOfMemory) && i < len(heaps)-1 {
			progress("   a heap of %d MiB is too small to run", heap)
			continue
		}
		subject := fmt.Sprintf("%s, heap %d MiB", subjectDebezium, heap)
		if err != nil {
			return fmt.Errorf("%s: %w", subject, err)
		}
		if err := errors.Join(b.record(scenarioHeapSweep, subject, rate, unitRate), b.record(scenarioHeapSweep, subject, peak, unitMemory)); err != nil {
			return err
		}
		if rate >= target || i == len(heaps)-1 {
			return errors.Join(b.record(scenarioHeap, subjectDebezium, float64(heap), "MiB heap"), b.record(scenarioHeap, subjectDebezium, peak, unitMemory))
		}
	}
	return nil
}

// onHeap takes the better of two drains, so that noise does not push Debezium to a larger heap.
func (b *bench) onHeap(ctx context.Context, heapMiB int, t tuning) (rate, peakMiB float64, err error) {
	if err := b.stopConnect(); err != nil {
		return 0, 0, err
	}
	defer func() {
		if err != nil && b.connect != nil && strings.Contains(b.connect.Log(), "OutOfMemoryError") {
			err = errors.Join(err, errOutOfMemory)
		}
		err = errors.Join(err, b.stopConnect())
	}()
	t.bufferMiB = min(t.bufferMiB, heapMiB/8)
	if err := b.startConnect(ctx, t, fmt.Sprintf("-Xmx%dm", heapMiB), "-XX:+UseSerialGC"); err != nil {
		return 0, 0, err
	}
	var rates []float64
	for range 2 {
		measured, err := b.drainOf(ctx, b.fifth(), b.debezium(t), b.openTopic)()
		if err != nil {
			return 0, 0, err
		}
		rates = append(rates, measured[unitRate])
	}
	peak, err := report.PeakRSS(b.connect.PID())
	return slices.Max(rates), mebibytes(peak), err
}
