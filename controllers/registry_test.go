package controllers

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/topology"
)

// oneConnection stands in for the cache, with more policies than an API server could take in a test's time.
type oneConnection struct {
	policies []v1alpha1.DeliveryPolicy
	lists    int
}

func (*oneConnection) Get(_ context.Context, key client.ObjectKey, into client.Object, _ ...client.GetOption) error {
	*into.(*v1alpha1.BrokerConnection) = v1alpha1.BrokerConnection{
		ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name, UID: "connection"}, Spec: kafkaSpec([]string{"127.0.0.1:9092"}),
	}
	return nil
}

func (c *oneConnection) List(ctx context.Context, into client.ObjectList, _ ...client.ListOption) error {
	switch list := into.(type) {
	case *v1alpha1.DeliveryPolicyList:
		list.Items, c.lists = c.policies, c.lists+1
	case *v1alpha1.BrokerConnectionList:
		list.Items = make([]v1alpha1.BrokerConnection, 1)
		return c.Get(ctx, client.ObjectKey{Namespace: "shop", Name: "kafka"}, &list.Items[0])
	}
	return nil
}

// create adds a policy that is newer than all the others.
func (c *oneConnection) create(subscription v1alpha1.KafkaSubscription) *v1alpha1.DeliveryPolicy {
	n := len(c.policies)
	c.policies = append(c.policies, v1alpha1.DeliveryPolicy{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: fmt.Sprint("p", n), UID: types.UID(fmt.Sprint(n)), CreationTimestamp: metav1.Unix(int64(n), 0)},
		Spec:       v1alpha1.DeliveryPolicySpec{ConnectionRef: v1alpha1.ConnectionRef{Name: "kafka"}, Kafka: &subscription},
	})
	return &c.policies[n]
}

// currentView never lets a view grow old, so that only a change makes a new one.
func currentView(t require.TestingT, r *registry) *view {
	r.expires = time.Now().Add(time.Hour)
	v, _, err := r.current(context.Background())
	require.NoError(t, err)
	return v
}

func TestNewPoliciesCostNoLookAtTheOthersUpToTheLimitOfAConnection(t *testing.T) {
	t.Parallel()
	cache := &oneConnection{}
	r := newRegistry(cache)
	currentView(t, r)
	for range maxPolicies {
		resource := cache.create(v1alpha1.KafkaSubscription{Topic: "orders"})
		r.notice(t.Context(), resource)
		require.Nil(t, currentView(t, r).entryOf(resource).refusal)
	}
	assert.Equal(t, 1, cache.lists)
	v := currentView(t, r)
	assert.Len(t, loadPolicies(newTasks(v, v.all()))[0].Peers, 1, "policies that ask the same of a topic are one peer")

	extra := cache.create(v1alpha1.KafkaSubscription{Topic: "refunds"})
	r.notice(t.Context(), extra)
	assert.Equal(t, &topology.Problem{
		Reason:  v1alpha1.ReasonTooManyPolicies,
		Message: "BrokerConnection shop/kafka already has 12000 policies, the most that one may: delete some, or create this one again with another connection",
	}, currentView(t, r).entryOf(extra).refusal)

	cache.policies = cache.policies[1:]
	r.invalidate()
	assert.Nil(t, currentView(t, r).entryOf(extra).refusal, "a deletion makes room")
}

func TestAViewThatPoliciesJoinedIsLikeOneMadeAfresh(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		cache := &oneConnection{}
		grown := newRegistry(cache)
		for range rapid.IntRange(1, 12).Draw(t, "policies") {
			currentView(t, grown)
			grown.notice(context.Background(), cache.create(v1alpha1.KafkaSubscription{
				Topic:         rapid.SampledFrom([]string{"a.b", "a_b", "c", "g.c.dlq"}).Draw(t, "topic"),
				ConsumerGroup: rapid.SampledFrom([]string{"", "g", "h"}).Draw(t, "group"),
				Partitions:    rapid.Int32Range(0, 3).Draw(t, "partitions"),
			}))
		}
		joined, fresh := currentView(t, grown), currentView(t, newRegistry(cache))
		for _, want := range fresh.all() {
			got := joined.entryOf(want.resource)
			require.Equal(t, want.refusal, got.refusal)
			require.Equal(t, want.sourceTopic(), got.sourceTopic())
			if want.topic != nil {
				require.Len(t, got.topic.members, len(want.topic.members))
			}
		}
	})
}
