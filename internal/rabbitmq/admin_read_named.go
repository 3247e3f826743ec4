package rabbitmq

import (
	"context"
	"regexp"
	"slices"
	"strings"

	"github.com/waybill-operator/waybill/internal/topology"
)

// readNamed asks for each object that the policies name, and then for what their bindings lead to:
// the tiers of an earlier retry setting, and their ways back.
func (r *reading) readNamed(ctx context.Context, policies []*topology.Policy) error {
	asked := map[topology.Object]bool{}
	var next []topology.Object
	sources, ladders := map[string]bool{}, map[string]bool{}
	for _, p := range policies {
		next = append(next, topology.RabbitMQObjects(p)...)
		sources[p.RabbitMQ.Queue] = true
		for _, exchange := range topology.SortingExchanges(p.RabbitMQ.Queue) {
			ladders[exchange] = true
		}
	}
	for len(next) > 0 {
		var reads []func() error
		for _, o := range next {
			if !asked[o] {
				asked[o] = true
				reads = append(reads, func() error { return r.readObject(ctx, o, sources[o.Name], ladders[o.Name]) })
			}
		}
		if len(reads) == 0 {
			break
		}
		if err := together(reads...); err != nil {
			return err
		}
		next = nil
		for _, b := range r.state.Bindings {
			if ladders[b.From] {
				next = append(next, b.To)
			} else {
				next = append(next, topology.Object{Kind: topology.Exchange, Name: b.From})
			}
		}
	}
	r.dropRepeatedBindings()
	return r.readSamples(ctx, sources)
}

// readObject reads the bindings into a source queue, and out of an exchange that sorts rejects.
func (r *reading) readObject(ctx context.Context, o topology.Object, isSource, sortsRejects bool) (err error) {
	if o.Kind == topology.Queue {
		var w wireQueue
		if err = r.api.get(ctx, r.in("queues", queueQuery, o.Name), &w); err == nil {
			r.addQueue(w)
			if isSource {
				err = each(ctx, r.api, r.in("queues", "", o.Name, "bindings"), r.addBinding)
			}
		}
	} else {
		var w wireExchange
		if err = r.api.get(ctx, r.in("exchanges", exchangeQuery, o.Name), &w); err == nil {
			r.addExchange(w)
			if sortsRejects {
				err = each(ctx, r.api, r.in("exchanges", "", o.Name, "bindings", "source"), r.addBinding)
			}
		}
	}
	if isNotFound(err) {
		return nil
	}
	return err
}

// dropRepeatedBindings is for a binding that was read from both of its ends.
func (r *reading) dropRepeatedBindings() {
	seen := map[topology.RabbitBinding]bool{}
	kept := r.state.Bindings[:0]
	for _, b := range r.state.Bindings {
		if !seen[b] {
			seen[b], kept = true, append(kept, b)
		}
	}
	r.state.Bindings = kept
}

func (r *reading) readSamples(ctx context.Context, sources map[string]bool) error {
	if len(r.state.Queues) == 0 {
		return nil
	}
	var reads []func() error
	var patterns []string
	for _, q := range r.state.Queues {
		reads = append(reads, func() error { return r.readSample(ctx, q, sources[q.Name]) })
		// A prefix keeps the URL short. It covers the derived names that do not end in a hash.
		if sources[q.Name] || len(q.Name) > 200 {
			patterns = append(patterns, regexp.QuoteMeta(q.Name[:min(len(q.Name), 200)]))
		}
	}
	if len(patterns) > 0 {
		slices.Sort(patterns)
		pattern := "^(?:" + strings.Join(slices.Compact(patterns), "|") + ")"
		reads = append(reads, func() error { return r.readLeaders(ctx, pattern) })
	}
	return together(reads...)
}

func (r *reading) readSample(ctx context.Context, q *topology.RabbitQueue, isSource bool) error {
	var w wireCounts
	if err := r.api.get(ctx, r.in("queues", countsQuery+",consumer_details", q.Name), &w); isNotFound(err) {
		return nil
	} else if err != nil {
		return err
	}
	q.Counts = w.counts()
	if isSource && w.Details == nil {
		r.locked(func() { r.state.ConsumersUnread = statisticsOff })
	}
	for _, c := range w.Details {
		q.Consumers = append(q.Consumers, c.consumer())
	}
	return nil
}
