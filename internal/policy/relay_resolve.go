package policy

import (
	"strings"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/relayspec"
	"github.com/waybill-operator/waybill/internal/topology"
)

// ResolveRelay checks an OutboxRelay against its connection and grant, and translates its spec. The
// paths of mounted Secrets and the routes are left to the caller.
func ResolveRelay(resource *v1alpha1.OutboxRelay, access Access) (relayspec.Config, error) {
	spec := &resource.Spec
	if err := admitRelay(spec, access); err != nil {
		return relayspec.Config{}, err
	}
	var times durations
	source, kafka := spec.Source.Postgres, valueOf(spec.Kafka)
	completion, wal := valueOf(source.Completion), valueOf(source.WAL)
	config := relayspec.Config{
		Version: relayspec.Version,
		Owner:   resource.Namespace + "/" + resource.Name,
		Suspend: spec.Suspend,
		Postgres: relayspec.Postgres{
			Database: string(source.Database),
			Table:    source.Table,
			Mode:     relayspec.Mode(source.Mode),
			Format:   relayspec.Format(source.Format),
			Columns:  relayColumns(valueOf(source.Columns)),
			Completion: relayspec.Completion{
				Type:         relayspec.CompletionType(completion.Type),
				Column:       string(completion.Column),
				CleanupAfter: relayspec.Duration(times.or(string(completion.CleanupAfter), 0)),
			},
			WAL: relayspec.WAL{Slot: wal.Slot, Publication: string(wal.Publication)},
		},
		Kafka: relayspec.Kafka{
			KeyEncoding:   relayspec.Encoding(kafka.KeyEncoding),
			ValueEncoding: relayspec.Encoding(kafka.ValueEncoding),
			Compression:   kafka.Compression,
		},
		RabbitMQ:      relayspec.RabbitMQ{Exchange: valueOf(spec.RabbitMQ).Exchange},
		MaxParkedRows: spec.MaxParkedRows,
	}
	if spec.RabbitMQ == nil && access.Tenant() {
		config.Destinations = grantedTopics(access)
	}
	if times.err != nil {
		return relayspec.Config{}, problem(v1alpha1.ReasonInvalidSpec, "%v", times.err)
	}
	return config, nil
}

func admitRelay(spec *v1alpha1.OutboxRelaySpec, access Access) error {
	switch toRabbitMQ := access.Connection.Spec.RabbitMQ != nil; {
	case toRabbitMQ && spec.RabbitMQ == nil:
		return problem(v1alpha1.ReasonWrongBroker, "%s leads to RabbitMQ: create the relay again with rabbitmq.exchange", access)
	case !toRabbitMQ && spec.RabbitMQ != nil:
		return problem(v1alpha1.ReasonWrongBroker, "%s leads to Kafka: create the relay again without rabbitmq", access)
	case toRabbitMQ:
		if err := access.MayOwn(topology.Object{Kind: topology.Exchange, Name: spec.RabbitMQ.Exchange}); err != nil {
			return err
		}
	}
	return access.MayMoveMessages(spec.CredentialsSecretRef)
}

func grantedTopics(access Access) *relayspec.Destinations {
	granted := &relayspec.Destinations{}
	for _, pattern := range access.Own {
		if prefix, open := strings.CutSuffix(pattern, "*"); open {
			granted.Prefixes = append(granted.Prefixes, prefix)
		} else {
			granted.Names = append(granted.Names, pattern)
		}
	}
	return granted
}

func relayColumns(c v1alpha1.Columns) relayspec.Columns {
	columns := relayspec.Columns{
		Order: string(c.Order), ID: string(c.ID), Topic: string(c.Topic), TopicTemplate: c.TopicTemplate,
		Key: string(c.Key), Payload: string(c.Payload), Headers: string(c.Headers), CreatedAt: string(c.CreatedAt),
	}
	for _, header := range c.HeaderColumns {
		columns.HeaderColumns = append(columns.HeaderColumns, relayspec.HeaderColumn{Column: string(header.Column), Header: header.Header})
	}
	return columns
}
