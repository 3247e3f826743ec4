package kafka

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/waybill-operator/waybill/internal/topology"
)

// unseenLimit is how long a topic that was just created may be absent without counting as deleted.
const unseenLimit = time.Minute

var (
	errNotAnswered = errors.New("the broker left it out of its answer")
	errUnseen      = errors.New("it was just created and the broker does not show it yet")
)

// reading is a KafkaState in the making.
type reading struct {
	*Admin
	*topology.KafkaState
	via *witness

	// silent holds the brokers that failed in this reading, which are not waited for twice.
	silent map[int32]error
	// inherited lists, for each setting that bears on loss, the topics that have it from a broker's default.
	inherited map[string][]*topology.TopicState
	// byID is made when an answer first names a topic by its id alone.
	byID map[string]*topology.TopicState
}

// Read takes one live reading of the routes. It makes a few requests of each broker, and one more
// for each thousand topics. An error means that nothing could be read; what is wrong with one
// topic, partition or group is on that item.
func (a *Admin) Read(ctx context.Context, routes []topology.KafkaRoute) (*topology.KafkaState, error) {
	r, err := a.readTopics(ctx, topicsOf(routes))
	if err != nil {
		return nil, err
	}
	strays, err := r.strayTiers(ctx, routes)
	if err != nil {
		return nil, err
	}
	if len(strays) > 0 {
		routes = slices.Clone(routes)
		for i := range routes {
			routes[i] = routes[i].WithStrays(strays)
		}
		if r, err = a.readTopics(ctx, topicsOf(routes)); err != nil {
			return nil, err
		}
		r.Strays = strays
	}
	consumed := slices.DeleteFunc(slices.Clone(routes), func(route topology.KafkaRoute) bool { return route.Group == "" })

	r.readMoves(ctx)
	r.readDefaults(ctx)
	// Offsets only rise. In this order, a position below the start or past the end is real, and
	// not the result of a consumer that moved between two requests.
	r.readStarts(ctx, topicsOf(consumed))
	r.readGroups(ctx, routes)
	r.readEnds(ctx, topicsOf(routes))
	r.readAges(ctx, routes, time.Now())
	r.scanLogs(ctx, routes)
	return r.KafkaState, nil
}

func topicsOf(routes []topology.KafkaRoute) []string {
	var topics []string
	for _, route := range routes {
		topics = append(topics, route.Topics()...)
	}
	return topics
}

// readTopics begins a reading with the brokers and with the metadata and settings of the topics.
func (a *Admin) readTopics(ctx context.Context, names []string) (*reading, error) {
	return a.begin(ctx, names, func(r *reading, meta *kmsg.MetadataResponse) (err error) {
		if r.Brokers, err = r.readBrokers(ctx, r.via, meta); err != nil {
			return err
		}
		return r.readConfigs(ctx, slices.Collect(maps.Keys(r.Topics)))
	})
}

// begin reads the metadata of the topics, and then whatever else must come from the same witness.
func (a *Admin) begin(ctx context.Context, names []string, more func(*reading, *kmsg.MetadataResponse) error) (*reading, error) {
	var r *reading
	err := a.withWitness(ctx, func(w *witness) error {
		r = &reading{Admin: a, via: w, silent: map[int32]error{}, inherited: map[string][]*topology.TopicState{}, KafkaState: &topology.KafkaState{
			Topics: make(map[string]*topology.TopicState, len(names)),
			Groups: map[string]*topology.GroupState{},
		}}
		for _, name := range names {
			r.Topics[name] = &topology.TopicState{Name: name, Err: errNotAnswered}
		}
		meta, err := r.readMetadata(ctx)
		if err != nil {
			return err
		}
		return more(r, meta)
	})
	return r, err
}

