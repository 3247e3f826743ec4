package kafka

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/waybill-operator/waybill/internal/source"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

const leaveTimeout = time.Second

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
