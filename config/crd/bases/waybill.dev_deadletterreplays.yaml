---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: deadletterreplays.waybill.dev
spec:
  group: waybill.dev
  names:
    categories:
    - waybill
    kind: DeadLetterReplay
    listKind: DeadLetterReplayList
    plural: deadletterreplays
    shortNames:
    - dlr
    singular: deadletterreplay
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.targetRef.name
      name: Target
      type: string
    - jsonPath: .spec.action
      name: Action
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.handled
      name: Handled
      type: integer
    - jsonPath: .spec.requestedBy
      name: Requested By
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
          DeadLetterReplay is a one-time, bounded preview, replay or discard of a policy's dead letters or
          a relay's parked rows. It stays as the record of what was done.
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
            description: DeadLetterReplaySpec cannot change, but for suspend and ratePerSecond.
            properties:
              action:
                description: |-
                  Action is Preview, which lists and changes nothing; Replay, which gives each message a new
                  set of attempts with the workload that failed on it; or Discard, which deletes it for good.
                enum:
                - Preview
                - Replay
                - Discard
                type: string
              filter:
                description: Filter chooses the messages.
                properties:
                  after:
                    description: After leaves out what failed earlier.
                    format: date-time
                    type: string
                  before:
                    description: |-
                      Before is required, so that a copy of this resource which is applied again later cannot touch
                      newer letters. What fails after the replay has started is never touched either.
                    format: date-time
                    type: string
                  messageIDs:
                    description: MessageIDs are the only messages meant. Omitted means
                      any.
                    items:
                      maxLength: 320
                      minLength: 1
                      type: string
                    maxItems: 256
                    minItems: 1
                    type: array
                    x-kubernetes-list-type: atomic
                required:
                - before
                type: object
                x-kubernetes-validations:
                - fieldPath: .after
                  message: 'nothing can match: set after to a time earlier than before'
                  rule: '!has(self.after) || self.after < self.before'
              maxMessages:
                description: MaxMessages bounds how many are handled. Omitted means
                  all that match.
                format: int64
                minimum: 1
                type: integer
              pastMarkerRetention:
                description: |-
                  PastMarkerRetention also replays messages that are older than the policy's duplicate markers
                  are kept. Such a message takes effect again if a copy of it was once handled.
                type: boolean
              ratePerSecond:
                description: RatePerSecond bounds how fast. Omitted means as fast
                  as the broker confirms.
                format: int32
                maximum: 1000000
                minimum: 1
                type: integer
              reason:
                description: Reason says why, for the record. Replay and Discard require
                  it.
                maxLength: 1024
                minLength: 1
                type: string
              requestedBy:
                description: |-
                  RequestedBy is the Kubernetes user who created this. The chart's admission policy refuses
                  any other name, and the kubectl plugin fills it in.
                maxLength: 512
                minLength: 1
                type: string
              suspend:
                description: Suspend stops after the batch under way, and lets later
                  replays of the target go first.
                type: boolean
              targetRef:
                description: |-
                  TargetRef names whose dead letters, or parked rows, are meant. Those of one target are
                  handled by one DeadLetterReplay at a time, the oldest first.
                properties:
                  kind:
                    description: Kind is DeliveryPolicy for dead letters, or OutboxRelay
                      for parked rows.
                    enum:
                    - DeliveryPolicy
                    - OutboxRelay
                    type: string
                  name:
                    description: Name of the resource.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                required:
                - kind
                - name
                type: object
            required:
            - action
            - filter
            - targetRef
            type: object
            x-kubernetes-validations:
            - fieldPath: .reason
              message: 'a replay or discard stays as a record: say why in reason'
              reason: FieldValueRequired
              rule: self.action == 'Preview' || has(self.reason)
            - fieldPath: .pastMarkerRetention
              message: 'only the replay of a policy''s dead letters looks at marker
                retention: remove pastMarkerRetention'
              rule: '!has(self.pastMarkerRetention) || self.action == ''Replay'' &&
                self.targetRef.kind == ''DeliveryPolicy'''
            - message: 'only suspend and ratePerSecond can change: create another
                DeadLetterReplay'
              rule: self.targetRef == oldSelf.targetRef && self.action == oldSelf.action
                && self.filter == oldSelf.filter
            - message: 'only suspend and ratePerSecond can change: create another
                DeadLetterReplay'
              rule: self.?maxMessages.orValue(0) == oldSelf.?maxMessages.orValue(0)
                && self.?pastMarkerRetention.orValue(false) == oldSelf.?pastMarkerRetention.orValue(false)
            - fieldPath: .reason
              message: the record cannot change
              rule: 'has(self.reason) ? has(oldSelf.reason) && self.reason == oldSelf.reason
                : !has(oldSelf.reason)'
            - fieldPath: .requestedBy
              message: the record cannot change
              rule: 'has(self.requestedBy) ? has(oldSelf.requestedBy) && self.requestedBy
                == oldSelf.requestedBy : !has(oldSelf.requestedBy)'
          status:
            description: DeadLetterReplayStatus is the progress, and then the record.
            properties:
              completionTime:
                description: CompletionTime is when the phase became final.
                format: date-time
                type: string
              conditions:
                description: Conditions has Complete or Failed once the phase is final,
                  for kubectl wait.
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
              examined:
                description: Examined counts the messages that have been looked at,
                  out of total.
                format: int64
                type: integer
              handled:
                description: Handled counts those replayed or discarded or, in a preview,
                  those that match.
                format: int64
                type: integer
              letters:
                description: Letters are the first 200 matches of a preview. They
                  hold no payload, key or error text.
                items:
                  description: ListedLetter is one dead letter or parked row.
                  properties:
                    attempts:
                      description: Attempts is how many deliveries failed, where that
                        is known.
                      format: int32
                      type: integer
                    failedAt:
                      description: FailedAt is when it was dead-lettered or parked,
                        where that is known.
                      format: date-time
                      type: string
                    id:
                      description: ID is the message id, if it has one.
                      type: string
                    reason:
                      description: Reason is why, in CamelCase.
                      type: string
                  required:
                  - reason
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              phase:
                description: Phase is Pending, Running, Suspended, Complete or Failed.
                enum:
                - Pending
                - Running
                - Suspended
                - Complete
                - Failed
                type: string
              reserved:
                description: |-
                  Reserved is how much of maxMessages may have been used. It is written ahead of the work, so
                  that the bound holds through a crash of the manager.
                format: int64
                type: integer
              startTime:
                description: StartTime is when work began.
                format: date-time
                type: string
              summary:
                description: Summary says what was done, or what is awaited.
                type: string
              total:
                description: Total is how many messages there were to look at.
                format: int64
                type: integer
              warnings:
                description: Warnings are what a person should know or do, one line
                  each.
                items:
                  type: string
                type: array
                x-kubernetes-list-type: atomic
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
