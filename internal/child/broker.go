package child

import (
	"slices"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/policy"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

// Broker is how a resource's pods reach their broker.
type Broker struct {
	Access policy.Access
	// CA is the public PEM of the connection's caSecretRef. It goes into the config, since the
	// Secret may be in another namespace or hold the CA's key.
	CA string
	// Credentials replaces every credential of the connection. A tenant has no other.
	Credentials *v1alpha1.SecretRef
}

// Connection is the way to the broker. locate finds a Secret of the resource's own namespace; it is
// never asked for one of the connection's when that is another namespace's.
func (b Broker) Connection(locate func(name string) *delivery.Secret) delivery.Connection {
	spec := b.Access.Connection.Spec.DeepCopy()
	if k := spec.Kafka; k != nil && k.SASL != nil && b.Credentials != nil {
		k.SASL.Username = ""
	}
	if spec.RabbitMQ != nil {
		spec.RabbitMQ.ManagementURL = ""
	}
	if tls := tlsOf(spec); tls != nil {
		tls.CASecretRef = nil
	}
	connection := policy.Connection(*spec, func(name string) *delivery.Secret {
		switch {
		case b.Credentials != nil:
			return locate(b.Credentials.Name)
		case b.Access.Tenant():
			return nil
		}
		return locate(name)
	})
	if k := connection.Kafka; k != nil && k.TLS != nil {
		k.TLS.CA = b.CA
	}
	if r := connection.RabbitMQ; r != nil && r.TLS != nil {
		r.TLS.CA = b.CA
	}
	return connection
}

// Secrets names those of the resource's namespace that its pods mount for the broker.
func (b Broker) Secrets() []string {
	var names []string
	b.Connection(func(name string) *delivery.Secret {
		names = append(names, name)
		return nil
	})
	return slices.Compact(names)
}

// CASecret is the connection's caSecretRef, or nil.
func (b Broker) CASecret() *v1alpha1.SecretRef {
	if tls := tlsOf(&b.Access.Connection.Spec); tls != nil {
		return tls.CASecretRef
	}
	return nil
}

func tlsOf(spec *v1alpha1.BrokerConnectionSpec) *v1alpha1.TLS {
	if spec.Kafka != nil {
		return spec.Kafka.TLS
	}
	return spec.RabbitMQ.TLS
}

// connect mounts the broker's Secrets and returns the connection as the pod sees it.
func (w *Workload) connect(b Broker) delivery.Connection {
	mounted := map[string]*delivery.Secret{}
	return b.Connection(func(name string) *delivery.Secret {
		if mounted[name] == nil {
			role := "broker"
			if len(mounted) > 0 {
				role = "broker-certificate"
			}
			mounted[name] = &delivery.Secret{Name: name, Dir: w.mountSecret(role, name)}
		}
		return mounted[name]
	})
}
