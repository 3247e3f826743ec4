package main

import (
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/waybill-operator/waybill/internal/relayspec"
	"github.com/waybill-operator/waybill/test/bench/report"
)

const (
	// writeInterval gives 1,000 rows a second.
	writeInterval = time.Millisecond
	// writers divides the number of keys, so that each key has one writer.
	writers = 4
)

// write commits rows from first on at a fixed pace, until committed is full or enough is closed.
// It notes when each commit returned, and returns how many rows from first on are all written.
func (db *database) write(ctx context.Context, first int, committed []time.Time, enough <-chan struct{}) (int, error) {
	began := time.Now()
	group, ctx := errgroup.WithContext(ctx)
	for writer := range writers {
		group.Go(func() error {
			for i := writer; i < len(committed); i += writers {
				select {
				case <-enough:
					return nil
				case <-time.After(time.Until(began.Add(time.Duration(i) * writeInterval))):
				}
				if err := db.insert(ctx, first+i); err != nil {
					return err
				}
				committed[i] = time.Now()
			}
			return nil
		})
	}
	err := group.Wait()
	if unwritten := slices.IndexFunc(committed, time.Time.IsZero); unwritten >= 0 {
		return unwritten, err
	}
	return len(committed), err
}

// onOwnBacklog observes a mover on a backlog that may be written to.
func (b *bench) onOwnBacklog(ctx context.Context, move mover, count *tally, watch func(*moving) (figures, error)) (figures, error) {
	db, err := b.load(ctx, count.shape)
	if err != nil {
		return nil, err
	}
	measured, err := observe(ctx, db, move, b.openTopic, count, watch)
	return measured, errors.Join(err, b.drop(db))
}

// running returns once the mover has delivered row 0 of an empty table.
func (m *moving) running(ctx context.Context, count *tally) error {
	if err := m.db.insert(ctx, 0); err != nil {
		return err
	}
	return count.wait(ctx, 1, m.failure)
}

// latencyOf times each row from the return of its commit to the consumer, after a warm-up a quarter as long.
func (b *bench) latencyOf(ctx context.Context, move mover, window time.Duration) func() (figures, error) {
	return func() (figures, error) {
		warmUp := int(window / 4 / writeInterval)
		committed := make([]time.Time, 5*warmUp)
		count := newTally(standard(0), 1+len(committed))
		return b.onOwnBacklog(ctx, move, count, func(m *moving) (figures, error) {
			if err := m.running(ctx, count); err != nil {
				return nil, err
			}
			if _, err := m.db.write(ctx, 1, committed, nil); err != nil {
				return nil, err
			}
			if err := count.wait(ctx, 1+len(committed), m.failure); err != nil {
				return nil, err
			}
			var delays []float64
			for i := warmUp; i < len(committed); i++ {
				delays = append(delays, max(0, count.arrival(1+i).Sub(committed[i]).Seconds()*1000))
			}
			slices.Sort(delays)
			return figures{unitP50: delays[len(delays)/2], unitP99: delays[len(delays)*99/100]}, nil
		})
	}
}

func (b *bench) latencies(ctx context.Context) error {
	if err := b.warmConnect(ctx); err != nil {
		return err
	}
	return b.compare(scenarioLatency, b.rounds,
		trial{subjectWAL, b.latencyOf(ctx, b.waybill(relayspec.ModeWAL), b.window)},
		trial{subjectDebezium, b.latencyOf(ctx, b.debezium(b.quickest()), b.window)},
		trial{subjectPoll, b.latencyOf(ctx, b.waybill(relayspec.ModePoll), b.window)})
}

func (b *bench) underWriters(ctx context.Context) error {
	if err := b.warmConnect(ctx); err != nil {
		return err
	}
	drain := func(move mover) func() (figures, error) {
		return func() (figures, error) {
			committed := make([]time.Time, 5*time.Minute/writeInterval)
			count := newTally(standard(b.rows), len(committed))
			return b.onOwnBacklog(ctx, move, count, func(m *moving) (figures, error) {
				var (
					group   errgroup.Group
					written int
					drained = make(chan struct{})
				)
				group.Go(func() (err error) {
					written, err = m.db.write(ctx, b.rows, committed, drained)
					return err
				})
				measured, err := m.drain(ctx, count)
				close(drained)
				if err := errors.Join(err, group.Wait()); err != nil {
					return nil, err
				}
				return measured, count.wait(ctx, b.rows+written, m.failure)
			})
		}
	}
	return b.compare("drain under 1,000 new rows/s", 1,
		trial{subjectWAL, drain(b.waybill(relayspec.ModeWAL))},
		trial{subjectDebezium, drain(b.debezium(b.fastest()))},
		trial{subjectPoll, drain(b.waybill(relayspec.ModePoll))})
}

// idle measures a mover that has sent one row and then has nothing to do.
func (b *bench) idle(ctx context.Context) error {
	if err := b.warmConnect(ctx); err != nil {
		return err
	}
	cost := func(move mover) func() (figures, error) {
		return func() (figures, error) {
			count := newTally(standard(0), 1)
			return b.onOwnBacklog(ctx, move, count, func(m *moving) (figures, error) {
				if err := errors.Join(m.running(ctx, count), sleep(ctx, b.window/2)); err != nil {
					return nil, err
				}
				before, beforeErr := report.CPUTime(m.pid)
				sleepErr := sleep(ctx, 2*b.window)
				after, afterErr := report.CPUTime(m.pid)
				return figures{unitIdle: 100 * float64(after-before) / float64(2*b.window)}, errors.Join(beforeErr, sleepErr, afterErr)
			})
		}
	}
	return b.compare("idle", 1,
		trial{subjectWAL, cost(b.waybill(relayspec.ModeWAL))},
		trial{subjectDebezium, cost(b.debezium(b.fastest()))},
		trial{subjectPoll, cost(b.waybill(relayspec.ModePoll))})
}
