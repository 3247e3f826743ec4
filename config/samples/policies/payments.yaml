# Money moves once. The refund row, its duplicate marker and the follow-up event share a transaction.
# The call to the card provider cannot, so it is named, with what protects it.
apiVersion: waybill.dev/v1alpha1
kind: DeliveryPolicy
metadata:
  name: refunds
spec:
  connectionRef: {name: kafka}
  kafka:
    topic: refund.requested
    partitions: 6
    retention: 14d
    consumerGroup: refunds
  guarantee: ExactlyOnce
  ordering: PerKey
  boundary:
    type: PostgresTransaction
    covers: table refunds and its outbox
    owner: team-payments
    deduplication:
      keyHeader: refund-id                     # the same on a second click, unlike the message id
      retention: 90d
    sideEffects:
    - name: card-refund
      protection: IdempotencyKey
      recovery: look the refund up at the provider by the same key
  retry:
    maxAttempts: 3
    backoff: {initial: 10s, multiplier: 6}
  durability:
    replicas: 3
    minInSyncReplicas: 2
