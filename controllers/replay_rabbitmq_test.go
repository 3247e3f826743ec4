package controllers

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	rabbithole "github.com/michaelklishin/rabbit-hole/v3"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/policy"
	"github.com/waybill-operator/waybill/pkg/consumer"
	"github.com/waybill-operator/waybill/pkg/delivery"
	"github.com/waybill-operator/waybill/pkg/inbox"
	"github.com/waybill-operator/waybill/test/subscription"
	"github.com/waybill-operator/waybill/test/testenv"
)

const ofPolicy = v1alpha1.KindDeliveryPolicy

func publishPlain(t *testing.T, v *testenv.VHost, exchange, key string, messages ...amqp.Publishing) {
	t.Helper()
	channel := v.Channel(t)
	for _, message := range messages {
		require.NoError(t, channel.PublishWithContext(t.Context(), exchange, key, false, false, message))
	}
}

func takeNext(t *testing.T, channel *amqp.Channel, queue string) (next amqp.Delivery) {
	t.Helper()
	testenv.WaitFor(t, "a message in "+queue, func() (found bool) {
		var err error
		next, found, err = channel.Get(queue, false)
		require.NoError(t, err)
		return found
	})
	return next
}

// addUser makes a user with all permissions on the virtual host's names that match the pattern.
func addUser(t *testing.T, v *testenv.VHost, user, password, pattern string) {
	t.Helper()
	done := func(response *http.Response, err error) {
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
	}
	done(v.Admin.PutUser(user, rabbithole.UserSettings{Password: password}))
	t.Cleanup(func() { done(v.Admin.DeleteUser(user)) })
	done(v.Admin.UpdatePermissionsIn(v.Name, user, rabbithole.Permissions{Configure: pattern, Write: pattern, Read: pattern}))
}

func TestALetterThatTheBrokerParkedIsListedAndGetsNewAttempts(t *testing.T) {
	t.Parallel()
	root, v := newHarness(t), testenv.RabbitMQ(t)
	root.ConnectRabbitMQ(v)
	_, err := v.Channel(t).QueueDeclare("classic", true, false, false, false, amqp.Table{"x-queue-type": "classic"})
	require.NoError(t, err)

	// A classic queue leaves the DeadLetter hop Broken for good, and its letters must still be reachable.
	for _, queue := range []string{"quorum", "classic"} {
		t.Run(queue, func(t *testing.T) {
			t.Parallel()
			h, channel := root.In(t), v.Channel(t)
			h.CreatePolicy(queue, "{rabbitmq: {queue: %s}, retry: {maxAttempts: 2, backoff: {initial: 10ms}}, durability: {replicas: 1}}", queue)
			h.WaitReason(queue, v1alpha1.ConditionProgrammed, v1alpha1.ReasonProgrammed)
			began := time.Now().Truncate(time.Second)
			publishPlain(t, v, "", queue, amqp.Publishing{MessageId: "a", Body: []byte("hunter2")})

			for round := range 2 {
				for range 2 {
					next := takeNext(t, channel, queue)
					assert.Equal(t, []string{"a", "hunter2", queue}, []string{next.MessageId, string(next.Body), next.RoutingKey})
					require.NoError(t, next.Reject(false))
				}
				waitQueueDepth(t, v, queue+".dlq", 1)
				listed := h.RunReplay(fmt.Sprint(queue, "-look-", round), ofPolicy, queue, "Preview", anyTime).Letters
				require.Len(t, listed, 1)
				assert.Equal(t, v1alpha1.ListedLetter{ID: "a", Reason: "AttemptsExhausted", Attempts: 2, FailedAt: listed[0].FailedAt}, listed[0])
				assert.WithinRange(t, listed[0].FailedAt.Time, began, time.Now())
				waitQueueDepth(t, v, queue+".dlq", 1)
				assert.EqualValues(t, 1, h.RunReplay(fmt.Sprint(queue, "-again-", round), ofPolicy, queue, "Replay", anyTime).Handled)
			}
		})
	}
}

func TestADiscardOfOldLettersSparesThoseOfUnknownTime(t *testing.T) {
	t.Parallel()
	h, v := newHarness(t), testenv.RabbitMQ(t)
	h.ConnectRabbitMQ(v)
	h.CreatePolicy("pay", smallQueue, "pay")
	h.WaitReady("pay")
	// As a plain client parks at once. The timestamp is the producer's.
	publishPlain(t, v, "pay.park", "k", amqp.Publishing{MessageId: "a"}, amqp.Publishing{Timestamp: time.Date(2019, 1, 1, 0, 0, 0, 0, time.UTC)})
	discard := func(name string, waiting int, filter string) v1alpha1.DeadLetterReplayStatus {
		waitQueueDepth(t, v, "pay.dlq", waiting)
		return h.RunReplay(name, ofPolicy, "pay", "Discard", filter)
	}

	old := discard("old", 2, "filter: {before: '2020-01-01T00:00:00Z'}")
	require.Zero(t, old.Handled)
	assert.Contains(t, strings.Join(old.Warnings, "\n"), "2 letters were left alone")
	assert.EqualValues(t, 1, discard("named", 2, "filter: {before: '2020-01-01T00:00:00Z', messageIDs: [a]}").Handled)
	assert.EqualValues(t, 1, discard("all", 1, anyTime).Handled)
}

