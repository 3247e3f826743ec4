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

// auditInterval is shorter than the chart's default, so that the demo ends sooner.
const auditInterval = 5 * time.Second

// audit prints what `kubectl describe` says of each policy, from a reading made after the flow ended.
func (d *demo) audit(ctx context.Context, flowEnded time.Time) error {
	fmt.Println("\nThe audit, as `kubectl describe deliverypolicy` shows it")
	select {
	case <-time.After(time.Until(flowEnded.Add(auditInterval * 3 / 2))):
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
