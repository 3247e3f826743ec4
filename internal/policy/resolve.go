package policy

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/topology"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

// Resolve applies every default to a policy, derives its names, and holds it to what its namespace
// may do with the connection. Its error is a *topology.Problem.
func Resolve(resource *v1alpha1.DeliveryPolicy, access Access) (*topology.Policy, error) {
	spec, connection := &resource.Spec, access.Connection.Spec
	if (spec.Kafka != nil) != (connection.Kafka != nil) {
		return nil, problem(v1alpha1.ReasonWrongBroker,
			"%s leads to %s, and this policy is for the other broker: create the policy again with the right connectionRef", access, BrokerName(connection))
	}
	var times durations
	management := topology.Management(cmp.Or(spec.Management, v1alpha1.ManagementFull))
	durability := valueOf(spec.Durability)
	p := &topology.Policy{
		Settings:            settings(spec, &times),
		Owner:               resource.Namespace + "/" + resource.Name,
		Connection:          access.Connection.Namespace + "/" + access.Connection.Name,
		Management:          management,
		OwnsSource:          management == topology.Full,
		Dispatched:          spec.Dispatch != nil,
		Durability:          topology.Durability{Replicas: int(durability.Replicas), MinInSyncReplicas: int(durability.MinInSyncReplicas)},
		DeadLetterRetention: times.or(string(valueOf(spec.DeadLetter).Retention), topology.Forever),
	}
	p.Settings.Policy = p.Owner
	if err := applyFloors(p, access); err != nil {
		return nil, err
	}
	if k := spec.Kafka; k != nil {
		p.Kafka = &delivery.KafkaSettings{BootstrapServers: connection.Kafka.BootstrapServers, Topic: k.Topic, Group: k.ConsumerGroup}
		if k.ConsumerGroup != "" {
			p.Kafka.StartFrom = cmp.Or(delivery.StartFrom(k.StartFrom), delivery.Earliest)
		}
		p.SourceTopic = topology.TopicSettings{Durability: p.Durability, Partitions: int(k.Partitions), Retention: times.or(string(k.Retention), 0)}
	}
	if r := spec.RabbitMQ; r != nil {
		p.RabbitMQ = &delivery.RabbitMQSettings{URL: connection.RabbitMQ.URL, VHost: VHost(connection), Exchange: r.Exchange, Queue: r.Queue}
		p.SourceExchange, p.RoutingKeys = r.Exchange, r.RoutingKeys
		p.DeclaredByApplication = r.DeclaredBy == v1alpha1.DeclaredByApplication
	}
	if err := errors.Join(times.err, p.Validate()); err != nil {
		return nil, problem(v1alpha1.ReasonInvalidSpec, "%v", err)
	}
	p.Settings = topology.WithDerivedNames(p.Settings)
	if err := applyGrant(p, access); err != nil {
		return nil, err
	}
	if p.Dispatched {
		if err := access.MayMoveMessages(spec.CredentialsSecretRef); err != nil {
			return nil, err
		}
	}
	return p, nil
}

func settings(spec *v1alpha1.DeliveryPolicySpec, times *durations) delivery.Settings {
	s := delivery.DefaultSettings()
	s.Guarantee = cmp.Or(delivery.Guarantee(spec.Guarantee), s.Guarantee)
	s.Ordering = cmp.Or(delivery.Ordering(spec.Ordering), s.Ordering)

	boundary := valueOf(spec.Boundary)
	deduplication := valueOf(boundary.Deduplication)
	s.Boundary = delivery.BoundaryType(boundary.Type)
	s.Deduplication = delivery.Deduplication{
		Strategy:  cmp.Or(delivery.Strategy(deduplication.Strategy), s.Deduplication.Strategy),
		Retention: times.or(string(deduplication.Retention), s.Deduplication.Retention),
		KeyHeader: deduplication.KeyHeader,
	}

	processing := valueOf(spec.Processing)
	s.Timeout = times.or(string(processing.Timeout), s.Timeout)
	s.Concurrency = cmp.Or(int(processing.Concurrency), s.Concurrency)

	retry := valueOf(spec.Retry)
	s.Retry.MaxAttempts = cmp.Or(int(retry.MaxAttempts), s.Retry.MaxAttempts)
	if s.Guarantee == delivery.AtMostOnce {
		s.Retry.MaxAttempts = 1
	}
	// A default gives way to a declared value on the other side, so that initial never passes max.
	declared, backoff := valueOf(retry.Backoff), &s.Retry.Backoff
	initial := times.or(string(declared.Initial), 0)
	backoff.Max = times.or(string(declared.Max), max(backoff.Max, initial))
	backoff.Initial = cmp.Or(initial, min(backoff.Initial, backoff.Max))
	backoff.Multiplier = cmp.Or(int(declared.Multiplier), backoff.Multiplier)
	return s
}

// applyFloors refuses what a tenant declares below the floors, and raises a default that is below them.
func applyFloors(p *topology.Policy, access Access) error {
	if !access.Tenant() {
		return nil
	}
	sharing, d := access.Connection.Spec.Sharing, &p.Durability
	inSync := int(sharing.MinInSyncReplicas)
	replicas := max(int(sharing.MinReplicas), inSync)
	belowFloor := func(field string, declared, floor int) error {
		return problem(v1alpha1.ReasonBelowFloor, "durability.%s is %d, and %s asks at least %d of its tenants: raise it", field, declared, access, floor)
	}
	if d.ForNew().Replicas < replicas {
		if d.Replicas != 0 {
			return belowFloor("replicas", d.Replicas, replicas)
		}
		d.Replicas = replicas
	}
	if d.ForNew().MinInSyncReplicas < inSync {
		if d.MinInSyncReplicas != 0 {
			return belowFloor("minInSyncReplicas", d.MinInSyncReplicas, inSync)
		}
		d.MinInSyncReplicas = inSync
	}
	return nil
}

// applyGrant checks the declared names. The derived ones follow the queue or group that they start with.
func applyGrant(p *topology.Policy, access Access) error {
	var source, consumer topology.Object
	if p.Kafka != nil {
		source, consumer = topology.Object{Kind: topology.Topic, Name: p.Kafka.Topic}, topology.Object{Kind: topology.Group, Name: p.Kafka.Group}
	} else {
		source, consumer = topology.Object{Kind: topology.Exchange, Name: p.RabbitMQ.Exchange}, topology.Object{Kind: topology.Queue, Name: p.RabbitMQ.Queue}
	}
	if consumer.Name != "" {
		if err := access.MayOwn(consumer); err != nil {
			return err
		}
	}
	if source.Name == "" {
		return nil
	}
	notOwned := access.MayOwn(source)
	if notOwned == nil {
		return nil
	}
	if consumer.Name == "" && p.Management == topology.Full {
		// The policy exists only to manage the topic.
		return notOwned
	}
	p.SubscribesOnly = true
	if p.Kafka != nil {
		p.OwnsSource = false
	}
	return access.MaySubscribe(source)
}

// durations parses the durations of a spec, and collects what is wrong with them.
type durations struct{ err error }

func (d *durations) or(text string, omitted time.Duration) time.Duration {
	if text == "" {
		return omitted
	}
	parsed, err := delivery.ParseDuration(text)
	if err != nil {
		d.err = errors.Join(d.err, fmt.Errorf("spec: %w", err))
		return omitted
	}
	return parsed
}

func valueOf[T any](optional *T) (value T) {
	if optional != nil {
		value = *optional
	}
	return value
}
