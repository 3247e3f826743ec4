package controllers

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/kafka"
	"github.com/waybill-operator/waybill/internal/kafka/kafkatest"
	"github.com/waybill-operator/waybill/internal/rabbitmq"
	"github.com/waybill-operator/waybill/internal/replay"
	"github.com/waybill-operator/waybill/pkg/consumer"
	"github.com/waybill-operator/waybill/pkg/delivery"
	"github.com/waybill-operator/waybill/test/subscription"
	"github.com/waybill-operator/waybill/test/testenv"
)

const (
	replayKind = "DeadLetterReplay"
	anyTime    = "filter: {before: '2100-01-01T00:00:00Z'}, "
)

func (h *harness) CreateReplay(name, targetKind, target, action, rest string) {
	h.t.Helper()
	spec := fmt.Sprintf("targetRef: {kind: %s, name: %s}, action: %s, reason: mended, %s", targetKind, target, action, rest)
	require.NoError(h.t, h.Create(h.t.Context(), h.rawResource(replayKind, name, spec)))
}

// RunReplay makes a replay and waits for it to be Complete.
func (h *harness) RunReplay(name, targetKind, target, action, rest string) v1alpha1.DeadLetterReplayStatus {
	h.t.Helper()
	h.CreateReplay(name, targetKind, target, action, rest)
	return h.WaitReplayEnd(name, v1alpha1.ReplayComplete)
}

func (h *harness) WaitReplay(name string, reached func(v1alpha1.DeadLetterReplayStatus) bool) v1alpha1.DeadLetterReplayStatus {
	h.t.Helper()
	var resource v1alpha1.DeadLetterReplay
	testenv.Eventually(h.t, func(c *assert.CollectT) {
		resource = v1alpha1.DeadLetterReplay{}
		require.NoError(c, h.Get(h.t.Context(), h.Key(name), &resource))
		assert.True(c, reached(resource.Status), "%+v", resource.Status)
	}, "replay %s", name)
	return resource.Status
}

func (h *harness) WaitReplayEnd(name string, phase v1alpha1.ReplayPhase) v1alpha1.DeadLetterReplayStatus {
	h.t.Helper()
	status := h.WaitReplay(name, func(s v1alpha1.DeadLetterReplayStatus) bool { return s.Phase.Final() })
	require.Equal(h.t, phase, status.Phase, status.Summary)
	return status
}

// workload is a policy with a real consumer, which fails every message until it is mended.
type workload struct {
	*harness
	name       string
	connection delivery.Connection
	settings   delivery.Settings
	publish    func(messages ...delivery.Message)

	mu         sync.Mutex
	mended     bool
	deliveries map[string]int
	previews   int
}

// startWorkloads makes policies of the given names on one topic or exchange.
func startWorkloads(t *testing.T, broker subscription.Broker, names ...string) []*workload {
	h := newHarness(t)
	const terms = "retry: {maxAttempts: 1}, guarantee: ExactlyOnce, boundary: {type: PostgresTransaction, deduplication: {retention: 30d}}"
	var connection delivery.Connection
	var publisher delivery.Publisher
	topic, awaitTopics := "order.placed", func(delivery.Settings) {}
	if broker == subscription.Kafka {
		k := testenv.Kafka(t)
		topic, connection.Kafka = k.Name("orders"), &delivery.KafkaConnection{BootstrapServers: k.Brokers}
		// Ready speaks for the manager's broker, and a client may ask another.
		awaitTopics = func(s delivery.Settings) { kafkatest.AwaitTopics(t, k, s.Kafka) }
		h.ConnectKafka(k.Brokers)
		for _, name := range names {
			h.CreatePolicy(name, "{kafka: {topic: %s, consumerGroup: %s, partitions: 2}, %s}", topic, k.Name(name), terms)
		}
		var err error
		publisher, err = kafka.NewPublisher(connection.Kafka, kafka.PublisherOptions{ClientID: "test"})
		require.NoError(t, err)
	} else {
		v := testenv.RabbitMQ(t)
		connection.RabbitMQ = &delivery.RabbitMQConnection{URL: v.URL}
		h.ConnectRabbitMQ(v)
		for _, name := range names {
			h.CreatePolicy(name, "{rabbitmq: {queue: %s, exchange: orders, routingKeys: [%s]}, durability: {replicas: 1}, %s}", name, topic, terms)
		}
		publisher = rabbitmq.NewPublisher(connection.RabbitMQ, rabbitmq.PublisherOptions{Exchange: "orders"})
	}
	t.Cleanup(func() { _ = publisher.Close() })

	var workloads []*workload
	for _, name := range names {
		w := &workload{harness: h, name: name, connection: connection, deliveries: map[string]int{}, publish: func(messages ...delivery.Message) {
			for i := range messages {
				messages[i].Topic = topic
			}
			for _, result := range publisher.Publish(t.Context(), messages) {
				require.NoError(t, result.Err)
			}
		}}
		h.WaitReady(name)
		keys := h.Settings(name)
		settings, err := delivery.ParseSettings(func(key string) string { return keys[key] })
		require.NoError(t, err)
		w.settings = settings
		awaitTopics(settings)
		c, err := consumer.New(consumer.Config{Settings: settings, Connection: connection, ProbeInterval: 5 * time.Millisecond}, w.handle)
		require.NoError(t, err)
		subscription.Run(t, c)
		workloads = append(workloads, w)
	}
	return workloads
}

