package kafka

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/waybill-operator/waybill/internal/letters"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

// rangeSilence is how long records that are known to exist may take to come.
const rangeSilence = 30 * time.Second

// rangeReader reads the committed records of a topic between fixed offsets.
type rangeReader struct {
	client *kgo.Client
	topic  string
	ends   map[int32]int64
	// open has the partitions that are not yet read to their end.
	open map[int32]bool
	// lastRecordEnd is the offset after each partition's last record that was no transaction marker.
	lastRecordEnd map[int32]int64
}

func newRangeReader(c *delivery.KafkaConnection, topic string) (*rangeReader, error) {
	client, err := NewClient(c, replayClientID,
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{topic: {}}),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		// A range can end in a marker, and would seem never to end without it.
		kgo.KeepControlRecords(),
		kgo.FetchMaxBytes(letters.MaxBatchBytes),
		kgo.FetchMaxWait(100*time.Millisecond),
	)
	return &rangeReader{client: client, topic: topic, ends: map[int32]int64{}, open: map[int32]bool{}, lastRecordEnd: map[int32]int64{}}, err
}

func (r *rangeReader) add(partition int32, from, to int64) {
	if r.ends[partition] = to; from < to {
		r.open[partition] = true
		r.client.AddConsumePartitions(map[string]map[int32]kgo.Offset{r.topic: {partition: kgo.NewOffset().At(from)}})
	}
}

func (r *rangeReader) finished() bool { return len(r.open) == 0 }

// next returns up to limit records, and none once all ranges are read.
func (r *rangeReader) next(ctx context.Context, limit int) ([]*kgo.Record, error) {
	ctx, cancel := context.WithTimeout(ctx, rangeSilence)
	defer cancel()
	records := make([]*kgo.Record, 0, limit)
	for len(records) == 0 && !r.finished() {
		fetches := r.client.PollRecords(ctx, limit)
		if err := fetches.Err(); err != nil {
			return nil, explain(err, fmt.Sprint("read topic ", r.topic))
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
