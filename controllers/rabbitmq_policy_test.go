package controllers

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	rabbithole "github.com/michaelklishin/rabbit-hole/v3"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/policy"
	"github.com/waybill-operator/waybill/internal/topology"
	"github.com/waybill-operator/waybill/pkg/delivery"
	"github.com/waybill-operator/waybill/test/testenv"
)

const rabbitOrdersSpec = `
rabbitmq: {exchange: orders, routingKeys: [placed], queue: q}
retry: {maxAttempts: 2, backoff: {initial: 10ms}}
durability: {replicas: 1}
`

// rabbitFlow is a manager, a virtual host, and a plain client of it.
type rabbitFlow struct {
	*harness
	vhost *testenv.VHost
	ch    *amqp.Channel
	// changes counts the manager's writes to the broker, and allowed is how many more it may make.
	changes, allowed atomic.Int64
	// readings is held by each of the manager's readings, which takes several requests.
	readings sync.RWMutex
}

// rationedBroker stops in mid-plan when its allowance is spent, as a killed manager would.
type rationedBroker struct {
	broker
	flow *rabbitFlow
}

func (b rationedBroker) Read(ctx context.Context, policies []*topology.Policy) (reading, error) {
	b.flow.readings.RLock()
	defer b.flow.readings.RUnlock()
	return b.broker.Read(ctx, policies)
}

func (b rationedBroker) Apply(ctx context.Context, jobs []*topology.Job) {
	for _, job := range jobs {
		for _, change := range job.Changes {
			if b.flow.allowed.Add(-1) < 0 {
				<-ctx.Done()
				job.Applied, job.Err = nil, ctx.Err()
				break
			}
			step := &topology.Job{Policy: job.Policy, Changes: []topology.Change{change}}
			b.broker.Apply(ctx, []*topology.Job{step})
			b.flow.changes.Add(1)
			if job.Applied, job.Err = append(job.Applied, step.Applied...), step.Err; job.Err != nil {
				break
			}
		}
	}
}

func newRabbitFlow(t *testing.T) *rabbitFlow {
	t.Helper()
	f := &rabbitFlow{harness: newStoppedHarness(t), vhost: testenv.RabbitMQ(t)}
	// The manager must stop before its virtual host goes.
	t.Cleanup(f.Stop)
	f.ch = f.vhost.Channel(t)
	require.NoError(t, f.ch.Confirm(false))
	f.allowed.Store(1 << 30)
	f.Options.openBroker = func(c delivery.Connection) (broker, error) {
		b, err := openBroker(c)
		return rationedBroker{b, f}, err
	}
	f.Start()
	f.ConnectRabbitMQ(f.vhost)
	return f
}

func (f *rabbitFlow) publish(exchange, key string, ids ...int) {
	f.t.Helper()
	for _, id := range ids {
		confirm, err := f.ch.PublishWithDeferredConfirm(exchange, key, false, false, amqp.Publishing{MessageId: strconv.Itoa(id), DeliveryMode: amqp.Persistent})
		require.NoError(f.t, err)
		require.True(f.t, confirm.Wait())
	}
}

// requireOnly empties the queue, which must come to hold these messages and no other.
func (f *rabbitFlow) requireOnly(queue string, ids ...int) {
	f.t.Helper()
	var found []int
	for range ids {
		d := testenv.Take(f.t, f.ch, queue)
		id, err := strconv.Atoi(d.MessageId)
		require.NoError(f.t, err)
		require.NoError(f.t, d.Ack(false))
		found = append(found, id)
	}
	require.ElementsMatch(f.t, ids, found)
	_, more, err := f.ch.Get(queue, false)
	require.NoError(f.t, err)
	require.False(f.t, more, "another message in %s", queue)
}

func (f *rabbitFlow) queues() []string {
	f.t.Helper()
	queues, err := f.vhost.Admin.ListQueuesIn(f.vhost.Name)
	require.NoError(f.t, err)
	var names []string
	for _, q := range queues {
		names = append(names, q.Name)
	}
	return names
}

