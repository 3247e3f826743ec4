package main

import (
	"context"
	"fmt"
	"time"
)

const auditPage = `{{range .items}}
{{.kind}} {{.metadata.name}}: {{.status.summary}}
{{range .status.route}}  {{.}}
{{end}}{{range .status.warnings}}  Warning: {{.}}
{{end}}{{end}}`

// auditInterval is the chart's default, and a little more for the audit itself.
const auditInterval = 17 * time.Second

// audit prints what `kubectl describe` says of each policy, from a reading made after the flow ended.
func (d *demo) audit(ctx context.Context, flowEnded time.Time) error {
	fmt.Println("\nThe audit, as `kubectl describe deliverypolicy` shows it after the next reading of the brokers")
	select {
	case <-time.After(time.Until(flowEnded.Add(auditInterval))):
	case <-ctx.Done():
		return ctx.Err()
	}
	if err := d.awaitReady(ctx); err != nil {
		return err
	}
	page, err := d.kubectl(ctx, "get", "deliverypolicies", "--output=go-template="+auditPage)
	fmt.Print(page)
	return err
}
