package policy

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/topology"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

// rabbitCase is a policy and a broker that has just what the policy wants. test/ladder has the
// findings that a real broker can be brought to give.
type rabbitCase struct {
	topology.RabbitState
	policy *topology.Policy
}

func newRabbitCase(prepare func(*topology.Policy)) *rabbitCase {
	s := delivery.DefaultSettings()
	s.RabbitMQ = &delivery.RabbitMQSettings{Queue: "q"}
	c := &rabbitCase{
		RabbitState: topology.RabbitState{Cluster: topology.Cluster{Nodes: 3}, Version: topology.RabbitVersion{Major: 4, Minor: 2}},
		policy: &topology.Policy{
			Settings: s, Management: topology.Full, OwnsSource: true, DeadLetterRetention: topology.Forever,
			SourceExchange: "orders", RoutingKeys: []string{"order.*"},
		},
	}
	if prepare != nil {
		prepare(c.policy)
	}
	for _, change := range topology.NewRabbitSnapshot(c.RabbitState).Plan(c.policy, time.Time{}).Changes {
		switch op := change.Op.(type) {
		case topology.DeclareQueue:
			c.Queues = append(c.Queues, &topology.RabbitQueue{
				Name: op.Name, Type: topology.Quorum, Arguments: op.Arguments, Members: []string{"a", "b", "c"}, Online: 3, Counts: &topology.QueueCounts{},
			})
		case topology.DeclareExchange:
			c.Exchanges = append(c.Exchanges, new(topology.RabbitExchange(op)))
		case topology.Bind:
			c.Bindings = append(c.Bindings, topology.RabbitBinding(op))
		}
	}
	c.queue("q").Consumers = []topology.RabbitConsumer{{Tag: "app", Prefetch: 32}}
	return c
}

func (c *rabbitCase) snapshot() *topology.RabbitSnapshot {
	return topology.NewRabbitSnapshot(c.RabbitState)
}

func (c *rabbitCase) queue(name string) *topology.RabbitQueue { return c.snapshot().Queue(name) }

func (c *rabbitCase) addPolicy(name, pattern string, definition topology.Table) {
	c.Policies = append(c.Policies, topology.RabbitPolicy{Name: name, Pattern: pattern, ApplyTo: "all", Definition: definition})
}

func (c *rabbitCase) findings() []Finding {
	return AuditRabbitMQ(c.snapshot(), c.policy, time.Time{}).Findings
}

func TestAHealthyRabbitMQRouteHasOneVerifiedFindingForEachHop(t *testing.T) {
	t.Parallel()
	assert.Equal(t, []Finding{
		{Hop: Storage, State: Verified, Reason: ReasonQuorumQueue, Summary: "quorum queue, 3 of 3 members online"},
		{Hop: Delivery, State: Verified, Reason: ReasonConsumersAck, Summary: "every consumer acks by hand, prefetch 32"},
		{Hop: Retry, State: Verified, Reason: ReasonBrokerRetries, Summary: "5 attempts: 5s, 25s, 125s, 10m apart, by the broker"},
		{Hop: DeadLetter, State: Verified, Reason: ReasonDeadLettersParked, Summary: "kept in q.dlq until they are removed"},
	}, newRabbitCase(nil).findings())
}

