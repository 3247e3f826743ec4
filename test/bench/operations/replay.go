package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/hack/sandbox"
	"github.com/waybill-operator/waybill/pkg/delivery"
	"github.com/waybill-operator/waybill/test/bench/report"
)

const payloadBytes = 256

// target is one broker's part in the benchmark.
type target interface {
	// resources are the policy and all that it refers to.
	resources() []client.Object
	// fill adds confirmed dead letters.
	fill(ctx context.Context, letters int) error
	// tunings are the settings of the bare loop to try.
	tunings() []int
	// copyBare connects, moves the letters with confirms, and removes them from the dead-letter queue.
	copyBare(ctx context.Context, letters, tuning int) error
	// check fails unless just so many letters have arrived and none is left, and clears them away.
	check(ctx context.Context, letters int) error
}

// letterHeaders are those that the library gives a dead letter.
func letterHeaders() delivery.Headers {
	failed := time.Now().Add(-time.Minute)
	return delivery.Letter{
		Reason: delivery.ReasonAttemptsExhausted, Attempts: 5, FailedAt: failed, Error: "the mail template is missing",
		Consumer: "billing", Origin: delivery.Origin{Topic: "order.placed", Time: failed},
	}.Headers()
}

func payload() []byte {
	body := make([]byte, payloadBytes)
	_, _ = rand.Read(body) // it never fails
	return body
}

// rate is the letters moved each second by one run, with the filling and the check left out.
func rate(ctx context.Context, broker target, letters int, move func() (time.Duration, error)) (float64, error) {
	if err := broker.fill(ctx, letters); err != nil {
		return 0, err
	}
	took, err := move()
	if err != nil {
		return 0, err
	}
	return float64(letters) / took.Seconds(), broker.check(ctx, letters)
}

func bareRate(ctx context.Context, broker target, letters, tuning int) (float64, error) {
	return rate(ctx, broker, letters, func() (time.Duration, error) {
		start := time.Now()
		err := broker.copyBare(ctx, letters, tuning)
		return time.Since(start), err
	})
}

// managerRun is what one replay achieved and cost.
type managerRun struct{ perSecond, peakMiB, cpuSeconds float64 }

// runManager starts a manager for one replay, so that its peak memory belongs to that replay.
func (b *bench) runManager(ctx context.Context, broker target, letters int) (run managerRun, err error) {
	err = b.withManager(ctx, func(manager *sandbox.Process, _ *v1alpha1.DeliveryPolicy) (err error) {
		run.perSecond, err = rate(ctx, broker, letters, func() (time.Duration, error) {
			before, beforeErr := report.CPUTime(manager.PID())
			took, err := b.runReplay(ctx, "Replay", letters)
			after, afterErr := report.CPUTime(manager.PID())
			run.cpuSeconds = (after - before).Seconds()
			return took, errors.Join(err, beforeErr, afterErr)
		})
		if err != nil {
			return err
		}
		peak, err := report.PeakRSS(manager.PID())
		run.peakMiB = float64(peak) / (1 << 20)
		return err
	})
	return run, err
}

// replay measures one broker, and returns the manager's rate over the bare loop's.
func (b *bench) replay(ctx context.Context, key string, broker target, letters, runs int) (float64, error) {
	if err := b.declare(ctx, broker); err != nil {
		return 0, err
	}
	few := letters / 5
	small, err := b.runManager(ctx, broker, few)
	if err != nil {
		return 0, err
	}
	best, bestRate := 0, math.Inf(-1)
	for _, tuning := range broker.tunings() {
		perSecond, err := bareRate(ctx, broker, few, tuning)
		if err != nil {
			return 0, err
		}
		if perSecond > bestRate {
			best, bestRate = tuning, perSecond
		}
	}
	var bare, manager, peaks, cpu []float64
	for range runs {
		bareRun, err := bareRate(ctx, broker, letters, best)
		if err != nil {
			return 0, err
		}
		run, err := b.runManager(ctx, broker, letters)
		if err != nil {
			return 0, err
		}
		bare, manager = append(bare, bareRun), append(manager, run.perSecond)
		peaks, cpu = append(peaks, run.peakMiB), append(cpu, run.cpuSeconds)
	}
	scenario := func(letters int) string { return fmt.Sprintf("%s, %d letters", key, letters) }
	b.report.Add(scenario(letters), fmt.Sprintf("bare loop, %d in flight", best), report.Median(bare), "letters/s")
	b.report.Add(scenario(letters), "DeadLetterReplay", report.Median(manager), "letters/s")
	b.report.Add(scenario(letters), "manager's CPU time", report.Median(cpu), "s")
	b.report.Add(scenario(few), "manager's peak memory", small.peakMiB, "MiB")
	b.report.Add(scenario(letters), "manager's peak memory", report.Median(peaks), "MiB")
	ratio := report.Median(manager) / report.Median(bare)
	b.report.Ratio("replay_vs_bare_"+key, ratio)
	b.report.Ratio("replay_memory_growth_"+key, report.Median(peaks)/small.peakMiB)
	return ratio, nil
}
