package controllers

import (
	"context"
	"time"

	"github.com/waybill-operator/waybill/internal/kafka"
	"github.com/waybill-operator/waybill/internal/policy"
	"github.com/waybill-operator/waybill/internal/topology"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

const kafkaClientID = "waybill-manager"

type kafkaBroker struct{ *kafka.Admin }

func newKafkaBroker(c delivery.Connection) (broker, error) {
	admin, err := kafka.NewAdmin(c.Kafka, kafkaClientID)
	if err != nil {
		return nil, err
	}
	return kafkaBroker{admin}, nil
}

func (b kafkaBroker) Read(ctx context.Context, policies []*topology.Policy) (reading, error) {
	routes := make([]topology.KafkaRoute, len(policies))
	for i, p := range policies {
		routes[i] = topology.KafkaRouteOf(p)
	}
	state, err := b.Admin.Read(ctx, routes)
	if err != nil {
		return nil, err
	}
	return kafkaReading{state}, nil
}

type kafkaReading struct{ state *topology.KafkaState }

func (r kafkaReading) Audit(p *topology.Policy, now time.Time) policy.Report {
	return policy.AuditKafka(p, r.state, now)
}

func (r kafkaReading) Plan(p *topology.Policy, now time.Time) topology.Plan {
	return topology.PlanKafka(p, r.state, now)
}

func (r kafkaReading) PlanDeletion(p *topology.Policy, namedByOthers func(topology.Object) bool) topology.Plan {
	return topology.PlanKafkaDeletion(p, r.state, namedByOthers)
}

func (r kafkaReading) PlanRelease(p *topology.Policy) topology.Plan {
	return topology.PlanKafkaRelease(p, r.state)
}
