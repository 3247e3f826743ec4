package topology

// Kind is a kind of broker object. Each kind has its own names.
type Kind string

// The kinds.
const (
	Queue        Kind = "queue"
	Exchange     Kind = "exchange"
	Binding      Kind = "binding"
	BrokerPolicy Kind = "policy"
	Topic        Kind = "topic"
	Group        Kind = "group"
)

// Object names one thing on a broker.
type Object struct {
	Kind Kind
	Name string
}

func (o Object) String() string { return string(o.Kind) + " " + o.Name }

// Claim is a policy's use of a name, declared or derived.
type Claim struct {
	Object
	// Shared marks a source topic or exchange, which any number of policies may name.
	Shared bool
}

// Claims lists the names that a policy uses on its broker.
func Claims(p *Policy) []Claim {
	if p.Kafka != nil {
		return KafkaClaims(p)
	}
	return RabbitMQClaims(p)
}
