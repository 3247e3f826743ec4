package policy

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/relayspec"
	"github.com/waybill-operator/waybill/internal/topology"
)

var relayEpoch = time.Date(2027, 1, 2, 0, 0, 0, 0, time.UTC)

func TestRoutesAreHeldOnlyForPoliciesAppliedTogether(t *testing.T) {
	created := func(after time.Duration) metav1.ObjectMeta {
		return metav1.ObjectMeta{CreationTimestamp: metav1.NewTime(relayEpoch.Add(after))}
	}
	subscriber := func(after time.Duration, applied int64, keys ...string) *v1alpha1.DeliveryPolicy {
		return &v1alpha1.DeliveryPolicy{
			ObjectMeta: created(after),
			Spec:       v1alpha1.DeliveryPolicySpec{RabbitMQ: &v1alpha1.RabbitMQSubscription{Exchange: "x", RoutingKeys: keys}},
			Status:     v1alpha1.DeliveryPolicyStatus{AppliedGeneration: applied},
		}
	}
	observer, elsewhere := subscriber(0, 0, "a"), subscriber(0, 0, "a")
	observer.Spec.Management, elsewhere.Spec.RabbitMQ.Exchange = v1alpha1.ManagementObserve, "y"
	stranger := subscriber(-time.Hour, 0, "a")
	stranger.Namespace = "other"
	type policies = []*v1alpha1.DeliveryPolicy
	for name, c := range map[string]struct {
		policies policies
		sent     []string
		held     []string
	}{
		"one of two applied with the relay is not yet Programmed": {policies: policies{subscriber(0, 1, "a"), subscriber(0, 0, "a")}, held: []string{"a"}},
		"both are Programmed":                       {policies: policies{subscriber(0, 1, "a"), subscriber(0, 1, "a")}},
		"two come later for rows with no route":     {policies: policies{subscriber(time.Hour, 1, "a"), subscriber(time.Hour, 0, "a")}, held: []string{"a"}},
		"a newcomer on a route that flows":          {policies: policies{subscriber(0, 1, "a.*"), subscriber(time.Hour, 0, "*.b", "c")}, held: []string{"c"}},
		"a newcomer beside a queue bound by others": {policies: policies{subscriber(time.Hour, 0, "#")}, sent: []string{"a.b"}},
		"another team's policy, stuck since long":   {policies: policies{stranger}},
		"policies that bind nothing here":           {policies: policies{observer, elsewhere}},
	} {
		relay := &v1alpha1.OutboxRelay{ObjectMeta: created(0), Spec: v1alpha1.OutboxRelaySpec{RabbitMQ: &v1alpha1.RelayRabbitMQ{Exchange: "x"}}}
		relay.Status.Destinations = c.sent
		assert.Equal(t, c.held, RelayRoutes(relay, c.policies).Held, name)
	}
}

func TestAKafkaPolicyChangesNoRelaysConfig(t *testing.T) {
	relay, programmed := &v1alpha1.OutboxRelay{}, &v1alpha1.DeliveryPolicy{
		Spec:   v1alpha1.DeliveryPolicySpec{Kafka: &v1alpha1.KafkaSubscription{Topic: "orders"}},
		Status: v1alpha1.DeliveryPolicyStatus{AppliedGeneration: 1},
	}
	assert.Equal(t, RelayRoutes(relay, nil), RelayRoutes(relay, []*v1alpha1.DeliveryPolicy{programmed}))
}

func TestKeysCountAsBoundOnlyOnceTheirPoliciesHaveSettled(t *testing.T) {
	subscriber := func(age time.Duration, applied, generation int64, keys ...string) *v1alpha1.DeliveryPolicy {
		return &v1alpha1.DeliveryPolicy{
			ObjectMeta: metav1.ObjectMeta{CreationTimestamp: metav1.NewTime(relayEpoch.Add(-age)), Generation: generation},
			Spec:       v1alpha1.DeliveryPolicySpec{RabbitMQ: &v1alpha1.RabbitMQSubscription{Exchange: "x", RoutingKeys: keys}},
			Status:     v1alpha1.DeliveryPolicyStatus{AppliedGeneration: applied},
		}
	}
	type policies = []*v1alpha1.DeliveryPolicy
	for name, c := range map[string]struct {
		policies        policies
		bindings, bound []string
		settling        bool
	}{
		"nothing is bound, which is not the same as unknown": {bound: []string{}},
		"a policy and someone else's queue":                  {policies{subscriber(time.Hour, 1, 1, "a")}, []string{"b", "a"}, []string{"a", "b"}, false},
		"the rest of an apply may follow":                    {policies{subscriber(time.Second, 1, 1, "a.*")}, []string{"a.*", "b"}, []string{"b"}, true},
		"one of two edits is applied": {
			policies{subscriber(time.Hour, 2, 2, "a", "b"), subscriber(time.Hour, 1, 2, "b")}, []string{"a", "b"}, []string{"a"}, false},
	} {
		relay := &v1alpha1.OutboxRelay{Spec: v1alpha1.OutboxRelaySpec{RabbitMQ: &v1alpha1.RelayRabbitMQ{Exchange: "x"}}}
		bound, settling := BoundKeys(relay, c.policies, c.bindings, relayEpoch)
		assert.Equal(t, c.bound, bound, name)
		assert.Equal(t, c.settling, settling, name)
	}
}

