package controllers

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/child"
	"github.com/waybill-operator/waybill/internal/policy"
	"github.com/waybill-operator/waybill/internal/relayspec"
	"github.com/waybill-operator/waybill/internal/topology"
)

// holdAddress leaves a running relay its config while its connection has a new address that is not fit
// for rows yet. A row is done with at the first confirm, even one from a cluster that no consumer reads,
// or from an exchange that has only some of its queues.
func (r *OutboxRelayReconciler) holdAddress(ctx context.Context, resource *v1alpha1.OutboxRelay, access policy.Access, o *policy.RelayOutcome) (held bool, err error) {
	var configMap corev1.ConfigMap
	err = r.client.Get(ctx, client.ObjectKey{Namespace: resource.Namespace, Name: child.ComponentRelay.Name(resource.Name)}, &configMap)
	if err != nil || !metav1.IsControlledBy(&configMap, resource) {
		return false, client.IgnoreNotFound(err)
	}
	running, unreadable := relayspec.Parse([]byte(configMap.Data[child.RelayConfigFile]))
	if unreadable != nil || hasAddressOf(access.Connection.Spec, &running) {
		return false, nil //nolint:nilerr // no pod runs on a config that cannot be read
	}
	v, err := r.view(ctx)
	if err != nil {
		return false, err
	}
	obstacle := moveObstacle(v, resource, access)
	if obstacle == "" {
		return false, nil
	}
	o.Failure = &topology.Problem{Reason: v1alpha1.ReasonProgressing, Message: "the relay keeps its old address and config until " + obstacle}

	// To suspend the relay, or to start or stop a replay of its parked rows, takes no address.
	task, err := r.relayTask(ctx, resource)
	if err != nil {
		return true, err
	}
	before := client.MergeFromWithOptions(configMap.DeepCopy(), client.MergeFromWithOptimisticLock{})
	var changed bool
	if o.Revision, changed = child.Hold(&configMap, running, resource.Spec.Suspend, task); changed {
		err = r.client.Patch(ctx, &configMap, before)
	}
	return true, err
}

func hasAddressOf(spec v1alpha1.BrokerConnectionSpec, config *relayspec.Config) bool {
	if k := config.Connection.Kafka; k != nil {
		return spec.Kafka != nil && slices.Equal(k.BootstrapServers, spec.Kafka.BootstrapServers)
	}
	r := config.Connection.RabbitMQ
	return r != nil && spec.RabbitMQ != nil && r.URL == spec.RabbitMQ.URL && r.VHost == policy.VHost(spec)
}

// moveObstacle is what must happen before a relay may follow its connection, or "".
func moveObstacle(v *view, relay *v1alpha1.OutboxRelay, access policy.Access) string {
	if !v.hasAnswered(access.Connection) {
		return access.String() + " has reached a broker at the new one: see its condition Ready"
	}
	for _, e := range v.onConnection(client.ObjectKeyFromObject(access.Connection)) {
		// A policy that is new has its keys held by the routes.
		if e.refusal != nil || !policy.Binds(relay, e.resource) || !e.memory.everApplied() {
			continue
		}
		if _, _, routed := e.memory.auditVia(access.Connection); !routed {
			return "DeliveryPolicy " + client.ObjectKeyFromObject(e.resource).String() + " has its queue and bindings at the new one: see its status"
		}
	}
	return ""
}