func TestRabbitMQFindings(t *testing.T) {
	t.Parallel()
	perKey := func(p *topology.Policy) { p.Ordering = delivery.PerKey }
	library := []topology.RabbitConsumer{{Tag: delivery.LibraryClientID + "-1", Prefetch: 128}}
	for name, test := range map[string]struct {
		policy  func(*topology.Policy)
		change  func(*rabbitCase)
		hop     Hop
		state   v1alpha1.State
		summary string
	}{
		"a member is offline": {nil, func(c *rabbitCase) { c.queue("q").Online = 2 },
			Storage, AtRisk, "queue q has 2 of 3 members online"},
		"one member that nobody asked for": {nil, func(c *rabbitCase) { c.queue("q.dlq").Members = []string{"a"} },
			DeadLetter, AtRisk, "queue q.dlq has 1 member and stops with the loss of one"},
		"a tier has no leader": {nil, func(c *rabbitCase) { c.queue("q.retry.2.25s").Unavailable = true },
			Retry, Broken, "queue q.retry.2.25s has no leader, with 3 of 3 members online"},
		"the leaders are unread": {nil, func(c *rabbitCase) { c.LeadersUnread = "no result" },
			Storage, Unknown, "no result"},
		"the consumers are unread": {nil, func(c *rabbitCase) { c.ConsumersUnread = "off" },
			Delivery, Unknown, "consumers cannot be listed: off"},
		"a consumer is counted but not listed": {nil, func(c *rabbitCase) { c.queue("q").Counts.Consumers = 2 },
			Delivery, Declared, "the broker has yet to list every consumer"},
		"an unlisted consumer may not retry in place": {perKey, func(c *rabbitCase) {
			c.queue("q").Consumers, c.queue("q").Counts.Consumers = library, 2
		}, Retry, Declared, "5 attempts: 5s, 25s, 125s, 10m apart, in place, by the library or the dispatcher"},
		"the broker's own consumer timeout": {nil, func(c *rabbitCase) { c.queue("q").Consumers[0].Timeout = 20 * time.Second },
			Delivery, AtRisk, "processing.timeout is 30s, and the broker waits 20s for an ack"},
		"a transient queue": {nil, func(c *rabbitCase) { c.queue("q").Type, c.queue("q").Transient = topology.Classic, true },
			Storage, Broken, "queue q is transient or deletes itself, and its messages go with it"},
		"a stream": {nil, func(c *rabbitCase) { c.queue("q").Type = "stream" },
			Storage, Broken, "queue q has the type stream, which cannot hold a message until it is handled"},
		"a transient exchange": {nil, func(c *rabbitCase) { c.snapshot().Exchange("orders").Transient = true },
			Storage, AtRisk, "exchange orders is transient or deletes itself, and its bindings go with it"},
		"a wildcard on a direct exchange": {nil, func(c *rabbitCase) { c.snapshot().Exchange("orders").Type = "direct" },
			Storage, AtRisk, `exchange orders is direct and takes "order.*" literally`},
		"messages expire into the ladder": {nil, func(c *rabbitCase) { c.addPolicy("p", "^q$", topology.Table{"message-ttl": 6e4}) },
			Storage, AtRisk, "policy p dead-letters messages that wait for 1m"},
		"a delay is cut": {nil, func(c *rabbitCase) { c.addPolicy("p", "retry", topology.Table{"message-ttl": 6e4}) },
			Retry, AtRisk, "policy p cuts the delay of retry 3 from 125s to 1m"},
		"two policies tie": {nil, func(c *rabbitCase) { c.addPolicy("a", "dlq", nil); c.addPolicy("b", "dlq", nil) },
			DeadLetter, Unknown, "policies a and b both match q.dlq at priority 0"},
		"the dead-letter queue is nearly full": {nil, func(c *rabbitCase) {
			c.addPolicy("p", "dlq", topology.Table{"max-length": 1000.0})
			c.queue("q.dlq").Counts.Messages = 850
		}, DeadLetter, AtRisk, "queue q.dlq holds 800+ messages, and policy p refuses more than 1000"},
		"dead letters pass through": {nil, func(c *rabbitCase) { c.queue("q").Counts.Held = 40 },
			DeadLetter, Verified, "kept in q.dlq until they are removed"},
		"dead letters are stuck": {nil, func(c *rabbitCase) { *c.queue("q").Counts = topology.QueueCounts{Held: 40, HeldFor: time.Minute} },
			DeadLetter, AtRisk, "40+ dead letters are held in q, enough to stop all others"},
		"a broker too old": {nil, func(c *rabbitCase) { c.Version = topology.RabbitVersion{Major: 3, Minor: 12} },
			Retry, Broken, "RabbitMQ 3.12 cannot count retries"},
		"a nack is not counted": {nil, func(c *rabbitCase) { c.Version.Minor = 3 },
			Retry, AtRisk, `on RabbitMQ 4.3 a nack with requeue is not counted, so consumer "app" could loop a message for ever`},
		"the library never nacks": {nil, func(c *rabbitCase) { c.Version.Minor, c.queue("q").Consumers = 3, library },
			Retry, Verified, "5 attempts: 5s, 25s, 125s, 10m apart, by the broker"},
		"no delivery limit": {nil, func(c *rabbitCase) { c.queue("q").Arguments["x-delivery-limit"] = -1.0 },
			Retry, AtRisk, "queue q has no delivery limit, so a message that is requeued or crashes its consumer comes back for ever"},
		"many equal delays": {func(p *topology.Policy) { p.Retry.MaxAttempts = 20 }, func(*rabbitCase) {},
			Retry, Verified, "20 attempts: 5s, 25s, 125s, then 10m apart, by the broker"},
		"per key with the library": {perKey, func(c *rabbitCase) { c.queue("q").Consumers = library },
			Retry, Verified, "5 attempts: 5s, 25s, 125s, 10m apart, in place, by the library or the dispatcher"},
		"per key with another client": {perKey, func(*rabbitCase) {},
			Retry, Declared, `consumer "app" must retry in place by itself: a reject is dead-lettered at once`},
		"per key with two active consumers": {perKey, func(c *rabbitCase) {
			delete(c.queue("q").Arguments, "x-single-active-consumer")
			c.queue("q").Consumers = slices.Concat(library, library)
		}, Delivery, Broken, "2 consumers share the queue, which breaks the order of a key"},
		"per key outlasts the consumer timeout": {perKey, func(c *rabbitCase) { c.addPolicy("p", "^q$", topology.Table{"consumer-timeout": 6e5}) },
			Delivery, AtRisk, "retries in place can take 905s, and the broker waits 10m for an ack"},
	} {
		t.Run(name, func(t *testing.T) {
			c := newRabbitCase(test.policy)
			test.change(c)
			order := []v1alpha1.State{Verified, Declared, AtRisk, Unknown, Broken}
			ofHop := slices.DeleteFunc(c.findings(), func(f Finding) bool { return f.Hop != test.hop })
			require.NotEmpty(t, ofHop)
			found := slices.MaxFunc(ofHop, func(a, b Finding) int { return slices.Index(order, a.State) - slices.Index(order, b.State) })
			assert.Equal(t, test.state, found.State)
			assert.Equal(t, test.summary, found.Summary)
			if test.state != Verified && test.state != Declared {
				assert.NotEmpty(t, found.Remedy)
			}
		})
	}
}

