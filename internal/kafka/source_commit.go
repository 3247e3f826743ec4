package kafka

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/waybill-operator/waybill/internal/source"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

const (
	// commitInterval bounds how much finished work a crash repeats.
	commitInterval = 100 * time.Millisecond
	commitTimeout  = 10 * time.Second
)

// offsetWrite is what one commit says of one partition.
type offsetWrite struct {
	partition *claimedPartition
	version   uint64
	offset    kgo.EpochOffset
	metadata  string
}

func (g *groupSession) commitLoop(ctx context.Context) {
	ticker := time.NewTicker(commitInterval)
	defer ticker.Stop()
	complain := source.Complainer(g.Logger, "Cannot commit offsets, and trying again")
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		case <-g.kick:
		}
		err := g.commit(ctx)
		if err == nil || ctx.Err() != nil {
			continue
		}
		if !errors.Is(err, kerr.RebalanceInProgress) && !errors.Is(err, kerr.IllegalGeneration) && !errors.Is(err, delivery.ErrRevoked) {
			complain(err)
		}
		source.Sleep(ctx, source.RetryPause.Initial)
	}
}

func (g *groupSession) commitSoon() {
	select {
	case g.kick <- struct{}{}:
	default:
	}
}

// awaitSaved waits until the broker has the given version of p, or a later one.
func (g *groupSession) awaitSaved(ctx context.Context, p *claimedPartition, version uint64) error {
	for {
		g.mu.Lock()
		saved, committed := p.saved >= version, g.committed
		g.mu.Unlock()
		if saved {
			return nil
		}
		g.commitSoon()
		select {
		case <-committed:
		case <-p.claim.Held().Done():
			return delivery.ErrRevoked
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// commit writes the checkpoints that have changed, in a transaction if any records are staged.
func (g *groupSession) commit(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, commitTimeout)
	defer cancel()
	select {
	case g.committing <- struct{}{}:
		defer func() { <-g.committing }()
	case <-ctx.Done():
		return ctx.Err()
	}
	var err error
	if staged := g.takeStaged(); len(staged) > 0 {
		err = g.commitTransaction(ctx, staged)
	}
	// After a transaction too, for what changed meanwhile, and because one may keep failing.
	if writes := g.changes(nil); len(writes) > 0 && (err != nil || !g.hasStaged()) {
		err = errors.Join(err, g.commitOffsets(ctx, writes))
	}
	return err
}

// changes lists what to commit, with the staged records' offsets counted as settled.
func (g *groupSession) changes(staged []*stagedWrite) []offsetWrite {
	settled := map[*claimedPartition][]int64{}
	for _, s := range staged {
		settled[s.partition] = append(settled[s.partition], s.offset)
	}
	var writes []offsetWrite
	var snapshots []checkpoint
	g.mu.Lock()
	for _, p := range g.partitions {
		if p.version != p.saved || settled[p] != nil {
			writes, snapshots = append(writes, offsetWrite{partition: p, version: p.version}), append(snapshots, p.snapshot(settled[p]))
		}
	}
	g.mu.Unlock()
	for i, c := range snapshots {
		writes[i].metadata = c.encode(g.Settings.Guarantee == delivery.AtMostOnce)
		// The epoch lets the next owner notice a cut log, and is known only for the last record read.
		if writes[i].offset = (kgo.EpochOffset{Epoch: -1, Offset: c.base()}); len(c.pending) == 0 {
			writes[i].offset.Epoch = c.epoch
		}
	}
	return writes
}

// stillOurs must be asked after the group's generation is read. A member that
// lost a partition and joined again could otherwise commit over the new owner.
func stillOurs(writes []offsetWrite) error {
	for _, write := range writes {
		if write.partition.claim.Held().Err() != nil {
			return delivery.ErrRevoked
		}
	}
	return nil
}

func (g *groupSession) commitOffsets(ctx context.Context, writes []offsetWrite) error {
	offsets := map[string]map[int32]kgo.EpochOffset{}
	byPartition := map[assignment]offsetWrite{}
	for _, write := range writes {
		where := write.partition.assignment
		if offsets[where.topic] == nil {
			offsets[where.topic] = map[int32]kgo.EpochOffset{}
		}
		offsets[where.topic][where.partition], byPartition[where] = write.offset, write
	}
	ctx = kgo.PreCommitFnContext(ctx, func(request *kmsg.OffsetCommitRequest) error {
		for _, topic := range request.Topics {
			for i := range topic.Partitions {
				topic.Partitions[i].Metadata = new(byPartition[assignment{topic.Topic, topic.Partitions[i].Partition}].metadata)
			}
		}
		return stillOurs(writes)
	})

	var failure error
	var saved []offsetWrite
	g.client.CommitOffsetsSync(ctx, offsets, func(_ *kgo.Client, _ *kmsg.OffsetCommitRequest, response *kmsg.OffsetCommitResponse, err error) {
		if failure = err; err != nil {
			// Landing late, it would undo a later transaction's offsets. A new generation rules that out.
			if g.Transactional && !errors.Is(err, delivery.ErrRevoked) {
				g.startOver(fmt.Errorf("the outcome of a commit is unknown: %w", err))
			}
			return
		}
		for _, topic := range response.Topics {
			for _, partition := range topic.Partitions {
				write, known := byPartition[assignment{topic.Topic, partition.Partition}]
				if err := kerr.ErrorForCode(partition.ErrorCode); err != nil && !g.tierIsGone(topic.Topic, err) {
					failure = fmt.Errorf("%s partition %d: %w", topic.Topic, partition.Partition, err)
				} else if known {
					saved = append(saved, write)
				}
			}
		}
	})
	g.markSaved(saved, nil)
	return failure
}

func (g *groupSession) markSaved(writes []offsetWrite, staged []*stagedWrite) {
	if len(writes) == 0 {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, write := range writes {
		write.partition.saved = write.version
	}
	for _, s := range staged {
		s.partition.settle(s.offset)
		s.partition.version-- // the commit already had it
		s.done <- nil
	}
	close(g.committed)
	g.committed = make(chan struct{})
}