func (r *reading) readMetadata(ctx context.Context) (*kmsg.MetadataResponse, error) {
	asked := time.Now()
	meta, err := metadataRequest(slices.Collect(maps.Keys(r.Topics))).RequestWith(ctx, r.broker(r.via.id))
	if err != nil {
		return nil, err
	}
	for _, answer := range meta.Topics {
		t := r.Topics[text(answer.Topic)]
		if t == nil {
			continue
		}
		switch err := kerr.ErrorForCode(answer.ErrorCode); {
		case errors.Is(err, kerr.UnknownTopicOrPartition):
			t.Err, t.Missing = nil, true
		case err != nil:
			t.Err = explain(err, "describe topic "+t.Name)
		default:
			t.ID = formatTopicID(answer.TopicID)
			t.Partitions, t.Err = partitionsOf(answer.Partitions)
		}
	}
	r.excuseUnseen(asked)
	return meta, nil
}

func partitionsOf(answers []kmsg.MetadataResponseTopicPartition) ([]topology.PartitionState, error) {
	if len(answers) == 0 {
		return nil, errNotAnswered
	}
	partitions := make([]topology.PartitionState, len(answers))
	for _, p := range answers {
		if p.Partition < 0 || int(p.Partition) >= len(partitions) {
			return nil, errNotAnswered
		}
		partitions[p.Partition] = topology.PartitionState{
			Leader: p.Leader, LeaderEpoch: p.LeaderEpoch, Replicas: p.Replicas, ISR: p.ISR,
		}
	}
	return partitions, nil
}

// excuseUnseen keeps a topic that the witness has yet to learn of from passing for a deleted one.
func (r *reading) excuseUnseen(asked time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for name, created := range r.unseen {
		switch t := r.Topics[name]; {
		case asked.Sub(created) > unseenLimit, t != nil && t.Exists():
			delete(r.unseen, name)
		case t != nil && t.Missing:
			t.Err, t.Missing = errUnseen, false
		}
	}
}

// readMoves marks the replicas that are being reassigned, which only the controller knows.
func (r *reading) readMoves(ctx context.Context) {
	moves, err := r.listMoves(ctx)
	if err == nil {
		err = r.checkQuorum(ctx)
	}
	if err != nil {
		if !denied(err) {
			r.shun(r.via.id)
		}
		err = explain(err, "list the cluster's replica moves")
		for _, t := range r.Topics {
			t.MovesErr = err
		}
	}
	for _, move := range moves {
		t := r.Topics[move.Topic]
		if t == nil {
			continue
		}
		for _, p := range move.Partitions {
			if p.Partition >= 0 && int(p.Partition) < len(t.Partitions) {
				state := &t.Partitions[p.Partition]
				state.Replicas, state.Adding, state.Removing = p.Replicas, p.AddingReplicas, p.RemovingReplicas
			}
		}
	}
}

// checkQuorum fails unless the witness reaches a controller that still leads. A broker without
// one serves its last metadata for ever, and a deposed controller goes on answering other reads.
func (r *reading) checkQuorum(ctx context.Context) error {
	if !r.via.speaks(kmsg.DescribeQuorum, 0) {
		return nil
	}
	req := kmsg.NewPtrDescribeQuorumRequest()
	req.Topics = []kmsg.DescribeQuorumRequestTopic{{
		Topic: "__cluster_metadata", Partitions: []kmsg.DescribeQuorumRequestTopicPartition{{}},
	}}
	resp, err := req.RequestWith(ctx, r.broker(r.via.id))
	if err != nil {
		return err
	}
	err = kerr.ErrorForCode(resp.ErrorCode)
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			err = cmp.Or(err, kerr.ErrorForCode(p.ErrorCode))
		}
	}
	return err
}

func (r *reading) listMoves(ctx context.Context) ([]kmsg.ListPartitionReassignmentsResponseTopic, error) {
	resp, err := kmsg.NewPtrListPartitionReassignmentsRequest().RequestWith(ctx, r.broker(r.via.id))
	if err != nil {
		return nil, err
	}
	return resp.Topics, kerr.ErrorForCode(resp.ErrorCode)
}

// formatTopicID spells an id as Kafka's own tools do.
func formatTopicID(id [16]byte) string { return base64.RawURLEncoding.EncodeToString(id[:]) }

func parseTopicID(spelt string) (id [16]byte) {
	raw, _ := base64.RawURLEncoding.DecodeString(spelt) // a bad id stays zero, which names no topic
	copy(id[:], raw)
	return id
}
