package e2e

import (
	"crypto/rand"
	"fmt"
	"strings"
	"testing"
	"time"

	rabbithole "github.com/michaelklishin/rabbit-hole/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/hack/sandbox/stack"
	"github.com/waybill-operator/waybill/test/testenv"
)

const (
	rows   = 50
	tenant = "billing"
	// invoiceTopic is where the relay of the Debezium table sends the aggregate type invoice.
	invoiceTopic = "outbox.event.invoice"
)

// The steps build on each other, so the first failure ends the test.
func TestFromHelmInstallToUninstall(t *testing.T) {
	c := install(t)
	for _, step := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"the samples become Ready as written", c.applySamples},
		{"rows reach RabbitMQ in order", c.rowsReachRabbitMQ},
		{"rows reach Kafka in order", c.rowsReachKafka},
		{"a Debezium table reaches Kafka", c.debeziumTableReachesKafka},
		{"the dispatcher posts to a Service", c.dispatcherPosts},
		{"a rejected message is dead-lettered, and replayed in the caller's name", c.deadLetterIsReplayed},
		{"the replay sample completes", c.replaySampleCompletes},
		{"a flow crosses namespaces with its own credentials", c.flowCrossesNamespaces},
		{"the manager has the rights that it needs and no more", c.rightsAreEnough},
		{"the packaged plugin prints the audit", c.packagedPluginAudits},
		{"an upgrade to chosen namespaces leaves the relays running", c.narrowToNamespaces},
		{"an upgrade to a new image under load loses nothing", c.upgradeUnderLoad},
		{"uninstalling keeps resources and messages", c.uninstall},
		{"install.yaml takes them up again", c.installWithoutHelm},
	} {
		if !t.Run(step.name, step.run) {
			return
		}
	}
}

func (c *cluster) applySamples(t *testing.T) {
	c.db.Exec(t, `CREATE TABLE outboxevent (id uuid PRIMARY KEY, aggregatetype varchar(255) NOT NULL,
		aggregateid varchar(255) NOT NULL, type varchar(255) NOT NULL, payload jsonb)`)
	samples := []string{sample(t, "rabbitmq-flow"), sample(t, "kafka-flow"), sample(t, "debezium-table"), sample(t, "dispatch")}
	c.kubectl(t, demo, append([]string{"apply"}, samples...)...)
	c.deployReceiver(t)
	c.awaitReady(t, demo, samples...)
}

func (c *cluster) rowsReachRabbitMQ(t *testing.T) {
	committed := c.commit(t, "outbox", "order.placed", rows)
	assert.Equal(t, committed, c.take(t, "inventory.orders", rows))
	testenv.WaitFor(t, "the outbox to empty", func() bool { return len(c.column(t, "SELECT id::text FROM outbox")) == 0 })
}

func (c *cluster) rowsReachKafka(t *testing.T) {
	last := c.awaitTopic(t, "inventory.reserved", c.commit(t, "inventory_outbox", "inventory.reserved", rows))
	assert.Equal(t, "customer-7", string(last.Key))
}

func (c *cluster) debeziumTableReachesKafka(t *testing.T) {
	const topic, id = invoiceTopic, "7f0d4a36-5a3e-4c57-9d0b-0c2f6a1b8e11"
	_, err := c.kafka.Admin.CreateTopic(t.Context(), 1, 3, nil, topic)
	require.NoError(t, err)
	c.kafka.AwaitTopic(t, topic)
	c.db.Exec(t, `BEGIN; INSERT INTO outboxevent VALUES ('`+id+`', 'invoice', '42', 'Issued', '{"total": 5}'); DELETE FROM outboxevent; COMMIT`)
	record := c.awaitTopic(t, topic, []string{id})
	assert.Equal(t, "42", string(record.Key))
	assert.JSONEq(t, `{"total": 5}`, string(record.Value))
}

func (c *cluster) dispatcherPosts(t *testing.T) {
	c.awaitPosts(t, c.commit(t, "payments_outbox", "payment.collected", rows))
	assert.Equal(t, c.column(t, "SELECT generate_series(1, $1)::text", rows),
		c.column(t, `SELECT convert_from(body, 'UTF8')::jsonb->>'n' FROM posts GROUP BY idempotency_key, body ORDER BY min(n)`))
}

const replay = `apiVersion: waybill.dev/v1alpha1
kind: DeadLetterReplay
metadata: {name: poison}
spec:
  targetRef: {kind: DeliveryPolicy, name: inventory}
  action: Replay
  filter: {before: %q}
  reason: The consumer is mended.
  requestedBy: %s
`

