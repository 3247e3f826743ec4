package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	rabbithole "github.com/michaelklishin/rabbit-hole/v3"
	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/errgroup"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/hack/sandbox"
	"github.com/waybill-operator/waybill/internal/policy"
	"github.com/waybill-operator/waybill/internal/rabbitmq"
	"github.com/waybill-operator/waybill/internal/topology"
	"github.com/waybill-operator/waybill/pkg/delivery"
	"github.com/waybill-operator/waybill/test/bench/apiserver"
)

const (
	vhost            = "bench-operator"
	deletionPatience = 20 * time.Minute
)

type rabbitMQ struct {
	sandbox.RabbitMQEndpoints
	admin *rabbithole.Client
}

func newRabbitMQ(endpoints sandbox.RabbitMQEndpoints) (*rabbitMQ, error) {
	admin, err := rabbithole.NewClient(endpoints.ManagementURL, endpoints.Username, endpoints.Password)
	return &rabbitMQ{endpoints, admin}, err
}

func (r *rabbitMQ) reset(ctx context.Context) error {
	for _, step := range []func() (*http.Response, error){
		func() (*http.Response, error) { return r.deleteVHost(ctx) },
		func() (*http.Response, error) { return r.admin.PutVhost(vhost, rabbithole.VhostSettings{}) },
		func() (*http.Response, error) {
			return r.admin.UpdatePermissionsIn(vhost, r.Username, rabbithole.Permissions{Configure: ".*", Write: ".*", Read: ".*"})
		},
	} {
		response, err := step()
		if err == nil {
			err = response.Body.Close()
		}
		if err != nil {
			return fmt.Errorf("reset virtual host %s: %w", vhost, err)
		}
	}
	return nil
}

// deleteVHost goes on where the broker left off: it drops a request that takes more than a minute,
// as that for thousands of queues does.
func (r *rabbitMQ) deleteVHost(ctx context.Context) (*http.Response, error) {
	for deadline := time.Now().Add(deletionPatience); ; {
		response, err := r.admin.DeleteVhost(vhost)
		if !errors.Is(err, io.EOF) || ctx.Err() != nil || time.Now().After(deadline) {
			return response, err
		}
	}
}

func (r *rabbitMQ) connection() v1alpha1.BrokerConnectionSpec {
	return v1alpha1.BrokerConnectionSpec{RabbitMQ: &v1alpha1.RabbitMQConnection{
		URL: "amqp://" + r.Addrs[0], ManagementURL: r.ManagementURL, VHost: vhost, SecretRef: v1alpha1.SecretRef{Name: secretName},
	}}
}

func (r *rabbitMQ) policy(name string) v1alpha1.DeliveryPolicySpec {
	return v1alpha1.DeliveryPolicySpec{
		ConnectionRef: v1alpha1.ConnectionRef{Name: connectionName},
		RabbitMQ:      &v1alpha1.RabbitMQSubscription{Queue: name, Exchange: "events", RoutingKeys: []string{name}},
		Retry:         &v1alpha1.Retry{MaxAttempts: 4},
		Durability:    &v1alpha1.Durability{Replicas: 1},
	}
}

// plans asks the manager's own planner what the policies need, so that the floor makes the same objects.
func (r *rabbitMQ) plans(ctx context.Context, names []string) (<-chan topology.Plan, error) {
	access := policy.Access{Namespace: apiserver.Namespace, Connection: &v1alpha1.BrokerConnection{ObjectMeta: apiserver.Named(connectionName), Spec: r.connection()}}
	policies := make([]*topology.Policy, len(names))
	for i, name := range names {
		var err error
		if policies[i], err = policy.Resolve(&v1alpha1.DeliveryPolicy{ObjectMeta: apiserver.Named(name), Spec: r.policy(name)}, access); err != nil {
			return nil, err
		}
	}
	admin, err := rabbitmq.NewAdmin(&delivery.RabbitMQConnection{URL: r.URL(vhost), ManagementURL: r.ManagementURL})
	if err != nil {
		return nil, err
	}
	defer admin.Close()
	// The floor makes the shared exchange once, before its clock starts.
	exchange := &topology.Job{Changes: []topology.Change{{Op: topology.DeclareExchange{Name: "events", Type: "topic"}}}}
	if admin.Apply(ctx, []*topology.Job{exchange}); exchange.Err != nil {
		return nil, exchange.Err
	}
	live, err := admin.Read(ctx, policies)
	if err != nil {
		return nil, err
	}
	plans := make(chan topology.Plan, len(policies))
	defer close(plans)
	for _, p := range policies {
		plans <- live.Plan(p, time.Now())
	}
	return plans, nil
}

// makeDirectly declares over AMQP, on one channel for each unit of concurrency, and reads nothing back.
func (r *rabbitMQ) makeDirectly(ctx context.Context, names []string, concurrency int) (time.Duration, error) {
	plans, err := r.plans(ctx, names)
	if err != nil {
		return 0, err
	}
	conn, err := amqp.Dial(r.URL(vhost))
	if err != nil {
		return 0, err
	}
	defer func() { _ = conn.Close() }()

	start := time.Now()
	var workers errgroup.Group
	for range concurrency {
		workers.Go(func() error {
			channel, err := conn.Channel()
			if err != nil {
				return err
			}
			for plan := range plans {
				for _, change := range plan.Changes {
					if err := declare(channel, change.Op); err != nil {
						return fmt.Errorf("%s: %w", change.Description, err)
					}
				}
			}
			return nil
		})
	}
	err = workers.Wait()
	return time.Since(start), err
}

func declare(channel *amqp.Channel, op any) error {
	switch op := op.(type) {
	case topology.DeclareQueue:
		_, err := channel.QueueDeclare(op.Name, true, false, false, false, amqp.Table(op.Arguments))
		return err
	case topology.DeclareExchange:
		return channel.ExchangeDeclare(op.Name, op.Type, true, false, op.Internal, false, amqp.Table(op.Arguments))
	case topology.Bind:
		arguments := amqp.Table(topology.RabbitBinding(op).Arguments())
		if op.To.Kind == topology.Exchange {
			return channel.ExchangeBind(op.To.Name, op.Key, op.From, false, arguments)
		}
		return channel.QueueBind(op.To.Name, op.Key, op.From, false, arguments)
	}
	return fmt.Errorf("the floor cannot make a %T", op)
}
