package kafka

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func batchHeader(first int64, records int32, producer int64, attributes int16) []byte {
	batch := kmsg.RecordBatch{
		FirstOffset: first, Length: 49, Magic: 2, Attributes: attributes,
		LastOffsetDelta: records - 1, ProducerID: producer, NumRecords: records,
	}
	return batch.AppendTo(nil)
}

// interleavedLog has producer 1 abort and then commit, while producer 2 commits.
var interleavedLog = slices.Concat(
	batchHeader(0, 3, 1, 0x10), batchHeader(3, 2, 2, 0x10), batchHeader(5, 1, 1, 0x30),
	batchHeader(6, 4, 1, 0x10), batchHeader(10, 1, 2, 0x30), batchHeader(11, 1, 1, 0x30),
)

func scanOf(log []byte, from int64) scan {
	return scan{from: from, first: from, next: from}.extend(&kmsg.FetchResponseTopicPartition{
		RecordBatches:       log,
		AbortedTransactions: []kmsg.FetchResponseTopicPartitionAbortedTransaction{{ProducerID: 1, FirstOffset: 0}},
	})
}

func TestScanCountsWhatAConsumerWouldGet(t *testing.T) {
	t.Parallel()
	assert.Equal(t, scan{from: 0, first: 3, next: 12, messages: 6}, scanOf(interleavedLog, 0))
	assert.Equal(t, scan{from: 8, first: 8, next: 12, messages: 2}, scanOf(interleavedLog, 8), "from inside a batch")
	assert.Equal(t, scan{from: 10, first: 12, next: 12}, scanOf(interleavedLog, 10), "markers alone")
	assert.Equal(t, scan{from: 0, first: 3, next: 11, messages: 6}, scanOf(interleavedLog[:len(interleavedLog)-1], 0), "cut short")
}

func FuzzScanNeverGoesBackOrCountsMoreThanItPassed(f *testing.F) {
	f.Add(interleavedLog, uint32(4))
	f.Fuzz(func(t *testing.T, log []byte, from uint32) {
		s := scanOf(log, int64(from))
		assert.True(t, s.from <= s.first && s.first <= s.next && s.messages >= 0 && s.messages <= s.next-s.first, "%+v", s)
	})
}
