package e2e

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/waybill-operator/waybill/hack/image"
	"github.com/waybill-operator/waybill/hack/sandbox/stack"
	"github.com/waybill-operator/waybill/test/testenv"
)

func (c *cluster) upgrade(t *testing.T, value string) {
	t.Helper()
	c.helm(t, "upgrade", stack.Release, c.packages.chart(t), "--reset-then-reuse-values", "--set="+value)
}

// addLedger shows that a manager works: the tenant gets a new queue, and rows reach it.
func (c *cluster) addLedger(t *testing.T, name, routingKey string) {
	t.Helper()
	c.apply(t, tenant, `apiVersion: waybill.dev/v1alpha1
kind: DeliveryPolicy
metadata: {name: %[1]s}
spec:
  connectionRef: {name: rabbitmq, namespace: demo}
  rabbitmq: {exchange: billing.events, routingKeys: [%[2]s], queue: billing.%[1]s}
`, name, routingKey)
	c.awaitReady(t, tenant, "deliverypolicy/"+name)
	committed := c.commit(t, "billing_outbox", routingKey, rows)
	assert.Equal(t, committed, c.take(t, "billing."+name, rows))
}

func (c *cluster) narrowToNamespaces(t *testing.T) {
	relays := func() string {
		return c.kubectl(t, demo, "get", "pods", "--selector=app.kubernetes.io/component=relay",
			"--output=custom-columns=:metadata.name,:status.containerStatuses[0].restartCount")
	}
	before := relays()
	c.upgrade(t, "watchNamespaces={"+demo+","+tenant+"}")
	assert.False(t, c.managerCan(t, "default", "get", "secrets"))
	testenv.WaitFor(t, "the old manager to go", func() bool {
		return len(strings.Fields(c.kubectl(t, stack.ReleaseNamespace, "get", "pods", "--output=name"))) == 1
	})
	c.addLedger(t, "archive", "invoice.paid")
	c.awaitReady(t, demo, "deliverypolicies,outboxrelays", "--all")
	assert.Equal(t, before, relays())
	assert.NotContains(t, c.managerLog(t), "forbidden")
}

// writeEverywhere commits one numbered message, under one key, to each of the samples' outboxes.
// One key goes a round trip at a time to RabbitMQ and to the Service. So that a slow machine can
// catch up, it writes nothing while either is far behind.
const writeEverywhere = `WITH
	message  AS (SELECT gen_random_uuid() AS id, 'customer-7' AS key, jsonb_build_object('n', $1::int) AS payload
		WHERE (SELECT count(*) FROM outbox) < 200 AND $1::int + $2::int - (SELECT count(*) FROM posts) < 200),
	rabbitmq AS (INSERT INTO outbox (topic, id, key, payload) SELECT 'order.placed', * FROM message),
	kafka    AS (INSERT INTO inventory_outbox (topic, id, key, payload) SELECT 'inventory.reserved', * FROM message),
	posted   AS (INSERT INTO payments_outbox (topic, id, key, payload) SELECT 'payment.collected', * FROM message),
	wal      AS (INSERT INTO outboxevent (aggregatetype, type, id, aggregateid, payload) SELECT 'invoice', 'Issued', * FROM message)
	SELECT id::text FROM message`

// writeDuring commits messages from before an action until after it, and returns their ids in order.
func (c *cluster) writeDuring(t *testing.T, action func()) (committed []string) {
	var written atomic.Int64
	stopped, stop := context.WithCancel(t.Context())
	defer stop()
	writer, stopped := errgroup.WithContext(stopped)
	writer.Go(func() error {
		for pace := time.Tick(25 * time.Millisecond); stopped.Err() == nil; <-pace {
			var id string
			err := c.db.Pool.QueryRow(t.Context(), writeEverywhere, len(committed), len(c.posted)).Scan(&id)
			if err == nil {
				committed = append(committed, id)
				written.Add(1)
			} else if !errors.Is(err, pgx.ErrNoRows) {
				return err
			}
		}
		return nil
	})
	awaitWrites := func() {
		enough := written.Load() + 10
		testenv.WaitFor(t, "more writes", func() bool { return written.Load() >= enough || stopped.Err() != nil })
	}
	awaitWrites()
	action()
	awaitWrites()
	stop()
	require.NoError(t, writer.Wait())
	return committed
}

// awaitEverywhere checks that each route has gained exactly these first copies, in this order.
func (c *cluster) awaitEverywhere(t *testing.T, committed []string) {
	t.Helper()
	assert.Equal(t, committed, c.take(t, "inventory.orders", len(committed)), "on RabbitMQ")
	for _, topic := range []string{"inventory.reserved", invoiceTopic} {
		c.awaitTopic(t, topic, committed)
	}
	c.awaitPosts(t, committed)
}

func (c *cluster) upgradeUnderLoad(t *testing.T) {
	const tag = "next"
	require.NoError(t, c.Load(t.Context(), image.Waybill(filepath.Join(testenv.Root(t), "bin"), repository+":"+tag)))
	images := func() []string {
		return strings.Fields(c.kubectl(t, demo, "get", "pods", "--selector=app.kubernetes.io/managed-by=waybill", "--output=jsonpath={..spec..image}"))
	}
	pods := len(images())
	require.NotZero(t, pods)
	committed := c.writeDuring(t, func() {
		c.upgrade(t, "image.tag="+tag)
		testenv.WaitFor(t, "every relay and dispatcher to be replaced", func() bool {
			return slices.Equal(images(), slices.Repeat([]string{repository + ":" + tag}, pods))
		})
	})
	c.awaitEverywhere(t, committed)
	c.awaitReady(t, demo, "deliverypolicies,outboxrelays", "--all")
	assert.Empty(t, c.kubectl(t, demo, "get", "deliverypolicies", "--output=jsonpath={..incidents}"))
	t.Logf("%d messages on each of four routes", len(committed))
}

func (c *cluster) uninstall(t *testing.T) {
	inventory := func() string {
		return c.kubectl(t, demo, "get", "crds,waybill,deployments,configmaps,poddisruptionbudgets", "--output=name")
	}
	resources, channel := inventory(), c.channel(t)
	require.Contains(t, resources, "deliverypolicy.waybill.dev/inventory")
	require.NoError(t, channel.Confirm(false))
	parked, err := channel.PublishWithDeferredConfirm("inventory.orders.park", "", true, false, amqp.Publishing{MessageId: "dead", DeliveryMode: amqp.Persistent})
	require.NoError(t, err)
	require.True(t, parked.Wait())

	committed := c.writeDuring(t, func() { c.helm(t, "uninstall", stack.Release) })
	assert.Empty(t, c.kubectl(t, stack.ReleaseNamespace, "get", "deployments", "--output=name"))
	assert.Equal(t, resources, inventory())
	c.awaitEverywhere(t, committed)
	assert.Equal(t, []string{"dead"}, c.take(t, "inventory.orders.dlq", 1))
}
