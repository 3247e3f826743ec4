package controllers

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/yaml"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/policy"
	"github.com/waybill-operator/waybill/test/testenv"
)

func (h *harness) Meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: h.Namespace, Name: name}
}

func (h *harness) Key(name string) client.ObjectKey {
	return client.ObjectKey{Namespace: h.Namespace, Name: name}
}

// SetSecret creates or replaces a Secret.
func (h *harness) SetSecret(name string, values map[string]string) {
	h.t.Helper()
	secret := &corev1.Secret{ObjectMeta: h.Meta(name)}
	_, err := controllerutil.CreateOrUpdate(h.t.Context(), h, secret, func() error {
		secret.Data, secret.StringData = nil, values
		return nil
	})
	require.NoError(h.t, err)
}

// Connect makes a BrokerConnection, and does not wait for it.
func (h *harness) Connect(name string, spec v1alpha1.BrokerConnectionSpec) {
	h.t.Helper()
	require.NoError(h.t, h.Create(h.t.Context(), &v1alpha1.BrokerConnection{ObjectMeta: h.Meta(name), Spec: spec}))
}

// RabbitMQSpec leads to the virtual host, with its login in the Secret "rabbitmq".
func (h *harness) RabbitMQSpec(v *testenv.VHost) v1alpha1.BrokerConnectionSpec {
	h.t.Helper()
	h.SetSecret("rabbitmq", map[string]string{"username": v.Username, "password": v.Password})
	return v1alpha1.BrokerConnectionSpec{RabbitMQ: &v1alpha1.RabbitMQConnection{
		URL: "amqp://" + v.Addrs[0], ManagementURL: v.ManagementURL, VHost: v.Name, SecretRef: v1alpha1.SecretRef{Name: "rabbitmq"},
	}}
}

func kafkaSpec(brokers []string) v1alpha1.BrokerConnectionSpec {
	return v1alpha1.BrokerConnectionSpec{Kafka: &v1alpha1.KafkaConnection{BootstrapServers: brokers}}
}

// ConnectRabbitMQ makes the connection "rabbitmq".
func (h *harness) ConnectRabbitMQ(v *testenv.VHost) {
	h.t.Helper()
	h.Connect("rabbitmq", h.RabbitMQSpec(v))
}

// ConnectKafka makes the connection "kafka".
func (h *harness) ConnectKafka(brokers []string) {
	h.t.Helper()
	h.Connect("kafka", kafkaSpec(brokers))
}

// CreatePolicy makes a policy from its spec in YAML. An omitted connectionRef is "kafka" or "rabbitmq".
func (h *harness) CreatePolicy(name, specFormat string, args ...any) {
	h.t.Helper()
	resource := &v1alpha1.DeliveryPolicy{ObjectMeta: h.Meta(name)}
	spec := &resource.Spec
	require.NoError(h.t, yaml.UnmarshalStrict(fmt.Appendf(nil, specFormat, args...), spec))
	if spec.ConnectionRef.Name == "" {
		if spec.ConnectionRef.Name = "rabbitmq"; spec.Kafka != nil {
			spec.ConnectionRef.Name = "kafka"
		}
	}
	require.NoError(h.t, h.Create(h.t.Context(), resource))
}

// Policy reads a policy as it is now.
func (h *harness) Policy(name string) *v1alpha1.DeliveryPolicy {
	h.t.Helper()
	var resource v1alpha1.DeliveryPolicy
	require.NoError(h.t, h.Get(h.t.Context(), h.Key(name), &resource))
	return &resource
}

func (h *harness) EditPolicy(name string, edit func(*v1alpha1.DeliveryPolicy)) {
	h.t.Helper()
	resource := h.Policy(name)
	patch := client.MergeFrom(resource.DeepCopy())
	edit(resource)
	require.NoError(h.t, h.Patch(h.t.Context(), resource, patch))
}

func (h *harness) EditConnection(name string, edit func(*v1alpha1.BrokerConnectionSpec)) {
	h.t.Helper()
	var resource v1alpha1.BrokerConnection
	require.NoError(h.t, h.Get(h.t.Context(), h.Key(name), &resource))
	patch := client.MergeFrom(resource.DeepCopy())
	edit(&resource.Spec)
	require.NoError(h.t, h.Patch(h.t.Context(), &resource, patch))
}

