package controllers

import (
	"context"
	"time"

	"github.com/waybill-operator/waybill/internal/policy"
	"github.com/waybill-operator/waybill/internal/topology"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

// broker is what a pass needs of one connection's client. It is safe for concurrent use, and
// every call returns when its context ends. An error that wraps a *topology.Problem chooses the
// reason of the condition that shows it.
type broker interface {
	// Cluster reads the broker's identity and health, and so proves the credentials.
	Cluster(ctx context.Context) (topology.Cluster, error)
	// Read takes one live reading that covers the policies. The audit passes every policy of the
	// connection, and must cost a bounded number of requests wherever the broker has a bulk read.
	// A new policy comes alone, and must cost no more among a thousand others than by itself.
	// What is wrong with a single policy belongs in its plan and report, not in this error.
	Read(ctx context.Context, policies []*topology.Policy) (reading, error)
	// Apply carries out the jobs, batched or side by side, and fills in their Applied and Err.
	// Jobs of policies that share a source can hold the same change.
	Apply(ctx context.Context, jobs []*topology.Job)
	Close()
}

// reading is a broker's state at one time. Its methods do no I/O.
type reading interface {
	// Audit judges what is there now.
	Audit(p *topology.Policy, now time.Time) policy.Report
	// Plan lists what `management: Full` would change.
	Plan(p *topology.Policy, now time.Time) topology.Plan
	// PlanDeletion lists the deletes of what the policy created and is still there, sparing each
	// object that another policy names.
	PlanDeletion(p *topology.Policy, namedByOthers func(topology.Object) bool) topology.Plan
	// PlanRelease lists what must happen before a policy whose last plan was Throttled may go.
	PlanRelease(p *topology.Policy) topology.Plan
}

func openBroker(c delivery.Connection) (broker, error) {
	if c.Kafka != nil {
		return newKafkaBroker(c)
	}
	return newRabbitMQBroker(c)
}