func TestACatchAllPolicyGivesOneWarningForAllTiers(t *testing.T) {
	t.Parallel()
	c := newRabbitCase(nil)
	c.addPolicy("p", "retry", topology.Table{"expires": 6e4})
	warnings := slices.DeleteFunc(c.findings(), func(f Finding) bool { return f.Remedy == "" })
	require.Len(t, warnings, 1)
	assert.Equal(t, "exclude q.retry.1.5s from broker policy p (likewise for 3 more tiers)", warnings[0].Remedy)
}

func TestDeadLettersAgeFromTheAuditThatFirstSawOne(t *testing.T) {
	t.Parallel()
	c, start := newRabbitCase(nil), time.Date(2027, 1, 2, 0, 0, 0, 0, time.UTC)
	for hour, step := range []struct {
		counts *topology.QueueCounts
		oldest time.Time
	}{
		{&topology.QueueCounts{Messages: 1}, start},
		{nil, start},
		{&topology.QueueCounts{Messages: 7}, start},
		{&topology.QueueCounts{}, time.Time{}},
		{&topology.QueueCounts{Messages: 1}, start.Add(4 * time.Hour)},
	} {
		now := start.Add(time.Duration(hour) * time.Hour)
		c.queue("q.dlq").Counts = step.counts
		assert.Equal(t, step.oldest, AuditRabbitMQ(c.snapshot(), c.policy, now).OldestDeadLetter, "hour %d", hour)
		c.policy.Notes = c.snapshot().Plan(c.policy, now).Notes
	}
}
