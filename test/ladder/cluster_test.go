package ladder_test

import (
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/hack/sandbox"
	"github.com/waybill-operator/waybill/internal/policy"
	"github.com/waybill-operator/waybill/internal/rabbitmq"
	"github.com/waybill-operator/waybill/internal/topology"
	"github.com/waybill-operator/waybill/pkg/delivery"
	"github.com/waybill-operator/waybill/test/ladder"
	"github.com/waybill-operator/waybill/test/testenv"
)

// The steps share one private cluster, and each leaves it worse.
func TestTheAuditFollowsAClusterThatGrowsAndFails(t *testing.T) {
	t.Parallel()
	cluster := testenv.StartRabbitMQ(t, sandbox.RabbitMQConfig{Nodes: 2, Version: versions[os.Getenv(versionVariable)]})
	f := flowOn(t, testenv.RabbitMQOn(t, cluster.Endpoints()), retry(1, time.Second))
	ctl := func(args ...string) {
		_, err := cluster.Nodes[0].Ctl(t.Context(), args...)
		require.NoError(t, err)
	}

	f.poll(func(c *assert.CollectT, live *topology.RabbitSnapshot) { assert.Equal(c, 2, live.Cluster.NodesOnline) })
	f.policy.Durability.Replicas = 3
	plan := f.plan()
	assert.Equal(t, topology.ReasonClusterTooSmall, plan.Blocked.Reason)
	assert.Contains(t, plan.Blocked.Message, "need 3 replicas and the cluster has room for 2")
	assert.Empty(t, plan.Changes)

	f.policy.Durability.Replicas = 1
	f.converge().publish("orders", "order.placed", 0, 3)

	// The broker calls a queue empty if it is slow to count.
	stall := func() {
		ctl("eval", fmt.Sprintf(`Q = '%s_q', ok = sys:suspend(Q, infinity), {ok, _} = timer:apply_after(1500, sys, resume, [Q, infinity]).`, f.vhost.Name))
	}
	stall()
	require.Empty(t, f.apply([]topology.Change{{Op: topology.DeleteDrainedQueue{Name: "q"}}}))
	f.waitForReady("q", 3)
	stall()
	box, err := rabbitmq.OpenLetters(t.Context(), ladder.Connection(f.vhost), &delivery.RabbitMQSettings{DeadLetterQueue: "q"})
	require.NoError(t, err)
	assert.EqualValues(t, 3, box.Size())
	require.NoError(t, box.Close(t.Context()))

	f.policy.Durability.Replicas = 2
	f.shows(policy.Storage, policy.AtRisk, "queue q has 1 member, and 2 are declared")
	// A node that has just started refuses members for a while, so this tries again as the manager does.
	f.poll(func(c *assert.CollectT, live *topology.RabbitSnapshot) {
		job := &topology.Job{Changes: live.Plan(f.policy, time.Now()).Changes}
		f.admin.Apply(t.Context(), []*topology.Job{job})
		assert.NoError(c, job.Err)
		assert.Len(c, live.Queue("q").Members, 2)
		assert.Len(c, live.Queue("q.dlq").Members, 2)
	})
	f.comesToShow(policy.Storage, policy.Verified, "quorum queue, 2 of 2 members online")
	assert.Equal(t, upTo(3), f.takeIDs("q"))

	ctl("set_vm_memory_high_watermark", "absolute", "1MB")
	f.comesToShow(policy.Storage, policy.AtRisk, "the broker blocks publishers: memory alarm on "+cluster.Nodes[0].NodeName)

	if f.read().Version.AtLeast(4, 1) {
		// With its members stopped on running nodes, the queue is still listed as running.
		ctl("eval", fmt.Sprintf(`[ra:stop_server(quorum_queues, {'%s_q.dlq', N}) || N <- [node() | nodes()]].`, f.vhost.Name))
		f.comesToShow(policy.DeadLetter, policy.Broken, "queue q.dlq has no leader")
	}

	require.NoError(t, cluster.Nodes[1].Kill())
	f.comesToShow(policy.Storage, policy.Broken, "queue q has no leader, with 1 of 2 members online")
}
