// Command operator measures how long the manager takes to make policies Ready, against the floor of
// making the same resources and broker objects without it.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/controllers"
	"github.com/waybill-operator/waybill/hack/sandbox"
	"github.com/waybill-operator/waybill/test/bench/report"
)

// target is one broker's part in the benchmark.
type target interface {
	// reset leaves the broker with none of the benchmark's objects.
	reset(ctx context.Context) error
	connection() v1alpha1.BrokerConnectionSpec
	policy(name string) v1alpha1.DeliveryPolicySpec
	// makeDirectly makes the objects of the named policies, and returns the time that took.
	makeDirectly(ctx context.Context, names []string, concurrency int) (time.Duration, error)
}

// scenario is a number of policies on a broker.
type scenario struct {
	target
	key, title    string
	policies      int
	concurrencies []int
}

type bench struct {
	*cluster
	report        *report.Report
	runs, singles int
	// quiet is how long to watch a manager that has nothing to do.
	quiet time.Duration
}

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "operator benchmark:", err)
		os.Exit(1)
	}
}

func run() (err error) {
	small := flag.Bool("small", false, "run once at a fiftieth of the size, to see that the benchmark works")
	runs := flag.Int("runs", 2, "runs of the manager for each broker; the median counts")
	queues := flag.Int("rabbitmq", 200, "policies on RabbitMQ, or 0 to leave it out")
	topics := flag.Int("kafka", 1000, "policies on Kafka, or 0 to leave it out")
	flag.Parse()
	b := &bench{report: report.New("operator"), runs: *runs, singles: 9, quiet: controllers.DefaultAuditInterval}
	if *small {
		*queues, *topics, b.runs, b.singles, b.quiet = *queues/50, *topics/50, 1, 1, time.Second
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	endpoints, err := sandbox.EndpointsFromEnv()
	if err != nil {
		return err
	}
	if b.cluster, err = startCluster(ctx, endpoints.RabbitMQ); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, b.Stop()) }()
	rabbit, err := newRabbitMQ(endpoints.RabbitMQ)
	if err != nil {
		return err
	}
	kafka, err := newKafka(endpoints.KafkaBrokers)
	if err != nil {
		return err
	}
	defer kafka.admin.Close()

	for _, s := range []scenario{
		{kafka, "kafka", fmt.Sprintf("Kafka, %d topic policies", *topics), *topics, []int{1, 4, 16}},
		{rabbit, "rabbitmq", fmt.Sprintf("RabbitMQ, %d policies of 4 attempts", *queues), *queues, []int{8, 32, 128}},
	} {
		if s.policies == 0 {
			continue
		}
		if err := errors.Join(b.measure(ctx, s), s.reset(context.WithoutCancel(ctx))); err != nil {
			return fmt.Errorf("%s: %w", s.title, err)
		}
	}
	return b.report.Write()
}

func names(prefix string, count int) []string {
	all := make([]string, count)
	for i := range all {
		all[i] = fmt.Sprint(prefix, i)
	}
	return all
}

func (b *bench) measure(ctx context.Context, s scenario) error {
	floor, creators, err := b.floor(ctx, s)
	if err != nil {
		return err
	}
	var seconds []float64
	for run := range b.runs {
		took, err := b.withManager(ctx, s, creators, run == b.runs-1)
		if err != nil {
			return err
		}
		seconds = append(seconds, took.Seconds())
	}
	b.report.Add(s.title, "manager, first create to all Ready", report.Median(seconds), "s")
	b.report.Ratio(s.key+"_vs_floor", report.Median(seconds)/floor.Seconds())
	return nil
}

// floor also returns the number of clients that created the resources fastest.
func (b *bench) floor(ctx context.Context, s scenario) (floor time.Duration, creators int, err error) {
	direct, resources := time.Duration(math.MaxInt64), time.Duration(math.MaxInt64)
	for _, concurrency := range s.concurrencies {
		if err := s.reset(ctx); err != nil {
			return 0, 0, err
		}
		took, err := s.makeDirectly(ctx, names("p", s.policies), concurrency)
		if err != nil {
			return 0, 0, err
		}
		b.report.Add(s.title, fmt.Sprintf("broker objects directly, %d at once", concurrency), took.Seconds(), "s")
		direct = min(direct, took)
	}
	for _, concurrency := range []int{4, 16} {
		took, err := b.create(ctx, s, names("p", s.policies), concurrency, func(*v1alpha1.DeliveryPolicy) bool { return true })
		if err = errors.Join(err, b.clear(ctx)); err != nil {
			return 0, 0, err
		}
		if took < resources {
			resources, creators = took, concurrency
		}
	}
	b.report.Add(s.title, "resources with no manager", resources.Seconds(), "s")
	return direct + resources, creators, nil
}

// withManager times one run. The last run also measures what a full manager does next.
func (b *bench) withManager(ctx context.Context, s scenario, creators int, last bool) (took time.Duration, err error) {
	if err := s.reset(ctx); err != nil {
		return 0, err
	}
	manager, err := b.connectManager(ctx, s.connection())
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, manager.Stop(), b.clear(ctx)) }()

	var alone float64
	if last {
		if alone, err = b.oneAtATime(ctx, s, "alone"); err != nil {
			return 0, err
		}
	}
	if took, err = b.create(ctx, s, names("p", s.policies), creators, isReady); err != nil || !last {
		return took, err
	}
	if err := b.watchQuiet(ctx, s, manager); err != nil {
		return 0, err
	}
	among, err := b.oneAtATime(ctx, s, "among")
	if err != nil {
		return 0, err
	}
	peak, err := report.PeakRSS(manager.PID())
	b.report.Add(s.title, "one new policy, alone", alone, "ms")
	b.report.Add(s.title, "one new policy, among the others", among, "ms")
	b.report.Add(s.title, "manager's peak memory", float64(peak)/(1<<20), "MiB")
	b.report.Ratio(map[string]string{"kafka": "busy_vs_idle", "rabbitmq": "rabbitmq_busy_vs_idle"}[s.key], among/alone)
	return took, err
}

// oneAtATime is the median time to Ready in milliseconds, after one policy that warms things up.
func (b *bench) oneAtATime(ctx context.Context, s scenario, prefix string) (float64, error) {
	var times []float64
	for _, name := range names(prefix, 1+b.singles) {
		took, err := b.create(ctx, s, []string{name}, 1, isReady)
		if err != nil {
			return 0, err
		}
		times = append(times, took.Seconds()*1000)
	}
	return report.Median(times[1:]), nil
}

// watchQuiet reports what one audit interval costs while nothing changes.
func (b *bench) watchQuiet(ctx context.Context, s scenario, manager *sandbox.Process) error {
	before, err := report.CPUTime(manager.PID())
	if err != nil {
		return err
	}
	writes, err := b.countWrites(ctx, b.quiet)
	if err != nil {
		return err
	}
	after, err := report.CPUTime(manager.PID())
	b.report.Add(s.title, "manager's CPU in the next "+b.quiet.String(), (after-before).Seconds()*1000, "ms")
	b.report.Add(s.title, "status writes in the next "+b.quiet.String(), float64(writes), "writes")
	return err
}
