package replay

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/waybill-operator/waybill/internal/kafka"
	"github.com/waybill-operator/waybill/pkg/delivery"
	"github.com/waybill-operator/waybill/test/testenv"
)

// deadLetterTopic has one partition, and a replay topic beside it.
type deadLetterTopic struct {
	t          *testing.T
	k          *testenv.KafkaSpace
	name       string
	connection delivery.Connection
	settings   delivery.Settings
}

func newDeadLetterTopic(t *testing.T, cleanup string) *deadLetterTopic {
	t.Parallel()
	k := testenv.Kafka(t)
	name := k.CreateTopic(t, "dlq", 1, map[string]string{"message.timestamp.type": "LogAppendTime", "cleanup.policy": cleanup})
	return &deadLetterTopic{
		t: t, k: k, name: name,
		connection: delivery.Connection{Kafka: &delivery.KafkaConnection{BootstrapServers: k.Brokers}},
		settings:   delivery.Settings{Kafka: &delivery.KafkaSettings{DeadLetterTopic: name, ReplayTopic: k.CreateTopic(t, "replay", 1, nil)}},
	}
}

func (d *deadLetterTopic) park(client *kgo.Client, id string, headers ...delivery.Header) {
	d.t.Helper()
	record := kafka.Record(&delivery.Message{ID: id, Topic: d.name, Key: []byte(id), Headers: headers})
	require.NoError(d.t, client.ProduceSync(d.t.Context(), record).FirstErr())
}

func (d *deadLetterTopic) run(action delivery.Action, ids ...string) Progress {
	d.t.Helper()
	box, err := Open(d.t.Context(), d.connection, d.settings, action)
	require.NoError(d.t, err)
	progress, err := Run(d.t.Context(), box, Job{
		ID: testenv.Name(d.t), Action: action, Select: delivery.Selection{Before: time.Now().Add(time.Hour), IDs: ids},
		Save: func(context.Context, Progress) error { return nil },
	}, Progress{})
	require.NoError(d.t, err)
	return progress
}

// replayed reads the replay topic to its end.
func (d *deadLetterTopic) replayed() (records []*kgo.Record) {
	d.t.Helper()
	topic := d.settings.Kafka.ReplayTopic
	ends, err := d.k.Admin.ListEndOffsets(d.t.Context(), topic)
	require.NoError(d.t, err)
	for reader := d.k.Client(d.t, kgo.ConsumeTopics(topic)); int64(len(records)) < ends[topic][0].Offset; {
		fetches := reader.PollFetches(d.t.Context())
		require.NoError(d.t, fetches.Err())
		records = append(records, fetches.Records()...)
	}
	return records
}

func TestOnlyCommittedLettersOfTransactionsAreReplayed(t *testing.T) {
	d := newDeadLetterTopic(t, "delete")
	writer := d.k.Client(t, kgo.TransactionalID(d.k.Name("writer")))
	for _, transaction := range []struct {
		id  string
		end kgo.TransactionEndTry
	}{{"a", kgo.TryCommit}, {"aborted", kgo.TryAbort}, {"b", kgo.TryCommit}, {"c", kgo.TryCommit}, {"aborted-last", kgo.TryAbort}} {
		require.NoError(t, writer.BeginTransaction())
		d.park(writer, transaction.id)
		require.NoError(t, writer.EndTransaction(t.Context(), transaction.end))
	}
	testenv.WaitFor(t, "five records and their markers", func() bool { return d.run(delivery.Preview).Total == 10 })
	assert.EqualValues(t, 3, d.run(delivery.Preview).Handled)

	assert.EqualValues(t, 3, d.run(delivery.Replay).Handled)
	var keys []string
	for _, record := range d.replayed() {
		keys = append(keys, string(record.Key))
	}
	assert.Equal(t, []string{"a", "b", "c"}, keys)
	assert.Zero(t, d.run(delivery.Preview).Total, "the markers went with the letters")
}

func TestALetterThatIsMovedOutOfTheWayKeepsItsTime(t *testing.T) {
	d := newDeadLetterTopic(t, "delete")
	client := d.k.Client(t)
	d.park(client, "stays")
	before := d.run(delivery.Preview).Letters
	require.Len(t, before, 1)

	for range 2 {
		d.park(client, "goes")
		assert.EqualValues(t, 1, d.run(delivery.Discard, "goes").Handled)
		after := d.run(delivery.Preview).Letters
		require.Len(t, after, 1)
		assert.WithinDuration(t, before[0].FailedAt, after[0].FailedAt, 0)
	}
	d.run(delivery.Replay)
	for _, header := range d.replayed()[0].Headers {
		assert.Contains(t, []string{delivery.HeaderID, delivery.HeaderReplay}, header.Key)
	}
}

func TestAReplayedMessageThatIsParkedAgainAsItIsHasTheLaterTime(t *testing.T) {
	d := newDeadLetterTopic(t, "delete")
	earlier := delivery.Letter{Reason: delivery.ReasonPermanent, FailedAt: time.Now().Add(-delivery.Day)}
	d.park(d.k.Client(t), "again", append(earlier.Headers(), delivery.Header{Key: delivery.HeaderReplay, Value: []byte("first")})...)
	assert.True(t, d.run(delivery.Preview).Letters[0].FailedAt.After(earlier.FailedAt.Add(time.Hour)))
}

func TestNothingIsSentFromATopicThatLettersCannotLeave(t *testing.T) {
	d := newDeadLetterTopic(t, "compact")
	d.park(d.k.Client(t), "a")
	_, err := Open(t.Context(), d.connection, d.settings, delivery.Replay)
	assert.ErrorContains(t, err, "cannot delete records from topic "+d.name)
	assert.EqualValues(t, 1, d.run(delivery.Preview).Handled)
}