// DeletePolicy waits until the policy is gone.
func (h *harness) DeletePolicy(name string) {
	h.t.Helper()
	require.NoError(h.t, h.Delete(h.t.Context(), &v1alpha1.DeliveryPolicy{ObjectMeta: h.Meta(name)}))
	h.WaitGone(name)
}

func (h *harness) WaitGone(name string) {
	h.t.Helper()
	testenv.WaitFor(h.t, "policy "+name+" to go", func() bool {
		return apierrors.IsNotFound(h.Get(h.t.Context(), h.Key(name), &v1alpha1.DeliveryPolicy{}))
	})
}

// WaitPolicy waits for a status of the present generation that passes the check.
func (h *harness) WaitPolicy(name string, check func(c *assert.CollectT, status v1alpha1.DeliveryPolicyStatus)) v1alpha1.DeliveryPolicyStatus {
	h.t.Helper()
	var resource v1alpha1.DeliveryPolicy
	testenv.Eventually(h.t, func(c *assert.CollectT) {
		resource = v1alpha1.DeliveryPolicy{}
		require.NoError(c, h.Get(h.t.Context(), h.Key(name), &resource))
		require.Equal(c, resource.Generation, resource.Status.ObservedGeneration, "observed generation")
		check(c, resource.Status)
	}, "policy %s", name)
	h.checkInvariants(&resource)
	return resource.Status
}

// checkInvariants holds every status that a test waits for to the rules that relate its parts.
func (h *harness) checkInvariants(resource *v1alpha1.DeliveryPolicy) {
	h.t.Helper()
	status := resource.Status
	holds := func(kind string) bool { return meta.IsStatusConditionTrue(status.Conditions, kind) }
	assert.Len(h.t, status.Conditions, 4)
	for _, c := range status.Conditions {
		assert.Equal(h.t, resource.Generation, c.ObservedGeneration, c.Type)
		assert.NotEmpty(h.t, c.Message, c.Type)
	}
	assert.Equal(h.t, holds(v1alpha1.ConditionAccepted) && holds(v1alpha1.ConditionProgrammed) && holds(v1alpha1.ConditionGuaranteeMet), holds(v1alpha1.ConditionReady))
	assert.Len(h.t, status.Route, len(status.Boundaries))
	assert.NotEmpty(h.t, status.Summary)
	for _, b := range status.Boundaries {
		assert.False(h.t, holds(v1alpha1.ConditionGuaranteeMet) && (b.State == policy.Broken || b.State == policy.Unknown), "GuaranteeMet with %v", b)
		assert.False(h.t, b.Name == string(policy.Effect) && b.State == policy.Verified, "application code cannot be Verified")
	}
}

func (h *harness) WaitReady(name string) v1alpha1.DeliveryPolicyStatus {
	h.t.Helper()
	return h.WaitPolicy(name, func(c *assert.CollectT, status v1alpha1.DeliveryPolicyStatus) {
		assert.True(c, meta.IsStatusConditionTrue(status.Conditions, v1alpha1.ConditionReady), status.Summary)
	})
}

// WaitReason waits for a condition of a policy to have the reason, and returns it.
func (h *harness) WaitReason(name, kind, reason string) metav1.Condition {
	h.t.Helper()
	status := h.WaitPolicy(name, func(c *assert.CollectT, status v1alpha1.DeliveryPolicyStatus) {
		hasReason(c, status.Conditions, kind, reason)
	})
	return *meta.FindStatusCondition(status.Conditions, kind)
}

// WaitMessage is WaitReason for a reason that can come with other messages before the one with the text.
func (h *harness) WaitMessage(name, kind, reason, text string) {
	h.t.Helper()
	h.WaitPolicy(name, func(c *assert.CollectT, status v1alpha1.DeliveryPolicyStatus) {
		hasReason(c, status.Conditions, kind, reason)
		assert.Contains(c, meta.FindStatusCondition(status.Conditions, kind).Message, text)
	})
}

func hasReason(c *assert.CollectT, conditions []metav1.Condition, kind, reason string) {
	condition := meta.FindStatusCondition(conditions, kind)
	require.NotNil(c, condition, kind)
	assert.Equal(c, reason, condition.Reason, condition.Message)
}

