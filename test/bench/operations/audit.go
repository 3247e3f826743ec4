package main

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/hack/sandbox"
	"github.com/waybill-operator/waybill/test/bench/apiserver"
	"github.com/waybill-operator/waybill/test/bench/report"
)

const auditRuns = 5

func (b *bench) audit(ctx context.Context, broker target, policies int) error {
	if err := b.copyPolicy(ctx, broker, policies-1); err != nil {
		return err
	}
	// kubectl finds the plugin and starts it, as it does for a user.
	if err := os.Setenv("PATH", b.Bin+string(os.PathListSeparator)+os.Getenv("PATH")); err != nil {
		return err
	}
	subjects := []struct {
		name, perPolicy string
		run             func() (string, error)
		seconds         []float64
	}{
		{name: "kubectl waybill audit -A", perPolicy: "  DeliveryPolicy " + apiserver.Namespace + "/", run: func() (string, error) {
			return b.TryKubectl("", "waybill", "audit", "-A")
		}},
		{name: "kubectl get dpol -A -o json", perPolicy: `"kind": "DeliveryPolicy"`, run: func() (string, error) {
			return b.TryKubectl("", "get", "dpol", "-A", "-o", "json")
		}},
	}
	// The first round fills kubectl's discovery cache and the page cache, and is not counted.
	for round := range auditRuns + 1 {
		for i := range subjects {
			s, start := &subjects[i], time.Now()
			out, err := s.run()
			if round > 0 {
				s.seconds = append(s.seconds, time.Since(start).Seconds())
			}
			if err != nil {
				return fmt.Errorf("%s: %w: %.500s", s.name, err, out)
			}
			if shown := strings.Count(out, s.perPolicy); shown != policies {
				return fmt.Errorf("%s showed %d of %d policies", s.name, shown, policies)
			}
		}
	}
	for _, s := range subjects {
		b.report.Add(fmt.Sprintf("%d policies", policies), s.name, 1000*report.Median(s.seconds), "ms")
	}
	b.report.Ratio("audit_vs_kubectl_get", report.Median(subjects[0].seconds)/report.Median(subjects[1].seconds))
	return nil
}

// copyPolicy has the manager audit one policy, and makes copies that have its status.
func (b *bench) copyPolicy(ctx context.Context, broker target, copies int) error {
	if err := b.declare(ctx, broker); err != nil {
		return err
	}
	var original *v1alpha1.DeliveryPolicy
	if err := b.withManager(ctx, func(_ *sandbox.Process, p *v1alpha1.DeliveryPolicy) error { original = p; return nil }); err != nil {
		return err
	}
	writes, ctx := errgroup.WithContext(ctx)
	writes.SetLimit(16)
	for i := range copies {
		writes.Go(func() error {
			p := original.DeepCopy()
			p.ObjectMeta = apiserver.Named(fmt.Sprintf("%s-%d", policyName, i))
			if err := b.Client.Create(ctx, p); err != nil {
				return err
			}
			original.Status.DeepCopyInto(&p.Status)
			return b.Client.Status().Update(ctx, p)
		})
	}
	return writes.Wait()
}
