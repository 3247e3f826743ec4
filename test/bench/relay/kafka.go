package main

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/waybill-operator/waybill/hack/sandbox"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

// destination is a new topic or queue with a consumer that feeds a tally.
type destination struct {
	// name is the topic, or both the exchange and the routing key.
	name       string
	connection delivery.Connection
	close      func() error
}

// opener makes a destination on one of the brokers.
type opener func(context.Context, *tally) (*destination, error)

const partitions = 12

func (b *bench) openTopic(ctx context.Context, count *tally) (*destination, error) {
	topic := b.newName()
	remove := func() error {
		_, err := b.kafka.DeleteTopic(context.Background(), topic)
		return err
	}
	if _, err := b.kafka.CreateTopic(ctx, partitions, 1, nil, topic); err != nil {
		return nil, err
	}
	if err := sandbox.Await(ctx, func(ctx context.Context) error {
		offsets, err := b.kafka.ListEndOffsets(ctx, topic)
		return errors.Join(err, offsets.Error())
	}); err != nil {
		return nil, errors.Join(err, remove())
	}
	client, err := kgo.NewClient(kgo.SeedBrokers(b.servers.KafkaBrokers...), kgo.ConsumeTopics(topic), kgo.MetadataMinAge(10*time.Millisecond))
	if err != nil {
		return nil, errors.Join(err, remove())
	}
	var consumer sync.WaitGroup
	consumer.Go(func() {
		for {
			fetches := client.PollFetches(context.WithoutCancel(ctx))
			if fetches.IsClientClosed() {
				return
			}
			if err := fetches.Err(); err != nil {
				count.fail(err)
			}
			now := time.Now()
			fetches.EachRecord(func(record *kgo.Record) {
				var id []byte
				for _, header := range record.Headers {
					if header.Key == delivery.HeaderID {
						id = header.Value
					}
				}
				count.add(string(id), len(record.Value), now)
			})
		}
	})
	return &destination{
		name: topic, connection: delivery.Connection{Kafka: &delivery.KafkaConnection{BootstrapServers: b.servers.KafkaBrokers}},
		close: func() error {
			client.Close()
			consumer.Wait()
			return remove()
		},
	}, nil
}
