package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// OutboxRelay moves committed rows from a PostgreSQL table to a broker.
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:shortName=obr,categories=waybill
// +kubebuilder:printcolumn:name="Table",type=string,JSONPath=`.spec.source.postgres.table`
// +kubebuilder:printcolumn:name="Mode",type=string,JSONPath=`.spec.source.postgres.mode`
// +kubebuilder:printcolumn:name="Connection",type=string,JSONPath=`.spec.connectionRef.name`
// +kubebuilder:printcolumn:name="Backlog",type=string,JSONPath=`.status.outbox.backlog`
// +kubebuilder:printcolumn:name="Parked",type=string,JSONPath=`.status.outbox.parked`
// +kubebuilder:printcolumn:name="State",type=string,JSONPath=`.status.publish.state`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:validation:XValidation:rule="size(self.metadata.name) <= 57",message="the name must leave room for the suffix -relay: use at most 57 characters"
type OutboxRelay struct {
	metav1.TypeMeta `json:",inline"`
	// +optional
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec OutboxRelaySpec `json:"spec"`
	// +optional
	Status OutboxRelayStatus `json:"status,omitzero"`
}

// OutboxRelayList is a list of OutboxRelays.
// +kubebuilder:object:root=true
type OutboxRelayList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`
	Items           []OutboxRelay `json:"items"`
}

func init() { register(&OutboxRelay{}, &OutboxRelayList{}) }

// OutboxRelaySpec names a table and the broker that its rows go to.
// +kubebuilder:validation:XValidation:rule="!(has(self.kafka) && has(self.rabbitmq))",message="a relay has one broker: remove kafka or rabbitmq"
// +kubebuilder:validation:XValidation:rule="has(self.rabbitmq) == has(oldSelf.rabbitmq)",message="the broker cannot change: create another relay"
// +kubebuilder:validation:XValidation:rule="(has(self.kafka) && has(self.kafka.keyEncoding) ? self.kafka.keyEncoding : 'String') == (has(oldSelf.kafka) && has(oldSelf.kafka.keyEncoding) ? oldSelf.kafka.keyEncoding : 'String')",fieldPath=".kafka.keyEncoding",message="keyEncoding decides each key's partition and cannot change: drain this relay, then create it again"
type OutboxRelaySpec struct {
	// Source is the outbox table.
	Source RelaySource `json:"source"`
	// ConnectionRef names the broker. It cannot change.
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="connectionRef cannot change: create another relay"
	ConnectionRef ConnectionRef `json:"connectionRef"`
	// Kafka says how records are written to a Kafka connection. Each row names its topic.
	// +optional
	Kafka *RelayKafka `json:"kafka,omitempty"`
	// RabbitMQ names the exchange, and is required with a RabbitMQ connection.
	// +optional
	RabbitMQ *RelayRabbitMQ `json:"rabbitmq,omitempty"`
	// CredentialsSecretRef holds the broker credentials with which rows are published. Omitted
	// means the connection's own, which only its own namespace may use.
	// +optional
	CredentialsSecretRef *SecretRef `json:"credentialsSecretRef,omitempty"`
	// Replicas is the number of pods. One is active and the others stand by, so more do not send
	// faster. Two or more get a PodDisruptionBudget. Omitted means 1.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=5
	Replicas int32 `json:"replicas,omitempty"`
	// Suspend stops the sending. Rows wait in the table, and the backlog is still reported.
	// +optional
	Suspend bool `json:"suspend,omitempty"`
	// MaxParkedRows bounds the parked table. A row that finds it full stays in the outbox, and so
	// do all later ones, until there is room. Omitted means 1,000,000.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=1000000000
	MaxParkedRows int64 `json:"maxParkedRows,omitempty"`
	// Pod adjusts the relay's pods.
	// +optional
	Pod *PodSettings `json:"pod,omitempty"`
}

// RelayKafka says how rows become Kafka records.
type RelayKafka struct {
	// KeyEncoding is the Kafka Connect converter whose key bytes are reproduced. Omitted means
	// String, the column's own bytes. It cannot change.
	// +optional
	KeyEncoding Encoding `json:"keyEncoding,omitempty"`
	// ValueEncoding is the same for the value. Omitted means String.
	// +optional
	ValueEncoding Encoding `json:"valueEncoding,omitempty"`
	// Compression is the codec of record batches. Omitted means None.
	// +optional
	// +kubebuilder:validation:Enum=None;Snappy;LZ4;Zstd;Gzip
	Compression string `json:"compression,omitempty"`
}

// Encoding is String (StringConverter), JSON (JsonConverter without schemas) or JSONWithSchema.
// +kubebuilder:validation:Enum=String;JSON;JSONWithSchema
type Encoding string

// RelayRabbitMQ names where rows are published. A row's topic is its routing key.
type RelayRabbitMQ struct {
	// Exchange receives every row. A missing one is made as a topic exchange, and is never deleted.
	// +kubebuilder:validation:MaxLength=255
	// +kubebuilder:validation:Pattern=`^[!-~]([ -~]*[!-~])?$`
	// +kubebuilder:validation:XValidation:rule="self != 'amq.default' && self != '.' && self != '..'",message="nothing can be bound to this exchange: name another"
	Exchange string `json:"exchange"`
}
