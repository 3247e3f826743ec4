package conformance

import (
	"context"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	rabbithole "github.com/michaelklishin/rabbit-hole/v3"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/internal/rabbitmq"
	"github.com/waybill-operator/waybill/pkg/consumer"
	"github.com/waybill-operator/waybill/pkg/delivery"
	"github.com/waybill-operator/waybill/test/ladder"
	"github.com/waybill-operator/waybill/test/testenv"
)

func TestRabbitMQShowsTypedHeadersAsTextAndDeadLettersThemAsTheyWere(t *testing.T) {
	t.Parallel()
	r := newRabbitMQ(t)
	typed := amqp.Table{"count": int32(7), "nested": amqp.Table{"list": []any{true, "x"}}, "void": nil, "key": []byte{0xff}}
	r.send("orders", amqp.Publishing{
		MessageId: "m", Headers: typed, ContentType: "application/json", CorrelationId: "c", Expiration: "3600000", UserId: r.vhost.Username,
	})
	var seen sightings
	r.consume(seen.before(func(context.Context, *consumer.Message) error { return consumer.Permanent(errDeclined) }))
	r.awaitDeadLetters(1)

	assert.Equal(t, []byte{0xff}, seen.list()[0].Key)
	assert.Equal(t, delivery.Headers{
		{Key: "content-type", Value: []byte("application/json")}, {Key: "correlation-id", Value: []byte("c")},
		{Key: "count", Value: []byte("7")}, {Key: "nested", Value: []byte(`{"list":[true,"x"]}`)}, {Key: "void"},
	}, seen.list()[0].Headers)
	dead := r.taken[0]
	assert.Subset(t, dead.Headers, typed)
	assert.Equal(t, "application/json", dead.ContentType)
	assert.Equal(t, amqp.Persistent, dead.DeliveryMode)
	assert.Empty(t, dead.Expiration, "a dead letter never expires")
}

func TestRabbitMQLosesNothingOnAQueueThatHasNoLadderYet(t *testing.T) {
	t.Parallel()
	r := newRabbitMQ(t)
	// A reject would drop a message of this queue.
	_, err := r.channel.QueueDeclare("bare", true, false, false, false, amqp.Table{amqp.QueueTypeArg: amqp.QueueTypeQuorum})
	require.NoError(t, err)
	require.NoError(t, r.channel.QueueBind("bare", routingKey, "orders", false, nil))
	r.names.Queue, r.names.DeadLetterQueue = "bare", ""
	r.publish(message("bad", "k"))
	var seen sightings
	c := r.consume(seen.before(failing("bad")))
	c.await(3, "forward_failures_total")
	c.stop()
	assert.Equal(t, []int{1, 2, 3}, seen.attemptsOf("bad"))
	r.awaitUnsettled(1)
}

func TestRabbitMQsDeliveryLimitParksNothingInAnOutageWithManyReconnects(t *testing.T) {
	t.Parallel()
	r := newRabbitMQ(t)
	r.publish(message("m", "k"))
	outage := func(context.Context, *consumer.Message) error { return consumer.Unavailable(errDeclined) }
	// Each round of returns stays under the limit of 40, and together they pass it.
	for range 2 {
		for range 25 {
			var raw amqp.Delivery
			testenv.WaitFor(t, "the message", func() (found bool) {
				var err error
				raw, found, err = r.channel.Get("q", false)
				require.NoError(t, err)
				return found || len(r.deadLetters()) > 0
			})
			require.Empty(t, r.taken, "the broker parked it")
			require.NoError(t, raw.Reject(true))
		}
		c := r.consume(outage)
		c.await(1, "attempts_total", "unavailable")
		c.stop()
	}
	r.awaitUnsettled(1)
}

