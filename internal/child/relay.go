package child

import (
	"cmp"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/relayspec"
	"github.com/waybill-operator/waybill/internal/topology"
)

// RelayConfigFile is the key of a relay's config in its ConfigMap.
const RelayConfigFile = "config.json"

// RelayInput is what a relay's config depends on beside its spec.
type RelayInput struct {
	Broker Broker
	// DatabaseKey is the key of the connection string in the database's Secret. Empty leaves it to the relay.
	DatabaseKey string
	// DatabaseCA is the public PEM of caSecretRef.
	DatabaseCA string
	Routes     relayspec.Routes
	// Task is the replay of parked rows whose turn it is, if any.
	Task *relayspec.Task
}

// Relay is the workload of an OutboxRelay whose spec resolves to config, and the revision that its pods
// report once they run it. A config that cannot be carried out is a *topology.Problem.
func Relay(resource *v1alpha1.OutboxRelay, config relayspec.Config, in RelayInput) (w *Workload, revision string, err error) {
	w = newWorkload(ComponentRelay, resource, resource.Spec.Replicas, resource.Spec.Pod)
	config.Connection = w.connect(in.Broker)
	config.Postgres.SecretDir = w.mountSecret("database", resource.Spec.Source.Postgres.SecretRef.Name)
	config.Postgres.URIKey = in.DatabaseKey
	if in.DatabaseCA != "" {
		config.Postgres.CAFile = w.addFile("database-ca.crt", in.DatabaseCA)
	}
	config.Routes, config.Task = &in.Routes, in.Task
	config.Routes.Revision = Hash(config, w.files)
	if err := config.WithDefaults().Validate(); err != nil {
		return nil, "", &topology.Problem{Reason: v1alpha1.ReasonInvalidSpec, Message: fmt.Sprintf("the relay's config is not valid: %v", err)}
	}
	w.args = []string{"--config=" + w.addFile(RelayConfigFile, toJSON(config))}
	return w, config.Routes.Revision, nil
}

// Retire rewrites a relay's config so that it drains and drops its slot, and returns the new
// revision. It starts from the config and not the spec, whose connection and Secrets may have been
// deleted along with the relay.
func Retire(configMap *corev1.ConfigMap) (revision string, err error) {
	config, err := relayspec.Parse([]byte(configMap.Data[RelayConfigFile]))
	if err != nil {
		return "", fmt.Errorf("read ConfigMap %s: %w", configMap.Name, err)
	}
	config.Postgres.WAL.Retire = true
	config.Routes = cmp.Or(config.Routes, &relayspec.Routes{})
	config.Routes.Revision = "retire"
	configMap.Data[RelayConfigFile] = toJSON(config)
	return config.Routes.Revision, nil
}

// Hold changes nothing of the config that a relay is running but what stops and starts its work, and
// returns its revision.
func Hold(configMap *corev1.ConfigMap, running relayspec.Config, suspend bool, task *relayspec.Task) (revision string, changed bool) {
	running.Routes = cmp.Or(running.Routes, &relayspec.Routes{})
	if changed = running.Suspend != suspend || Hash(running.Task) != Hash(task); changed {
		running.Suspend, running.Task = suspend, task
		running.Routes.Revision = Hash(running)
		configMap.Data[RelayConfigFile] = toJSON(running)
	}
	return running.Routes.Revision, changed
}
