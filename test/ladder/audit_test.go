package ladder_test

import (
	"testing"
	"time"

	rabbithole "github.com/michaelklishin/rabbit-hole/v3"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/internal/policy"
	"github.com/waybill-operator/waybill/pkg/delivery"
	"github.com/waybill-operator/waybill/test/testenv"
)

func TestAPolicyThatWeakensAQueueShowsAtOnceByName(t *testing.T) {
	t.Parallel()
	f := newFlow(t, retry(2, time.Minute)).converge()
	type definition = rabbithole.PolicyDefinition
	for name, c := range map[string]struct {
		pattern    string
		definition definition
		hop        policy.Hop
		summary    string
		queue      string
	}{
		"ttl":           {".*", definition{"message-ttl": 86400000}, policy.DeadLetter, "expires dead letters after 1d", "q.dlq"},
		"expires":       {`\.dlq$`, definition{"expires": 3600000}, policy.DeadLetter, "deletes queue q.dlq with its messages when unused for 1h", "q.dlq"},
		"limit":         {".*", definition{"delivery-limit": 5}, policy.DeadLetter, "sets a delivery limit of 5", "q.dlq"},
		"full dlq":      {`\.dlq$`, definition{"overflow": "drop-head", "max-length": 9}, policy.DeadLetter, "drops the oldest messages of q.dlq past 9 messages", "q.dlq"},
		"dlq drop-head": {`\.dlq$`, definition{"overflow": "drop-head"}, policy.DeadLetter, "sets drop-head", "q.dlq"},
		"drop-head":     {`^q$`, definition{"overflow": "drop-head"}, policy.DeadLetter, "sets drop-head, so q dead-letters at most once", "q"},
		"tier":          {`retry`, definition{"overflow": "drop-head"}, policy.Retry, "sets drop-head, so q.retry.1.1m dead-letters at most once", "q.retry.1.1m"},
	} {
		t.Run(name, func(t *testing.T) {
			f := f.in(t)
			f.putPolicy("ha-all", c.pattern, 0, c.definition)
			found := f.shows(c.hop, policy.Broken, "policy ha-all "+c.summary)
			assert.Equal(t, "exclude "+c.queue+" from broker policy ha-all", found.Remedy)
			f.ok(f.vhost.Admin.DeletePolicy(f.vhost.Name, "ha-all"))
			f.shows(c.hop, policy.Verified, "")

			f.ok(f.vhost.Admin.PutOperatorPolicy(f.vhost.Name, "caps", rabbithole.OperatorPolicy{Pattern: c.pattern, ApplyTo: "queues", Definition: c.definition}))
			f.shows(c.hop, policy.Broken, "operator policy caps "+c.summary)
			f.ok(f.vhost.Admin.DeleteOperatorPolicy(f.vhost.Name, "caps"))
			f.shows(c.hop, policy.Verified, "")
		})
	}
	assert.Empty(t, f.plan().Changes)
}

// The audit's rules are checked against what the broker then does.
func TestTheBrokerAgreesOnWhichSettingWins(t *testing.T) {
	t.Parallel()
	f := newFlow(t, retry(2, 10*time.Millisecond)).converge()
	f.putPolicy("elsewhere", ".*", 1, rabbithole.PolicyDefinition{"dead-letter-exchange": "amq.fanout", "dead-letter-strategy": "at-most-once"})
	f.putPolicy("ignored", ".*", 2, rabbithole.PolicyDefinition{"queue-mode": "lazy", "message-ttl": 0})
	f.shows(policy.Retry, policy.Verified, "")
	f.shows(policy.DeadLetter, policy.Verified, "")
	f.requireAllAttempts()

	f.putPolicy("limit", "dlq", 3, rabbithole.PolicyDefinition{"delivery-limit": 1})
	f.shows(policy.DeadLetter, policy.Broken, "delivery limit of 1")
	f.publish("q.park", "", 0, 2)
	for range 2 {
		require.NoError(t, testenv.Take(f.t, f.ch, "q.dlq").Reject(true))
	}
	assert.Equal(t, "1", testenv.Take(f.t, f.ch, "q.dlq").MessageId, "the first letter was deleted")
}

func TestAnAlternateExchangeThatWouldHideALostBindingIsReported(t *testing.T) {
	t.Parallel()
	f := newFlow(t, retry(1, time.Second)).converge()
	f.shows(policy.Storage, policy.Verified, "quorum queue, 1 of 1 members online")
	f.putPolicy("unrouted", "^orders$", 0, rabbithole.PolicyDefinition{"alternate-exchange": "amq.fanout"})
	f.shows(policy.Storage, policy.AtRisk, "exchange orders passes what it cannot route to amq.fanout")
}

func TestUnsafeConsumersAreNamed(t *testing.T) {
	t.Parallel()
	f := newFlow(t, retry(1, time.Second)).converge()
	f.shows(policy.Delivery, policy.Declared, "no consumer seen yet")
	consume := func(tag string, prefetch int, autoAck bool) *amqp.Channel {
		ch := f.vhost.Channel(t)
		require.NoError(t, ch.Qos(prefetch, 0, false))
		_, err := ch.Consume("q", tag, autoAck, false, false, false, nil)
		require.NoError(t, err)
		return ch
	}
	consume("careful", 32, false)
	f.comesToShow(policy.Delivery, policy.Verified, "every consumer acks by hand, prefetch 32")

	f.policy.Timeout = time.Hour
	f.shows(policy.Delivery, policy.AtRisk, "processing.timeout is 1h, and the broker waits 30m for an ack")
	f.policy.Timeout = 2 * time.Minute
	f.putPolicy("impatient", "^q$", 0, rabbithole.PolicyDefinition{"consumer-timeout": 60000})
	f.shows(policy.Delivery, policy.AtRisk, "the broker waits 1m")
	f.policy.Timeout = time.Second

	consume("greedy", 0, false)
	f.comesToShow(policy.Delivery, policy.AtRisk, `consumer "greedy"`)
	consume("careless", 0, true)
	found := f.comesToShow(policy.Delivery, policy.Broken, `consumer "careless" (user `+f.vhost.Username)
	assert.True(t, found.Loss)
}

func TestAtMostOnceGetsAQueueAloneAndAllowsAutomaticAcks(t *testing.T) {
	t.Parallel()
	f := newFlow(t, retry(1, time.Second))
	f.policy.Guarantee = delivery.AtMostOnce
	assert.Len(t, f.converge().read().Queues, 1)
	deliveries, err := f.vhost.Channel(t).Consume("q", "", true, false, false, false, nil)
	require.NoError(t, err)
	f.publish("orders", "order.placed", 0, 1)
	select {
	case <-deliveries:
	case <-time.After(testenv.Patience):
		require.FailNow(t, "the message did not come")
	}
	f.comesToShow(policy.Delivery, policy.Verified, "acks before it handles")
	assert.Empty(t, worst(f.audit(), policy.Retry))
}
