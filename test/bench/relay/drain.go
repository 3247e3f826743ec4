package main

import (
	"context"
	"errors"
	"time"

	"github.com/waybill-operator/waybill/internal/relayspec"
	"github.com/waybill-operator/waybill/test/bench/report"
)

// observe starts a mover on a new destination, and has watch take its measure.
func observe(ctx context.Context, db *database, move mover, open opener, count *tally, watch func(*moving) (figures, error)) (_ figures, err error) {
	to, err := open(ctx, count)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, to.close()) }()
	m, err := move(ctx, db, to)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, m.stop()) }()
	return watch(m)
}

// drainOf returns a trial's run on a shared backlog.
func (b *bench) drainOf(ctx context.Context, s shape, move mover, open opener) func() (figures, error) {
	return func() (figures, error) {
		db, err := b.backlog(ctx, s)
		if err != nil {
			return nil, err
		}
		count := newTally(s, 0)
		return observe(ctx, db, move, open, count, func(m *moving) (figures, error) { return m.drain(ctx, count) })
	}
}

// drain times the backlog until the consumer has all of it and it is settled.
func (m *moving) drain(ctx context.Context, count *tally) (figures, error) {
	began, usedBefore := m.began, time.Duration(0)
	if began.IsZero() {
		err := m.ready(count)
		if err == nil && m.pid != 0 {
			usedBefore, err = report.CPUTime(m.pid)
		}
		if err != nil {
			return nil, err
		}
		began = time.Now()
	}
	if err := count.wait(ctx, count.rows, m.failure); err != nil {
		return nil, err
	}
	if m.settled != nil {
		if err := await(ctx, m.settled); err != nil {
			return nil, err
		}
	}
	measured := figures{unitRate: float64(count.rows) / time.Since(began).Seconds()}
	if m.pid == 0 {
		return measured, nil
	}
	used, cpuErr := report.CPUTime(m.pid)
	peak, memoryErr := report.PeakRSS(m.pid)
	measured[unitCPU], measured[unitMemory] = float64((used-usedBefore).Microseconds())/float64(count.rows), mebibytes(peak)
	return measured, errors.Join(cpuErr, memoryErr)
}

func mebibytes(bytes int64) float64 { return float64(bytes) / (1 << 20) }

// compareDrains runs Poll after the readers of the slot, because its deletes add WAL that they would have to read past.
func (b *bench) compareDrains(ctx context.Context, scenario string, s shape, rounds int, t tuning) error {
	if err := b.warmConnect(ctx); err != nil {
		return err
	}
	if err := b.compare(scenario, rounds,
		trial{subjectWAL, b.drainOf(ctx, s, b.waybill(relayspec.ModeWAL), b.openTopic)},
		trial{subjectDebezium, b.drainOf(ctx, s, b.debezium(t), b.openTopic)},
	); err != nil {
		return err
	}
	return b.pollDrain(ctx, scenario, s, rounds)
}

// pollDrain uses up the backlog's slot, and so the backlog.
func (b *bench) pollDrain(ctx context.Context, scenario string, s shape, rounds int) error {
	if !b.wants(subjectPoll) {
		return nil
	}
	if err := b.dropSlots(ctx, s); err != nil {
		return err
	}
	return errors.Join(b.compare(scenario, rounds, trial{subjectPoll, b.drainOf(ctx, s, b.waybill(relayspec.ModePoll), b.openTopic)}), b.dropBacklog(s))
}

func (b *bench) drains(ctx context.Context) error {
	return b.compareDrains(ctx, scenarioDrain, standard(b.rows), b.rounds, b.fastest())
}

func (b *bench) hotKey(ctx context.Context) error {
	if err := b.warmConnect(ctx); err != nil {
		return err
	}
	s := standard(b.rows)
	s.keys = 1
	return errors.Join(b.compare(scenarioHotKey, b.rounds, trial{subjectDebezium, b.drainOf(ctx, s, b.debezium(b.fastest()), b.openTopic)}),
		b.pollDrain(ctx, scenarioHotKey, s, b.rounds), b.dropBacklog(s))
}

func (b *bench) sizes(ctx context.Context) error {
	tiny, large := standard(b.rows), standard(b.rows/100)
	tiny.bytes, large.bytes = 100, 100<<10
	return errors.Join(
		b.compareDrains(ctx, "drain of 100 B rows", tiny, 1, b.fastest()), b.dropBacklog(tiny),
		b.compareDrains(ctx, "drain of 100 KiB rows", large, 1, leanTuning), b.dropBacklog(large))
}

// tenfold shows that the relay's rate and memory hold. It leaves Debezium out, which streams at one rate anyway.
func (b *bench) tenfold(ctx context.Context) error {
	s := standard(10 * b.rows)
	const scenario = "drain of a tenfold backlog"
	return errors.Join(b.stopConnect(), b.compare(scenario, 1, trial{subjectWAL, b.drainOf(ctx, s, b.waybill(relayspec.ModeWAL), b.openTopic)}),
		b.pollDrain(ctx, scenario, s, 1), b.dropBacklog(s))
}
