// Package outbox writes messages to an outbox table in the caller's
// transaction. A relay sends each one after the commit, at least once and
// always with the same id; a rollback sends nothing.
//
// For one topic and key, a message is sent after every message that had
// committed when it was inserted. To order the messages of concurrent
// transactions, lock the business row before the insert.
package outbox

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/jackc/pgx/v5"

	"github.com/waybill-operator/waybill/internal/relayspec"
)

// Message is one row of the default table.
type Message struct {
	// ID is a UUID. Empty has the database choose one.
	ID string
	// Topic is the Kafka topic or the RabbitMQ routing key.
	Topic string
	// Key is the unit of ordering. Empty means unordered.
	Key string
	// Payload is JSON for the default table; a table whose payload is text or
	// bytea takes what that type does. Nil is a tombstone on Kafka.
	Payload []byte
	// Headers may not use the names id and key, which carry ID and Key.
	Headers map[string]string
}

// Table is an outbox table with the default column names, written as in SQL:
// "outbox", "shop.outbox", or with double quotes to keep a name's case.
type Table string

// Default is the table that a relay reads unless it is told another.
const Default Table = "outbox"

// Insert adds a message to the Default table and returns its id.
func Insert(ctx context.Context, tx pgx.Tx, message Message) (string, error) {
	return Default.Insert(ctx, tx, message)
}

// Insert adds a message to the table and returns its id. An error that comes
// from the database aborts tx, as any failed statement does.
func (t Table) Insert(ctx context.Context, tx pgx.Tx, message Message) (string, error) {
	table, err := t.quoted()
	if err != nil {
		return "", err
	}
	headers, err := message.check()
	if err != nil {
		return "", fmt.Errorf("outbox: %w", err)
	}
	args := []any{message.Topic, message.Key, message.Payload, headers}
	id := "DEFAULT"
	if message.ID != "" {
		id, args = "$5", append(args, message.ID)
	}
	if mode := tx.Conn().Config().DefaultQueryExecMode; mode == pgx.QueryExecModeExec || mode == pgx.QueryExecModeSimpleProtocol {
		// These modes would send bytes as bytea, whatever the column's type.
		args = append([]any{pgx.QueryExecModeDescribeExec}, args...)
	}
	err = tx.QueryRow(ctx, `INSERT INTO `+table+` (id, topic, key, payload, headers)
		VALUES (`+id+`, $1, NULLIF($2, ''), $3, $4) RETURNING id::text`, args...).Scan(&message.ID)
	if err != nil {
		return "", fmt.Errorf("outbox: insert into %s: %w", table, err)
	}
	return message.ID, nil
}

// check turns away what a relay could only park, and returns the headers as JSON.
func (m Message) check() ([]byte, error) {
	if m.Topic == "" {
		return nil, errors.New("the message has no topic")
	}
	if len(m.Headers) == 0 {
		return nil, nil
	}
	for name, value := range m.Headers {
		if name == "id" || name == "key" {
			return nil, fmt.Errorf("the header name %q is taken: use the message's own field, or another name", name)
		}
		if text := name + " " + value; !utf8.ValidString(text) || strings.ContainsRune(text, 0) {
			return nil, fmt.Errorf("header %q is not UTF-8 text: encode binary values, for example in base64", name)
		}
	}
	return json.Marshal(m.Headers)
}

// Schema returns the SQL that creates the table, for a migration. A relay runs
// the same if the table is missing and it has the right to.
func (t Table) Schema() (string, error) {
	table, err := t.quoted()
	if err != nil {
		return "", err
	}
	// Vacuum is due by count, since a queue's churn bears no relation to its size.
	return `CREATE TABLE IF NOT EXISTS ` + table + ` (
  seq bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  id uuid NOT NULL DEFAULT gen_random_uuid(),
  topic text NOT NULL,
  key text,
  payload jsonb,
  headers jsonb,
  created_at timestamptz NOT NULL DEFAULT now()
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000);
COMMENT ON TABLE ` + table + ` IS 'Waybill outbox, format 1';`, nil
}

func (t Table) quoted() (string, error) {
	schema, name, err := relayspec.ParseTable(string(t))
	if err != nil {
		return "", fmt.Errorf("outbox: %w", err)
	}
	if schema == "" {
		return pgx.Identifier{name}.Sanitize(), nil
	}
	return pgx.Identifier{schema, name}.Sanitize(), nil
}
