package cli

import (
	"slices"
	"time"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/policy"
	"github.com/waybill-operator/waybill/internal/topology"
)

// plannedObject is something that a resource needs on its broker.
type plannedObject struct {
	Kind topology.Kind `json:"kind"`
	Name string        `json:"name"`
	// Created is false for what someone else must make.
	Created  bool           `json:"created"`
	Settings map[string]any `json:"settings,omitempty"`

	// internal marks a binding between a policy's own objects.
	internal bool
}

// roomyCluster is more nodes than any durability can ask for.
const roomyCluster = 64

var plannedRabbitMQ = topology.RabbitVersion{Major: 4, Minor: 2}

// planObjects runs the manager's own planner against a broker that has only what others must provide.
func (r *plannedResource) planObjects(resource *v1alpha1.DeliveryPolicy) {
	p := r.policy
	var changes topology.Plan
	if p.Kafka != nil {
		state := &topology.KafkaState{Brokers: make([]topology.KafkaBroker, roomyCluster), Topics: map[string]*topology.TopicState{}}
		for _, name := range topology.KafkaRouteOf(p).Topics() {
			state.Topics[name] = &topology.TopicState{Name: name, Missing: true}
		}
		changes = topology.PlanKafka(p, state, time.Time{})
	} else {
		state := topology.RabbitState{Cluster: topology.Cluster{Nodes: roomyCluster}, Version: plannedRabbitMQ, Complete: true}
		if p.DeclaredByApplication || p.Management == topology.RetryOnly {
			state.Queues = []*topology.RabbitQueue{{Name: p.RabbitMQ.Queue, Type: topology.Quorum}}
			r.Objects = append(r.Objects, plannedObject{Kind: topology.Queue, Name: p.RabbitMQ.Queue})
		}
		changes = topology.NewRabbitSnapshot(state).Plan(p, time.Time{})
	}
	decision := policy.Triage(resource, p, changes, func(topology.Change) bool { return false })
	for i, change := range slices.Concat(decision.Unmanaged, decision.Apply) {
		binding, isBinding := change.Op.(topology.Bind)
		r.Objects = append(r.Objects, plannedObject{
			Kind: change.Object.Kind, Name: change.Object.Name, Created: i >= len(decision.Unmanaged), Settings: settingsOf(change.Op),
			internal: isBinding && binding.From != p.SourceExchange,
		})
	}
	order := []topology.Kind{topology.Topic, topology.Queue, topology.Exchange, topology.BrokerPolicy, topology.Binding}
	slices.SortStableFunc(r.Objects, func(a, b plannedObject) int { return slices.Index(order, a.Kind) - slices.Index(order, b.Kind) })
	if decision.Blocked != nil && decision.Blocked.Reason != topology.ReasonSourceMissing {
		r.Notes = append(r.Notes, "Not programmed: "+decision.Blocked.Message+".")
	}
}

func settingsOf(op any) map[string]any {
	switch op := op.(type) {
	case topology.CreateTopic:
		settings := map[string]any{"replicas": op.Replicas}
		if op.Partitions > 0 {
			settings["partitions"] = op.Partitions
		}
		for key, value := range op.Config {
			settings[key] = value
		}
		return settings
	case topology.DeclareQueue:
		return op.Arguments
	case topology.DeclareExchange:
		return map[string]any{"type": op.Type}
	case topology.PutPolicy:
		return op.Definition
	}
	return nil
}
