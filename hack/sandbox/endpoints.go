package sandbox

import (
	"fmt"
	"net/url"
	"os"
	"strings"
)

// Endpoints says how to reach a sandbox's servers.
type Endpoints struct {
	PostgresURL  string
	KafkaBrokers []string
	RabbitMQ     RabbitMQEndpoints
}

// RabbitMQEndpoints says how to reach a RabbitMQ cluster as its administrator.
type RabbitMQEndpoints struct {
	// Addrs holds each node's AMQP address.
	Addrs []string
	// ManagementURL is the first node's, and carries no credentials.
	ManagementURL      string
	Username, Password string
}

// URL is the first node's AMQP address for a virtual host, with credentials.
func (r RabbitMQEndpoints) URL(vhost string) string {
	return fmt.Sprintf("amqp://%s@%s/%s", url.UserPassword(r.Username, r.Password), r.Addrs[0], url.PathEscape(vhost))
}

// Env renders the endpoints as environment variables.
func (e Endpoints) Env() []string {
	user := url.UserPassword(e.RabbitMQ.Username, e.RabbitMQ.Password)
	return []string{
		"POSTGRES_URL=" + e.PostgresURL,
		"KAFKA_BROKERS=" + strings.Join(e.KafkaBrokers, ","),
		"AMQP_URL=" + strings.TrimSuffix(e.RabbitMQ.URL("/"), "%2F"),
		"AMQP_NODES=" + strings.Join(e.RabbitMQ.Addrs, ","),
		"RABBITMQ_MANAGEMENT_URL=" + strings.Replace(e.RabbitMQ.ManagementURL, "://", "://"+user.String()+"@", 1),
		insideEnv + "=1",
	}
}

// insideEnv keeps tests from taking a developer's own POSTGRES_URL for the sandbox's.
const insideEnv = "WAYBILL_INSIDE_SANDBOX"

// EndpointsFromEnv reads the variables that `sandbox exec` sets.
func EndpointsFromEnv() (Endpoints, error) {
	if os.Getenv(insideEnv) == "" {
		return Endpoints{}, fmt.Errorf("this needs the sandbox's servers: use `make test`, or `make sandbox-up` and then `bin/sandbox exec -- go test ...`")
	}
	management, err := url.Parse(os.Getenv("RABBITMQ_MANAGEMENT_URL"))
	if err != nil {
		return Endpoints{}, fmt.Errorf("RABBITMQ_MANAGEMENT_URL: %w", err)
	}
	password, _ := management.User.Password()
	return Endpoints{
		PostgresURL:  os.Getenv("POSTGRES_URL"),
		KafkaBrokers: strings.Split(os.Getenv("KAFKA_BROKERS"), ","),
		RabbitMQ: RabbitMQEndpoints{
			Addrs:         strings.Split(os.Getenv("AMQP_NODES"), ","),
			ManagementURL: management.Scheme + "://" + management.Host,
			Username:      management.User.Username(), Password: password,
		},
	}, nil
}
