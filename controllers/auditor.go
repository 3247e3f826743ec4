package controllers

import (
	"context"
	"fmt"
	"sync"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/events"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/policy"
)

// auditor owns the lanes, and what they share.
type auditor struct {
	client client.Client
	// live reads past the cache.
	live     client.Reader
	indexer  client.FieldIndexer
	statuses statusWriter
	recorder events.EventRecorder
	log      logr.Logger
	options  Options
	registry *registry

	mu    sync.Mutex
	lanes map[types.NamespacedName]*lane
	// launch is set while the auditor runs, which is only while this manager leads.
	launch func(*lane)
}

func newAuditor(mgr ctrl.Manager, options Options) (*auditor, error) {
	statuses, err := newStatusWriter(mgr)
	if err != nil {
		return nil, fmt.Errorf("make a client for statuses: %w", err)
	}
	return &auditor{
		client:   mgr.GetClient(),
		live:     mgr.GetAPIReader(),
		indexer:  mgr.GetFieldIndexer(),
		statuses: statuses,
		recorder: mgr.GetEventRecorder(managerName),
		log:      mgr.GetLogger().WithName("audit"),
		options:  options,
		registry: newRegistry(mgr.GetClient()),
		lanes:    map[types.NamespacedName]*lane{},
	}, nil
}

// Start runs the lanes until the context ends, and waits for them.
func (a *auditor) Start(ctx context.Context) error {
	// Policies that were Ready send no event, and their connection may be gone, so they need a lane from here.
	first, err := a.view(ctx)
	if err == nil {
		err = a.indexer.IndexField(ctx, &v1alpha1.OutboxRelay{}, indexOutlets, outletsOf)
	}
	if err != nil {
		if ctx.Err() != nil {
			return nil
		}
		return fmt.Errorf("start the audit: %w", err)
	}
	for _, e := range first.all() {
		a.inLane(e.connection, func(*lane) {})
	}

	var running sync.WaitGroup
	a.mu.Lock()
	a.launch = func(l *lane) { running.Go(func() { l.run(ctx) }) }
	for _, l := range a.lanes {
		a.launch(l)
	}
	a.mu.Unlock()

	<-ctx.Done()
	a.mu.Lock()
	a.launch = nil
	a.mu.Unlock()
	running.Wait()
	return nil
}

// inLane calls f with the lane of a connection, which need not exist. f must not block.
func (a *auditor) inLane(connection types.NamespacedName, f func(*lane)) {
	a.mu.Lock()
	defer a.mu.Unlock()
	l := a.lanes[connection]
	if l == nil {
		l = newLane(a, connection)
		a.lanes[connection] = l
		if a.launch != nil {
			defer a.launch(l)
		}
	}
	f(l)
}

// retire removes a lane, unless it has been given work meanwhile.
func (a *auditor) retire(l *lane) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(l.wake) > 0 || !l.queue.idle() {
		return false
	}
	delete(a.lanes, l.connection)
	return true
}

// view is the present standing of every policy. Those whose standing another's edit has changed get a pass.
func (a *auditor) view(ctx context.Context) (*view, error) {
	v, moved, err := a.registry.current(ctx)
	for _, e := range moved {
		a.enqueue(e.resource)
	}
	return v, err
}

// event records an event. The recorder merges events that differ only in their note, so action must
// tell apart those of one pass.
func (a *auditor) event(regarding runtime.Object, kind, reason, action, note string) {
	a.recorder.Eventf(regarding, nil, kind, policy.Clip(reason, 128), policy.Clip(action, 128), "%s", policy.Clip(note, 1024))
}
