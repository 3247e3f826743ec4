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

// countedCluster is a cluster whose id is its one address.
type countedCluster struct {
	id            string
	reads, writes int
	// whileAsked runs before the cluster says who it is.
	whileAsked func() error
}

func (c *countedCluster) Cluster(context.Context) (topology.Cluster, error) {
	if c.whileAsked != nil {
		if err := c.whileAsked(); err != nil {
			return topology.Cluster{}, err
		}
	}
	return topology.Cluster{ID: c.id, Addresses: []string{c.id}}, nil
}

func (c *countedCluster) Read(context.Context, []*topology.Policy) (reading, error) {
	c.reads++
	return kafkaReading{}, nil
}

func (c *countedCluster) Apply(context.Context, []*topology.Job) { c.writes++ }
func (*countedCluster) Close()                                   {}

func laneWithOnePolicy() *lane {
	cache := &oneConnection{}
	cache.create(v1alpha1.KafkaSubscription{Topic: "orders", ConsumerGroup: "billing"})
	return newLane(&auditor{registry: newRegistry(cache)}, types.NamespacedName{Namespace: "shop", Name: "kafka"})
}

func leadTo(t *testing.T, l *lane, to *countedCluster) error {
	l.options.openBroker = func(delivery.Connection) (broker, error) { return to, nil }
	cluster, err := l.identify(t.Context(), &v1alpha1.BrokerConnection{Spec: kafkaSpec([]string{to.id})})
	if err == nil {
		l.registry.setCluster(l.connection, revision{uid: "connection"}, cluster)
	}
	return err
}

func beginPass(t *testing.T, l *lane) []*task {
	v := currentView(t, l.registry)
	return newTasks(v, v.all())
}

func TestAPassThatBeganBeforeItsClusterWasKnownGetsNoReadingToActOn(t *testing.T) {
	t.Parallel()
	l, kafka := laneWithOnePolicy(), &countedCluster{id: "kafka:9092"}
	early := beginPass(t, l)
	require.NoError(t, leadTo(t, l, kafka))

	_, unreadable := l.read(t.Context(), early)
	require.NotNil(t, unreadable)
	assert.Equal(t, v1alpha1.ReasonProgressing, unreadable.Reason)
	assert.Zero(t, kafka.reads)

	_, unreadable = l.read(t.Context(), beginPass(t, l))
	assert.Nil(t, unreadable)
	assert.Equal(t, 1, kafka.reads)
}

func TestAPassNeverReachesTheClusterThatItsConnectionIsLedToMeanwhile(t *testing.T) {
	t.Parallel()
	for name, answer := range map[string]error{"which answers": nil, "which has yet to answer": context.Canceled} {
		t.Run(name, func(t *testing.T) {
			l, before, after := laneWithOnePolicy(), &countedCluster{id: "before:9092"}, &countedCluster{id: "after:9092"}
			require.NoError(t, leadTo(t, l, before))
			tasks := beginPass(t, l)
			after.whileAsked = func() error {
				_, unreadable := l.read(t.Context(), tasks)
				assert.Nil(t, unreadable, "the old client serves until the new one has been asked")
				return answer
			}
			require.Equal(t, answer, leadTo(t, l, after))

			job := &topology.Job{}
			l.apply(t.Context(), tasks, []*topology.Job{job})
			assert.ErrorContains(t, job.Err, "connecting to the broker")
			_, unreadable := l.read(t.Context(), tasks)
			assert.NotNil(t, unreadable)
			assert.Equal(t, 1, before.reads)
			assert.Zero(t, after.reads+after.writes)
		})
	}
}
