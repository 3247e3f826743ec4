package kafka

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/waybill-operator/waybill/internal/source"
)

// pollLoop offers records to the engine as it has room, until ctx ends.
func (g *groupSession) pollLoop(ctx context.Context) {
	// largest follows the size of recent records, to turn room in bytes into a count.
	largest := g.MaxInFlightBytes
	complain := source.Complainer(g.Logger, "Cannot fetch, and trying again")
	for ctx.Err() == nil {
		messages, bytes, err := g.sink.Room(ctx)
		if err != nil {
			return
		}
		limit := min(messages, max(bytes/largest, 1))
		offers, nextDue := g.admitDue(limit)
		if len(offers) == 0 {
			fetches := g.poll(ctx, limit, nextDue)
			g.noteTopicIDs(fetches)
			offers = g.admitFetched(fetches)
			g.client.AllowRebalance()
			g.fetches.polled(g.client, g.sourcePartitions())
			g.heed(ctx, fetches, complain)
		}
		if len(offers) == 0 {
			continue
		}
		largest = 0
		for _, d := range offers {
			largest = max(largest, d.Size)
		}
		g.announce(ctx, offers)
		g.sink.Offer(offers...)
	}
}

// heed acts on the errors of a poll.
func (g *groupSession) heed(ctx context.Context, fetches kgo.Fetches, complain func(error, ...any)) {
	unknown := map[string]struct{}{}
	fetches.EachError(func(topic string, _ int32, err error) {
		if errors.Is(err, kerr.UnknownTopicID) {
			unknown[topic] = struct{}{}
		}
		switch {
		case errors.Is(err, kgo.ErrMaxDecompress):
			// The client says this once.
			g.Logger.Error("Not reading a partition past a batch that is too large: raise MaxInFlightBytes to its unpacked size, or move the group's offset past it",
				"limit", g.fetches.largestBatch, "error", err)
		case !errors.Is(err, context.Canceled) && !errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, errFetchBudget) && !g.tierIsGone(topic, err):
			complain(err, "topic", topic)
		}
	})
	for topic := range unknown {
		// A client only ever reads the first topic of a name, so it takes the next session's to read this one.
		if g.exists(ctx, topic) {
			g.fail(errMadeAgain(topic))
		}
	}
}

func (g *groupSession) sourcePartitions() (count int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for where := range g.partitions {
		if where.topic == g.kafka.Topic {
			count++
		}
	}
	return count
}

func (g *groupSession) poll(ctx context.Context, limit int, until time.Time) kgo.Fetches {
	if !until.IsZero() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, until)
		defer cancel()
	}
	return g.client.PollRecords(ctx, limit)
}

// announce waits until each partition's checkpoint names this process, so that
// the next owner knows of a crash even if the very first record causes it.
func (g *groupSession) announce(ctx context.Context, offers []*source.Delivery) {
	var last *claimedPartition
	for _, d := range offers {
		// Only this goroutine writes announced.
		if p := receiptOf(d).partition; p != last {
			last = p
			if g.awaitSaved(ctx, p, p.announced) != nil {
				p.claim.Close()
			}
		}
	}
}

// admitFetched runs while rebalances are blocked, so every record belongs to a present claim.
func (g *groupSession) admitFetched(fetches kgo.Fetches) (offers []*source.Delivery) {
	now := time.Now()
	var waiting []*claimedPartition
	fetches.EachPartition(func(fetched kgo.FetchTopicPartition) {
		if len(fetched.Records) == 0 {
			return
		}
		where := assignment{fetched.Topic, fetched.Partition}
		arrivals := make([]arrival, len(fetched.Records))
		for i, r := range fetched.Records {
			if arrivals[i] = readRecord(r, fetched.HighWatermark, g.kafka); g.firsts.isCopy(where, arrivals[i]) {
				arrivals[i].delivery = nil
			}
		}
		g.mu.Lock()
		defer g.mu.Unlock()
		p := g.partitions[where]
		switch rewound := p != nil && arrivals[0].offset < p.position; {
		case p == nil, rewound && p.announced != 0:
			// Going on from here would pass over what is unsettled. The next session starts from the commit.
			g.fail(fmt.Errorf("%s partition %d was not read from where this consumer had got to", where.topic, where.partition))
			return
		case rewound:
			g.Logger.Warn("Reading a partition afresh, since its log no longer reaches the group's offset",
				"topic", where.topic, "partition", where.partition, "offset", arrivals[0].offset)
			p = claimPartition(where, checkpoint{next: arrivals[0].offset, epoch: -1}, g.self)
			g.install(p)
		}
		p.early = append(p.early, arrivals...)
		if offers = p.admitEarly(offers, len(offers)+len(arrivals), now); len(p.early) > 0 {
			waiting = append(waiting, p)
		}
	})
	g.holdEarly(waiting, now)
	return offers
}
