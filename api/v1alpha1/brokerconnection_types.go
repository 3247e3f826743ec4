package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// BrokerConnection is the way to one Kafka cluster or one RabbitMQ virtual host, and says who may
// use it.
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:shortName=bconn,categories=waybill
// +kubebuilder:printcolumn:name="Broker",type=string,JSONPath=`.status.broker`
// +kubebuilder:printcolumn:name="Version",type=string,JSONPath=`.status.version`
// +kubebuilder:printcolumn:name="Nodes",type=integer,JSONPath=`.status.nodesOnline`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type BrokerConnection struct {
	metav1.TypeMeta `json:",inline"`
	// +optional
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec BrokerConnectionSpec `json:"spec"`
	// +optional
	Status BrokerConnectionStatus `json:"status,omitzero"`
}

// BrokerConnectionList is a list of BrokerConnections.
// +kubebuilder:object:root=true
type BrokerConnectionList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`
	Items           []BrokerConnection `json:"items"`
}

func init() { register(&BrokerConnection{}, &BrokerConnectionList{}) }

// BrokerConnectionSpec locates a broker. Its Secrets are in the same namespace, and are read again
// at each audit, so a rotation needs no edit.
// +kubebuilder:validation:XValidation:rule="has(self.kafka) != has(self.rabbitmq)",message="set exactly one of kafka and rabbitmq"
// +kubebuilder:validation:XValidation:rule="has(self.kafka) == has(oldSelf.kafka)",message="the broker cannot change: create another connection"
// +kubebuilder:validation:XValidation:rule="!has(self.rabbitmq) || !self.?sharing.?minInSyncReplicas.hasValue()",fieldPath=".sharing.minInSyncReplicas",message="a quorum queue always waits for a majority: remove minInSyncReplicas"
type BrokerConnectionSpec struct {
	// Kafka reaches a Kafka cluster. Set either this or rabbitmq.
	// +optional
	Kafka *KafkaConnection `json:"kafka,omitempty"`
	// RabbitMQ reaches one virtual host. Set either this or kafka.
	// +optional
	RabbitMQ *RabbitMQConnection `json:"rabbitmq,omitempty"`
	// Sharing opens the connection to other namespaces. Omitted means that only its own may use it.
	// +optional
	Sharing *Sharing `json:"sharing,omitempty"`
}

// KafkaConnection reaches a Kafka cluster.
// +kubebuilder:validation:XValidation:rule="has(self.tls) || self.?sasl.?mechanism.orValue('none') != 'AWS_MSK_IAM'",fieldPath=".tls",reason=FieldValueRequired,message="MSK accepts IAM only over TLS: set tls, which may be empty"
type KafkaConnection struct {
	// BootstrapServers are host:port pairs.
	// +listType=atomic
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=32
	// +kubebuilder:validation:items:MaxLength=261
	// +kubebuilder:validation:items:XValidation:rule=`self.matches('^([A-Za-z0-9._-]+|\\[[0-9A-Fa-f:.]+\\]):[0-9]{1,5}$')`,message="write each server as its own host:port, with no scheme"
	BootstrapServers []string `json:"bootstrapServers"`
	// TLS turns encryption on, even when it is empty.
	// +optional
	TLS *TLS `json:"tls,omitempty"`
	// SASL is the login.
	// +optional
	SASL *SASL `json:"sasl,omitempty"`
}

// RabbitMQConnection reaches one virtual host.
// +kubebuilder:validation:XValidation:rule="!has(self.tls) || self.url.startsWith('amqps://')",fieldPath=".url",message="tls is set, but url is not encrypted: write amqps://host:5671, or remove tls"
// +kubebuilder:validation:XValidation:rule="(has(self.vhost) ? self.vhost : '/') == (has(oldSelf.vhost) ? oldSelf.vhost : '/')",fieldPath=".vhost",message="vhost cannot change: create another connection"
type RabbitMQConnection struct {
	// URL is amqp://host:port or amqps://host:port, with no login and no path.
	// +kubebuilder:validation:MaxLength=300
	// +kubebuilder:validation:XValidation:rule="self.matches('^amqps?://[^/@?# ]+/?$')",message="write amqp://host:5672 or amqps://host:5671; the login goes in secretRef and the virtual host in vhost"
	URL string `json:"url"`
	// ManagementURL is the HTTP API, which only the manager calls. It may have a path prefix.
	// +kubebuilder:validation:MaxLength=512
	// +kubebuilder:validation:XValidation:rule="self.matches('^https?://[^/@?# ]+(/[^?# ]*)?$')",message="write http://host:15672 or https://host:15671; the login goes in secretRef"
	ManagementURL string `json:"managementURL"`
	// VHost is the virtual host, which must exist. Omitted means /. It cannot change.
	// +optional
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=255
	VHost string `json:"vhost,omitempty"`
	// SecretRef has the keys username (or user) and password.
	SecretRef SecretRef `json:"secretRef"`
	// TLS applies to amqps and https addresses. Omitted means that the system's roots are trusted.
	// +optional
	TLS *TLS `json:"tls,omitempty"`
}

// TLS says whom to trust and, for mutual TLS, who we are. Verification cannot be turned off.
type TLS struct {
	// CASecretRef holds PEM certificates under keys that end in .crt or .pem. Omitted means that
	// the system's roots are trusted.
	// +optional
	CASecretRef *SecretRef `json:"caSecretRef,omitempty"`
	// ClientSecretRef has tls.crt and tls.key, user.crt and user.key, or ssl.keystore.crt and
	// ssl.keystore.key.
	// +optional
	ClientSecretRef *SecretRef `json:"clientSecretRef,omitempty"`
	// ServerName is the name to verify. Omitted means the host that is dialled.
	// +optional
	// +kubebuilder:validation:MaxLength=253
	ServerName string `json:"serverName,omitempty"`
}

// SASL is a login to Kafka.
// +kubebuilder:validation:XValidation:rule="!has(self.tokenURL) || self.mechanism == 'OAUTHBEARER'",fieldPath=".tokenURL",message="tokenURL is for the mechanism OAUTHBEARER: remove it"
// +kubebuilder:validation:XValidation:rule="!has(self.scopes) || has(self.tokenURL)",fieldPath=".scopes",message="scopes are asked of a token endpoint: set tokenURL, or remove scopes"
// +kubebuilder:validation:XValidation:rule="!has(self.username) || !(self.mechanism in ['OAUTHBEARER', 'AWS_MSK_IAM'])",fieldPath=".username",message="this mechanism takes its identity from the Secret: remove username"
type SASL struct {
	// Mechanism decides the keys of the Secret. PLAIN and SCRAM read password, and the user's name
	// from username, user or sasl.jaas.config. OAUTHBEARER reads token or, with a tokenURL, clientId
	// and clientSecret. AWS_MSK_IAM reads accessKeyId, secretAccessKey and, if present, sessionToken.
	// +kubebuilder:validation:MaxLength=16
	// +kubebuilder:validation:Enum=PLAIN;SCRAM-SHA-256;SCRAM-SHA-512;OAUTHBEARER;AWS_MSK_IAM
	Mechanism string `json:"mechanism"`
	// Username overrides the one in the Secret.
	// +optional
	// +kubebuilder:validation:MaxLength=256
	Username string `json:"username,omitempty"`
	// SecretRef holds the credentials.
	SecretRef SecretRef `json:"secretRef"`
	// TokenURL is an OAuth 2 endpoint for the client credentials grant.
	// +optional
	// +kubebuilder:validation:MaxLength=512
	// +kubebuilder:validation:Pattern=`^https?://[^/@?# ]+(/[^# ]*)?$`
	TokenURL string `json:"tokenURL,omitempty"`
	// Scopes are asked of tokenURL.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=16
	// +kubebuilder:validation:items:MaxLength=256
	Scopes []string `json:"scopes,omitempty"`
}