func (w *workload) handle(_ context.Context, m *consumer.Message) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.deliveries[m.ID]++; w.mended {
		return nil
	}
	return delivery.Permanent(errors.New("hunter2 is no card"))
}

func (w *workload) mend() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.mended = true
}

// waitDeliveries waits until each message has come that often, and fails if one came more often.
func (w *workload) waitDeliveries(times int, messages ...delivery.Message) {
	w.t.Helper()
	count := func(m delivery.Message) int {
		w.mu.Lock()
		defer w.mu.Unlock()
		return w.deliveries[m.ID]
	}
	for _, m := range messages {
		testenv.WaitFor(w.t, "deliveries of "+m.ID, func() bool { return count(m) >= times })
	}
	for _, m := range messages {
		assert.Equal(w.t, times, count(m), m.ID)
	}
}

// waitParked waits until there are that many dead letters, and reads none.
func (w *workload) waitParked(count int64) {
	w.t.Helper()
	testenv.WaitFor(w.t, fmt.Sprint(count, " dead letters"), func() bool {
		box, err := replay.Open(w.t.Context(), w.connection, w.settings, delivery.Preview)
		require.NoError(w.t, err)
		require.NoError(w.t, box.Close(w.t.Context()))
		return box.Size() == count
	})
}

// waitLetters previews the dead letters until there are that many, and returns their ids.
func (w *workload) waitLetters(count int) []string {
	w.t.Helper()
	var status v1alpha1.DeadLetterReplayStatus
	testenv.WaitFor(w.t, fmt.Sprint(count, " dead letters"), func() bool {
		w.previews++
		name := fmt.Sprint(w.name, "-preview-", w.previews)
		status = w.RunReplay(name, v1alpha1.KindDeliveryPolicy, w.name, "Preview", anyTime)
		return status.Handled == int64(count)
	})
	assert.NotContains(w.t, fmt.Sprint(status), "hunter2")
	var ids []string
	for _, letter := range status.Letters {
		ids = append(ids, letter.ID)
		assert.Equal(w.t, string(delivery.ReasonPermanent), letter.Reason)
		assert.EqualValues(w.t, 1, letter.Attempts)
		assert.NotNil(w.t, letter.FailedAt)
	}
	return ids
}

