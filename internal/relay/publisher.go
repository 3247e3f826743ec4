package relay

import (
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/waybill-operator/waybill/internal/kafka"
	"github.com/waybill-operator/waybill/internal/rabbitmq"
	"github.com/waybill-operator/waybill/internal/relayspec"
)

const clientName = "waybill-relay"

func publisherFor(s *Session) (brokerLink, error) {
	c := s.Config
	if c.Connection.Kafka == nil {
		options := rabbitmq.PublisherOptions{Name: clientName + " " + c.Owner, Exchange: c.RabbitMQ.Exchange, DeclareAs: c.RabbitMQ.ExchangeType}
		if oid := s.Table.Payload.OID; oid == pgtype.JSONBOID || oid == pgtype.JSONOID {
			options.ContentType = "application/json"
		}
		return rabbitmq.NewPublisher(c.Connection.RabbitMQ, options), nil
	}
	publisher, err := kafka.NewPublisher(c.Connection.Kafka, kafka.PublisherOptions{ClientID: clientName, Compression: c.Kafka.Compression})
	if err != nil {
		return nil, &relayspec.Problem{Reason: relayspec.ReasonInvalidSecret, Message: err.Error(), Remedy: "Mend the Kafka connection's settings or Secrets."}
	}
	return publisher, nil
}
