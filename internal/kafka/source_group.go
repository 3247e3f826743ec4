package kafka

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/waybill-operator/waybill/internal/source"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

const (
	// handoverGrace is how long running handlers get to finish when their partition moves.
	handoverGrace = time.Second
	// handoverTimeout bounds the last commit for partitions that are given up.
	handoverTimeout = 2 * time.Second
	leaveTimeout    = time.Second
	// topicRefresh is how soon a new retry tier, or a new partition, is noticed.
	topicRefresh = 30 * time.Second
)

// groupSession is one client's membership of the group. It outlasts rebalances and broker outages.
type groupSession struct {
	*Source
	sink   source.Sink
	client *kgo.Client
	// fail ends the session.
	fail context.CancelCauseFunc
	// latest has the offsets to start from under StartFrom Latest, if the group had none.
	latest kadm.ListedOffsets

	// committing is held for a whole commit, so that an older one never lands after a newer.
	committing chan struct{}
	kick       chan struct{}
	// writer makes transactions. Like the next two, it is guarded by committing.
	writer       *kgo.Client
	writerIsLone bool
	closeWriter  func()

	mu         sync.Mutex
	partitions map[assignment]*claimedPartition
	// topicIDs has the id under which each topic was fetched.
	topicIDs map[string][16]byte
	// committed is closed, and replaced, after each commit.
	committed chan struct{}
	staged    []*stagedWrite
}

func newGroupSession(s *Source, sink source.Sink) *groupSession {
	return &groupSession{
		Source:     s,
		sink:       sink,
		committing: make(chan struct{}, 1),
		kick:       make(chan struct{}, 1),
		partitions: map[assignment]*claimedPartition{},
		topicIDs:   map[string][16]byte{},
		committed:  make(chan struct{}),
	}
}

func (g *groupSession) options() []kgo.Opt {
	return slices.Concat(g.dialing, packingOptions(), g.fetches.options(), []kgo.Opt{
		kgo.ConsumerGroup(g.kafka.Group),
		kgo.Balancers(newTopicBalancer()),
		kgo.ConsumeRegex(),
		kgo.ConsumeTopics(g.patterns()...),
		kgo.MetadataMaxAge(topicRefresh),
		kgo.ConsumeResetOffset(kgo.NewOffset().AtStart()),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		// Without the markers the commit would stop one short of the end, and show as lag.
		kgo.KeepControlRecords(),
		// A tier that is resumed waits out the fetch that is under way.
		kgo.FetchMaxWait(500 * time.Millisecond),
		kgo.SessionTimeout(g.BrokerTimeout),
		kgo.HeartbeatInterval(min(g.BrokerTimeout/5, time.Second)),
		kgo.DisableAutoCommit(),
		kgo.BlockRebalanceOnPoll(),
		kgo.OnPartitionsAssigned(func(context.Context, *kgo.Client, map[string][]int32) { g.ready.Store(true) }),
		kgo.OnOffsetsFetched(g.takeOver),
		kgo.AdjustFetchOffsetsFn(g.startAtLatest),
		kgo.OnPartitionsRevoked(func(_ context.Context, client *kgo.Client, revoked map[string][]int32) {
			client.ResumeFetchPartitions(revoked)
			g.handOver(g.claimed(revoked))
		}),
		kgo.OnPartitionsLost(func(_ context.Context, client *kgo.Client, lost map[string][]int32) {
			g.ready.Store(false)
			client.ResumeFetchPartitions(lost)
			g.abandon(g.claimed(lost))
		}),
	})
}

// topics are those that must exist.
func (g *groupSession) topics() []string {
	topics := []string{g.kafka.Topic}
	if g.kafka.ReplayTopic != "" {
		topics = append(topics, g.kafka.ReplayTopic)
	}
	return topics
}

