package relay

import (
	"fmt"

	"github.com/waybill-operator/waybill/internal/relay/debezium"
	"github.com/waybill-operator/waybill/internal/relayspec"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

// encoder rewrites the key and payload of a message for a wire format. An error
// parks the row, and so must not quote its content.
type encoder func(*delivery.Message) error

// encoderFor returns nil if keys and payloads travel as they are.
func encoderFor(s *Session) (encoder, error) {
	key, err := converterFor(s.Table.Key, "kafka.keyEncoding", s.Config.Kafka.KeyEncoding)
	if err != nil {
		return nil, err
	}
	value, err := converterFor(s.Table.Payload, "kafka.valueEncoding", s.Config.Kafka.ValueEncoding)
	if err != nil || key == nil && value == nil {
		return nil, err
	}
	return func(m *delivery.Message) (err error) {
		if key != nil {
			if m.Key, err = key.Encode(m.Key); err != nil {
				return fmt.Errorf("the key cannot be encoded as JSON: %w", err)
			}
		}
		if value != nil {
			if m.Payload, err = value.Encode(m.Payload); err != nil {
				return fmt.Errorf("the payload cannot be encoded as JSON: %w", err)
			}
		}
		return nil
	}, nil
}

func converterFor(column *Column, field string, encoding relayspec.Encoding) (*debezium.Converter, error) {
	if column == nil || encoding != relayspec.EncodingJSON && encoding != relayspec.EncodingJSONWithSchema {
		return nil, nil
	}
	converter, err := debezium.NewConverter(debezium.Column{Type: column.OID, NotNull: column.NotNull, Default: column.Default},
		encoding == relayspec.EncodingJSONWithSchema)
	if err != nil {
		return nil, mismatch(fmt.Sprintf("column %s is %s, and %v", column.SQL(), column.Type, err), "Map another column, or set "+field+" to String.")
	}
	return converter, nil
}
