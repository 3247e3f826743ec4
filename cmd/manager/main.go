// Command manager runs Waybill's controllers.
package main

import (
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/leaderelection"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/waybill-operator/waybill/controllers"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "manager:", err)
		os.Exit(1)
	}
}

func run() error {
	lease := newLease()
	options := controllers.Options{
		Metrics: metrics.Registry,
		Manager: ctrl.Options{
			LeaderElectionID: leaseName, LeaderElectionResourceLockInterface: lease, LeaderElectionReleaseOnCancel: true,
			LeaseDuration: new(leaseDuration), RenewDeadline: new(renewDeadline), RetryPeriod: new(renewEvery),
		},
	}
	var level slog.Level
	flag.StringVar(&options.Manager.Metrics.BindAddress, "metrics-bind-address", ":8080", "address of /metrics, or 0 for none")
	flag.StringVar(&options.Manager.HealthProbeBindAddress, "health-probe-bind-address", ":8081", "address of /healthz and /readyz, or 0 for none")
	flag.BoolVar(&options.Manager.LeaderElection, "leader-elect", true, "work only while holding the lease "+leaseName)
	flag.StringVar(&options.Manager.LeaderElectionNamespace, "leader-election-namespace", "", "namespace of the lease (default: the pod's own)")
	flag.DurationVar(&options.AuditInterval, "audit-interval", controllers.DefaultAuditInterval, "time between two readings of each connection")
	flag.DurationVar(&options.BrokerTimeout, "broker-timeout", controllers.DefaultBrokerTimeout, "time that one reading of a broker may take")
	flag.Func("watch-namespaces", "comma-separated namespaces to watch (default: all)", func(list string) error {
		options.Namespaces = append(options.Namespaces, strings.Fields(strings.ReplaceAll(list, ",", " "))...)
		return nil
	})
	flag.StringVar(&options.Image.Name, "image", "", "image that relays and dispatchers run")
	flag.StringVar((*string)(&options.Image.PullPolicy), "image-pull-policy", "IfNotPresent", "pull policy of that image")
	flag.Func("image-pull-secret", "Secret, in each relay's or dispatcher's own namespace, with which to pull it (can repeat)", func(name string) error {
		options.Image.PullSecrets = append(options.Image.PullSecrets, name)
		return nil
	})
	flag.TextVar(&level, "log-level", level, "debug, info, warn or error")
	flag.Parse()
	if flag.NArg() > 0 {
		return fmt.Errorf("unexpected argument %q: see -help", flag.Arg(0))
	}
	if min(options.AuditInterval, options.BrokerTimeout) < 100*time.Millisecond {
		return errors.New("-audit-interval and -broker-timeout must be 100ms or more")
	}

	if os.Getenv("GOGC") == "" {
		options.OnLongReplay = tuneCollector().relax
	}
	log := logr.FromSlogHandler(slog.NewJSONHandler(os.Stderr, &slog.HandlerOptions{Level: level}))
	ctrl.SetLogger(log)
	klog.SetLogger(log)
	config, err := ctrl.GetConfig()
	if err != nil {
		return fmt.Errorf("find the cluster: run in a pod, or set KUBECONFIG: %w", err)
	}
	mgr, err := controllers.NewManager(config, options)
	if err != nil {
		return err
	}
	lease.Interface, err = leaderelection.NewResourceLock(rest.CopyConfig(config), mgr, leaderelection.Options{
		LeaderElection: options.Manager.LeaderElection, LeaderElectionNamespace: options.Manager.LeaderElectionNamespace,
		LeaderElectionID: leaseName, RenewDeadline: renewDeadline,
	})
	if err != nil {
		return fmt.Errorf("prepare the election: %w", err)
	}
	stopped := make(chan error)
	go func() { stopped <- mgr.Start(ctrl.SetupSignalHandler()) }()
	select {
	case err := <-stopped:
		return err
	case err := <-lease.lost:
		// No clean stop, which would finish batches and write statuses beside the next leader.
		return err
	}
}