// patterns also match the tiers of any earlier or later retry setting, which other members may write.
func (g *groupSession) patterns() []string {
	var patterns []string
	for _, topic := range slices.Concat(g.topics(), g.kafka.RetryTopics, g.kafka.RetiredRetryTopics) {
		patterns = append(patterns, "^"+regexp.QuoteMeta(topic)+"$")
	}
	if g.kafka.DeadLetterTopic != "" {
		patterns = append(patterns, "^"+regexp.QuoteMeta(g.kafka.Group+"."+g.kafka.Topic)+`\.retry\.\d+(ms|s|m|h|d)$`)
	}
	return patterns
}

func (g *groupSession) run(ctx context.Context) error {
	if g.kafka.StartFrom == delivery.Latest {
		if err := g.fixLatest(ctx); err != nil {
			return fmt.Errorf("find where group %s starts: %w", g.kafka.Group, err)
		}
	}
	ctx, g.fail = context.WithCancelCause(ctx)
	defer g.fail(nil)
	// The client outlives ctx, for the last commit.
	clientCtx, stopClient := context.WithCancel(context.WithoutCancel(ctx))
	defer stopClient()
	g.fetches.waiting.Store(0) // the last session's records went with its client
	var err error
	if g.client, err = kgo.NewClient(append(g.options(), kgo.WithContext(clientCtx))...); err != nil {
		return err
	}

	var background sync.WaitGroup
	background.Go(func() { g.commitLoop(clientCtx) })
	background.Go(func() { g.watchTopics(ctx) })
	g.pollLoop(ctx)

	g.ready.Store(false)
	g.handOver(g.allClaimed())
	leaveCtx, cancel := context.WithTimeout(clientCtx, leaveTimeout)
	defer cancel()
	_ = g.client.LeaveGroupContext(leaveCtx) // else the session timeout does it
	stopClient()
	g.client.Close()
	background.Wait()
	g.dropWriter()
	return context.Cause(ctx)
}

// watchTopics says why nothing arrives, since a pattern that matches no topic is no error to the client.
func (g *groupSession) watchTopics(ctx context.Context) {
	pauses := delivery.Backoff{Initial: time.Second, Multiplier: 2, Max: topicRefresh}
	for round := 1; source.Sleep(ctx, pauses.Delay(round)); round++ {
		known := g.client.GetConsumeTopics()
		missing := slices.DeleteFunc(g.topics(), func(topic string) bool { return slices.Contains(known, topic) })
		if len(missing) == 0 {
			continue
		}
		pingCtx, cancel := context.WithTimeout(ctx, dialTimeout)
		err := g.client.Ping(pingCtx)
		cancel()
		switch {
		case ctx.Err() != nil:
		case err != nil:
			g.Logger.Warn("Cannot reach Kafka, and trying again", "error", err)
		default:
			g.Logger.Warn("Waiting for topics: check that the policy is Ready and that this user may read them", "topics", missing)
			g.client.ForceMetadataRefresh()
		}
	}
}

// fixLatest gives a group with no offsets its starting point before it joins.
// Left to the client, "latest" would move with each restart and skip messages.
func (g *groupSession) fixLatest(ctx context.Context) error {
	client, err := kgo.NewClient(g.dialing...)
	if err != nil {
		return err
	}
	defer client.Close()
	admin := kadm.NewClient(client)
	committed, err := admin.FetchOffsets(ctx, g.kafka.Group)
	if err != nil && !errors.Is(err, kerr.GroupIDNotFound) || len(committed[g.kafka.Topic]) > 0 {
		return err
	}
	if g.latest, err = admin.ListCommittedOffsets(ctx, g.kafka.Topic); err != nil {
		return err
	}
	if err := g.latest.Error(); err != nil {
		return err
	}
	// A group with members refuses this. The offsets are then committed with the first record.
	_, err = admin.CommitOffsets(ctx, g.kafka.Group, g.latest.Offsets())
	return err
}

