package relayspec

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/waybill-operator/waybill/pkg/delivery"
)

// Parse reads a config file, applies the defaults and validates it.
func Parse(file []byte) (Config, error) {
	var document map[string]any
	if err := yaml.Unmarshal(file, &document); err != nil {
		var mismatch *yaml.TypeError
		if errors.As(err, &mismatch) && len(document) == 0 && strings.Contains(err.Error(), "cannot unmarshal") {
			// The library's message would quote the file, which may be a secret.
			return Config{}, errors.New("the config must be a YAML or JSON object")
		}
		return Config{}, fmt.Errorf("the config is not valid YAML or JSON: %w", err)
	}
	// The version comes first, since a newer file has fields that are unknown here.
	switch version, _ := document["version"].(int); {
	case version > Version:
		return Config{}, fmt.Errorf("the config has version %d and this relay reads version %d: upgrade the relay", version, Version)
	case version != Version:
		return Config{}, fmt.Errorf("the config needs the line `version: %d`", Version)
	}
	asJSON, err := json.Marshal(document)
	if err != nil {
		return Config{}, fmt.Errorf("the config has a key or value that JSON cannot hold: %w", err)
	}
	var config Config
	decoder := json.NewDecoder(bytes.NewReader(asJSON))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&config); err != nil {
		return Config{}, fmt.Errorf("the config does not fit its schema: %s", strings.TrimPrefix(err.Error(), "json: "))
	}
	config = config.WithDefaults()
	return config, config.Validate()
}

// WithDefaults fills in what was omitted, but for Columns, whose defaults
// depend on the table.
func (c Config) WithDefaults() Config {
	p := &c.Postgres
	p.Table = cmp.Or(p.Table, "outbox")
	p.Mode = cmp.Or(p.Mode, ModePoll)
	p.Format = cmp.Or(p.Format, FormatWaybill)
	switch {
	case p.Completion.Type != "":
	case p.Completion.Column != "":
		p.Completion.Type = CompletionMark
	case p.Mode == ModeWAL && p.Format == FormatDebezium:
		p.Completion.Type = CompletionKeep
	default:
		p.Completion.Type = CompletionDelete
	}
	if c.Connection.Kafka != nil {
		c.Kafka.KeyEncoding = cmp.Or(c.Kafka.KeyEncoding, EncodingString)
		c.Kafka.ValueEncoding = cmp.Or(c.Kafka.ValueEncoding, EncodingString)
		c.Kafka.Compression = cmp.Or(c.Kafka.Compression, "None")
	}
	if c.Connection.RabbitMQ != nil {
		c.RabbitMQ.ExchangeType = cmp.Or(c.RabbitMQ.ExchangeType, "topic")
	}
	c.RetryParked = cmp.Or(c.RetryParked, Duration(5*time.Second))
	c.MaxParkedRows = cmp.Or(c.MaxParkedRows, 1_000_000)
	return c
}

// DefaultColumns returns the layout of a format.
func (f Format) DefaultColumns() Columns {
	if f == FormatDebezium {
		return Columns{Order: "seq", ID: "id", TopicTemplate: "outbox.event.{aggregatetype}", Key: "aggregateid", Payload: "payload"}
	}
	return Columns{Order: "seq", ID: "id", Topic: "topic", Key: "key", Payload: "payload", Headers: "headers", CreatedAt: "created_at"}
}

// Validate checks a config that has its defaults, and names every fault.
func (c Config) Validate() error {
	var v faults
	v.require(c.Owner != "", "owner is required: a name that this relay's replicas share and no other relay has")
	v.require(c.RetryParked > 0, "retryParked must be positive")
	v.require(c.MaxParkedRows > 0, "maxParkedRows must be positive")
	c.Postgres.validate(&v)
	if task := c.Task; task != nil {
		v.require(task.ID != "", "task.id is required, so that the task is done only once")
		oneOf(&v, "task.action", task.Action, delivery.Preview, delivery.Replay, delivery.Discard)
		v.require(!task.Select.Before.IsZero(), "task.select.before is required, so that the task cannot touch newer rows")
		v.require(task.Select.Max >= 0 && task.Select.PerSecond >= 0, "task.select.max and perSecond cannot be negative")
	}

	kafka, rabbit := c.Connection.Kafka != nil, c.Connection.RabbitMQ != nil
	err := c.Connection.Validate()
	v.require(err == nil, "connection: %v", err)
	v.require(kafka || c.Kafka == Kafka{}, "kafka is set, but the connection is not to Kafka")
	v.require(rabbit || c.RabbitMQ == RabbitMQ{}, "rabbitmq is set, but the connection is not to RabbitMQ")
	if kafka {
		oneOf(&v, "kafka.keyEncoding", c.Kafka.KeyEncoding, EncodingString, EncodingJSON, EncodingJSONWithSchema)
		oneOf(&v, "kafka.valueEncoding", c.Kafka.ValueEncoding, EncodingString, EncodingJSON, EncodingJSONWithSchema)
		oneOf(&v, "kafka.compression", c.Kafka.Compression, "None", "Snappy", "LZ4", "Zstd", "Gzip")
	}
	if rabbit {
		v.require(c.RabbitMQ.Exchange != "" && len(c.RabbitMQ.Exchange) <= 255, "rabbitmq.exchange is required, with at most 255 bytes")
		oneOf(&v, "rabbitmq.exchangeType", c.RabbitMQ.ExchangeType, "topic", "direct", "fanout", "headers")
	}
	if len(v) == 0 {
		return nil
	}
	return errors.New(strings.Join(v, "; "))
}

func (p Postgres) validate(v *faults) {
	v.require((p.URI == "") != (p.SecretDir == ""), "postgres needs exactly one of uri and secretDir")
	v.require(p.URIKey == "" || p.SecretDir != "", "postgres.uriKey needs postgres.secretDir")
	_, _, err := ParseTable(p.Table)
	v.require(err == nil, "postgres.table: %v", err)
	oneOf(v, "postgres.mode", p.Mode, ModePoll, ModeWAL)
	oneOf(v, "postgres.format", p.Format, FormatWaybill, FormatDebezium)
	v.require(p.Mode == ModeWAL || p.WAL == WAL{}, "postgres.wal needs mode WAL")
	p.WAL.validate(v)

	v.require(p.Columns.Topic == "" || p.Columns.TopicTemplate == "", "postgres.columns takes topic or topicTemplate, not both")
	_, err = ParseTemplate(p.Columns.TopicTemplate)
	v.require(err == nil, "postgres.columns.topicTemplate: %v", err)
	for i, header := range p.Columns.HeaderColumns {
		v.require(header.Column != "", "postgres.columns.headerColumns[%d].column is required", i)
	}

	done := p.Completion
	oneOf(v, "postgres.completion.type", done.Type, CompletionDelete, CompletionMark, CompletionKeep)
	v.require((done.Type == CompletionMark) == (done.Column != ""), "postgres.completion.column goes with type Mark, which needs it")
	v.require(done.Type != CompletionKeep || p.Mode == ModeWAL, "postgres.completion.type Keep needs mode WAL: Poll would send the row again")
	v.require(done.CleanupAfter == 0 || done.Type == CompletionMark, "postgres.completion.cleanupAfter needs type Mark")
}

type faults []string

func (f *faults) require(holds bool, format string, args ...any) {
	if !holds {
		*f = append(*f, fmt.Sprintf(format, args...))
	}
}

func oneOf[T ~string](f *faults, field string, value T, allowed ...T) {
	f.require(slices.Contains(allowed, value), "%s is %q and must be one of %v", field, value, allowed)
}
