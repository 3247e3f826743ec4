package topology

// These are the types of Change.Op on RabbitMQ. Each write can be repeated without harm.
type (
	// DeclareQueue makes a durable queue.
	DeclareQueue struct {
		Name      string
		Arguments Table
	}
	// DeclareExchange makes a durable exchange.
	DeclareExchange RabbitExchange
	// Bind adds a binding.
	Bind RabbitBinding
	// Unbind removes a binding.
	Unbind RabbitBinding
	// PutPolicy makes a broker policy, or changes it in place.
	PutPolicy RabbitPolicy
	// DeletePolicy removes a broker policy.
	DeletePolicy struct{ Name string }
	// DeleteQueue removes a queue with its messages.
	DeleteQueue struct{ Name string }
	// DeleteDrainedQueue removes a queue that nothing routes to, unless a last look finds messages.
	DeleteDrainedQueue struct{ Name string }
	// DeleteExchange removes an exchange and its bindings.
	DeleteExchange struct{ Name string }
	// AddMember gives a quorum queue a copy on one more node.
	AddMember struct{ Queue, Node string }
)

// Reasons for which a plan on RabbitMQ is blocked.
const (
	ReasonNameTaken             = "NameTaken"
	ReasonNewerFormat           = "NewerFormat"
	ReasonBrokerTooOld          = "BrokerTooOld"
	ReasonOwnDeadLetterExchange = "OwnDeadLetterExchange"
	ReasonUnsupportedQueueType  = "UnsupportedQueueType"
	ReasonUnsupportedExchange   = "UnsupportedExchange"
)
