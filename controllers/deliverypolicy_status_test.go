package controllers

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/waybill-operator/waybill/api/v1alpha1"
)

func TestStatusIsWrittenOnChangeAndOtherwiseWithinTenMinutes(t *testing.T) {
	start := time.Now()
	after := func(elapsed time.Duration, summary string) v1alpha1.DeliveryPolicyStatus {
		return v1alpha1.DeliveryPolicyStatus{LastAuditTime: new(metav1.NewTime(start.Add(elapsed))), Summary: summary}
	}
	rapid.Check(t, func(t *rapid.T) {
		uid, saved := types.UID(rapid.String().Draw(t, "uid")), after(0, "same")
		assert.False(t, worthWriting(saved, after(7*time.Minute, "same"), uid))
		assert.True(t, worthWriting(saved, after(10*time.Minute-DefaultAuditInterval, "same"), uid))
		assert.True(t, worthWriting(saved, after(0, "other"), uid))
	})
}

func TestAStatusWriteTakesNoFieldFromAnotherManager(t *testing.T) {
	t.Parallel()
	h := newHarness(t)
	h.CreatePolicy("p", "kafka: {topic: t}")
	h.WaitReason("p", v1alpha1.ConditionAccepted, v1alpha1.ReasonConnectionNotFound)
	stored, fields := h.Policy("p"), map[bool]string{}
	for _, entry := range stored.ManagedFields {
		fields[entry.Manager == managerName] += entry.FieldsV1.String()
	}
	assert.Equal(t, "t", stored.Spec.Kafka.Topic)
	assert.Contains(t, fields[false], `"f:topic"`)
	assert.JSONEq(t, `{"f:status": {}}`, fields[true])
}

func TestALabelOrAnnotationThatLeavesAnAppliedManifestLeavesThePolicy(t *testing.T) {
	t.Parallel()
	h := newHarness(t)
	apply := func(marks map[string]string) {
		resource := h.rawResource(v1alpha1.KindDeliveryPolicy, "p", "connectionRef: {name: kafka}, kafka: {topic: t}")
		resource.SetLabels(marks)
		resource.SetAnnotations(marks)
		require.NoError(t, h.Apply(t.Context(), client.ApplyConfigurationFromUnstructured(resource), client.FieldOwner("gitops")))
	}
	apply(map[string]string{"team": "shop"})
	h.WaitReason("p", v1alpha1.ConditionAccepted, v1alpha1.ReasonConnectionNotFound)
	apply(nil)
	stored := h.Policy("p")
	assert.Empty(t, stored.Labels)
	assert.Empty(t, stored.Annotations)
}