func TestATenantsReplayRunsOnItsOwnCredentialsAlone(t *testing.T) {
	t.Parallel()
	owner, v := newStoppedHarness(t), testenv.RabbitMQ(t)
	tenant := owner.AddNamespace(nil)
	owner.Start()
	spec := owner.RabbitMQSpec(v)
	spec.Sharing = &v1alpha1.Sharing{NamePrefix: "{namespace}."}
	owner.Connect("rabbitmq", spec)
	queue, user := tenant.Namespace+".pay", testenv.Name(t)
	tenant.CreatePolicy("pay", "{connectionRef: {name: rabbitmq, namespace: %s}, rabbitmq: {queue: %s}, retry: {maxAttempts: 1}, durability: {replicas: 1}}", owner.Namespace, queue)
	tenant.WaitReady("pay")
	publishPlain(t, v, queue+".park", "k", amqp.Publishing{MessageId: "a"})
	waitQueueDepth(t, v, queue+".dlq", 1)

	tenant.CreateReplay("again", ofPolicy, "pay", "Replay", anyTime)
	waits := func(why string) {
		status := tenant.WaitReplay("again", func(s v1alpha1.DeadLetterReplayStatus) bool { return strings.Contains(s.Summary, why) })
		assert.Zero(t, status.Handled)
		assert.NotContains(t, status.Summary+tenant.Log(), "hunter2")
	}
	waits("set credentialsSecretRef")
	// The connection's own Secret has this name too.
	tenant.EditPolicy("pay", func(p *v1alpha1.DeliveryPolicy) { p.Spec.CredentialsSecretRef = secretRef("rabbitmq") })
	waits("Secret rabbitmq does not exist in namespace " + tenant.Namespace)
	addUser(t, v, user, "right", "^"+tenant.Namespace)
	tenant.SetSecret("rabbitmq", map[string]string{"username": user, "password": "hunter2"})
	waits("refused the login")

	tenant.SetSecret("rabbitmq", map[string]string{"username": user, "password": "right"})
	assert.EqualValues(t, 1, tenant.WaitReplayEnd("again", v1alpha1.ReplayComplete).Handled)
	assert.Equal(t, "a", takeNext(t, v.Channel(t), queue).MessageId)
}

func TestAMessageThatIsReplayedTwiceHasOneEffect(t *testing.T) {
	t.Parallel()
	h, v, db := newHarness(t), testenv.RabbitMQ(t), testenv.Postgres(t)
	db.Exec(t, "CREATE TABLE charges (id text)")
	h.ConnectRabbitMQ(v)
	h.CreatePolicy("pay", "{rabbitmq: {queue: pay}, retry: {maxAttempts: 1}, durability: {replicas: 1}, guarantee: ExactlyOnce, boundary: {type: PostgresTransaction}}")
	h.WaitBoundary("pay", policy.DeadLetter, policy.Verified)
	keys := h.Settings("pay")
	settings, err := delivery.ParseSettings(func(key string) string { return keys[key] })
	require.NoError(t, err)
	box, err := inbox.Open(t.Context(), db.Pool, inbox.Config{Settings: settings})
	require.NoError(t, err)
	t.Cleanup(box.Close)

	var mended atomic.Bool
	var settled atomic.Int64
	charge := box.Handler(func(ctx context.Context, tx pgx.Tx, m *delivery.Received) error {
		_, err := tx.Exec(ctx, "INSERT INTO charges VALUES ($1)", m.ID)
		if !mended.Load() {
			return errors.New("the handler has a bug")
		}
		return err
	})
	c, err := consumer.New(consumer.Config{Settings: settings, Connection: delivery.Connection{RabbitMQ: &delivery.RabbitMQConnection{URL: v.URL}}},
		func(ctx context.Context, m *consumer.Message) error {
			defer settled.Add(1)
			return charge(ctx, m)
		})
	require.NoError(t, err)
	subscription.Run(t, c)

	// A manager that is killed between a confirm and its ack leaves two copies, just as this does.
	publishPlain(t, v, "", "pay", amqp.Publishing{MessageId: "a"}, amqp.Publishing{MessageId: "a"})
	waitQueueDepth(t, v, "pay.dlq", 2)
	mended.Store(true)
	failed := settled.Load()
	for i := range int64(2) {
		assert.EqualValues(t, 1, h.RunReplay(fmt.Sprint("again-", i), ofPolicy, "pay", "Replay", anyTime+"maxMessages: 1").Handled)
		testenv.WaitFor(t, "the copy to be handled", func() bool { return settled.Load() > failed+i })
		var charges int
		require.NoError(t, db.Pool.QueryRow(t.Context(), "SELECT count(*) FROM charges").Scan(&charges))
		assert.Equal(t, 1, charges)
	}
	assert.Zero(t, h.RunReplay("rest", ofPolicy, "pay", "Preview", anyTime).Total)
}