func TestRabbitMQSubscribesAgainWhenItsQueueComesBack(t *testing.T) {
	t.Parallel()
	r := newRabbitMQ(t, perKey)
	var seen sightings
	c := r.consume(seen.before(nil))
	c.await(1, "subscribed")
	_, err := r.channel.QueueDelete("q", false, false, false)
	require.NoError(t, err)
	testenv.WaitFor(t, "the consumer to notice", func() bool { return !c.Ready() })
	ladder.Declare(t, r.vhost, r.settings, routingKey)
	r.publish(message("m", "k"))
	seen.await(t, "m", 1)

	queue, err := r.vhost.Admin.GetQueue(r.vhost.Name, "q")
	require.NoError(t, err)
	assert.EqualValues(t, rabbitmq.ConsumerTimeout(delivery.PerKey)/time.Millisecond, queue.Arguments["x-consumer-timeout"], "the bound of a lease")
}

func TestRabbitMQSubscribesAgainWhenItsRequestGetsNoAnswer(t *testing.T) {
	t.Parallel()
	r := newRabbitMQ(t)
	proxy, connection := r.proxied()
	// basic.consume is method 20 of class 60. Heartbeats go on, so only a deadline ends the wait.
	dropped := proxy.DropOnce([]byte{0, 60, 0, 20, 0, 0, 1, 'q'})
	r.publish(message("m", "k"))
	var seen sightings
	r.consume(seen.before(nil), func(c *consumer.Config) { c.Connection = connection })
	seen.await(t, "m", 1)
	assert.True(t, dropped())
}

func TestRabbitMQFollowsAPasswordRotationWithOnlyTheDocumentedRights(t *testing.T) {
	t.Parallel()
	r := newRabbitMQ(t, perKey)
	user, secret := testenv.Name(t), t.TempDir()
	ok := func(response *http.Response, err error) {
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
	}
	setPassword := func(password string) { ok(r.vhost.Admin.PutUser(user, rabbithole.UserSettings{Password: password})) }
	mount := func(key, value string) {
		require.NoError(t, os.WriteFile(filepath.Join(secret, key), []byte(value+"\n"), 0o600))
	}
	setPassword("first-secret")
	t.Cleanup(func() { ok(r.vhost.Admin.DeleteUser(user)) })
	ok(r.vhost.Admin.UpdatePermissionsIn(r.vhost.Name, user, rabbithole.Permissions{
		Configure: `^q\.attempts$`, Write: `^q\.(park|replay|attempts)$`, Read: `^q(\.attempts)?$`,
	}))
	mount("username", user)
	mount("password", "first-secret")
	proxy, connection := r.proxied()
	connection.RabbitMQ.Secret = &delivery.Secret{Dir: secret}
	var log logBuffer
	c := r.consume(failing("bad"), log.capture, func(c *consumer.Config) { c.Connection = connection })
	c.await(1, "subscribed")

	setPassword("second-secret")
	testenv.WaitFor(t, "the old password to be refused", func() bool {
		// A login that is under way must get as far as its refusal.
		if c.Ready() {
			proxy.CloseConnections()
		}
		return strings.Contains(log.String(), "refused the login")
	})
	r.publish(message("bad", "k"), message("good", "k"))
	mount("password", "second-secret")
	c.await(1, "attempts_total", "success")
	r.finish(c)
	r.awaitDeadLetters(1)
	assert.NotContains(t, log.String(), "Cannot store")
	assert.NotContains(t, log.String(), "-secret")
}

func TestRabbitMQReadsAMessageWhoseHeadersTheBrokerHasGrownPastAFrame(t *testing.T) {
	t.Parallel()
	r := newRabbitMQ(t)
	pad := strings.Repeat("x", 130_900)
	r.send("orders", amqp.Publishing{MessageId: "full", Headers: amqp.Table{"pad": pad}})
	testenv.WaitFor(t, "the message to be sent down the ladder", func() bool {
		raw, found, err := r.channel.Get("q", false)
		require.NoError(t, err)
		return found && assert.NoError(t, raw.Reject(false))
	})
	var seen sightings
	var log logBuffer
	c := r.consume(seen.before(failing("full")), log.capture)
	testenv.WaitFor(t, "a dead letter", func() bool {
		require.NotContains(t, log.String(), "Not subscribed")
		return c.metric("dead_letters_total") > 0
	})
	r.finish(c)
	assert.Equal(t, []int{2, 3}, seen.attemptsOf("full"))
	assert.True(t, r.awaitDeadLetters(1)[0].Headers.Get("pad") == pad)
}
