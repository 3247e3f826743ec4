package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	rabbithole "github.com/michaelklishin/rabbit-hole/v3"
	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/hack/sandbox"
	"github.com/waybill-operator/waybill/internal/topology"
	"github.com/waybill-operator/waybill/test/bench/apiserver"
)

const queue = "orders"

type rabbitTarget struct {
	endpoints sandbox.RabbitMQEndpoints
	vhost     string
	admin     *rabbithole.Client
}

func newRabbitMQ(endpoints sandbox.RabbitMQEndpoints, vhost string) (*rabbitTarget, error) {
	admin, err := rabbithole.NewClient(endpoints.ManagementURL, endpoints.Username, endpoints.Password)
	if err != nil {
		return nil, err
	}
	response, err := admin.PutVhost(vhost, rabbithole.VhostSettings{})
	if err != nil {
		return nil, err
	}
	return &rabbitTarget{endpoints, vhost, admin}, response.Body.Close()
}

func (r *rabbitTarget) close() error {
	response, err := r.admin.DeleteVhost(r.vhost)
	if err != nil {
		return err
	}
	return response.Body.Close()
}

func (r *rabbitTarget) resources() []client.Object {
	return []client.Object{
		&corev1.Secret{ObjectMeta: apiserver.Named("rabbitmq"), StringData: map[string]string{"username": r.endpoints.Username, "password": r.endpoints.Password}},
		&v1alpha1.BrokerConnection{ObjectMeta: apiserver.Named("rabbitmq"), Spec: v1alpha1.BrokerConnectionSpec{RabbitMQ: &v1alpha1.RabbitMQConnection{
			URL: "amqp://" + r.endpoints.Addrs[0], ManagementURL: r.endpoints.ManagementURL, VHost: r.vhost, SecretRef: v1alpha1.SecretRef{Name: "rabbitmq"},
		}}},
		&v1alpha1.DeliveryPolicy{ObjectMeta: apiserver.Named(policyName), Spec: v1alpha1.DeliveryPolicySpec{
			ConnectionRef: v1alpha1.ConnectionRef{Name: "rabbitmq"}, Durability: &v1alpha1.Durability{Replicas: 1},
			RabbitMQ: &v1alpha1.RabbitMQSubscription{Queue: queue}, Retry: &v1alpha1.Retry{MaxAttempts: 1},
		}},
	}
}

// withChannel gives work a connection of its own.
func (r *rabbitTarget) withChannel(work func(*amqp.Channel) error) error {
	connection, err := amqp.Dial(r.endpoints.URL(r.vhost))
	if err != nil {
		return err
	}
	channel, err := connection.Channel()
	if err == nil {
		err = work(channel)
	}
	return errors.Join(err, connection.Close())
}

// publish sends count messages with at most window unconfirmed, and reports each confirm in order.
func (r *rabbitTarget) publish(ctx context.Context, exchange, key string, count, window int, next func(context.Context, int) (amqp.Publishing, error), confirmed func(n int) error) error {
	return r.withChannel(func(channel *amqp.Channel) error {
		if err := channel.Confirm(false); err != nil {
			return err
		}
		waiting := make(chan *amqp.DeferredConfirmation, window)
		work, ctx := errgroup.WithContext(ctx)
		work.Go(func() error {
			defer close(waiting)
			for i := range count {
				message, err := next(ctx, i)
				if err != nil {
					return err
				}
				confirmation, err := channel.PublishWithDeferredConfirm(exchange, key, true, false, message)
				if err != nil {
					return err
				}
				select {
				case waiting <- confirmation:
				case <-ctx.Done():
					return ctx.Err()
				}
			}
			return nil
		})
		work.Go(func() error {
			n := 0
			for confirmation := range waiting {
				if acked, err := confirmation.WaitContext(ctx); !acked {
					return errors.Join(errors.New("a message was not confirmed"), err)
				}
				n++
				if err := confirmed(n); err != nil {
					return err
				}
			}
			return nil
		})
		return work.Wait()
	})
}

func (r *rabbitTarget) fill(ctx context.Context, letters int) error {
	headers := amqp.Table{}
	for _, header := range letterHeaders() {
		headers[header.Key] = string(header.Value)
	}
	return r.publish(ctx, "", topology.DeadLetterQueue(queue), letters, 2048, func(_ context.Context, i int) (amqp.Publishing, error) {
		return amqp.Publishing{MessageId: strconv.Itoa(i), DeliveryMode: amqp.Persistent, Headers: headers, Body: payload()}, nil
	}, func(int) error { return nil })
}

// tunings are prefetch counts, which also bound the unconfirmed messages.
func (r *rabbitTarget) tunings() []int { return []int{512, 2000, 8000} }

func (r *rabbitTarget) copyBare(ctx context.Context, letters, prefetch int) error {
	return r.withChannel(func(channel *amqp.Channel) error {
		if err := channel.Qos(prefetch, 0, false); err != nil {
			return err
		}
		deliveries, err := channel.Consume(topology.DeadLetterQueue(queue), "", false, false, false, false, nil)
		if err != nil {
			return err
		}
		return r.publish(ctx, topology.ReplayExchange(queue), "", letters, prefetch, func(ctx context.Context, _ int) (amqp.Publishing, error) {
			select {
			case d := <-deliveries:
				return amqp.Publishing{MessageId: d.MessageId, DeliveryMode: amqp.Persistent, Headers: d.Headers, Body: d.Body}, nil
			case <-ctx.Done():
				return amqp.Publishing{}, ctx.Err()
			}
		}, func(n int) error {
			// Delivery tags count from 1, and one ack serves for many.
			if n%(prefetch/8) == 0 || n == letters {
				return channel.Ack(uint64(n), true)
			}
			return nil
		})
	})
}

func (r *rabbitTarget) check(_ context.Context, letters int) error {
	return r.withChannel(func(channel *amqp.Channel) error {
		arrived, purgeErr := channel.QueuePurge(queue, false)
		left, err := channel.QueueDeclarePassive(topology.DeadLetterQueue(queue), true, false, false, false, nil)
		if err = errors.Join(purgeErr, err); err == nil && (arrived != letters || left.Messages != 0) {
			return fmt.Errorf("of %d letters on RabbitMQ, %d arrived and %d are left", letters, arrived, left.Messages)
		}
		return err
	})
}
