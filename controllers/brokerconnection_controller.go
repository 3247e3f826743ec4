package controllers

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/policy"
	"github.com/waybill-operator/waybill/internal/topology"
)

// BrokerConnectionReconciler has a connection audited at once when it is made, edited or deleted.
type BrokerConnectionReconciler struct{ auditor *auditor }

// +kubebuilder:rbac:groups=waybill.dev,resources=brokerconnections,verbs=get;list;watch
// +kubebuilder:rbac:groups=waybill.dev,resources=brokerconnections/status,verbs=update

// SetupWithManager registers the controller.
func (r *BrokerConnectionReconciler) SetupWithManager(mgr ctrl.Manager) error {
	return ctrl.NewControllerManagedBy(mgr).
		For(&v1alpha1.BrokerConnection{}, builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		Complete(r)
}

// Reconcile hands the connection to its lane.
func (r *BrokerConnectionReconciler) Reconcile(_ context.Context, request ctrl.Request) (ctrl.Result, error) {
	r.auditor.registry.invalidate()
	r.auditor.inLane(request.NamespacedName, (*lane).auditNow)
	return ctrl.Result{}, nil
}

// writeConnectionStatus records what the broker said of itself, or why it said nothing.
func (a *auditor) writeConnectionStatus(ctx context.Context, connection *v1alpha1.BrokerConnection, cluster topology.Cluster, down *topology.Problem) error {
	previous := connection.Status
	status := *previous.DeepCopy()
	status.Broker, status.ObservedGeneration = policy.BrokerName(connection.Spec), connection.Generation
	status.Alarms, status.NodesOnline = cluster.Alarms, int32(cluster.NodesOnline)
	ready := metav1.Condition{Type: v1alpha1.ConditionReady}
	if down == nil {
		status.ClusterID, status.Addresses, status.ConnectedGeneration = cluster.ID, cluster.Addresses, connection.Generation
		status.Version, status.Nodes = cluster.Version, int32(cluster.Nodes)
		ready.Status, ready.Reason = metav1.ConditionTrue, v1alpha1.ReasonConnected
		ready.Message = fmt.Sprintf("%d of %d nodes online", cluster.NodesOnline, cluster.Nodes)
		if len(cluster.Alarms) > 0 {
			ready.Message += "; " + cluster.Alarms[0]
		}
	} else {
		ready.Status, ready.Reason, ready.Message = metav1.ConditionFalse, down.Reason, down.Message
	}
	policy.SetCondition(&status.Conditions, connection.Generation, time.Now(), ready)
	if equality.Semantic.DeepEqual(status, previous) {
		return nil
	}
	connection.Status = status
	if err := a.client.Status().Update(ctx, connection); err != nil {
		return client.IgnoreNotFound(err)
	}
	was := meta.FindStatusCondition(previous.Conditions, v1alpha1.ConditionReady)
	if was == nil || was.Reason != ready.Reason || down == nil && was.Message != ready.Message {
		kind := corev1.EventTypeNormal
		if down != nil || len(cluster.Alarms) > 0 || cluster.NodesOnline < cluster.Nodes {
			kind = corev1.EventTypeWarning
		}
		a.event(connection, kind, ready.Reason, "Connect", ready.Message)
	}
	return nil
}
