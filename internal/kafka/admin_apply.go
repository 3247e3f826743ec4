package kafka

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/waybill-operator/waybill/internal/topology"
)

const (
	// settleLimit is how long Apply waits for the cluster to show its writes. After that, the next
	// reading says what is there.
	settleLimit = 10 * time.Second
	// settleSample is how many writes are polled until they show, before all are checked. Polling
	// a thousand would slow the very brokers that are carrying them out.
	settleSample = 4
)

// write is one op, which the jobs of several policies may share, and its outcome.
type write struct {
	op  topology.KafkaOp
	err error
	// needless says that someone else got there first.
	needless bool
	// createdID is the id of the topic that the op made.
	createdID string
}

func (w *write) topic() string { return w.op.TopicName() }

func failAll(writes []*write, err error) {
	for _, w := range writes {
		w.err = err
	}
}

// writesOf picks the writes of one kind, and hands them to send if there are any.
func writesOf[Op topology.KafkaOp](ctx context.Context, all []*write, send func(context.Context, []*write)) {
	writes := slices.DeleteFunc(slices.Clone(all), func(w *write) bool {
		_, ok := w.op.(Op)
		return !ok
	})
	if len(writes) > 0 {
		send(ctx, writes)
	}
}

// Apply carries out the jobs, with one request for all the writes of a kind wherever Kafka has
// one, and returns once a reading would show them. A write that fails holds back no other.
func (a *Admin) Apply(ctx context.Context, jobs []*topology.Job) {
	var writes []*write
	byTopic := map[string][]*write{}
	writeFor := func(change topology.Change) *write {
		op := change.Op.(topology.KafkaOp)
		for _, w := range byTopic[op.TopicName()] {
			if reflect.DeepEqual(w.op, op) {
				return w
			}
		}
		w := &write{op: op}
		writes, byTopic[op.TopicName()] = append(writes, w), append(byTopic[op.TopicName()], w)
		return w
	}
	for _, job := range jobs {
		for _, change := range job.Changes {
			writeFor(change)
		}
	}

	writesOf[topology.CreateTopic](ctx, writes, a.createTopics)
	writesOf[topology.SetTopicConfig](ctx, writes, a.setTopicConfigs)
	writesOf[topology.SetPartitions](ctx, writes, a.setPartitions)
	writesOf[topology.ReleaseThrottle](ctx, writes, a.releaseThrottles)
	writesOf[topology.MoveReplicas](ctx, writes, a.moveReplicas)
	writesOf[topology.TrimTopic](ctx, writes, a.trimTopics)
	writesOf[topology.DeleteTopic](ctx, writes, a.deleteTopics)
	a.settle(ctx, writes)
	writesOf[topology.StartGroup](ctx, writes, a.startGroups)

	for _, job := range jobs {
		for _, change := range job.Changes {
			record(job, change, writeFor(change))
		}
	}
}

func record(job *topology.Job, change topology.Change, w *write) {
	switch {
	case w.err != nil:
		job.Err = cmp.Or(job.Err, explain(w.err, change.Description))
	case !w.needless:
		job.Applied = append(job.Applied, change)
		if w.createdID != "" {
			if job.Notes == nil {
				job.Notes = map[string]string{}
			}
			topology.NoteTopic(job.Notes, w.topic(), w.createdID, change.Record)
		}
	}
}

// settle waits until the witness shows the writes, and the leaders of new partitions answer.
func (a *Admin) settle(ctx context.Context, writes []*write) {
	pending := slices.DeleteFunc(slices.Clone(writes), func(w *write) bool {
		switch w.op.(type) {
		case topology.StartGroup:
			return true
		case topology.CreateTopic:
			return w.err != nil // a topic that someone else just made is worth the wait too
		}
		return w.err != nil || w.needless
	})
	deadline, pause := time.Now().Add(settleLimit), 5*time.Millisecond
	for sample := settleSample; len(pending) > 0 && time.Now().Before(deadline); {
		sample = min(sample, len(pending))
		late, err := a.unsettled(ctx, pending[:sample])
		if err != nil {
			return
		}
		if pending = append(late, pending[sample:]...); len(late) == 0 {
			sample = len(pending)
			continue
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
		sample, pause = settleSample, min(pause*3/2, 100*time.Millisecond)
	}
}

// unsettled returns the writes that a reading would not yet show.
func (a *Admin) unsettled(ctx context.Context, writes []*write) ([]*write, error) {
	topics := make([]string, len(writes))
	// A new topic's settings come in one batch of records with it, so they need no look.
	var altered []string
	for i, w := range writes {
		topics[i] = w.topic()
		if _, creates := w.op.(topology.CreateTopic); !creates {
			altered = append(altered, w.topic())
		}
	}
	slices.Sort(altered)
	r, err := a.begin(ctx, topics, func(r *reading, _ *kmsg.MetadataResponse) error {
		return r.readConfigs(ctx, slices.Compact(slices.Clone(altered)))
	})
	if err != nil {
		return nil, err
	}
	r.readEnds(ctx, topics)
	return slices.DeleteFunc(slices.Clone(writes), func(w *write) bool {
		t := r.Topics[w.topic()]
		return denied(t.Err) || w.op.ShownBy(t) && !opening(t, r.silent)
	}), nil
}

// opening reports whether a live leader has yet to take up one of the topic's partitions.
func opening(t *topology.TopicState, silent map[int32]error) bool {
	return t.Count(func(p *topology.PartitionState) bool {
		return p.Err != nil && !errors.Is(p.Err, errNoLeader) && silent[p.Leader] == nil
	}) > 0
}

// writer routes requests as the client sees fit, each under writeTimeout.
type writer struct{ client *kgo.Client }

func (w writer) Request(ctx context.Context, req kmsg.Request) (kmsg.Response, error) {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	return w.client.Request(ctx, req)
}

func (a *Admin) writer() writer { return writer{a.client} }

// outcomes collects a response's verdict on each topic. The first error for a topic stands.
type outcomes map[string]error

func (o outcomes) note(topic string, code int16, message *string) {
	o[topic] = cmp.Or(o[topic], refusal(code, message))
}

// of is the verdict on one topic. A topic that the response left out has failed.
func (o outcomes) of(topic string) error {
	if err, answered := o[topic]; answered {
		return err
	}
	return errNotAnswered
}

func (o outcomes) assign(writes []*write) {
	for _, w := range writes {
		w.err = o.of(w.topic())
	}
}
