// Command relay measures the relay against Debezium, a bare publisher and Watermill. The method is
// in docs/benchmarks/relay.md.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/waybill-operator/waybill/hack/sandbox"
	"github.com/waybill-operator/waybill/test/debezium"
)

// part is a piece of the benchmark that can run by itself.
type part struct {
	name string
	run  func(*bench, context.Context) error
}

// parts run in this order. Later ones use the settings that the sweep found, in this run or an earlier one.
var parts = []part{
	{"sweep", (*bench).sweep}, {"drain", (*bench).drains}, {"hotkey", (*bench).hotKey}, {"latency", (*bench).latencies},
	{"sizes", (*bench).sizes}, {"writers", (*bench).underWriters}, {"idle", (*bench).idle},
	{"heap", (*bench).heaps}, {"rabbitmq", (*bench).rabbitMQ}, {"tenfold", (*bench).tenfold},
}

type options struct {
	parts, subjects      string
	rows, rounds         int
	window               time.Duration
	small                bool
	profiles, relayBuild string
}

// bench holds what the parts share.
type bench struct {
	options
	*results
	servers  sandbox.Endpoints
	postgres *pgxpool.Pool
	kafka    *kadm.Client
	// dir holds the folders of the programs that are run, and is part of every name on the servers.
	dir   string
	names int
	// connect is the warm Kafka Connect worker, and backlogs are the loads, each made when first needed.
	connect  *debezium.Connect
	backlogs map[shape]*database
}

func main() {
	var o options
	flag.StringVar(&o.parts, "parts", "sweep,drain,hotkey,latency,heap,rabbitmq", "the parts to run, or all; the others are sizes, writers, idle and tenfold")
	flag.StringVar(&o.subjects, "subjects", "", "measure only the subjects whose names hold one of these words, such as WAL,Poll")
	flag.IntVar(&o.rows, "rows", 500_000, "rows in the backlog")
	flag.IntVar(&o.rounds, "rounds", 3, "rounds of each measurement")
	flag.DurationVar(&o.window, "window", 4*time.Second, "length of a round of latency")
	flag.BoolVar(&o.small, "small", false, "only check that the benchmark works; writes bin/bench-relay-small.json")
	flag.StringVar(&o.profiles, "profiles", "", "a folder for a CPU profile of each run of the relay")
	flag.StringVar(&o.relayBuild, "relay", "bin/relay", "the relay's program")
	flag.Parse()
	// The consumer shares the cores with every subject, so it spends memory to spare them.
	debug.SetGCPercent(400)
	if o.small {
		o.rows, o.rounds, o.window = 2000, 1, 300*time.Millisecond
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, o)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, o options) (err error) {
	chosen := strings.Split(o.parts, ",")
	for _, name := range chosen {
		if name != "all" && !slices.ContainsFunc(parts, func(p part) bool { return p.name == name }) {
			return fmt.Errorf("there is no part %q: see -help", name)
		}
	}
	if o.rows < 1000 || o.rounds < 1 || o.window < 100*time.Millisecond {
		return errors.New("-rows must be at least 1000, -rounds at least 1, and -window at least 100ms")
	}
	b := &bench{options: o, backlogs: map[shape]*database{}}
	if b.results, err = loadResults(o.small); err != nil {
		return err
	}
	if b.relayBuild, err = filepath.Abs(o.relayBuild); err != nil {
		return err
	}
	if b.servers, err = sandbox.EndpointsFromEnv(); err != nil {
		return err
	}
	if b.postgres, err = pgxpool.New(ctx, b.servers.PostgresURL); err != nil {
		return err
	}
	defer b.postgres.Close()
	client, err := kgo.NewClient(kgo.SeedBrokers(b.servers.KafkaBrokers...), kgo.MetadataMinAge(10*time.Millisecond))
	if err != nil {
		return err
	}
	defer client.Close()
	b.kafka = kadm.NewClient(client)
	if b.dir, err = os.MkdirTemp("", "bench"); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, b.stopConnect(), b.dropBacklogs(), os.RemoveAll(b.dir), b.Write()) }()

	for _, p := range parts {
		if o.parts != "all" && !slices.Contains(chosen, p.name) {
			continue
		}
		began := time.Now()
		progress("== %s", p.name)
		if failure := p.run(b, ctx); failure != nil {
			progress("== %s failed: %v", p.name, failure)
			err = errors.Join(err, fmt.Errorf("%s: %w", p.name, failure))
		}
		if ctx.Err() != nil {
			return err
		}
		progress("== %s took %s", p.name, time.Since(began).Round(time.Second))
	}
	return err
}

// newName returns a name that is fit for a database, a slot, a topic, a queue and a folder.
func (b *bench) newName() string {
	b.names++
	return fmt.Sprintf("%s_%d", filepath.Base(b.dir), b.names)
}

func (b *bench) wants(subject string) bool {
	return slices.ContainsFunc(strings.Split(b.subjects, ","), func(word string) bool { return strings.Contains(subject, word) })
}

func progress(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }

// await polls often, because the time that it takes may be part of a measurement.
func await(ctx context.Context, done func() (bool, error)) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	for {
		if ok, err := done(); ok || err != nil {
			return err
		}
		if err := sleep(ctx, 10*time.Millisecond); err != nil {
			return err
		}
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(d):
		return nil
	}
}
