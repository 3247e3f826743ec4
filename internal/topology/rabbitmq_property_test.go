package topology

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func drawRetry(t *rapid.T, p *Policy) {
	p.Retry = rabbitPolicy(rapid.IntRange(1, 6).Draw(t, "attempts"), time.Duration(rapid.IntRange(1, 4).Draw(t, "seconds"))*time.Second).Retry
}

// drawLadder gives a converged broker, whose queue is Waybill's or the application's.
func drawLadder(t *rapid.T) (*rabbitModel, *Policy) {
	m, p := newRabbitModel(t), rabbitPolicy(1, time.Second)
	drawRetry(t, p)
	if p.DeclaredByApplication = rapid.Bool().Draw(t, "steered"); p.DeclaredByApplication {
		m.apply(DeclareQueue{Name: "q", Arguments: Table{"x-queue-type": "quorum"}})
	}
	m.converge(p)
	return m, p
}

// traffic publishes a message and moves a few others.
func traffic(t *rapid.T, m *rabbitModel, published *[]int) {
	if id := len(*published); m.publish("orders", "placed", modelMessage{id: id}) {
		*published = append(*published, id)
	}
	for _, pick := range rapid.SliceOfN(rapid.IntRange(0, 30), 0, 6).Draw(t, "moves") {
		names := append(slices.Sorted(maps.Keys(m.queues)), "q", "q")
		m.advance(names[pick%len(names)])
	}
}

func requireFreshMessageGetsAllAttempts(t *rapid.T, m *rabbitModel, p *Policy) {
	for _, exchange := range []string{"orders", "q.replay"} {
		require.True(t, m.publish(exchange, "placed", modelMessage{id: -1}))
		m.drain()
		parked := m.queues["q.dlq"].ready
		require.Equal(t, -1, parked[len(parked)-1].id)
		require.Equal(t, p.Retry.MaxAttempts, parked[len(parked)-1].deliveries)
	}
}

func TestRetryEditsCutShortAtAnyStepNeverLoseCopyOrLoop(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		m, p := drawLadder(t)
		most := p.Retry.MaxAttempts
		var published []int
		for range rapid.IntRange(1, 5).Draw(t, "passes") {
			if rapid.Bool().Draw(t, "edit") {
				drawRetry(t, p)
				most = max(most, p.Retry.MaxAttempts)
			}
			if rapid.IntRange(0, 4).Draw(t, "status lost") == 0 {
				p.Notes = nil
			}
			m.now = m.now.Add(time.Duration(rapid.IntRange(0, 2).Draw(t, "wait")) * retirementGrace)
			changes := m.plan(p).Changes
			for _, change := range changes[:len(changes)-rapid.IntRange(0, len(changes)).Draw(t, "undone")] {
				traffic(t, m, &published)
				m.apply(change.Op)
				require.Equal(t, published, m.ids(), "after %s", change.Description)
			}
			traffic(t, m, &published)
			if rapid.Bool().Draw(t, "long outage") {
				m.drain()
			}
			for _, q := range m.queues {
				require.Empty(t, q.held, "dead letters of %s have no route", q.Name)
			}
		}

		m.converge(p)
		m.drain()
		require.Equal(t, published, m.ids())
		require.Len(t, m.queues["q.dlq"].ready, len(published))
		for _, message := range m.messages() {
			require.LessOrEqual(t, message.deliveries, most)
		}
		for range 3 {
			m.now = m.now.Add(retirementGrace)
			m.converge(p)
		}
		require.Empty(t, m.plan(p).Changes)
		require.Len(t, m.queues, p.Retry.MaxAttempts+1, "retired tiers are gone")
		require.Len(t, m.exchanges, p.Retry.MaxAttempts+5, "their exchanges are gone")
		requireFreshMessageGetsAllAttempts(t, m, p)
	})
}

