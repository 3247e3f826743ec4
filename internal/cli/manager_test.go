package cli

import (
	"fmt"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/topology"
	"github.com/waybill-operator/waybill/pkg/delivery"
	"github.com/waybill-operator/waybill/test/testenv"
)

const smallPolicy = "connectionRef: {name: rabbitmq}, retry: {maxAttempts: 1}, durability: {replicas: 1}, rabbitmq: {queue: orders, exchange: shop, routingKeys: [placed, paid]}"

func isReady(p *v1alpha1.DeliveryPolicy) bool {
	return p.Status.ObservedGeneration == p.Generation && meta.IsStatusConditionTrue(p.Status.Conditions, v1alpha1.ConditionReady)
}

func TestDeadLettersAreListedReplayedAndDiscarded(t *testing.T) {
	s := newSpace(t)
	channel := s.connectRabbitMQ().Channel(t)
	s.create(resourceText("DeliveryPolicy", "orders", smallPolicy))
	s.allow("get, list, create, delete", "deliverypolicies, deadletterreplays")
	s.startManager()
	s.waitPolicy("orders", isReady)
	for i, id := range []string{"old", "wanted", "junk", "kept"} {
		letter := delivery.Letter{Reason: delivery.ReasonPermanent, Attempts: 2, FailedAt: time.Date(2020, 1, 1+i, 0, 0, 0, 0, time.UTC)}
		headers := amqp.Table{}
		for _, header := range letter.Headers() {
			headers[header.Key] = string(header.Value)
		}
		require.NoError(t, channel.Publish("", "orders.dlq", true, false, amqp.Publishing{MessageId: id, Headers: headers, Body: []byte("card number")}))
	}
	holds := func(queue string, want int) {
		t.Helper()
		testenv.Eventually(t, func(c *assert.CollectT) {
			q, err := channel.QueueDeclarePassive(queue, true, false, false, false, nil)
			require.NoError(c, err)
			assert.Equal(c, want, q.Messages, queue)
		})
	}
	holds("orders.dlq", 4)

	assert.Equal(t, `Matched 3 of 4 dead letters.
ID      REASON     ATTEMPTS  FAILED AT
wanted  Permanent  2         2020-01-02T00:00:00Z
junk    Permanent  2         2020-01-03T00:00:00Z
kept    Permanent  2         2020-01-04T00:00:00Z
`, s.run("dlq", "list", "orders", "--after", "2020-01-01T12:00:00+02:00").exits(t, 0).out)
	assert.Empty(t, s.replays(), "a list leaves nothing behind")

	holds("orders.dlq", 4)
	replayed := s.run("dlq", "replay", "orders", "--id", "wanted", "--reason", "The cause is fixed.", "--as", "alice").exits(t, 0)
	assert.Equal(t, "Replayed 1 of 4 dead letters.\n", replayed.out)
	assert.NotContains(t, replayed.err, "\r", "a progress bar is for terminals")
	holds("orders", 1)
	record := s.replays()[0]
	assert.Equal(t, []string{"alice", "The cause is fixed."}, []string{record.Spec.RequestedBy, record.Spec.Reason})
	assert.Contains(t, replayed.err, record.Name)

	for _, answer := range []string{"", "n\n"} {
		holds("orders.dlq", 3)
		declined := s.answer(answer, "dlq", "discard", "orders", "--reason", "junk").exits(t, exitNo)
		assert.Contains(t, declined.err, "Delete 3 dead letters of "+s.name+"/orders for good?")
		assert.Len(t, s.replays(), 1)
	}
	holds("orders.dlq", 3)
	s.answer("Yes\r\n", "dlq", "discard", "orders", "--id", "junk", "--reason", "junk").exits(t, 0)
	holds("orders.dlq", 2)
	s.run("dlq", "discard", "orders", "--before", "2020-01-02T00:00:00Z", "--reason", "too old", "--yes").exits(t, 0)
	holds("orders.dlq", 1)
	left := decode[v1alpha1.DeadLetterReplay](t, s.run("dlq", "list", "orders", "-o", "json").exits(t, 0))
	require.Len(t, left.Status.Letters, 1)
	assert.Equal(t, "kept", left.Status.Letters[0].ID)
}

