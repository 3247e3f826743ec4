// Package ladder declares a policy's RabbitMQ objects for a test, with the manager's own planner
// and no Kubernetes.
package ladder

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/internal/rabbitmq"
	"github.com/waybill-operator/waybill/internal/topology"
	"github.com/waybill-operator/waybill/pkg/delivery"
	"github.com/waybill-operator/waybill/test/testenv"
)

// Connection is the way to the virtual host.
func Connection(v *testenv.VHost) *delivery.RabbitMQConnection {
	return &delivery.RabbitMQConnection{URL: v.URL, ManagementURL: v.ManagementURL}
}

// Policy manages the queue of s in full, with one replica, which is the cheapest. With routing
// keys, the queue is bound to the exchange of s.
func Policy(s delivery.Settings, routingKeys ...string) *topology.Policy {
	p := &topology.Policy{
		Settings: topology.WithDerivedNames(s), Owner: s.Policy, Management: topology.Full, OwnsSource: true,
		Durability: topology.Durability{Replicas: 1}, DeadLetterRetention: topology.Forever,
	}
	if len(routingKeys) > 0 {
		p.SourceExchange, p.RoutingKeys = s.RabbitMQ.Exchange, routingKeys
	}
	return p
}

// Declare makes all that [Policy] wants, and returns s with its derived names.
func Declare(t testing.TB, v *testenv.VHost, s delivery.Settings, routingKeys ...string) delivery.Settings {
	t.Helper()
	p := Policy(s, routingKeys...)
	DeclarePolicy(t, v, p)
	return p.Settings
}

// DeclarePolicy applies the policy's plan.
func DeclarePolicy(t testing.TB, v *testenv.VHost, p *topology.Policy) {
	t.Helper()
	admin, err := rabbitmq.NewAdmin(Connection(v))
	require.NoError(t, err)
	defer admin.Close()
	live, err := admin.Read(t.Context(), []*topology.Policy{p})
	require.NoError(t, err)
	plan := live.Plan(p, time.Now())
	require.Nil(t, plan.Blocked)
	job := &topology.Job{Policy: p, Changes: plan.Changes}
	admin.Apply(t.Context(), []*topology.Job{job})
	require.NoError(t, job.Err)
}
