package controllers

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const relayKind = "OutboxRelay"

// relayOf is a relay's spec with the given fields of source.postgres.
func relayOf(postgres string) string {
	return "connectionRef: {name: c}, source: {postgres: {secretRef: {name: s}, " + postgres + "}}, "
}

func TestAdmissionOfRelays(t *testing.T) {
	t.Parallel()
	with := func(fields string) string { return relayOf("table: t, " + fields) }
	checkSchemaRules(t, relayKind, []schemaRule{
		{"two brokers", with("") + "rabbitmq: {exchange: x}", with("") + "rabbitmq: {exchange: x}, kafka: {}", "remove kafka or rabbitmq"},
		{"the default exchange", with("") + "rabbitmq: {exchange: amq.topic}", with("") + "rabbitmq: {exchange: amq.default}", "name another"},
		{"a table name", relayOf(`table: 'Büro."Out ""box"'`), relayOf("table: 'a; DROP TABLE b'"), "spec.source.postgres.table"},
		{"a slot in Poll mode", with("mode: WAL, wal: {slot: s}"), with("wal: {slot: s}"), "set mode to WAL, or remove wal"},
		{"kept rows in Poll mode", with("mode: WAL, completion: {type: Keep}"), with("completion: {type: Keep}"), "use Delete or Mark"},
		{"a mark with no column", with("completion: {type: Mark, column: sent}"), with("completion: {type: Mark}"), "set both type Mark and column"},
		{"clean-up with no mark", with("completion: {type: Mark, column: sent, cleanupAfter: 7d}"), with("completion: {type: Delete, cleanupAfter: 7d}"), "set type to Mark"},
		{"two destinations", with("columns: {topic: a}"), with("columns: {topic: a, topicTemplate: b}"), "remove topic or topicTemplate"},
		{"Debezium's template", with("columns: {topicTemplate: 'a.{b}'}"), with("columns: {topicTemplate: 'a.${b}'}"), "write a column as {name}"},
		{"a stray brace", with("columns: {topicTemplate: a}"), with("columns: {topicTemplate: 'a.{b'}"), "write a column as {name}"},
	})

	h := newStoppedHarness(t)
	assert.NoError(t, h.Create(t.Context(), h.rawResource(relayKind, strings.Repeat("n", 57), with("")), client.DryRunAll))
	assert.ErrorContains(t, h.Create(t.Context(), h.rawResource(relayKind, strings.Repeat("n", 58), with("")), client.DryRunAll), "at most 57 characters")
}

func TestWhatLocatesARelaysRowsCannotChange(t *testing.T) {
	t.Parallel()
	plain, wal := relayOf("table: t"), relayOf("table: t, mode: WAL")
	checkChangeRules(t, []changeRule{
		{relayKind, plain, schemaRule{"table", plain + "replicas: 2", relayOf("table: u"), "table cannot change"}},
		{relayKind, plain, schemaRule{"mode", relayOf("table: t, mode: Poll"), wal, "mode cannot change"}},
		{relayKind, plain, schemaRule{"format", relayOf("table: t, columns: {key: k}"), relayOf("table: t, format: Debezium"), "format cannot change"}},
		{relayKind, plain, schemaRule{"database", plain, relayOf("table: t, database: d"), "database cannot change"}},
		{relayKind, wal, schemaRule{"slot", wal, relayOf("table: t, mode: WAL, wal: {slot: s}"), "cannot change"}},
		{relayKind, plain, schemaRule{"key encoding", plain + "kafka: {keyEncoding: String, valueEncoding: JSON}", plain + "kafka: {keyEncoding: JSON}", "keyEncoding decides"}},
		{relayKind, plain, schemaRule{"broker", plain + "kafka: {}", plain + "rabbitmq: {exchange: x}", "the broker cannot change"}},
		{relayKind, plain, schemaRule{"connection", plain, strings.Replace(plain, "name: c", "name: d", 1), "connectionRef cannot change"}},
	})
}
