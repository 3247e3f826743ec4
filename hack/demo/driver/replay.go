package main

import (
	"context"
	"fmt"
	"time"

	"github.com/waybill-operator/waybill/hack/sandbox/stack"
)

const replayManifest = `apiVersion: waybill.dev/v1alpha1
kind: DeadLetterReplay
metadata: {name: inventory-after-fix}
spec:
  targetRef: {kind: DeliveryPolicy, name: inventory}
  action: Replay
  filter: {before: %q}
  reason: The product is in the catalogue now.
`

// replay mends what the poison order failed on, and sends it through the flow after all.
func (d *demo) replay(ctx context.Context) error {
	fmt.Printf("\nThe poison order lies in %s. Adding its product and replaying it:\n\n", orderDLQ)
	if err := d.shop(ctx, "mend"); err != nil {
		return err
	}
	if err := d.box.Apply(ctx, stack.DemoNamespace, fmt.Sprintf(replayManifest, time.Now().UTC().Format(time.RFC3339))); err != nil {
		return err
	}
	if _, err := d.kubectl(ctx, "wait", "--for=condition=Complete", "--timeout=2m", "deadletterreplays", "--all"); err != nil {
		return err
	}
	record, err := d.kubectl(ctx, "get", "deadletterreplays")
	if err != nil {
		return err
	}
	fmt.Println(record)
	return d.shop(ctx, "report", "--wait="+stuckAfter.String())
}
