package delivery

import "errors"

// Connection is the way to one Kafka cluster or one RabbitMQ virtual host.
// Exactly one of its fields is set.
type Connection struct {
	Kafka    *KafkaConnection    `json:"kafka,omitempty"`
	RabbitMQ *RabbitMQConnection `json:"rabbitmq,omitempty"`
}

// KafkaConnection reaches a Kafka cluster.
type KafkaConnection struct {
	// BootstrapServers are host:port pairs.
	BootstrapServers []string `json:"bootstrapServers"`
	// TLS turns encryption on, even when it is empty.
	TLS  *TLS  `json:"tls,omitempty"`
	SASL *SASL `json:"sasl,omitempty"`
}

// RabbitMQConnection reaches one virtual host.
type RabbitMQConnection struct {
	// URL is amqp://host:port or amqps://host:port. It may carry a user and a
	// password, which Secret overrides, and a virtual host, which VHost overrides.
	URL string `json:"url"`
	// ManagementURL is the HTTP API, which only the manager uses.
	ManagementURL string `json:"managementURL,omitempty"`
	VHost         string `json:"vhost,omitempty"`
	// Secret has the keys username (or user) and password. With no login at all
	// and a client certificate, the certificate is the login.
	Secret *Secret `json:"secret,omitempty"`
	// TLS applies to amqps and https addresses.
	TLS *TLS `json:"tls,omitempty"`
}

// TLS says whom to trust and, for mutual TLS, who we are. With no CA the
// system's roots are trusted. Verification cannot be turned off.
type TLS struct {
	// CA is PEM text.
	CA string `json:"ca,omitempty"`
	// CASecret adds every key that ends in .crt or .pem and is no client certificate.
	CASecret *Secret `json:"caSecret,omitempty"`
	// ClientSecret has tls.crt and tls.key, user.crt and user.key, or
	// ssl.keystore.crt and ssl.keystore.key.
	ClientSecret *Secret `json:"clientSecret,omitempty"`
	// ServerName is the name to verify. Empty means the host that is dialled.
	ServerName string `json:"serverName,omitempty"`
}

// Mechanism is a SASL mechanism, spelt as Kafka spells it.
type Mechanism string

// The mechanisms, and the keys that each reads from its Secret.
const (
	// Plain, ScramSHA256 and ScramSHA512 read password, and the user's name from
	// username, user or sasl.jaas.config.
	Plain       Mechanism = "PLAIN"
	ScramSHA256 Mechanism = "SCRAM-SHA-256"
	ScramSHA512 Mechanism = "SCRAM-SHA-512"
	// OAuthBearer reads token or, with a TokenURL, clientId and clientSecret.
	OAuthBearer Mechanism = "OAUTHBEARER"
	// MSKIAM reads accessKeyId, secretAccessKey and, if present, sessionToken.
	MSKIAM Mechanism = "AWS_MSK_IAM"
)

// SASL is a login to Kafka.
type SASL struct {
	Mechanism Mechanism `json:"mechanism"`
	// Username overrides the one in Secret.
	Username string  `json:"username,omitempty"`
	Secret   *Secret `json:"secret"`
	// TokenURL is an OAuth 2 endpoint for the client credentials grant.
	TokenURL string   `json:"tokenURL,omitempty"`
	Scopes   []string `json:"scopes,omitempty"`
}

// Validate checks the shape of c. It reads no Secret and dials nothing.
func (c Connection) Validate() error {
	switch {
	case (c.Kafka == nil) == (c.RabbitMQ == nil):
		return errors.New("a connection needs exactly one of kafka and rabbitmq")
	case c.RabbitMQ != nil && c.RabbitMQ.URL == "":
		return errors.New("rabbitmq.url is empty: set it to amqp://host:5672 or amqps://host:5671")
	case c.Kafka != nil && len(c.Kafka.BootstrapServers) == 0:
		return errors.New("kafka.bootstrapServers is empty: list at least one host:port")
	case c.Kafka != nil && c.Kafka.SASL != nil:
		if c.Kafka.SASL.Secret == nil {
			return errors.New("kafka.sasl has no secret: name the one that holds the credentials")
		}
		return oneOf("kafka.sasl.mechanism", c.Kafka.SASL.Mechanism, Plain, ScramSHA256, ScramSHA512, OAuthBearer, MSKIAM)
	}
	return nil
}
