package main

import (
	"context"
	"fmt"
	"path/filepath"
	"time"

	"github.com/waybill-operator/waybill/hack/sandbox/stack"
)

// auditInterval is shorter than the chart's default, so that the demo ends sooner.
const auditInterval = 5 * time.Second

// audit waits until the manager has had time to read the brokers since the flow ended, and prints its verdict.
func (d *demo) audit(ctx context.Context, flowEnded time.Time) error {
	fmt.Print("\n$ kubectl waybill audit\n")
	select {
	case <-time.After(time.Until(flowEnded.Add(auditInterval * 3 / 2))):
	case <-ctx.Done():
		return ctx.Err()
	}
	if err := d.awaitReady(ctx); err != nil {
		return err
	}
	return d.plugin(ctx, "audit")
}

// replay mends what the poison order failed on, and sends it through the flow after all.
func (d *demo) replay(ctx context.Context) error {
	fmt.Printf("\nThe poison order lies in %s. Its product is added to the catalogue, and then:\n\n", orderDLQ)
	if err := d.shop(ctx, "mend"); err != nil {
		return err
	}
	fmt.Println("$ kubectl waybill dlq replay inventory")
	if err := d.plugin(ctx, "dlq", "replay", "inventory", "--reason=The product is in the catalogue now.", "--timeout="+stuckAfter.String()); err != nil {
		return err
	}
	fmt.Println()
	return d.shop(ctx, "report", "--wait="+stuckAfter.String())
}

func (d *demo) plugin(ctx context.Context, args ...string) error {
	return show(ctx, filepath.Join(d.root, "bin", "kubectl-waybill"), append(args, "--namespace="+stack.DemoNamespace)...)
}