func TestAStuckEditKeepsRowsParkedOnlyForTheKeysThatItHasYetToBind(t *testing.T) {
	queue := topology.Object{Kind: topology.Queue, Name: "refunds"}
	live := topology.NewRabbitSnapshot(topology.RabbitState{
		Cluster: topology.Cluster{Nodes: 3}, Version: topology.RabbitVersion{Major: 4, Minor: 2}, Complete: true,
		Queues:    []*topology.RabbitQueue{{Name: queue.Name, Type: topology.Quorum}},
		Exchanges: []*topology.RabbitExchange{{Name: "x", Type: "topic"}},
		Bindings:  []topology.RabbitBinding{{From: "x", To: queue, Key: "*.refunded"}},
	})
	stuck := &v1alpha1.DeliveryPolicy{
		ObjectMeta: metav1.ObjectMeta{Generation: 2},
		Spec: v1alpha1.DeliveryPolicySpec{RabbitMQ: &v1alpha1.RabbitMQSubscription{
			Queue: queue.Name, Exchange: "x", RoutingKeys: []string{"*.refunded", "returns.made"},
		}},
	}
	declared, err := Resolve(stuck, Access{Connection: &v1alpha1.BrokerConnection{Spec: v1alpha1.BrokerConnectionSpec{RabbitMQ: &v1alpha1.RabbitMQConnection{}}}})
	require.NoError(t, err)
	stuck.Status = v1alpha1.DeliveryPolicyStatus{AppliedGeneration: 1, Bookkeeping: live.Plan(declared, relayEpoch).Notes}

	relay := &v1alpha1.OutboxRelay{Spec: v1alpha1.OutboxRelaySpec{RabbitMQ: &v1alpha1.RelayRabbitMQ{Exchange: "x"}}}
	bound, _ := BoundKeys(relay, []*v1alpha1.DeliveryPolicy{stuck}, []string{"*.refunded", "orders.*", "returns.made"}, relayEpoch)
	routes := &relayspec.Routes{Bound: bound}
	assert.True(t, routes.Binds("orders.created"))
	assert.False(t, routes.Binds("returns.made"), "another queue has this key, and this one must not miss its rows")
}

func TestBoundKeysFitAConfigMapHoweverManyPoliciesBind(t *testing.T) {
	relay := &v1alpha1.OutboxRelay{Spec: v1alpha1.OutboxRelaySpec{RabbitMQ: &v1alpha1.RelayRabbitMQ{Exchange: "x"}}}
	policies := make([]*v1alpha1.DeliveryPolicy, 2*maxBindings)
	for i := range policies {
		policies[i] = &v1alpha1.DeliveryPolicy{
			ObjectMeta: metav1.ObjectMeta{Generation: 1},
			Spec:       v1alpha1.DeliveryPolicySpec{RabbitMQ: &v1alpha1.RabbitMQSubscription{Exchange: "x", RoutingKeys: []string{fmt.Sprint("key.", i)}}},
			Status:     v1alpha1.DeliveryPolicyStatus{AppliedGeneration: 1},
		}
	}
	bound, _ := BoundKeys(relay, policies, nil, relayEpoch)
	assert.Equal(t, []string{"#"}, bound[:min(len(bound), 2)])

	policies[0].Generation++
	bound, _ = BoundKeys(relay, policies, nil, relayEpoch)
	assert.Equal(t, maxBindings, len(bound))
	assert.False(t, (&relayspec.Routes{Bound: bound}).Binds("key.0"), "an edit that is not yet applied still holds its rows")
}

func TestBindingKeysOverlapJustWhenSomeRoutingKeyMatchesBoth(t *testing.T) {
	keys, longest := []string{""}, []string{""}
	for range 6 {
		var next []string
		for _, key := range longest {
			next = append(next, strings.TrimPrefix(key+".a", "."), strings.TrimPrefix(key+".b", "."))
		}
		keys, longest = append(keys, next...), next
	}
	binding := rapid.Map(rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "*", "#"}), 1, 3), func(words []string) string { return strings.Join(words, ".") })
	rapid.Check(t, func(t *rapid.T) {
		a, b := binding.Draw(t, "a"), binding.Draw(t, "b")
		common := false
		for _, key := range keys {
			common = common || (&relayspec.Routes{Held: []string{a}}).Holds(key) && (&relayspec.Routes{Held: []string{b}}).Holds(key)
		}
		assert.Equal(t, common, overlaps(a, []string{b}))
	})
}