// Sharing opens a connection to other namespaces, its tenants. Its credentials stay where they are.
// +kubebuilder:validation:XValidation:rule="has(self.namePrefix) || has(self.grants)",message="tenants could use no name: set namePrefix, such as {namespace}., or grants"
type Sharing struct {
	// NamespaceSelector chooses the tenants. An empty selector chooses every namespace.
	NamespaceSelector metav1.LabelSelector `json:"namespaceSelector"`
	// NamePrefix gives each tenant the queues, exchanges, topics and groups whose names start with
	// it. {namespace} stands for the tenant. Omitted means that tenants have only their grants.
	// +optional
	// +kubebuilder:validation:MaxLength=128
	// +kubebuilder:validation:XValidation:rule="self.matches('^[^{}]*[{]namespace[}][._/:][^{}]*$')",message="write {namespace} once, followed by . _ / or : so that no tenant's prefix starts another's, as in {namespace}."
	NamePrefix string `json:"namePrefix,omitempty"`
	// MinReplicas is the least durability.replicas that a tenant may declare.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=9
	MinReplicas int32 `json:"minReplicas,omitempty"`
	// MinInSyncReplicas is the least durability.minInSyncReplicas that a tenant may declare.
	// Kafka only.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=9
	MinInSyncReplicas int32 `json:"minInSyncReplicas,omitempty"`
	// Grants give selected namespaces names outside their prefix.
	// +optional
	// +listType=map
	// +listMapKey=namespace
	// +kubebuilder:validation:MaxItems=256
	Grants []Grant `json:"grants,omitempty"`
}

