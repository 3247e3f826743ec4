package testenv

import (
	"context"
	"net/http"
	"testing"
	"time"

	rabbithole "github.com/michaelklishin/rabbit-hole/v3"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/hack/sandbox"
)

// VHost is an empty RabbitMQ virtual host that belongs to one test.
type VHost struct {
	Name string
	// URL leads to the first node, and holds the credentials and the virtual host.
	URL                string
	Username, Password string
	// Addrs holds each node's AMQP address.
	Addrs []string
	// ManagementURL carries no credentials.
	ManagementURL string
	Admin         *rabbithole.Client
}

// RabbitMQ makes a virtual host on the shared cluster.
func RabbitMQ(t testing.TB) *VHost {
	t.Helper()
	v := RabbitMQOn(t, Endpoints(t).RabbitMQ)
	tidy(t, "virtual host "+v.Name, func(context.Context) error { return closeBody(v.Admin.DeleteVhost(v.Name)) })
	return v
}

// RabbitMQOn makes a virtual host on a private cluster, where it stays until that cluster ends.
func RabbitMQOn(t testing.TB, cluster sandbox.RabbitMQEndpoints) *VHost {
	t.Helper()
	name := Name(t)
	admin := must(rabbithole.NewClient(cluster.ManagementURL, cluster.Username, cluster.Password))(t)
	admin.SetTimeout(Patience)
	admin.SetTransport(&http.Transport{DisableKeepAlives: true})
	require.NoError(t, closeBody(admin.PutVhost(name, rabbithole.VhostSettings{})))
	require.NoError(t, closeBody(admin.UpdatePermissionsIn(name, cluster.Username, rabbithole.Permissions{Configure: ".*", Write: ".*", Read: ".*"})))
	return &VHost{
		Name: name, URL: cluster.URL(name), Username: cluster.Username, Password: cluster.Password,
		Addrs: cluster.Addrs, ManagementURL: cluster.ManagementURL, Admin: admin,
	}
}

// Channel opens a channel on a connection of its own.
func (v *VHost) Channel(t testing.TB) *amqp.Channel {
	t.Helper()
	var conn *amqp.Connection
	Eventually(t, func(c *assert.CollectT) {
		var err error
		conn, err = amqp.Dial(v.URL)
		assert.NoError(c, err)
	})
	t.Cleanup(func() { _ = conn.CloseDeadline(time.Now().Add(5 * time.Second)) })
	return must(conn.Channel())(t)
}

// Take waits for the next message of a queue, and leaves it unacknowledged.
func Take(t testing.TB, ch *amqp.Channel, queue string) (d amqp.Delivery) {
	t.Helper()
	WaitFor(t, "a message in "+queue, func() (ok bool) {
		var err error
		d, ok, err = ch.Get(queue, false)
		require.NoError(t, err)
		return ok
	})
	return d
}

// Reject fails the next deliveries of a queue, without requeue.
func Reject(t testing.TB, ch *amqp.Channel, queue string, deliveries int) {
	t.Helper()
	for range deliveries {
		require.NoError(t, Take(t, ch, queue).Reject(false))
	}
}

func closeBody(response *http.Response, err error) error {
	if err != nil {
		return err
	}
	return response.Body.Close()
}
