package chaos

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/waybill-operator/waybill/hack/sandbox"
	"github.com/waybill-operator/waybill/test/testenv"
)

// startManagers elects among several. A lone one would only wait out its own lease after each kill.
func (r *rig) startManagers(t *testing.T, count int) {
	for i := range count {
		manager := testenv.Start(t, []string{"KUBECONFIG=" + r.kube.Kubeconfig}, testenv.Binary(t, "manager"),
			"--watch-namespaces="+r.name, fmt.Sprint("--leader-elect=", count > 1), "--leader-election-namespace="+r.name,
			"--image="+image, "--audit-interval=2s", "--broker-timeout="+brokerTimeout,
			"--metrics-bind-address="+testenv.FreeAddr(t), "--health-probe-bind-address=0")
		manager.Name = fmt.Sprint("manager-", i)
		r.managers = append(r.managers, manager)
	}
}

// leadingManager also starts again, as a Deployment would, one that lost its lease and so exited.
func (r *rig) leadingManager(ctx context.Context) (*sandbox.Process, error) {
	for _, manager := range r.managers {
		if !manager.Running() {
			return nil, errors.Join(fmt.Errorf("%s had exited", manager.Name), manager.Start(ctx))
		}
		if len(r.managers) == 1 {
			return manager, nil
		}
		page, err := metricsPage(metricsAddr(manager))
		if err != nil {
			return nil, err
		}
		if strings.Contains(page, `leader_election_master_status{name="waybill-manager"} 1`) {
			return manager, nil
		}
	}
	return nil, errors.New("no manager leads")
}

// onManager harms the one that leads.
func onManager(harm func(*strike, *sandbox.Process) error) func(*strike) error {
	return func(s *strike) error {
		var manager *sandbox.Process
		if err := s.insist(func(ctx context.Context) (err error) { manager, err = s.rig.leadingManager(ctx); return err }); err != nil {
			return err
		}
		return harm(s, manager)
	}
}
