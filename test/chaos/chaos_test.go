package chaos

import (
	"context"
	"flag"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/waybill-operator/waybill/test/chaos/checker"
	"github.com/waybill-operator/waybill/test/testenv"
)

var (
	planName = flag.String("plan", "short", "short, full or soak")
	seed     = flag.Uint64("seed", 1, "chooses the schedule of faults")
	duration = flag.Duration("duration", 0, "the least time for which faults go on")
	scale    = flag.Float64("scale", 1, "multiplies the plan's rate and its number of messages")
	faults   = flag.Int("faults", 0, "the least number of faults, if not the plan's")
	only     = flag.String("only", "", "comma-separated kinds of fault, if not all of the plan's")
)

// plan is the size of a run, which goes on until it has all its messages and faults and has met every kind.
type plan struct {
	// result names the file in bin/. Empty writes none.
	result           string
	messages, faults int
	// rate is in messages a second, over all routes.
	rate            float64
	replicas, width int
	standbyManagers int
	// eachAlone starts with every kind on its own.
	eachAlone  bool
	watchUsage bool
	without    trait
}

var plans = map[string]plan{
	"short": {rate: 1000, replicas: 1, width: 13, without: ownBrokers},
	"full":  {result: "chaos.json", messages: 1_000_000, faults: 200, rate: 1800, replicas: 2, standbyManagers: 1, width: 16, eachAlone: true},
	"soak":  {result: "soak.json", rate: 1000, replicas: 2, width: 4, watchUsage: true, without: restarts},
}

func (p plan) kinds() []*kind {
	return slices.DeleteFunc(slices.Clone(kinds), func(k *kind) bool {
		return k.traits&p.without != 0 || *only != "" && !slices.Contains(strings.Split(*only, ","), k.name)
	})
}

// rateOf gives the most to the routes on which a message costs least.
func (p plan) rateOf(r *route) float64 {
	share := map[string]float64{kafka + library: 0.35, kafka + dispatcher: 0.04, rabbitMQ + library: 0.08, rabbitMQ + dispatcher: 0.03}
	return p.rate * *scale * share[r.flow.brokerName+r.consumer]
}

func TestPromisesHoldUnderFaults(t *testing.T) {
	t.Parallel()
	p, known := plans[*planName]
	require.True(t, known, "-plan must be short, full or soak")
	require.NotEmpty(t, p.kinds(), "-only names no kind of this plan")
	require.Positive(t, *scale, "-scale")
	if p.messages = int(float64(p.messages) * *scale); *faults > 0 {
		p.faults = *faults
	}
	began := time.Now()
	r := &rig{flows: allFlows(), replicas: p.replicas, standbyManagers: p.standbyManagers, programs: programs(t), postgres: startReplicated(t)}
	r.databaseURL = r.postgres.url
	if p.without&ownBrokers == 0 {
		r.brokers = map[string]broker{kafka: privateKafka(t), rabbitMQ: privateRabbitMQ(t)}
	} else {
		r.brokers = map[string]broker{kafka: sharedKafka(t), rabbitMQ: sharedRabbitMQ(t)}
	}
	r.start(t)

	run := &run{rig: r, plan: p, began: began}
	stop, writing := make(chan struct{}), make(chan error, 1)
	go func() { writing <- r.write(t.Context(), p.rateOf, stop) }()
	require.NoError(t, r.awaitFlowing(t.Context(), r.routes()))
	r.awaitVerified(t)
	// The counts matter most when a round went wrong, so they follow in any case.
	assert.NoError(t, run.inflict(t))
	close(stop)
	require.NoError(t, <-writing)
	r.drain(t)

	result := run.judge(t)
	result.print(t.Output())
	if p.result != "" {
		defer func() {
			result.Passed = !t.Failed()
			result.write(t, p.result)
		}()
	}
	assert.NoError(t, result.err())
	assert.Positive(t, result.DeadLettered, "no message used up its attempts")
	r.awaitVerified(t)
	r.awaitReady(t)
}

// run is a plan being carried out.
type run struct {
	*rig
	plan  plan
	began time.Time
	usage usage

	mu       sync.Mutex
	outcomes []outcome
}

// outcome is a fault that is over.
type outcome struct {
	fault
	alone bool
	// span lasts until the recovery, which is counted from the end of the damage.
	span     checker.Span
	recovery time.Duration
	broke    *checker.Break
}

func (r *run) inflict(t *testing.T) error {
	s := newSchedule(*seed, r.plan, r.flows)
	unmet, until := r.plan.kinds(), time.Now().Add(*duration)
	for rounds := 0; len(unmet) > 0 || len(r.outcomes) < r.plan.faults || r.messages() < r.plan.messages ||
		time.Now().Before(until) || r.plan.watchUsage && rounds < fewestSamples; rounds++ {
		round := s.next()
		t.Logf("%4.0fs %8d messages %4d faults; next: %s", time.Since(r.began).Seconds(), r.messages(), len(r.outcomes), round)
		strikes, ctx := errgroup.WithContext(t.Context())
		for _, f := range round.faults {
			unmet = slices.DeleteFunc(unmet, func(k *kind) bool { return k == f.kind })
			strikes.Go(func() error {
				if err := r.strike(ctx, f, round.alone); err != nil {
					return fmt.Errorf("%s on %s: %w", f.kind.name, f.flow.name, err)
				}
				return nil
			})
		}
		if err := strikes.Wait(); err != nil {
			return err
		}
		if r.plan.watchUsage {
			r.usage.sample(t, r.rig)
		}
	}
	return nil
}

// strike carries out a fault, and waits until all that it touched flows again.
func (r *run) strike(ctx context.Context, f fault, alone bool) error {
	var touched []*route
	for _, flow := range r.flows {
		if f.touches(flow) {
			touched = append(touched, flow.routes...)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, 3*testenv.Patience)
	defer cancel()
	o := outcome{fault: f, alone: alone}
	s := &strike{fault: f, ctx: ctx, rig: r.rig}
	var recovering errgroup.Group
	s.end = sync.OnceFunc(func() {
		ended := time.Now()
		recovering.Go(func() error {
			err := r.awaitFlowing(ctx, touched)
			o.span.Until, o.recovery = time.Now(), time.Since(ended)
			return err
		})
	})
	s.sleep(f.delay)
	o.span.From = time.Now()
	err := f.kind.run(s)
	if err != nil {
		cancel()
	}
	s.end()
	if recoveryErr := recovering.Wait(); err == nil {
		err = recoveryErr
	}
	o.broke = s.broke
	r.mu.Lock()
	defer r.mu.Unlock()
	r.outcomes = append(r.outcomes, o)
	return err
}