// WaitBoundary waits for a hop to be in the state, and returns it.
func (h *harness) WaitBoundary(name string, hop policy.Hop, state v1alpha1.State) (found v1alpha1.Boundary) {
	h.t.Helper()
	h.WaitPolicy(name, func(c *assert.CollectT, status v1alpha1.DeliveryPolicyStatus) {
		i := slices.IndexFunc(status.Boundaries, func(b v1alpha1.Boundary) bool { return b.Name == string(hop) })
		require.GreaterOrEqual(c, i, 0, "no boundary %s", hop)
		found = status.Boundaries[i]
		assert.Equal(c, state, found.State, found.Summary)
	})
	return found
}

// WaitConnection waits for a connection's Ready condition to have the reason.
func (h *harness) WaitConnection(name, reason string) (v1alpha1.BrokerConnectionStatus, metav1.Condition) {
	h.t.Helper()
	var resource v1alpha1.BrokerConnection
	testenv.Eventually(h.t, func(c *assert.CollectT) {
		resource = v1alpha1.BrokerConnection{}
		require.NoError(c, h.Get(h.t.Context(), h.Key(name), &resource))
		require.Equal(c, resource.Generation, resource.Status.ObservedGeneration)
		hasReason(c, resource.Status.Conditions, v1alpha1.ConditionReady, reason)
	}, "connection %s", name)
	return resource.Status, *meta.FindStatusCondition(resource.Status.Conditions, v1alpha1.ConditionReady)
}

// Events lists a resource's events as "Reason: message".
func (h *harness) Events(name string) []string {
	h.t.Helper()
	var events corev1.EventList
	require.NoError(h.t, h.List(h.t.Context(), &events, client.InNamespace(h.Namespace), client.MatchingFields{"involvedObject.name": name}))
	var lines []string
	for _, event := range events.Items {
		lines = append(lines, event.Reason+": "+event.Message)
	}
	return lines
}

// WaitEvent waits for an event with the reason whose message holds the text.
func (h *harness) WaitEvent(name, reason, text string) {
	h.t.Helper()
	testenv.WaitFor(h.t, fmt.Sprintf("an event %s with %q", reason, text), func() bool {
		return slices.ContainsFunc(h.Events(name), func(line string) bool { return strings.HasPrefix(line, reason+": ") && strings.Contains(line, text) })
	})
}

var printedCommand = regexp.MustCompile(`run: kubectl (.*)$`)

// RunPrinted runs the kubectl command at the end of a message from status.
func (h *harness) RunPrinted(message string) {
	h.t.Helper()
	command := printedCommand.FindStringSubmatch(message)
	require.NotNil(h.t, command, "no command in %q", message)
	h.Kube.Kubectl(h.t, strings.Fields(command[1])...)
}

// Approve waits for a change that needs approval, approves it as status says, and returns that message.
func (h *harness) Approve(name string) string {
	h.t.Helper()
	message := h.WaitReason(name, v1alpha1.ConditionProgrammed, v1alpha1.ReasonApprovalRequired).Message
	h.RunPrinted(message)
	return message
}

// Settings is the data of a policy's ConfigMap.
func (h *harness) Settings(name string) map[string]string {
	h.t.Helper()
	var configMap corev1.ConfigMap
	require.NoError(h.t, h.Get(h.t.Context(), h.Key(name+"-delivery"), &configMap))
	return configMap.Data
}

// Metric is the value of the series that has this namespace and the labels, given as name and value.
func (h *harness) Metric(name string, labels ...string) (value float64, found bool) {
	h.t.Helper()
	families, err := h.Metrics.Gather()
	require.NoError(h.t, err)
	labels = append(labels, "namespace", h.Namespace)
	for _, family := range families {
		for _, series := range family.GetMetric() {
			has := map[string]string{}
			for _, label := range series.GetLabel() {
				has[label.GetName()] = label.GetValue()
			}
			matches := family.GetName() == name
			for pair := range slices.Chunk(labels, 2) {
				matches = matches && has[pair[0]] == pair[1]
			}
			if matches {
				return series.GetGauge().GetValue(), true
			}
		}
	}
	return 0, false
}

// WaitAudits waits until the broker has been read for the policy twice more, so that one whole audit
// began after this call. Use it before asserting that something did not happen.
func (h *harness) WaitAudits(name string) {
	h.t.Helper()
	for range 2 {
		since := float64(time.Now().UnixMilli()) / 1000
		testenv.WaitFor(h.t, "an audit of "+name, func() bool {
			at, _ := h.Metric("waybill_policy_last_audit_timestamp_seconds", "policy", name)
			return at > since
		})
	}
}
