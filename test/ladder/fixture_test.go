package ladder_test

import (
	"io"
	"net/http"
	"slices"
	"strconv"
	"testing"
	"time"

	rabbithole "github.com/michaelklishin/rabbit-hole/v3"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/policy"
	"github.com/waybill-operator/waybill/internal/rabbitmq"
	"github.com/waybill-operator/waybill/internal/topology"
	"github.com/waybill-operator/waybill/pkg/delivery"
	"github.com/waybill-operator/waybill/test/ladder"
	"github.com/waybill-operator/waybill/test/testenv"
)

// flow is one policy on a virtual host of its own, with the manager's steps done by hand.
type flow struct {
	t      *testing.T
	vhost  *testenv.VHost
	admin  *rabbitmq.Admin
	policy *topology.Policy
	ch     *amqp.Channel
	// ahead is how far the planner's clock is set forward.
	ahead time.Duration
}

func retry(attempts int, initial time.Duration) delivery.Retry {
	return delivery.Retry{MaxAttempts: attempts, Backoff: delivery.Backoff{Initial: initial, Multiplier: 2, Max: time.Hour}}
}

func newPolicy(queue string, r delivery.Retry) *topology.Policy {
	s := delivery.DefaultSettings()
	s.Policy, s.Retry, s.RabbitMQ = "shop/"+queue, r, &delivery.RabbitMQSettings{Exchange: "orders", Queue: queue}
	return ladder.Policy(s, "order.placed")
}

func newAdmin(t *testing.T, c *delivery.RabbitMQConnection) *rabbitmq.Admin {
	t.Helper()
	admin, err := rabbitmq.NewAdmin(c)
	require.NoError(t, err)
	t.Cleanup(admin.Close)
	return admin
}

// newFlow has the queue "q", bound to "orders" on "order.placed". Nothing is declared yet.
func newFlow(t *testing.T, r delivery.Retry) *flow { return flowOn(t, newVHost(t), r) }

func flowOn(t *testing.T, v *testenv.VHost, r delivery.Retry) *flow {
	t.Helper()
	f := &flow{t: t, vhost: v, admin: newAdmin(t, ladder.Connection(v)), policy: newPolicy("q", r), ch: v.Channel(t)}
	require.NoError(t, f.ch.Confirm(false))
	return f
}

// in gives the flow to a subtest.
func (f flow) in(t *testing.T) *flow {
	f.t = t
	return &f
}

func (f *flow) read() *topology.RabbitSnapshot {
	f.t.Helper()
	live, err := f.admin.Read(f.t.Context(), []*topology.Policy{f.policy})
	require.NoError(f.t, err)
	return live
}

func (f *flow) plan() topology.Plan {
	f.t.Helper()
	plan := f.read().Plan(f.policy, time.Now().Add(f.ahead))
	f.policy.Notes = plan.Notes
	return plan
}

func (f *flow) apply(changes []topology.Change) []topology.Change {
	f.t.Helper()
	job := &topology.Job{Policy: f.policy, Changes: changes}
	f.admin.Apply(f.t.Context(), []*topology.Job{job})
	require.NoError(f.t, job.Err)
	for _, change := range job.Applied {
		if change.Record {
			f.policy.Created = append(f.policy.Created, change.Object)
		}
	}
	return job.Applied
}

// converge applies one plan, and requires that nothing differs afterwards.
func (f *flow) converge() *flow {
	f.t.Helper()
	f.apply(f.plan().Changes)
	require.Empty(f.t, f.plan().Changes)
	return f
}

func (f *flow) audit() policy.Report {
	f.t.Helper()
	return policy.AuditRabbitMQ(f.read(), f.policy, time.Now())
}

// worst is what status would show of a hop.
func worst(report policy.Report, hop policy.Hop) policy.Finding {
	order := []v1alpha1.State{"", policy.Verified, policy.Declared, policy.AtRisk, policy.Unknown, policy.Broken}
	var found policy.Finding
	for _, f := range report.Findings {
		if f.Hop == hop && slices.Index(order, f.State) > slices.Index(order, found.State) {
			found = f
		}
	}
	return found
}

// shows requires the state at the first reading: settings must never be stale.
func (f *flow) shows(hop policy.Hop, state v1alpha1.State, summary string) policy.Finding {
	f.t.Helper()
	found := worst(f.audit(), hop)
	require.Equal(f.t, state, found.State, "%+v", found)
	require.Contains(f.t, found.Summary, summary)
	return found
}

