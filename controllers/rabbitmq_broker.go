package controllers

import (
	"context"
	"time"

	"github.com/waybill-operator/waybill/internal/policy"
	"github.com/waybill-operator/waybill/internal/rabbitmq"
	"github.com/waybill-operator/waybill/internal/topology"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

type rabbitMQBroker struct{ *rabbitmq.Admin }

func newRabbitMQBroker(c delivery.Connection) (broker, error) {
	admin, err := rabbitmq.NewAdmin(c.RabbitMQ)
	if err != nil {
		return nil, err
	}
	return rabbitMQBroker{admin}, nil
}

func (b rabbitMQBroker) Read(ctx context.Context, policies []*topology.Policy) (reading, error) {
	snapshot, err := b.Admin.Read(ctx, policies)
	if err != nil {
		return nil, err
	}
	return rabbitMQReading{snapshot}, nil
}

type rabbitMQReading struct{ *topology.RabbitSnapshot }

func (r rabbitMQReading) Audit(p *topology.Policy, now time.Time) policy.Report {
	return policy.AuditRabbitMQ(r.RabbitSnapshot, p, now)
}

// PlanRelease has nothing to do, as Waybill throttles nothing on RabbitMQ.
func (rabbitMQReading) PlanRelease(*topology.Policy) topology.Plan { return topology.Plan{} }
