package controllers

import (
	"context"
	"errors"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/child"
	"github.com/waybill-operator/waybill/internal/observe"
	"github.com/waybill-operator/waybill/internal/policy"
	"github.com/waybill-operator/waybill/internal/relayspec"
	"github.com/waybill-operator/waybill/internal/topology"
)

const (
	// For relayHurry after it stops being Ready, a relay is asked every relayRecheck.
	relayHurry   = 2 * time.Minute
	relayRecheck = time.Second
)

// OutboxRelayReconciler runs a relay's pods and reports what they say. It never opens the database.
type OutboxRelayReconciler struct{ *auditor }

// +kubebuilder:rbac:groups=waybill.dev,resources=outboxrelays,verbs=get;list;watch;patch
// +kubebuilder:rbac:groups=waybill.dev,resources=outboxrelays/status,verbs=update
// +kubebuilder:rbac:groups=waybill.dev,resources=outboxrelays/finalizers,verbs=update

// Reconcile brings the children in line with the spec, asks the pods, and writes status.
func (r *OutboxRelayReconciler) Reconcile(ctx context.Context, resource *v1alpha1.OutboxRelay) (ctrl.Result, error) {
	if resource.DeletionTimestamp != nil {
		return r.retireSlot(ctx, resource)
	}
	if err := r.guardSlot(ctx, resource); err != nil {
		return ctrl.Result{}, err
	}
	// The policies of the same apply get to arrive before a new relay's first config, so that it holds their routes.
	if wait := time.Until(resource.CreationTimestamp.Add(policy.ApplyTime)); resource.Spec.RabbitMQ != nil && 0 < wait && wait <= policy.ApplyTime {
		return ctrl.Result{RequeueAfter: wait}, nil
	}

	var o policy.RelayOutcome
	deployment, settling, err := r.program(ctx, resource, &o)
	if err != nil {
		return ctrl.Result{}, err
	}
	if o.Refusal == nil {
		if err := r.askPods(ctx, resource, deployment, &o); err != nil {
			return ctrl.Result{}, err
		}
	}
	o.Now = time.Now()
	if err := r.saveRelayStatus(ctx, resource, policy.RelayStatus(resource, &o)); apierrors.IsConflict(err) {
		return ctrl.Result{RequeueAfter: firstRetry}, nil
	} else if err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	ready := meta.FindStatusCondition(resource.Status.Conditions, v1alpha1.ConditionReady)
	if settling || ready.Status != metav1.ConditionTrue && time.Since(ready.LastTransitionTime.Time) < relayHurry {
		return ctrl.Result{RequeueAfter: min(relayRecheck, r.options.AuditInterval)}, nil
	}
	return ctrl.Result{RequeueAfter: r.options.AuditInterval}, nil
}

// program writes the children. What a person must mend goes into the outcome; an error is transient.
// settling says that the children may change with no event.
func (r *OutboxRelayReconciler) program(ctx context.Context, resource *v1alpha1.OutboxRelay, o *policy.RelayOutcome) (deployment *appsv1.Deployment, settling bool, err error) {
	access, err := observe.Access(ctx, r.client, resource.Namespace, resource.Spec.ConnectionRef)
	var config relayspec.Config
	if err == nil {
		config, err = policy.ResolveRelay(resource, access)
	}
	if refusal, refused := errors.AsType[*topology.Problem](err); refused {
		if o.Refusal = refusal; refusal.Reason == v1alpha1.ReasonConnectionNotFound {
			return nil, false, nil // a connection that is being replaced need not stop the rows
		}
		return nil, false, r.removeWorkload(ctx, resource, child.ComponentRelay)
	}
	if err != nil {
		return nil, false, err
	}

	if held, err := r.holdAddress(ctx, resource, access, o); held || err != nil {
		return nil, true, err
	}
	// This may use the connection's rights, so it comes after the grant is checked.
	routes, settling, err := r.routesOf(ctx, resource)
	if err != nil {
		return nil, false, err
	}
	input, err := r.relayInput(ctx, resource, access)
	var workload *child.Workload
	if err == nil {
		input.Routes = routes
		workload, o.Revision, err = child.Relay(resource, config, input)
	}
	if err == nil {
		deployment, err = r.syncWorkload(ctx, resource, workload)
	}
	o.Failure = asProblem(err, v1alpha1.ReasonChildFailed)
	return deployment, settling, nil
}

func (r *OutboxRelayReconciler) relayInput(ctx context.Context, resource *v1alpha1.OutboxRelay, access policy.Access) (in child.RelayInput, err error) {
	source := resource.Spec.Source.Postgres
	database, err := observe.Secret(ctx, r.client, resource.Namespace, source.SecretRef.Name)
	if err != nil {
		return in, err
	}
	// CloudNativePG's fqdn-uri resolves from any namespace, and its uri may not.
	if in.DatabaseKey = source.SecretRef.Key; in.DatabaseKey == "" && len(database.Data["fqdn-uri"]) > 0 {
		in.DatabaseKey = "fqdn-uri"
	}
	if in.DatabaseCA, err = r.publicCA(ctx, resource.Namespace, source.CASecretRef); err != nil {
		return in, err
	}
	if in.Broker, err = r.brokerFor(ctx, access, resource.Spec.CredentialsSecretRef); err != nil {
		return in, err
	}
	in.Task, err = r.relayTask(ctx, resource)
	return in, err
}

// saveRelayStatus writes a status that differs from the stored one, and records an event for a transition.
func (r *OutboxRelayReconciler) saveRelayStatus(ctx context.Context, resource *v1alpha1.OutboxRelay, status v1alpha1.OutboxRelayStatus) error {
	previous, unchanged := resource.Status, status
	if auditTimeIsFresh(previous.LastAuditTime, status.LastAuditTime, resource.UID) {
		unchanged.LastAuditTime = previous.LastAuditTime
	}
	if equality.Semantic.DeepEqual(previous, unchanged) {
		return nil
	}
	resource.Status = status
	if err := r.client.Status().Update(ctx, resource); err != nil {
		return err
	}
	was, ready := meta.FindStatusCondition(previous.Conditions, v1alpha1.ConditionReady), meta.FindStatusCondition(status.Conditions, v1alpha1.ConditionReady)
	// Every relay starts with no pod, and every new config takes a moment to load.
	routine := []string{v1alpha1.ReasonProgressing}
	if previous.LastAuditTime == nil {
		routine = append(routine, v1alpha1.ReasonNoPodAnswers, policy.ReasonNotRead)
	}
	switch {
	case slices.Contains(routine, ready.Reason):
	case ready.Reason == v1alpha1.ReasonReady && was != nil && was.Reason == v1alpha1.ReasonProgressing && previous.Publish == status.Publish:
	case was == nil || was.Reason != ready.Reason:
		r.event(resource, eventType(ready.Status == metav1.ConditionTrue), ready.Reason, "Audit", ready.Message)
	case previous.Publish.Reason != status.Publish.Reason:
		r.event(resource, eventType(status.Publish.State == policy.Verified), status.Publish.Reason, "Audit Publish", status.Publish.Summary)
	}
	return nil
}
