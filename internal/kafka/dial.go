package kafka

import (
	"context"
	"crypto/tls"
	"net"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/waybill-operator/waybill/internal/secret"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

const dialTimeout = 10 * time.Second

// ClientOptions are the options that make a client reach and log in to the
// cluster. Secrets are checked now and read again for each new connection, so a
// long-lived client follows a rotation.
func ClientOptions(c *delivery.KafkaConnection, clientID string) ([]kgo.Opt, error) {
	if err := (delivery.Connection{Kafka: c}).Validate(); err != nil {
		return nil, err
	}
	options := []kgo.Opt{kgo.SeedBrokers(c.BootstrapServers...), kgo.ClientID(clientID)}
	if c.TLS != nil {
		if _, err := secret.TLSConfig(c.TLS); err != nil {
			return nil, err
		}
		options = append(options, kgo.Dialer(func(ctx context.Context, network, address string) (net.Conn, error) {
			config, err := secret.TLSConfig(c.TLS)
			if err != nil {
				return nil, err
			}
			dialer := tls.Dialer{NetDialer: &net.Dialer{Timeout: dialTimeout}, Config: config}
			return dialer.DialContext(ctx, network, address)
		}))
	}
	if c.SASL != nil {
		login, err := mechanism(c.SASL, c.TLS)
		if err != nil {
			return nil, err
		}
		options = append(options, kgo.SASL(login))
	}
	return options, nil
}

// NewClient is a client with [ClientOptions] and then the given ones. It connects on first use.
func NewClient(c *delivery.KafkaConnection, clientID string, more ...kgo.Opt) (*kgo.Client, error) {
	options, err := ClientOptions(c, clientID)
	if err != nil {
		return nil, err
	}
	return kgo.NewClient(append(options, more...)...)
}
