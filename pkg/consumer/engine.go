package consumer

import (
	"container/list"
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/waybill-operator/waybill/internal/source"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

// cancelWait is how long a cancelled handler is waited for.
const cancelWait = 2 * time.Second

// engine holds the messages in flight and decides which runs next. A message
// moves from ready to active, and from there out, or by way of a timer back to
// ready. Under PerKey only the first message of a key takes part in that.
type engine struct {
	config  Config
	kind    handlerKind
	source  source.Source
	handle  handleFunc
	metrics *metrics
	// stage has a place for each call. A suspect takes them all, to run alone.
	stage *semaphore.Weighted
	// noteTrouble keeps a store of notes that is down from filling the log.
	noteTrouble rate.Sometimes

	mu     sync.Mutex
	work   sync.Cond // something can be taken
	room   sync.Cond // something can be offered
	quiet  sync.Cond // a message stopped being active
	held   list.List // of *job, oldest first
	bytes  int
	ready  []*job
	behind map[string][]*job // has an entry for each key that is in flight
	calls  map[*call]struct{}
	pause  breaker
	// round is when failures were last, or are next, settled.
	round time.Time
	// stopping is set once, when the drain begins.
	stopping bool
}

// job is a delivery and what this process knows of it. While it is active it
// belongs to one goroutine, and otherwise to whoever holds the engine's lock.
type job struct {
	*source.Delivery
	place  *list.Element
	since  time.Time
	key    string
	keyed  bool
	active bool
	timer  *time.Timer

	// seen means that the job's past has been looked up.
	seen bool
	// mark is to be remembered before the job next runs.
	mark source.Mark
	// single keeps the job out of batches.
	single  bool
	outages int
}

func deliveries(jobs []*job) []*source.Delivery {
	all := make([]*source.Delivery, len(jobs))
	for i, j := range jobs {
		all[i] = j.Delivery
	}
	return all
}

func newEngine(config Config, kind handlerKind, from source.Source, handle handleFunc) (*engine, error) {
	e := &engine{
		config: config,
		kind:   kind,
		source: from,
		handle: handle,
		stage:  semaphore.NewWeighted(int64(config.Batches)),
		behind: map[string][]*job{},
		calls:  map[*call]struct{}{},
		pause:  newBreaker(config.ProbeInterval),
	}
	e.noteTrouble.Interval = noteTimeout
	e.work.L, e.room.L, e.quiet.L = &e.mu, &e.mu, &e.mu
	var err error
	e.metrics, err = registerMetrics(config)
	return e, err
}

func (e *engine) run(ctx context.Context) {
	defer e.metrics.watch(e)()
	values := context.WithoutCancel(ctx)
	sourceCtx, stopSource := context.WithCancel(values)
	var feeding sync.WaitGroup
	feeding.Go(func() { e.source.Run(sourceCtx, e) })
	// Workers are not waited for: a handler that ignores its context keeps its own.
	for range e.config.Batches {
		go func() {
			for jobs, probe := e.take(); jobs != nil; jobs, probe = e.take() {
				e.process(values, jobs, probe)
			}
		}()
	}

	<-ctx.Done()
	e.mu.Lock()
	e.stopping = true
	e.work.Broadcast()
	for place := e.held.Front(); place != nil; place = place.Next() {
		place.Value.(*job).Claim.Close()
	}
	e.mu.Unlock()
	e.withdraw(e.config.DrainTimeout, delivery.ErrStopping, func(*job) bool { return true })
	stopSource()
	feeding.Wait()
}

// Room implements [source.Sink].
func (e *engine) Room(ctx context.Context) (messages, bytes int, err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if !e.await(ctx, &e.room, e.hasRoom) {
		return 0, 0, ctx.Err()
	}
	return e.config.MaxInFlight - e.held.Len(), e.config.MaxInFlightBytes - e.bytes, nil
}

// hasRoom holds out for a fair amount, since fetching one message at a time is costly.
func (e *engine) hasRoom() bool {
	worthwhile := min(max(e.config.MaxInFlight/readAhead, 1), defaultBatchSize)
	return !e.stopping && e.config.MaxInFlight-e.held.Len() >= worthwhile && e.bytes < e.config.MaxInFlightBytes
}

// Offer implements [source.Sink].
func (e *engine) Offer(deliveries ...*source.Delivery) {
	now := time.Now()
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, d := range deliveries {
		if e.stopping || d.Claim.Open().Err() != nil {
			continue
		}
		j := &job{Delivery: d, since: now}
		j.place = e.held.PushBack(j)
		e.bytes += d.Size
		if j.keyed = e.config.Settings.Ordering == delivery.PerKey && d.Key != nil; j.keyed {
			j.key = string(d.Key)
			if waiting, busy := e.behind[j.key]; busy {
				e.behind[j.key] = append(waiting, j)
				continue
			}
			e.behind[j.key] = nil
		}
		e.enqueue(j)
	}
}

// Revoke implements [source.Sink].
func (e *engine) Revoke(grace time.Duration, claims ...*source.Claim) {
	for _, claim := range claims {
		claim.Close()
	}
	e.withdraw(grace, delivery.ErrRevoked, func(j *job) bool { return slices.Contains(claims, j.Claim) })
}

// withdraw lets go of the chosen jobs, whose claims are closed.
func (e *engine) withdraw(grace time.Duration, cause error, chosen func(*job) bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	// Followers go first, or one would start when the job ahead of it is dropped.
	for key, waiting := range e.behind {
		e.behind[key] = slices.DeleteFunc(waiting, func(j *job) bool {
			if chosen(j) {
				e.forget(j)
			}
			return j.place == nil
		})
	}
	e.ready = slices.DeleteFunc(e.ready, chosen)
	var active []*job
	for place := e.held.Front(); place != nil; {
		j := place.Value.(*job)
		place = place.Next()
		if chosen(j) && j.active {
			active = append(active, j)
		} else if chosen(j) {
			e.release(j)
		}
	}

	finishWithin := func(limit time.Duration) bool {
		ctx, cancel := context.WithTimeout(context.Background(), limit)
		defer cancel()
		return e.await(ctx, &e.quiet, func() bool {
			for len(active) > 0 && !active[0].active {
				active = active[1:]
			}
			return len(active) == 0
		})
	}
	if finishWithin(grace) {
		return
	}
	for c := range e.calls {
		if slices.ContainsFunc(c.jobs, chosen) {
			c.cancel(cause)
		}
	}
	if !finishWithin(cancelWait) {
		e.config.Logger.Warn("Giving messages back while they are still being handled or settled", "cause", cause)
	}
}

// await waits on cond, with the lock held, and reports whether done came true before ctx ended.
func (e *engine) await(ctx context.Context, cond *sync.Cond, done func() bool) bool {
	if done() {
		return true
	}
	defer context.AfterFunc(ctx, func() { e.wake(cond) })()
	for !done() {
		if ctx.Err() != nil {
			return false
		}
		cond.Wait()
	}
	return true
}

func (e *engine) wake(cond *sync.Cond) {
	e.mu.Lock()
	defer e.mu.Unlock()
	cond.Broadcast()
}

func (e *engine) enqueue(j *job) {
	e.ready = append(e.ready, j)
	e.work.Signal()
}

// take waits for the next jobs to run, and returns nil once the engine is stopping.
func (e *engine) take() (jobs []*job, probe bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for !e.stopping && (len(e.ready) == 0 || !e.pause.admits(time.Now())) {
		e.work.Wait()
	}
	if e.stopping {
		return nil, false
	}
	count := min(len(e.ready), e.config.BatchSize)
	if probe = e.pause.open(); probe {
		// A message that has not failed yet says the most about the handler.
		if i := slices.IndexFunc(e.ready, func(j *job) bool { return j.Note.Failures == 0 && j.outages == 0 }); i > 0 {
			e.ready[0], e.ready[i] = e.ready[i], e.ready[0]
		}
		count, e.pause.probing = 1, true
	}
	jobs = slices.Clone(e.ready[:count])
	clear(e.ready[:count])
	e.ready = e.ready[count:]
	for _, j := range jobs {
		j.active = true
	}
	return jobs, probe
}

// finish lets go of active jobs, settled or not.
func (e *engine) finish(jobs ...*job) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, j := range jobs {
		e.release(j)
	}
}

// postpone makes an active job ready again after the delay. It keeps its key meanwhile.
func (e *engine) postpone(j *job, delay time.Duration) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if j.Claim.Open().Err() != nil {
		e.release(j)
		return
	}
	j.active = false
	j.timer = time.AfterFunc(delay, func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		if j.place != nil {
			e.enqueue(j)
		}
	})
}

// release forgets the first job of a key and makes the next one ready.
func (e *engine) release(j *job) {
	e.forget(j)
	if !j.keyed {
		return
	}
	waiting := e.behind[j.key]
	if len(waiting) == 0 {
		delete(e.behind, j.key)
		return
	}
	e.enqueue(waiting[0])
	waiting[0] = nil
	e.behind[j.key] = waiting[1:]
}

func (e *engine) forget(j *job) {
	if j.timer != nil {
		j.timer.Stop()
	}
	e.held.Remove(j.place)
	e.bytes -= j.Size
	j.place, j.active = nil, false
	e.quiet.Broadcast()
	if e.hasRoom() {
		e.room.Broadcast()
	}
}
