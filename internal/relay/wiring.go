package relay

import (
	"context"
	"errors"
	"fmt"

	"github.com/waybill-operator/waybill/internal/relay/debezium"
	"github.com/waybill-operator/waybill/internal/relayspec"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

func modeFor(config relayspec.Config) mode {
	if config.Postgres.Mode == relayspec.ModeWAL {
		return &walMode{}
	}
	return &pollMode{}
}

// openSource waits out a fault that needs a person without ending the session, so that status keeps
// its facts: a slot that nobody reads is when retained WAL matters most. It returns no source if
// the relay is stopped first.
func (r *Relay) openSource(ctx, stopping context.Context, s *Session, mode mode) (Source, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(stopping, cancel)()
	for failures := 0; ; failures++ {
		source, err := mode.open(ctx, s)
		if err != nil && stopping.Err() != nil {
			return nil, nil
		}
		problem, needsPerson := errors.AsType[*relayspec.Problem](err)
		if !needsPerson || errors.Is(err, errWALChanged) {
			return source, err
		}
		r.state.report(sessionProblem, problem)
		sleep(ctx, r.timing.backoff(failures))
	}
}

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
