package topology

import (
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/pkg/delivery"
)

func applicationQueue(arguments Table) DeclareQueue {
	arguments["x-queue-type"] = "quorum"
	return DeclareQueue{Name: "q", Arguments: arguments}
}

func TestRabbitPlanWritesNothingWhenANameIsNotItsOwn(t *testing.T) {
	t.Parallel()
	ofQueue := func(queue string, format int64) Table { return Table{markQueue: queue, markFormat: format} }
	for name, c := range map[string]struct {
		existing        any
		reason, message string
	}{
		"a user's queue":            {DeclareQueue{Name: "q.dlq"}, ReasonNameTaken, "queue q.dlq exists and Waybill did not make it"},
		"a user's exchange":         {DeclareExchange{Name: "q.back.2", Type: "fanout"}, ReasonNameTaken, "exchange q.back.2 exists"},
		"a user's policy":           {PutPolicy{Name: "waybill.q", Pattern: ".*"}, ReasonNameTaken, "broker policy waybill.q"},
		"the source of another":     {DeclareQueue{Name: "q.dlq", Arguments: ofQueue("q.dlq", 1)}, ReasonNameTaken, "belongs to queue q.dlq"},
		"a source in a ladder":      {DeclareQueue{Name: "q", Arguments: ofQueue("other", 1)}, ReasonNameTaken, "belongs to queue other"},
		"an exchange in a ladder":   {DeclareExchange{Name: "orders", Arguments: ofQueue("other", 1)}, ReasonNameTaken, "ladder of queue other"},
		"an exchange of wrong type": {DeclareExchange{Name: "q.route", Type: "fanout", Arguments: ofQueue("q", 1)}, ReasonNameTaken, "not as Waybill made it"},
		"a newer format":            {DeclareQueue{Name: "q.dlq", Arguments: ofQueue("q", 2)}, ReasonNewerFormat, "upgrade Waybill"},
	} {
		t.Run(name, func(t *testing.T) {
			m, p := newRabbitModel(t), rabbitPolicy(3, time.Second)
			m.apply(c.existing)
			plan := m.plan(p)
			require.NotNil(t, plan.Blocked)
			assert.Equal(t, c.reason, plan.Blocked.Reason)
			assert.Contains(t, plan.Blocked.Message, c.message)
			assert.Empty(t, plan.Changes)
			assert.Empty(t, m.snapshot().PlanDeletion(p, func(Object) bool { return false }).Changes)
		})
	}
}

func TestRabbitPlanRefusesABrokerThatCannotHoldIt(t *testing.T) {
	t.Parallel()
	m, p := newRabbitModel(t), rabbitPolicy(3, time.Second)
	small := m.state()
	small.Cluster.Nodes = 1
	plan := NewRabbitSnapshot(small).Plan(p, m.now)
	assert.Equal(t, &Problem{ReasonClusterTooSmall, "the queues need 3 replicas and the cluster has room for 1: add nodes, or set durability.replicas to 1"}, plan.Blocked)
	assert.Empty(t, plan.Changes)

	m.version = RabbitVersion{3, 12}
	plan = m.plan(p)
	assert.Equal(t, ReasonBrokerTooOld, plan.Blocked.Reason)
	assert.Empty(t, plan.Changes)
}

func TestRabbitPlanLeavesAnotherOwnersSourceAlone(t *testing.T) {
	t.Parallel()
	for name, prepare := range map[string]func(*Policy){
		"RetryOnly":   func(p *Policy) { p.Management, p.OwnsSource = RetryOnly, false },
		"Application": func(p *Policy) { p.DeclaredByApplication = true },
		"subscriber":  func(p *Policy) { p.SubscribesOnly = true },
	} {
		t.Run(name, func(t *testing.T) {
			m, p := newRabbitModel(t), rabbitPolicy(3, time.Second)
			prepare(p)
			plan := m.plan(p)
			assert.Equal(t, ReasonSourceMissing, plan.Blocked.Reason)
			for _, change := range plan.Changes {
				// The model fails a binding whose end was left out.
				if !change.Source {
					m.apply(change.Op)
				}
			}
			assert.NotContains(t, m.exchanges, "orders")
			assert.Equal(t, p.SubscribesOnly, m.queues["q"] != nil)
			assert.Equal(t, !p.SubscribesOnly, m.policies["waybill.q"].Name != "", "the first reject is caught")
		})
	}
}

