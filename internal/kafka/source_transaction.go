package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/waybill-operator/waybill/internal/source"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

// transactionBatchBytes is under the default limit of a topic.
const transactionBatchBytes = 1_000_000

// stagedWrite is a handled record and what is to be written for it. Many share one transaction.
type stagedWrite struct {
	recordReceipt
	outputs []delivery.Message
	// alone gets it a transaction of its own, after a refusal that may have been a neighbour's.
	alone bool
	done  chan error
}

// transact settles d and writes outputs, both or neither. It takes no context:
// giving up on a transaction that may yet commit would have d handled twice.
func (s *Source) transact(d *source.Delivery, outputs []delivery.Message) error {
	if len(outputs) == 0 {
		s.Ack(d)
		return nil
	}
	staged := &stagedWrite{recordReceipt: receiptOf(d), outputs: outputs, done: make(chan error, 1)}
	staged.partition.session.stage(staged)
	select {
	case err := <-staged.done:
		return err
	case <-d.Claim.Held().Done():
		return delivery.ErrRevoked
	}
}

func (g *groupSession) stage(staged ...*stagedWrite) {
	g.mu.Lock()
	g.staged = append(g.staged, staged...)
	g.mu.Unlock()
	g.commitSoon()
}

func (g *groupSession) hasStaged() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return len(g.staged) > 0
}

// takeStaged returns the writes for the next transaction.
func (g *groupSession) takeStaged() []*stagedWrite {
	g.mu.Lock()
	defer g.mu.Unlock()
	staged := slices.DeleteFunc(g.staged, func(s *stagedWrite) bool { return s.partition.claim.Held().Err() != nil })
	g.staged = nil
	if i := slices.IndexFunc(staged, func(s *stagedWrite) bool { return s.alone }); i >= 0 {
		lone := staged[i]
		g.staged = slices.Delete(staged, i, i+1)
		g.commitSoon()
		return []*stagedWrite{lone}
	}
	return staged
}

// commitTransaction answers each staged write, or stages it again.
func (g *groupSession) commitTransaction(ctx context.Context, staged []*stagedWrite) error {
	member, generation := g.client.GroupMetadata()
	writes := g.changes(staged)
	again, err := g.produceStaged(ctx, staged)
	if err == nil {
		err = g.addOffsets(ctx, member, generation, writes, staged)
	}
	if err != nil {
		g.abort(ctx)
		g.stage(again...)
		return err
	}
	if err := g.writer.EndTransaction(ctx, kgo.TryCommit); err != nil {
		g.startOver(fmt.Errorf("the outcome of a transaction is unknown: %w", err))
		g.abort(ctx)
		return err
	}
	g.markSaved(writes, staged)
	return nil
}

// produceStaged begins a transaction and writes the outputs. It answers the
// writes that can be blamed for an error, and returns the others.
func (g *groupSession) produceStaged(ctx context.Context, staged []*stagedWrite) (others []*stagedWrite, err error) {
	if err := g.begin(ctx, staged[0].alone); err != nil {
		return staged, err
	}
	// A record in flight ignores its context, so closing the client is what ends the wait.
	defer context.AfterFunc(ctx, g.closeWriter)()
	var records []*kgo.Record
	owners := map[*kgo.Record]*stagedWrite{}
	for _, s := range staged {
		for i := range s.outputs {
			output := Record(&s.outputs[i])
			records, owners[output] = append(records, output), s
		}
	}
	lone, atOnce := staged[0].alone, len(records)
	if lone {
		atOnce = 1
	}
	var results kgo.ProduceResults
	for chunk := range slices.Chunk(records, atOnce) {
		sent := g.writer.ProduceSync(ctx, chunk...)
		if results = append(results, sent...); sent.FirstErr() != nil {
			break
		}
	}
	verdicts := map[*stagedWrite]error{}
	for _, result := range results {
		if result.Err == nil {
			continue
		}
		s := owners[result.Record]
		err = fmt.Errorf("write to topic %q: %w", result.Record.Topic, result.Err)
		switch {
		case topicIsGone(err), errors.Is(err, kerr.TopicAuthorizationFailed):
			verdicts[s] = delivery.Unavailable(err)
		case blamesBatch(err) && lone:
			verdicts[s] = delivery.Permanent(err)
		case blamesBatch(err):
			s.alone = true
		}
	}
	for _, s := range staged {
		if verdict := verdicts[s]; verdict != nil {
			s.done <- verdict
		} else {
			others = append(others, s)
		}
	}
	return others, err
}

