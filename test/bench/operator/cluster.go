package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/controllers"
	"github.com/waybill-operator/waybill/hack/sandbox"
	"github.com/waybill-operator/waybill/test/testenv/kube"
)

const (
	namespace      = "default"
	connectionName = "broker"
	secretName     = "rabbitmq"
	patience       = 5 * time.Minute
)

// cluster is an API server of the benchmark's own.
type cluster struct {
	env    *kube.Env
	client client.WithWatch
}

func named(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Namespace: namespace, Name: name} }

func startCluster(ctx context.Context, rabbit sandbox.RabbitMQEndpoints) (c *cluster, err error) {
	log.SetLogger(logr.Discard())
	scheme, err := controllers.NewScheme()
	if err != nil {
		return nil, err
	}
	c = &cluster{}
	if c.env, err = kube.Start(); err != nil {
		return nil, err
	}
	c.client, err = client.NewWithWatch(c.env.Config, client.Options{Scheme: scheme})
	if err == nil {
		err = c.client.Create(ctx, &corev1.Secret{ObjectMeta: named(secretName), StringData: map[string]string{"username": rabbit.Username, "password": rabbit.Password}})
	}
	if err != nil {
		return nil, errors.Join(err, c.close())
	}
	return c, nil
}

func (c *cluster) close() error { return c.env.Stop() }

// startManager runs bin/manager with its default settings, and waits until it has connected.
func (c *cluster) startManager(ctx context.Context, spec v1alpha1.BrokerConnectionSpec) (*sandbox.Process, error) {
	root, err := sandbox.RepoRoot()
	if err != nil {
		return nil, err
	}
	connection := &v1alpha1.BrokerConnection{ObjectMeta: named(connectionName), Spec: spec}
	if err := c.client.Create(ctx, connection); err != nil {
		return nil, err
	}
	manager := c.env.Manager(filepath.Join(root, "bin", "manager"))
	if err := manager.Start(ctx); err != nil {
		return nil, err
	}
	err = sandbox.Await(ctx, func(ctx context.Context) error {
		if err := c.client.Get(ctx, client.ObjectKeyFromObject(connection), connection); err != nil {
			return err
		}
		if !meta.IsStatusConditionTrue(connection.Status.Conditions, v1alpha1.ConditionReady) {
			return fmt.Errorf("the connection is not Ready: %v\n%s", connection.Status.Conditions, manager.LogTail())
		}
		return nil
	})
	if err != nil {
		return nil, errors.Join(err, manager.Kill())
	}
	return manager, nil
}

func (c *cluster) clear(ctx context.Context) error {
	var errs []error
	for _, kind := range []client.Object{&v1alpha1.DeliveryPolicy{}, &v1alpha1.BrokerConnection{}, &corev1.ConfigMap{}} {
		errs = append(errs, c.client.DeleteAllOf(ctx, kind, client.InNamespace(namespace)))
	}
	return errors.Join(errs...)
}

func isReady(p *v1alpha1.DeliveryPolicy) bool {
	return meta.IsStatusConditionTrue(p.Status.Conditions, v1alpha1.ConditionReady)
}

// watchFromNow leaves out the policies that exist. It resumes when the API server drops it for falling behind.
func (c *cluster) watchFromNow(ctx context.Context) (watch.Interface, error) {
	var list v1alpha1.DeliveryPolicyList
	if err := c.client.List(ctx, &list, client.InNamespace(namespace), client.Limit(1)); err != nil {
		return nil, err
	}
	return watchtools.NewRetryWatcherWithContext(ctx, list.ResourceVersion, &cache.ListWatch{
		WatchFuncWithContext: func(ctx context.Context, from metav1.ListOptions) (watch.Interface, error) {
			return c.client.Watch(ctx, &list, client.InNamespace(namespace), &client.ListOptions{Raw: &from})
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
			return c.client.Create(ctx, &v1alpha1.DeliveryPolicy{ObjectMeta: named(name), Spec: t.policy(name)})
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
