package kafka

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/waybill-operator/waybill/internal/letters"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

const (
	// trimEvery spaces out deletions, each of which waits for every replica.
	trimEvery   = time.Second
	trimTimeout = 20 * time.Second
)

// MakeWay implements [letters.Box]. It stops before the first letter that needs the way cleared,
// so that all in front of that one are settled when it is.
func (b *LetterBox) MakeWay(ctx context.Context, batch []letters.Letter) (int, error) {
	staying := map[*letterPartition]bool{}
	for i, letter := range batch {
		record := recordOf(letter)
		switch p := b.partitions[record.Partition]; {
		case p.moving:
		case !letter.Taken:
			staying[p] = true
		case !p.blocked && !staying[p]:
		case i > 0:
			return i, nil
		default:
			if err := b.moveRange(ctx, record.Partition, p.done, record.Offset); err != nil {
				return 0, err
			}
			p.done, p.moving = record.Offset, true
		}
	}
	return len(batch), nil
}

// Settle implements [letters.Box].
func (b *LetterBox) Settle(ctx context.Context, batch []letters.Letter) error {
	// A letter that could not be sent stays after all, and can be in the way.
	for len(batch) > 0 {
		free, err := b.MakeWay(ctx, batch)
		if err == nil {
			err = b.pass(ctx, batch[:free])
		}
		if err != nil {
			return err
		}
		batch = batch[free:]
	}
	if time.Since(b.lastTrim) < trimEvery {
		return nil
	}
	return b.trim(ctx)
}

// pass moves each partition's done past letters that nothing is in the way of.
func (b *LetterBox) pass(ctx context.Context, batch []letters.Letter) error {
	var staying []*kgo.Record
	for _, letter := range batch {
		if record := recordOf(letter); !letter.Taken && b.partitions[record.Partition].moving {
			staying = append(staying, record)
		}
	}
	if err := b.moveToEnd(ctx, staying); err != nil {
		return err
	}
	for _, letter := range batch {
		record := recordOf(letter)
		if p := b.partitions[record.Partition]; letter.Taken || p.moving {
			p.done = record.Offset + 1
		} else {
			p.blocked = true
		}
	}
	return nil
}

// moveRange reads again letters that were passed over, as they were not kept in memory.
func (b *LetterBox) moveRange(ctx context.Context, partition int32, from, to int64) error {
	reader, err := newRangeReader(b.connection, b.settings.DeadLetterTopic)
	if err != nil {
		return err
	}
	defer reader.client.Close()
	reader.ends[partition] = to
	reader.start(map[int32]int64{partition: from})
	for {
		records, err := reader.next(ctx, letters.MaxBatch)
		if err != nil || len(records) == 0 {
			return err
		}
		if err := b.moveToEnd(ctx, records); err != nil {
			return err
		}
		// Were a long move cut short, the next pass would otherwise copy these again.
		b.partitions[partition].done = records[len(records)-1].Offset + 1
	}
}

func (b *LetterBox) moveToEnd(ctx context.Context, records []*kgo.Record) error {
	messages := make([]delivery.Message, len(records))
	for i, record := range records {
		// Its id stays among the headers.
		m := delivery.Message{Topic: record.Topic, Key: record.Key, Payload: record.Value, Time: record.Timestamp}
		for _, header := range record.Headers {
			m.Headers = append(m.Headers, delivery.Header(header))
		}
		if _, moved := m.Headers.Lookup(headerParkedAt); !moved {
			m.Headers = append(m.Headers, delivery.Header{Key: headerParkedAt, Value: record.Timestamp.UTC().AppendFormat(nil, time.RFC3339Nano)})
		}
		messages[i] = m
	}
	for len(messages) > 0 {
		var behind []delivery.Message
		for i, result := range b.publish(ctx, messages) {
			if errors.Is(result.Err, delivery.ErrBehind) {
				behind = append(behind, messages[i])
			} else if result.Err != nil {
				return fmt.Errorf("keep a letter in %s: %w", b.settings.DeadLetterTopic, result.Err)
			}
		}
		messages = behind
	}
	return nil
}

// trim waits for the last deletion, and starts one of all that is done.
func (b *LetterBox) trim(ctx context.Context) error {
	if b.trimming != nil {
		err := <-b.trimming
		if b.trimming = nil; err != nil {
			return err
		}
	}
	var offsets kadm.Offsets
	for _, partition := range slices.Sorted(maps.Keys(b.partitions)) {
		if p := b.partitions[partition]; p.done > p.start {
			offsets.AddOffset(b.settings.DeadLetterTopic, partition, p.done, -1)
			p.start = p.done
		}
	}
	if b.lastTrim = time.Now(); len(offsets) == 0 {
		return nil
	}
	result := make(chan error, 1)
	b.trimming = result
	// It outlives the call that starts it, and the next trim waits for it.
	go func() { result <- b.deleteBefore(context.WithoutCancel(ctx), offsets) }()
	return nil
}

func (b *LetterBox) deleteBefore(ctx context.Context, offsets kadm.Offsets) error {
	ctx, cancel := context.WithTimeout(ctx, trimTimeout)
	defer cancel()
	deleted, err := kadm.NewClient(b.reader.client).DeleteRecords(ctx, offsets)
	if err = errors.Join(err, deleted.Error()); err != nil {
		return explain(err, "delete records from topic "+b.settings.DeadLetterTopic)
	}
	return nil
}
