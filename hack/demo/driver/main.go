// Command driver runs the demo in a new sandbox. It installs Waybill, sends orders through
// RabbitMQ and Kafka while it kills relays, consumers and broker nodes, and then counts what
// arrived. It exits 0 only if nothing was lost and nothing had its effect twice.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/waybill-operator/waybill/hack/sandbox"
	"github.com/waybill-operator/waybill/hack/sandbox/stack"
)

// poison is how many of the orders inventory cannot handle.
const poison = 1

type demo struct {
	box       *stack.Sandbox
	endpoints sandbox.Endpoints
	db        *pgxpool.Pool
	// root is the top of the checkout.
	root         string
	orders, rate int
	began        time.Time
}

func main() {
	d := &demo{began: time.Now()}
	flag.IntVar(&d.orders, "orders", 10000, "orders to commit")
	flag.IntVar(&d.rate, "rate", 400, "orders a second")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	err := d.run(ctx)
	interrupted := ctx.Err() != nil
	stop()
	if err != nil {
		if !interrupted {
			fmt.Fprintln(os.Stderr, "The demo failed:", err)
		}
		os.Exit(1)
	}
}

func (d *demo) run(ctx context.Context) (err error) {
	if d.orders <= poison || d.rate < 1 {
		return fmt.Errorf("-orders must be more than %d, and -rate at least 1", poison)
	}
	if d.endpoints, err = sandbox.EndpointsFromEnv(); err != nil {
		return err
	}
	if d.box, err = stack.FromEnv(); err != nil {
		return err
	}
	if d.root, err = sandbox.RepoRoot(); err != nil {
		return err
	}
	if d.db, err = pgxpool.New(ctx, d.endpoints.PostgresURL); err != nil {
		return err
	}
	defer d.db.Close()
	defer func() {
		if err != nil && ctx.Err() == nil {
			d.box.Diagnose(ctx, os.Stderr)
		}
	}()
	if err := d.deploy(ctx); err != nil {
		return err
	}
	// The counts and the audit matter most when the flow got stuck.
	flowErr := d.sell(ctx)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	ended := time.Now()
	if err := errors.Join(flowErr, d.count(ctx), d.audit(ctx, ended)); err != nil {
		return err
	}
	if err := d.replay(ctx); err != nil {
		return err
	}
	fmt.Printf("\nEach of the %d orders was reserved once, charged once and got one receipt.\n", d.orders)
	return nil
}

// sell places the orders, does the damage meanwhile, and waits until the flow has drained.
func (d *demo) sell(ctx context.Context) error {
	d.say("committing %d orders; the first names a product that inventory does not know", d.orders)
	work, ctx := errgroup.WithContext(ctx)
	work.Go(func() error {
		return d.shop(ctx, "order", "--count="+strconv.Itoa(d.orders), "--rate="+strconv.Itoa(d.rate), "--poison="+strconv.Itoa(poison))
	})
	for _, f := range d.faults() {
		work.Go(func() error { return d.inflict(ctx, f) })
	}
	work.Go(func() error { return d.follow(ctx) })
	return work.Wait()
}

func (d *demo) say(format string, args ...any) {
	fmt.Printf("%4.0fs  %s\n", time.Since(d.began).Seconds(), fmt.Sprintf(format, args...))
}

func (d *demo) shop(ctx context.Context, args ...string) error {
	return show(ctx, d.shopProgram(), args...)
}

// show runs a program with its output on the screen.
func show(ctx context.Context, program string, args ...string) error {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("%s %s: %w", filepath.Base(program), args[0], err)
	}
	return nil
}

func (d *demo) kubectl(ctx context.Context, args ...string) (string, error) {
	return d.box.Kubectl(ctx, append([]string{"--namespace=" + stack.DemoNamespace}, args...)...)
}