func TestRabbitMQObjectsDeletedByHandComeBackWithAnEventAndAnIncident(t *testing.T) {
	t.Parallel()
	f := newRabbitFlow(t)
	f.CreatePolicy("inventory", rabbitOrdersSpec)
	assert.Empty(t, f.WaitReady("inventory").Incidents)

	deleteQueue := func(name string) error {
		_, err := f.ch.QueueDelete(name, false, false, false)
		return err
	}
	incidents := 0
	for i, c := range []struct {
		object string
		remove func() error
		loses  bool
	}{
		{"binding orders -> q on placed", func() error { return f.ch.QueueUnbind("q", "placed", "orders", nil) }, true},
		{"exchange q.route", func() error { return f.ch.ExchangeDelete("q.route", false, false) }, false},
		{"queue q.dlq", func() error { return deleteQueue("q.dlq") }, true},
		{"exchange orders", func() error { return f.ch.ExchangeDelete("orders", false, false) }, true},
		{"queue q", func() error { return deleteQueue("q") }, true},
	} {
		// A reading that saw a queue and then missed its binding would count the one deletion as two incidents.
		f.readings.Lock()
		err := c.remove()
		f.readings.Unlock()
		require.NoError(t, err)
		f.WaitAudits("inventory")
		f.WaitEvent("inventory", "Repaired", c.object)
		if c.loses {
			incidents++
		}
		f.WaitPolicy("inventory", func(check *assert.CollectT, status v1alpha1.DeliveryPolicyStatus) {
			assert.True(check, meta.IsStatusConditionTrue(status.Conditions, v1alpha1.ConditionReady), status.Summary)
			assert.Len(check, status.Incidents, incidents, c.object)
			assert.Equal(check, c.loses, slices.ContainsFunc(status.Incidents, func(i v1alpha1.Incident) bool { return strings.Contains(i.Cause, c.object) }))
		})
		f.publish("orders", "placed", i)
		testenv.Reject(f.t, f.ch, "q", 2)
		f.requireOnly("q.dlq", i)
	}
}

func TestRabbitMQRetainKeepsEverythingWorkingAndThePolicyAdoptsItAgain(t *testing.T) {
	t.Parallel()
	f := newRabbitFlow(t)
	f.CreatePolicy("inventory", rabbitOrdersSpec)
	f.WaitReady("inventory")
	f.publish("orders", "placed", 1)
	written := f.changes.Load()

	f.DeletePolicy("inventory")
	testenv.Reject(f.t, f.ch, "q", 2)
	f.publish("orders", "placed", 2, 3)
	f.CreatePolicy("inventory", rabbitOrdersSpec+"deletionPolicy: Delete")
	assert.Empty(t, f.WaitReady("inventory").Incidents)
	f.WaitAudits("inventory")
	assert.Equal(t, written, f.changes.Load(), "neither the deletion, the adoption nor an audit writes")
	f.requireOnly("q.dlq", 1)
	f.requireOnly("q", 2, 3)

	f.DeletePolicy("inventory")
	assert.Empty(t, f.queues())
}

func TestRabbitMQRetryIsEditedWithMessagesInEveryTierByAManagerThatIsKilled(t *testing.T) {
	t.Parallel()
	f := newRabbitFlow(t)
	f.CreatePolicy("inventory", "{rabbitmq: {queue: q}, durability: {replicas: 1}, retry: {maxAttempts: 3, backoff: {initial: 1h, multiplier: 2, max: 2h}}}")
	f.WaitReady("inventory")
	// Taking a message from a tier and rejecting it there ends its wait early.
	hasten := func(tier string) { require.NoError(t, testenv.Take(f.t, f.ch, tier).Reject(false)) }
	f.publish("", "q", 1, 2)
	testenv.Reject(f.t, f.ch, "q", 2)
	hasten("q.retry.1.1h")
	testenv.Reject(f.t, f.ch, "q", 1)
	// The broker routes a rejected message later, by the bindings of that moment.
	waitQueueDepth(t, f.vhost, "q.retry.1.1h", 1)
	waitQueueDepth(t, f.vhost, "q.retry.2.2h", 1)

	// Two new tiers, the second one swapped in, and the first unbound but not yet replaced.
	f.allowed.Store(5)
	f.EditPolicy("inventory", func(p *v1alpha1.DeliveryPolicy) { p.Spec.Retry.Backoff.Initial = "10ms" })
	testenv.WaitFor(t, "the manager to be half-way", func() bool { return f.allowed.Load() < 0 })
	f.Stop()
	f.publish("", "q", 3)
	testenv.Reject(f.t, f.ch, "q", 1)
	f.requireOnly("q.dlq", 3)

	f.allowed.Store(1 << 30)
	f.Start()
	f.WaitReady("inventory")
	assert.Equal(t, "3 attempts: 10ms, 20ms apart, by the broker; 2 retired tiers left to drain", f.WaitBoundary("inventory", policy.Retry, policy.Verified).Summary)
	hasten("q.retry.1.1h")
	hasten("q.retry.2.2h")
	f.publish("", "q", 4)
	testenv.Reject(f.t, f.ch, "q", 2+1+3)
	f.requireOnly("q.dlq", 1, 2, 4)
	f.requireOnly("q")
}