func TestAReplayResumesAndPicksNothingUpTwice(t *testing.T) {
	subscription.OnEachBroker(t, func(t *testing.T, broker subscription.Broker) {
		workloads := startWorkloads(t, broker, "pay", "mail")
		w, neighbour := workloads[0], workloads[1]
		old, late := subscription.Numbered("old", 50), subscription.Numbered("late", 5)
		neighbour.mend()
		w.publish(old...)
		w.waitLetters(50)

		t.Log("they fail again, five more arrive, and the manager restarts")
		w.CreateReplay("first", v1alpha1.KindDeliveryPolicy, "pay", "Replay", anyTime+"ratePerSecond: 2")
		begun := w.WaitReplay("first", func(s v1alpha1.DeadLetterReplayStatus) bool { return s.Handled > 0 })
		testenv.WaitFor(t, "the first second to pass", func() bool { return time.Since(begun.StartTime.Time) > time.Second })
		w.publish(late...)
		w.waitDeliveries(1, late...)
		w.CreateReplay("second", v1alpha1.KindDeliveryPolicy, "pay", "Preview", anyTime)
		w.WaitReplay("second", func(s v1alpha1.DeadLetterReplayStatus) bool {
			return strings.Contains(s.Summary, "waiting for DeadLetterReplay first")
		})
		w.Restart()
		require.NoError(t, w.Patch(t.Context(), &v1alpha1.DeadLetterReplay{ObjectMeta: w.Meta("first")}, mergePatch(`{"spec": {"ratePerSecond": 1000}}`)))
		first := w.WaitReplayEnd("first", v1alpha1.ReplayComplete)
		assert.EqualValues(t, 50, first.Handled)
		assert.False(t, w.WaitReplayEnd("second", v1alpha1.ReplayComplete).StartTime.Before(first.CompletionTime))
		w.waitLetters(55)
		w.waitDeliveries(2, old...)
		w.waitDeliveries(1, late...)

		t.Log("once mended, a replay that is made twice delivers each once")
		w.mend()
		for _, name := range []string{"third", "third-again"} {
			w.CreateReplay(name, v1alpha1.KindDeliveryPolicy, "pay", "Replay", anyTime)
		}
		assert.Equal(t, "Replayed 55 of 55 dead letters.", w.WaitReplayEnd("third", v1alpha1.ReplayComplete).Summary)
		assert.Zero(t, w.WaitReplayEnd("third-again", v1alpha1.ReplayComplete).Handled)
		w.waitDeliveries(3, old...)
		w.waitDeliveries(2, late...)
		w.WaitPolicy("pay", func(c *assert.CollectT, s v1alpha1.DeliveryPolicyStatus) {
			assert.NotContains(c, strings.Join(s.Warnings, "\n"), "replay or discard")
		})

		t.Log("the other subscriber saw none of it")
		marker := subscription.Numbered("marker", 1)
		w.publish(marker...)
		neighbour.waitDeliveries(1, slices.Concat(marker, old, late)...)
	})
}

func TestAReplayTakesOnlyWhatItsFilterAndTheMarkersAllow(t *testing.T) {
	subscription.OnEachBroker(t, func(t *testing.T, broker subscription.Broker) {
		w := startWorkloads(t, broker, "pay")[0]
		// One key, so that the letters share a partition.
		messages := subscription.Numbered("m", 12)
		messages[11].Time = time.Now().Add(-31 * delivery.Day)
		for i := range messages {
			messages[i].Key = []byte("one")
		}
		// The old one must come last, or the discard of the first two could take it. No preview runs until it is
		// there: on RabbitMQ, one that comes just as a pass gives back its letters can get ahead of them.
		w.publish(messages[:11]...)
		w.waitParked(11)
		w.publish(messages[11])
		w.waitParked(12)
		order := w.waitLetters(12)
		require.Equal(t, "m-11", order[11])
		w.mend()
		run := func(name, action, rest string) v1alpha1.DeadLetterReplayStatus {
			return w.RunReplay(name, v1alpha1.KindDeliveryPolicy, "pay", action, rest)
		}
		without := func(ids ...string) []string {
			order = slices.DeleteFunc(order, func(id string) bool { return slices.Contains(ids, id) })
			return order
		}

		assert.Zero(t, run("too-early", "Discard", "filter: {before: '2020-01-01T00:00:00Z'}").Handled)
		assert.Zero(t, run("too-late", "Discard", "filter: {after: '2099-01-01T00:00:00Z', before: '2100-01-01T00:00:00Z'}").Handled)
		assert.EqualValues(t, 2, run("by-id", "Replay", "filter: {before: '2100-01-01T00:00:00Z', messageIDs: [m-3, m-7]}").Handled)
		w.waitDeliveries(2, messages[3], messages[7])
		assert.Equal(t, without("m-3", "m-7"), w.waitLetters(10), "the rest keep their order")

		dropped := slices.Clone(order[:2])
		assert.EqualValues(t, 2, run("two", "Discard", anyTime+"maxMessages: 2").Handled)
		assert.Equal(t, without(dropped...), w.waitLetters(8))

		rest := run("rest", "Replay", anyTime)
		assert.EqualValues(t, 7, rest.Handled)
		assert.Contains(t, strings.Join(rest.Warnings, "\n"), "1 matching letters were left alone")
		assert.Equal(t, []string{"m-11"}, w.waitLetters(1))
		assert.EqualValues(t, 1, run("old", "Replay", anyTime+"pastMarkerRetention: true").Handled)
		w.waitDeliveries(2, messages[11])
		for _, id := range dropped {
			w.waitDeliveries(1, delivery.Message{ID: id})
		}
	})
}

