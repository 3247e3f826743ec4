package controllers

import (
	"net/url"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	rabbithole "github.com/michaelklishin/rabbit-hole/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/yaml"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/child"
	"github.com/waybill-operator/waybill/internal/policy"
	"github.com/waybill-operator/waybill/internal/relayspec"
	"github.com/waybill-operator/waybill/test/testenv"
)

func TestEachFaultOfARelayIsNamedAndMendsItself(t *testing.T) {
	t.Parallel()
	h, db := newRelayHarness(t)
	k := testenv.Kafka(t)
	h.Start()
	db.Exec(t, strings.Replace(outboxTable, "topic text NOT NULL,", "", 1))
	require.NoError(t, h.Delete(t.Context(), &corev1.Secret{ObjectMeta: h.Meta("postgres")}))
	h.CreateRelay("orders", "table: outbox", "connectionRef: {name: kafka}, replicas: 2")

	h.WaitRelayReason("orders", v1alpha1.ReasonConnectionNotFound)
	h.ConnectKafka(k.Brokers)
	assert.Contains(t, h.WaitRelayReason("orders", v1alpha1.ReasonSecretNotFound), "Secret postgres does not exist")

	// From here on the Secret is as CloudNativePG writes it, with a uri that resolves only nearby.
	address, err := url.Parse(db.URL)
	require.NoError(t, err)
	address.User = url.UserPassword(address.User.Username(), "hunter2")
	h.SetSecret("postgres", map[string]string{"uri": "postgresql://127.0.0.1:1/app", "fqdn-uri": address.String()})
	assert.NotContains(t, h.WaitRelayReason("orders", relayspec.ReasonDatabaseAuthFailed), "hunter2")
	h.SetSecret("postgres", map[string]string{"uri": "postgresql://127.0.0.1:1/app", "fqdn-uri": db.URL})
	assert.Contains(t, h.WaitRelayReason("orders", relayspec.ReasonTableMismatch), "ADD COLUMN")
	db.Exec(t, "ALTER TABLE outbox ADD COLUMN topic text NOT NULL")
	h.WaitRelayReason("orders", v1alpha1.ReasonReady)
	assert.True(t, h.Exists("orders-relay", &policyv1.PodDisruptionBudget{}))

	t.Log("rows with no topic park, and leave when a policy makes it")
	topic := k.Name("orders")
	insertRows(t, db, topic, 3)
	status := h.WaitRelay("orders", func(c *assert.CollectT, s v1alpha1.OutboxRelayStatus) { assert.Equal(c, "3", s.Outbox.Parked) })
	assert.Equal(t, policy.AtRisk, status.Publish.State)
	assert.Contains(t, strings.Join(status.Warnings, "\n"), "apply a DeliveryPolicy")
	h.CreatePolicy("fed", "kafka: {topic: %s}", topic)
	h.CreatePolicy("other", "kafka: {topic: %s}", k.Name("other"))
	assert.Contains(t, h.WaitBoundary("fed", policy.Publish, policy.Verified).Summary, "relay orders waits for acks")
	h.WaitAudits("other")
	h.WaitBoundary("other", policy.Publish, policy.Declared)

	t.Log("a second relay on the table is Conflicted")
	h.CreateRelay("second", "table: public.outbox", "connectionRef: {name: kafka}")
	assert.Contains(t, h.WaitRelayReason("second", v1alpha1.ReasonConflicted), h.Namespace+"/orders")

	t.Log("a suspended relay reports its backlog")
	h.PatchRelay("orders", `{"suspend": true}`)
	// One pod speaks for both, and the process of a deleted pod lingers, so each is asked while it can be.
	h.WaitPods("orders", 2, func(s *relayspec.Status) bool { return s.Role == relayspec.RoleSuspended })
	h.PatchRelay("orders", `{"replicas": 1}`)
	h.WaitBoundary("fed", policy.Publish, policy.AtRisk)
	h.WaitRelayReason("orders", v1alpha1.ReasonReady)
	db.Exec(t, "INSERT INTO outbox (topic, created_at) SELECT $1, now() - interval '150 minutes' FROM generate_series(1, 340)", topic)
	h.WaitRelay("orders", func(c *assert.CollectT, s v1alpha1.OutboxRelayStatus) {
		assert.Equal(c, v1alpha1.OutboxStatus{Backlog: "300+", OldestRowAge: "2h", Parked: "0"}, s.Outbox)
	})
	assert.False(t, h.Exists("orders-relay", &policyv1.PodDisruptionBudget{}))
}

