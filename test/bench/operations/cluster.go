package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/hack/sandbox"
	"github.com/waybill-operator/waybill/test/testenv/kube"
)

const (
	namespace  = "default"
	policyName = "orders"
)

// cluster is an API server of the benchmark's own.
type cluster struct {
	env    *kube.Env
	client client.WithWatch
	root   string
}

func named(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Namespace: namespace, Name: name} }

func startCluster() (c *cluster, err error) {
	log.SetLogger(logr.Discard())
	c = &cluster{}
	if c.root, err = sandbox.RepoRoot(); err != nil {
		return nil, err
	}
	if err := v1alpha1.AddToScheme(scheme.Scheme); err != nil {
		return nil, err
	}
	if c.env, err = kube.Start(); err != nil {
		return nil, err
	}
	if c.client, err = client.NewWithWatch(c.env.Config, client.Options{}); err != nil {
		return nil, errors.Join(err, c.close())
	}
	return c, nil
}

func (c *cluster) close() error { return c.env.Stop() }

// declare puts a broker's connection and policy in the place of any earlier ones.
func (c *cluster) declare(ctx context.Context, broker target) error {
	for _, kind := range []client.Object{&v1alpha1.DeliveryPolicy{}, &v1alpha1.BrokerConnection{}} {
		if err := c.client.DeleteAllOf(ctx, kind, client.InNamespace(namespace)); err != nil {
			return err
		}
	}
	// No garbage collector runs here.
	if _, err := c.env.TryKubectl("", "delete", "configmap", policyName+"-delivery", "--ignore-not-found"); err != nil {
		return err
	}
	for _, resource := range broker.resources() {
		if err := c.client.Create(ctx, resource); err != nil {
			return err
		}
	}
	return nil
}

// withManager runs bin/manager, with its default settings, for one piece of work on a Ready policy.
func (c *cluster) withManager(ctx context.Context, work func(*sandbox.Process, *v1alpha1.DeliveryPolicy) error) (err error) {
	manager := c.env.Manager(filepath.Join(c.root, "bin", "manager"))
	if err := manager.Start(ctx); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, manager.Kill()) }()
	var policy v1alpha1.DeliveryPolicy
	err = sandbox.Await(ctx, func(ctx context.Context) error {
		if err := c.client.Get(ctx, client.ObjectKey{Namespace: namespace, Name: policyName}, &policy); err != nil {
			return err
		}
		if !meta.IsStatusConditionTrue(policy.Status.Conditions, v1alpha1.ConditionReady) {
			return fmt.Errorf("the policy is not Ready: %s\n%s", policy.Status.Summary, manager.LogTail())
		}
		return nil
	})
	if err != nil {
		return err
	}
	// An earlier manager's Ready does not show that this one has started. A finished preview does.
	if _, err := c.runReplay(ctx, "Preview", 0); err != nil {
		return err
	}
	return work(manager, &policy)
}

// runReplay is the time from the create of a DeadLetterReplay until a watch shows it Complete.
func (c *cluster) runReplay(ctx context.Context, action string, letters int) (time.Duration, error) {
	replay := &v1alpha1.DeadLetterReplay{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, GenerateName: "bench-"}, Spec: v1alpha1.DeadLetterReplaySpec{
		TargetRef: v1alpha1.ReplayTarget{Kind: v1alpha1.KindDeliveryPolicy, Name: policyName}, Action: action, Reason: "benchmark",
		Filter: v1alpha1.ReplayFilter{Before: metav1.NewTime(time.Now().Add(time.Hour))},
	}}
	start := time.Now()
	if err := c.client.Create(ctx, replay); err != nil {
		return 0, err
	}
	events, err := c.client.Watch(ctx, &v1alpha1.DeadLetterReplayList{}, client.InNamespace(namespace), client.MatchingFields{"metadata.name": replay.Name})
	if err != nil {
		return 0, err
	}
	defer events.Stop()
	for event := range events.ResultChan() {
		if seen, ok := event.Object.(*v1alpha1.DeadLetterReplay); ok {
			if replay = seen; seen.Status.Phase.Final() {
				break
			}
		}
	}
	if s := replay.Status; s.Phase != v1alpha1.ReplayComplete || s.Handled != int64(letters) {
		return 0, fmt.Errorf("the %s of %d letters ended %s: %s", action, letters, s.Phase, s.Summary)
	}
	return time.Since(start), nil
}
