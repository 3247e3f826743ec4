package kafka

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/waybill-operator/waybill/internal/topology"
)

// commitsInFlight bounds the first commits of new groups, for which Kafka has no bulk request.
const commitsInFlight = 16

func (r *reading) readGroups(ctx context.Context, routes []topology.KafkaRoute) {
	for _, route := range routes {
		if route.Group != "" {
			r.Groups[route.Group] = &topology.GroupState{}
		}
	}
	if len(r.Groups) == 0 {
		return
	}
	others := r.describeClassicGroups(ctx)
	if len(others) > 0 && r.via.speaks(kmsg.ConsumerGroupDescribe, 0) {
		r.describeConsumerGroups(ctx, others)
	}
	r.readPositions(ctx)
}

// askCoordinators sends a request about groups to their coordinators. read handles each answer and
// calls done for each group in it; any other group is marked as not read.
func (r *reading) askCoordinators(ctx context.Context, req kmsg.Request, groups []string,
	read func(resp kmsg.Response, done func(group string, err error) *topology.GroupState),
) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	failure := errNotAnswered
	results := make(map[string]error, len(groups))
	for _, shard := range r.client.RequestSharded(ctx, req) {
		switch {
		case denied(shard.Err):
			// The coordinator of these groups was not even named.
			for _, group := range groupsIn(shard) {
				results[group] = shard.Err
			}
		case shard.Err != nil:
			failure = errors.New("its coordinator does not answer")
		default:
			read(shard.Resp, func(group string, err error) *topology.GroupState {
				results[group] = err
				return cmp.Or(r.Groups[group], &topology.GroupState{})
			})
		}
	}
	for _, group := range groups {
		err, answered := results[group]
		if !answered {
			err = failure
		}
		if err != nil {
			r.Groups[group].Err = explain(err, "describe group "+group)
		}
	}
}

func groupsIn(shard kgo.ResponseShard) []string {
	if req, ok := shard.Req.(*kmsg.DescribeGroupsRequest); ok {
		return req.Groups
	}
	return nil // later requests name only groups whose coordinator the first one found
}

// describeClassicGroups returns the groups that the classic protocol does not know.
func (r *reading) describeClassicGroups(ctx context.Context) (others []string) {
	req := kmsg.NewPtrDescribeGroupsRequest()
	req.Groups = slices.Collect(maps.Keys(r.Groups))
	r.askCoordinators(ctx, req, req.Groups, func(resp kmsg.Response, done func(string, error) *topology.GroupState) {
		for _, answer := range resp.(*kmsg.DescribeGroupsResponse).Groups {
			err := kerr.ErrorForCode(answer.ErrorCode)
			if errors.Is(err, kerr.GroupIDNotFound) || err == nil && answer.State == "Dead" {
				others = append(others, answer.Group)
				done(answer.Group, nil)
				continue
			}
			group := done(answer.Group, err)
			group.Rebalancing = rebalancing(answer.State)
			for _, m := range answer.Members {
				member := topology.GroupMember{ClientID: m.ClientID}
				var subscription kmsg.ConsumerMemberMetadata
				if answer.ProtocolType == "consumer" && subscription.ReadFrom(m.ProtocolMetadata) == nil {
					member.Topics = subscription.Topics
				}
				group.Members = append(group.Members, member)
			}
		}
	})
	return others
}

// describeConsumerGroups reads groups of the consumer protocol that came with Kafka 4.0.
func (r *reading) describeConsumerGroups(ctx context.Context, groups []string) {
	req := kmsg.NewPtrConsumerGroupDescribeRequest()
	req.Groups = groups
	r.askCoordinators(ctx, req, groups, func(resp kmsg.Response, done func(string, error) *topology.GroupState) {
		for _, answer := range resp.(*kmsg.ConsumerGroupDescribeResponse).Groups {
			err := kerr.ErrorForCode(answer.ErrorCode)
			if errors.Is(err, kerr.GroupIDNotFound) || errors.Is(err, kerr.UnsupportedVersion) {
				done(answer.Group, nil)
				continue
			}
			group := done(answer.Group, err)
			group.Rebalancing = rebalancing(answer.State)
			for _, m := range answer.Members {
				member := topology.GroupMember{ClientID: m.ClientID}
				if text(m.SubscribedTopicRegex) == "" {
					member.Topics = m.SubscribedTopics
				}
				group.Members = append(group.Members, member)
			}
		}
	})
}

func rebalancing(state string) bool { return state != "Stable" && state != "Empty" }

