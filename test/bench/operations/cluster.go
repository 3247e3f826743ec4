package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/hack/sandbox"
	"github.com/waybill-operator/waybill/test/bench/apiserver"
)

const policyName = "orders"

type cluster struct{ *apiserver.Server }

// declare puts a broker's connection and policy in the place of any earlier ones.
func (c *cluster) declare(ctx context.Context, broker target) error {
	for _, kind := range []client.Object{&v1alpha1.DeliveryPolicy{}, &v1alpha1.BrokerConnection{}} {
		if err := c.Client.DeleteAllOf(ctx, kind, client.InNamespace(apiserver.Namespace)); err != nil {
			return err
		}
	}
	// No garbage collector runs here.
	if _, err := c.TryKubectl("", "delete", "configmap", policyName+"-delivery", "--ignore-not-found"); err != nil {
		return err
	}
	for _, resource := range broker.resources() {
		if err := c.Client.Create(ctx, resource); err != nil {
			return err
		}
	}
	return nil
}

// withManager runs bin/manager, with its default settings, for one piece of work on a Ready policy.
func (c *cluster) withManager(ctx context.Context, work func(*sandbox.Process, *v1alpha1.DeliveryPolicy) error) (err error) {
	policy := v1alpha1.DeliveryPolicy{ObjectMeta: apiserver.Named(policyName)}
	manager, err := c.StartManager(ctx, &policy, &policy.Status.Conditions)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, manager.Kill()) }()
	// An earlier manager's Ready does not show that this one has started. A finished preview does.
	if _, err := c.runReplay(ctx, "Preview", 0); err != nil {
		return err
	}
	return work(manager, &policy)
}

// runReplay is the time from the create of a DeadLetterReplay until a watch shows it Complete.
func (c *cluster) runReplay(ctx context.Context, action string, letters int) (time.Duration, error) {
	replay := &v1alpha1.DeadLetterReplay{ObjectMeta: metav1.ObjectMeta{Namespace: apiserver.Namespace, GenerateName: "bench-"}, Spec: v1alpha1.DeadLetterReplaySpec{
		TargetRef: v1alpha1.ReplayTarget{Kind: v1alpha1.KindDeliveryPolicy, Name: policyName}, Action: action, Reason: "benchmark",
		Filter: v1alpha1.ReplayFilter{Before: metav1.NewTime(time.Now().Add(time.Hour))},
	}}
	start := time.Now()
	if err := c.Client.Create(ctx, replay); err != nil {
		return 0, err
	}
	events, err := c.Client.Watch(ctx, &v1alpha1.DeadLetterReplayList{}, client.InNamespace(apiserver.Namespace), client.MatchingFields{"metadata.name": replay.Name})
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