func TestRemovingARoutingKeyWaitsAndSparesOtherBindings(t *testing.T) {
	t.Parallel()
	m, p := newRabbitModel(t), rabbitPolicy(2, time.Second)
	p.RoutingKeys = []string{"placed", "paid"}
	m.converge(p)
	m.apply(Bind{From: "orders", To: queueObject("q"), Key: "by-hand"})

	p.RoutingKeys = []string{"placed"}
	m.plan(p)
	plan := m.plan(p)
	require.Equal(t, []string{"delete binding orders -> q on paid"}, descriptions(plan), "it is still wanted after a pass without approval")
	assert.NotEmpty(t, plan.Changes[0].Risk)
	m.converge(p)

	m.apply(Bind{From: "orders", To: queueObject("q"), Key: "paid"})
	assert.Empty(t, m.plan(p).Changes, "the key is no longer this policy's")
}

func TestOnlyAShorterRetentionOfAnExistingQueueNeedsApproval(t *testing.T) {
	t.Parallel()
	m, p := newRabbitModel(t), rabbitPolicy(2, time.Second)
	for _, step := range []struct {
		retention time.Duration
		risky     string
	}{
		{7 * delivery.Day, ""},
		{30 * delivery.Day, ""},
		{delivery.Day, "shorten the retention of queue q.dlq from 30d to 1d"},
		{Forever, ""},
		{time.Hour, "shorten the retention of queue q.dlq from Forever to 1h"},
	} {
		p.DeadLetterRetention = step.retention
		risky := ""
		for _, change := range m.plan(p).Changes {
			if change.Risk != "" {
				risky += change.Description
			}
		}
		assert.Equal(t, step.risky, risky)
		m.converge(p)
		ttl := m.snapshot().Settings(&m.queues["q.dlq"].RabbitQueue).MessageTTL
		if assert.Equal(t, step.retention != Forever, ttl.Set) && ttl.Set {
			assert.Equal(t, step.retention.Milliseconds(), ttl.Value)
		}
	}
}

func TestKeepingDeadLettersForeverDoesNotHandThemToAnotherPolicysExpiryUnasked(t *testing.T) {
	t.Parallel()
	for name, hasOwnLimit := range map[string]bool{"the policy goes": true, "the policy stays to lift the delivery limit": false} {
		m, p := newRabbitModel(t), rabbitPolicy(2, time.Second)
		p.DeadLetterRetention = 30 * delivery.Day
		m.apply(PutPolicy{Name: "tidy", Pattern: `\.dlq$`, ApplyTo: "queues", Definition: Table{"message-ttl": 3_600_000.0}})
		m.converge(p)
		if !hasOwnLimit {
			delete(m.queues["q.dlq"].Arguments, "x-delivery-limit")
			m.converge(p)
		}

		p.DeadLetterRetention = Forever
		changes := m.plan(p).Changes
		require.Len(t, changes, 1, name)
		assert.Equal(t, "shorten the retention of queue q.dlq from 30d to 1h", changes[0].Description, name)
		assert.Contains(t, changes[0].Risk, "excluded from broker policy tidy", name)

		m.apply(DeletePolicy{Name: "tidy"})
		assert.Empty(t, m.plan(p).Changes[0].Risk, name)
	}
}