func (c *cluster) deadLetterIsReplayed(t *testing.T) {
	poison := c.commit(t, "outbox", "order.placed", 1)
	channel, attempts := c.channel(t), 0
	testenv.WaitFor(t, "the dead letter", func() bool {
		message, ok, err := channel.Get("inventory.orders", false)
		require.NoError(t, err)
		if ok {
			attempts++
			require.NoError(t, message.Reject(false))
		}
		dead, err := channel.QueueDeclarePassive("inventory.orders.dlq", true, false, false, false, nil)
		require.NoError(t, err)
		return dead.Messages > 0
	})
	assert.Equal(t, 4, attempts)

	before := time.Now().Add(time.Minute).UTC().Format(time.RFC3339)
	require.ErrorContains(t, c.Apply(t.Context(), demo, fmt.Sprintf(replay, before, "someone-else")), "set it to admin")
	c.apply(t, demo, replay, before, "admin")
	assert.Equal(t, poison, c.take(t, "inventory.orders", 1))
	c.kubectl(t, demo, "wait", "--for=condition=Complete", "--timeout=2m", "deadletterreplay/poison")
	assert.Equal(t, "1", c.kubectl(t, demo, "get", "deadletterreplay/poison", "--output=jsonpath={.status.handled}"))
}

func (c *cluster) replaySampleCompletes(t *testing.T) {
	c.kubectl(t, demo, "apply", sample(t, "replay"))
	c.kubectl(t, demo, "wait", "--for=condition=Complete", "--timeout=2m", sample(t, "replay"))
}

const tenantFlow = `apiVersion: v1
kind: Secret
metadata: {name: postgres}
stringData: {uri: %q}
---
apiVersion: v1
kind: Secret
metadata: {name: broker-login}
stringData: {username: billing, password: %q}
---
apiVersion: waybill.dev/v1alpha1
kind: OutboxRelay
metadata: {name: invoices}
spec:
  source:
    postgres: {secretRef: {name: postgres}, table: billing_outbox}
  connectionRef: {name: rabbitmq, namespace: demo}
  credentialsSecretRef: {name: broker-login}
  rabbitmq: {exchange: billing.events}
---
apiVersion: waybill.dev/v1alpha1
kind: DeliveryPolicy
metadata: {name: ledger}
spec:
  connectionRef: {name: rabbitmq, namespace: demo}
  rabbitmq: {exchange: billing.events, routingKeys: [invoice.issued], queue: billing.ledger}
---
apiVersion: waybill.dev/v1alpha1
kind: DeliveryPolicy
metadata: {name: ungranted}
spec:
  connectionRef: {name: rabbitmq, namespace: demo}
  rabbitmq: {exchange: orders, routingKeys: [order.placed], queue: billing.orders}
`

func (c *cluster) flowCrossesNamespaces(t *testing.T) {
	broker, password := c.endpoints.RabbitMQ, rand.Text()
	admin, err := rabbithole.NewClient(broker.ManagementURL, broker.Username, broker.Password)
	require.NoError(t, err)
	_, err = admin.PutUser(tenant, rabbithole.UserSettings{Password: password})
	require.NoError(t, err)
	_, err = admin.UpdatePermissionsIn("/", tenant, rabbithole.Permissions{Configure: `^billing\.`, Write: `^billing\.`, Read: `^billing\.`})
	require.NoError(t, err)

	c.apply(t, "", "%s", stack.Namespace(tenant))
	c.kubectl(t, tenant, "label", "namespace", tenant, "messaging=enabled")
	c.kubectl(t, demo, "patch", "brokerconnection/rabbitmq", "--type=merge",
		`--patch={"spec": {"sharing": {"namespaceSelector": {"matchLabels": {"messaging": "enabled"}}, "namePrefix": "{namespace}."}}}`)
	c.apply(t, tenant, tenantFlow, c.db.URL, password)
	c.awaitReady(t, tenant, "outboxrelay/invoices", "deliverypolicy/ledger")
	committed := c.commit(t, "billing_outbox", "invoice.issued", rows)
	assert.Equal(t, committed, c.take(t, "billing.ledger", rows))

	c.kubectl(t, tenant, "wait", "--for=condition=Accepted=False", "--timeout=2m", "deliverypolicy/ungranted")
	_, err = admin.GetQueue("/", "billing.orders")
	assert.ErrorContains(t, err, "404")
	assert.Equal(t, "secret/broker-login\nsecret/postgres", c.kubectl(t, tenant, "get", "secrets", "--output=name"))
	assert.NotContains(t, c.kubectl(t, tenant, "get", "waybill,configmaps,deployments,events", "--output=yaml"), broker.Password)
}

func (c *cluster) managerCan(t *testing.T, namespace, verb, resource string) bool {
	// The answer no comes with an exit status of 1.
	answer, err := c.Kubectl(t.Context(), "auth", "can-i", verb, resource, "--namespace="+namespace,
		"--as=system:serviceaccount:"+stack.ReleaseNamespace+":waybill-manager")
	require.Contains(t, []string{"yes", "no"}, strings.TrimSpace(answer), err)
	return err == nil
}

func (c *cluster) rightsAreEnough(t *testing.T) {
	assert.True(t, c.managerCan(t, demo, "get", "secrets"))
	assert.False(t, c.managerCan(t, demo, "list", "secrets"))
	assert.False(t, c.managerCan(t, demo, "create", "secrets"))
	assert.False(t, c.managerCan(t, demo, "create", "rolebindings"))
	log := c.managerLog(t)
	assert.NotContains(t, log, "forbidden")
	assert.NotContains(t, log, c.endpoints.RabbitMQ.Password)
}
