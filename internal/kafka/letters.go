package kafka

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/waybill-operator/waybill/internal/letters"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

const (
	replayClientID = "waybill-replay"
	// headerParkedAt keeps the time of a letter that was copied to the end, where it gets a new timestamp.
	headerParkedAt = delivery.LetterHeaderPrefix + "parked-at"
)

// LetterBox is a pass over a dead-letter topic.
//
// A log can lose only its start. So letters leave by moving the start past them, and when one that
// stays is in the way, it and all later ones that stay are first copied to the end.
type LetterBox struct {
	connection *delivery.KafkaConnection
	settings   *delivery.KafkaSettings
	reader     *rangeReader
	publisher  *Publisher
	size       int64
	removing   bool

	// messages and headers are the memory of Resend.
	messages []delivery.Message
	headers  delivery.Headers

	partitions map[int32]*letterPartition
	lastTrim   time.Time
	// trimming has the result of the deletion under way, if there is one.
	trimming chan error
}

type letterPartition struct {
	// start is the log's start, and done is the offset below which nothing is needed any more.
	start, done int64
	// blocked says that the letter at done stays. moving says that letters which stay are being copied.
	blocked, moving bool
}

var _ letters.Box = (*LetterBox)(nil)

// OpenLetters starts a pass over the committed letters that the topic holds now. Unless it is
// removing, the pass writes nothing.
func OpenLetters(ctx context.Context, c *delivery.KafkaConnection, settings *delivery.KafkaSettings, removing bool) (_ *LetterBox, err error) {
	b := &LetterBox{connection: c, settings: settings, removing: removing, partitions: map[int32]*letterPartition{}, lastTrim: time.Now()}
	if b.reader, err = newRangeReader(c, settings.DeadLetterTopic); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			b.reader.client.Close()
		}
	}()
	admin := kadm.NewClient(b.reader.client)
	var starts kadm.ListedOffsets
	var startErr error
	var listing sync.WaitGroup
	listing.Go(func() { starts, startErr = admin.ListStartOffsets(ctx, settings.DeadLetterTopic) })
	ends, endErr := admin.ListCommittedOffsets(ctx, settings.DeadLetterTopic)
	listing.Wait()
	if err := errors.Join(startErr, endErr, starts.Error(), ends.Error()); err != nil {
		return nil, explain(err, "read topic "+settings.DeadLetterTopic)
	}
	from := map[int32]int64{}
	for partition, start := range starts[settings.DeadLetterTopic] {
		end := ends[settings.DeadLetterTopic][partition].Offset
		b.partitions[partition] = &letterPartition{start: start.Offset, done: start.Offset}
		b.size += max(end-start.Offset, 0)
		from[partition], b.reader.ends[partition] = start.Offset, end
	}
	b.reader.start(from)
	if removing {
		// This deletes nothing. Were the refusal met only after the letters are sent, each new pass would send them again.
		if err := b.deleteBefore(ctx, starts.Offsets()); err != nil {
			return nil, err
		}
	}
	if b.publisher, err = NewPublisher(c, PublisherOptions{ClientID: replayClientID}); err != nil {
		return nil, err
	}
	return b, nil
}

// Size implements [letters.Box].
func (b *LetterBox) Size() int64 { return b.size }

// Read implements [letters.Box].
func (b *LetterBox) Read(ctx context.Context, buffer []letters.Letter) ([]letters.Letter, error) {
	records, err := b.reader.next(ctx, len(buffer))
	var parser letterParser
	for i, record := range records {
		buffer[i] = parser.read(record)
	}
	return buffer[:len(records)], err
}

func recordOf(letter letters.Letter) *kgo.Record { return letter.Receipt.(*kgo.Record) }

// Resend implements [letters.Box].
func (b *LetterBox) Resend(ctx context.Context, batch []letters.Letter, replayID string) []delivery.Result {
	mark := delivery.Header{Key: delivery.HeaderReplay, Value: []byte(replayID)}
	// The publisher copies both slices, so they can serve the next batch whatever becomes of this one.
	messages, headers := b.messages[:0], b.headers[:0]
	for i := range batch {
		record, first := recordOf(batch[i]), len(headers)
		for _, header := range record.Headers {
			if header.Key != mark.Key && header.Key != headerParkedAt {
				headers = append(headers, delivery.Header(header))
			}
		}
		headers = append(headers, mark)
		messages = append(messages, delivery.Message{Topic: b.settings.ReplayTopic, Key: record.Key, Payload: record.Value, Headers: headers[first:]})
	}
	b.messages, b.headers = letters.Reuse(b.messages, messages), letters.Reuse(b.headers, headers)
	return b.publish(ctx, b.messages)
}

// publish is Publish, also for what fits its topic only when compressed. Later messages of such a one's key are left behind.
func (b *LetterBox) publish(ctx context.Context, messages []delivery.Message) []delivery.Result {
	results := b.publisher.Publish(ctx, messages)
	for i, result := range results {
		if result.Outcome == delivery.Invalid {
			results[i] = publishPacked(ctx, b.reader.client, &messages[i], result)
		}
	}
	return results
}

// Close implements [letters.Box].
func (b *LetterBox) Close(ctx context.Context) error {
	defer b.reader.client.Close()
	if b.removing && b.reader.finished() {
		// Transaction markers after the last letter would otherwise count as letters for ever.
		for partition, p := range b.partitions {
			if p.done == b.reader.lastRecordEnd[partition] {
				p.done = b.reader.ends[partition]
			}
		}
	}
	// The second call waits for the deletion that the first starts.
	return errors.Join(b.trim(ctx), b.trim(ctx), b.publisher.Close())
}
