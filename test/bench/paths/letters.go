package main

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/kafka"
	"github.com/waybill-operator/waybill/internal/rabbitmq"
	"github.com/waybill-operator/waybill/internal/topology"
	"github.com/waybill-operator/waybill/pkg/delivery"
	"github.com/waybill-operator/waybill/test/ladder"
	"github.com/waybill-operator/waybill/test/subscription"
	"github.com/waybill-operator/waybill/test/testenv"
)

// handle has the plugin act on a target's letters or parked rows, and checks the record of that.
func (c *cluster) handle(step string, items, handled, pid, exitCode int, args ...string) {
	c.measure(step, items, pid, func() func() {
		cmd := c.plugin(append(args, "-o", "json")...)
		out, err := cmd.Output()
		require.Equal(c, exitCode, cmd.ProcessState.ExitCode(), "%v: %.1000s", err, out)
		var record v1alpha1.DeadLetterReplay
		c.check(json.Unmarshal(out, &record))
		require.EqualValues(c, handled, record.Status.Handled, record.Status.Summary)
		return nil
	})
}

// deadLetters lists them, replays half and discards the rest. RabbitMQ gets a tenth of n.
func deadLetters(m *meter, n int) {
	k, v := testenv.Kafka(m), testenv.RabbitMQ(m)
	c := newCluster(m, k)
	c.env.Kubectl(m, "create", "secret", "generic", "rabbitmq", "--from-literal=username="+v.Username, "--from-literal=password="+v.Password)
	topic, group := k.Name("orders"), k.Name("billing")
	c.apply(manifest("BrokerConnection", "rabbitmq", `rabbitmq: {url: "amqp://%s", managementURL: %q, vhost: %s, secretRef: {name: rabbitmq}}`, v.Addrs[0], v.ManagementURL, v.Name) +
		manifest("DeliveryPolicy", "rabbitmq", "connectionRef: {name: rabbitmq}, durability: {replicas: 1}, rabbitmq: {queue: orders}, retry: {maxAttempts: 1}") +
		kafkaPolicy("kafka", fmt.Sprintf("topic: %s, consumerGroup: %s, partitions: 3", topic, group), "retry: {maxAttempts: 1}"))

	run := func(policy string, s *subscription.Subscription, publisher delivery.Publisher, from, to string, n int) {
		defer func() { m.check(publisher.Close()) }()
		c.awaitPolicy(policy, 1, v1alpha1.ReasonReady)
		failed := time.Now().Add(-time.Minute)
		headers := delivery.Letter{Reason: delivery.ReasonPermanent, Attempts: 1, FailedAt: failed, Error: "no template", Origin: delivery.Origin{Topic: topic, Time: failed}}.Headers()
		for chunk := range slices.Chunk(subscription.Numbered("letter", n), 2000) {
			for i := range chunk {
				chunk[i].Topic, chunk[i].Headers = from, headers
			}
			for _, result := range publisher.Publish(m.Context(), chunk) {
				m.check(result.Err)
			}
		}
		c.handle(policy+" list", n, n, c.manager, 0, "dlq", "list", policy)
		c.handle(policy+" replay", n/2, n/2, c.manager, 0, "dlq", "replay", policy, "--max", strconv.Itoa(n/2), "--reason", "benchmark")
		c.handle(policy+" discard", n/2, n/2, c.manager, 0, "dlq", "discard", policy, "--yes", "--reason", "benchmark")
		left, arrived := depth(m, s, from), depth(m, s, to)
		m.await("half of the letters to arrive and none to be left", func() bool { return left() == 0 && arrived() == n/2 })
	}
	publisher, err := kafka.NewPublisher(&delivery.KafkaConnection{BootstrapServers: k.Brokers}, kafka.PublisherOptions{})
	m.check(err)
	run("kafka", &subscription.Subscription{Kafka: k}, publisher, topology.DeadLetterTopic(group, topic), topology.ReplayTopic(group, topic), n)
	run("rabbitmq", &subscription.Subscription{VHost: v}, rabbitmq.NewPublisher(ladder.Connection(v), rabbitmq.PublisherOptions{}), topology.DeadLetterQueue("orders"), "orders", n/10)
}

// parkedRows works on n rows that wait for a topic, through a relay that the manager runs.
func parkedRows(m *meter, n int) {
	o := shape{}.open(m)
	c := newCluster(m, o.kafka)
	pods := c.env.RunPods(m, namespace, image, map[string]string{"/relay": testenv.Binary(m, "relay")})
	c.env.Kubectl(m, "create", "secret", "generic", "postgres", "--from-literal=uri="+o.db.URL)
	o.insert(n, "1")
	m.measure("apply a relay to Ready", 1, c.manager, func() func() {
		c.apply(manifest("OutboxRelay", "orders", "connectionRef: {name: kafka}, source: {postgres: {secretRef: {name: postgres}, table: outbox, columns: {topicTemplate: %q}}}", o.config.Postgres.Columns.TopicTemplate))
		c.awaitRelay("orders", 1, v1alpha1.ReasonReady)
		return o.awaitSettled
	})
	relay := pods.Processes()[0].PID()
	c.handle("list", n, n, relay, 0, "parked", "list", "orders")
	c.handle("replay in vain", n, 0, relay, 1, "parked", "replay", "orders", "--reason", "benchmark")
	c.handle("discard", n, n, relay, 0, "parked", "discard", "orders", "--yes", "--reason", "benchmark")
	require.Zero(m, m.number(o.db, `SELECT count(*) FROM outbox_parked`))
	for i, step := range []string{"pause", "resume"} {
		m.measure(step, 1, c.manager, func() func() {
			c.runPlugin(step, "orders")
			c.awaitRelay("orders", int64(i+2), v1alpha1.ReasonReady)
			return nil
		})
	}
}