// begin opens a transaction. That of a lone write sends each record by itself and
// whatever its size, so that a refusal is the broker's verdict on that record.
func (g *groupSession) begin(ctx context.Context, lone bool) error {
	if g.writerIsLone != lone {
		g.dropWriter()
	}
	if g.writer == nil {
		g.writerIsLone = lone
		batchBytes := int32(transactionBatchBytes)
		if lone {
			batchBytes = maxBatchLimit
		}
		// Later versions name topics by id, and need a protocol that only the client's own session speaks.
		versions := kversion.Stable()
		versions.SetMaxKeyVersion(int16(kmsg.TxnOffsetCommit), 4)
		writer, err := kgo.NewClient(slices.Concat(g.dialing, compressingProducer(), []kgo.Opt{
			kgo.TransactionalID(g.transactionalID()),
			kgo.TransactionTimeout(g.BrokerTimeout),
			kgo.MaxVersions(versions),
			kgo.ConcurrentTransactionsBackoff(5 * time.Millisecond),
			kgo.ProducerBatchMaxBytes(batchBytes),
		})...)
		if err != nil {
			return err
		}
		g.writer, g.closeWriter = writer, sync.OnceFunc(writer.Close)
	}
	// BeginTransaction would fetch the id with no deadline.
	if _, _, err := g.writer.ProducerID(ctx); err != nil {
		return err
	}
	return g.writer.BeginTransaction()
}

// transactionalID is this process's own. It is the group's generation that fences a stale member.
func (g *groupSession) transactionalID() string {
	return fmt.Sprintf("%s.waybill.%016x", g.kafka.Group, g.self)
}

// addOffsets makes the checkpoints part of the transaction. The client's own
// session would commit all that was fetched, and not only what is finished.
func (g *groupSession) addOffsets(ctx context.Context, member string, generation int32, writes []offsetWrite, staged []*stagedWrite) error {
	for _, s := range staged {
		if s.partition.claim.Held().Err() != nil {
			return delivery.ErrRevoked
		}
	}
	if err := stillOurs(writes); err != nil {
		return err
	}
	id, epoch, err := g.writer.ProducerID(ctx)
	if err != nil {
		return err
	}
	add := kmsg.NewPtrAddOffsetsToTxnRequest()
	add.TransactionalID, add.ProducerID, add.ProducerEpoch, add.Group = g.transactionalID(), id, epoch, g.kafka.Group
	added, err := add.RequestWith(ctx, g.writer)
	if err == nil {
		err = kerr.ErrorForCode(added.ErrorCode)
	}
	if err != nil {
		return err
	}

	commit := kmsg.NewPtrTxnOffsetCommitRequest()
	commit.TransactionalID, commit.ProducerID, commit.ProducerEpoch = add.TransactionalID, id, epoch
	commit.Group, commit.MemberID, commit.Generation = g.kafka.Group, member, generation
	for _, write := range writes {
		partition := kmsg.NewTxnOffsetCommitRequestTopicPartition()
		partition.Partition, partition.Metadata = write.partition.partition, &write.metadata
		partition.Offset, partition.LeaderEpoch = write.offset.Offset, write.offset.Epoch
		i := slices.IndexFunc(commit.Topics, func(t kmsg.TxnOffsetCommitRequestTopic) bool { return t.Topic == write.partition.topic })
		if i < 0 {
			i = len(commit.Topics)
			commit.Topics = append(commit.Topics, kmsg.TxnOffsetCommitRequestTopic{Topic: write.partition.topic})
		}
		commit.Topics[i].Partitions = append(commit.Topics[i].Partitions, partition)
	}
	committed, err := commit.RequestWith(ctx, g.writer)
	if err != nil {
		return err
	}
	for _, topic := range committed.Topics {
		settles := slices.ContainsFunc(staged, func(s *stagedWrite) bool { return s.partition.topic == topic.Topic })
		for _, partition := range topic.Partitions {
			if err := kerr.ErrorForCode(partition.ErrorCode); err != nil && (settles || !g.tierIsGone(topic.Topic, err)) {
				return fmt.Errorf("%s partition %d: %w", topic.Topic, partition.Partition, err)
			}
		}
	}
	return g.checkSameTopics(ctx, commit.Topics)
}

// abort ends the transaction and the client. If the broker does not hear of it,
// the next client's first request aborts it, or else its timeout does.
func (g *groupSession) abort(ctx context.Context) {
	if g.writer == nil {
		return
	}
	if ctx.Err() == nil {
		_ = g.writer.EndTransaction(ctx, kgo.TryAbort)
	}
	g.dropWriter()
}

func (g *groupSession) dropWriter() {
	if g.writer != nil {
		g.closeWriter()
		g.writer = nil
	}
}
