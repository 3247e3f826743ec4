package checker

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// Visit is called for each message, with its number and key.
type Visit func(n int, key string)

// number reads a payload. One that is no number names no committed message.
func number(payload []byte) int {
	n, err := strconv.Atoi(string(payload))
	if err != nil {
		return -1
	}
	return n
}

// ReadTopic visits all that a Kafka topic holds now, in the order of each partition.
func ReadTopic(ctx context.Context, brokers []string, topic string, visit Visit) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(brokers...), kgo.ConsumeTopics(topic))
	if err != nil {
		return err
	}
	defer client.Close()
	ends, err := kadm.NewClient(client).ListEndOffsets(ctx, topic)
	if err := errors.Join(err, ends.Error()); err != nil {
		return fmt.Errorf("read the offsets of %s: %w", topic, err)
	}
	unread := map[int32]int64{}
	ends.Each(func(end kadm.ListedOffset) {
		if end.Offset > 0 {
			unread[end.Partition] = end.Offset
		}
	})
	for len(unread) > 0 {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return fmt.Errorf("read %s: %w", topic, err)
		}
		fetches.EachRecord(func(record *kgo.Record) {
			visit(number(record.Value), string(record.Key))
			if record.Offset+1 >= unread[record.Partition] {
				delete(unread, record.Partition)
			}
		})
	}
	return nil
}

// TakeQueue visits, in order, and removes all that a RabbitMQ queue holds now.
func TakeQueue(ctx context.Context, url, queue string, visit Visit) error {
	conn, err := amqp.Dial(url)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	channel, err := conn.Channel()
	if err != nil {
		return err
	}
	// A get counts exactly. A passive declare says 0 of a queue that is slow to answer.
	delivery, open, err := channel.Get(queue, false)
	if !open {
		return err
	}
	const prefetch = 2000
	if err := channel.Qos(prefetch, 0, false); err != nil {
		return err
	}
	deliveries, err := channel.ConsumeWithContext(ctx, queue, "", false, false, false, false, nil)
	if err != nil {
		return err
	}
	for left := delivery.MessageCount; ; left-- {
		key, _ := delivery.Headers["key"].(string)
		visit(number(delivery.Body), key)
		if left%(prefetch/4) == 0 {
			if err := delivery.Ack(true); err != nil {
				return err
			}
		}
		if left == 0 {
			return channel.Close()
		}
		if delivery, open = <-deliveries; !open {
			return fmt.Errorf("%s kept %d of its messages", queue, left)
		}
	}
}
