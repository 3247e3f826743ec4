package main

import (
	"context"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/waybill-operator/waybill/pkg/delivery"
	"github.com/waybill-operator/waybill/test/subscription"
)

// textbookPrefetch is Waybill's window, so that no loop ever waits for a delivery.
const textbookPrefetch = 4 * inboxConcurrency

// textbook is the loop that people write by hand, on the same clients and tables, in so many workers.
func textbook(workers int) func(testing.TB, subscription.Broker, int) float64 {
	return func(t testing.TB, broker subscription.Broker, backlog int) float64 {
		b := newBank(t, broker, clean, backlog, max(partitions, workers))
		b.connect(t, workers)
		ctx, cancel := context.WithCancel(t.Context())
		var loops sync.WaitGroup
		defer loops.Wait()
		defer cancel()
		if broker == subscription.Kafka {
			b.kafkaLoops(ctx, t, &loops, workers)
		} else {
			b.rabbitMQLoops(ctx, t, &loops, workers)
		}
		return b.rate(t)
	}
}

func (b bank) handleByHand(ctx context.Context, t testing.TB, id string, key []byte, ack func() error) {
	b.watch.begin()
	err := pgx.BeginFunc(ctx, b.pool, func(tx pgx.Tx) error {
		tag, err := tx.Exec(ctx, `INSERT INTO waybill_inbox (consumer, key) VALUES ($1, $2) ON CONFLICT DO NOTHING`, "textbook", id)
		if err != nil || tag.RowsAffected() == 0 {
			return err
		}
		return credit(ctx, tx, key)
	})
	if assert.NoError(t, err) && assert.NoError(t, ack()) {
		b.watch.finish()
	}
}

func (b bank) rabbitMQLoops(ctx context.Context, t testing.TB, loops *sync.WaitGroup, workers int) {
	channel := b.VHost.Channel(t)
	require.NoError(t, channel.Qos(textbookPrefetch, 0, false))
	deliveries, err := channel.ConsumeWithContext(ctx, b.Settings.RabbitMQ.Queue, "", false, false, false, false, nil)
	require.NoError(t, err)
	for range workers {
		loops.Go(func() {
			for d := range deliveries {
				key, _ := d.Headers[delivery.HeaderKey].(string)
				b.handleByHand(ctx, t, d.MessageId, []byte(key), func() error { return d.Ack(false) })
			}
		})
	}
}

// kafkaLoops gives each partition to one worker. A lone worker commits after each message. Many
// would queue behind each other's commits, so they mark offsets for the client to commit.
func (b bank) kafkaLoops(ctx context.Context, t testing.TB, loops *sync.WaitGroup, workers int) {
	client := b.Kafka.Client(t, kgo.ConsumerGroup(b.Settings.Kafka.Group), kgo.ConsumeTopics(b.Settings.Kafka.Topic), kgo.AutoCommitMarks())
	queues := make([]chan *kgo.Record, workers)
	for i := range queues {
		queues[i] = make(chan *kgo.Record, b.watch.total)
		loops.Go(func() {
			for record := range queues[i] {
				b.handleByHand(ctx, t, idOf(record), record.Key, func() error {
					if workers == 1 {
						return client.CommitRecords(ctx, record)
					}
					client.MarkCommitRecords(record)
					return nil
				})
			}
		})
	}
	loops.Go(func() {
		for ctx.Err() == nil {
			for record := range client.PollFetches(ctx).RecordsAll() {
				queues[int(record.Partition)%workers] <- record
			}
		}
		for _, queue := range queues {
			close(queue)
		}
	})
}

func idOf(record *kgo.Record) string {
	for _, header := range record.Headers {
		if header.Key == delivery.HeaderID {
			return string(header.Value)
		}
	}
	return ""
}