func TestAReplaySaysWhyItCannotRunOrWillNotBeRead(t *testing.T) {
	t.Parallel()
	h, k := newHarness(t), testenv.Kafka(t)
	h.ConnectKafka(k.Brokers)
	h.CreatePolicy("alone", "kafka: {topic: %s}", k.Name("t"))
	h.CreatePolicy("idle", "{kafka: {topic: %s, consumerGroup: %s}, retry: {maxAttempts: 1}}", k.Name("t"), k.Name("g"))
	h.WaitReady("idle") // so the audit has read the group too
	record := kafka.Record(&delivery.Message{ID: "a", Topic: h.Settings("idle")["WAYBILL_KAFKA_DLQ_TOPIC"]})
	k.AwaitTopic(t, record.Topic)
	require.NoError(t, k.Client(t).ProduceSync(t.Context(), record).FirstErr())

	for _, target := range []string{"alone", "idle", "absent"} {
		h.CreateReplay(target, v1alpha1.KindDeliveryPolicy, target, "Replay", anyTime)
	}
	assert.Contains(t, h.WaitReplayEnd("alone", v1alpha1.ReplayFailed).Summary, "keeps no dead letters")
	assert.Contains(t, strings.Join(h.WaitReplayEnd("idle", v1alpha1.ReplayComplete).Warnings, "\n"), "Nobody reads topic")
	h.WaitEvent("idle", "Complete", "Replayed 1 of 1")
	h.WaitReplay("absent", func(s v1alpha1.DeadLetterReplayStatus) bool { return strings.Contains(s.Summary, "does not exist") })
}

func TestAdmissionOfReplays(t *testing.T) {
	t.Parallel()
	const target = "targetRef: {kind: DeliveryPolicy, name: p}, "
	const preview, replay = target + anyTime + "action: Preview, ", target + anyTime + "action: Replay, reason: r, "
	checkSchemaRules(t, replayKind, []schemaRule{
		{"no before", preview, target + "action: Preview, filter: {}", "spec.filter.before: Required"},
		{"no reason", replay, target + anyTime + "action: Discard", "say why in reason"},
		{"an empty window", preview, target + "action: Preview, filter: {before: '2027-01-01T00:00:00Z', after: '2027-01-02T00:00:00Z'}", "nothing can match"},
		{"markers in a preview", replay + "pastMarkerRetention: true", preview + "pastMarkerRetention: true", "remove pastMarkerRetention"},
	})
	checkChangeRules(t, []changeRule{
		{replayKind, replay, schemaRule{"action", replay + "suspend: true", strings.Replace(replay, "Replay", "Discard", 1), "only suspend and ratePerSecond"}},
		{replayKind, replay, schemaRule{"filter", replay, strings.Replace(replay, "2100", "2101", 1), "only suspend and ratePerSecond"}},
		{replayKind, replay, schemaRule{"maximum", replay + "ratePerSecond: 5", replay + "maxMessages: 5", "only suspend and ratePerSecond"}},
		{replayKind, replay, schemaRule{"reason", replay, strings.Replace(replay, "reason: r", "reason: s", 1), "the record cannot change"}},
		{replayKind, replay, schemaRule{"requester", replay, replay + "requestedBy: ann", "the record cannot change"}},
	})
}
