package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/waybill-operator/waybill/internal/letters"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

const (
	replayClientName = "waybill-replay"
	// letterSilence is how long to wait for a letter before asking whether any is left.
	letterSilence = 2 * time.Second
	// countTimeout is how long the broker waits for a quorum queue to count. After it, a passive
	// declare answers that the queue has no messages and no consumers.
	countTimeout = 250 * time.Millisecond
	// recountLimit ends the asking again, since a distant broker is always that slow.
	recountLimit = 10 * time.Second
)

// LetterBox is a pass over a dead-letter queue.
//
// Letters that stay are left unacknowledged until the pass ends, so none is read twice and none is
// rewritten. Each read is a consumer of its own, with just that read's prefetch: one long-lived
// consumer would run out of credit, or else be sent the whole queue.
type LetterBox struct {
	conn      *amqp.Connection
	channel   *amqp.Channel
	queue     string
	publisher *Publisher
	size      int64

	unread int64
	reads  int
	// largest is the biggest letter so far, by which reads are sized.
	largest int
	// kept has an entry for each read of which letters stay, in order.
	kept []keptLetters
}

type keptLetters struct {
	read    int
	lastTag uint64
	count   int64
}

type letterReceipt struct {
	read     int
	tag      uint64
	original *Publishing
}

var _ letters.Box = (*LetterBox)(nil)

// OpenLetters starts a pass over the letters that the queue holds now.
func OpenLetters(ctx context.Context, c *delivery.RabbitMQConnection, settings *delivery.RabbitMQSettings) (*LetterBox, error) {
	conn, err := Dial(ctx, c, replayClientName)
	if err != nil {
		return nil, err
	}
	b := &LetterBox{conn: conn, queue: settings.DeadLetterQueue}
	defer b.interruptOn(ctx)()
	if b.channel, err = conn.Channel(); err == nil {
		b.size, err = b.ready()
	}
	if err != nil {
		_ = conn.CloseDeadline(time.Now().Add(closeTimeout))
		return nil, fmt.Errorf("open queue %s: %w", b.queue, err)
	}
	b.unread, b.publisher = b.size, NewPublisher(c, PublisherOptions{Name: replayClientName, Exchange: settings.ReplayExchange})
	return b, nil
}

// interruptOn drops the connection if a call is still waiting a while after ctx ends. The client's calls take no context.
func (b *LetterBox) interruptOn(ctx context.Context) (returned func()) {
	done := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		select {
		case <-done:
		case <-time.After(closeTimeout):
			_ = b.conn.CloseDeadline(time.Now())
		}
	})
	return func() {
		close(done)
		stop()
	}
}

// ready asks again after an answer that may be a timeout. A get would be sure, but changes the letters' order.
func (b *LetterBox) ready() (int64, error) {
	for began := time.Now(); ; {
		asked := time.Now()
		queue, err := b.channel.QueueDeclarePassive(b.queue, true, false, false, false, nil)
		if err != nil || queue.Messages+queue.Consumers > 0 || time.Since(asked) < countTimeout || time.Since(began) > recountLimit {
			return int64(queue.Messages), err
		}
	}
}

// Size implements [letters.Box].
func (b *LetterBox) Size() int64 { return b.size }

// Read implements [letters.Box].
func (b *LetterBox) Read(ctx context.Context, buffer []letters.Letter) ([]letters.Letter, error) {
	// Reads start small and grow, as nothing is known of the letters' size at first.
	count := int(min(int64(len(buffer)), b.unread, int64(max(letters.MaxBatchBytes/max(b.largest, 1), 1)), 1<<min(3*b.reads, 12)))
	if count == 0 {
		return nil, nil
	}
	defer b.interruptOn(ctx)()
	b.reads++
	consumer := replayClientName + "-" + strconv.Itoa(b.reads)
	if err := b.channel.Qos(count, 0, false); err != nil {
		return nil, fmt.Errorf("read queue %s: %w", b.queue, err)
	}
	deliveries, err := b.channel.Consume(b.queue, consumer, false, false, false, false, nil)
	if err != nil {
		return nil, fmt.Errorf("read queue %s: %w", b.queue, err)
	}
	batch := buffer[:0]
	take := func(raw *amqp.Delivery) {
		batch, b.largest = append(batch, readLetter(raw, b.reads)), max(b.largest, len(raw.Body))
	}
	silence := time.NewTicker(letterSilence)
	defer silence.Stop()
	for heard := 0; len(batch) < count && b.unread > 0; {
		select {
		case raw, open := <-deliveries:
			if !open {
				return nil, fmt.Errorf("read queue %s: the broker ended the subscription", b.queue)
			}
			take(&raw)
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-silence.C:
			// Letters can expire, or go to another reader.
			if left, err := b.ready(); err != nil {
				return nil, fmt.Errorf("read queue %s: %w", b.queue, err)
			} else if left == 0 && heard == len(batch) {
				b.unread = 0
			}
			heard = len(batch)
		}
	}
	if err := b.channel.Cancel(consumer, false); err != nil {
		return nil, fmt.Errorf("read queue %s: %w", b.queue, err)
	}
	for raw := range deliveries {
		take(&raw)
	}
	b.unread = max(b.unread-int64(len(batch)), 0)
	return batch, nil
}

// MakeWay implements [letters.Box]. In a queue no letter is in another's way.
func (*LetterBox) MakeWay(_ context.Context, batch []letters.Letter) (int, error) {
	return len(batch), nil
}

// Resend implements [letters.Box].
func (b *LetterBox) Resend(ctx context.Context, batch []letters.Letter, replayID string) []delivery.Result {
	messages := make([]Publishing, len(batch))
	for i, letter := range batch {
		m := *letter.Receipt.(letterReceipt).original
		if m.Headers == nil {
			m.Headers = amqp.Table{}
		}
		// Its next death must not be read together with this one.
		maps.DeleteFunc(m.Headers, func(name string, _ any) bool {
			return isBrokerHeader(name) && !strings.HasPrefix(name, "x-first-death-")
		})
		m.Headers[delivery.HeaderReplay] = replayID
		messages[i] = m
	}
	return b.publisher.PublishRaw(ctx, messages)
}

// Settle implements [letters.Box].
func (b *LetterBox) Settle(ctx context.Context, batch []letters.Letter) error {
	defer b.interruptOn(ctx)()
	for i, letter := range batch {
		receipt := letter.Receipt.(letterReceipt)
		switch last := len(b.kept) - 1; {
		case !letter.Taken && last >= 0 && b.kept[last].read == receipt.read:
			b.kept[last] = keptLetters{receipt.read, receipt.tag, b.kept[last].count + 1}
		case !letter.Taken:
			b.kept = append(b.kept, keptLetters{receipt.read, receipt.tag, 1})
		case last < 0 && i+1 < len(batch) && batch[i+1].Taken:
			// While nothing is kept, one ack serves for all before it.
		default:
			if err := b.channel.Ack(receipt.tag, last < 0); err != nil {
				return fmt.Errorf("remove a letter from %s: %w", b.queue, err)
			}
		}
	}
	return nil
}

// Close implements [letters.Box].
func (b *LetterBox) Close(ctx context.Context) error {
	defer b.interruptOn(ctx)()
	err := b.keepNewcomers(ctx)
	if err == nil {
		err = b.returnKept(ctx)
	}
	if err != nil {
		err = fmt.Errorf("finish with queue %s: %w", b.queue, err)
	}
	_ = b.conn.CloseDeadline(time.Now().Add(closeTimeout))
	return errors.Join(err, b.publisher.Close())
}
