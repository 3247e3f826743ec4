// Command operations measures the plugin's audit against kubectl get, and a DeadLetterReplay against
// a bare confirmed copy loop.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/waybill-operator/waybill/hack/sandbox"
	"github.com/waybill-operator/waybill/test/bench/apiserver"
	"github.com/waybill-operator/waybill/test/bench/report"
)

// patience ends a run that hangs.
const patience = 15 * time.Minute

type bench struct {
	cluster
	report *report.Report
}

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "operations benchmark:", err)
		os.Exit(1)
	}
}

func run() (err error) {
	small := flag.Bool("small", false, "run at a fiftieth of the size, to see that the benchmark works")
	only := flag.String("parts", "audit,kafka,rabbitmq", "the parts to run")
	policies := flag.Int("policies", 1000, "policies to audit")
	letters := flag.Int("letters", 100_000, "dead letters to replay")
	kafkaRuns := flag.Int("kafka-runs", 3, "runs of each side on Kafka; the median counts")
	rabbitRuns := flag.Int("rabbitmq-runs", 1, "the same on RabbitMQ, where a run takes far longer")
	flag.Parse()
	if *small {
		*policies, *letters, *kafkaRuns = *policies/50, *letters/50, 1
	}
	parts := strings.Split(*only, ",")
	for _, part := range parts {
		if !slices.Contains([]string{"audit", "kafka", "rabbitmq"}, part) {
			return fmt.Errorf("there is no part %q: choose from audit, kafka and rabbitmq", part)
		}
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	endpoints, err := sandbox.EndpointsFromEnv()
	if err != nil {
		return err
	}
	b := &bench{report: report.New("operations")}
	if b.Server, err = apiserver.Start(); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, b.Stop()) }()

	name := fmt.Sprintf("bench-%d", time.Now().UnixNano())
	kafka, err := newKafka(endpoints.KafkaBrokers, name)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, kafka.close()) }()
	var ratios []float64
	if slices.Contains(parts, "kafka") {
		ratio, err := b.replay(ctx, "kafka", kafka, *letters, *kafkaRuns)
		if ratios = append(ratios, ratio); err != nil {
			return err
		}
	}
	if slices.Contains(parts, "rabbitmq") {
		rabbit, err := newRabbitMQ(endpoints.RabbitMQ, name)
		if err != nil {
			return err
		}
		ratio, err := b.replay(ctx, "rabbitmq", rabbit, *letters, *rabbitRuns)
		if ratios, err = append(ratios, ratio), errors.Join(err, rabbit.close()); err != nil {
			return err
		}
	}
	if len(ratios) == 2 {
		b.report.Ratio("replay_vs_bare", slices.Min(ratios))
	}
	// This comes last, as no manager may see its policies.
	if slices.Contains(parts, "audit") {
		if err := b.audit(ctx, kafka, *policies); err != nil {
			return err
		}
	}
	return b.report.Write()
}