func TestSteeringCarriesOnTheDisplacedPolicyAndIsChangedInPlace(t *testing.T) {
	t.Parallel()
	m, p := newRabbitModel(t), rabbitPolicy(2, time.Second)
	m.apply(applicationQueue(Table{}))
	guardRails := PutPolicy{Name: "rails", Pattern: `^(?!amq\.).*`, ApplyTo: "all", Priority: 5, Definition: Table{
		"max-length": 9.0, "dead-letter-exchange": "graveyard", "dead-letter-routing-key": "dead",
	}}
	m.apply(guardRails)
	for _, change := range m.plan(p).Changes {
		assert.Equal(t, change.Object.Kind == BrokerPolicy, change.Risk != "", change.Description)
	}
	m.converge(p)
	assert.Equal(t, Table{
		"max-length": 9.0, "dead-letter-exchange": "q.route", "dead-letter-strategy": "at-least-once",
		"overflow": "reject-publish", "delivery-limit": int64(40),
	}, m.policies["waybill.q"].Definition)
	assert.Equal(t, Origin{FromPolicy, "rails"}, m.snapshot().Settings(&m.queues["q"].RabbitQueue).MaxLength.Origin)

	guardRails.Priority = 5000
	m.apply(guardRails)
	plan := m.plan(p)
	require.Len(t, plan.Changes, 1)
	assert.Equal(t, Update, plan.Changes[0].Action)
	assert.NotEmpty(t, plan.Changes[0].Exposure)
	assert.EqualValues(t, 5001, plan.Changes[0].Op.(PutPolicy).Priority)
}

func TestAChangeOfGuaranteeNeverStrandsRejects(t *testing.T) {
	t.Parallel()
	attempts := func(m *rabbitModel) int {
		m.publish("orders", "placed", modelMessage{})
		m.drain()
		parked := m.queues["q.dlq"].ready
		require.NotEmpty(t, parked)
		return parked[len(parked)-1].deliveries
	}
	m, p := newRabbitModel(t), rabbitPolicy(3, time.Second)
	p.Guarantee = delivery.AtMostOnce
	m.converge(p)
	assert.Len(t, m.queues, 1)
	assert.Len(t, m.exchanges, 1)

	p.Guarantee = delivery.AtLeastOnce
	m.converge(p)
	assert.Equal(t, 3, attempts(m))

	p.Guarantee = delivery.AtMostOnce
	m.converge(p)
	assert.Equal(t, 1, attempts(m))
}

func TestPerKeyGetsOneActiveConsumerAndNoTiers(t *testing.T) {
	t.Parallel()
	m, p := newRabbitModel(t), rabbitPolicy(3, time.Second)
	p.Ordering = delivery.PerKey
	m.converge(p)
	assert.Len(t, m.queues, 2)
	assert.Equal(t, true, m.queues["q"].Arguments["x-single-active-consumer"])
}

func TestARetiredTierStaysUntilItsEmptinessIsCertain(t *testing.T) {
	t.Parallel()
	m, p := newRabbitModel(t), rabbitPolicy(2, time.Second)
	m.converge(p)
	p.Retry.MaxAttempts = 1
	m.now = m.now.Add(time.Hour)
	m.converge(p)
	assert.Contains(t, RabbitMQClaims(p), Claim{Object: queueObject("q.retry.1.1s")})
	assert.Empty(t, m.plan(p).Changes, "the count may be from before the tier was unbound")

	m.now = m.now.Add(retirementGrace)
	for name, doubt := range map[string]func(*RabbitQueue){
		"not sampled": func(q *RabbitQueue) { q.Counts = nil },
		"no leader":   func(q *RabbitQueue) { q.Unavailable = true },
		"not empty":   func(q *RabbitQueue) { q.Counts.Messages = 1 },
	} {
		live := m.snapshot()
		doubt(live.Queue("q.retry.1.1s"))
		assert.Empty(t, live.Plan(p, m.now).Changes, name)
	}
	assert.Equal(t, []string{"delete queue q.retry.1.1s, which is retired and drained"}, descriptions(m.plan(p)))
}

func TestAnUpgradeFromRabbitMQ3LiftsTheNewDeliveryLimitOfTheDeadLetterQueue(t *testing.T) {
	t.Parallel()
	m, p := newRabbitModel(t), rabbitPolicy(2, time.Second)
	m.version = RabbitVersion{3, 13}
	m.converge(p)
	limit := func() bool { return m.snapshot().Settings(&m.queues["q.dlq"].RabbitQueue).DeliveryLimit.Set }
	assert.False(t, limit())
	m.version = RabbitVersion{4, 1}
	assert.True(t, limit())
	m.converge(p)
	assert.False(t, limit())
}

