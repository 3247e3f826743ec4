// Package controllers reconciles Waybill's resources.
//
// Reconcile itself never calls a broker. Each BrokerConnection has a lane of goroutines that audits
// and programs its policies in batches, so a broker that stalls holds up nothing but its own lane.
package controllers

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/healthz"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/child"
	"github.com/waybill-operator/waybill/internal/observe"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

// The label of every child. The manager's cache holds no ConfigMap or Deployment without it.
const (
	labelManagedBy = child.LabelManagedBy
	managerName    = child.ManagedBy
)

// Defaults of Options.
const (
	DefaultAuditInterval = 15 * time.Second
	DefaultDrainTimeout  = 2 * time.Minute
	DefaultBrokerTimeout = 20 * time.Second
)

// Options configure a manager.
type Options struct {
	// Manager has the addresses, the logger and leader election. Its scheme, cache and client are set here.
	Manager ctrl.Options
	// Namespaces are those to watch. Empty means all.
	Namespaces []string
	// AuditInterval is the time between two readings of a connection.
	AuditInterval time.Duration
	// BrokerTimeout bounds one reading.
	BrokerTimeout time.Duration
	// DrainTimeout is how long a deleted relay in WAL mode has to send what its slot holds.
	DrainTimeout time.Duration
	// Image is what relays and dispatchers run.
	Image child.Image
	// Metrics receives the audit's metrics.
	Metrics prometheus.Registerer
	// OnLongReplay, if set, hears of each replay of many letters at no set rate, and of its end.
	OnLongReplay func() (ended func())

	// openBroker lets a test watch the calls to the real brokers.
	openBroker func(delivery.Connection) (broker, error)
}

// NewScheme knows every kind that the manager handles.
func NewScheme() (*runtime.Scheme, error) {
	scheme := runtime.NewScheme()
	return scheme, errors.Join(corev1.AddToScheme(scheme), appsv1.AddToScheme(scheme), policyv1.AddToScheme(scheme), v1alpha1.AddToScheme(scheme))
}

// +kubebuilder:rbac:groups=events.k8s.io,resources=events,verbs=create;patch

// NewManager wires every controller into a manager that is ready to start.
func NewManager(config *rest.Config, options Options) (ctrl.Manager, error) {
	options.AuditInterval = cmp.Or(options.AuditInterval, DefaultAuditInterval)
	options.BrokerTimeout = cmp.Or(options.BrokerTimeout, DefaultBrokerTimeout)
	if options.openBroker == nil {
		options.openBroker = openBroker
	}
	options.DrainTimeout = cmp.Or(options.DrainTimeout, DefaultDrainTimeout)
	managerOptions, err := withClients(options.Manager, options.Namespaces)
	if err != nil {
		return nil, err
	}
	mgr, err := ctrl.NewManager(config, managerOptions)
	if err != nil {
		return nil, fmt.Errorf("make the manager: %w", err)
	}
	audit, err := newAuditor(mgr, options)
	if err != nil {
		return nil, err
	}
	return mgr, errors.Join(
		mgr.Add(audit),
		options.Metrics.Register(auditMetrics{audit}),
		(&BrokerConnectionReconciler{audit}).SetupWithManager(mgr),
		(&DeliveryPolicyReconciler{audit}).SetupWithManager(mgr),
		(&OutboxRelayReconciler{audit}).SetupWithManager(mgr),
		(&DeadLetterReplayReconciler{auditor: audit}).SetupWithManager(mgr),
		mgr.AddHealthzCheck("ping", healthz.Ping),
		mgr.AddReadyzCheck("cache", cacheReady(mgr)),
	)
}

func withClients(options ctrl.Options, namespaces []string) (_ ctrl.Options, err error) {
	if options.Scheme, err = NewScheme(); err != nil {
		return options, err
	}
	children := cache.ByObject{Label: labels.SelectorFromSet(labels.Set{labelManagedBy: managerName})}
	options.Cache = cache.Options{
		DefaultTransform: shrink,
		ByObject: map[client.Object]cache.ByObject{
			&corev1.ConfigMap{}: children, &appsv1.Deployment{}: children, &policyv1.PodDisruptionBudget{}: children,
			&corev1.Pod{}: {Label: labels.SelectorFromSet(labels.Set{labelManagedBy: managerName, child.LabelComponent: string(child.ComponentRelay)})},
		},
	}
	uncached := []client.Object{&corev1.Secret{}}
	if len(namespaces) > 0 {
		options.Cache.DefaultNamespaces = map[string]cache.Config{}
		for _, namespace := range namespaces {
			options.Cache.DefaultNamespaces[namespace] = cache.Config{}
		}
		// A Role can let us get its own namespace, but not watch it.
		uncached = append(uncached, &corev1.Namespace{})
	}
	options.Client = client.Options{Cache: &client.CacheOptions{DisableFor: uncached}, FieldOwner: managerName}
	options.NewClient = func(config *rest.Config, options client.Options) (client.Client, error) {
		c, err := client.New(config, options)
		return observe.Watched(c, namespaces), err
	}
	return options, nil
}
