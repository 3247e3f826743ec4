package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/waybill-operator/waybill/hack/sandbox/stack"
)

const (
	pollEvery = 250 * time.Millisecond
	// stuckAfter is how long the flow may stand still before the demo gives up on it.
	stuckAfter = 2 * time.Minute
)

// fault strikes when a share of the receipts has been mailed, so that it finds messages in flight on every hop.
type fault struct {
	percent int
	strike  func(context.Context) error
}

// faults come in two waves, because recoveries that overlap keep the demo short.
func (d *demo) faults() []fault {
	const relays, dispatchers = "app.kubernetes.io/component=relay", "app.kubernetes.io/component=dispatcher"
	return []fault{
		{5, d.killPods(relays)},
		// All RabbitMQ clients are connected to the first node.
		{5, d.killServer("rabbitmq-1")},
		{5, d.killServer("kafka-2")},
		{40, d.killPods("app in (inventory, payments)")},
		{40, d.killPods(dispatchers)},
	}
}

func (d *demo) inflict(ctx context.Context, f fault) error {
	for {
		var mailed int
		if err := d.db.QueryRow(ctx, "SELECT count(*) FROM provider_mails").Scan(&mailed); err != nil {
			return err
		}
		if mailed*100 >= (d.orders-poison)*f.percent {
			return f.strike(ctx)
		}
		time.Sleep(pollEvery)
	}
}

func (d *demo) killPods(selector string) func(context.Context) error {
	return func(ctx context.Context) error {
		names, err := d.kubectl(ctx, "get", "pods", "--selector="+selector, "--output=jsonpath={.items[*].metadata.name}")
		if err != nil {
			return err
		}
		if names == "" {
			return fmt.Errorf("no pod has the labels %s", selector)
		}
		for _, name := range strings.Fields(names) {
			if err := d.box.KillPod(ctx, stack.DemoNamespace, name); err != nil {
				return err
			}
			d.say("KILLED pod %s", name)
		}
		return nil
	}
}

func (d *demo) killServer(name string) func(context.Context) error {
	return func(ctx context.Context) error {
		if err := d.box.Do(ctx, stack.Kill, name); err != nil {
			return err
		}
		d.say("KILLED broker node %s", name)
		if err := d.box.Do(ctx, stack.Restart, name); err != nil {
			return err
		}
		d.say("%s is back", name)
		return nil
	}
}

// follow shows progress until every good order has its receipt, the outboxes are empty and the
// poison order is a dead letter.
func (d *demo) follow(ctx context.Context) error {
	type progress struct{ orders, reserved, paid, mailed, unsent int }
	var last progress
	moved, shown := time.Now(), time.Now()
	for ; time.Since(moved) < stuckAfter; time.Sleep(2 * pollEvery) {
		var now progress
		err := d.db.QueryRow(ctx, `SELECT (SELECT count(*) FROM orders), (SELECT count(*) FROM reservations),
			(SELECT count(*) FROM payments), (SELECT count(*) FROM provider_mails),
			(SELECT count(*) FROM outbox) + (SELECT count(*) FROM inventory_outbox) + (SELECT count(*) FROM payments_outbox)`,
		).Scan(&now.orders, &now.reserved, &now.paid, &now.mailed, &now.unsent)
		if err != nil {
			return err
		}
		if now != last {
			last, moved = now, time.Now()
		}
		done := now.orders == d.orders && now.mailed >= d.orders-poison && now.unsent == 0
		if done {
			// A node that is restarting does not answer, and is asked again.
			dead, err := d.queueDepth(orderDLQ)
			done = err == nil && dead >= poison
		}
		if done || time.Since(shown) > 5*time.Second {
			d.say("%5d ordered  %5d reserved  %5d paid  %5d mailed", now.orders, now.reserved, now.paid, now.mailed)
			shown = time.Now()
		}
		if done {
			return nil
		}
	}
	return errors.New("the flow stood still for " + stuckAfter.String())
}
