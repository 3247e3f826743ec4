package controllers

import (
	"context"
	"sync"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"

	"github.com/waybill-operator/waybill/api/v1alpha1"
)

// replayRuns owns the goroutines of running replays, and lets only one at a time at a target.
type replayRuns struct {
	// ended tells the controller of each run that has returned.
	ended chan event.GenericEvent
	// stopping is closed when the manager stops.
	stopping chan struct{}

	mu      sync.Mutex
	runs    map[types.NamespacedName]*replayRun
	running sync.WaitGroup
}

type replayRun struct {
	uid        types.UID
	generation int64
	target     v1alpha1.ReplayTarget
	stop       context.CancelFunc
}

func newReplayRuns() *replayRuns {
	return &replayRuns{ended: make(chan event.GenericEvent), stopping: make(chan struct{}), runs: map[types.NamespacedName]*replayRun{}}
}

// Start waits for the manager to stop, and then for each run to finish its batch and record it.
func (r *replayRuns) Start(ctx context.Context) error {
	<-ctx.Done()
	r.mu.Lock()
	close(r.stopping)
	for _, run := range r.runs {
		run.stop()
	}
	r.mu.Unlock()
	r.running.Wait()
	return nil
}

func (r *replayRuns) of(replay types.NamespacedName) *replayRun {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.runs[replay]
}

// start reports false if the target is busy or the manager is stopping.
func (r *replayRuns) start(resource *v1alpha1.DeadLetterReplay, work func(context.Context)) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	select {
	case <-r.stopping:
		return false
	default:
	}
	for key, run := range r.runs {
		if key.Namespace == resource.Namespace && run.target == resource.Spec.TargetRef {
			return false
		}
	}
	key, ended := client.ObjectKeyFromObject(resource), event.GenericEvent{Object: resource.DeepCopy()}
	ctx, stop := context.WithCancel(context.Background())
	r.runs[key] = &replayRun{uid: resource.UID, generation: resource.Generation, target: resource.Spec.TargetRef, stop: stop}
	r.running.Go(func() {
		defer stop()
		work(ctx)
		r.mu.Lock()
		delete(r.runs, key)
		r.mu.Unlock()
		select {
		case r.ended <- ended:
		case <-r.stopping:
		}
	})
	return true
}
