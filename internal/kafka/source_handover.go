package kafka

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/waybill-operator/waybill/internal/source"
)

const (
	// handoverGrace is how long running handlers get to finish when their partition moves.
	handoverGrace = time.Second
	// handoverTimeout bounds the last commit for partitions that are given up.
	handoverTimeout = 2 * time.Second
)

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

// startOver ends the session with no further commit. After a commit whose
// outcome is unknown, only the group's offsets can tell what is settled.
func (g *groupSession) startOver(cause error) {
	partitions := g.allClaimed()
	g.forget(partitions)
	go g.sink.Revoke(0, claimsOf(partitions)...)
	g.fail(cause)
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