func TestPoliciesAppliedWithARelayAllGetItsBacklog(t *testing.T) {
	t.Parallel()
	h, db := newRelayHarness(t)
	v := testenv.RabbitMQ(t)
	h.ConnectRabbitMQ(v)
	db.Exec(t, outboxTable)
	insertRows(t, db, "order.placed", 50)

	// The manager starts after them, as a slow test could not promise to apply them within policy.ApplyTime.
	h.CreateRelay("orders", "table: outbox", toOrders)
	h.CreatePolicy("prompt", boundQueue, "prompt", 1)
	h.CreatePolicy("late", boundQueue, "late", 7) // more members than the cluster has nodes
	h.Start()
	h.WaitReason("prompt", v1alpha1.ConditionProgrammed, v1alpha1.ReasonProgrammed)
	h.WaitRelay("orders", func(c *assert.CollectT, s v1alpha1.OutboxRelayStatus) { assert.Equal(c, "50+", s.Outbox.Parked) })

	h.EditPolicy("late", func(p *v1alpha1.DeliveryPolicy) { p.Spec.Durability.Replicas = 1 })
	h.WaitReady("late")
	waitQueueDepth(t, v, "prompt", 50)
	waitQueueDepth(t, v, "late", 50)
	h.WaitBoundary("late", policy.Publish, policy.Verified)

	t.Log("once all is in place, audits write nothing")
	h.WaitRelayReason("orders", v1alpha1.ReasonReady)
	testenv.Eventually(t, func(c *assert.CollectT) {
		before := h.Writes()
		h.WaitAudits("late")
		h.WaitAudits("late")
		assert.Empty(c, h.Writes()[len(before):])
	})

	t.Log("a full parked table is named, and rows leave by a binding that no policy makes")
	h.PatchRelay("orders", `{"maxParkedRows": 3}`)
	h.WaitRelay("orders", func(c *assert.CollectT, s v1alpha1.OutboxRelayStatus) {
		insertRows(t, db, "order.viewed", 1)
		assert.Equal(c, relayspec.ReasonParkedTableFull, s.Publish.Reason)
	})
	channel := v.Channel(t)
	require.NoError(t, channel.ExchangeDeclare("unclaimed", "fanout", true, false, false, false, nil))
	_, err := channel.QueueDeclare("theirs", true, false, false, false, nil)
	require.NoError(t, err)
	require.NoError(t, channel.QueueBind("theirs", "", "unclaimed", false, nil))
	response, err := v.Admin.PutPolicy(v.Name, "catch", rabbithole.Policy{
		Pattern: "^orders$", ApplyTo: "exchanges", Definition: rabbithole.PolicyDefinition{"alternate-exchange": "unclaimed"},
	})
	require.NoError(t, err)
	require.NoError(t, response.Body.Close())
	h.WaitRelay("orders", func(c *assert.CollectT, s v1alpha1.OutboxRelayStatus) {
		assert.Equal(c, v1alpha1.OutboxStatus{Backlog: "0", Parked: "0"}, s.Outbox)
	})

	t.Log("a Deployment that was edited by hand is put back")
	deployment := &appsv1.Deployment{ObjectMeta: h.Meta("orders-relay")}
	require.NoError(t, h.Patch(t.Context(), deployment, mergePatch(`{"spec": {"replicas": 0}}`)))
	testenv.WaitFor(t, "one replica", func() bool { return h.Exists("orders-relay", deployment) && *deployment.Spec.Replicas == 1 })
}

func TestANewRelayOnRabbitMQWaitsForTheRestOfItsApply(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		relay := &v1alpha1.OutboxRelay{ObjectMeta: metav1.ObjectMeta{CreationTimestamp: metav1.Now()}}
		require.NoError(t, yaml.UnmarshalStrict([]byte("{source: {postgres: {}}, rabbitmq: {exchange: orders}}"), &relay.Spec))
		time.Sleep(time.Second)
		// With no client, it can write nothing.
		result, err := (&OutboxRelayReconciler{&auditor{}}).Reconcile(t.Context(), relay)
		require.NoError(t, err)
		assert.Equal(t, policy.ApplyTime-time.Second, result.RequeueAfter)
	})
}

