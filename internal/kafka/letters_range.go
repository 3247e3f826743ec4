package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/waybill-operator/waybill/internal/letters"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

const (
	// rangeSilence is how long records that are known to exist may take to come.
	rangeSilence = 30 * time.Second
	// rangeFetchBytes is a little over a producer's usual batch, and of usual letters makes one read.
	// The client fetches again only when all of a fetch is taken.
	rangeFetchBytes = 1100 << 10
)

// rangeReader reads the committed records of a topic between fixed offsets.
type rangeReader struct {
	client  *kgo.Client
	fetches *fetchBudget
	topic   string
	ends    map[int32]int64
	// open has the partitions that are not yet read to their end.
	open map[int32]bool
	// lastRecordEnd is the offset after each partition's last record that was no transaction marker.
	lastRecordEnd map[int32]int64
}

func newRangeReader(c *delivery.KafkaConnection, topic string) (*rangeReader, error) {
	dialing, err := ClientOptions(c, replayClientID)
	if err != nil {
		return nil, err
	}
	r := &rangeReader{topic: topic, ends: map[int32]int64{}, open: map[int32]bool{}, lastRecordEnd: map[int32]int64{}}
	if r.fetches, err = newFetchBudget(dialing, rangeFetchBytes, letters.MaxBatchBytes, maxUnpackedBatch); err != nil {
		return nil, err
	}
	r.client, err = kgo.NewClient(slices.Concat(dialing, packingOptions(), r.fetches.options(), []kgo.Opt{
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{topic: {}}),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		// A range can end in a marker, and would seem never to end without it.
		kgo.KeepControlRecords(),
		kgo.FetchMaxWait(100 * time.Millisecond),
	})...)
	return r, err
}

// start begins to read partitions whose ends are set.
func (r *rangeReader) start(from map[int32]int64) {
	offsets := map[int32]kgo.Offset{}
	for partition, offset := range from {
		if offset < r.ends[partition] {
			r.open[partition], offsets[partition] = true, kgo.NewOffset().At(offset)
		}
	}
	r.client.AddConsumePartitions(map[string]map[int32]kgo.Offset{r.topic: offsets})
}

func (r *rangeReader) finished() bool { return len(r.open) == 0 }

// next returns up to limit records, and none once all ranges are read.
func (r *rangeReader) next(ctx context.Context, limit int) ([]*kgo.Record, error) {
	ctx, cancel := context.WithTimeout(ctx, rangeSilence)
	defer cancel()
	records := make([]*kgo.Record, 0, limit)
	for len(records) == 0 && !r.finished() {
		fetches := r.client.PollRecords(ctx, limit)
		r.fetches.polled(r.client, len(r.open))
		for _, failed := range fetches.Errors() {
			if !errors.Is(failed.Err, errFetchBudget) {
				return nil, explain(failed.Err, fmt.Sprint("read topic ", r.topic))
			}
		}
		for record := range fetches.RecordsAll() {
			end := r.ends[record.Partition]
			if record.Offset < end && !record.Attrs.IsControl() {
				records, r.lastRecordEnd[record.Partition] = append(records, record), record.Offset+1
			}
			if record.Offset+1 >= end && r.open[record.Partition] {
				delete(r.open, record.Partition)
				r.client.PauseFetchPartitions(map[string][]int32{r.topic: {record.Partition}})
			}
		}
	}
	return records, nil
}
