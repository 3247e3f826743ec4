package controllers

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/topology"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

func deliveryConfigMapName(policyName string) string { return policyName + "-delivery" }

// +kubebuilder:rbac:groups="",resources=configmaps,verbs=get;list;watch;create;update

// syncConfigMap keeps the ConfigMap that gives a workload its names and settings.
func (a *auditor) syncConfigMap(ctx context.Context, t *task) error {
	key := client.ObjectKey{Namespace: t.resource.Namespace, Name: deliveryConfigMapName(t.resource.Name)}
	var cached corev1.ConfigMap
	err := a.client.Get(ctx, key, &cached, client.UnsafeDisableDeepCopy)
	if err == nil && metav1.IsControlledBy(&cached, t.resource) && maps.Equal(cached.Data, t.settingsKeys(cached.Data)) {
		return nil
	}
	if apierrors.IsNotFound(err) {
		fresh := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name}}
		t.fillConfigMap(fresh)
		if err = a.client.Create(ctx, fresh); err == nil {
			return nil
		}
	}
	if err == nil || apierrors.IsAlreadyExists(err) {
		err = retry.RetryOnConflict(retry.DefaultRetry, func() error { return a.updateConfigMap(ctx, t, key) })
	}
	if err != nil {
		return fmt.Errorf("write ConfigMap %s: %w", key.Name, err)
	}
	return nil
}

// hasAddress reports whether the policy's ConfigMap already leads where its connection does.
func hasAddress(ctx context.Context, reader client.Reader, e *entry) bool {
	var stored corev1.ConfigMap
	key := client.ObjectKey{Namespace: e.resource.Namespace, Name: deliveryConfigMapName(e.resource.Name)}
	if reader.Get(ctx, key, &stored, client.UnsafeDisableDeepCopy) != nil {
		return false
	}
	given, err := delivery.ParseSettings(func(key string) string { return stored.Data[key] })
	if k := e.declared.Kafka; k != nil {
		return err == nil && given.Kafka != nil && slices.Equal(given.Kafka.BootstrapServers, k.BootstrapServers)
	}
	r := e.declared.RabbitMQ
	return err == nil && given.RabbitMQ != nil && given.RabbitMQ.URL == r.URL && given.RabbitMQ.VHost == r.VHost
}

func (a *auditor) updateConfigMap(ctx context.Context, t *task, key client.ObjectKey) error {
	var stored corev1.ConfigMap
	if err := a.live.Get(ctx, key, &stored); err != nil {
		return err
	}
	// One that an earlier policy of this name left behind is taken over.
	owner := metav1.GetControllerOf(&stored)
	ours := owner == nil && stored.Labels[labelManagedBy] == managerName || owner != nil && owner.Kind == v1alpha1.KindDeliveryPolicy && owner.Name == t.resource.Name
	if !ours {
		return errors.New("it exists and is not Waybill's: delete it, or give the policy another name")
	}
	if metav1.IsControlledBy(&stored, t.resource) && stored.Labels[labelManagedBy] == managerName && maps.Equal(stored.Data, t.settingsKeys(stored.Data)) {
		return nil
	}
	t.fillConfigMap(&stored)
	return a.client.Update(ctx, &stored)
}

func (t *task) fillConfigMap(configMap *corev1.ConfigMap) {
	metav1.SetMetaDataLabel(&configMap.ObjectMeta, labelManagedBy, managerName)
	configMap.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(t.resource, v1alpha1.GroupVersion.WithKind(v1alpha1.KindDeliveryPolicy))}
	configMap.Data = t.settingsKeys(configMap.Data)
}

// settingsKeys also brings the task's retired retry topics up to date. A consumer must never be told
// to stop reading a tier that may hold messages, so until a reading of this generation says which are
// left, all those in the present ConfigMap that the policy no longer uses count as retired, or without
// a ConfigMap all those on record.
func (t *task) settingsKeys(present map[string]string) map[string]string {
	if t.policy.Kafka == nil {
		return t.policy.Keys()
	}
	kafka := *t.declared.Kafka
	if t.memory.retiredAt == t.resource.Generation {
		kafka.RetiredRetryTopics = t.memory.retired
	} else if len(present) == 0 {
		kafka.RetiredRetryTopics = topology.KafkaRouteOf(&topology.Policy{Settings: t.declared.Settings, Notes: t.memory.snapshot().Bookkeeping}).Retired
	} else if old, err := delivery.ParseSettings(func(key string) string { return present[key] }); err == nil && old.Kafka != nil &&
		old.Kafka.Topic == kafka.Topic && old.Kafka.Group == kafka.Group {
		for _, topic := range slices.Concat(old.Kafka.RetiredRetryTopics, old.Kafka.RetryTopics) {
			if !slices.Contains(kafka.RetryTopics, topic) && !slices.Contains(kafka.RetiredRetryTopics, topic) {
				kafka.RetiredRetryTopics = append(kafka.RetiredRetryTopics, topic)
			}
		}
	}
	kafka.RetiredRetryTopics = slices.Sorted(slices.Values(kafka.RetiredRetryTopics))
	t.policy.Kafka = &kafka
	return t.policy.Keys()
}
