package conformance

import (
	"fmt"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/internal/topology"
	"github.com/waybill-operator/waybill/pkg/delivery"
	"github.com/waybill-operator/waybill/test/ladder"
	"github.com/waybill-operator/waybill/test/testenv"
)

const routingKey = "order.placed"

type rabbitRoute struct {
	*route
	vhost   *testenv.VHost
	names   *delivery.RabbitMQSettings
	channel *amqp.Channel
	// taken are the dead letters so far, which stay unacknowledged.
	taken []amqp.Delivery
}

func newRabbitMQ(t *testing.T, options ...option) *rabbitRoute {
	return subscribeRabbitMQ(t, testenv.RabbitMQ(t), "q", settingsWith(options...))
}

func subscribeRabbitMQ(t *testing.T, vhost *testenv.VHost, queue string, s delivery.Settings) *rabbitRoute {
	s.RabbitMQ = &delivery.RabbitMQSettings{VHost: vhost.Name, Exchange: "orders", Queue: queue}
	s = ladder.Declare(t, vhost, s, routingKey)
	r := &rabbitRoute{vhost: vhost, names: s.RabbitMQ, channel: vhost.Channel(t)}
	require.NoError(t, r.channel.Confirm(false))
	connection := delivery.Connection{RabbitMQ: &delivery.RabbitMQConnection{URL: vhost.URL}}
	r.route = &route{broker: r, t: t, settings: s, connection: connection, topic: routingKey}
	return r
}

func (r *rabbitRoute) publish(messages ...delivery.Message) {
	var all []amqp.Publishing
	for _, m := range messages {
		headers := amqp.Table{}
		for _, header := range m.Headers {
			headers[header.Key] = string(header.Value)
		}
		if m.Key != nil {
			headers[delivery.HeaderKey] = string(m.Key)
		}
		all = append(all, amqp.Publishing{MessageId: m.ID, Headers: headers, Body: m.Payload, Timestamp: m.Time})
	}
	r.send(r.names.Exchange, all...)
}

func (r *rabbitRoute) send(exchange string, all ...amqp.Publishing) {
	var confirms []*amqp.DeferredConfirmation
	for _, publishing := range all {
		confirm, err := r.channel.PublishWithDeferredConfirm(exchange, routingKey, false, false, publishing)
		require.NoError(r.t, err)
		confirms = append(confirms, confirm)
	}
	for _, confirm := range confirms {
		require.True(r.t, confirm.Wait())
	}
}

func (r *rabbitRoute) deadLetters() (letters []deadLetter) {
	for {
		raw, found, err := r.channel.Get(r.names.DeadLetterQueue, false)
		require.NoError(r.t, err)
		if !found {
			break
		}
		r.taken = append(r.taken, raw)
	}
	for _, raw := range r.taken {
		m := delivery.Message{ID: raw.MessageId, Topic: raw.RoutingKey, Payload: raw.Body, Time: raw.Timestamp}
		for name, value := range raw.Headers {
			if name == delivery.HeaderKey {
				m.Key = fmt.Append(nil, value)
			} else {
				m.Headers = append(m.Headers, delivery.Header{Key: name, Value: fmt.Append(nil, value)})
			}
		}
		letters = append(letters, asDeadLetter(r.t, m))
	}
	return letters
}

func (r *rabbitRoute) replay() {
	r.deadLetters()
	for _, raw := range r.taken {
		r.send(r.names.ReplayExchange, amqp.Publishing{MessageId: raw.MessageId, Headers: raw.Headers, Body: raw.Body, Timestamp: raw.Timestamp})
	}
}

// inspect gives no messages and no consumers if the queue takes the broker over 250 ms to ask.
func (r *rabbitRoute) inspect() amqp.Queue {
	queue, err := r.channel.QueueDeclarePassive(r.names.Queue, true, false, false, false, nil)
	require.NoError(r.t, err)
	return queue
}

func (r *rabbitRoute) unsettled() int {
	r.noticeDeath()
	return r.inspect().Messages
}

func (r *rabbitRoute) refuseDeadLetters(refuse bool) {
	if park := topology.ParkExchange(r.names.Queue); refuse {
		require.NoError(r.t, r.channel.QueueUnbind(r.names.DeadLetterQueue, "", park, nil))
	} else {
		require.NoError(r.t, r.channel.QueueBind(r.names.DeadLetterQueue, "", park, false, nil))
	}
}

func (r *rabbitRoute) proxied() (*testenv.Proxy, delivery.Connection) {
	proxy, url := testenv.ProxyURL(r.t, r.vhost.URL)
	return proxy, delivery.Connection{RabbitMQ: &delivery.RabbitMQConnection{URL: url}}
}

func (r *rabbitRoute) noticeDeath() {
	testenv.WaitFor(r.t, "the queue to have no consumer", func() bool { return r.inspect().Consumers == 0 })
}

func (r *rabbitRoute) sibling() *route {
	return subscribeRabbitMQ(r.t, r.vhost, "sibling", r.settings).route
}