func TestRabbitMQRoutingKeyIsRemovedOnlyOnceApproved(t *testing.T) {
	t.Parallel()
	f := newRabbitFlow(t)
	f.CreatePolicy("inventory", "%s", strings.Replace(rabbitOrdersSpec, "[placed]", "[placed, paid]", 1))
	f.WaitReady("inventory")
	f.EditPolicy("inventory", func(p *v1alpha1.DeliveryPolicy) { p.Spec.RabbitMQ.RoutingKeys = []string{"placed"} })
	f.WaitReason("inventory", v1alpha1.ConditionProgrammed, v1alpha1.ReasonApprovalRequired)
	f.Restart()
	f.WaitAudits("inventory")
	f.publish("orders", "paid", 1)

	assert.Contains(t, f.Approve("inventory"), "orders -> q on paid")
	f.WaitReady("inventory")
	f.publish("orders", "paid", 2)
	f.publish("orders", "placed", 3)
	f.requireOnly("q", 1, 3)
}

func TestRabbitMQQueueIsObservedThenSteeredThenBrokenByACatchAllPolicy(t *testing.T) {
	t.Parallel()
	f := newRabbitFlow(t)
	_, err := f.ch.QueueDeclare("q", true, false, false, false, amqp.Table{"x-queue-type": "quorum", "x-quorum-initial-group-size": 1})
	require.NoError(t, err)
	require.NoError(t, f.ch.ExchangeDeclare("orders", "topic", true, false, false, false, nil))
	f.CreatePolicy("inventory", rabbitOrdersSpec+"management: Observe")
	assert.Equal(t, policy.ReasonRejectsDropped, f.WaitBoundary("inventory", policy.DeadLetter, policy.Broken).Reason)
	assert.NotEmpty(t, f.Policy("inventory").Status.PendingChanges)
	f.WaitAudits("inventory")
	assert.Zero(t, f.changes.Load())

	f.EditPolicy("inventory", func(p *v1alpha1.DeliveryPolicy) { p.Spec.Management = "RetryOnly" })
	f.WaitBoundary("inventory", policy.DeadLetter, policy.Verified)
	assert.Equal(t, policy.ReasonBindingMissing, f.WaitBoundary("inventory", policy.Storage, policy.Broken).Reason)
	assert.Contains(t, fmt.Sprint(f.Policy("inventory").Status.PendingChanges), "create binding orders -> q on placed")
	require.NoError(t, f.ch.QueueBind("q", "placed", "orders", false, nil))
	f.WaitReady("inventory")
	f.publish("orders", "placed", 1)
	testenv.Reject(f.t, f.ch, "q", 2)
	f.requireOnly("q.dlq", 1)

	response, err := f.vhost.Admin.PutPolicy(f.vhost.Name, "ha-all", rabbithole.Policy{Pattern: ".*", ApplyTo: "all", Definition: rabbithole.PolicyDefinition{"message-ttl": 86400000}})
	require.NoError(t, err)
	require.NoError(t, response.Body.Close())
	assert.Equal(t, "policy ha-all expires dead letters after 1d", f.WaitBoundary("inventory", policy.DeadLetter, policy.Broken).Summary)
	assert.Contains(t, fmt.Sprint(f.Policy("inventory").Status.Warnings), "exclude q.dlq from broker policy ha-all")
}

func TestRabbitMQNameHasOneOwnerAndDeletingTheLoserChangesNothing(t *testing.T) {
	t.Parallel()
	f := newRabbitFlow(t)
	f.Stop()
	other := f.AddNamespace(nil)
	f.Start()
	spec := other.RabbitMQSpec(f.vhost)
	spec.RabbitMQ.URL = "amqp://" + f.vhost.Addrs[len(f.vhost.Addrs)-1]
	other.Connect("rabbitmq", spec)
	f.CreatePolicy("inventory", rabbitOrdersSpec)
	f.WaitReady("inventory")
	f.publish("orders", "placed", 1)
	_, err := f.ch.QueueDeclare("x.dlq", true, false, false, false, nil)
	require.NoError(t, err)
	written := f.changes.Load()

	for name, c := range map[string]struct{ rabbitmq, condition, reason string }{
		"same-queue":       {"{queue: q}", v1alpha1.ConditionAccepted, v1alpha1.ReasonConflicted},
		"derived-queue":    {"{queue: q.dlq}", v1alpha1.ConditionAccepted, v1alpha1.ReasonConflicted},
		"derived-exchange": {"{queue: z, exchange: q.park, routingKeys: [a]}", v1alpha1.ConditionAccepted, v1alpha1.ReasonConflicted},
		"users-queue":      {"{queue: x}", v1alpha1.ConditionProgrammed, topology.ReasonNameTaken},
	} {
		other.CreatePolicy(name, "{rabbitmq: %s, deletionPolicy: Delete}", c.rabbitmq)
		other.WaitReason(name, c.condition, c.reason)
		other.DeletePolicy(name)
	}
	f.WaitAudits("inventory")
	f.WaitReady("inventory")
	assert.Equal(t, written, f.changes.Load())
	f.requireOnly("q", 1)
}
