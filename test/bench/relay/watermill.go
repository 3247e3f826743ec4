package main

import (
	"context"
	"errors"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	wamqp "github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"
	wsql "github.com/ThreeDotsLabs/watermill-sql/v4/pkg/sql"
	"github.com/ThreeDotsLabs/watermill/components/forwarder"
	"github.com/ThreeDotsLabs/watermill/message"
)

const (
	watermillIDHeader = wamqp.DefaultMessageUUIDHeaderKey
	watermillOutbox   = "outbox"
)

// watermillDrain runs Watermill's forwarder from its own table. It waits for each confirm before it
// sends the next message, so its rate does not depend on the backlog, and a short one is enough.
func (b *bench) watermillDrain(ctx context.Context, s shape) func() (figures, error) {
	return func() (figures, error) {
		db, err := b.createDatabase(ctx, "template0")
		if err != nil {
			return nil, err
		}
		db.shape = s
		count := newTally(s, 0)
		measured, err := observe(ctx, db, startWatermill, b.openQueue, count, func(m *moving) (figures, error) { return m.drain(ctx, count) })
		return measured, errors.Join(err, b.drop(db))
	}
}

func startWatermill(ctx context.Context, db *database, to *destination) (*moving, error) {
	logger, beginner := watermill.NopLogger{}, wsql.BeginnerFromPgx(db.pool)
	table := wsql.DefaultPostgreSQLSchema{SubscribeBatchSize: 1000}
	subscriber, err := wsql.NewSubscriber(beginner, wsql.SubscriberConfig{
		SchemaAdapter: table, OffsetsAdapter: wsql.DefaultPostgreSQLOffsetsAdapter{}, PollInterval: 10 * time.Millisecond, InitializeSchema: true,
	}, logger)
	if err != nil {
		return nil, err
	}
	if err := subscriber.SubscribeInitialize(watermillOutbox); err != nil {
		return nil, err
	}
	writer, err := wsql.NewPublisher(beginner, wsql.PublisherConfig{SchemaAdapter: table}, logger)
	if err != nil {
		return nil, err
	}
	outbox, orders := forwarder.NewPublisher(writer, forwarder.PublisherConfig{ForwarderTopic: watermillOutbox}), payloads(db.bytes)
	for n := range db.rows {
		if err := outbox.Publish(to.name, message.NewMessage(rowID(n), []byte(orders[n%len(orders)]))); err != nil {
			return nil, err
		}
	}

	config := wamqp.NewDurablePubSubConfig(to.connection.RabbitMQ.URL, nil)
	config.Exchange.Type = "topic"
	config.Publish.GenerateRoutingKey = func(topic string) string { return topic }
	config.Publish.ConfirmDelivery, config.Publish.Mandatory, config.Publish.ChannelPoolSize = true, true, 1
	publisher, err := wamqp.NewPublisher(config, logger)
	if err != nil {
		return nil, err
	}
	relay, err := forwarder.NewForwarder(subscriber, publisher, logger, forwarder.Config{ForwarderTopic: watermillOutbox})
	if err != nil {
		return nil, errors.Join(err, publisher.Close())
	}
	m := inProcess(ctx, relay.Run)
	stop := m.stop
	m.began, m.settled = time.Time{}, nil
	m.ready = func(count *tally) error { return count.wait(ctx, 1, m.failure) }
	m.stop = func() error { return errors.Join(relay.Close(), stop(), subscriber.Close(), publisher.Close()) }
	return m, nil
}
