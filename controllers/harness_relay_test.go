package controllers

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/child"
	"github.com/waybill-operator/waybill/internal/relayspec"
	"github.com/waybill-operator/waybill/test/testenv"
)

const testImage = "waybill:test"

// newRelayHarness also runs the real relay for each pod, and has a database in the Secret "postgres".
func newRelayHarness(t *testing.T) (*harness, *testenv.Database) {
	t.Helper()
	h, db := newStoppedHarness(t), testenv.Postgres(t)
	h.Options.Image.Name = testImage
	h.Kube.RunPods(t, h.Namespace, testImage, map[string]string{"/relay": testenv.Binary(t, "relay")})
	h.SetSecret("postgres", map[string]string{"uri": db.URL})
	return h, db
}

// CreateRelay makes a relay from the fields of source.postgres and the rest of its spec, in YAML.
func (h *harness) CreateRelay(name, postgres, rest string) {
	h.t.Helper()
	require.NoError(h.t, h.Create(h.t.Context(), h.rawResource(relayKind, name, "source: {postgres: {secretRef: {name: postgres}, "+postgres+"}}, "+rest)))
}

func (h *harness) PatchRelay(name, specJSON string) {
	h.t.Helper()
	require.NoError(h.t, h.Patch(h.t.Context(), &v1alpha1.OutboxRelay{ObjectMeta: h.Meta(name)}, mergePatch(`{"spec":`+specJSON+`}`)))
}

func mergePatch(json string) client.Patch {
	return client.RawPatch("application/merge-patch+json", []byte(json))
}

// WaitRelay waits for a status of the present generation that passes the check.
func (h *harness) WaitRelay(name string, check func(c *assert.CollectT, status v1alpha1.OutboxRelayStatus)) v1alpha1.OutboxRelayStatus {
	h.t.Helper()
	var resource v1alpha1.OutboxRelay
	testenv.Eventually(h.t, func(c *assert.CollectT) {
		resource = v1alpha1.OutboxRelay{}
		require.NoError(c, h.Get(h.t.Context(), h.Key(name), &resource))
		require.Equal(c, resource.Generation, resource.Status.ObservedGeneration, "observed generation")
		check(c, resource.Status)
	}, "relay %s", name)
	return resource.Status
}

// WaitRelayReason waits for Ready to have the reason, and returns its message.
func (h *harness) WaitRelayReason(name, reason string) string {
	h.t.Helper()
	status := h.WaitRelay(name, func(c *assert.CollectT, status v1alpha1.OutboxRelayStatus) {
		hasReason(c, status.Conditions, v1alpha1.ConditionReady, reason)
	})
	ready := meta.FindStatusCondition(status.Conditions, v1alpha1.ConditionReady)
	assert.Equal(h.t, reason == v1alpha1.ReasonReady, ready.Status == metav1.ConditionTrue)
	return ready.Message
}

// WaitPods waits until a relay has that many pods, and what each says of itself passes the check.
func (h *harness) WaitPods(name string, count int, check func(*relayspec.Status) bool) {
	h.t.Helper()
	testenv.Eventually(h.t, func(c *assert.CollectT) {
		var pods corev1.PodList
		require.NoError(c, h.List(h.t.Context(), &pods, client.InNamespace(h.Namespace), client.MatchingLabels(child.ComponentRelay.Labels(name))))
		require.Len(c, pods.Items, count)
		for i := range pods.Items {
			report, silence := askPod(h.t.Context(), &pods.Items[i], &v1alpha1.OutboxRelay{ObjectMeta: h.Meta(name)})
			require.NotNil(c, report, silence)
			assert.True(c, check(report), "%+v", report)
		}
	}, "the pods of relay %s", name)
}

// Exists reports whether an object of the kind and name is in the namespace, and reads it.
func (h *harness) Exists(name string, object client.Object) bool {
	err := h.Get(h.t.Context(), h.Key(name), object)
	assert.NoError(h.t, client.IgnoreNotFound(err))
	return err == nil
}

const outboxTable = `CREATE TABLE outbox (
	seq bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, id uuid NOT NULL DEFAULT gen_random_uuid(),
	topic text NOT NULL, key text, payload jsonb, headers jsonb, created_at timestamptz NOT NULL DEFAULT now())`

func insertRows(t *testing.T, db *testenv.Database, topic string, count int) {
	t.Helper()
	db.Exec(t, "INSERT INTO outbox (topic, key, payload) SELECT $1, 'k' || n, to_jsonb(n) FROM generate_series(1, $2::int) n", topic, count)
}

func outboxIsEmpty(t *testing.T, db *testenv.Database) (empty bool) {
	t.Helper()
	require.NoError(t, db.Pool.QueryRow(t.Context(), "SELECT NOT EXISTS (SELECT FROM outbox)").Scan(&empty))
	return empty
}

func waitQueueDepth(t *testing.T, v *testenv.VHost, queue string, atLeast int) {
	t.Helper()
	channel := v.Channel(t)
	testenv.WaitFor(t, fmt.Sprintf("%d messages in %s", atLeast, queue), func() bool {
		state, err := channel.QueueDeclarePassive(queue, true, false, false, false, nil)
		require.NoError(t, err)
		return state.Messages >= atLeast
	})
}

// boundQueue is a small policy on the exchange "orders". It takes the queue's name and its replicas.
const boundQueue = `{rabbitmq: {queue: %s, exchange: orders, routingKeys: [order.placed]}, retry: {maxAttempts: 1}, durability: {replicas: %d}}`

const toOrders = "connectionRef: {name: rabbitmq}, rabbitmq: {exchange: orders}, "
