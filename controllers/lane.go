package controllers

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/observe"
	"github.com/waybill-operator/waybill/internal/topology"
)

const (
	// passesPerLane lets one batch write to the broker while another writes to Kubernetes. One of
	// them serves only edits, so that repairs which hang cannot keep a new policy waiting.
	passesPerLane = 3
	// kubernetesWriters bounds the API requests of one pass or audit.
	kubernetesWriters = 16
	// firstRetry doubles up to the audit interval.
	firstRetry = 250 * time.Millisecond
)

// lane does all the work on one connection: a periodic audit of every policy from one bulk reading,
// and passes that program the policies in its queue.
type lane struct {
	*auditor
	connection types.NamespacedName
	queue      *queue
	broker     observe.Client[*knownBroker]
	wake       chan struct{}
	// largeReading is held by a pass for no longer than the broker timeout.
	largeReading sync.Mutex

	// tried is closed after the first attempt to connect. health is set from then on.
	tried  chan struct{}
	health atomic.Pointer[health]
	// interrupt ends the audit's wait for a broker that the connection may no longer lead to.
	interrupt atomic.Pointer[context.CancelFunc]
}

func newLane(a *auditor, connection types.NamespacedName) *lane {
	return &lane{auditor: a, connection: connection, queue: newQueue(), wake: make(chan struct{}, 1), tried: make(chan struct{})}
}

func (l *lane) auditNow() {
	select {
	case l.wake <- struct{}{}:
	default:
	}
	if interrupt := l.interrupt.Load(); interrupt != nil {
		(*interrupt)()
	}
}

// run returns when the context ends, or when neither the connection nor any policy of it exists.
func (l *lane) run(ctx context.Context) {
	ctx, stop := context.WithCancel(ctx)
	var passes sync.WaitGroup
	defer l.broker.Close()
	defer passes.Wait()
	defer stop()
	for i := range passesPerLane {
		passes.Go(func() { l.serveQueue(ctx, i == 0) })
	}

	interval, retry := l.options.AuditInterval, firstRetry
	for {
		began := time.Now()
		policies, err := l.audit(ctx)
		if ctx.Err() != nil || policies == 0 && topology.HasReason(err, v1alpha1.ReasonConnectionNotFound) && l.retire(l) {
			return
		}
		var pause time.Duration
		if err == nil {
			// A slow audit still leaves the broker half of the interval.
			retry, pause = firstRetry, max(interval-time.Since(began), interval/2)
		} else {
			pause, retry = min(retry, interval), min(2*retry, interval)
		}
		select {
		case <-ctx.Done():
			return
		case <-l.wake:
			retry = firstRetry
		// Jitter only shortens the pause, and keeps connections from falling into step.
		case <-time.After(wait.Jitter(pause*9/10, 0.1)):
		}
	}
}

func (l *lane) serveQueue(ctx context.Context, editsOnly bool) {
	select {
	case <-l.tried:
	case <-ctx.Done():
	}
	for batch := l.queue.take(ctx, editsOnly); len(batch) > 0; batch = l.queue.take(ctx, editsOnly) {
		l.pass(ctx, batch)
		l.queue.done(batch)
	}
}

// audit reads the broker once and reports on every policy. It writes nothing to the broker: a policy
// that needs a repair goes to the queue, where a fresh reading confirms it first.
func (l *lane) audit(ctx context.Context) (policies int, err error) {
	reads, interrupt := context.WithCancel(ctx)
	defer interrupt()
	l.interrupt.Store(&interrupt)
	select {
	case <-l.wake:
	default:
	}
	l.queue.beginAudit()
	connectErr := l.connect(reads)
	v, err := l.view(reads)
	if err != nil {
		return 0, err
	}
	entries := v.onConnection(l.connection)
	tasks := newTasks(v, l.queue.leftToAudit(entries))
	seen, unreadable := l.read(reads, tasks)
	if err := reads.Err(); err != nil {
		return len(entries), err
	}

	var mu sync.Mutex
	var repairs []ticket
	inParallel(tasks, func(t *task) {
		l.queue.audit(client.ObjectKeyFromObject(t.resource), func() {
			l.judge(t, seen, unreadable)
			if t.needsPass() {
				mu.Lock()
				defer mu.Unlock()
				repairs = append(repairs, t.ticket())
			} else if l.prepare(ctx, t) {
				l.finish(ctx, t)
			}
		})
	})
	l.queue.add(repairs...)
	if connectErr == nil && unreadable != nil {
		return len(entries), unreadable
	}
	return len(entries), connectErr
}

// timedReading is a reading, and when it began.
type timedReading struct {
	reading
	at time.Time
}

// read takes one reading for the accepted policies among the tasks.
func (l *lane) read(ctx context.Context, tasks []*task) (seen timedReading, unreadable *topology.Problem) {
	seen.at = time.Now()
	policies := loadPolicies(tasks)
	if len(policies) == 0 {
		return seen, nil
	}
	ctx, cancel := context.WithTimeout(ctx, l.options.BrokerTimeout)
	defer cancel()
	var err error
	if down := l.withBroker(tasks, func(b broker) { seen.reading, err = b.Read(ctx, policies) }); down != nil {
		return seen, down
	}
	return seen, asProblem(err, v1alpha1.ReasonBrokerError)
}

func inParallel(tasks []*task, f func(*task)) {
	var group errgroup.Group
	group.SetLimit(kubernetesWriters)
	for _, t := range tasks {
		group.Go(func() error {
			f(t)
			return nil
		})
	}
	_ = group.Wait() // no function above fails
}