func TestReplayOnKafkaWarnsThatNobodyReadsIt(t *testing.T) {
	s, k := newSpace(t), testenv.Kafka(t)
	topic, group := k.Name("orders"), k.Name("billing")
	s.create(resourceText("BrokerConnection", "kafka", `kafka: {bootstrapServers: [%q]}`, k.Brokers[0]) +
		resourceText("DeliveryPolicy", "billing", "connectionRef: {name: kafka}, retry: {maxAttempts: 1}, durability: {replicas: 1}, kafka: {topic: %s, consumerGroup: %s, partitions: 1}", topic, group) +
		resourceText("DeliveryPolicy", "topic", "connectionRef: {name: kafka}, durability: {replicas: 1}, kafka: {topic: %s}", topic))
	s.startManager()
	s.waitPolicy("billing", isReady)
	k.AwaitTopic(t, topology.DeadLetterTopic(group, topic))
	require.NoError(t, k.Client(t).ProduceSync(t.Context(), &kgo.Record{Topic: topology.DeadLetterTopic(group, topic), Value: []byte("x")}).FirstErr())

	replayed := s.run("dlq", "replay", "billing", "--reason", "mended").exits(t, 0)
	assert.Equal(t, "Replayed 1 of 1 dead letters.\n", replayed.out)
	assert.Contains(t, replayed.err, "Warning: Nobody reads topic "+topology.ReplayTopic(group, topic))
	assert.Equal(t, "Failed: DeliveryPolicy topic keeps no dead letters.\n", s.run("dlq", "list", "topic").exits(t, exitNo).out)
}

func TestApproveAndAcknowledgeReachTheManager(t *testing.T) {
	s := newSpace(t)
	channel := s.connectRabbitMQ().Channel(t)
	s.create(resourceText("DeliveryPolicy", "orders", smallPolicy))
	s.startManager()
	s.waitPolicy("orders", isReady)
	assert.Contains(t, s.run("approve", "orders").exits(t, 0).out, "no change to approve")

	s.editPolicy("orders", "spec: {rabbitmq: {routingKeys: [placed]}}")
	s.waitPolicy("orders", func(p *v1alpha1.DeliveryPolicy) bool { return len(p.Status.PendingChanges) > 0 })
	declined := s.answer("n\n", "approve", "orders").exits(t, exitNo)
	assert.Contains(t, declined.err, "delete binding shop -> orders on paid, since messages with this routing key will no longer reach the queue")
	assert.Empty(t, s.policy("orders").Annotations)
	s.answer("y\n", "approve", "orders").exits(t, 0)
	s.waitPolicy("orders", isReady)

	require.NoError(t, channel.QueueUnbind("orders", "placed", "shop", nil))
	s.waitPolicy("orders", func(p *v1alpha1.DeliveryPolicy) bool {
		return isReady(p) && len(p.Status.Incidents) == 1 && p.Status.Incidents[0].Until != nil
	})
	id := s.policy("orders").Status.Incidents[0].ID
	assert.Contains(t, s.run("audit").exits(t, 0).out, "Incident: "+id)
	s.run("acknowledge", "orders", id).exits(t, 0)
	s.waitPolicy("orders", func(p *v1alpha1.DeliveryPolicy) bool { return len(p.Status.Incidents) == 0 })
}

func TestParkedRowsAreListedAndDiscarded(t *testing.T) {
	s, db := newSpace(t), testenv.Postgres(t)
	s.connectRabbitMQ()
	apiServer.RunPods(t, s.name, testImage, map[string]string{"/relay": testenv.Binary(t, "relay")})
	s.create(fmt.Sprintf("{apiVersion: v1, kind: Secret, metadata: {name: postgres}, stringData: {uri: %q}}\n", db.URL) +
		resourceText("OutboxRelay", "orders", "connectionRef: {name: rabbitmq}, rabbitmq: {exchange: unbound}, source: {postgres: {secretRef: {name: postgres}, table: outbox}}"))
	s.startManager()
	const id = "00000000-0000-0000-0000-000000000007"
	testenv.WaitFor(t, "the relay to make its table", func() bool {
		_, err := db.Pool.Exec(t.Context(), "INSERT INTO outbox (id, topic, payload) VALUES ($1, 'nowhere', '{}')", id)
		return err == nil
	})
	parked := func() (rows int) {
		_ = db.Pool.QueryRow(t.Context(), "SELECT count(*) FROM outbox_parked").Scan(&rows)
		return rows
	}
	testenv.WaitFor(t, "the row to be parked", func() bool { return parked() == 1 })

	listed := strings.Split(s.run("parked", "list", "orders").exits(t, 0).out, "\n")
	assert.Equal(t, "Matched 1 of 1 parked rows.", listed[0])
	assert.Contains(t, listed[2], id+"  NoRoute")
	assert.Equal(t, "Discarded 1 of 1 parked rows.\n", s.run("parked", "discard", "orders", "--id", id, "--reason", "a test", "-y").exits(t, 0).out)
	assert.Zero(t, parked())
}