func (r *reading) readPositions(ctx context.Context) {
	req := kmsg.NewPtrOffsetFetchRequest()
	var groups []string
	for name, group := range r.Groups {
		if group.Err == nil {
			asked := kmsg.NewOffsetFetchRequestGroup()
			asked.Group = name
			req.Groups, groups = append(req.Groups, asked), append(groups, name)
		}
	}
	if len(groups) == 0 {
		return
	}
	r.askCoordinators(ctx, req, groups, func(resp kmsg.Response, done func(string, error) *topology.GroupState) {
		for _, answer := range resp.(*kmsg.OffsetFetchResponse).Groups {
			positions, err := r.positionsOf(answer)
			done(answer.Group, err).Positions = positions
		}
	})
}

func (r *reading) positionsOf(answer kmsg.OffsetFetchResponseGroup) (map[string][]int64, error) {
	if err := kerr.ErrorForCode(answer.ErrorCode); err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return nil, err
	}
	positions := map[string][]int64{}
	for _, committed := range answer.Topics {
		t := r.Topics[committed.Topic]
		if committed.Topic == "" {
			// The client could not put a name to the id, so this may be any of our topics.
			t = r.topicByID(formatTopicID(committed.TopicID))
		}
		if t == nil {
			continue
		}
		offsets := slices.Repeat([]int64{topology.NoOffset}, len(t.Partitions))
		for _, p := range committed.Partitions {
			if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
				return nil, err
			}
			if p.Partition >= 0 && int(p.Partition) < len(offsets) {
				offsets[p.Partition] = p.Offset
			}
		}
		positions[t.Name] = offsets
	}
	return positions, nil
}

func (r *reading) topicByID(id string) *topology.TopicState {
	if r.byID == nil {
		r.byID = make(map[string]*topology.TopicState, len(r.Topics))
		for _, t := range r.Topics {
			r.byID[t.ID] = t
		}
	}
	return r.byID[id]
}

// startGroups commits first offsets. It reads the groups again, so as never to move one that has
// begun since the plan was made; and Kafka refuses the commit while a group has members.
func (a *Admin) startGroups(ctx context.Context, writes []*write) {
	routes := make([]topology.KafkaRoute, len(writes))
	for i, w := range writes {
		routes[i] = topology.KafkaRoute{Topic: w.topic(), Group: w.op.(topology.StartGroup).Group}
	}
	state, err := a.Read(ctx, routes)
	if err != nil {
		failAll(writes, err)
		return
	}
	var commits errgroup.Group
	commits.SetLimit(commitsInFlight)
	for _, w := range writes {
		op := w.op.(topology.StartGroup)
		t, group := state.Topics[w.topic()], state.Groups[op.Group]
		if w.err = cmp.Or(t.Err, t.OffsetsErr(), group.Err); w.err != nil {
			continue
		}
		if w.needless = t.Missing || len(group.Members) > 0 || group.HasOffsets(t.Name); w.needless {
			continue
		}
		commits.Go(func() error {
			w.err = a.commitStart(ctx, op, t)
			return nil
		})
	}
	_ = commits.Wait() // each failure is on its write
	for _, w := range writes {
		// A consumer has joined, or the offsets were gone because the topic is going. The next reading tells.
		if isAny(w.err, kerr.UnknownMemberID, kerr.RebalanceInProgress, kerr.UnknownTopicOrPartition, kerr.UnknownTopicID, kerr.NotLeaderForPartition) {
			w.err, w.needless = nil, true
		}
	}
}

func (a *Admin) commitStart(ctx context.Context, op topology.StartGroup, t *topology.TopicState) error {
	offsets := kmsg.OffsetCommitRequestTopic{Topic: t.Name, TopicID: parseTopicID(t.ID)}
	for i, p := range t.Partitions {
		first := kmsg.NewOffsetCommitRequestTopicPartition()
		first.Partition, first.Offset = int32(i), p.Start
		if op.Latest {
			first.Offset = p.End
		}
		offsets.Partitions = append(offsets.Partitions, first)
	}
	req := kmsg.NewPtrOffsetCommitRequest()
	req.Group, req.Topics = op.Group, []kmsg.OffsetCommitRequestTopic{offsets}
	resp, err := req.RequestWith(ctx, a.writer())
	if err != nil {
		return err
	}
	results := outcomes{}
	for _, answer := range resp.Topics {
		for _, p := range answer.Partitions {
			results.note(t.Name, p.ErrorCode, nil)
		}
	}
	return results.of(t.Name)
}
