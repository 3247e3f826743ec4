---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: deliverypolicies.waybill.dev
spec:
  group: waybill.dev
  names:
    categories:
    - waybill
    kind: DeliveryPolicy
    listKind: DeliveryPolicyList
    plural: deliverypolicies
    shortNames:
    - dpol
    singular: deliverypolicy
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.connectionRef.name
      name: Connection
      type: string
    - jsonPath: .spec.guarantee
      name: Guarantee
      type: string
    - jsonPath: .spec.boundary.type
      name: Boundary
      type: string
    - jsonPath: .status.guarantee.state
      name: State
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.summary
      name: Summary
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          DeliveryPolicy is one workload's subscription to a queue or topic, and the terms on which its
          messages are delivered.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: DeliveryPolicySpec declares a subscription and its terms.
            properties:
              boundary:
                description: Boundary says where duplicates are removed, and what
                  lies outside.
                properties:
                  covers:
                    description: Covers says, for people, what lies inside the boundary.
                    maxLength: 256
                    type: string
                  deduplication:
                    description: Deduplication says how a second copy is recognised.
                    properties:
                      keyHeader:
                        description: KeyHeader names a header that holds a stable
                          operation id. Omitted means the message id.
                        maxLength: 128
                        pattern: ^[!-~]+$
                        type: string
                      retention:
                        description: |-
                          Retention is how long a marker is kept. It should outlast the time in which a copy can still
                          arrive, and the audit checks that. Omitted means 30d.
                        maxLength: 32
                        minLength: 2
                        pattern: ^(Forever|([0-9]{1,4}d)?([0-9]{1,5}h)?([0-9]{1,6}m)?([0-9]{1,7}s)?([0-9]{1,8}ms)?)$
                        type: string
                        x-kubernetes-validations:
                        - message: 'a retention of zero keeps nothing: give a longer
                            one, or Forever'
                          rule: self == 'Forever' || self.matches('[1-9]')
                      strategy:
                        description: Strategy is where the first copy leaves its trace.
                          Omitted means ProcessedMessages.
                        enum:
                        - ProcessedMessages
                        - BusinessKey
                        - VersionCheck
                        - TTLCache
                        - Idempotent
                        type: string
                    type: object
                  owner:
                    description: Owner is the team that answers for the consumer's
                      code.
                    maxLength: 128
                    type: string
                  sideEffects:
                    description: SideEffects are what the consumer does outside the
                      boundary. Each is listed in the audit.
                    items:
                      description: SideEffect is something that a consumer does outside
                        its boundary, such as sending mail.
                      properties:
                        name:
                          description: Name is a lower-case label, unique in the policy.
                          maxLength: 63
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                          type: string
                        protection:
                          description: Protection is what keeps a redelivery from
                            repeating it.
                          enum:
                          - IdempotencyKey
                          - Ledger
                          - None
                          type: string
                        recovery:
                          description: Recovery says, for people, what to do when
                            its outcome is unknown.
                          maxLength: 256
                          type: string
                      required:
                      - name
                      - protection
                      type: object
                    maxItems: 16
                    type: array
                    x-kubernetes-list-map-keys:
                    - name
                    x-kubernetes-list-type: map
                  type:
                    description: Type is what makes the effect and its duplicate check
                      one step. ExactlyOnce requires it.
                    enum:
                    - PostgresTransaction
                    - KafkaTransaction
                    - IdempotencyKey
                    type: string
                type: object
              connectionRef:
                description: ConnectionRef names the broker. It cannot change.
                properties:
                  name:
                    description: Name of the BrokerConnection.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                  namespace:
                    description: |-
                      Namespace of the BrokerConnection, whose sharing must then admit this one. Omitted means
                      this resource's own namespace.
                    maxLength: 63
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                    type: string
                required:
                - name
                type: object
                x-kubernetes-validations:
                - message: 'connectionRef cannot change: create another policy'
                  rule: self == oldSelf
              credentialsSecretRef:
                description: |-
                  CredentialsSecretRef holds the broker credentials with which this policy's messages are
                  moved. Omitted means the connection's own, which only its own namespace may use.
                properties:
                  name:
                    description: Name of the Secret.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                required:
                - name
                type: object
              deadLetter:
                description: DeadLetter is where a message ends when its attempts
                  are spent.
                properties:
                  retention:
                    description: |-
                      Retention is how long a dead letter is kept. Shortening it waits for approval. Omitted
                      means Forever.
                    maxLength: 32
                    minLength: 2
                    pattern: ^(Forever|([0-9]{1,4}d)?([0-9]{1,5}h)?([0-9]{1,6}m)?([0-9]{1,7}s)?([0-9]{1,8}ms)?)$
                    type: string
                    x-kubernetes-validations:
                    - message: 'a retention of zero keeps nothing: give a longer one,
                        or Forever'
                      rule: self == 'Forever' || self.matches('[1-9]')
                type: object
              deletionPolicy:
                default: Retain
                description: |-
                  DeletionPolicy is Retain, which leaves the broker alone when the policy is deleted, or Delete,
                  which removes, with their messages, the objects that it created and no other policy names.
                enum:
                - Retain
                - Delete
                type: string
              dispatch:
                description: Dispatch runs the Deployment <name>-dispatcher, which
                  POSTs each message to a Service.
                properties:
                  bearerTokenSecretRef:
                    description: |-
                      BearerTokenSecretRef holds a token that is sent in the Authorization header. An omitted key
                      means token.
                    properties:
                      key:
                        description: Key in the Secret. The field that holds this
                          reference says what omitted means.
                        maxLength: 253
                        pattern: ^[-._a-zA-Z0-9]+$
                        type: string
                      name:
                        description: Name of the Secret.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                    required:
                    - name
                    type: object
                  replicas:
                    description: Replicas is the number of dispatcher pods. Omitted
                      means 1.
                    format: int32
                    maximum: 100
                    minimum: 1
                    type: integer
                  service:
                    description: Service receives the messages.
                    properties:
                      name:
                        description: Name of the Service.
                        maxLength: 63
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                        type: string
                      path:
                        description: Path of the request. Omitted means /.
                        maxLength: 1024
                        pattern: ^/[-A-Za-z0-9._~!$&'()*+,;=:@/]*$
                        type: string
                      port:
                        description: Port of the Service.
                        format: int32
                        maximum: 65535
                        minimum: 1
                        type: integer
                    required:
                    - name
                    - port
                    type: object
                required:
                - service
                type: object
              durability:
                description: Durability holds floors for the number of copies.
                properties:
                  minInSyncReplicas:
                    description: |-
                      MinInSyncReplicas is how many copies Kafka must have before it confirms. Omitted means 2 for
                      what Waybill creates (1 with one replica), and what exists is only audited. Kafka only.
                    format: int32
                    maximum: 9
                    minimum: 1
                    type: integer
                  replicas:
                    description: |-
                      Replicas is the least number of copies. Omitted means 3 for what Waybill creates, and what
                      exists is only audited.
                    format: int32
                    maximum: 9
                    minimum: 1
                    type: integer
                type: object
                x-kubernetes-validations:
                - fieldPath: .minInSyncReplicas
                  message: 'minInSyncReplicas is above replicas, which is 3 if omitted:
                    raise replicas, or lower minInSyncReplicas'
                  rule: self.?minInSyncReplicas.orValue(1) <= self.?replicas.orValue(3)
              guarantee:
                default: AtLeastOnce
                description: Guarantee is how often a message takes effect. ExactlyOnce
                  holds only inside boundary.
                enum:
                - AtMostOnce
                - AtLeastOnce
                - ExactlyOnce
                type: string
              kafka:
                description: Kafka names a topic and its consumer group. Set either
                  this or rabbitmq.
                properties:
                  consumerGroup:
                    description: |-
                      ConsumerGroup reads the topic, and gets its own retry, dead-letter and replay topics.
                      Omitted means that the policy manages the topic alone. It cannot change.
                    maxLength: 249
                    pattern: ^[a-zA-Z0-9._-]+$
                    type: string
                  partitions:
                    description: |-
                      Partitions is a floor. More partitions move keys, so raising it waits for approval. Omitted
                      leaves an existing topic as it is, and gives a new one the broker's default.
                    format: int32
                    maximum: 4096
                    minimum: 1
                    type: integer
                  retention:
                    description: |-
                      Retention is how long the topic keeps a message, read or not. Shortening it waits for
                      approval. Omitted leaves an existing topic as it is, and gives a new one Forever.
                    maxLength: 32
                    minLength: 2
                    pattern: ^(Forever|([0-9]{1,4}d)?([0-9]{1,5}h)?([0-9]{1,6}m)?([0-9]{1,7}s)?([0-9]{1,8}ms)?)$
                    type: string
                    x-kubernetes-validations:
                    - message: 'a retention of zero keeps nothing: give a longer one,
                        or Forever'
                      rule: self == 'Forever' || self.matches('[1-9]')
                  startFrom:
                    description: StartFrom is where a group with no offsets begins.
                      Omitted means Earliest.
                    enum:
                    - Earliest
                    - Latest
                    type: string
                  topic:
                    description: |-
                      Topic is the source. Several policies may name one topic; it gets the highest of their
                      settings. It cannot change.
                    maxLength: 249
                    pattern: ^[a-zA-Z0-9._-]+$
                    type: string
                    x-kubernetes-validations:
                    - message: 'topic cannot change: create another policy'
                      rule: self == oldSelf
                    - message: 'Kafka reserves this name: choose one that is not .
                        or .. and does not start with __'
                      rule: '!self.startsWith(''__'') && self != ''.'' && self !=
                        ''..'''
                required:
                - topic
                type: object
                x-kubernetes-validations:
                - fieldPath: .consumerGroup
                  message: 'consumerGroup cannot change: create another policy'
                  rule: has(self.consumerGroup) == has(oldSelf.consumerGroup) && (!has(self.consumerGroup)
                    || self.consumerGroup == oldSelf.consumerGroup)
                - fieldPath: .startFrom
                  message: 'startFrom places a consumer group: set consumerGroup,
                    or remove startFrom'
                  rule: has(self.consumerGroup) || !has(self.startFrom)
              management:
                default: Full
                description: |-
                  Management is Full; RetryOnly, when the source is someone else's; or Observe, which makes no
                  broker write. The last two list in status what Full would change.
                enum:
                - Full
                - RetryOnly
                - Observe
                type: string
              ordering:
                default: None
                description: |-
                  Ordering is None, or PerKey: a failed message is retried in place and holds back its key,
                  which takes the Go library or the dispatcher. On RabbitMQ it cannot change.
                enum:
                - None
                - PerKey
                type: string
              pod:
                description: Pod adjusts the dispatcher's pods.
                properties:
                  affinity:
                    description: Affinity is as in a Pod.
                    properties:
                      nodeAffinity:
                        description: Describes node affinity scheduling rules for
                          the pod.
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            description: |-
                              The scheduler will prefer to schedule pods to nodes that satisfy
                              the affinity expressions specified by this field, but it may choose
                              a node that violates one or more of the expressions. The node that is
                              most preferred is the one with the greatest sum of weights, i.e.
                              for each node that meets all of the scheduling requirements (resource
                              request, requiredDuringScheduling affinity expressions, etc.),
                              compute a sum by iterating through the elements of this field and adding
                              "weight" to the sum if the node matches the corresponding matchExpressions; the
                              node(s) with the highest sum are the most preferred.
                            items:
                              description: |-
                                An empty preferred scheduling term matches all objects with implicit weight 0
                                (i.e. it's a no-op). A null preferred scheduling term matches no objects (i.e. is also a no-op).
                              properties:
                                preference:
                                  description: A node selector term, associated with
                                    the corresponding weight.
                                  properties:
                                    matchExpressions:
                                      description: A list of node selector requirements
                                        by node's labels.
                                      items:
                                        description: |-
                                          A node selector requirement is a selector that contains values, a key, and an operator
                                          that relates the key and values.
                                        properties:
                                          key:
                                            description: The label key that the selector
                                              applies to.
                                            type: string
                                          operator:
                                            description: |-
                                              Represents a key's relationship to a set of values.
                                              Valid operators are In, NotIn, Exists, DoesNotExist. Gt, and Lt.
                                            type: string
                                          values:
                                            description: |-
                                              An array of string values. If the operator is In or NotIn,
                                              the values array must be non-empty. If the operator is Exists or DoesNotExist,
                                              the values array must be empty. If the operator is Gt or Lt, the values
                                              array must have a single element, which will be interpreted as an integer.
                                              This array is replaced during a strategic merge patch.
                                            items:
                                              type: string
                                            type: array
                                            x-kubernetes-list-type: atomic
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                      x-kubernetes-list-type: atomic
                                    matchFields:
                                      description: A list of node selector requirements
                                        by node's fields.
                                      items:
                                        description: |-
                                          A node selector requirement is a selector that contains values, a key, and an operator
                                          that relates the key and values.
                                        properties:
                                          key:
                                            description: The label key that the selector
                                              applies to.
                                            type: string
                                          operator:
                                            description: |-
                                              Represents a key's relationship to a set of values.
                                              Valid operators are In, NotIn, Exists, DoesNotExist. Gt, and Lt.
                                            type: string
                                          values:
                                            description: |-
                                              An array of string values. If the operator is In or NotIn,
                                              the values array must be non-empty. If the operator is Exists or DoesNotExist,
                                              the values array must be empty. If the operator is Gt or Lt, the values
                                              array must have a single element, which will be interpreted as an integer.
                                              This array is replaced during a strategic merge patch.
                                            items:
                                              type: string
                                            type: array
                                            x-kubernetes-list-type: atomic
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                      x-kubernetes-list-type: atomic
                                  type: object
                                  x-kubernetes-map-type: atomic
                                weight:
                                  description: Weight associated with matching the
                                    corresponding nodeSelectorTerm, in the range 1-100.
                                  format: int32
                                  type: integer
                              required:
                              - preference
                              - weight
                              type: object
                            type: array
                            x-kubernetes-list-type: atomic
                          requiredDuringSchedulingIgnoredDuringExecution:
                            description: |-
                              If the affinity requirements specified by this field are not met at
                              scheduling time, the pod will not be scheduled onto the node.
                              If the affinity requirements specified by this field cease to be met
                              at some point during pod execution (e.g. due to an update), the system
                              may or may not try to eventually evict the pod from its node.
                            properties:
                              nodeSelectorTerms:
                                description: Required. A list of node selector terms.
                                  The terms are ORed.
                                items:
                                  description: |-
                                    A null or empty node selector term matches no objects. The requirements of
                                    them are ANDed.
                                    The TopologySelectorTerm type implements a subset of the NodeSelectorTerm.
                                  properties:
                                    matchExpressions:
                                      description: A list of node selector requirements
                                        by node's labels.
                                      items:
                                        description: |-
                                          A node selector requirement is a selector that contains values, a key, and an operator
                                          that relates the key and values.
                                        properties:
                                          key:
                                            description: The label key that the selector
                                              applies to.
                                            type: string
                                          operator:
                                            description: |-
                                              Represents a key's relationship to a set of values.
                                              Valid operators are In, NotIn, Exists, DoesNotExist. Gt, and Lt.
                                            type: string
                                          values:
                                            description: |-
                                              An array of string values. If the operator is In or NotIn,
                                              the values array must be non-empty. If the operator is Exists or DoesNotExist,
                                              the values array must be empty. If the operator is Gt or Lt, the values
                                              array must have a single element, which will be interpreted as an integer.
                                              This array is replaced during a strategic merge patch.
                                            items:
                                              type: string
                                            type: array
                                            x-kubernetes-list-type: atomic
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                      x-kubernetes-list-type: atomic
                                    matchFields:
                                      description: A list of node selector requirements
                                        by node's fields.
                                      items:
                                        description: |-
                                          A node selector requirement is a selector that contains values, a key, and an operator
                                          that relates the key and values.
                                        properties:
                                          key:
                                            description: The label key that the selector
                                              applies to.
                                            type: string
                                          operator:
                                            description: |-
                                              Represents a key's relationship to a set of values.
                                              Valid operators are In, NotIn, Exists, DoesNotExist. Gt, and Lt.
                                            type: string
                                          values:
                                            description: |-
                                              An array of string values. If the operator is In or NotIn,
                                              the values array must be non-empty. If the operator is Exists or DoesNotExist,
                                              the values array must be empty. If the operator is Gt or Lt, the values
                                              array must have a single element, which will be interpreted as an integer.
                                              This array is replaced during a strategic merge patch.
                                            items:
                                              type: string
                                            type: array
                                            x-kubernetes-list-type: atomic
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                      x-kubernetes-list-type: atomic
                                  type: object
                                  x-kubernetes-map-type: atomic
                                type: array
                                x-kubernetes-list-type: atomic
                            required:
                            - nodeSelectorTerms
                            type: object
                            x-kubernetes-map-type: atomic
                        type: object
                      podAffinity:
                        description: Describes pod affinity scheduling rules (e.g.
                          co-locate this pod in the same node, zone, etc. as some
                          other pod(s)).
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            description: |-
                              The scheduler will prefer to schedule pods to nodes that satisfy
                              the affinity expressions specified by this field, but it may choose
                              a node that violates one or more of the expressions. The node that is
                              most preferred is the one with the greatest sum of weights, i.e.
                              for each node that meets all of the scheduling requirements (resource
                              request, requiredDuringScheduling affinity expressions, etc.),
                              compute a sum by iterating through the elements of this field and adding
                              "weight" to the sum if the node has pods which matches the corresponding podAffinityTerm; the
                              node(s) with the highest sum are the most preferred.
                            items:
                              description: The weights of all of the matched WeightedPodAffinityTerm
                                fields are added per-node to find the most preferred
                                node(s)
                              properties:
                                podAffinityTerm:
                                  description: Required. A pod affinity term, associated
                                    with the corresponding weight.
                                  properties:
                                    labelSelector:
                                      description: |-
                                        A label query over a set of resources, in this case pods.
                                        If it's null, this PodAffinityTerm matches with no Pods.
                                      properties:
                                        matchExpressions:
                                          description: matchExpressions is a list
                                            of label selector requirements. The requirements
                                            are ANDed.
                                          items:
                                            description: |-
                                              A label selector requirement is a selector that contains values, a key, and an operator that
                                              relates the key and values.
                                            properties:
                                              key:
                                                description: key is the label key
                                                  that the selector applies to.
                                                type: string
                                              operator:
                                                description: |-
                                                  operator represents a key's relationship to a set of values.
                                                  Valid operators are In, NotIn, Exists and DoesNotExist.
                                                type: string
                                              values:
                                                description: |-
                                                  values is an array of string values. If the operator is In or NotIn,
                                                  the values array must be non-empty. If the operator is Exists or DoesNotExist,
                                                  the values array must be empty. This array is replaced during a strategic
                                                  merge patch.
                                                items:
                                                  type: string
                                                type: array
                                                x-kubernetes-list-type: atomic
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                          x-kubernetes-list-type: atomic
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          description: |-
                                            matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels
                                            map is equivalent to an element of matchExpressions, whose key field is "key", the
                                            operator is "In", and the values array contains only "value". The requirements are ANDed.
                                          type: object
                                      type: object
                                      x-kubernetes-map-type: atomic
                                    matchLabelKeys:
                                      description: |-
                                        MatchLabelKeys is a set of pod label keys to select which pods will
                                        be taken into consideration. The keys are used to lookup values from the
                                        incoming pod labels, those key-value labels are merged with `labelSelector` as `key in (value)`
                                        to select the group of existing pods which pods will be taken into consideration
                                        for the incoming pod's pod (anti) affinity. Keys that don't exist in the incoming
                                        pod labels will be ignored. The default value is empty.
                                        The same key is forbidden to exist in both matchLabelKeys and labelSelector.
                                        Also, matchLabelKeys cannot be set when labelSelector isn't set.
                                      items:
                                        type: string
                                      type: array
                                      x-kubernetes-list-type: atomic
                                    mismatchLabelKeys:
                                      description: |-
                                        MismatchLabelKeys is a set of pod label keys to select which pods will
                                        be taken into consideration. The keys are used to lookup values from the
                                        incoming pod labels, those key-value labels are merged with `labelSelector` as `key notin (value)`
                                        to select the group of existing pods which pods will be taken into consideration
                                        for the incoming pod's pod (anti) affinity. Keys that don't exist in the incoming
                                        pod labels will be ignored. The default value is empty.
                                        The same key is forbidden to exist in both mismatchLabelKeys and labelSelector.
                                        Also, mismatchLabelKeys cannot be set when labelSelector isn't set.
                                      items:
                                        type: string
                                      type: array
                                      x-kubernetes-list-type: atomic
                                    namespaceSelector:
                                      description: |-
                                        A label query over the set of namespaces that the term applies to.
                                        The term is applied to the union of the namespaces selected by this field
                                        and the ones listed in the namespaces field.
                                        null selector and null or empty namespaces list means "this pod's namespace".
                                        An empty selector ({}) matches all namespaces.
                                      properties:
                                        matchExpressions:
                                          description: matchExpressions is a list
                                            of label selector requirements. The requirements
                                            are ANDed.
                                          items:
                                            description: |-
                                              A label selector requirement is a selector that contains values, a key, and an operator that
                                              relates the key and values.
                                            properties:
                                              key:
                                                description: key is the label key
                                                  that the selector applies to.
                                                type: string
                                              operator:
                                                description: |-
                                                  operator represents a key's relationship to a set of values.
                                                  Valid operators are In, NotIn, Exists and DoesNotExist.
                                                type: string
                                              values:
                                                description: |-
                                                  values is an array of string values. If the operator is In or NotIn,
                                                  the values array must be non-empty. If the operator is Exists or DoesNotExist,
                                                  the values array must be empty. This array is replaced during a strategic
                                                  merge patch.
                                                items:
                                                  type: string
                                                type: array
                                                x-kubernetes-list-type: atomic
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                          x-kubernetes-list-type: atomic
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          description: |-
                                            matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels
                                            map is equivalent to an element of matchExpressions, whose key field is "key", the
                                            operator is "In", and the values array contains only "value". The requirements are ANDed.
                                          type: object
                                      type: object
                                      x-kubernetes-map-type: atomic
                                    namespaces:
                                      description: |-
                                        namespaces specifies a static list of namespace names that the term applies to.
                                        The term is applied to the union of the namespaces listed in this field
                                        and the ones selected by namespaceSelector.
                                        null or empty namespaces list and null namespaceSelector means "this pod's namespace".
                                      items:
                                        type: string
                                      type: array
                                      x-kubernetes-list-type: atomic
                                    topologyKey:
                                      description: |-
                                        This pod should be co-located (affinity) or not co-located (anti-affinity) with the pods matching
                                        the labelSelector in the specified namespaces, where co-located is defined as running on a node
                                        whose value of the label with key topologyKey matches that of any node on which any of the
                                        selected pods is running.
                                        Empty topologyKey is not allowed.
                                      type: string
                                  required:
                                  - topologyKey
                                  type: object
                                weight:
                                  description: |-
                                    weight associated with matching the corresponding podAffinityTerm,
                                    in the range 1-100.
                                  format: int32
                                  type: integer
                              required:
                              - podAffinityTerm
                              - weight
                              type: object
                            type: array
                            x-kubernetes-list-type: atomic
                          requiredDuringSchedulingIgnoredDuringExecution:
                            description: |-
                              If the affinity requirements specified by this field are not met at
                              scheduling time, the pod will not be scheduled onto the node.
                              If the affinity requirements specified by this field cease to be met
                              at some point during pod execution (e.g. due to a pod label update), the
                              system may or may not try to eventually evict the pod from its node.
                              When there are multiple elements, the lists of nodes corresponding to each
                              podAffinityTerm are intersected, i.e. all terms must be satisfied.
                            items:
                              description: |-
                                Defines a set of pods (namely those matching the labelSelector
                                relative to the given namespace(s)) that this pod should be
                                co-located (affinity) or not co-located (anti-affinity) with,
                                where co-located is defined as running on a node whose value of
                                the label with key <topologyKey> matches that of any node on which
                                a pod of the set of pods is running
                              properties:
                                labelSelector:
                                  description: |-
                                    A label query over a set of resources, in this case pods.
                                    If it's null, this PodAffinityTerm matches with no Pods.
                                  properties:
                                    matchExpressions:
                                      description: matchExpressions is a list of label
                                        selector requirements. The requirements are
                                        ANDed.
                                      items:
                                        description: |-
                                          A label selector requirement is a selector that contains values, a key, and an operator that
                                          relates the key and values.
                                        properties:
                                          key:
                                            description: key is the label key that
                                              the selector applies to.
                                            type: string
                                          operator:
                                            description: |-
                                              operator represents a key's relationship to a set of values.
                                              Valid operators are In, NotIn, Exists and DoesNotExist.
                                            type: string
                                          values:
                                            description: |-
                                              values is an array of string values. If the operator is In or NotIn,
                                              the values array must be non-empty. If the operator is Exists or DoesNotExist,
                                              the values array must be empty. This array is replaced during a strategic
                                              merge patch.
                                            items:
                                              type: string
                                            type: array
                                            x-kubernetes-list-type: atomic
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                      x-kubernetes-list-type: atomic
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      description: |-
                                        matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels
                                        map is equivalent to an element of matchExpressions, whose key field is "key", the
                                        operator is "In", and the values array contains only "value". The requirements are ANDed.
                                      type: object
                                  type: object
                                  x-kubernetes-map-type: atomic
                                matchLabelKeys:
                                  description: |-
                                    MatchLabelKeys is a set of pod label keys to select which pods will
                                    be taken into consideration. The keys are used to lookup values from the
                                    incoming pod labels, those key-value labels are merged with `labelSelector` as `key in (value)`
                                    to select the group of existing pods which pods will be taken into consideration
                                    for the incoming pod's pod (anti) affinity. Keys that don't exist in the incoming
                                    pod labels will be ignored. The default value is empty.
                                    The same key is forbidden to exist in both matchLabelKeys and labelSelector.
                                    Also, matchLabelKeys cannot be set when labelSelector isn't set.
                                  items:
                                    type: string
                                  type: array
                                  x-kubernetes-list-type: atomic
                                mismatchLabelKeys:
                                  description: |-
                                    MismatchLabelKeys is a set of pod label keys to select which pods will
                                    be taken into consideration. The keys are used to lookup values from the
                                    incoming pod labels, those key-value labels are merged with `labelSelector` as `key notin (value)`
                                    to select the group of existing pods which pods will be taken into consideration
                                    for the incoming pod's pod (anti) affinity. Keys that don't exist in the incoming
                                    pod labels will be ignored. The default value is empty.
                                    The same key is forbidden to exist in both mismatchLabelKeys and labelSelector.
                                    Also, mismatchLabelKeys cannot be set when labelSelector isn't set.
                                  items:
                                    type: string
                                  type: array
                                  x-kubernetes-list-type: atomic
                                namespaceSelector:
                                  description: |-
                                    A label query over the set of namespaces that the term applies to.
                                    The term is applied to the union of the namespaces selected by this field
                                    and the ones listed in the namespaces field.
                                    null selector and null or empty namespaces list means "this pod's namespace".
                                    An empty selector ({}) matches all namespaces.
                                  properties:
                                    matchExpressions:
                                      description: matchExpressions is a list of label
                                        selector requirements. The requirements are
                                        ANDed.
                                      items:
                                        description: |-
                                          A label selector requirement is a selector that contains values, a key, and an operator that
                                          relates the key and values.
                                        properties:
                                          key:
                                            description: key is the label key that
                                              the selector applies to.
                                            type: string
                                          operator:
                                            description: |-
                                              operator represents a key's relationship to a set of values.
                                              Valid operators are In, NotIn, Exists and DoesNotExist.
                                            type: string
                                          values:
                                            description: |-
                                              values is an array of string values. If the operator is In or NotIn,
                                              the values array must be non-empty. If the operator is Exists or DoesNotExist,
                                              the values array must be empty. This array is replaced during a strategic
                                              merge patch.
                                            items:
                                              type: string
                                            type: array
                                            x-kubernetes-list-type: atomic
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                      x-kubernetes-list-type: atomic
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      description: |-
                                        matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels
                                        map is equivalent to an element of matchExpressions, whose key field is "key", the
                                        operator is "In", and the values array contains only "value". The requirements are ANDed.
                                      type: object
                                  type: object
                                  x-kubernetes-map-type: atomic
                                namespaces:
                                  description: |-
                                    namespaces specifies a static list of namespace names that the term applies to.
                                    The term is applied to the union of the namespaces listed in this field
                                    and the ones selected by namespaceSelector.
                                    null or empty namespaces list and null namespaceSelector means "this pod's namespace".
                                  items:
                                    type: string
                                  type: array
                                  x-kubernetes-list-type: atomic
                                topologyKey:
                                  description: |-
                                    This pod should be co-located (affinity) or not co-located (anti-affinity) with the pods matching
                                    the labelSelector in the specified namespaces, where co-located is defined as running on a node
                                    whose value of the label with key topologyKey matches that of any node on which any of the
                                    selected pods is running.
                                    Empty topologyKey is not allowed.
                                  type: string
                              required:
                              - topologyKey
                              type: object
                            type: array
                            x-kubernetes-list-type: atomic
                        type: object
                      podAntiAffinity:
                        description: Describes pod anti-affinity scheduling rules
                          (e.g. avoid putting this pod in the same node, zone, etc.
                          as some other pod(s)).
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            description: |-
                              The scheduler will prefer to schedule pods to nodes that satisfy
                              the anti-affinity expressions specified by this field, but it may choose
                              a node that violates one or more of the expressions. The node that is
                              most preferred is the one with the greatest sum of weights, i.e.
                              for each node that meets all of the scheduling requirements (resource
                              request, requiredDuringScheduling anti-affinity expressions, etc.),
                              compute a sum by iterating through the elements of this field and subtracting
                              "weight" from the sum if the node has pods which matches the corresponding podAffinityTerm; the
                              node(s) with the highest sum are the most preferred.
                            items:
                              description: The weights of all of the matched WeightedPodAffinityTerm
                                fields are added per-node to find the most preferred
                                node(s)
                              properties:
                                podAffinityTerm:
                                  description: Required. A pod affinity term, associated
                                    with the corresponding weight.
                                  properties:
                                    labelSelector:
                                      description: |-
                                        A label query over a set of resources, in this case pods.
                                        If it's null, this PodAffinityTerm matches with no Pods.
                                      properties:
                                        matchExpressions:
                                          description: matchExpressions is a list
                                            of label selector requirements. The requirements
                                            are ANDed.
                                          items:
                                            description: |-
                                              A label selector requirement is a selector that contains values, a key, and an operator that
                                              relates the key and values.
                                            properties:
                                              key:
                                                description: key is the label key
                                                  that the selector applies to.
                                                type: string
                                              operator:
                                                description: |-
                                                  operator represents a key's relationship to a set of values.
                                                  Valid operators are In, NotIn, Exists and DoesNotExist.
                                                type: string
                                              values:
                                                description: |-
                                                  values is an array of string values. If the operator is In or NotIn,
                                                  the values array must be non-empty. If the operator is Exists or DoesNotExist,
                                                  the values array must be empty. This array is replaced during a strategic
                                                  merge patch.
                                                items:
                                                  type: string
                                                type: array
                                                x-kubernetes-list-type: atomic
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                          x-kubernetes-list-type: atomic
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          description: |-
                                            matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels
                                            map is equivalent to an element of matchExpressions, whose key field is "key", the
                                            operator is "In", and the values array contains only "value". The requirements are ANDed.
                                          type: object
                                      type: object
                                      x-kubernetes-map-type: atomic
                                    matchLabelKeys:
                                      description: |-
                                        MatchLabelKeys is a set of pod label keys to select which pods will
                                        be taken into consideration. The keys are used to lookup values from the
                                        incoming pod labels, those key-value labels are merged with `labelSelector` as `key in (value)`
                                        to select the group of existing pods which pods will be taken into consideration
                                        for the incoming pod's pod (anti) affinity. Keys that don't exist in the incoming
                                        pod labels will be ignored. The default value is empty.
                                        The same key is forbidden to exist in both matchLabelKeys and labelSelector.
                                        Also, matchLabelKeys cannot be set when labelSelector isn't set.
                                      items:
                                        type: string
                                      type: array
                                      x-kubernetes-list-type: atomic
                                    mismatchLabelKeys:
                                      description: |-
                                        MismatchLabelKeys is a set of pod label keys to select which pods will
                                        be taken into consideration. The keys are used to lookup values from the
                                        incoming pod labels, those key-value labels are merged with `labelSelector` as `key notin (value)`
                                        to select the group of existing pods which pods will be taken into consideration
                                        for the incoming pod's pod (anti) affinity. Keys that don't exist in the incoming
                                        pod labels will be ignored. The default value is empty.
                                        The same key is forbidden to exist in both mismatchLabelKeys and labelSelector.
                                        Also, mismatchLabelKeys cannot be set when labelSelector isn't set.
                                      items:
                                        type: string
                                      type: array
                                      x-kubernetes-list-type: atomic
                                    namespaceSelector:
                                      description: |-
                                        A label query over the set of namespaces that the term applies to.
                                        The term is applied to the union of the namespaces selected by this field
                                        and the ones listed in the namespaces field.
                                        null selector and null or empty namespaces list means "this pod's namespace".
                                        An empty selector ({}) matches all namespaces.
                                      properties:
                                        matchExpressions:
                                          description: matchExpressions is a list
                                            of label selector requirements. The requirements
                                            are ANDed.
                                          items:
                                            description: |-
                                              A label selector requirement is a selector that contains values, a key, and an operator that
                                              relates the key and values.
                                            properties:
                                              key:
                                                description: key is the label key
                                                  that the selector applies to.
                                                type: string
                                              operator:
                                                description: |-
                                                  operator represents a key's relationship to a set of values.
                                                  Valid operators are In, NotIn, Exists and DoesNotExist.
                                                type: string
                                              values:
                                                description: |-
                                                  values is an array of string values. If the operator is In or NotIn,
                                                  the values array must be non-empty. If the operator is Exists or DoesNotExist,
                                                  the values array must be empty. This array is replaced during a strategic
                                                  merge patch.
                                                items:
                                                  type: string
                                                type: array
                                                x-kubernetes-list-type: atomic
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                          x-kubernetes-list-type: atomic
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          description: |-
                                            matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels
                                            map is equivalent to an element of matchExpressions, whose key field is "key", the
                                            operator is "In", and the values array contains only "value". The requirements are ANDed.
                                          type: object
                                      type: object
                                      x-kubernetes-map-type: atomic
                                    namespaces:
                                      description: |-
                                        namespaces specifies a static list of namespace names that the term applies to.
                                        The term is applied to the union of the namespaces listed in this field
                                        and the ones selected by namespaceSelector.
                                        null or empty namespaces list and null namespaceSelector means "this pod's namespace".
                                      items:
                                        type: string
                                      type: array
                                      x-kubernetes-list-type: atomic
                                    topologyKey:
                                      description: |-
                                        This pod should be co-located (affinity) or not co-located (anti-affinity) with the pods matching
                                        the labelSelector in the specified namespaces, where co-located is defined as running on a node
                                        whose value of the label with key topologyKey matches that of any node on which any of the
                                        selected pods is running.
                                        Empty topologyKey is not allowed.
                                      type: string
                                  required:
                                  - topologyKey
                                  type: object
                                weight:
                                  description: |-
                                    weight associated with matching the corresponding podAffinityTerm,
                                    in the range 1-100.
                                  format: int32
                                  type: integer
                              required:
                              - podAffinityTerm
                              - weight
                              type: object
                            type: array
                            x-kubernetes-list-type: atomic
                          requiredDuringSchedulingIgnoredDuringExecution:
                            description: |-
                              If the anti-affinity requirements specified by this field are not met at
                              scheduling time, the pod will not be scheduled onto the node.
                              If the anti-affinity requirements specified by this field cease to be met
                              at some point during pod execution (e.g. due to a pod label update), the
                              system may or may not try to eventually evict the pod from its node.
                              When there are multiple elements, the lists of nodes corresponding to each
                              podAffinityTerm are intersected, i.e. all terms must be satisfied.
                            items:
                              description: |-
                                Defines a set of pods (namely those matching the labelSelector
                                relative to the given namespace(s)) that this pod should be
                                co-located (affinity) or not co-located (anti-affinity) with,
                                where co-located is defined as running on a node whose value of
                                the label with key <topologyKey> matches that of any node on which
                                a pod of the set of pods is running
                              properties:
                                labelSelector:
                                  description: |-
                                    A label query over a set of resources, in this case pods.
                                    If it's null, this PodAffinityTerm matches with no Pods.
                                  properties:
                                    matchExpressions:
                                      description: matchExpressions is a list of label
                                        selector requirements. The requirements are
                                        ANDed.
                                      items:
                                        description: |-
                                          A label selector requirement is a selector that contains values, a key, and an operator that
                                          relates the key and values.
                                        properties:
                                          key:
                                            description: key is the label key that
                                              the selector applies to.
                                            type: string
                                          operator:
                                            description: |-
                                              operator represents a key's relationship to a set of values.
                                              Valid operators are In, NotIn, Exists and DoesNotExist.
                                            type: string
                                          values:
                                            description: |-
                                              values is an array of string values. If the operator is In or NotIn,
                                              the values array must be non-empty. If the operator is Exists or DoesNotExist,
                                              the values array must be empty. This array is replaced during a strategic
                                              merge patch.
                                            items:
                                              type: string
                                            type: array
                                            x-kubernetes-list-type: atomic
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                      x-kubernetes-list-type: atomic
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      description: |-
                                        matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels
                                        map is equivalent to an element of matchExpressions, whose key field is "key", the
                                        operator is "In", and the values array contains only "value". The requirements are ANDed.
                                      type: object
                                  type: object
                                  x-kubernetes-map-type: atomic
                                matchLabelKeys:
                                  description: |-
                                    MatchLabelKeys is a set of pod label keys to select which pods will
                                    be taken into consideration. The keys are used to lookup values from the
                                    incoming pod labels, those key-value labels are merged with `labelSelector` as `key in (value)`
                                    to select the group of existing pods which pods will be taken into consideration
                                    for the incoming pod's pod (anti) affinity. Keys that don't exist in the incoming
                                    pod labels will be ignored. The default value is empty.
                                    The same key is forbidden to exist in both matchLabelKeys and labelSelector.
                                    Also, matchLabelKeys cannot be set when labelSelector isn't set.
                                  items:
                                    type: string
                                  type: array
                                  x-kubernetes-list-type: atomic
                                mismatchLabelKeys:
                                  description: |-
                                    MismatchLabelKeys is a set of pod label keys to select which pods will
                                    be taken into consideration. The keys are used to lookup values from the
                                    incoming pod labels, those key-value labels are merged with `labelSelector` as `key notin (value)`
                                    to select the group of existing pods which pods will be taken into consideration
                                    for the incoming pod's pod (anti) affinity. Keys that don't exist in the incoming
                                    pod labels will be ignored. The default value is empty.
                                    The same key is forbidden to exist in both mismatchLabelKeys and labelSelector.
                                    Also, mismatchLabelKeys cannot be set when labelSelector isn't set.
                                  items:
                                    type: string
                                  type: array
                                  x-kubernetes-list-type: atomic
                                namespaceSelector:
                                  description: |-
                                    A label query over the set of namespaces that the term applies to.
                                    The term is applied to the union of the namespaces selected by this field
                                    and the ones listed in the namespaces field.
                                    null selector and null or empty namespaces list means "this pod's namespace".
                                    An empty selector ({}) matches all namespaces.
                                  properties:
                                    matchExpressions:
                                      description: matchExpressions is a list of label
                                        selector requirements. The requirements are
                                        ANDed.
                                      items:
                                        description: |-
                                          A label selector requirement is a selector that contains values, a key, and an operator that
                                          relates the key and values.
                                        properties:
                                          key:
                                            description: key is the label key that
                                              the selector applies to.
                                            type: string
                                          operator:
                                            description: |-
                                              operator represents a key's relationship to a set of values.
                                              Valid operators are In, NotIn, Exists and DoesNotExist.
                                            type: string
                                          values:
                                            description: |-
                                              values is an array of string values. If the operator is In or NotIn,
                                              the values array must be non-empty. If the operator is Exists or DoesNotExist,
                                              the values array must be empty. This array is replaced during a strategic
                                              merge patch.
                                            items:
                                              type: string
                                            type: array
                                            x-kubernetes-list-type: atomic
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                      x-kubernetes-list-type: atomic
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      description: |-
                                        matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels
                                        map is equivalent to an element of matchExpressions, whose key field is "key", the
                                        operator is "In", and the values array contains only "value". The requirements are ANDed.
                                      type: object
                                  type: object
                                  x-kubernetes-map-type: atomic
                                namespaces:
                                  description: |-
                                    namespaces specifies a static list of namespace names that the term applies to.
                                    The term is applied to the union of the namespaces listed in this field
                                    and the ones selected by namespaceSelector.
                                    null or empty namespaces list and null namespaceSelector means "this pod's namespace".
                                  items:
                                    type: string
                                  type: array
                                  x-kubernetes-list-type: atomic
                                topologyKey:
                                  description: |-
                                    This pod should be co-located (affinity) or not co-located (anti-affinity) with the pods matching
                                    the labelSelector in the specified namespaces, where co-located is defined as running on a node
                                    whose value of the label with key topologyKey matches that of any node on which any of the
                                    selected pods is running.
                                    Empty topologyKey is not allowed.
                                  type: string
                              required:
                              - topologyKey
                              type: object
                            type: array
                            x-kubernetes-list-type: atomic
                        type: object
                    type: object
                  annotations:
                    additionalProperties:
                      type: string
                    description: Annotations are added to the pods.
                    maxProperties: 32
                    type: object
                  labels:
                    additionalProperties:
                      type: string
                    description: Labels are added to the pods. Waybill's own labels
                      win.
                    maxProperties: 32
                    type: object
                  nodeSelector:
                    additionalProperties:
                      type: string
                    description: NodeSelector is as in a Pod.
                    maxProperties: 32
                    type: object
                  priorityClassName:
                    description: PriorityClassName is as in a Pod.
                    maxLength: 253
                    type: string
                  resources:
                    description: Resources of the container.
                    properties:
                      claims:
                        description: |-
                          Claims lists the names of resources, defined in spec.resourceClaims,
                          that are used by this container.

                          This field depends on the
                          DynamicResourceAllocation feature gate.

                          This field is immutable. It can only be set for containers.
                        items:
                          description: ResourceClaim references one entry in PodSpec.ResourceClaims.
                          properties:
                            name:
                              description: |-
                                Name must match the name of one entry in pod.spec.resourceClaims of
                                the Pod where this field is used. It makes that resource available
                                inside a container.
                              type: string
                            request:
                              description: |-
                                Request is the name chosen for a request in the referenced claim.
                                If empty, everything from the claim is made available, otherwise
                                only the result of this request.
                              type: string
                          required:
                          - name
                          type: object
                        type: array
                        x-kubernetes-list-map-keys:
                        - name
                        x-kubernetes-list-type: map
                      limits:
                        additionalProperties:
                          anyOf:
                          - type: integer
                          - type: string
                          pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                          x-kubernetes-int-or-string: true
                        description: |-
                          Limits describes the maximum amount of compute resources allowed.
                          More info: https://kubernetes.io/docs/concepts/configuration/manage-resources-containers/
                        type: object
                      requests:
                        additionalProperties:
                          anyOf:
                          - type: integer
                          - type: string
                          pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                          x-kubernetes-int-or-string: true
                        description: |-
                          Requests describes the minimum amount of compute resources required.
                          If Requests is omitted for a container, it defaults to Limits if that is explicitly specified,
                          otherwise to an implementation-defined value. Requests cannot exceed Limits.
                          More info: https://kubernetes.io/docs/concepts/configuration/manage-resources-containers/
                        type: object
                    type: object
                  tolerations:
                    description: Tolerations are as in a Pod.
                    items:
                      description: |-
                        The pod this Toleration is attached to tolerates any taint that matches
                        the triple <key,value,effect> using the matching operator <operator>.
                      properties:
                        effect:
                          description: |-
                            Effect indicates the taint effect to match. Empty means match all taint effects.
                            When specified, allowed values are NoSchedule, PreferNoSchedule and NoExecute.
                          type: string
                        key:
                          description: |-
                            Key is the taint key that the toleration applies to. Empty means match all taint keys.
                            If the key is empty, operator must be Exists; this combination means to match all values and all keys.
                          type: string
                        operator:
                          description: |-
                            Operator represents a key's relationship to the value.
                            Valid operators are Exists, Equal, Lt, and Gt. Defaults to Equal.
                            Exists is equivalent to wildcard for value, so that a pod can
                            tolerate all taints of a particular category.
                            Lt and Gt perform numeric comparisons (requires feature gate TaintTolerationComparisonOperators).
                          type: string
                        tolerationSeconds:
                          description: |-
                            TolerationSeconds represents the period of time the toleration (which must be
                            of effect NoExecute, otherwise this field is ignored) tolerates the taint. By default,
                            it is not set, which means tolerate the taint forever (do not evict). Zero and
                            negative values will be treated as 0 (evict immediately) by the system.
                          format: int64
                          type: integer
                        value:
                          description: |-
                            Value is the taint value the toleration matches to.
                            If the operator is Exists, the value should be empty, otherwise just a regular string.
                          type: string
                      type: object
                    maxItems: 32
                    type: array
                    x-kubernetes-list-type: atomic
                  topologySpreadConstraints:
                    description: TopologySpreadConstraints are as in a Pod.
                    items:
                      description: TopologySpreadConstraint specifies how to spread
                        matching pods among the given topology.
                      properties:
                        labelSelector:
                          description: |-
                            LabelSelector is used to find matching pods.
                            Pods that match this label selector are counted to determine the number of pods
                            in their corresponding topology domain.
                          properties:
                            matchExpressions:
                              description: matchExpressions is a list of label selector
                                requirements. The requirements are ANDed.
                              items:
                                description: |-
                                  A label selector requirement is a selector that contains values, a key, and an operator that
                                  relates the key and values.
                                properties:
                                  key:
                                    description: key is the label key that the selector
                                      applies to.
                                    type: string
                                  operator:
                                    description: |-
                                      operator represents a key's relationship to a set of values.
                                      Valid operators are In, NotIn, Exists and DoesNotExist.
                                    type: string
                                  values:
                                    description: |-
                                      values is an array of string values. If the operator is In or NotIn,
                                      the values array must be non-empty. If the operator is Exists or DoesNotExist,
                                      the values array must be empty. This array is replaced during a strategic
                                      merge patch.
                                    items:
                                      type: string
                                    type: array
                                    x-kubernetes-list-type: atomic
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                              x-kubernetes-list-type: atomic
                            matchLabels:
                              additionalProperties:
                                type: string
                              description: |-
                                matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels
                                map is equivalent to an element of matchExpressions, whose key field is "key", the
                                operator is "In", and the values array contains only "value". The requirements are ANDed.
                              type: object
                          type: object
                          x-kubernetes-map-type: atomic
                        matchLabelKeys:
                          description: |-
                            MatchLabelKeys is a set of pod label keys to select the pods over which
                            spreading will be calculated. The keys are used to lookup values from the
                            incoming pod labels, those key-value labels are ANDed with labelSelector
                            to select the group of existing pods over which spreading will be calculated
                            for the incoming pod. The same key is forbidden to exist in both MatchLabelKeys and LabelSelector.
                            MatchLabelKeys cannot be set when LabelSelector isn't set.
                            Keys that don't exist in the incoming pod labels will
                            be ignored. A null or empty list means only match against labelSelector.

                            This is a beta field and requires the MatchLabelKeysInPodTopologySpread feature gate to be enabled (enabled by default).
                          items:
                            type: string
                          type: array
                          x-kubernetes-list-type: atomic
                        maxSkew:
                          description: |-
                            MaxSkew describes the degree to which pods may be unevenly distributed.
                            When `whenUnsatisfiable=DoNotSchedule`, it is the maximum permitted difference
                            between the number of matching pods in the target topology and the global minimum.
                            The global minimum is the minimum number of matching pods in an eligible domain
                            or zero if the number of eligible domains is less than MinDomains.
                            For example, in a 3-zone cluster, MaxSkew is set to 1, and pods with the same
                            labelSelector spread as 2/2/1:
                            In this case, the global minimum is 1.
                            | zone1 | zone2 | zone3 |
                            |  P P  |  P P  |   P   |
                            - if MaxSkew is 1, incoming pod can only be scheduled to zone3 to become 2/2/2;
                            scheduling it onto zone1(zone2) would make the ActualSkew(3-1) on zone1(zone2)
                            violate MaxSkew(1).
                            - if MaxSkew is 2, incoming pod can be scheduled onto any zone.
                            When `whenUnsatisfiable=ScheduleAnyway`, it is used to give higher precedence
                            to topologies that satisfy it.
                            It's a required field. Default value is 1 and 0 is not allowed.
                          format: int32
                          type: integer
                        minDomains:
                          description: |-
                            MinDomains indicates a minimum number of eligible domains.
                            When the number of eligible domains with matching topology keys is less than minDomains,
                            Pod Topology Spread treats "global minimum" as 0, and then the calculation of Skew is performed.
                            And when the number of eligible domains with matching topology keys equals or greater than minDomains,
                            this value has no effect on scheduling.
                            As a result, when the number of eligible domains is less than minDomains,
                            scheduler won't schedule more than maxSkew Pods to those domains.
                            If value is nil, the constraint behaves as if MinDomains is equal to 1.
                            Valid values are integers greater than 0.
                            When value is not nil, WhenUnsatisfiable must be DoNotSchedule.

                            For example, in a 3-zone cluster, MaxSkew is set to 2, MinDomains is set to 5 and pods with the same
                            labelSelector spread as 2/2/2:
                            | zone1 | zone2 | zone3 |
                            |  P P  |  P P  |  P P  |
                            The number of domains is less than 5(MinDomains), so "global minimum" is treated as 0.
                            In this situation, new pod with the same labelSelector cannot be scheduled,
                            because computed skew will be 3(3 - 0) if new Pod is scheduled to any of the three zones,
                            it will violate MaxSkew.
                          format: int32
                          type: integer
                        nodeAffinityPolicy:
                          description: |-
                            NodeAffinityPolicy indicates how we will treat Pod's nodeAffinity/nodeSelector
                            when calculating pod topology spread skew. Options are:
                            - Honor: only nodes matching nodeAffinity/nodeSelector are included in the calculations.
                            - Ignore: nodeAffinity/nodeSelector are ignored. All nodes are included in the calculations.

                            If this value is nil, the behavior is equivalent to the Honor policy.
                          type: string
                        nodeTaintsPolicy:
                          description: |-
                            NodeTaintsPolicy indicates how we will treat node taints when calculating
                            pod topology spread skew. Options are:
                            - Honor: nodes without taints, along with tainted nodes for which the incoming pod
                            has a toleration, are included.
                            - Ignore: node taints are ignored. All nodes are included.

                            If this value is nil, the behavior is equivalent to the Ignore policy.
                          type: string
                        topologyKey:
                          description: |-
                            TopologyKey is the key of node labels. Nodes that have a label with this key
                            and identical values are considered to be in the same topology.
                            We consider each <key, value> as a "bucket", and try to put balanced number
                            of pods into each bucket.
                            We define a domain as a particular instance of a topology.
                            Also, we define an eligible domain as a domain whose nodes meet the requirements of
                            nodeAffinityPolicy and nodeTaintsPolicy.
                            e.g. If TopologyKey is "kubernetes.io/hostname", each Node is a domain of that topology.
                            And, if TopologyKey is "topology.kubernetes.io/zone", each zone is a domain of that topology.
                            It's a required field.
                          type: string
                        whenUnsatisfiable:
                          description: |-
                            WhenUnsatisfiable indicates how to deal with a pod if it doesn't satisfy
                            the spread constraint.
                            - DoNotSchedule (default) tells the scheduler not to schedule it.
                            - ScheduleAnyway tells the scheduler to schedule the pod in any location,
                              but giving higher precedence to topologies that would help reduce the
                              skew.
                            A constraint is considered "Unsatisfiable" for an incoming pod
                            if and only if every possible node assignment for that pod would violate
                            "MaxSkew" on some topology.
                            For example, in a 3-zone cluster, MaxSkew is set to 1, and pods with the same
                            labelSelector spread as 3/1/1:
                            | zone1 | zone2 | zone3 |
                            | P P P |   P   |   P   |
                            If WhenUnsatisfiable is set to DoNotSchedule, incoming pod can only be scheduled
                            to zone2(zone3) to become 3/2/1(3/1/2) as ActualSkew(2-1) on zone2(zone3) satisfies
                            MaxSkew(1). In other words, the cluster can still be imbalanced, but scheduler
                            won't make it *more* imbalanced.
                            It's a required field.
                          type: string
                      required:
                      - maxSkew
                      - topologyKey
                      - whenUnsatisfiable
                      type: object
                    maxItems: 8
                    type: array
                    x-kubernetes-list-type: atomic
                type: object
              processing:
                description: Processing bounds a consumer's work.
                properties:
                  concurrency:
                    description: Concurrency is how many messages one consumer has
                      in flight. Omitted means 32.
                    format: int32
                    maximum: 2000
                    minimum: 1
                    type: integer
                  timeout:
                    description: Timeout is the lease of one attempt, from 1ms to
                      12h. Omitted means 30s.
                    format: duration
                    maxLength: 32
                    minLength: 2
                    pattern: ^([0-9]{1,4}d)?([0-9]{1,5}h)?([0-9]{1,6}m)?([0-9]{1,7}s)?([0-9]{1,8}ms)?$
                    type: string
                    x-kubernetes-validations:
                    - message: give a timeout from 1ms to 12h
                      rule: self >= duration('1ms') && self <= duration('12h')
                type: object
              rabbitmq:
                description: RabbitMQ names a queue and its bindings. Set either this
                  or kafka.
                properties:
                  declaredBy:
                    description: |-
                      DeclaredBy is Application when the consumer declares the queue itself. Waybill then steers
                      the queue with a broker policy and sets no argument on it. Omitted means Waybill.
                    enum:
                    - Waybill
                    - Application
                    type: string
                  exchange:
                    description: |-
                      Exchange is where messages are published. A missing one is made as a topic exchange, and is
                      never deleted. Omitted means that Waybill binds nothing.
                    maxLength: 255
                    pattern: ^[!-~]([ -~]*[!-~])?$
                    type: string
                    x-kubernetes-validations:
                    - message: 'nothing can be bound to this exchange: name another,
                        or remove exchange and routingKeys'
                      rule: self != 'amq.default' && self != '.' && self != '..'
                  queue:
                    description: Queue is the source, which no other policy may name.
                      It cannot change.
                    maxLength: 255
                    pattern: ^[!-~]([ -~]*[!-~])?$
                    type: string
                    x-kubernetes-validations:
                    - message: 'queue cannot change: create another policy'
                      rule: self == oldSelf
                    - message: 'RabbitMQ reserves this name: choose one that is not
                        . or .. and does not start with amq.'
                      rule: '!self.startsWith(''amq.'') && self != ''.'' && self !=
                        ''..'''
                  routingKeys:
                    description: RoutingKeys bind the queue to the exchange. Removing
                      one waits for approval.
                    items:
                      maxLength: 255
                      pattern: ^[ -~]*$
                      type: string
                    maxItems: 64
                    minItems: 1
                    type: array
                    x-kubernetes-list-type: set
                required:
                - queue
                type: object
                x-kubernetes-validations:
                - message: 'a binding takes both exchange and routingKeys: set both
                    (the key # matches everything), or neither'
                  rule: has(self.exchange) == has(self.routingKeys)
              rationale:
                description: Rationale says why loss or duplication is acceptable.
                  AtMostOnce requires it.
                maxLength: 512
                minLength: 1
                type: string
              retry:
                description: Retry says how a failed message is tried again. It can
                  change with messages in flight.
                properties:
                  backoff:
                    description: Backoff gives the delays between attempts. The defaults
                      give 5s, 25s, 125s and 10m.
                    properties:
                      initial:
                        description: Initial is the first delay, from 1ms to 30d.
                          Omitted means 5s, or max if that is less.
                        format: duration
                        maxLength: 32
                        minLength: 2
                        pattern: ^([0-9]{1,4}d)?([0-9]{1,5}h)?([0-9]{1,6}m)?([0-9]{1,7}s)?([0-9]{1,8}ms)?$
                        type: string
                        x-kubernetes-validations:
                        - message: give a delay from 1ms to 30d
                          rule: self >= duration('1ms') && self <= duration('720h')
                      max:
                        description: Max is the longest delay, from 1ms to 30d. Omitted
                          means 10m, or initial if that is more.
                        format: duration
                        maxLength: 32
                        minLength: 2
                        pattern: ^([0-9]{1,4}d)?([0-9]{1,5}h)?([0-9]{1,6}m)?([0-9]{1,7}s)?([0-9]{1,8}ms)?$
                        type: string
                        x-kubernetes-validations:
                        - message: give a delay from 1ms to 30d
                          rule: self >= duration('1ms') && self <= duration('720h')
                      multiplier:
                        description: Multiplier makes each delay from the one before.
                          Omitted means 5.
                        format: int32
                        maximum: 100
                        minimum: 1
                        type: integer
                    type: object
                    x-kubernetes-validations:
                    - fieldPath: .max
                      message: 'max is below initial: raise max, or lower initial'
                      rule: '!has(self.initial) || !has(self.max) || self.initial
                        <= self.max'
                  maxAttempts:
                    description: MaxAttempts counts deliveries, the first included.
                      Omitted means 5.
                    format: int32
                    maximum: 20
                    minimum: 1
                    type: integer
                type: object
              suspend:
                description: Suspend stops the dispatcher. Messages wait on the broker,
                  and the audit goes on.
                type: boolean
              workloadRef:
                description: WorkloadRef names the workload that consumes, for people
                  reading the audit. It need not exist.
                properties:
                  kind:
                    description: Kind of the workload, such as Deployment.
                    maxLength: 63
                    pattern: ^[A-Z][A-Za-z0-9]*$
                    type: string
                  name:
                    description: Name of the workload.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                required:
                - kind
                - name
                type: object
            required:
            - connectionRef
            type: object
            x-kubernetes-validations:
            - message: set exactly one of kafka and rabbitmq
              rule: has(self.kafka) != has(self.rabbitmq)
            - message: 'the broker cannot change: create another policy'
              rule: has(self.kafka) == has(oldSelf.kafka)
            - fieldPath: .ordering
              message: 'ordering is fixed when a RabbitMQ queue is made: create another
                policy with another queue'
              rule: '!has(self.rabbitmq) || self.ordering == oldSelf.ordering'
            - fieldPath: .rationale
              message: 'AtMostOnce can lose messages: say in rationale why that is
                acceptable'
              reason: FieldValueRequired
              rule: self.guarantee != 'AtMostOnce' || has(self.rationale)
            - fieldPath: .guarantee
              message: 'AtMostOnce neither retries nor keeps dead letters: remove
                retry and deadLetter, or use AtLeastOnce'
              rule: self.guarantee != 'AtMostOnce' || !(has(self.retry) || has(self.deadLetter))
            - fieldPath: .guarantee
              message: 'ExactlyOnce holds only inside a boundary: set boundary.type,
                or use AtLeastOnce'
              rule: self.guarantee != 'ExactlyOnce' || self.?boundary.?type.hasValue()
            - fieldPath: .guarantee
              message: 'a TTLCache can forget, so it cannot give ExactlyOnce: use
                the strategy ProcessedMessages, or AtLeastOnce'
              rule: self.guarantee != 'ExactlyOnce' || self.?boundary.?deduplication.?strategy.orValue('none')
                != 'TTLCache'
            - fieldPath: .boundary.type
              message: 'KafkaTransaction needs Kafka: on RabbitMQ use PostgresTransaction
                or IdempotencyKey'
              rule: '!has(self.rabbitmq) || self.?boundary.?type.orValue(''none'')
                != ''KafkaTransaction'''
            - fieldPath: .ordering
              message: 'VersionCheck drops a message that arrives after a newer one:
                set ordering to PerKey'
              rule: self.ordering == 'PerKey' || self.?boundary.?deduplication.?strategy.orValue('none')
                != 'VersionCheck'
            - fieldPath: .boundary.type
              message: 'an HTTP call cannot join a transaction: use the boundary type
                IdempotencyKey, or remove dispatch and use the Go library'
              rule: '!has(self.dispatch) || self.?boundary.?type.orValue(''IdempotencyKey'')
                == ''IdempotencyKey'''
            - fieldPath: .durability.minInSyncReplicas
              message: 'a quorum queue always waits for a majority: remove minInSyncReplicas'
              rule: '!has(self.rabbitmq) || !self.?durability.?minInSyncReplicas.hasValue()'
            - fieldPath: .kafka.consumerGroup
              message: 'retry, deadLetter, processing, boundary and dispatch describe
                a consumer: set kafka.consumerGroup, or remove them'
              reason: FieldValueRequired
              rule: '!has(self.kafka) || has(self.kafka.consumerGroup) || !(has(self.retry)
                || has(self.deadLetter) || has(self.processing) || has(self.boundary)
                || has(self.dispatch))'
            - fieldPath: .deletionPolicy
              message: 'Observe never writes to the broker: use the deletionPolicy
                Retain'
              rule: self.management != 'Observe' || self.deletionPolicy != 'Delete'
            - fieldPath: .management
              message: 'a dispatcher needs the retry and dead-letter objects that
                Observe does not make: use RetryOnly or Full'
              rule: self.management != 'Observe' || !has(self.dispatch)
            - fieldPath: .dispatch
              message: 'pod and suspend apply to the dispatcher: set dispatch, or
                remove them'
              reason: FieldValueRequired
              rule: has(self.dispatch) || !(has(self.pod) || self.?suspend.orValue(false))
          status:
            description: |-
              DeliveryPolicyStatus is the last audit. It is written when it changes, and otherwise every ten
              minutes, so counts in it are rounded. Metrics have the exact ones.
            properties:
              appliedGeneration:
                description: |-
                  AppliedGeneration is the last generation of the spec that was in place on the broker.
                  Whatever differs from it afterwards is drift.
                format: int64
                type: integer
              bookkeeping:
                additionalProperties:
                  type: string
                description: Bookkeeping is what the manager must remember of the
                  broker. Its contents are no API.
                type: object
              boundaries:
                description: Boundaries has an entry for each hop of the route and
                  each side effect.
                items:
                  description: Boundary is the audit's verdict on one hop of a message's
                    route, or on one side effect.
                  properties:
                    name:
                      description: Name is Publish, Storage, Delivery, Retry, DeadLetter,
                        Effect, or the name of a side effect.
                      type: string
                    reason:
                      description: Reason is the cause of the state, in CamelCase.
                      type: string
                    state:
                      description: State says how far the boundary is known to hold.
                      enum:
                      - Verified
                      - Declared
                      - AtRisk
                      - Unknown
                      - Broken
                      type: string
                    summary:
                      description: Summary is what was seen.
                      type: string
                    terms:
                      description: Terms say where responsibility for a message passes
                        on.
                      properties:
                        ackPoint:
                          description: AckPoint is when the sender may forget the
                            message.
                          type: string
                        commitPoint:
                          description: CommitPoint is when the step becomes durable.
                          type: string
                        owner:
                          description: Owner answers for the step.
                          type: string
                        recovery:
                          description: Recovery is what happens after a failure of
                            the step.
                          type: string
                      type: object
                  required:
                  - name
                  - reason
                  - state
                  - summary
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              conditions:
                description: Conditions are Accepted, Programmed, GuaranteeMet, and
                  Ready when all three hold.
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              contested:
                description: Contested lists settings that another writer keeps undoing,
                  and that are no longer repaired.
                items:
                  type: string
                type: array
                x-kubernetes-list-type: atomic
              created:
                description: Created lists broker objects that this policy made, each
                  as its kind and name.
                items:
                  type: string
                type: array
                x-kubernetes-list-type: atomic
              guarantee:
                description: Guarantee is the verdict on the route as a whole.
                properties:
                  boundary:
                    description: Boundary is the type of boundary inside which the
                      guarantee is claimed.
                    enum:
                    - PostgresTransaction
                    - KafkaTransaction
                    - IdempotencyKey
                    type: string
                  effective:
                    description: |-
                      Effective is the declared guarantee while it holds, None while a boundary is Broken, and
                      Unknown while one cannot be read.
                    type: string
                  state:
                    description: State is that of the worst boundary.
                    enum:
                    - Verified
                    - Declared
                    - AtRisk
                    - Unknown
                    - Broken
                    type: string
                required:
                - effective
                - state
                type: object
              incidents:
                description: |-
                  Incidents are windows in which messages may have been lost. Each stays after its repair,
                  until it is acknowledged.
                items:
                  description: Incident is a window in which messages may have been
                    lost.
                  properties:
                    cause:
                      description: Cause is what was wrong, and what it may have done
                        to messages.
                      type: string
                    from:
                      description: From is the last time at which the route was seen
                        without the fault.
                      format: date-time
                      type: string
                    id:
                      description: ID acknowledges the incident, in the annotation
                        waybill.dev/acknowledge.
                      type: string
                    reason:
                      description: Reason is the kind of fault, in CamelCase.
                      type: string
                    until:
                      description: Until is when the fault was seen to be gone. It
                        is omitted while the fault lasts.
                      format: date-time
                      type: string
                  required:
                  - cause
                  - from
                  - id
                  - reason
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              lastAuditTime:
                description: LastAuditTime is when the broker was read for this status.
                format: date-time
                type: string
              observedGeneration:
                description: ObservedGeneration is the generation of the spec that
                  this status describes.
                format: int64
                type: integer
              pendingChanges:
                description: PendingChanges are broker writes that were not made,
                  each with why.
                items:
                  type: string
                type: array
                x-kubernetes-list-type: atomic
              route:
                description: Route is the boundaries as lines for people.
                items:
                  type: string
                type: array
                x-kubernetes-list-type: atomic
              summary:
                description: Summary is the verdict in a sentence.
                type: string
              warnings:
                description: Warnings say what a person should do.
                items:
                  type: string
                type: array
                x-kubernetes-list-type: atomic
            type: object
            x-kubernetes-map-type: atomic
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - message: 'the name must leave room for the suffix -dispatcher: use at most
            52 characters'
          rule: size(self.metadata.name) <= 52
    served: true
    storage: true
    subresources:
      status: {}
