// Package relayspec is the contract between a relay and whoever runs it: the
// config file that it reads and the status that it serves. It does no I/O.
package relayspec

import "github.com/waybill-operator/waybill/pkg/delivery"

// Version is the format version of the config file and of the status document.
const Version = 1

// Config is the relay's config file, in YAML or JSON. The relay follows the
// file while it runs: Routes, Destinations and Task take effect in place, and
// any other change restarts the relay within its process.
type Config struct {
	// Version must be 1.
	Version int `json:"version"`
	// Owner is the name under which the table is claimed. Replicas share it. A
	// relay with another owner is Conflicted for as long as the claim stands.
	Owner string `json:"owner"`
	// Suspend stops the sending. The backlog is still reported.
	Suspend bool `json:"suspend,omitempty"`

	Postgres   Postgres            `json:"postgres"`
	Connection delivery.Connection `json:"connection"`
	Kafka      Kafka               `json:"kafka,omitzero"`
	RabbitMQ   RabbitMQ            `json:"rabbitmq,omitzero"`

	// Destinations limits where rows may go. Nil allows everything.
	Destinations *Destinations `json:"destinations,omitempty"`
	// Routes is written by the operator. Nil means that no route is held.
	Routes *Routes `json:"routes,omitempty"`
	// Task is an action on the parked rows, carried out once.
	Task *Task `json:"task,omitempty"`
	// RetryParked is how often parked rows are tried again. The default is 5s.
	RetryParked Duration `json:"retryParked,omitempty"`
	// MaxParkedRows bounds the parked table. A row that finds it full stays in
	// the outbox, and so do all later ones. The default is 1,000,000.
	MaxParkedRows int64 `json:"maxParkedRows,omitempty"`
}

// Mode is how rows are read.
type Mode string

// The modes.
const (
	ModePoll Mode = "Poll"
	ModeWAL  Mode = "WAL"
)

// Format names a table layout: it sets the defaults of Columns.
type Format string

// The formats.
const (
	FormatWaybill  Format = "Waybill"
	FormatDebezium Format = "Debezium"
)

// Postgres locates the outbox table. Set exactly one of URI and SecretDir.
type Postgres struct {
	// URI is a connection string, as a URL or as keyword=value pairs.
	URI string `json:"uri,omitempty"`
	// SecretDir is a mounted Secret, read anew for each connection. It holds
	// the key uri, or else host, port, dbname, username (or user) and password.
	SecretDir string `json:"secretDir,omitempty"`
	// URIKey names another key of SecretDir than uri, such as fqdn-uri.
	URIKey string `json:"uriKey,omitempty"`
	// Database overrides the database of the connection string.
	Database string `json:"database,omitempty"`
	// CAFile holds the PEM certificates that the server's must chain to. It
	// turns on sslmode=verify-full, unless the URI asks for verify-ca.
	CAFile string `json:"caFile,omitempty"`

	// Table is "name" or "schema.name", as in SQL: unquoted parts fold to lower
	// case and double quotes keep it. The default is outbox.
	Table string `json:"table,omitempty"`
	// Mode defaults to Poll.
	Mode Mode `json:"mode,omitempty"`
	// Format defaults to Waybill.
	Format     Format     `json:"format,omitempty"`
	Columns    Columns    `json:"columns,omitzero"`
	Completion Completion `json:"completion,omitzero"`
	WAL        WAL        `json:"wal,omitzero"`
}

// NoColumn is the name that turns an optional column off.
const NoColumn = "-"

// Columns maps a table to messages. Names are exact, with no quotes. An omitted
// name is the format's. Key, Headers and CreatedAt are optional: the format's
// column is used if the table has it, and one that is named must exist.
type Columns struct {
	// Order is an integer filled by a sequence, which Poll reads by: seq.
	Order string `json:"order,omitempty"`
	// ID is the message id, a uuid, text or integer: id.
	ID string `json:"id,omitempty"`
	// Topic holds the Kafka topic or RabbitMQ routing key: topic.
	Topic string `json:"topic,omitempty"`
	// TopicTemplate replaces Topic with a constant, or with text in which
	// {column} stands for that column's value.
	TopicTemplate string `json:"topicTemplate,omitempty"`
	// Key is the unit of ordering: key.
	Key string `json:"key,omitempty"`
	// Payload is jsonb, json, text or bytea: payload.
	Payload string `json:"payload,omitempty"`
	// Headers holds a JSON object: headers.
	Headers string `json:"headers,omitempty"`
	// HeaderColumns are sent as headers, in this order.
	HeaderColumns []HeaderColumn `json:"headerColumns,omitempty"`
	// CreatedAt is a timestamp that gives the age of the oldest row: created_at.
	CreatedAt string `json:"createdAt,omitempty"`
}

// HeaderColumn sends a column as a header.
type HeaderColumn struct {
	Column string `json:"column"`
	// Header defaults to the column's name.
	Header string `json:"header,omitempty"`
}

// CompletionType is what happens to a row after its confirm.
type CompletionType string

// The completion types.
const (
	// CompletionDelete deletes the row.
	CompletionDelete CompletionType = "Delete"
	// CompletionMark sets a timestamp column to now, or a boolean one to true.
	CompletionMark CompletionType = "Mark"
	// CompletionKeep leaves the table alone, which only WAL mode can.
	CompletionKeep CompletionType = "Keep"
)

// Completion says how a sent row is settled.
type Completion struct {
	// Type defaults to Mark if Column is set, to Keep for the Debezium format
	// in WAL mode, and otherwise to Delete.
	Type CompletionType `json:"type,omitempty"`
	// Column is the mark.
	Column string `json:"column,omitempty"`
	// CleanupAfter deletes marked rows this long after their timestamp mark, or
	// with a boolean mark after CreatedAt. Zero keeps them.
	CleanupAfter Duration `json:"cleanupAfter,omitempty"`
}

// WAL holds the settings of WAL mode.
type WAL struct {
	// Slot names the replication slot, such as a stopped Debezium connector's.
	// The default is derived from the table.
	Slot string `json:"slot,omitempty"`
	// Publication names the publication. The default is derived from the table,
	// or is Debezium's dbz_publication when a slot is taken over.
	Publication string `json:"publication,omitempty"`
	// Retire has the relay send what the slot holds, then drop the slot and the
	// publication that it created, and send no more. Slot.Dropped says when.
	Retire bool `json:"retire,omitempty"`
}

// Encoding is the Kafka Connect converter whose bytes are reproduced.
type Encoding string

// The encodings.
const (
	EncodingString         Encoding = "String"
	EncodingJSON           Encoding = "JSON"
	EncodingJSONWithSchema Encoding = "JSONWithSchema"
)

// Kafka holds the settings for a Kafka connection.
type Kafka struct {
	// KeyEncoding and ValueEncoding default to String: the column's own bytes.
	KeyEncoding   Encoding `json:"keyEncoding,omitempty"`
	ValueEncoding Encoding `json:"valueEncoding,omitempty"`
	// Compression is None (the default), Snappy, LZ4, Zstd or Gzip.
	Compression string `json:"compression,omitempty"`
}

// RabbitMQ holds the settings for a RabbitMQ connection.
type RabbitMQ struct {
	// Exchange is required. The relay declares it if it is missing.
	Exchange string `json:"exchange,omitempty"`
	// ExchangeType is used only to declare it: topic (the default), direct,
	// fanout or headers.
	ExchangeType string `json:"exchangeType,omitempty"`
}
