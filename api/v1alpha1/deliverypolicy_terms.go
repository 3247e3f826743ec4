package v1alpha1

// EffectBoundary says where duplicates are removed, and what lies outside.
type EffectBoundary struct {
	// Type is what makes the effect and its duplicate check one step. ExactlyOnce requires it.
	// +optional
	Type BoundaryType `json:"type,omitempty"`
	// Covers says, for people, what lies inside the boundary.
	// +optional
	// +kubebuilder:validation:MaxLength=256
	Covers string `json:"covers,omitempty"`
	// Owner is the team that answers for the consumer's code.
	// +optional
	// +kubebuilder:validation:MaxLength=128
	Owner string `json:"owner,omitempty"`
	// Deduplication says how a second copy is recognised.
	// +optional
	Deduplication *Deduplication `json:"deduplication,omitempty"`
	// SideEffects are what the consumer does outside the boundary. Each is listed in the audit.
	// +optional
	// +listType=map
	// +listMapKey=name
	// +kubebuilder:validation:MaxItems=16
	SideEffects []SideEffect `json:"sideEffects,omitempty"`
}

// BoundaryType is what makes an effect and its duplicate check one step.
// +kubebuilder:validation:Enum=PostgresTransaction;KafkaTransaction;IdempotencyKey
type BoundaryType string

// The boundary types.
const (
	BoundaryPostgresTransaction BoundaryType = "PostgresTransaction"
	BoundaryKafkaTransaction    BoundaryType = "KafkaTransaction"
	BoundaryIdempotencyKey      BoundaryType = "IdempotencyKey"
)

// Deduplication says how a second copy of a message is recognised.
type Deduplication struct {
	// Strategy is where the first copy leaves its trace. Omitted means ProcessedMessages.
	// +optional
	Strategy Strategy `json:"strategy,omitempty"`
	// Retention is how long a marker is kept. It should outlast the time in which a copy can still
	// arrive, and the audit checks that. Omitted means 30d.
	// +optional
	Retention Retention `json:"retention,omitempty"`
	// KeyHeader names a header that holds a stable operation id. Omitted means the message id.
	// +optional
	// +kubebuilder:validation:MaxLength=128
	// +kubebuilder:validation:Pattern=`^[!-~]+$`
	KeyHeader string `json:"keyHeader,omitempty"`
}

// Strategy is a way to recognise a second copy.
// +kubebuilder:validation:Enum=ProcessedMessages;BusinessKey;VersionCheck;TTLCache;Idempotent
type Strategy string

// The strategies.
const (
	StrategyProcessedMessages Strategy = "ProcessedMessages"
	StrategyBusinessKey       Strategy = "BusinessKey"
	StrategyVersionCheck      Strategy = "VersionCheck"
	StrategyTTLCache          Strategy = "TTLCache"
	StrategyIdempotent        Strategy = "Idempotent"
)

// SideEffect is something that a consumer does outside its boundary, such as sending mail.
type SideEffect struct {
	// Name is a lower-case label, unique in the policy.
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	Name string `json:"name"`
	// Protection is what keeps a redelivery from repeating it.
	Protection Protection `json:"protection"`
	// Recovery says, for people, what to do when its outcome is unknown.
	// +optional
	// +kubebuilder:validation:MaxLength=256
	Recovery string `json:"recovery,omitempty"`
}

// Protection is what keeps a side effect from being repeated.
// +kubebuilder:validation:Enum=IdempotencyKey;Ledger;None
type Protection string

// The protections.
const (
	ProtectionIdempotencyKey Protection = "IdempotencyKey"
	ProtectionLedger         Protection = "Ledger"
	ProtectionNone           Protection = "None"
)

// Processing bounds a consumer's work.
type Processing struct {
	// Timeout is the lease of one attempt, from 1ms to 12h. Omitted means 30s.
	// +optional
	// +kubebuilder:validation:XValidation:rule="self >= duration('1ms') && self <= duration('12h')",message="give a timeout from 1ms to 12h"
	Timeout Duration `json:"timeout,omitempty"`
	// Concurrency is how many messages one consumer has in flight. Omitted means 32.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=2000
	Concurrency int32 `json:"concurrency,omitempty"`
}

// Retry says how a failed message is tried again.
type Retry struct {
	// MaxAttempts counts deliveries, the first included. Omitted means 5.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=20
	MaxAttempts int32 `json:"maxAttempts,omitempty"`
	// Backoff gives the delays between attempts. The defaults give 5s, 25s, 125s and 10m.
	// +optional
	Backoff *Backoff `json:"backoff,omitempty"`
}

// Backoff gives the delays between attempts.
// +kubebuilder:validation:XValidation:rule="!has(self.initial) || !has(self.max) || self.initial <= self.max",fieldPath=".max",message="max is below initial: raise max, or lower initial"
type Backoff struct {
	// Initial is the first delay, from 1ms to 30d. Omitted means 5s, or max if that is less.
	// +optional
	// +kubebuilder:validation:XValidation:rule="self >= duration('1ms') && self <= duration('720h')",message="give a delay from 1ms to 30d"
	Initial Duration `json:"initial,omitempty"`
	// Multiplier makes each delay from the one before. Omitted means 5.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=100
	Multiplier int32 `json:"multiplier,omitempty"`
	// Max is the longest delay, from 1ms to 30d. Omitted means 10m, or initial if that is more.
	// +optional
	// +kubebuilder:validation:XValidation:rule="self >= duration('1ms') && self <= duration('720h')",message="give a delay from 1ms to 30d"
	Max Duration `json:"max,omitempty"`
}

// DeadLetter is where a message ends when its attempts are spent.
type DeadLetter struct {
	// Retention is how long a dead letter is kept. Shortening it waits for approval. Omitted
	// means Forever.
	// +optional
	Retention Retention `json:"retention,omitempty"`
}

// Durability holds floors for the number of copies.
// +kubebuilder:validation:XValidation:rule="self.?minInSyncReplicas.orValue(1) <= self.?replicas.orValue(3)",fieldPath=".minInSyncReplicas",message="minInSyncReplicas is above replicas, which is 3 if omitted: raise replicas, or lower minInSyncReplicas"
type Durability struct {
	// Replicas is the least number of copies. Omitted means 3 for what Waybill creates, and what
	// exists is only audited.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=9
	Replicas int32 `json:"replicas,omitempty"`
	// MinInSyncReplicas is how many copies Kafka must have before it confirms. Omitted means 2 for
	// what Waybill creates (1 with one replica), and what exists is only audited. Kafka only.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=9
	MinInSyncReplicas int32 `json:"minInSyncReplicas,omitempty"`
}

// Dispatch says where the dispatcher POSTs messages.
type Dispatch struct {
	// Service receives the messages.
	Service DispatchService `json:"service"`
	// BearerTokenSecretRef holds a token that is sent in the Authorization header. An omitted key
	// means token.
	// +optional
	BearerTokenSecretRef *SecretKeyRef `json:"bearerTokenSecretRef,omitempty"`
	// Replicas is the number of dispatcher pods. Omitted means 1.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=100
	Replicas int32 `json:"replicas,omitempty"`
}

// DispatchService is an HTTP endpoint behind a Service in the policy's namespace.
type DispatchService struct {
	// Name of the Service.
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	Name string `json:"name"`
	// Port of the Service.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=65535
	Port int32 `json:"port"`
	// Path of the request. Omitted means /.
	// +optional
	// +kubebuilder:validation:MaxLength=1024
	// +kubebuilder:validation:Pattern=`^/[-A-Za-z0-9._~!$&'()*+,;=:@/]*$`
	Path string `json:"path,omitempty"`
}
