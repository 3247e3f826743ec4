package controllers

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/topology"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

type readCounter struct {
	broker
	reads int
}

func (b *readCounter) Read(context.Context, []*topology.Policy) (reading, error) {
	b.reads++
	return kafkaReading{}, nil
}

func TestAPassThatBeganBeforeItsClusterWasKnownGetsNoReadingToActOn(t *testing.T) {
	t.Parallel()
	cache, kafka := &oneConnection{}, &readCounter{}
	cache.create(v1alpha1.KafkaSubscription{Topic: "orders", ConsumerGroup: "billing"})
	l := newLane(&auditor{registry: newRegistry(cache)}, types.NamespacedName{Namespace: "shop", Name: "kafka"})
	early := currentView(t, l.registry)

	cluster := topology.Cluster{ID: "cluster", Addresses: []string{"127.0.0.1:9092"}}
	require.NoError(t, l.broker.Update(delivery.Connection{}, func(delivery.Connection) (broker, error) { return kafka, nil }))
	l.registry.setCluster(l.connection, cluster)
	l.health.Store(&health{cluster: cluster})

	_, unreadable := l.read(t.Context(), newTasks(early, early.all()))
	require.NotNil(t, unreadable)
	assert.Equal(t, v1alpha1.ReasonProgressing, unreadable.Reason)
	assert.Zero(t, kafka.reads)

	settled := currentView(t, l.registry)
	_, unreadable = l.read(t.Context(), newTasks(settled, settled.all()))
	assert.Nil(t, unreadable)
	assert.Equal(t, 1, kafka.reads)
}
