// Command consumer measures the inbox, its batch handler and the dispatcher on
// both brokers. docs/benchmarks/consumer.md gives the method.
package main

import (
	"flag"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"os"
	"runtime/pprof"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/test/bench/report"
	"github.com/waybill-operator/waybill/test/subscription"
	"github.com/waybill-operator/waybill/test/testenv/example"
)

const (
	idealRate   = dispatchConcurrency * float64(time.Second/serviceTime)
	memoryLimit = 64 // MiB
)

// subject drains a backlog, and returns the healthy messages it handled in a second.
type subject struct {
	name    string
	parts   []string
	backlog int
	run     func(t testing.TB, broker subscription.Broker, backlog int) float64
}

var subjects = []subject{
	{"textbook loop", []string{"inbox", "batch"}, 2000, textbook(1)},
	{"textbook loop, 32 at once", []string{"inbox", "batch"}, 8000, textbook(inboxConcurrency)},
	{"inbox", []string{"inbox", "failing"}, 10_000, perMessage(clean)},
	{"inbox, 1% failing", []string{"failing"}, 10_000, perMessage(failing)},
	{"batch", []string{"batch"}, 40_000, batched},
	{"dispatcher", []string{"dispatch", "failing"}, 12_000, dispatched(clean)},
	{"dispatcher, 1% failing", []string{"failing"}, 12_000, dispatched(failing)},
}

// ratios lists the pairs of subjects behind each ratio, which is the worst of them on either broker.
var ratios = map[string][][2]string{
	"inbox_vs_textbook":            {{"inbox", "textbook loop"}},
	"batch_vs_textbook":            {{"batch", "textbook loop"}},
	"inbox_vs_concurrent_textbook": {{"inbox", "textbook loop, 32 at once"}},
	"batch_vs_concurrent_textbook": {{"batch", "textbook loop, 32 at once"}},
	"dispatch_vs_ideal":            {{"dispatcher", "ideal"}},
	"failing_vs_clean":             {{"inbox, 1% failing", "inbox"}, {"dispatcher, 1% failing", "dispatcher"}},
}

type options struct {
	parts, brokers []string
	rounds, shrink int
}

func main() {
	const allParts, allBrokers = "inbox,batch,dispatch,failing,memory", "kafka,rabbitmq"
	parts := flag.String("parts", allParts, "what to measure")
	brokers := flag.String("brokers", allBrokers, "where to measure it")
	rounds := flag.Int("rounds", 7, "runs of each subject, of which the median counts")
	small := flag.Bool("small", false, "one round at a tenth of the size, to check that it runs")
	profile := flag.String("cpuprofile", "", "write this process's CPU profile to `file`")
	flag.Parse()
	o := options{parts: choose("-parts", *parts, allParts), brokers: choose("-brokers", *brokers, allBrokers), rounds: max(*rounds, 1), shrink: 1}
	if *small {
		o.rounds, o.shrink = 1, 10
	}
	slog.SetDefault(slog.New(slog.NewJSONHandler(io.Discard, nil)))

	t := example.Begin("benchmark")
	defer t.End()
	if *profile != "" {
		file, err := os.Create(*profile)
		require.NoError(t, err)
		require.NoError(t, pprof.StartCPUProfile(file))
		defer pprof.StopCPUProfile()
	}
	require.NoError(t, measure(o).Write())
}

// inScope removes what a run has made as soon as it is over.
func inScope(name string, run func(testing.TB) float64) float64 {
	t := example.Begin(name)
	defer t.End()
	return run(t)
}

func choose(name, chosen, known string) []string {
	names := strings.Split(chosen, ",")
	for _, n := range names {
		if !slices.Contains(strings.Split(known, ","), n) {
			fmt.Fprintf(os.Stderr, "%s has no %q: choose from %s\n", name, n, known)
			os.Exit(2)
		}
	}
	return names
}

func measure(o options) *report.Report {
	r := report.New("consumer")
	found := map[string][]float64{}
	for _, name := range o.brokers {
		broker := subscription.Broker(name)
		rates := measureRates(o, broker)
		for _, s := range subjects {
			if rate, ran := rates[s.name]; ran {
				r.Add(name, s.name, rate, "msg/s")
			}
		}
		rates["ideal"] = idealRate
		for key, pairs := range ratios {
			for _, pair := range pairs {
				if ours, theirs := rates[pair[0]], rates[pair[1]]; ours > 0 && theirs > 0 {
					found[key] = append(found[key], ours/theirs)
				}
			}
		}
		for _, b := range memoryBacklogs {
			if slices.Contains(o.parts, "memory") && (b.compression == "" || broker == subscription.Kafka) {
				peak := inScope(b.name, func(t testing.TB) float64 { return peakMemory(t, broker, b, o.shrink) })
				r.Add(name, "dispatcher's peak, "+b.name, peak, "MiB")
				found["memory_limit_vs_peak"] = append(found["memory_limit_vs_peak"], memoryLimit/peak)
			}
		}
	}
	for _, key := range slices.Sorted(maps.Keys(found)) {
		r.Ratio(key, slices.Min(found[key]))
	}
	return r
}

// measureRates takes the subjects in turn in each round, so that a drift of the machine hits all alike.
func measureRates(o options, broker subscription.Broker) map[string]float64 {
	runs := map[string][]float64{}
	for range o.rounds {
		for _, s := range subjects {
			if slices.ContainsFunc(s.parts, func(part string) bool { return slices.Contains(o.parts, part) }) {
				rate := inScope(s.name, func(t testing.TB) float64 { return s.run(t, broker, s.backlog/o.shrink) })
				fmt.Fprintf(os.Stderr, "  %s, %s: %.0f msg/s\n", broker, s.name, rate)
				runs[s.name] = append(runs[s.name], rate)
			}
		}
	}
	rates := map[string]float64{}
	for name, values := range runs {
		rates[name] = report.Median(values)
	}
	return rates
}
