package v1alpha1

// Condition types.
const (
	// ConditionAccepted says that the spec may be carried out: its connection exists and admits
	// it, and no older resource holds its names.
	ConditionAccepted = "Accepted"
	// ConditionProgrammed says that everything that Waybill makes for the resource is in place.
	ConditionProgrammed = "Programmed"
	// ConditionGuaranteeMet says that the last audit found no boundary Broken or Unknown.
	ConditionGuaranteeMet = "GuaranteeMet"
	// ConditionReady sums up the others.
	ConditionReady = "Ready"
)

// Reasons of a condition that is True.
const (
	ReasonAccepted   = "Accepted"
	ReasonProgrammed = "Programmed"
	// ReasonObserving is given by a policy that makes no broker write.
	ReasonObserving = "Observing"
	ReasonConnected = "Connected"
	ReasonReady     = "Ready"
)

// Reasons of a condition that is False or Unknown. Brokers and findings add their own.
const (
	// ReasonConnectionNotFound means that connectionRef names nothing that the manager can see.
	ReasonConnectionNotFound = "ConnectionNotFound"
	// ReasonWrongBroker means that the spec and its connection are for different brokers.
	ReasonWrongBroker = "WrongBroker"
	// ReasonNotShared means that the connection is closed to this namespace.
	ReasonNotShared = "NotShared"
	// ReasonNotGranted means that a name lies outside this namespace's prefix and grants.
	ReasonNotGranted = "NotGranted"
	// ReasonBelowFloor means that the spec asks for less than the connection's sharing demands.
	ReasonBelowFloor = "BelowFloor"
	// ReasonCredentialsRequired means that a pod in another namespace needs credentialsSecretRef.
	ReasonCredentialsRequired = "CredentialsRequired"
	// ReasonConflicted means that an older resource holds one of the names.
	ReasonConflicted = "Conflicted"
	// ReasonTooManyPolicies means that the connection already has as many policies as one may.
	ReasonTooManyPolicies = "TooManyPolicies"
	// ReasonInvalidSpec means that the spec passed admission and still cannot be carried out.
	ReasonInvalidSpec = "InvalidSpec"
	// ReasonNotAccepted means that nothing is done or audited while Accepted is not True.
	ReasonNotAccepted = "NotAccepted"
	// ReasonSecretNotFound means that a referenced Secret does not exist.
	ReasonSecretNotFound = "SecretNotFound"
	// ReasonSecretInvalid means that a referenced Secret lacks a key, or holds something unusable.
	ReasonSecretInvalid = "SecretInvalid"
	// ReasonSecretUnreadable means that Kubernetes refused or failed to give a referenced Secret.
	ReasonSecretUnreadable = "SecretUnreadable"
	// ReasonNamespaceUnreadable means that Kubernetes refused or failed to give a tenant's labels.
	ReasonNamespaceUnreadable = "NamespaceUnreadable"
	// ReasonBrokerError means that a broker request failed for a cause with no reason of its own.
	ReasonBrokerError = "BrokerError"
	// ReasonInternalError means a fault in Waybill itself.
	ReasonInternalError = "InternalError"
	// ReasonChildFailed means that a ConfigMap or Deployment could not be written.
	ReasonChildFailed = "ChildFailed"
	// ReasonProgressing means that work is under way and needs nobody.
	ReasonProgressing = "Progressing"
	// ReasonApprovalRequired means that a change that can lose or reorder messages is waiting.
	ReasonApprovalRequired = "ApprovalRequired"
	// ReasonContested means that another writer keeps undoing a setting, so repairs of it stopped.
	ReasonContested = "Contested"
	// ReasonDeleting means that the broker objects of a deleted policy are still being removed.
	ReasonDeleting = "Deleting"
)

// Annotations that people set. Status prints the whole command for each.
const (
	// AnnotationApprove holds the comma-separated tokens of approved changes.
	AnnotationApprove = "waybill.dev/approve"
	// AnnotationAcknowledge holds the comma-separated ids of acknowledged incidents.
	AnnotationAcknowledge = "waybill.dev/acknowledge"
)

// Finalizers of a DeliveryPolicy.
const (
	// FinalizerDelete is on a policy only while its deletionPolicy is Delete.
	FinalizerDelete = "waybill.dev/delete-broker-objects"
	// FinalizerThrottle is on a policy only while Kafka has a replication throttle that it must remove.
	FinalizerThrottle = "waybill.dev/remove-throttle"
)