func TestAPodThatKeepsRestartingGivesOneSteadyReason(t *testing.T) {
	for _, reports := range [][]PodReport{nil, {{Status: relayspec.Status{Role: relayspec.RoleStandby}}}} {
		status := RelayStatus(&v1alpha1.OutboxRelay{}, &RelayOutcome{Reports: reports, Silence: "gone", Crashing: "pod a keeps restarting"})
		assert.Equal(t, ReasonPodCrashing, meta.FindStatusCondition(status.Conditions, v1alpha1.ConditionReady).Reason)
		assert.Equal(t, ReasonPodCrashing, status.Publish.Reason)
	}
}

func TestPublishHopSaysWhatTheDatabaseGives(t *testing.T) {
	slot := func(edit func(*relayspec.Slot)) func(*relayspec.Status) {
		return func(s *relayspec.Status) {
			s.Facts.Database.Standbys, s.Facts.Database.SynchronousReplication = 1, true
			s.Facts.Slot = &relayspec.Slot{Name: "s", WALStatus: "reserved", Failover: true, WaitsForStandbys: true, SafeBytes: new(int64(1 << 30))}
			edit(s.Facts.Slot)
		}
	}
	for name, c := range map[string]struct {
		edit   func(*relayspec.Status)
		state  v1alpha1.State
		reason string
	}{
		"healthy":                   {func(*relayspec.Status) {}, Verified, ReasonRelayConfirms},
		"a healthy slot":            {slot(func(*relayspec.Slot) {}), Verified, ReasonRelayConfirms},
		"an old reading":            {func(s *relayspec.Status) { s.Facts.ObservedAt = relayEpoch.Add(-time.Hour) }, Unknown, ReasonNotRead},
		"no fsync":                  {func(s *relayspec.Status) { s.Facts.Database.Fsync = false }, AtRisk, ReasonDatabaseNotDurable},
		"asynchronous commit":       {func(s *relayspec.Status) { s.Facts.Database.SynchronousCommit = "off" }, AtRisk, ReasonDatabaseNotDurable},
		"an asynchronous standby":   {func(s *relayspec.Status) { s.Facts.Database.Standbys = 1 }, AtRisk, ReasonAsynchronousReplication},
		"a slot on the primary":     {slot(func(s *relayspec.Slot) { s.Failover = false }), AtRisk, ReasonSlotNotFailoverSafe},
		"a slot ahead of its copy":  {slot(func(s *relayspec.Slot) { s.WaitsForStandbys = false }), AtRisk, ReasonSlotNotFailoverSafe},
		"a slot near its limit":     {slot(func(s *relayspec.Slot) { s.RetainedBytes = 4 << 30 }), AtRisk, ReasonSlotNearLimit},
		"a slot that has been lost": {slot(func(s *relayspec.Slot) { s.WALStatus = "lost" }), Broken, relayspec.ReasonSlotGap},
		"rows parked for a destination that refuses": {func(s *relayspec.Status) {
			s.Facts.Parked.Groups = []relayspec.ParkedGroup{{Reason: relayspec.ParkRefused, Topic: "orders", Rows: 1}}
		}, AtRisk, ReasonRowsParked},
		"the database is away": {func(s *relayspec.Status) {
			s.Problem = &relayspec.Problem{Reason: relayspec.ReasonDatabaseUnreachable, Message: "refused"}
		}, Unknown, relayspec.ReasonDatabaseUnreachable},
	} {
		report := PodReport{Pod: "new", Status: relayspec.Status{Role: relayspec.RoleActive, Epoch: 2, Facts: &relayspec.Facts{
			ObservedAt: relayEpoch, Database: relayspec.Database{Fsync: true, SynchronousCommit: "on"},
		}}}
		c.edit(&report.Status)
		deposed := PodReport{Pod: "frozen", Status: relayspec.Status{Role: relayspec.RoleActive, Epoch: 1}}
		status := RelayStatus(&v1alpha1.OutboxRelay{}, &RelayOutcome{Now: relayEpoch, Reports: []PodReport{deposed, report}})

		assert.Equal(t, "new", status.ActivePod, name)
		assert.Equal(t, c.state, status.Publish.State, name)
		assert.Equal(t, c.reason, status.Publish.Reason, name)
		assert.Equal(t, c.state == Verified || c.state == AtRisk, meta.IsStatusConditionTrue(status.Conditions, v1alpha1.ConditionReady), name)
		fed := Worst(PublishFindings([]*v1alpha1.OutboxRelay{{Status: status}}, ""))
		assert.Equal(t, c.state, fed.State, name)
		assert.Equal(t, c.state == Broken, fed.Loss, name)
	}
}