func TestDeletionSparesWhatAnotherMadeOrNames(t *testing.T) {
	t.Parallel()
	m, p := newRabbitModel(t), rabbitPolicy(2, time.Second)
	m.converge(p)
	assert.Empty(t, m.snapshot().PlanDeletion(p, func(o Object) bool { return o == queueObject("q") }).Changes)
	assert.NotContains(t, descriptions(m.snapshot().PlanDeletion(p, func(o Object) bool { return o == queueObject("q.dlq") })), "delete queue q.dlq")

	heir := rabbitPolicy(3, time.Second)
	heir.Owner = "shop/heir"
	m.converge(heir)
	assert.Empty(t, m.snapshot().PlanDeletion(heir, func(Object) bool { return false }).Changes, "the adopted queue needs its whole ladder")
}

func TestRabbitClaimsCoverAllThatAPlanCreates(t *testing.T) {
	t.Parallel()
	for _, queue := range []string{"q", strings.Repeat("q", 255)} {
		m, p := newRabbitModel(t), rabbitPolicy(delivery.MaxAttemptsLimit, time.Second)
		p.RabbitMQ.Queue = queue
		for _, change := range m.plan(p).Changes {
			if o := change.Object; o.Kind != Binding {
				assert.Contains(t, RabbitMQClaims(p), Claim{Object: o, Shared: o.Name == "orders"})
				assert.LessOrEqual(t, len(o.Name), 255)
			}
		}
	}
}

func TestPolicyMatchingAdmitsWhatItCannotKnow(t *testing.T) {
	t.Parallel()
	policy := func(name, pattern string, priority int64, definition Table) RabbitPolicy {
		return RabbitPolicy{Name: name, Pattern: pattern, ApplyTo: "queues", Priority: priority, Definition: definition}
	}
	for name, c := range map[string]struct {
		policies      []RabbitPolicy
		winner, doubt string
	}{
		"highest priority":   {[]RabbitPolicy{policy("low", "^q$", 0, nil), policy("high", "", 1, nil)}, "high", ""},
		"unsupported key":    {[]RabbitPolicy{policy("low", "q", 0, nil), policy("lazy", "q", 1, Table{"queue-mode": "lazy"})}, "low", ""},
		"other kind":         {[]RabbitPolicy{{Name: "x", Pattern: "q", ApplyTo: "classic_queues"}}, "", ""},
		"look-ahead":         {[]RabbitPolicy{policy("not-q", "^(?!q)", 0, nil)}, "", ""},
		"tie":                {[]RabbitPolicy{policy("a", "q", 0, nil), policy("b", ".", 0, nil)}, "a", "policies a and b both match q at priority 0"},
		"unknown syntax":     {[]RabbitPolicy{policy("odd", "(?|q)", 0, nil)}, "", "the pattern of policy odd could not be tried on q"},
		"outranked, unknown": {[]RabbitPolicy{policy("odd", "(?|q)", 0, nil), policy("high", "q", 1, nil)}, "high", ""},
	} {
		live := NewRabbitSnapshot(RabbitState{Policies: c.policies})
		settings := live.Settings(&RabbitQueue{Name: "q", Type: Quorum})
		assert.Equal(t, c.winner, settings.Policy, name)
		assert.Equal(t, c.doubt, settings.Doubt, name)
		assert.Empty(t, live.Settings(&RabbitQueue{Name: "q", Type: Quorum, Matched: &MatchedPolicies{}}).Doubt, "%s, when the broker says", name)
	}
}

// The index takes some patterns for plain names, and must then answer as a match would.
func FuzzPolicyIndexAgreesWithMatching(f *testing.F) {
	for _, seed := range [][2]string{{`^a\.b$`, "a.b"}, {`^a.b$`, "axb"}, {`^a\$`, "a$x"}, {`^a\\$`, `a\`}, {`^\d$`, "d"}, {`^$`, ""}} {
		f.Add(seed[0], seed[1])
	}
	f.Fuzz(func(t *testing.T, pattern, queue string) {
		index := indexPolicies([]RabbitPolicy{{Name: "p", Pattern: pattern, ApplyTo: "all"}})
		reference, err := regexp.Compile(pattern)
		if err != nil || len(index.broad) > 0 || strings.ContainsFunc(pattern+queue, func(r rune) bool { return r < ' ' || r > '~' }) {
			return
		}
		winner, _ := index.winner(queue, Quorum)
		assert.Equal(t, reference.MatchString(queue), winner.Name == "p")
	})
}
