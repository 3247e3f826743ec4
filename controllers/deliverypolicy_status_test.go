package controllers

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/policy"
	"github.com/waybill-operator/waybill/internal/topology"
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

// applyMarked applies the policy p on the server's side, with these labels and annotations.
func (h *harness) applyMarked(marks map[string]string) {
	h.t.Helper()
	resource := h.rawResource(v1alpha1.KindDeliveryPolicy, "p", "connectionRef: {name: kafka}, kafka: {topic: t}")
	resource.SetLabels(marks)
	resource.SetAnnotations(marks)
	require.NoError(h.t, h.Apply(h.t.Context(), client.ApplyConfigurationFromUnstructured(resource), client.FieldOwner("gitops")))
}

func TestALabelOrAnnotationThatLeavesAnAppliedManifestLeavesThePolicy(t *testing.T) {
	t.Parallel()
	h := newHarness(t)
	h.applyMarked(map[string]string{"team": "shop"})
	h.WaitReason("p", v1alpha1.ConditionAccepted, v1alpha1.ReasonConnectionNotFound)
	h.applyMarked(nil)
	stored := h.Policy("p")
	assert.Empty(t, stored.Labels)
	assert.Empty(t, stored.Annotations)
}

// kubectl finds the fields that a client-side apply set by who owns its annotation.
func TestAFieldLeavesWithItsManifestAfterAMoveToServerSideApply(t *testing.T) {
	t.Parallel()
	h := newHarness(t)
	apply := func(labels string, flags ...string) {
		text := fmt.Sprintf(`
apiVersion: waybill.dev/v1alpha1
kind: DeliveryPolicy
metadata: {name: p, labels: {%s}}
spec: {connectionRef: {name: missing}, kafka: {topic: t}}
---
apiVersion: waybill.dev/v1alpha1
kind: BrokerConnection
metadata: {name: c, labels: {%[1]s}}
spec: {kafka: {bootstrapServers: ["127.0.0.1:1"], tls: {caSecretRef: {name: missing}}}}`, labels)
		_, err := h.Kube.TryKubectl(text, append([]string{"-n", h.Namespace, "apply", "--validate=false", "-f", "-"}, flags...)...)
		require.NoError(t, err)
	}
	apply("team: shop, tier: old")
	h.WaitReason("p", v1alpha1.ConditionAccepted, v1alpha1.ReasonConnectionNotFound)
	h.WaitConnection("c", v1alpha1.ReasonSecretNotFound)
	apply("team: shop", "--server-side")
	var connection v1alpha1.BrokerConnection
	require.NoError(t, h.Get(t.Context(), h.Key("c"), &connection))
	assert.Equal(t, map[string]string{"team": "shop"}, connection.Labels)
	assert.Equal(t, map[string]string{"team": "shop"}, h.Policy("p").Labels)
}

func TestALabelThatIsNewerThanAPassStaysWithWhoeverAppliedIt(t *testing.T) {
	t.Parallel()
	h := newStoppedHarness(t)
	mgr, err := ctrl.NewManager(h.Kube.Config, ctrl.Options{Scheme: h.Scheme(), Metrics: metricsserver.Options{BindAddress: "0"}})
	require.NoError(t, err)
	a, err := newAuditor(mgr, h.Options)
	require.NoError(t, err)
	h.applyMarked(nil)
	old := h.Policy("p")
	pass := &task{entry: &entry{resource: old, memory: newMemory(old)}}

	h.applyMarked(map[string]string{"team": "shop"})
	for _, message := range []string{"first", "second"} {
		outcome := &policy.Outcome{Now: time.Now(), Refusal: &topology.Problem{Reason: v1alpha1.ReasonProgressing, Message: message}}
		require.NoError(t, a.saveStatus(t.Context(), pass, policy.Status(old, old.Status, outcome)))
	}
	h.applyMarked(nil)
	assert.Empty(t, h.Policy("p").Labels)
}
