package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/hack/sandbox"
	"github.com/waybill-operator/waybill/test/bench/apiserver"
)

const (
	connectionName = "broker"
	secretName     = "rabbitmq"
	patience       = 5 * time.Minute
)

type cluster struct{ *apiserver.Server }

func startCluster(ctx context.Context, rabbit sandbox.RabbitMQEndpoints) (*cluster, error) {
	server, err := apiserver.Start()
	if err != nil {
		return nil, err
	}
	login := &corev1.Secret{ObjectMeta: apiserver.Named(secretName), StringData: map[string]string{"username": rabbit.Username, "password": rabbit.Password}}
	if err := server.Client.Create(ctx, login); err != nil {
		return nil, errors.Join(err, server.Stop())
	}
	return &cluster{server}, nil
}

// connectManager starts the manager, and waits until it has connected.
func (c *cluster) connectManager(ctx context.Context, spec v1alpha1.BrokerConnectionSpec) (*sandbox.Process, error) {
	connection := &v1alpha1.BrokerConnection{ObjectMeta: apiserver.Named(connectionName), Spec: spec}
	if err := c.Client.Create(ctx, connection); err != nil {
		return nil, err
	}
	return c.StartManager(ctx, connection, &connection.Status.Conditions)
}

func (c *cluster) clear(ctx context.Context) error {
	var errs []error
	for _, kind := range []client.Object{&v1alpha1.DeliveryPolicy{}, &v1alpha1.BrokerConnection{}, &corev1.ConfigMap{}} {
		errs = append(errs, c.Client.DeleteAllOf(ctx, kind, client.InNamespace(apiserver.Namespace)))
	}
	return errors.Join(errs...)
}

func isReady(p *v1alpha1.DeliveryPolicy) bool {
	return meta.IsStatusConditionTrue(p.Status.Conditions, v1alpha1.ConditionReady)
}

// watchFromNow leaves out the policies that exist. It resumes when the API server drops it for falling behind.
func (c *cluster) watchFromNow(ctx context.Context) (watch.Interface, error) {
	var list v1alpha1.DeliveryPolicyList
	if err := c.Client.List(ctx, &list, client.InNamespace(apiserver.Namespace), client.Limit(1)); err != nil {
		return nil, err
	}
	return watchtools.NewRetryWatcherWithContext(ctx, list.ResourceVersion, &cache.ListWatch{
		WatchFuncWithContext: func(ctx context.Context, from metav1.ListOptions) (watch.Interface, error) {
			return c.Client.Watch(ctx, &list, client.InNamespace(apiserver.Namespace), &client.ListOptions{Raw: &from})
		},
	})
}

// create is the time from the first create until a watch has shown each policy as done.
func (c *cluster) create(ctx context.Context, t target, names []string, concurrency int, done func(*v1alpha1.DeliveryPolicy) bool) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	work, ctx := errgroup.WithContext(ctx)
	events, err := c.watchFromNow(ctx)
	if err != nil {
		return 0, err
	}
	defer events.Stop()
	pending := map[string]string{}
	for _, name := range names {
		pending[name] = "not seen"
	}

	start := time.Now()
	work.SetLimit(concurrency + 1)
	work.Go(func() error {
		for event := range events.ResultChan() {
			p, ok := event.Object.(*v1alpha1.DeliveryPolicy)
			if !ok {
				return fmt.Errorf("the watch failed: %v", event.Object)
			}
			if done(p) {
				delete(pending, p.Name)
			} else {
				pending[p.Name] = p.Status.Summary
			}
			if len(pending) == 0 {
				return nil
			}
		}
		return fmt.Errorf("the watch ended with %d policies to go: %.500s", len(pending), fmt.Sprint(pending))
	})
	for _, name := range names {
		work.Go(func() error {
			return c.Client.Create(ctx, &v1alpha1.DeliveryPolicy{ObjectMeta: apiserver.Named(name), Spec: t.policy(name)})
		})
	}
	err = work.Wait()
	return time.Since(start), err
}

func (c *cluster) countWrites(ctx context.Context, window time.Duration) (writes int, err error) {
	events, err := c.watchFromNow(ctx)
	if err != nil {
		return 0, err
	}
	defer events.Stop()
	for end := time.After(window); ; writes++ {
		select {
		case <-end:
			return writes, nil
		case _, open := <-events.ResultChan():
			if !open {
				return 0, errors.New("the watch ended early")
			}
		}
	}
}
