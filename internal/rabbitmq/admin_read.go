package rabbitmq

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/waybill-operator/waybill/internal/topology"
)

const (
	// Reading one policy object by object costs about as much as listing a virtual host with this
	// many queues.
	queuesPerPolicyRead = 100
	// maxReadByName and maxBulkAge keep the audit of a few policies in a large virtual host to a
	// bounded number of requests, and let it see now and then what no policy names.
	maxReadByName = 8
	maxBulkAge    = time.Minute

	// electionPause lets an election end before a queue is called leaderless.
	electionPause      = 300 * time.Millisecond
	leaderCheckTimeout = 10 * time.Second
)

// reading collects the answers of concurrent requests. It keeps only what bears on its policies, so
// that its size does not follow that of the virtual host.
type reading struct {
	*Admin
	names topology.RabbitNames

	stateMu sync.Mutex
	state   topology.RabbitState
	byName  map[string]*topology.RabbitQueue
	// listed counts the queues that the broker gave, kept or not.
	listed int
	tables tables
}

func (r *reading) locked(change func()) {
	r.stateMu.Lock()
	defer r.stateMu.Unlock()
	change()
}

func (r *reading) addQueue(w wireQueue) {
	r.locked(func() {
		if r.listed++; r.names.Covers(topology.Object{Kind: topology.Queue, Name: w.Name}) {
			q := w.queue(&r.tables)
			r.state.Queues, r.byName[q.Name] = append(r.state.Queues, q), q
		}
	})
}

func (r *reading) addExchange(w wireExchange) {
	if r.names.Covers(topology.Object{Kind: topology.Exchange, Name: w.Name}) {
		r.locked(func() { r.state.Exchanges = append(r.state.Exchanges, w.exchange(&r.tables)) })
	}
}

func (r *reading) addBinding(w wireBinding) {
	if w.Source != "" && r.names.CoversBinding(w.Source, w.to()) {
		r.locked(func() { r.state.Bindings = append(r.state.Bindings, w.binding(&r.tables)) })
	}
}

// in is a request for something in the virtual host.
func (a *Admin) in(kind, query string, rest ...string) request {
	return request{path: append([]string{kind, a.vhost}, rest...), query: query, needs: needsVHost}
}

// Read takes one reading that covers the policies. It lists the whole virtual host in a fixed number
// of requests, unless it is cheaper to ask for the objects of a few policies by name. Settings,
// bindings, members and alarms are current; counts and consumers are the broker's last sample. The
// result speaks only for these policies.
func (a *Admin) Read(ctx context.Context, policies []*topology.Policy) (*topology.RabbitSnapshot, error) {
	a.mu.Lock()
	byName := len(policies) <= maxReadByName && len(policies)*queuesPerPolicyRead < a.queues && time.Since(a.lastBulk) < maxBulkAge
	a.mu.Unlock()
	return a.read(ctx, policies, byName)
}

func (a *Admin) read(ctx context.Context, policies []*topology.Policy, byName bool) (*topology.RabbitSnapshot, error) {
	r := &reading{
		Admin: a, names: topology.RabbitNamesOf(policies), state: topology.RabbitState{Complete: !byName}, byName: map[string]*topology.RabbitQueue{},
	}
	readObjects := r.readAll
	if byName {
		readObjects = r.readNamed
	}
	// The cluster goes first, so that a wrong address or login costs four requests.
	if err := a.readCluster(ctx, &r.state); err != nil {
		return nil, err
	}
	err := together(
		func() error { return r.readPolicies(ctx, "policies", &r.state.Policies) },
		func() error { return r.readPolicies(ctx, "operator-policies", &r.state.OperatorPolicies) },
		func() error { return readObjects(ctx, policies) },
	)
	if isNotFound(err) {
		return nil, a.noVHost()
	} else if err != nil {
		return nil, err
	}
	a.remember(&r.state, r.listed, time.Now())
	return topology.NewRabbitSnapshot(r.state), nil
}

func (r *reading) readPolicies(ctx context.Context, kind string, into *[]topology.RabbitPolicy) error {
	return each(ctx, r.api, r.in(kind, ""), func(p topology.RabbitPolicy) { *into = append(*into, p) })
}

