package replay

import (
	"context"
	"crypto/rand"
	"errors"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/waybill-operator/waybill/internal/kafka"
	"github.com/waybill-operator/waybill/internal/letters"
	"github.com/waybill-operator/waybill/pkg/delivery"
	"github.com/waybill-operator/waybill/test/testenv"
)

// deadLetters are a policy's, on either broker.
type deadLetters struct {
	t          *testing.T
	connection delivery.Connection
	settings   delivery.Settings
}

// deadLetterTopic has one partition, and a replay topic beside it.
type deadLetterTopic struct {
	deadLetters
	k    *testenv.KafkaSpace
	name string
}

func newDeadLetterTopic(t *testing.T, cleanup string) *deadLetterTopic {
	t.Parallel()
	k := testenv.Kafka(t)
	name := k.CreateTopic(t, "dlq", 1, map[string]string{"message.timestamp.type": "LogAppendTime", "cleanup.policy": cleanup})
	return &deadLetterTopic{k: k, name: name, deadLetters: deadLetters{
		t:          t,
		connection: delivery.Connection{Kafka: &delivery.KafkaConnection{BootstrapServers: k.Brokers}},
		settings:   delivery.Settings{Kafka: &delivery.KafkaSettings{DeadLetterTopic: name, ReplayTopic: k.CreateTopic(t, "replay", 1, nil)}},
	}}
}

func (d *deadLetterTopic) park(client *kgo.Client, id string, headers ...delivery.Header) {
	d.t.Helper()
	record := kafka.Record(&delivery.Message{ID: id, Topic: d.name, Key: []byte(id), Headers: headers})
	require.NoError(d.t, client.ProduceSync(d.t.Context(), record).FirstErr())
}

func (d *deadLetters) try(job Job) (Progress, error) {
	d.t.Helper()
	box, err := Open(d.t.Context(), d.connection, d.settings, job.Action)
	require.NoError(d.t, err)
	job.ID, job.Save = testenv.Name(d.t), func(context.Context, Progress) error { return nil }
	return Run(d.t.Context(), box, job, Progress{})
}

func (d *deadLetters) run(action delivery.Action, ids ...string) Progress {
	d.t.Helper()
	progress, err := d.try(Job{Action: action, Select: delivery.Selection{Before: time.Now().Add(time.Hour), IDs: ids}})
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
	assert.Equal(t, []string{"a", "b", "c"}, keysOf(d.replayed()))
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

func keysOf(records []*kgo.Record) (keys []string) {
	for _, record := range records {
		keys = append(keys, string(record.Key))
	}
	return keys
}

func (d *deadLetterTopic) limitSize(bytes string) {
	_, err := d.k.Admin.AlterTopicConfigs(d.t.Context(), []kadm.AlterConfig{{Name: "max.message.bytes", Value: &bytes}}, d.name)
	require.NoError(d.t, err)
}

// A lowered size limit refuses the copy, as a missing Write permission would.
func TestNoLetterIsSentAgainAndAgainWhileOneThatStaysCannotBeMovedOutOfTheWay(t *testing.T) {
	d := newDeadLetterTopic(t, "delete")
	client, noise := d.k.Client(t), make([]byte, 5000)
	_, _ = rand.Read(noise)
	d.park(client, "first")
	d.park(client, "stays", delivery.Header{Key: "noise", Value: noise})
	d.park(client, "last")
	d.limitSize("2000")
	testenv.WaitFor(t, "the limit to hold", func() bool {
		// Until it does, this leaves letters at the end, which are in nobody's way.
		return errors.Is(client.ProduceSync(t.Context(), &kgo.Record{Topic: d.name, Value: noise}).FirstErr(), kerr.MessageTooLarge)
	})
	parked := d.run(delivery.Preview).Total
	job := Job{Action: delivery.Replay, Select: delivery.Selection{Before: time.Now().Add(time.Hour), IDs: []string{"first", "last"}}}
	for range 2 {
		_, err := d.try(job)
		require.ErrorContains(t, err, "keep a letter in "+d.name)
	}
	assert.Equal(t, []string{"first"}, keysOf(d.replayed()))

	d.limitSize("100000")
	testenv.WaitFor(t, "the replay to get through", func() bool {
		_, err := d.try(job)
		return err == nil
	})
	assert.Equal(t, []string{"first", "last"}, keysOf(d.replayed()))
	assert.Equal(t, parked-2, d.run(delivery.Preview).Total)
}

func TestALetterThatFitsOnlyWhenCompressedIsKeptAndReplayed(t *testing.T) {
	d := newDeadLetterTopic(t, "delete")
	client := d.k.Client(t, kgo.ProducerBatchMaxBytes(8<<20))
	d.park(client, "packed", delivery.Header{Key: "zeros", Value: make([]byte, 3<<20)})
	d.park(client, "packed")
	d.park(client, "goes")
	assert.EqualValues(t, 1, d.run(delivery.Discard, "goes").Handled)
	assert.EqualValues(t, 2, d.run(delivery.Replay).Handled)
	replayed := d.replayed()
	require.Len(t, replayed, 2)
	assert.Len(t, replayed[0].Headers, 3, "the large one is still first")
}

func TestLettersOfManyBatchesAreEachReplayedOnceAndInOrder(t *testing.T) {
	d := newDeadLetterTopic(t, "delete")
	var ids []string
	var records []*kgo.Record
	for i := range 4*letters.MaxBatch + 7 {
		ids = append(ids, strconv.Itoa(i))
		records = append(records, kafka.Record(&delivery.Message{ID: ids[i], Topic: d.name, Key: []byte(ids[i])}))
	}
	require.NoError(t, d.k.Client(t).ProduceSync(t.Context(), records...).FirstErr())
	assert.EqualValues(t, len(ids), d.run(delivery.Replay).Handled)
	replayed := d.replayed()
	require.Equal(t, ids, keysOf(replayed))
	for _, record := range replayed {
		require.Len(t, record.Headers, 2)
		require.Equal(t, record.Key, record.Headers[0].Value)
	}
	assert.Zero(t, d.run(delivery.Preview).Total)
}

func TestALetterWithNoIDGoesByItsFirstPosition(t *testing.T) {
	d := newDeadLetterTopic(t, "delete")
	origin := delivery.Origin{Topic: "orders", Position: &delivery.Position{Partition: 2, Offset: 7}}
	d.park(d.k.Client(t), "", delivery.Letter{Reason: delivery.ReasonPermanent, Origin: origin}.Headers()...)
	assert.EqualValues(t, 1, d.run(delivery.Discard, "orders/2/7").Handled)
}
