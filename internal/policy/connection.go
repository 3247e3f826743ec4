package policy

import (
	"cmp"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

// Connection translates a spec. locate says where the Secret of each name is to be found.
func Connection(spec v1alpha1.BrokerConnectionSpec, locate func(name string) *delivery.Secret) delivery.Connection {
	if r := spec.RabbitMQ; r != nil {
		return delivery.Connection{RabbitMQ: &delivery.RabbitMQConnection{
			URL:           r.URL,
			ManagementURL: r.ManagementURL,
			VHost:         VHost(spec),
			Secret:        locate(r.SecretRef.Name),
			TLS:           connectionTLS(r.TLS, locate),
		}}
	}
	k := &delivery.KafkaConnection{BootstrapServers: spec.Kafka.BootstrapServers, TLS: connectionTLS(spec.Kafka.TLS, locate)}
	if sasl := spec.Kafka.SASL; sasl != nil {
		k.SASL = &delivery.SASL{
			Mechanism: delivery.Mechanism(sasl.Mechanism),
			Username:  sasl.Username,
			Secret:    locate(sasl.SecretRef.Name),
			TokenURL:  sasl.TokenURL,
			Scopes:    sasl.Scopes,
		}
	}
	return delivery.Connection{Kafka: k}
}

// VHost is the connection's virtual host, and empty for Kafka.
func VHost(spec v1alpha1.BrokerConnectionSpec) string {
	if spec.RabbitMQ == nil {
		return ""
	}
	return cmp.Or(spec.RabbitMQ.VHost, "/")
}

// BrokerName is Kafka or RabbitMQ.
func BrokerName(spec v1alpha1.BrokerConnectionSpec) string {
	if spec.Kafka != nil {
		return "Kafka"
	}
	return "RabbitMQ"
}

func connectionTLS(spec *v1alpha1.TLS, locate func(name string) *delivery.Secret) *delivery.TLS {
	if spec == nil {
		return nil
	}
	t := &delivery.TLS{ServerName: spec.ServerName}
	if spec.CASecretRef != nil {
		t.CASecret = locate(spec.CASecretRef.Name)
	}
	if spec.ClientSecretRef != nil {
		t.ClientSecret = locate(spec.ClientSecretRef.Name)
	}
	return t
}