func TestManagerAndRelayFollowARotatedPassword(t *testing.T) {
	t.Parallel()
	h, db := newRelayHarness(t)
	v, user := testenv.RabbitMQ(t), testenv.Name(t)
	setPassword := func(password string) {
		response, err := v.Admin.PutUser(user, rabbithole.UserSettings{Password: password, Tags: rabbithole.UserTags{"administrator"}})
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
	}
	setPassword("first")
	t.Cleanup(func() {
		if response, err := v.Admin.DeleteUser(user); assert.NoError(t, err) {
			assert.NoError(t, response.Body.Close())
		}
	})
	response, err := v.Admin.UpdatePermissionsIn(v.Name, user, rabbithole.Permissions{Configure: ".*", Write: ".*", Read: ".*"})
	require.NoError(t, err)
	require.NoError(t, response.Body.Close())
	link, spec := testenv.NewProxy(t, v.Addrs[0]), h.RabbitMQSpec(v)
	spec.RabbitMQ.URL = "amqp://" + link.Addr()
	h.SetSecret("rabbitmq", map[string]string{"username": user, "password": "first"})
	h.Start()
	h.Connect("rabbitmq", spec)
	db.Exec(t, outboxTable)
	h.CreatePolicy("stock", boundQueue, "stock", 1)
	h.WaitReady("stock")
	h.CreateRelay("orders", "table: outbox", toOrders)
	insertRows(t, db, "order.placed", 100)
	waitQueueDepth(t, v, "stock", 100)
	// Rows whose confirms were cut off would come twice, and pass for the next hundred.
	testenv.WaitFor(t, "the relay to have its confirms", func() bool { return outboxIsEmpty(t, db) })
	before := h.WaitRelay("orders", func(c *assert.CollectT, s v1alpha1.OutboxRelayStatus) { assert.NotEmpty(c, s.ActivePod) })

	setPassword("second")
	link.CloseConnections()
	insertRows(t, db, "order.placed", 100)
	// The closed connection has the same reason.
	testenv.WaitFor(t, "the refusal", func() bool {
		return strings.Contains(h.WaitRelayReason("orders", relayspec.ReasonBrokerUnavailable), "refused the login")
	})
	h.SetSecret("rabbitmq", map[string]string{"username": user, "password": "second"})
	waitQueueDepth(t, v, "stock", 200)
	h.WaitRelayReason("orders", v1alpha1.ReasonReady)
	h.WaitReady("stock")
	h.WaitRelay("orders", func(c *assert.CollectT, s v1alpha1.OutboxRelayStatus) { assert.Equal(c, before.ActivePod, s.ActivePod) })
}

func TestADeletedWALRelayDropsItsSlotOnlyOnceDrained(t *testing.T) {
	t.Parallel()
	h, db := newRelayHarness(t)
	k := testenv.Kafka(t)
	topic := k.CreateTopic(t, "orders", 1, nil)
	h.Start()
	link := testenv.KafkaProxy(t, k.Brokers)
	h.ConnectKafka(link.Addrs())
	db.Exec(t, outboxTable)
	slots := func() (count int) {
		require.NoError(t, db.Pool.QueryRow(t.Context(), "SELECT count(*) FROM pg_replication_slots WHERE database = current_database()").Scan(&count))
		return count
	}
	apply := func() string {
		h.CreateRelay("orders", "table: outbox, mode: WAL", "connectionRef: {name: kafka}")
		h.WaitRelayReason("orders", v1alpha1.ReasonReady)
		return h.WaitRelay("orders", func(c *assert.CollectT, s v1alpha1.OutboxRelayStatus) { assert.NotEmpty(c, s.Slot) }).Slot
	}
	remove := func() {
		require.NoError(t, h.Delete(t.Context(), &v1alpha1.OutboxRelay{ObjectMeta: h.Meta("orders")}))
		testenv.WaitFor(t, "the relay to go", func() bool { return !h.Exists("orders", &v1alpha1.OutboxRelay{}) })
	}
	slot := apply()

	t.Log("with the broker away, the slot stays")
	link.Cut()
	db.Exec(t, "INSERT INTO outbox (topic) VALUES ($1)", topic)
	db.Exec(t, "DELETE FROM outbox") // so that only the slot has the row
	h.Options.DrainTimeout = h.Options.AuditInterval
	h.Restart()
	remove()
	h.WaitEvent("orders", eventSlotKept, "SELECT pg_drop_replication_slot('"+slot+"');")
	assert.Equal(t, 1, slots())

	t.Log("applied again, it sends the row, and then takes its slot with it")
	link.Heal()
	h.Options.DrainTimeout = DefaultDrainTimeout
	h.Restart()
	apply()
	remove()
	h.WaitEvent("orders", eventSlotDropped, slot)
	assert.Zero(t, slots())
	ends, err := k.Admin.ListEndOffsets(t.Context(), topic)
	require.NoError(t, err)
	assert.Positive(t, ends[topic][0].Offset)
}

