package controllers

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/test/testenv"
)

// createTopicPolicies spreads policies named <connection>-<n> over a few topics, which keeps Kafka's part small.
func createTopicPolicies(h *harness, k *testenv.KafkaSpace, connection string, policies, topics int) {
	var creates errgroup.Group
	creates.SetLimit(8)
	for i := range policies {
		creates.Go(func() error {
			return h.Create(h.t.Context(), &v1alpha1.DeliveryPolicy{ObjectMeta: h.Meta(fmt.Sprint(connection, "-", i)), Spec: v1alpha1.DeliveryPolicySpec{
				ConnectionRef: v1alpha1.ConnectionRef{Name: connection},
				Kafka:         &v1alpha1.KafkaSubscription{Topic: k.Name(fmt.Sprint(connection, i%topics))},
			}})
		})
	}
	require.NoError(h.t, creates.Wait())
}

// waitAllReady asks the manager's cache, since listing so many again and again would slow the API server.
func waitAllReady(h *harness, policies int) {
	testenv.Eventually(h.t, func(c *assert.CollectT) {
		var list v1alpha1.DeliveryPolicyList
		require.NoError(c, h.cache.List(h.t.Context(), &list, client.UnsafeDisableDeepCopy))
		ready := 0
		for _, resource := range list.Items {
			if meta.IsStatusConditionTrue(resource.Status.Conditions, v1alpha1.ConditionReady) {
				ready++
			}
		}
		assert.Equal(c, policies, ready)
	})
}

func TestAStalledBrokerDelaysNoOther(t *testing.T) {
	t.Parallel()
	h, k := newStoppedHarness(t), testenv.Kafka(t)
	// No timeout rescues the healthy policy: it is Ready while the others still hang, or never.
	h.Options.BrokerTimeout = time.Hour
	spy := h.Spy()
	h.Start()
	proxy := testenv.KafkaProxy(t, k.Brokers)
	h.Connect("stalled", kafkaSpec(proxy.Addrs()))
	h.ConnectKafka(k.Brokers)
	h.WaitConnection("stalled", v1alpha1.ReasonConnected)
	proxy.Stall()
	createTopicPolicies(h, k, "stalled", 200, 4)
	testenv.WaitFor(t, "a reading to hang", func() bool { return len(spy.Reads()) > 0 })

	h.CreatePolicy("healthy", `kafka: {topic: %s}`, k.Name("healthy"))
	h.WaitReady("healthy")
	assert.False(t, meta.IsStatusConditionTrue(h.Policy("stalled-0").Status.Conditions, v1alpha1.ConditionReady))

	proxy.Heal()
	waitAllReady(h, 201)
}

func TestAfterARestartANewPolicyGoesFirstAndTheOthersCostNoWrite(t *testing.T) {
	t.Parallel()
	const policies = 1000
	h, k := newStoppedHarness(t), testenv.Kafka(t)
	h.Options.AuditInterval = 5 * time.Second
	h.Start()
	h.ConnectKafka(k.Brokers)
	createTopicPolicies(h, k, "kafka", policies, 20)
	waitAllReady(h, policies)
	h.Stop()

	spy, released := h.Spy(), make(chan struct{})
	spy.beforeRead.Store(new(func(ctx context.Context, covered int) {
		if covered > 1 {
			select {
			case <-released:
			case <-ctx.Done():
			}
		}
	}))
	h.CreatePolicy("new", `kafka: {topic: %s}`, k.Name("new"))
	before := len(h.Writes())
	h.Options.AuditInterval = time.Second
	h.Start()
	h.WaitReady("new")

	close(released)
	h.WaitAudits("kafka-999")
	assert.Equal(t, []string{"create topic " + k.Name("new")}, spy.Changes())
	for _, write := range h.Writes()[before:] {
		assert.NotContains(t, write, "/kafka-")
	}
	for _, covered := range spy.Reads() {
		assert.Contains(t, []int{1, policies, policies + 1}, covered, "the others are only ever read all at once")
	}
}