func (g *groupSession) startAtLatest(_ context.Context, offsets map[string]map[int32]kgo.Offset) (map[string]map[int32]kgo.Offset, error) {
	for partition, offset := range offsets[g.kafka.Topic] {
		if end, known := g.latest.Lookup(g.kafka.Topic, partition); known && offset.EpochOffset().Offset < 0 {
			offsets[g.kafka.Topic][partition] = kgo.NewOffset().At(end.Offset)
		}
	}
	return offsets, nil
}

// takeOver reads the checkpoints of newly assigned partitions. An error has the client join again.
func (g *groupSession) takeOver(_ context.Context, _ *kgo.Client, response *kmsg.OffsetFetchResponse) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, topic := range response.Groups[0].Topics {
		for _, fetched := range topic.Partitions {
			where := assignment{topic.Topic, fetched.Partition}
			var metadata string
			if fetched.Metadata != nil {
				metadata = *fetched.Metadata
			}
			inherited, err := decodeCheckpoint(fetched.Offset, metadata)
			err = errors.Join(err, kerr.ErrorForCode(fetched.ErrorCode))
			if errors.Is(err, source.ErrUnreadable) {
				g.Logger.Warn("Starting from the committed offset alone", "topic", where.topic, "partition", where.partition, "error", err)
			} else if err != nil && !g.tierIsGone(where.topic, err) {
				return fmt.Errorf("offset of %s partition %d: %w", where.topic, where.partition, err)
			}
			g.install(claimPartition(where, inherited, g.self))
		}
	}
	return nil
}

// install puts p in the place of any earlier claim to its partition. It needs the lock.
func (g *groupSession) install(p *claimedPartition) {
	if old := g.partitions[p.assignment]; old != nil {
		old.claim.End()
		go g.sink.Revoke(0, old.claim)
	}
	p.session, g.partitions[p.assignment] = g, p
}

// tierIsGone reports whether err is only that of a retired tier which has been deleted.
func (g *groupSession) tierIsGone(topic string, err error) bool {
	return topic != g.kafka.Topic && topicIsGone(err)
}

func topicIsGone(err error) bool {
	return errors.Is(err, kerr.UnknownTopicOrPartition) || errors.Is(err, kerr.UnknownTopicID)
}

// claimed returns the named partitions.
func (g *groupSession) claimed(named map[string][]int32) []*claimedPartition {
	return slices.DeleteFunc(g.allClaimed(), func(p *claimedPartition) bool { return !slices.Contains(named[p.topic], p.partition) })
}

func (g *groupSession) allClaimed() []*claimedPartition {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Collect(maps.Values(g.partitions))
}

// handOver stops the work on partitions, and commits what was finished.
func (g *groupSession) handOver(partitions []*claimedPartition) {
	if len(partitions) == 0 {
		return
	}
	g.sink.Revoke(handoverGrace, claimsOf(partitions)...)
	g.mu.Lock()
	for _, p := range partitions {
		if p.announced != 0 {
			p.owner = 0
			p.clearMarks()
			p.version++
		}
	}
	g.mu.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), handoverTimeout)
	defer cancel()
	for try := 1; ; try++ {
		err := g.commit(ctx)
		if err == nil {
			break
		}
		if !source.Sleep(ctx, source.RetryPause.Delay(try)) {
			g.Logger.Warn("The last commit failed, so the next consumer repeats some messages", "error", err)
			break
		}
	}
	g.forget(partitions)
}

// abandon stops the work on partitions that another member may already have.
func (g *groupSession) abandon(partitions []*claimedPartition) {
	g.forget(partitions)
	g.sink.Revoke(0, claimsOf(partitions)...)
}

func (g *groupSession) forget(partitions []*claimedPartition) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, p := range partitions {
		p.claim.End()
		if g.partitions[p.assignment] == p {
			delete(g.partitions, p.assignment)
		}
	}
}

func claimsOf(partitions []*claimedPartition) []*source.Claim {
	claims := make([]*source.Claim, len(partitions))
	for i, p := range partitions {
		claims[i] = p.claim
	}
	return claims
}
