package kafka

import (
	"cmp"
	"context"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/waybill-operator/waybill/internal/topology"
)

const (
	leaderRate   = "leader.replication.throttled.rate"
	followerRate = "follower.replication.throttled.rate"

	// moveBytesPerSecond is the rate for a broker that has none.
	moveBytesPerSecond = 50 << 20
)

// moveReplicas starts each reassignment. The mark goes on the topic before any rate is set, so
// that whatever step is the last to happen, the next plan finds all that there is to remove.
func (a *Admin) moveReplicas(ctx context.Context, writes []*write) {
	a.moves.Lock()
	defer a.moves.Unlock()
	for _, w := range onePerTopic(writes) {
		op := w.op.(topology.MoveReplicas)
		if op.Throttle != nil {
			w.err = a.throttle(ctx, w.topic(), op.Throttle)
		}
		if w.err == nil {
			w.err = a.reassign(ctx, op)
		}
	}
}

func (a *Admin) throttle(ctx context.Context, topic string, throttle *topology.Throttle) error {
	r, err := a.readTopics(ctx, []string{topic})
	if err != nil {
		return err
	}
	unrated, err := a.unratedBrokers(ctx, onlineAmong(r.KafkaState, throttle.Brokers))
	if err != nil {
		return err
	}
	// The mark is read again because another topic's move may have handed its rates to this one.
	leaders := topology.WithRated(throttle.Leaders, slices.Concat(r.Topics[topic].Config.ThrottleMark().Rated, unrated))
	lists := settings{topology.ConfigLeaderThrottle: &leaders, topology.ConfigFollowerThrottle: &throttle.Followers}
	if err := a.alterAll(ctx, kmsg.ConfigResourceTypeTopic, []string{topic}, lists); err != nil {
		return err
	}
	return a.setRates(ctx, unrated, new(strconv.Itoa(moveBytesPerSecond)))
}

// unratedBrokers returns those on which neither rate is set, for the broker or for the cluster.
func (a *Admin) unratedBrokers(ctx context.Context, brokers []int32) ([]int32, error) {
	var unrated []int32
	for _, id := range brokers {
		req := kmsg.NewPtrDescribeConfigsRequest()
		for _, name := range []string{strconv.Itoa(int(id)), ""} {
			req.Resources = append(req.Resources, kmsg.DescribeConfigsRequestResource{
				ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: name, ConfigNames: []string{leaderRate, followerRate},
			})
		}
		resp, err := req.RequestWith(ctx, a.broker(id))
		if err != nil {
			return nil, err
		}
		rated := false
		for _, resource := range resp.Resources {
			if err := refusal(resource.ErrorCode, resource.ErrorMessage); err != nil {
				return nil, err
			}
			rated = rated || slices.ContainsFunc(resource.Configs, func(c kmsg.DescribeConfigsResponseResourceConfig) bool {
				return c.Source == kmsg.ConfigSourceDynamicBrokerConfig || c.Source == kmsg.ConfigSourceDynamicDefaultBrokerConfig
			})
		}
		if !rated {
			unrated = append(unrated, id)
		}
	}
	return unrated, nil
}

func (a *Admin) reassign(ctx context.Context, op topology.MoveReplicas) error {
	t := kmsg.AlterPartitionAssignmentsRequestTopic{Topic: op.TopicName()}
	for partition, replicas := range op.Replicas {
		t.Partitions = append(t.Partitions, kmsg.AlterPartitionAssignmentsRequestTopicPartition{Partition: partition, Replicas: replicas})
	}
	req := kmsg.NewPtrAlterPartitionAssignmentsRequest()
	req.Topics = append(req.Topics, t)
	resp, err := req.RequestWith(ctx, a.writer())
	if err != nil {
		return err
	}
	results := outcomes{}
	for _, answer := range resp.Topics {
		for _, p := range answer.Partitions {
			results.note(answer.Topic, p.ErrorCode, p.ErrorMessage)
		}
	}
	return cmp.Or(refusal(resp.ErrorCode, resp.ErrorMessage), results.of(t.Topic))
}

func (a *Admin) releaseThrottles(ctx context.Context, writes []*write) {
	a.moves.Lock()
	defer a.moves.Unlock()
	for _, w := range writes {
		w.err = a.release(ctx, w.topic())
	}
}

// release removes the rates that the topic's mark lists, and then the mark. While Waybill moves
// another topic, that topic's mark takes the rates over.
func (a *Admin) release(ctx context.Context, topic string) error {
	r, err := a.readTopics(ctx, []string{topic})
	if err != nil {
		return err
	}
	if err := r.Topics[topic].Err; err != nil {
		return err
	}
	if rated := r.Topics[topic].Config.ThrottleMark().Rated; len(rated) > 0 {
		heir, err := r.anotherMove(ctx, topic)
		switch {
		case err != nil:
		case heir != nil:
			err = a.handOver(ctx, heir, rated)
		default:
			err = a.setRates(ctx, onlineAmong(r.KafkaState, rated), nil)
		}
		if err != nil {
			return err
		}
	}
	lists := settings{topology.ConfigLeaderThrottle: nil, topology.ConfigFollowerThrottle: nil}
	return a.alterAll(ctx, kmsg.ConfigResourceTypeTopic, []string{topic}, lists)
}

// anotherMove finds a second topic whose replicas Waybill is moving.
func (r *reading) anotherMove(ctx context.Context, except string) (*topology.TopicState, error) {
	moves, err := r.listMoves(ctx)
	if err != nil {
		return nil, err
	}
	var names []string
	for _, move := range moves {
		if move.Topic != except {
			names = append(names, move.Topic)
		}
	}
	moving, err := r.readTopics(ctx, names)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		if t := moving.Topics[name]; t.Config.ThrottleMark().Present() {
			return t, nil
		}
	}
	return nil, nil
}

// handOver adds rates to another topic's mark, and waits until they show there, since the next
// release reads the mark.
func (a *Admin) handOver(ctx context.Context, heir *topology.TopicState, rated []int32) error {
	op := topology.SetTopicConfig{
		OnTopic: topology.OnTopic(heir.Name),
		Key:     topology.ConfigLeaderThrottle,
		Value:   topology.WithRated(heir.Config.LeaderThrottle, rated),
	}
	writes := []*write{{op: op}}
	a.setTopicConfigs(ctx, writes)
	a.settle(ctx, writes)
	return writes[0].err
}

// setRates sets both rates of the brokers, or removes them if rate is nil.
func (a *Admin) setRates(ctx context.Context, brokers []int32, rate *string) error {
	names := make([]string, len(brokers))
	for i, id := range brokers {
		names[i] = strconv.Itoa(int(id))
	}
	return a.alterAll(ctx, kmsg.ConfigResourceTypeBroker, names, settings{leaderRate: rate, followerRate: rate})
}

// alterAll gives several resources the same settings, and returns the first failure.
func (a *Admin) alterAll(ctx context.Context, kind kmsg.ConfigResourceType, names []string, values settings) error {
	if len(names) == 0 {
		return nil
	}
	configs := map[string]settings{}
	for _, name := range names {
		configs[name] = values
	}
	results, err := a.alterConfigs(ctx, kind, configs)
	for _, name := range names {
		err = cmp.Or(err, results.of(name))
	}
	return err
}

// onlineAmong leaves out the brokers that are down, whose settings Kafka neither shows nor changes.
func onlineAmong(state *topology.KafkaState, ids []int32) []int32 {
	var online []int32
	for _, b := range state.OnlineBrokers() {
		if slices.Contains(ids, b.ID) {
			online = append(online, b.ID)
		}
	}
	return online
}
