package ladder_test

import (
	"testing"
	"time"

	rabbithole "github.com/michaelklishin/rabbit-hole/v3"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/internal/policy"
	"github.com/waybill-operator/waybill/internal/topology"
	"github.com/waybill-operator/waybill/pkg/delivery"
	"github.com/waybill-operator/waybill/test/testenv"
)

func nobodyElse(topology.Object) bool { return false }

func TestAnApplicationsQueueIsSteeredAndOnlyThatOne(t *testing.T) {
	t.Parallel()
	const name, lookalike = `a.b+(c)/#?%2F [x]`, `aXbbc/%2F x`
	f := newFlow(t, retry(3, 10*time.Millisecond))
	f.policy.RabbitMQ.Queue, f.policy.DeclaredByApplication = name, true
	f.putPolicy("rails", `^(?!amq\.).*`, 2000, rabbithole.PolicyDefinition{"max-length": 500})
	assert.Equal(t, topology.ReasonSourceMissing, f.converge().plan().Blocked.Reason)
	assert.Nil(t, f.read().Queue(name))

	f.declareQueue(name, quorum(amqp.Table{}))
	f.declareQueue(lookalike, quorum(amqp.Table{}))
	f.declareQueue(name+"2", quorum(amqp.Table{}))
	f.publish("", name, 0, 1)
	testenv.Reject(f.t, f.ch, name, 1)
	assert.Nil(t, f.converge().plan().Blocked)
	testenv.Reject(f.t, f.ch, name, 2)
	f.waitForReady(name+".dlq", 1)
	f.declareQueue(name, quorum(amqp.Table{}))

	f.shows(policy.Retry, policy.Verified, "3 attempts: 10ms, 20ms apart, by the broker")
	live := f.read()
	assert.EqualValues(t, 500, live.Settings(live.Queue(name)).MaxLength.Value, "the administrator's limit is kept")
	for _, other := range []string{lookalike, name + "2"} {
		assert.Nil(t, live.Queue(other), "a reading holds no queue of others")
		theirs := f.readQueue(other)
		assert.Equal(t, "rails", theirs.Settings(theirs.Queue(other)).Policy)
	}

	f.putPolicy("takeover", ".*", 9000, rabbithole.PolicyDefinition{"max-length": 400})
	f.shows(policy.DeadLetter, policy.Broken, "policy takeover leaves queue")
	f.converge().shows(policy.DeadLetter, policy.Verified, "kept in")

	f.publish("orders", "order.placed", 1, 2)
	f.apply(f.read().PlanDeletion(f.policy, nobodyElse).Changes)
	live = f.read()
	assert.Len(t, live.Queues, 1)
	for _, other := range []string{lookalike, name + "2"} {
		assert.NotNil(t, f.readQueue(other).Queue(other))
	}
	assert.Len(t, live.Policies, 2)
	assert.Empty(t, live.Bindings)
	assert.Equal(t, []int{1}, f.takeIDs(name))
}

func TestAQueueWithItsOwnDeadLetterExchangeIsKeptAndGetsNoRetries(t *testing.T) {
	t.Parallel()
	f := newFlow(t, retry(3, time.Second))
	f.declareQueue("q", quorum(amqp.Table{"x-dead-letter-exchange": "theirs"}))
	f.publish("", "q", 0, 3)
	assert.Equal(t, topology.ReasonOwnDeadLetterExchange, f.converge().plan().Blocked.Reason)
	f.shows(policy.Storage, policy.Verified, "quorum queue")
	f.shows(policy.Retry, policy.Broken, `no retries: argument x-dead-letter-exchange sends rejects to exchange "theirs"`)
	f.shows(policy.DeadLetter, policy.Broken, "at most once")
	assert.Len(t, f.read().Queues, 1)
	f.apply(f.read().PlanDeletion(f.policy, nobodyElse).Changes)
	assert.Equal(t, upTo(3), f.takeIDs("q"))
}

func TestAClassicQueueIsKeptGetsRetriesAndIsNotCalledSafe(t *testing.T) {
	t.Parallel()
	f := newFlow(t, retry(3, 10*time.Millisecond))
	f.declareQueue("q", amqp.Table{"x-queue-type": "classic"})
	f.publish("", "q", 0, 1)
	f.converge()
	assert.Equal(t, topology.Table{"dead-letter-exchange": "q.route"}, f.read().Policies[0].Definition)
	testenv.Reject(f.t, f.ch, "q", 3)
	f.waitForReady("q.dlq", 1)
	assert.Contains(t, f.shows(policy.Storage, policy.AtRisk, "classic queue").Remedy, "classic-queue.md")
	f.shows(policy.DeadLetter, policy.Broken, "dead-letters without confirms")

	// The runbook's way to keep the name: the dead letters stay, and the steering policy goes.
	_, err := f.ch.QueueDelete("q", false, true, false)
	require.NoError(t, err)
	f.converge().shows(policy.DeadLetter, policy.Verified, "kept in q.dlq")
	assert.Empty(t, f.read().Policies)
	assert.Equal(t, []int{0}, f.takeIDs("q.dlq"))
	f.requireAllAttempts()
}

func TestAUsersQueueWithADerivedNameIsNeverUsedOrDeleted(t *testing.T) {
	t.Parallel()
	f := newFlow(t, retry(2, time.Second))
	f.declareQueue("q.dlq", quorum(amqp.Table{}))
	plan := f.plan()
	assert.Equal(t, topology.ReasonNameTaken, plan.Blocked.Reason)
	assert.Empty(t, plan.Changes)
	assert.Empty(t, f.read().PlanDeletion(f.policy, nobodyElse).Changes)
}

func TestDeleteRemovesAllThatThePolicyMadeButTheSourceExchange(t *testing.T) {
	t.Parallel()
	f := newFlow(t, retry(2, time.Second))
	require.NoError(t, f.ch.ExchangeDeclare("orders", "direct", true, false, false, false, nil))
	before := f.read()
	f.policy.DeadLetterRetention, f.policy.Ordering = delivery.Day, delivery.PerKey
	f.converge()
	f.declareQueue(topology.AttemptJournal("q"), amqp.Table(topology.AttemptJournalArguments(f.policy.Settings)))
	f.apply(f.read().PlanDeletion(f.policy, nobodyElse).Changes)
	after := f.read()
	assert.Empty(t, after.Queues)
	assert.Empty(t, after.Policies)
	assert.ElementsMatch(t, before.Exchanges, after.Exchanges)
}

func TestObserveSeesWhatAnUnmanagedQueueLoses(t *testing.T) {
	t.Parallel()
	f := newFlow(t, retry(2, time.Second))
	f.policy.Management, f.policy.OwnsSource = topology.Observe, false
	assert.False(t, f.shows(policy.Storage, policy.Broken, "queue q does not exist").Loss)

	f.declareQueue("q", quorum(amqp.Table{}))
	require.NoError(t, f.ch.ExchangeDeclare("orders", "topic", true, false, false, false, nil))
	require.NoError(t, f.ch.QueueBind("q", "order.placed", "orders", false, nil))
	assert.True(t, f.shows(policy.DeadLetter, policy.Broken, "drops rejected messages").Loss)
	assert.NotEmpty(t, f.plan().Changes)

	require.NoError(t, f.ch.QueueUnbind("q", "order.placed", "orders", nil))
	assert.True(t, f.shows(policy.Storage, policy.Broken, `exchange orders does not route "order.placed"`).Loss)
}
