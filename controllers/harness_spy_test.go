package controllers

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/waybill-operator/waybill/internal/topology"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

// spy watches the manager's calls to the real brokers.
type spy struct {
	// beforeRead may hold a reading up.
	beforeRead atomic.Pointer[func(ctx context.Context, policies int)]
	// beforeApply runs before each batch of writes, and beforePlan before each policy's plan.
	beforeApply atomic.Pointer[func()]
	beforePlan  atomic.Pointer[func(*topology.Policy)]
	open        atomic.Int64

	mu      sync.Mutex
	reads   []int
	changes []string
}

// Spy takes effect at the next Start.
func (h *harness) Spy() *spy {
	s := &spy{}
	h.Options.openBroker = func(c delivery.Connection) (broker, error) {
		b, err := openBroker(c)
		if err == nil {
			s.open.Add(1)
		}
		return spiedBroker{b, s}, err
	}
	return s
}

// Reads has the number of policies in each reading.
func (s *spy) Reads() []int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.reads)
}

// Changes has the description of each write that was tried.
func (s *spy) Changes() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.changes)
}

type spiedBroker struct {
	broker
	spy *spy
}

func (b spiedBroker) Read(ctx context.Context, policies []*topology.Policy) (reading, error) {
	b.spy.mu.Lock()
	b.spy.reads = append(b.spy.reads, len(policies))
	b.spy.mu.Unlock()
	if hold := b.spy.beforeRead.Load(); hold != nil {
		(*hold)(ctx, len(policies))
	}
	seen, err := b.broker.Read(ctx, policies)
	return spiedReading{seen, b.spy}, err
}

type spiedReading struct {
	reading
	spy *spy
}

func (r spiedReading) Plan(p *topology.Policy, now time.Time) topology.Plan {
	if hook := r.spy.beforePlan.Load(); hook != nil {
		(*hook)(p)
	}
	return r.reading.Plan(p, now)
}

func (b spiedBroker) Apply(ctx context.Context, jobs []*topology.Job) {
	b.spy.mu.Lock()
	for _, job := range jobs {
		for _, change := range job.Changes {
			b.spy.changes = append(b.spy.changes, change.Description)
		}
	}
	b.spy.mu.Unlock()
	if hook := b.spy.beforeApply.Load(); hook != nil {
		(*hook)()
	}
	b.broker.Apply(ctx, jobs)
}

func (b spiedBroker) Close() {
	b.spy.open.Add(-1)
	b.broker.Close()
}
