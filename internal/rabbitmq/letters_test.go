package rabbitmq_test

import (
	"strconv"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/internal/letters"
	"github.com/waybill-operator/waybill/internal/rabbitmq"
	"github.com/waybill-operator/waybill/pkg/delivery"
	"github.com/waybill-operator/waybill/test/testenv"
)

// letterQueue is a dead-letter queue whose letters are numbered as they come.
type letterQueue struct {
	t         *testing.T
	url       string
	publisher *rabbitmq.Publisher
	parked    int
}

func newLetterQueue(t *testing.T, deliveryLimit int) *letterQueue {
	t.Parallel()
	v := testenv.RabbitMQ(t)
	_, err := v.Channel(t).QueueDeclare("dlq", true, false, false, false, amqp.Table{amqp.QueueTypeArg: amqp.QueueTypeQuorum, "x-delivery-limit": deliveryLimit})
	require.NoError(t, err)
	return &letterQueue{t: t, url: v.URL, publisher: openPublisher(t, v, rabbitmq.PublisherOptions{})}
}

func (q *letterQueue) park(count int) {
	messages := make([]delivery.Message, count)
	for i := range messages {
		messages[i] = delivery.Message{ID: strconv.Itoa(q.parked + i), Topic: "dlq"}
	}
	for _, result := range q.publisher.Publish(q.t.Context(), messages) {
		require.NoError(q.t, result.Err)
	}
	q.parked += count
}

// browse makes a pass that must see every letter in order, and takes none. So many more come before it ends.
func (q *letterQueue) browse(newcomers int) {
	t := q.t
	box, err := rabbitmq.OpenLetters(t.Context(), &delivery.RabbitMQConnection{URL: q.url}, &delivery.RabbitMQSettings{DeadLetterQueue: "dlq"})
	require.NoError(t, err)
	require.EqualValues(t, q.parked, box.Size())
	for next := 0; next < q.parked; {
		batch, err := box.Read(t.Context(), make([]letters.Letter, 50))
		require.NoError(t, err)
		require.NotEmpty(t, batch)
		for _, letter := range batch {
			require.Equal(t, strconv.Itoa(next), letter.ID)
			next++
		}
		require.NoError(t, box.Settle(t.Context(), batch))
	}
	q.park(newcomers)
	require.NoError(t, box.Close(t.Context()))
}

// onEachReturnPlace runs a test on both kinds of queue: one returns a letter to its end, and one to its head.
func onEachReturnPlace(t *testing.T, test func(*letterQueue)) {
	t.Parallel()
	for name, limit := range map[string]int{"no delivery limit": -1, "a delivery limit": 20} {
		t.Run(name, func(t *testing.T) { test(newLetterQueue(t, limit)) })
	}
}

func TestAPassSeesAllThatTheLastOneLeftInItsOrder(t *testing.T) {
	onEachReturnPlace(t, func(q *letterQueue) {
		q.park(4000) // more reads than a channel has commands under way to a queue
		q.browse(0)
		q.browse(0)
	})
}

func TestLettersThatComeDuringAPassStayBehindTheOlderOnes(t *testing.T) {
	onEachReturnPlace(t, func(q *letterQueue) {
		q.park(11)
		q.browse(100)
		q.browse(0)
	})
}
