package consumer_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/waybill-operator/waybill/pkg/consumer"
	"github.com/waybill-operator/waybill/pkg/delivery"
	"github.com/waybill-operator/waybill/test/subscription"
	"github.com/waybill-operator/waybill/test/testenv/example"
)

func Example() {
	sandbox := example.Begin("consumer")
	defer sandbox.End()
	orders := subscription.New(sandbox, subscription.RabbitMQ, subscription.Settings())
	orders.Publish(sandbox, delivery.Message{ID: "order-1", Payload: []byte("two lamps")})
	ctx, stop := context.WithCancel(context.Background())
	defer stop()

	// In a pod, the settings come from delivery.SettingsFromEnv.
	config := consumer.Config{Settings: orders.Settings, Connection: orders.Connection, Logger: slog.New(slog.DiscardHandler)}
	c, err := consumer.New(config, func(_ context.Context, m *consumer.Message) error {
		fmt.Printf("%s, attempt %d: %s\n", m.ID, m.Attempt, m.Payload)
		if m.Attempt == 1 {
			return errors.New("the warehouse is counting stock")
		}
		stop()
		return nil
	})
	example.Check(err)
	example.Check(c.Run(ctx))

	// Output:
	// order-1, attempt 1: two lamps
	// order-1, attempt 2: two lamps
}

func ExampleNewBatch() {
	sandbox := example.Begin("batch")
	defer sandbox.End()
	views := subscription.New(sandbox, subscription.Kafka, subscription.Settings())
	views.Publish(sandbox, delivery.Message{ID: "view-1", Payload: []byte("/lamps")}, delivery.Message{ID: "view-2"})

	c, err := consumer.NewBatch(views.Config(), func(_ context.Context, batch []*consumer.Message) []error {
		results := make([]error, len(batch))
		for i, m := range batch {
			if len(m.Payload) == 0 {
				results[i] = consumer.Permanent(errors.New("the view names no page"))
			}
		}
		return results
	})
	example.Check(err)
	defer subscription.Run(sandbox, c)()

	fmt.Println("dead:", subscription.IDs(views.DeadLetters(sandbox, 1)))
	// Output: dead: [view-2]
}

func ExampleNewKafkaTransaction() {
	sandbox := example.Begin("transaction")
	defer sandbox.End()
	settings := subscription.Settings()
	settings.Guarantee, settings.Boundary = delivery.ExactlyOnce, delivery.KafkaTransaction
	orders := subscription.New(sandbox, subscription.Kafka, settings)
	labels := orders.Kafka.CreateTopic(sandbox, "labels", 1, nil)
	orders.Publish(sandbox, delivery.Message{ID: "order-1", Key: []byte("ada"), Payload: []byte("two lamps")})

	// The label and the order's offset are committed together.
	c, err := consumer.NewKafkaTransaction(orders.Config(), func(_ context.Context, m *consumer.Message) ([]delivery.Message, error) {
		return []delivery.Message{{Topic: labels, Key: m.Key, Payload: bytes.ToUpper(m.Payload)}}, nil
	})
	example.Check(err)
	defer subscription.Run(sandbox, c)()

	reader := orders.Kafka.Client(sandbox, kgo.ConsumeTopics(labels), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	fetches := reader.PollFetches(sandbox.Context())
	example.Check(fetches.Err())
	for label := range fetches.RecordsAll() {
		fmt.Printf("%s: %s\n", label.Key, label.Value)
	}
	// Output: ada: TWO LAMPS
}
