package rabbitmq_test

import (
	"fmt"
	"strconv"
	"sync"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/internal/rabbitmq"
	"github.com/waybill-operator/waybill/pkg/delivery"
	"github.com/waybill-operator/waybill/test/testenv"
)

func openPublisher(t *testing.T, v *testenv.VHost, options rabbitmq.PublisherOptions) *rabbitmq.Publisher {
	publisher := rabbitmq.NewPublisher(&delivery.RabbitMQConnection{URL: v.URL}, options)
	t.Cleanup(func() { assert.NoError(t, publisher.Close()) })
	return publisher
}

func TestPublisherMatchesEveryReturnAmongConcurrentCalls(t *testing.T) {
	t.Parallel()
	v := testenv.RabbitMQ(t)
	_, err := v.Channel(t).QueueDeclare("bound", true, false, false, false, nil)
	require.NoError(t, err)
	publisher := openPublisher(t, v, rabbitmq.PublisherOptions{})

	var callers sync.WaitGroup
	// The largest call has more returns than a channel has room for.
	for _, count := range []int{1, 2, 16, 17, 3000} {
		callers.Go(func() {
			messages, want := make([]delivery.Message, count), make([]delivery.Outcome, count)
			for i := range messages {
				messages[i], want[i] = delivery.Message{ID: strconv.Itoa(i), Topic: "unbound"}, delivery.Unroutable
				if i%7 == 1 {
					messages[i].Topic, want[i] = "bound", delivery.Confirmed
				}
			}
			for i, result := range publisher.Publish(t.Context(), messages) {
				if !assert.Equal(t, want[i], result.Outcome, "message %d of %d: %v", i, count, result.Err) {
					return
				}
			}
		})
	}
	callers.Wait()
}

func TestRawPublishKeepsPropertiesButRoutesNoCopy(t *testing.T) {
	t.Parallel()
	v := testenv.RabbitMQ(t)
	channel := v.Channel(t)
	for _, queue := range []string{"dead", "bystander"} {
		_, err := channel.QueueDeclare(queue, true, false, false, false, nil)
		require.NoError(t, err)
	}
	results := openPublisher(t, v, rabbitmq.PublisherOptions{}).PublishRaw(t.Context(), []rabbitmq.Publishing{
		{RoutingKey: "dead", Publishing: amqp.Publishing{MessageId: "bad", Expiration: "soon"}},
		{RoutingKey: "dead", Publishing: amqp.Publishing{MessageId: "good", UserId: "another", CorrelationId: "c", Headers: amqp.Table{"n": int64(3), "CC": []any{"bystander"}}}},
	})
	assert.Equal(t, delivery.Invalid, results[0].Outcome, results[0].Err)
	require.NoError(t, results[1].Err)

	got, found, err := channel.Get("dead", true)
	require.NoError(t, err)
	require.True(t, found)
	assert.Equal(t, []any{"good", "c", amqp.Persistent, amqp.Table{"n": int64(3)}}, []any{got.MessageId, got.CorrelationId, got.DeliveryMode, got.Headers})
	_, found, err = channel.Get("bystander", true)
	require.NoError(t, err)
	assert.False(t, found)
}

func TestLargestHeadersThatAreAcceptedCanStillBeReadAfterADeath(t *testing.T) {
	t.Parallel()
	v := testenv.RabbitMQ(t)
	channel := v.Channel(t)
	for queue, arguments := range map[string]amqp.Table{"dead": nil, "brief": {"x-message-ttl": 0, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}} {
		_, err := channel.QueueDeclare(queue, true, false, false, false, arguments)
		require.NoError(t, err)
	}
	publisher := openPublisher(t, v, rabbitmq.PublisherOptions{})
	for size := 128 << 10; ; size -= 64 {
		result := publisher.Publish(t.Context(), []delivery.Message{{ID: "1", Topic: "brief", Headers: delivery.Headers{{Key: "h", Value: make([]byte, size)}}}})[0]
		if result.Outcome == delivery.Confirmed {
			assert.Greater(t, size, 111<<10)
			break
		}
		require.ErrorContains(t, result.Err, "fit one frame")
	}
	testenv.WaitFor(t, "the dead letter", func() bool {
		_, found, err := channel.Get("dead", true)
		require.NoError(t, err)
		return found
	})
}

func TestMissingExchangeBlamesNoMessageAndIsDeclaredOnlyIfAsked(t *testing.T) {
	t.Parallel()
	v := testenv.RabbitMQ(t)
	message := []delivery.Message{{ID: "1", Topic: "any"}}
	result := openPublisher(t, v, rabbitmq.PublisherOptions{Exchange: "events"}).Publish(t.Context(), message)[0]
	assert.Equal(t, delivery.Refused, result.Outcome)
	assert.Contains(t, fmt.Sprint(result.Err), "no exchange 'events'")

	for _, kind := range []string{"fanout", "topic"} { // the second finds another type, and takes it
		result = openPublisher(t, v, rabbitmq.PublisherOptions{Exchange: "events", DeclareAs: kind}).Publish(t.Context(), message)[0]
		assert.Equal(t, delivery.Unroutable, result.Outcome, result.Err)
	}
}

func TestNackedMessageIsNotOvertakenByItsKey(t *testing.T) {
	t.Parallel()
	v := testenv.RabbitMQ(t)
	channel := v.Channel(t)
	// Routing by header lets the broker refuse one message of a key and take the next.
	for queue, arguments := range map[string]amqp.Table{"full": {"x-max-length": 0, "x-overflow": "reject-publish"}, "open": nil} {
		_, err := channel.QueueDeclare(queue, true, false, false, false, arguments)
		require.NoError(t, err)
		require.NoError(t, channel.QueueBind(queue, "", "amq.headers", false, amqp.Table{"to": queue}))
	}
	message := func(id, key, to string) delivery.Message {
		return delivery.Message{ID: id, Topic: "orders", Key: []byte(key), Headers: delivery.Headers{{Key: "to", Value: []byte(to)}}}
	}
	results := openPublisher(t, v, rabbitmq.PublisherOptions{Exchange: "amq.headers"}).Publish(t.Context(),
		[]delivery.Message{message("a1", "a", "full"), message("a2", "a", "open"), message("b1", "b", "open")})
	require.ErrorContains(t, results[0].Err, "nack")
	assert.Equal(t, []delivery.Result{{Outcome: delivery.Refused, Err: delivery.ErrBehind}, {Outcome: delivery.Confirmed}}, results[1:])

	first, _, err := channel.Get("open", true)
	require.NoError(t, err)
	assert.Equal(t, "b1", first.MessageId)
	assert.Zero(t, first.MessageCount)
}
