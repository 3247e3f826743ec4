package kafka

import (
	"errors"
	"slices"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	minFetchBytes, maxFetchBytes = 8 << 10, 32 << 20
	// usualBrokers is how many fetches are taken to be under way.
	usualBrokers = 3
	// maxUnpackedBatch bounds one batch, which a megabyte of zeros would take to gigabytes. It allows zstd's largest usual window.
	maxUnpackedBatch = 128 << 20
)

// errFetchBudget leaves a batch for a later fetch.
var errFetchBudget = errors.New("enough is unpacked for now")

// fetchBudget bounds the memory of fetched records. Kafka's own limits count
// compressed bytes, and the client unpacks a whole fetch as it arrives.
type fetchBudget struct {
	kgo.Decompressor
	wire, unpacked int64
	largestBatch   int

	// waiting is what has been unpacked and not yet polled.
	waiting atomic.Int64
	// ratio is how much the last batch grew.
	ratio atomic.Int64
}

// newFetchBudget allows a fetch so many bytes on the wire, and all of them together so many once unpacked.
func newFetchBudget(dialing []kgo.Opt, wire, unpacked, largestBatch int) (*fetchBudget, error) {
	// Only a client can make a decompressor that has a bound. This one is never used, and so dials nothing.
	maker, err := kgo.NewClient(append(slices.Clip(dialing), kgo.MaxDecompressBatchBytes(largestBatch), kgo.DisableClientMetrics())...)
	if err != nil {
		return nil, err
	}
	defer maker.Close()
	return &fetchBudget{
		Decompressor: maker.OptValue(kgo.WithDecompressor).(kgo.Decompressor),
		wire:         int64(min(max(wire, minFetchBytes), maxFetchBytes)),
		unpacked:     int64(max(unpacked, 1)),
		largestBatch: largestBatch,
	}, nil
}

func (b *fetchBudget) options() []kgo.Opt {
	return []kgo.Opt{kgo.WithDecompressor(b), kgo.FetchMaxBytes(int32(b.wire)), kgo.FetchMaxPartitionBytes(int32(b.wire))}
}

// Decompress implements [kgo.Decompressor]. After an error the client keeps the
// batches before it, and asks for the rest again.
func (b *fetchBudget) Decompress(packed []byte, codec kgo.CompressionCodecType) ([]byte, error) {
	if b.waiting.Load() >= b.unpacked {
		return nil, errFetchBudget
	}
	unpacked, err := b.Decompressor.Decompress(packed, codec)
	b.waiting.Add(int64(len(unpacked)))
	b.ratio.Store(int64(len(unpacked) / max(len(packed), 1)))
	return unpacked, err
}

// polled frees what a poll took, and sizes the next fetches so that little is
// fetched twice. Sharing a fetch among partitions brings more keys at once.
func (b *fetchBudget) polled(client *kgo.Client, partitions int) {
	b.waiting.Store(client.BufferedFetchBytes())
	size := min(b.wire, max(b.unpacked/usualBrokers/max(b.ratio.Load(), 1), minFetchBytes))
	client.UpdateFetchMaxBytes(int32(size), int32(max(size/int64(max(partitions/usualBrokers, 1)), minFetchBytes)))
}