func TestATenantsPodsGetNoneOfTheConnectionsCredentials(t *testing.T) {
	t.Parallel()
	owner, ca := newStoppedHarness(t), testenv.NewCA(t)
	tenant := owner.AddNamespace(map[string]string{"messaging": "enabled"})
	owner.Options.Image.Name = testImage
	owner.Start()
	owner.SetSecret("ca", map[string]string{"ca.crt": string(ca.PEM), "ca.key": string(testenv.Issue(t, ca, "key").KeyPEM)})
	owner.SetSecret("admin", map[string]string{"password": "hunter2"})
	owner.Connect("kafka", v1alpha1.BrokerConnectionSpec{
		Kafka: &v1alpha1.KafkaConnection{
			BootstrapServers: []string{testenv.FreeAddr(t)}, TLS: &v1alpha1.TLS{CASecretRef: secretRef("ca")},
			SASL: &v1alpha1.SASL{Mechanism: "SCRAM-SHA-512", Username: "admin", SecretRef: *secretRef("admin")},
		},
		Sharing: &v1alpha1.Sharing{NamespaceSelector: metav1.LabelSelector{MatchLabels: map[string]string{"messaging": "enabled"}}, NamePrefix: "{namespace}."},
	})
	tenant.SetSecret("postgres", map[string]string{"uri": "postgresql://127.0.0.1:1/app"})
	tenant.SetSecret("mine", map[string]string{"username": "ann", "password": "own"})
	tenant.CreateRelay("orders", "table: outbox", "connectionRef: {name: kafka, namespace: "+owner.Namespace+"}")
	tenant.WaitRelayReason("orders", v1alpha1.ReasonCredentialsRequired)

	require.NoError(t, tenant.Create(t.Context(), &corev1.ConfigMap{ObjectMeta: tenant.Meta("orders-relay")}))
	tenant.PatchRelay("orders", `{"credentialsSecretRef": {"name": "mine"}}`)
	assert.Contains(t, tenant.WaitRelayReason("orders", v1alpha1.ReasonChildFailed), "it exists and is not Waybill's")
	require.NoError(t, tenant.Delete(t.Context(), &corev1.ConfigMap{ObjectMeta: tenant.Meta("orders-relay")}))
	tenant.WaitRelayReason("orders", v1alpha1.ReasonNoPodAnswers)

	var configMap corev1.ConfigMap
	var deployment appsv1.Deployment
	require.True(t, tenant.Exists("orders-relay", &configMap) && tenant.Exists("orders-relay", &deployment))
	file := configMap.Data[child.RelayConfigFile]
	assert.NotRegexp(t, "admin|hunter2|PRIVATE KEY", file)
	config, err := relayspec.Parse([]byte(file))
	require.NoError(t, err)
	assert.Equal(t, string(ca.PEM), config.Connection.Kafka.TLS.CA)
	assert.Equal(t, &relayspec.Destinations{Prefixes: []string{tenant.Namespace + "."}}, config.Destinations)
	var mounted []string
	for _, volume := range deployment.Spec.Template.Spec.Volumes {
		if volume.Secret != nil {
			mounted = append(mounted, volume.Secret.SecretName)
		}
	}
	assert.ElementsMatch(t, []string{"postgres", "mine"}, mounted)

	owner.EditConnection("kafka", func(spec *v1alpha1.BrokerConnectionSpec) { spec.Sharing = nil })
	tenant.WaitRelayReason("orders", v1alpha1.ReasonNotShared)
	testenv.WaitFor(t, "the Deployment to go", func() bool { return !tenant.Exists("orders-relay", &deployment) })
}

func TestTheBrokerIsNotAskedForARelayThatItsConnectionRefuses(t *testing.T) {
	t.Parallel()
	owner := newStoppedHarness(t)
	owner.ConnectRabbitMQ(testenv.RabbitMQ(t))
	h := owner.AddNamespace(nil)
	h.CreateRelay("orders", "table: outbox", "connectionRef: {name: rabbitmq, namespace: "+owner.Namespace+"}, rabbitmq: {exchange: orders}")
	var relay v1alpha1.OutboxRelay
	require.True(t, h.Exists("orders", &relay))
	// As it stands when its grant has just been taken away.
	relay.CreationTimestamp, relay.Status.Outbox.Parked = metav1.Time{}, "3"

	a := &auditor{client: h, live: h, recorder: &events.FakeRecorder{}, registry: newRegistry(h), lanes: map[types.NamespacedName]*lane{}}
	_, err := (&OutboxRelayReconciler{a}).Reconcile(t.Context(), &relay)
	require.NoError(t, err)
	assert.True(t, meta.IsStatusConditionFalse(relay.Status.Conditions, v1alpha1.ConditionAccepted))
	assert.Zero(t, len(a.lanes), "a lane is the only way to the broker")
}
