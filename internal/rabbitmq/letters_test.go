package rabbitmq_test

import (
	"strconv"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/internal/rabbitmq"
	"github.com/waybill-operator/waybill/pkg/delivery"
	"github.com/waybill-operator/waybill/test/testenv"
)

func TestAPassSeesAllThatTheLastOneLeftInItsOrder(t *testing.T) {
	t.Parallel()
	v := testenv.RabbitMQ(t)
	_, err := v.Channel(t).QueueDeclare("dlq", true, false, false, false, amqp.Table{amqp.QueueTypeArg: amqp.QueueTypeQuorum})
	require.NoError(t, err)
	messages := make([]delivery.Message, 4000)
	for i := range messages {
		messages[i] = delivery.Message{ID: strconv.Itoa(i), Topic: "dlq"}
	}
	for _, result := range openPublisher(t, v, rabbitmq.PublisherOptions{}).Publish(t.Context(), messages) {
		require.NoError(t, result.Err)
	}
	for range 2 {
		box, err := rabbitmq.OpenLetters(t.Context(), &delivery.RabbitMQConnection{URL: v.URL}, &delivery.RabbitMQSettings{DeadLetterQueue: "dlq"})
		require.NoError(t, err)
		require.EqualValues(t, len(messages), box.Size())
		// More reads than a channel has commands under way to a queue.
		for next := 0; next < len(messages); {
			batch, err := box.Read(t.Context(), 50)
			require.NoError(t, err)
			require.NotEmpty(t, batch)
			for _, letter := range batch {
				require.Equal(t, messages[next].ID, letter.ID)
				next++
			}
			require.NoError(t, box.Settle(t.Context(), batch))
		}
		require.NoError(t, box.Close(t.Context()))
	}
}