func (r *reading) readAll(ctx context.Context, policies []*topology.Policy) error {
	err := together(
		func() error { return each(ctx, r.api, r.in("queues", queueQuery), r.addQueue) },
		func() error { return each(ctx, r.api, r.in("exchanges", exchangeQuery), r.addExchange) },
	)
	if err != nil || r.allNew(policies) {
		return err
	}
	return together(
		func() error { return each(ctx, r.api, r.in("bindings", ""), r.addBinding) },
		func() error { return r.readCounts(ctx) },
		func() error { return r.readConsumers(ctx, r.in("consumers", "")) },
		func() error { return r.readLeaders(ctx, "^") },
	)
}

// allNew reports whether the policies have nothing on the broker but their source exchange. They
// then have no bindings or samples either, which are two thirds of the cost of a reading.
func (r *reading) allNew(policies []*topology.Policy) bool {
	exchanges := make(map[string]bool, len(r.state.Exchanges))
	for _, x := range r.state.Exchanges {
		exchanges[x.Name] = true
	}
	return !slices.ContainsFunc(policies, func(p *topology.Policy) bool {
		return slices.ContainsFunc(topology.RabbitMQObjects(p), func(o topology.Object) bool {
			if o.Kind == topology.Queue {
				return r.byName[o.Name] != nil
			}
			return exchanges[o.Name] && o.Name != p.SourceExchange
		})
	})
}

// readCounts leaves out the dearest request of a reading whose queues have all just been made.
func (r *reading) readCounts(ctx context.Context) error {
	if r.justDeclared(r.state.Queues) {
		return nil
	}
	return each(ctx, r.api, r.in("queues", countsQuery), r.addCounts)
}

func (r *reading) addCounts(w wireCounts) {
	if q := r.byName[w.Name]; q != nil {
		q.Counts = w.counts()
	}
}

func (r *reading) addConsumer(w wireConsumer) {
	if q := r.byName[w.Queue.Name]; q != nil {
		q.Consumers = append(q.Consumers, w.consumer())
	}
}

const statisticsOff = "the broker's management statistics are turned off"

func (r *reading) readConsumers(ctx context.Context, list request) error {
	err := each(ctx, r.api, list, r.addConsumer)
	if _, off := refusedWith(err, http.StatusBadRequest); off {
		r.state.ConsumersUnread = statisticsOff
		return nil
	}
	return err
}

// readLeaders finds the queues that the list calls running although they have no leader. The node
// that answers knows only the leaders of queues that it is a member of, so its word is taken only
// for queues on every node. RabbitMQ 3.13 has no such check.
func (r *reading) readLeaders(ctx context.Context, pattern string) error {
	ctx, cancel := context.WithTimeout(ctx, leaderCheckTimeout)
	defer cancel()
	leaderless, err := r.leaderless(ctx, pattern)
	if err == nil && len(leaderless) > 0 {
		select {
		case <-time.After(electionPause):
		case <-ctx.Done():
		}
		var still []*topology.RabbitQueue
		still, err = r.leaderless(ctx, pattern)
		for _, q := range still {
			q.Unavailable = q.Unavailable || slices.Contains(leaderless, q)
		}
	}
	if problem, ok := errors.AsType[*topology.Problem](err); ok && problem.Reason != topology.ReasonUnreachable {
		return err
	}
	if err != nil && !isNotFound(err) {
		r.state.LeadersUnread = "the broker's check for queues without a leader gave no result"
	}
	return nil
}

func (r *reading) leaderless(ctx context.Context, pattern string) ([]*topology.RabbitQueue, error) {
	var failed struct{ Queues []struct{ Name string } }
	err := r.healthCheck(ctx, &failed, "quorum-queues-without-elected-leaders", "vhost", r.vhost, "pattern", pattern)
	var queues []*topology.RabbitQueue
	for _, named := range failed.Queues {
		if q := r.byName[named.Name]; q != nil && len(q.Members) >= r.state.Cluster.Nodes {
			queues = append(queues, q)
		}
	}
	return queues, err
}
