package controllers

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/observe"
	"github.com/waybill-operator/waybill/internal/topology"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

// health is the result of the last attempt to connect.
type health struct {
	cluster topology.Cluster
	down    *topology.Problem
}

// knownBroker is a client, and the cluster that it has been seen to lead to.
type knownBroker struct {
	broker
	// clusterID is nil until the broker has answered.
	clusterID atomic.Pointer[string]
}

func (b *knownBroker) identify(ctx context.Context) (topology.Cluster, error) {
	cluster, err := b.Cluster(ctx)
	if err == nil {
		b.clusterID.Store(&cluster.ID)
	}
	return cluster, err
}

// serves reports whether the tasks' names were held against those of this very cluster. A pass can
// begin before the broker's first answer, and outlast an edit that leads the connection elsewhere.
func (b *knownBroker) serves(tasks []*task) bool {
	id := b.clusterID.Load()
	return id != nil && !slices.ContainsFunc(tasks, func(t *task) bool { return t.policy != nil && t.scope.ClusterID != *id })
}

// connect follows any change of the connection or its Secrets, and asks the broker how it is.
func (l *lane) connect(ctx context.Context) error {
	var now health
	resource, err := observe.BrokerConnection(ctx, l.client, l.connection)
	if err == nil {
		now.cluster, err = l.identify(ctx, resource)
	} else if topology.HasReason(err, v1alpha1.ReasonConnectionNotFound) {
		l.broker.Close()
		l.registry.setCluster(l.connection, revision{}, topology.Cluster{})
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if now.down = asProblem(err, v1alpha1.ReasonBrokerError); err == nil {
		l.registry.setCluster(l.connection, revisionOf(resource), now.cluster)
	}
	if l.health.Swap(&now) == nil {
		close(l.tried)
	}
	if resource == nil {
		return err
	}
	writeErr := l.writeConnectionStatus(ctx, resource, now.cluster, now.down)
	l.logFailure(ctx, writeErr, "write the status of a BrokerConnection", l.connection)
	return errors.Join(err, writeErr)
}

func (l *lane) identify(ctx context.Context, resource *v1alpha1.BrokerConnection) (cluster topology.Cluster, err error) {
	ctx, cancel := context.WithTimeout(ctx, l.options.BrokerTimeout)
	defer cancel()
	connection, err := observe.Connection(ctx, l.client, resource)
	if err != nil {
		l.broker.Close()
		return cluster, asProblem(err, v1alpha1.ReasonSecretUnreadable)
	}
	// A new client is asked before it replaces the old, so that a new password holds up no pass.
	var fresh *knownBroker
	openErr := l.broker.Update(connection, func(connection delivery.Connection) (*knownBroker, error) {
		b, openErr := l.options.openBroker(connection)
		if openErr == nil {
			fresh = &knownBroker{broker: b}
			cluster, err = fresh.identify(ctx)
		}
		return fresh, openErr
	})
	if openErr != nil {
		// Opening does no I/O, so what can fail is the contents of a Secret.
		return cluster, asProblem(openErr, v1alpha1.ReasonSecretInvalid)
	}
	if fresh == nil {
		l.broker.Use(func(b *knownBroker) { cluster, err = b.identify(ctx) })
	}
	return cluster, err
}

// withBroker calls f, unless the connection is known to be down, or not known to lead to the tasks' cluster.
func (l *lane) withBroker(tasks []*task, f func(broker)) *topology.Problem {
	h := l.health.Load()
	if h != nil && h.down != nil {
		return &topology.Problem{Reason: h.down.Reason, Message: "BrokerConnection " + l.connection.String() + " is not ready: " + h.down.Message}
	}
	served := false
	l.broker.Use(func(b *knownBroker) {
		if served = b.serves(tasks); served {
			f(b.broker)
		}
	})
	if !served {
		return connecting()
	}
	return nil
}

func connecting() *topology.Problem {
	return &topology.Problem{Reason: v1alpha1.ReasonProgressing, Message: "connecting to the broker"}
}
