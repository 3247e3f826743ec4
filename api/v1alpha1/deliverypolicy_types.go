package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// DeliveryPolicy is one workload's subscription to a queue or topic, and the terms on which its
// messages are delivered.
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:shortName=dpol,categories=waybill
// +kubebuilder:printcolumn:name="Connection",type=string,JSONPath=`.spec.connectionRef.name`
// +kubebuilder:printcolumn:name="Guarantee",type=string,JSONPath=`.spec.guarantee`
// +kubebuilder:printcolumn:name="Boundary",type=string,JSONPath=`.spec.boundary.type`
// +kubebuilder:printcolumn:name="State",type=string,JSONPath=`.status.guarantee.state`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="Summary",type=string,priority=1,JSONPath=`.status.summary`
// +kubebuilder:validation:XValidation:rule="size(self.metadata.name) <= 52",message="the name must leave room for the suffix -dispatcher: use at most 52 characters"
type DeliveryPolicy struct {
	metav1.TypeMeta `json:",inline"`
	// +optional
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec DeliveryPolicySpec `json:"spec"`
	// +optional
	Status DeliveryPolicyStatus `json:"status,omitzero"`
}

// DeliveryPolicyList is a list of DeliveryPolicies.
// +kubebuilder:object:root=true
type DeliveryPolicyList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`
	Items           []DeliveryPolicy `json:"items"`
}

func init() { register(&DeliveryPolicy{}, &DeliveryPolicyList{}) }

// DeliveryPolicySpec declares a subscription and its terms.
// +kubebuilder:validation:XValidation:rule="has(self.kafka) != has(self.rabbitmq)",message="set exactly one of kafka and rabbitmq"
// +kubebuilder:validation:XValidation:rule="has(self.kafka) == has(oldSelf.kafka)",message="the broker cannot change: create another policy"
// +kubebuilder:validation:XValidation:rule="!has(self.rabbitmq) || self.ordering == oldSelf.ordering",fieldPath=".ordering",message="ordering is fixed when a RabbitMQ queue is made: create another policy with another queue"
// +kubebuilder:validation:XValidation:rule="self.guarantee != 'AtMostOnce' || has(self.rationale)",fieldPath=".rationale",reason=FieldValueRequired,message="AtMostOnce can lose messages: say in rationale why that is acceptable"
// +kubebuilder:validation:XValidation:rule="self.guarantee != 'AtMostOnce' || !(has(self.retry) || has(self.deadLetter))",fieldPath=".guarantee",message="AtMostOnce neither retries nor keeps dead letters: remove retry and deadLetter, or use AtLeastOnce"
// +kubebuilder:validation:XValidation:rule="self.guarantee != 'ExactlyOnce' || self.?boundary.?type.hasValue()",fieldPath=".guarantee",message="ExactlyOnce holds only inside a boundary: set boundary.type, or use AtLeastOnce"
// +kubebuilder:validation:XValidation:rule="self.guarantee != 'ExactlyOnce' || self.?boundary.?deduplication.?strategy.orValue('none') != 'TTLCache'",fieldPath=".guarantee",message="a TTLCache can forget, so it cannot give ExactlyOnce: use the strategy ProcessedMessages, or AtLeastOnce"
// +kubebuilder:validation:XValidation:rule="!has(self.rabbitmq) || self.?boundary.?type.orValue('none') != 'KafkaTransaction'",fieldPath=".boundary.type",message="KafkaTransaction needs Kafka: on RabbitMQ use PostgresTransaction or IdempotencyKey"
// +kubebuilder:validation:XValidation:rule="self.ordering == 'PerKey' || self.?boundary.?deduplication.?strategy.orValue('none') != 'VersionCheck'",fieldPath=".ordering",message="VersionCheck drops a message that arrives after a newer one: set ordering to PerKey"
// +kubebuilder:validation:XValidation:rule="!has(self.dispatch) || self.?boundary.?type.orValue('IdempotencyKey') == 'IdempotencyKey'",fieldPath=".boundary.type",message="an HTTP call cannot join a transaction: use the boundary type IdempotencyKey, or remove dispatch and use the Go library"
// +kubebuilder:validation:XValidation:rule="!has(self.rabbitmq) || !self.?durability.?minInSyncReplicas.hasValue()",fieldPath=".durability.minInSyncReplicas",message="a quorum queue always waits for a majority: remove minInSyncReplicas"
// +kubebuilder:validation:XValidation:rule="!has(self.kafka) || has(self.kafka.consumerGroup) || !(has(self.retry) || has(self.deadLetter) || has(self.processing) || has(self.boundary) || has(self.dispatch))",fieldPath=".kafka.consumerGroup",reason=FieldValueRequired,message="retry, deadLetter, processing, boundary and dispatch describe a consumer: set kafka.consumerGroup, or remove them"
// +kubebuilder:validation:XValidation:rule="self.management != 'Observe' || self.deletionPolicy != 'Delete'",fieldPath=".deletionPolicy",message="Observe never writes to the broker: use the deletionPolicy Retain"
// +kubebuilder:validation:XValidation:rule="self.management != 'Observe' || !has(self.dispatch)",fieldPath=".management",message="a dispatcher needs the retry and dead-letter objects that Observe does not make: use RetryOnly or Full"
// +kubebuilder:validation:XValidation:rule="has(self.dispatch) || !(has(self.pod) || self.?suspend.orValue(false))",fieldPath=".dispatch",reason=FieldValueRequired,message="pod and suspend apply to the dispatcher: set dispatch, or remove them"
type DeliveryPolicySpec struct {
	// ConnectionRef names the broker. It cannot change.
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="connectionRef cannot change: create another policy"
	ConnectionRef ConnectionRef `json:"connectionRef"`
	// WorkloadRef names the workload that consumes, for people reading the audit. It need not exist.
	// +optional
	WorkloadRef *WorkloadRef `json:"workloadRef,omitempty"`
	// Kafka names a topic and its consumer group. Set either this or rabbitmq.
	// +optional
	Kafka *KafkaSubscription `json:"kafka,omitempty"`
	// RabbitMQ names a queue and its bindings. Set either this or kafka.
	// +optional
	RabbitMQ *RabbitMQSubscription `json:"rabbitmq,omitempty"`
	// Guarantee is how often a message takes effect. ExactlyOnce holds only inside boundary.
	// +optional
	// +kubebuilder:default=AtLeastOnce
	Guarantee Guarantee `json:"guarantee,omitempty"`
	// Rationale says why loss or duplication is acceptable. AtMostOnce requires it.
	// +optional
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=512
	Rationale string `json:"rationale,omitempty"`
	// Boundary says where duplicates are removed, and what lies outside.
	// +optional
	Boundary *EffectBoundary `json:"boundary,omitempty"`
	// Ordering is None, or PerKey: a failed message is retried in place and holds back its key,
	// which takes the Go library or the dispatcher. On RabbitMQ it cannot change.
	// +optional
	// +kubebuilder:default=None
	Ordering Ordering `json:"ordering,omitempty"`
	// Processing bounds a consumer's work.
	// +optional
	Processing *Processing `json:"processing,omitempty"`
	// Retry says how a failed message is tried again. It can change with messages in flight.
	// +optional
	Retry *Retry `json:"retry,omitempty"`
	// DeadLetter is where a message ends when its attempts are spent.
	// +optional
	DeadLetter *DeadLetter `json:"deadLetter,omitempty"`
	// Durability holds floors for the number of copies.
	// +optional
	Durability *Durability `json:"durability,omitempty"`
	// Management is Full; RetryOnly, when the source is someone else's; or Observe, which makes no
	// broker write. The last two list in status what Full would change.
	// +optional
	// +kubebuilder:default=Full
	Management Management `json:"management,omitempty"`
	// DeletionPolicy is Retain, which leaves the broker alone when the policy is deleted, or Delete,
	// which removes, with their messages, the objects that it created and no other policy names.
	// +optional
	// +kubebuilder:default=Retain
	DeletionPolicy DeletionPolicy `json:"deletionPolicy,omitempty"`
	// Dispatch runs the Deployment <name>-dispatcher, which POSTs each message to a Service.
	// +optional
	Dispatch *Dispatch `json:"dispatch,omitempty"`
	// CredentialsSecretRef holds the broker credentials with which this policy's messages are
	// moved. Omitted means the connection's own, which only its own namespace may use.
	// +optional
	CredentialsSecretRef *SecretRef `json:"credentialsSecretRef,omitempty"`
	// Pod adjusts the dispatcher's pods.
	// +optional
	Pod *PodSettings `json:"pod,omitempty"`
	// Suspend stops the dispatcher. Messages wait on the broker, and the audit goes on.
	// +optional
	Suspend bool `json:"suspend,omitempty"`
}

// Guarantee is how often a message takes effect.
// +kubebuilder:validation:Enum=AtMostOnce;AtLeastOnce;ExactlyOnce
type Guarantee string

// The guarantees.
const (
	AtMostOnce  Guarantee = "AtMostOnce"
	AtLeastOnce Guarantee = "AtLeastOnce"
	ExactlyOnce Guarantee = "ExactlyOnce"
)

// Ordering is the order in which messages are handled.
// +kubebuilder:validation:Enum=None;PerKey
type Ordering string

// The orderings.
const (
	OrderingNone   Ordering = "None"
	OrderingPerKey Ordering = "PerKey"
)

// Management is how much Waybill may write to the broker.
// +kubebuilder:validation:Enum=Full;RetryOnly;Observe
type Management string

// The levels of management.
const (
	ManagementFull      Management = "Full"
	ManagementRetryOnly Management = "RetryOnly"
	ManagementObserve   Management = "Observe"
)

// DeletionPolicy is what becomes of broker objects when their policy is deleted.
// +kubebuilder:validation:Enum=Retain;Delete
type DeletionPolicy string

// The deletion policies.
const (
	DeletionRetain DeletionPolicy = "Retain"
	DeletionDelete DeletionPolicy = "Delete"
)

// WorkloadRef names a workload in the same namespace.
type WorkloadRef struct {
	// Kind of the workload, such as Deployment.
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[A-Z][A-Za-z0-9]*$`
	Kind string `json:"kind"`
	// Name of the workload.
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$`
	Name string `json:"name"`
}

// KafkaSubscription is a topic and, unless the policy manages the topic alone, a consumer group.
// +kubebuilder:validation:XValidation:rule="has(self.consumerGroup) == has(oldSelf.consumerGroup) && (!has(self.consumerGroup) || self.consumerGroup == oldSelf.consumerGroup)",fieldPath=".consumerGroup",message="consumerGroup cannot change: create another policy"
// +kubebuilder:validation:XValidation:rule="has(self.consumerGroup) || !has(self.startFrom)",fieldPath=".startFrom",message="startFrom places a consumer group: set consumerGroup, or remove startFrom"
type KafkaSubscription struct {
	// Topic is the source. Several policies may name one topic; it gets the highest of their
	// settings. It cannot change.
	// +kubebuilder:validation:MaxLength=249
	// +kubebuilder:validation:Pattern=`^[a-zA-Z0-9._-]+$`
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="topic cannot change: create another policy"
	// +kubebuilder:validation:XValidation:rule="!self.startsWith('__') && self != '.' && self != '..'",message="Kafka reserves this name: choose one that is not . or .. and does not start with __"
	Topic string `json:"topic"`
	// Partitions is a floor. More partitions move keys, so raising it waits for approval. Omitted
	// leaves an existing topic as it is, and gives a new one the broker's default.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=4096
	Partitions int32 `json:"partitions,omitempty"`
	// Retention is how long the topic keeps a message, read or not. Shortening it waits for
	// approval. Omitted leaves an existing topic as it is, and gives a new one Forever.
	// +optional
	Retention Retention `json:"retention,omitempty"`
	// ConsumerGroup reads the topic, and gets its own retry, dead-letter and replay topics.
	// Omitted means that the policy manages the topic alone. It cannot change.
	// +optional
	// +kubebuilder:validation:MaxLength=249
	// +kubebuilder:validation:Pattern=`^[a-zA-Z0-9._-]+$`
	ConsumerGroup string `json:"consumerGroup,omitempty"`
	// StartFrom is where a group with no offsets begins. Omitted means Earliest.
	// +optional
	// +kubebuilder:validation:Enum=Earliest;Latest
	StartFrom string `json:"startFrom,omitempty"`
}

// RabbitMQSubscription is a quorum queue and its bindings.
// +kubebuilder:validation:XValidation:rule="has(self.exchange) == has(self.routingKeys)",message="a binding takes both exchange and routingKeys: set both (the key # matches everything), or neither"
type RabbitMQSubscription struct {
	// Queue is the source, which no other policy may name. It cannot change.
	// +kubebuilder:validation:MaxLength=255
	// +kubebuilder:validation:Pattern=`^[!-~]([ -~]*[!-~])?$`
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="queue cannot change: create another policy"
	// +kubebuilder:validation:XValidation:rule="!self.startsWith('amq.') && self != '.' && self != '..'",message="RabbitMQ reserves this name: choose one that is not . or .. and does not start with amq."
	Queue string `json:"queue"`
	// Exchange is where messages are published. A missing one is made as a topic exchange, and is
	// never deleted. Omitted means that Waybill binds nothing.
	// +optional
	// +kubebuilder:validation:MaxLength=255
	// +kubebuilder:validation:Pattern=`^[!-~]([ -~]*[!-~])?$`
	// +kubebuilder:validation:XValidation:rule="self != 'amq.default' && self != '.' && self != '..'",message="nothing can be bound to this exchange: name another, or remove exchange and routingKeys"
	Exchange string `json:"exchange,omitempty"`
	// RoutingKeys bind the queue to the exchange. Removing one waits for approval.
	// +optional
	// +listType=set
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:MaxLength=255
	// +kubebuilder:validation:items:Pattern=`^[ -~]*$`
	RoutingKeys []string `json:"routingKeys,omitempty"`
	// DeclaredBy is Application when the consumer declares the queue itself. Waybill then steers
	// the queue with a broker policy and sets no argument on it. Omitted means Waybill.
	// +optional
	// +kubebuilder:validation:Enum=Waybill;Application
	DeclaredBy string `json:"declaredBy,omitempty"`
}

// DeclaredByApplication is the value of declaredBy for a queue that its consumer declares.
const DeclaredByApplication = "Application"