// comesToShow waits, for what the broker only samples or takes time to notice.
func (f *flow) comesToShow(hop policy.Hop, state v1alpha1.State, summary string) (found policy.Finding) {
	f.t.Helper()
	f.poll(func(c *assert.CollectT, live *topology.RabbitSnapshot) {
		found = worst(policy.AuditRabbitMQ(live, f.policy, time.Now()), hop)
		assert.Equal(c, state, found.State, "%+v", found)
		assert.Contains(c, found.Summary, summary)
	})
	return found
}

func (f *flow) poll(check func(*assert.CollectT, *topology.RabbitSnapshot)) {
	f.t.Helper()
	require.EventuallyWithT(f.t, func(c *assert.CollectT) {
		live, err := f.admin.Read(f.t.Context(), []*topology.Policy{f.policy})
		require.NoError(c, err)
		check(c, live)
	}, testenv.Patience, 400*time.Millisecond)
}

func (f *flow) ok(response *http.Response, err error) {
	f.t.Helper()
	require.NoError(f.t, err)
	_, _ = io.Copy(io.Discard, response.Body)
	require.NoError(f.t, response.Body.Close())
}

func (f *flow) putPolicy(name, pattern string, priority int, definition rabbithole.PolicyDefinition) {
	f.t.Helper()
	f.ok(f.vhost.Admin.PutPolicy(f.vhost.Name, name, rabbithole.Policy{Pattern: pattern, ApplyTo: "all", Priority: priority, Definition: definition}))
}

func (f *flow) declareQueue(name string, arguments amqp.Table) {
	f.t.Helper()
	_, err := f.ch.QueueDeclare(name, true, false, false, false, arguments)
	require.NoError(f.t, err)
}

func quorum(arguments amqp.Table) amqp.Table {
	arguments["x-queue-type"], arguments["x-quorum-initial-group-size"] = "quorum", 1
	return arguments
}

// publish sends messages with the ids from..to-1.
func (f *flow) publish(exchange, key string, from, to int) {
	f.t.Helper()
	var confirms []*amqp.DeferredConfirmation
	for id := from; id < to; id++ {
		confirm, err := f.ch.PublishWithDeferredConfirm(exchange, key, false, false, amqp.Publishing{
			MessageId: strconv.Itoa(id), DeliveryMode: amqp.Persistent, Headers: amqp.Table{"tenant": "acme"},
		})
		require.NoError(f.t, err)
		confirms = append(confirms, confirm)
	}
	for _, confirm := range confirms {
		require.True(f.t, confirm.Wait())
	}
}

// readQueue reads the broker for a policy on another queue.
func (f *flow) readQueue(name string) *topology.RabbitSnapshot {
	f.t.Helper()
	other := *f.policy
	other.RabbitMQ = &delivery.RabbitMQSettings{Queue: name}
	live, err := f.admin.Read(f.t.Context(), []*topology.Policy{&other})
	require.NoError(f.t, err)
	return live
}

// ready is also 0 if a quorum queue takes the broker over 250 ms to ask.
func (f *flow) ready(queue string) int {
	f.t.Helper()
	q, err := f.ch.QueueDeclarePassive(queue, true, false, false, false, nil)
	require.NoError(f.t, err)
	return q.Messages
}

func (f *flow) waitForReady(queue string, count int) {
	f.t.Helper()
	var ready int
	testenv.WaitFor(f.t, strconv.Itoa(count)+" messages in "+queue, func() bool {
		ready = f.ready(queue)
		return ready >= count
	})
	require.Equal(f.t, count, ready)
}

// requireAllAttempts rejects one new message as often as declared, and takes it from the DLQ.
func (f *flow) requireAllAttempts() {
	f.t.Helper()
	f.publish("orders", "order.placed", 1000, 1001)
	testenv.Reject(f.t, f.ch, f.policy.RabbitMQ.Queue, f.policy.Retry.MaxAttempts)
	letter := testenv.Take(f.t, f.ch, topology.DeadLetterQueue(f.policy.RabbitMQ.Queue))
	require.Equal(f.t, "1000", letter.MessageId)
	require.NoError(f.t, letter.Ack(false))
}

// takeIDs empties a queue.
func (f *flow) takeIDs(queue string) []int {
	f.t.Helper()
	var ids []int
	for {
		d, found, err := f.ch.Get(queue, false)
		require.NoError(f.t, err)
		if !found {
			break
		}
		id, err := strconv.Atoi(d.MessageId)
		require.NoError(f.t, err)
		require.NoError(f.t, d.Ack(false))
		ids = append(ids, id)
	}
	slices.Sort(ids)
	return ids
}

func upTo(n int) []int {
	ids := make([]int, n)
	for i := range ids {
		ids[i] = i
	}
	return ids
}
