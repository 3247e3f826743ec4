package main

import (
	"context"
	"errors"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	orderDLQ = "inventory.orders.dlq"
	// witnessQueue keeps a copy of all that the exchange routes, because inventory empties its own queue.
	witnessQueue = "demo.witness"
)

func (d *demo) withChannel(use func(*amqp.Channel) error) error {
	conn, err := amqp.Dial(d.endpoints.RabbitMQ.URL("/"))
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	channel, err := conn.Channel()
	if err != nil {
		return err
	}
	return use(channel)
}

func (d *demo) declareWitness() error {
	return d.withChannel(func(channel *amqp.Channel) error {
		if _, err := channel.QueueDeclare(witnessQueue, true, false, false, false, amqp.Table{"x-queue-type": "quorum"}); err != nil {
			return err
		}
		return channel.QueueBind(witnessQueue, "order.placed", "orders", false, nil)
	})
}

func (d *demo) queueDepth(name string) (depth int, err error) {
	err = d.withChannel(func(channel *amqp.Channel) error {
		queue, err := channel.QueueDeclarePassive(name, true, false, false, false, nil)
		depth = queue.Messages
		return err
	})
	return depth, err
}

// readWitness empties the witness queue and returns the payloads.
func (d *demo) readWitness(ctx context.Context) (payloads [][]byte, err error) {
	depth, err := d.queueDepth(witnessQueue)
	if err != nil {
		return nil, err
	}
	err = d.withChannel(func(channel *amqp.Channel) error {
		messages, err := channel.ConsumeWithContext(ctx, witnessQueue, "", true, false, false, false, nil)
		if err != nil {
			return err
		}
		for len(payloads) < depth {
			message, open := <-messages
			if !open {
				return fmt.Errorf("%s gave only %d of its %d messages", witnessQueue, len(payloads), depth)
			}
			payloads = append(payloads, message.Body)
		}
		return nil
	})
	return payloads, err
}

// readTopic returns the values of all records that a topic holds now.
func (d *demo) readTopic(ctx context.Context, topic string) (payloads [][]byte, err error) {
	client, err := kgo.NewClient(kgo.SeedBrokers(d.endpoints.KafkaBrokers...), kgo.ConsumeTopics(topic), kgo.KeepControlRecords())
	if err != nil {
		return nil, err
	}
	defer client.Close()
	ends, err := kadm.NewClient(client).ListEndOffsets(ctx, topic)
	if err := errors.Join(err, ends.Error()); err != nil {
		return nil, fmt.Errorf("read the offsets of %s: %w", topic, err)
	}
	var remaining int64
	ends.Each(func(end kadm.ListedOffset) { remaining += end.Offset })
	for remaining > 0 {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return nil, fmt.Errorf("read %s: %w", topic, err)
		}
		for _, record := range fetches.Records() {
			remaining--
			if !record.Attrs.IsControl() {
				payloads = append(payloads, record.Value)
			}
		}
	}
	return payloads, nil
}
