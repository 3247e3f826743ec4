package cli

import (
	"encoding/json"
	"maps"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/api/v1alpha1"
)

func TestImportCarriesOverAConnectorAndNamesTheRest(t *testing.T) {
	s := newSpace(t)
	r := plugin(t, "", "import", "debezium", "testdata/connector.json").exits(t, 0)
	assert.YAMLEq(t, `
apiVersion: waybill.dev/v1alpha1
kind: OutboxRelay
metadata: {name: orders-outbox}
spec:
  connectionRef: {name: kafka}
  kafka: {keyEncoding: JSON, valueEncoding: String, compression: LZ4}
  source:
    postgres:
      secretRef: {name: orders-outbox-postgres}
      database: orders
      table: public.outboxevent
      format: Debezium
      mode: WAL
      wal: {slot: orders_slot, publication: dbz_publication}
      columns:
        key: order_id
        topicTemplate: "{aggregatetype}.events"
        headerColumns: [{column: type, header: eventType}, {column: tenant}]
`, r.out)
	for _, option := range []string{"database.password", "producer.override.sasl.jaas.config", "tasks.max", "topic.prefix"} {
		assert.Contains(t, r.err, "Not carried over: "+option)
	}
	assert.NotContains(t, r.out+r.err, "hunter2")
	s.create(r.out)
}

func TestImportTakesAStrimziConnector(t *testing.T) {
	r := plugin(t, "kind: KafkaConnect\n---\n"+readFile(t, "testdata/strimzi.yaml"), "import", "debezium", "-", "-o", "json").exits(t, 0)
	relay := decode[v1alpha1.OutboxRelay](t, r)
	assert.Equal(t, "shop/legacy", relay.Namespace+"/"+relay.Name)
	assert.Equal(t, &v1alpha1.RelayKafka{KeyEncoding: "JSONWithSchema", ValueEncoding: "String"}, relay.Spec.Kafka)
	assert.Equal(t, &v1alpha1.WALSource{Slot: "debezium", Publication: "dbz_publication"}, relay.Spec.Source.Postgres.WAL)
	assert.Contains(t, r.err, "Note: transforms.router.table.expand.json.payload")

	unfit := strings.Replace(readFile(t, "testdata/strimzi.yaml"), "name: legacy", "name: café", 1)
	assert.Contains(t, plugin(t, unfit, "import", "debezium", "-").exits(t, exitError).err, "<stdin>:4: name is missing, or has")
}

// importWith imports the sample's bare config with some options changed.
func importWith(t *testing.T, changes map[string]any, args ...string) result {
	var sample struct{ Config map[string]any }
	require.NoError(t, json.Unmarshal([]byte(readFile(t, "testdata/connector.json")), &sample))
	sample.Config["name"] = "orders"
	maps.Copy(sample.Config, changes)
	text, err := json.Marshal(sample.Config)
	require.NoError(t, err)
	r := plugin(t, string(text), append([]string{"import", "debezium", "-"}, args...)...)
	assert.NotContains(t, r.out+r.err, "hunter2")
	return r
}

func TestImportPrintsNoRelayWhoseMessagesWouldDiffer(t *testing.T) {
	for option, value := range map[string]any{
		"value.converter":                                     "io.confluent.connect.avro.AvroConverter",
		"transforms.outbox.route.topic.regex":                 "(?<routedByValue>[a-z]+)_v1",
		"transforms.outbox.route.topic.replacement":           "${other}.events",
		"transforms.outbox.table.fields.additional.placement": "type:envelope",
		"transforms.outbox.table.expand.json.payload":         true,
		"transforms":                          "outbox, mask",
		"plugin.name":                         nil,
		"slot.drop.on.stop":                   "TRUE",
		"column.mask.with.8.chars":            "public.outboxevent.payload",
		"producer.override.partitioner.class": "com.example.ByTenant",
	} {
		refused := importWith(t, map[string]any{option: value}).exits(t, exitNo)
		assert.Empty(t, refused.out)
		assert.Contains(t, refused.err, "Differs: "+option)
		assert.Contains(t, importWith(t, map[string]any{option: value}, "--allow-differences").exits(t, 0).out, "kind: OutboxRelay")
	}
}

func TestImportGuessesNothing(t *testing.T) {
	for _, c := range []struct {
		option, want string
		value        any
	}{
		{"key.converter", "pass --key-encoding", nil},
		{"table.include.list", "say which with --table", "public.outbox.*"},
		{"table.include.list", "say which with --table", "public.a,public.b"},
		{"slot.name", "comes from a config provider", "${env:SLOT}"},
		{"slot.name", "the relay would be refused: spec.source.postgres.wal.slot", "Not A Slot"},
		{"connector.class", "reads only PostgreSQL", "io.debezium.connector.mysql.MySqlConnector"},
		{"name", "with --name", nil},
		{"name", "with --name", "заказы-1"},
		{"transforms", "relays no outbox", nil},
		{"key.converter.schemas.enable", "must be true or false", "maybe"},
	} {
		assert.Contains(t, importWith(t, map[string]any{c.option: c.value}).exits(t, exitError).err, c.want)
	}
	told := importWith(t, map[string]any{"key.converter": nil, "table.include.list": nil}, "--key-encoding=string", "--table=shop.events").exits(t, 0)
	assert.Contains(t, told.out, "keyEncoding: String")
	assert.Contains(t, told.out, "table: shop.events")
}

func TestABrokenFileGivesAwayNoPassword(t *testing.T) {
	for _, password := range []string{"*hunter2", "!!int hunter2", "{{hunter2}}", `"hunter2`, "[hunter2]"} {
		r := plugin(t, "config:\n  database.password: "+password+"\n", "import", "debezium", "-").exits(t, exitError)
		assert.NotContains(t, r.err, "hunter2")
	}
}