// Grant gives one tenant names outside its prefix.
type Grant struct {
	// Namespace is the tenant, which namespaceSelector must also choose.
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	Namespace string `json:"namespace"`
	// Own lists what the tenant may create, change, publish to and consume from.
	// +optional
	// +listType=set
	// +kubebuilder:validation:MaxItems=128
	Own []NamePattern `json:"own,omitempty"`
	// Subscribe lists topics and exchanges that the tenant may only read from.
	// +optional
	// +listType=set
	// +kubebuilder:validation:MaxItems=128
	Subscribe []NamePattern `json:"subscribe,omitempty"`
}

// NamePattern is a whole name, or the start of one followed by *.
// +kubebuilder:validation:MinLength=1
// +kubebuilder:validation:MaxLength=255
// +kubebuilder:validation:Pattern=`^[^*]*[*]?$`
type NamePattern string

// BrokerConnectionStatus is what the broker last said of itself.
type BrokerConnectionStatus struct {
	// Addresses accepted the login and gave clusterID. Connections in different namespaces count as
	// one cluster only if they have one of these in common. They are kept while the broker is away.
	// +optional
	// +listType=atomic
	Addresses []string `json:"addresses,omitempty"`
	// Alarms are the broker's own, such as a full disk.
	// +optional
	// +listType=atomic
	Alarms []string `json:"alarms,omitempty"`
	// Broker is Kafka or RabbitMQ.
	// +optional
	Broker string `json:"broker,omitempty"`
	// ClusterID is the id that the broker reports. It is kept while the broker is away.
	// +optional
	ClusterID string `json:"clusterID,omitempty"`
	// Conditions has Ready: the broker answers and accepts the credentials.
	// +optional
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
	// ConnectedGeneration is the last generation of the spec through which the broker answered. It is
	// kept while the broker is away.
	// +optional
	ConnectedGeneration int64 `json:"connectedGeneration,omitempty"`
	// Nodes counts the cluster's members.
	// +optional
	Nodes int32 `json:"nodes,omitempty"`
	// NodesOnline counts the members that are running.
	// +optional
	NodesOnline int32 `json:"nodesOnline,omitempty"`
	// ObservedGeneration is the generation of the spec that this status describes.
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// Version of the broker.
	// +optional
	Version string `json:"version,omitempty"`
}
