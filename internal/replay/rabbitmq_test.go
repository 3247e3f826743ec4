package replay

import (
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/pkg/delivery"
	"github.com/waybill-operator/waybill/test/subscription"
	"github.com/waybill-operator/waybill/test/testenv"
)

// rejectedQueue is a subscription whose consumer is a plain client.
type rejectedQueue struct {
	deadLetters
	*subscription.Subscription
	channel *amqp.Channel
}

func newRejectedQueue(t *testing.T, attempts int) *rejectedQueue {
	t.Parallel()
	settings := subscription.Settings()
	settings.Retry.MaxAttempts = attempts
	s := subscription.New(t, subscription.RabbitMQ, settings)
	return &rejectedQueue{deadLetters{t, s.Connection, s.Settings}, s, s.VHost.Channel(t)}
}

// park has the broker park a message that is rejected at each attempt.
func (q *rejectedQueue) park(message amqp.Publishing) {
	require.NoError(q.t, q.channel.PublishWithContext(q.t.Context(), "", q.Settings.RabbitMQ.Queue, false, false, message))
	testenv.Reject(q.t, q.channel, q.Settings.RabbitMQ.Queue, q.Settings.Retry.MaxAttempts)
}

func (q *rejectedQueue) await(letters int) {
	testenv.WaitFor(q.t, "the dead letters", func() bool {
		queue, err := q.channel.QueueDeclarePassive(q.Settings.RabbitMQ.DeadLetterQueue, true, false, false, false, nil)
		require.NoError(q.t, err)
		return queue.Messages == letters
	})
}

func TestALetterThatMayHaveBeenParkedAfterTheFiltersTimeIsSpared(t *testing.T) {
	for name, c := range map[string]struct{ attempts, spared int }{"the broker dates a first rejection": {1, 0}, "and no later one": {2, 1}} {
		t.Run(name, func(t *testing.T) {
			q := newRejectedQueue(t, c.attempts)
			q.park(amqp.Publishing{MessageId: "a"})
			q.await(1)
			progress, err := q.try(Job{Action: delivery.Discard, Select: delivery.Selection{Before: time.Now().Add(time.Hour)}, SparesInexact: true})
			require.NoError(t, err)
			assert.EqualValues(t, c.spared, progress.Inexact)
			assert.EqualValues(t, 1-c.spared, progress.Handled)
			q.await(c.spared)
		})
	}
}

func TestALetterWhoseHeadersFillAFrameIsListedAndStaysWhileOthersAreReplayed(t *testing.T) {
	q := newRejectedQueue(t, 1)
	q.park(amqp.Publishing{MessageId: "full", Headers: amqp.Table{"pad": strings.Repeat("x", 130_950)}})
	q.park(amqp.Publishing{MessageId: "small"})
	q.await(2)
	progress := q.run(delivery.Replay)
	assert.EqualValues(t, 1, progress.Handled)
	assert.EqualValues(t, 1, progress.Unsendable)
	q.await(1)
	assert.Equal(t, "full", q.run(delivery.Preview).Letters[0].ID)
}
