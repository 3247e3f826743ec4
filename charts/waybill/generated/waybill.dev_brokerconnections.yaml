---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: brokerconnections.waybill.dev
spec:
  group: waybill.dev
  names:
    categories:
    - waybill
    kind: BrokerConnection
    listKind: BrokerConnectionList
    plural: brokerconnections
    shortNames:
    - bconn
    singular: brokerconnection
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.broker
      name: Broker
      type: string
    - jsonPath: .status.version
      name: Version
      type: string
    - jsonPath: .status.nodesOnline
      name: Nodes
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          BrokerConnection is the way to one Kafka cluster or one RabbitMQ virtual host, and says who may
          use it.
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
            description: |-
              BrokerConnectionSpec locates a broker. Its Secrets are in the same namespace, and are read again
              at each audit, so a rotation needs no edit.
            properties:
              kafka:
                description: Kafka reaches a Kafka cluster. Set either this or rabbitmq.
                properties:
                  bootstrapServers:
                    description: BootstrapServers are host:port pairs.
                    items:
                      maxLength: 261
                      type: string
                      x-kubernetes-validations:
                      - message: write each server as its own host:port, with no scheme
                        rule: self.matches('^([A-Za-z0-9._-]+|\\[[0-9A-Fa-f:.]+\\]):[0-9]{1,5}$')
                    maxItems: 32
                    minItems: 1
                    type: array
                    x-kubernetes-list-type: atomic
                  sasl:
                    description: SASL is the login.
                    properties:
                      mechanism:
                        description: |-
                          Mechanism decides the keys of the Secret. PLAIN and SCRAM read password, and the user's name
                          from username, user or sasl.jaas.config. OAUTHBEARER reads token or, with a tokenURL, clientId
                          and clientSecret. AWS_MSK_IAM reads accessKeyId, secretAccessKey and, if present, sessionToken.
                        enum:
                        - PLAIN
                        - SCRAM-SHA-256
                        - SCRAM-SHA-512
                        - OAUTHBEARER
                        - AWS_MSK_IAM
                        maxLength: 16
                        type: string
                      scopes:
                        description: Scopes are asked of tokenURL.
                        items:
                          maxLength: 256
                          type: string
                        maxItems: 16
                        type: array
                        x-kubernetes-list-type: atomic
                      secretRef:
                        description: SecretRef holds the credentials.
                        properties:
                          name:
                            description: Name of the Secret.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                        required:
                        - name
                        type: object
                      tokenURL:
                        description: TokenURL is an OAuth 2 endpoint for the client
                          credentials grant.
                        maxLength: 512
                        pattern: ^https?://[^/@?# ]+(/[^# ]*)?$
                        type: string
                      username:
                        description: Username overrides the one in the Secret.
                        maxLength: 256
                        type: string
                    required:
                    - mechanism
                    - secretRef
                    type: object
                    x-kubernetes-validations:
                    - fieldPath: .tokenURL
                      message: 'tokenURL is for the mechanism OAUTHBEARER: remove
                        it'
                      rule: '!has(self.tokenURL) || self.mechanism == ''OAUTHBEARER'''
                    - fieldPath: .scopes
                      message: 'scopes are asked of a token endpoint: set tokenURL,
                        or remove scopes'
                      rule: '!has(self.scopes) || has(self.tokenURL)'
                    - fieldPath: .username
                      message: 'this mechanism takes its identity from the Secret:
                        remove username'
                      rule: '!has(self.username) || !(self.mechanism in [''OAUTHBEARER'',
                        ''AWS_MSK_IAM''])'
                  tls:
                    description: TLS turns encryption on, even when it is empty.
                    properties:
                      caSecretRef:
                        description: |-
                          CASecretRef holds PEM certificates under keys that end in .crt or .pem. Omitted means that
                          the system's roots are trusted.
                        properties:
                          name:
                            description: Name of the Secret.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                        required:
                        - name
                        type: object
                      clientSecretRef:
                        description: |-
                          ClientSecretRef has tls.crt and tls.key, user.crt and user.key, or ssl.keystore.crt and
                          ssl.keystore.key.
                        properties:
                          name:
                            description: Name of the Secret.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                        required:
                        - name
                        type: object
                      serverName:
                        description: ServerName is the name to verify. Omitted means
                          the host that is dialled.
                        maxLength: 253
                        type: string
                    type: object
                required:
                - bootstrapServers
                type: object
                x-kubernetes-validations:
                - fieldPath: .tls
                  message: 'MSK accepts IAM only over TLS: set tls, which may be empty'
                  reason: FieldValueRequired
                  rule: has(self.tls) || self.?sasl.?mechanism.orValue('none') !=
                    'AWS_MSK_IAM'
              rabbitmq:
                description: RabbitMQ reaches one virtual host. Set either this or
                  kafka.
                properties:
                  managementURL:
                    description: ManagementURL is the HTTP API, which only the manager
                      calls. It may have a path prefix.
                    maxLength: 512
                    type: string
                    x-kubernetes-validations:
                    - message: write http://host:15672 or https://host:15671; the
                        login goes in secretRef
                      rule: self.matches('^https?://[^/@?# ]+(/[^?# ]*)?$')
                  secretRef:
                    description: SecretRef has the keys username (or user) and password.
                    properties:
                      name:
                        description: Name of the Secret.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                    required:
                    - name
                    type: object
                  tls:
                    description: TLS applies to amqps and https addresses. Omitted
                      means that the system's roots are trusted.
                    properties:
                      caSecretRef:
                        description: |-
                          CASecretRef holds PEM certificates under keys that end in .crt or .pem. Omitted means that
                          the system's roots are trusted.
                        properties:
                          name:
                            description: Name of the Secret.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                        required:
                        - name
                        type: object
                      clientSecretRef:
                        description: |-
                          ClientSecretRef has tls.crt and tls.key, user.crt and user.key, or ssl.keystore.crt and
                          ssl.keystore.key.
                        properties:
                          name:
                            description: Name of the Secret.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                        required:
                        - name
                        type: object
                      serverName:
                        description: ServerName is the name to verify. Omitted means
                          the host that is dialled.
                        maxLength: 253
                        type: string
                    type: object
                  url:
                    description: URL is amqp://host:port or amqps://host:port, with
                      no login and no path.
                    maxLength: 300
                    type: string
                    x-kubernetes-validations:
                    - message: write amqp://host:5672 or amqps://host:5671; the login
                        goes in secretRef and the virtual host in vhost
                      rule: self.matches('^amqps?://[^/@?# ]+/?$')
                  vhost:
                    description: VHost is the virtual host, which must exist. Omitted
                      means /. It cannot change.
                    maxLength: 255
                    minLength: 1
                    type: string
                required:
                - managementURL
                - secretRef
                - url
                type: object
                x-kubernetes-validations:
                - fieldPath: .url
                  message: 'tls is set, but url is not encrypted: write amqps://host:5671,
                    or remove tls'
                  rule: '!has(self.tls) || self.url.startsWith(''amqps://'')'
                - fieldPath: .vhost
                  message: 'vhost cannot change: create another connection'
                  rule: '(has(self.vhost) ? self.vhost : ''/'') == (has(oldSelf.vhost)
                    ? oldSelf.vhost : ''/'')'
              sharing:
                description: Sharing opens the connection to other namespaces. Omitted
                  means that only its own may use it.
                properties:
                  grants:
                    description: Grants give selected namespaces names outside their
                      prefix.
                    items:
                      description: Grant gives one tenant names outside its prefix.
                      properties:
                        namespace:
                          description: Namespace is the tenant, which namespaceSelector
                            must also choose.
                          maxLength: 63
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                          type: string
                        own:
                          description: Own lists what the tenant may create, change,
                            publish to and consume from.
                          items:
                            description: NamePattern is a whole name, or the start
                              of one followed by *.
                            maxLength: 255
                            minLength: 1
                            pattern: ^[^*]*[*]?$
                            type: string
                          maxItems: 128
                          type: array
                          x-kubernetes-list-type: set
                        subscribe:
                          description: Subscribe lists topics and exchanges that the
                            tenant may only read from.
                          items:
                            description: NamePattern is a whole name, or the start
                              of one followed by *.
                            maxLength: 255
                            minLength: 1
                            pattern: ^[^*]*[*]?$
                            type: string
                          maxItems: 128
                          type: array
                          x-kubernetes-list-type: set
                      required:
                      - namespace
                      type: object
                    maxItems: 256
                    type: array
                    x-kubernetes-list-map-keys:
                    - namespace
                    x-kubernetes-list-type: map
                  minInSyncReplicas:
                    description: |-
                      MinInSyncReplicas is the least durability.minInSyncReplicas that a tenant may declare.
                      Kafka only.
                    format: int32
                    maximum: 9
                    minimum: 1
                    type: integer
                  minReplicas:
                    description: MinReplicas is the least durability.replicas that
                      a tenant may declare.
                    format: int32
                    maximum: 9
                    minimum: 1
                    type: integer
                  namePrefix:
                    description: |-
                      NamePrefix gives each tenant the queues, exchanges, topics and groups whose names start with
                      it. {namespace} stands for the tenant. Omitted means that tenants have only their grants.
                    maxLength: 128
                    type: string
                    x-kubernetes-validations:
                    - message: 'write {namespace} once, followed by . _ / or : so
                        that no tenant''s prefix starts another''s, as in {namespace}.'
                      rule: self.matches('^[^{}]*[{]namespace[}][._/:][^{}]*$')
                  namespaceSelector:
                    description: NamespaceSelector chooses the tenants. An empty selector
                      chooses every namespace.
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
                required:
                - namespaceSelector
                type: object
                x-kubernetes-validations:
                - message: 'tenants could use no name: set namePrefix, such as {namespace}.,
                    or grants'
                  rule: has(self.namePrefix) || has(self.grants)
            type: object
            x-kubernetes-validations:
            - message: set exactly one of kafka and rabbitmq
              rule: has(self.kafka) != has(self.rabbitmq)
            - message: 'the broker cannot change: create another connection'
              rule: has(self.kafka) == has(oldSelf.kafka)
            - fieldPath: .sharing.minInSyncReplicas
              message: 'a quorum queue always waits for a majority: remove minInSyncReplicas'
              rule: '!has(self.rabbitmq) || !self.?sharing.?minInSyncReplicas.hasValue()'
          status:
            description: BrokerConnectionStatus is what the broker last said of itself.
            properties:
              addresses:
                description: |-
                  Addresses accepted the login and gave clusterID. Connections in different namespaces count as
                  one cluster only if they have one of these in common. They are kept while the broker is away.
                items:
                  type: string
                type: array
                x-kubernetes-list-type: atomic
              alarms:
                description: Alarms are the broker's own, such as a full disk.
                items:
                  type: string
                type: array
                x-kubernetes-list-type: atomic
              broker:
                description: Broker is Kafka or RabbitMQ.
                type: string
              clusterID:
                description: ClusterID is the id that the broker reports. It is kept
                  while the broker is away.
                type: string
              conditions:
                description: 'Conditions has Ready: the broker answers and accepts
                  the credentials.'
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
              connectedGeneration:
                description: |-
                  ConnectedGeneration is the last generation of the spec through which the broker answered. It is
                  kept while the broker is away.
                format: int64
                type: integer
              nodes:
                description: Nodes counts the cluster's members.
                format: int32
                type: integer
              nodesOnline:
                description: NodesOnline counts the members that are running.
                format: int32
                type: integer
              observedGeneration:
                description: ObservedGeneration is the generation of the spec that
                  this status describes.
                format: int64
                type: integer
              version:
                description: Version of the broker.
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
