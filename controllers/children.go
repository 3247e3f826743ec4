package controllers

import (
	"context"
	"errors"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/waybill-operator/waybill/internal/child"
)

// annotationRendered holds a hash of a child as Waybill last wrote it. It shows that a field was
// dropped, which a comparison that must ignore the server's defaults cannot.
const annotationRendered = "waybill.dev/rendered"

// +kubebuilder:rbac:groups="",resources=configmaps,verbs=get;list;watch;create;patch;delete
// +kubebuilder:rbac:groups=apps,resources=deployments,verbs=get;list;watch;create;patch;delete
// +kubebuilder:rbac:groups=policy,resources=poddisruptionbudgets,verbs=get;list;watch;create;patch;delete

// syncWorkload writes those children of a relay or dispatcher that differ, and returns the Deployment as it was before.
func (a *auditor) syncWorkload(ctx context.Context, owner client.Object, w *child.Workload) (*appsv1.Deployment, error) {
	if a.options.Image.Name == "" {
		return nil, errors.New("the manager has no image to run: start it with --image")
	}
	configMap, deployment := w.ConfigMap(), w.Deployment(a.options.Image)
	if _, err := syncChild(ctx, a, owner, configMap, func(c *corev1.ConfigMap) any { return c.Data }); err != nil {
		return nil, err
	}
	before, err := syncChild(ctx, a, owner, deployment, func(d *appsv1.Deployment) any { return d.Spec })
	if err != nil {
		return nil, err
	}
	if budget := w.DisruptionBudget(); budget != nil {
		_, err = syncChild(ctx, a, owner, budget, func(b *policyv1.PodDisruptionBudget) any { return b.Spec })
		return before, err
	}
	return before, a.removeChild(ctx, owner, deployment.Name, &policyv1.PodDisruptionBudget{})
}

func syncChild[T any, P interface {
	*T
	client.Object
}](ctx context.Context, a *auditor, owner client.Object, wanted P, content func(P) any) (P, error) {
	kind, err := a.client.GroupVersionKindFor(wanted)
	if err != nil {
		return nil, err
	}
	fail := func(err error) (P, error) {
		return nil, fmt.Errorf("write %s %s: %w", kind.Kind, wanted.GetName(), err)
	}
	key, hash, stored := client.ObjectKeyFromObject(wanted), child.Hash(content(wanted)), P(new(T))
	if err = a.client.Get(ctx, key, stored); apierrors.IsNotFound(err) {
		// The cache holds only what carries our label, and this name may be someone else's.
		err = a.live.Get(ctx, key, stored)
	}
	switch {
	case apierrors.IsNotFound(err):
	case err != nil:
		return fail(err)
	case !metav1.IsControlledBy(stored, owner) && !isLeftover(stored, wanted, owner):
		return fail(errors.New("it exists and is not Waybill's: delete it, or give this resource another name"))
	case metav1.IsControlledBy(stored, owner) && stored.GetLabels()[labelManagedBy] == managerName &&
		stored.GetAnnotations()[annotationRendered] == hash && equality.Semantic.DeepDerivative(content(wanted), content(stored)):
		return stored, nil
	}

	wanted.GetObjectKind().SetGroupVersionKind(kind)
	wanted.SetAnnotations(map[string]string{annotationRendered: hash})
	if err := controllerutil.SetControllerReference(owner, wanted, a.client.Scheme()); err != nil {
		return fail(err)
	}
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(wanted)
	if err != nil {
		return fail(err)
	}
	delete(fields, "status")
	applied := client.ApplyConfigurationFromUnstructured(&unstructured.Unstructured{Object: fields})
	if err := a.client.Apply(ctx, applied, client.FieldOwner(managerName), client.ForceOwnership); err != nil {
		return fail(err)
	}
	return stored, nil
}

// isLeftover reports whether an earlier resource of the owner's name left the child behind.
func isLeftover(stored, wanted, owner client.Object) bool {
	controller := metav1.GetControllerOf(stored)
	return equality.Semantic.DeepDerivative(wanted.GetLabels(), stored.GetLabels()) && (controller == nil || controller.Name == owner.GetName())
}

// removeWorkload stops a relay or dispatcher, if there is one.
func (a *auditor) removeWorkload(ctx context.Context, owner client.Object, component child.Component) error {
	name := component.Name(owner.GetName())
	return errors.Join(
		a.removeChild(ctx, owner, name, &appsv1.Deployment{}),
		a.removeChild(ctx, owner, name, &policyv1.PodDisruptionBudget{}),
		a.removeChild(ctx, owner, name, &corev1.ConfigMap{}),
	)
}

func (a *auditor) removeChild(ctx context.Context, owner client.Object, name string, stored client.Object) error {
	err := a.client.Get(ctx, client.ObjectKey{Namespace: owner.GetNamespace(), Name: name}, stored)
	if err == nil && metav1.IsControlledBy(stored, owner) {
		err = a.client.Delete(ctx, stored, client.Preconditions{UID: new(stored.GetUID())})
	}
	return client.IgnoreNotFound(err)
}

// rolloutFailure is why a Deployment cannot make its pods, such as a quota, or "".
func rolloutFailure(deployment *appsv1.Deployment) string {
	if deployment == nil {
		return ""
	}
	for _, c := range deployment.Status.Conditions {
		if c.Type == appsv1.DeploymentReplicaFailure && c.Status == corev1.ConditionTrue {
			return c.Message
		}
	}
	return ""
}