// startsOver reports whether a message that was already retried would enter the first tier again.
func startsOver(m *rabbitModel, p *Policy) bool {
	for n := 1; n < p.Retry.MaxAttempts; n++ {
		queues := m.route("q.route", "placed", Table{"x-last-death-reason": "rejected", "x-last-death-exchange": BackExchange("q", n)})
		if slices.Contains(queues, declaredTiers(p)[0].Name("q")) {
			return true
		}
	}
	return false
}

func deleteSomething(t *rapid.T, m *rabbitModel, p *Policy) any {
	var ops []any
	for _, name := range slices.Sorted(maps.Keys(m.queues)) {
		if name != "q" || !p.DeclaredByApplication {
			ops = append(ops, DeleteQueue{Name: name})
		}
	}
	for _, name := range slices.Sorted(maps.Keys(m.exchanges)) {
		ops = append(ops, DeleteExchange{Name: name})
	}
	for _, b := range m.bindings {
		ops = append(ops, Unbind(b))
	}
	op := rapid.SampledFrom(ops).Draw(t, "deleted by hand")
	m.apply(op)
	return op
}

func TestNoSingleDeletionMakesAMessageStartOver(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		m, p := drawLadder(t)
		deleteSomething(t, m, p)
		require.False(t, startsOver(m, p))
	})
}

func TestNoLossOfQueuesAndExchangesMakesAMessageStartOver(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		m, p := drawLadder(t)
		for _, o := range rapid.Permutation(RabbitMQObjects(p)).Draw(t, "order") {
			if o.Kind == Queue {
				m.apply(DeleteQueue{Name: o.Name})
			} else {
				m.apply(DeleteExchange{Name: o.Name})
			}
			require.False(t, startsOver(m, p), "without %s", o)
		}
	})
}

func TestRepairRestoresTheLadderAndReleasesWhatWasHeld(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		m, p := drawLadder(t)
		whole := m.state()
		var published []int
		for range 6 {
			traffic(t, m, &published)
		}
		for range rapid.IntRange(1, 4).Draw(t, "deletions") {
			deleteSomething(t, m, p)
		}
		loops := startsOver(m, p)
		survivors := m.ids()
		move := func() {
			for _, name := range slices.Sorted(maps.Keys(m.queues)) {
				m.advance(name)
			}
		}
		move()

		for _, change := range m.plan(p).Changes {
			m.apply(change.Op)
			if !loops {
				require.False(t, startsOver(m, p), "after %s", change.Description)
			}
			move()
			require.Equal(t, survivors, m.ids(), "after %s", change.Description)
		}
		require.Empty(t, m.plan(p).Changes)
		repaired := m.state()
		require.ElementsMatch(t, whole.Bindings, repaired.Bindings)
		require.Equal(t, whole.Exchanges, repaired.Exchanges)
		require.Equal(t, whole.Policies, repaired.Policies)
		m.drain()
		require.Len(t, m.queues["q.dlq"].ready, len(survivors), "nothing is still held")
		requireFreshMessageGetsAllAttempts(t, m, p)
	})
}

func TestDeletionCutShortAtAnyStepEndsWithOnlyWhatWasThereBefore(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		m, p := drawLadder(t)
		drawRetry(t, p)
		p.DeadLetterRetention = rapid.SampledFrom([]time.Duration{Forever, time.Hour}).Draw(t, "retention")
		m.converge(p)
		nobody := func(Object) bool { return false }
		changes := m.snapshot().PlanDeletion(p, nobody).Changes
		m.applyAll(p, changes[:rapid.IntRange(0, len(changes)).Draw(t, "done")])
		m.applyAll(p, m.snapshot().PlanDeletion(p, nobody).Changes)

		var queues []string
		if p.DeclaredByApplication {
			queues = []string{"q"}
		}
		require.Equal(t, queues, slices.Sorted(maps.Keys(m.queues)))
		require.Equal(t, []string{"orders"}, slices.Sorted(maps.Keys(m.exchanges)))
		require.Empty(t, m.bindings)
		require.Empty(t, m.policies)
	})
}
