# A namespace as a manager might leave it. Tests put the present in place of NOW.
apiVersion: waybill.dev/v1alpha1
kind: OutboxRelay
metadata: {name: orders}
spec:
  source: {postgres: {secretRef: {name: postgres}, table: outbox}}
  connectionRef: {name: rabbitmq}
  rabbitmq: {exchange: orders}
status:
  observedGeneration: 1
  lastAuditTime: NOW
  outbox: {backlog: "0", parked: "0"}
  publish: {name: Publish, reason: Confirmed, state: Verified, summary: waits for confirms and returns}
  conditions:
  - {type: Ready, status: "True", reason: Ready, message: relaying public.outbox, lastTransitionTime: NOW}
---
apiVersion: waybill.dev/v1alpha1
kind: DeliveryPolicy
metadata: {name: inventory}
spec:
  connectionRef: {name: rabbitmq}
  workloadRef: {kind: Deployment, name: inventory}
  rabbitmq: {exchange: orders, routingKeys: [order.placed], queue: inventory.orders}
  guarantee: ExactlyOnce
  boundary: {type: PostgresTransaction}
  retry: {maxAttempts: 4, backoff: {initial: 1s, multiplier: 2}}
status:
  observedGeneration: 1
  lastAuditTime: NOW
  guarantee: {boundary: PostgresTransaction, effective: None, state: Broken}
  summary: "Messages can be lost: dead letters expire."
  warnings: ["DeadLetter: exclude inventory.orders.dlq from broker policy ha-all."]
  boundaries:
  - name: Publish
    reason: Confirmed
    state: Verified
    summary: relay orders waits for confirms and returns
    terms: {ackPoint: the broker's confirm, commitPoint: the producer's PostgreSQL commit, owner: the relay, recovery: send again with the same id}
  - {name: Storage, reason: Quorum, state: Verified, summary: "quorum queue, 3 of 3 members online"}
  - {name: Delivery, reason: ManualAck, state: Verified, summary: every consumer acks by hand}
  - {name: Retry, reason: Ladder, state: Verified, summary: "4 attempts, by the broker"}
  - {name: DeadLetter, reason: Expires, state: Broken, summary: policy ha-all expires dead letters after 1d}
  - {name: Effect, reason: Marker, state: Declared, summary: marker and effect share one transaction}
---
apiVersion: waybill.dev/v1alpha1
kind: DeliveryPolicy
metadata: {name: notifications}
spec:
  connectionRef: {name: rabbitmq}
  rabbitmq: {exchange: orders, routingKeys: ["order.#"], queue: notifications}
  retry: {maxAttempts: 1}
  dispatch: {service: {name: notifications, port: 8080, path: /events}}
status:
  observedGeneration: 1
  lastAuditTime: NOW
  guarantee: {effective: AtLeastOnce, state: AtRisk}
  summary: The guarantee holds, but Storage is at risk.
  boundaries:
  - {name: Storage, reason: MemberDown, state: AtRisk, summary: 2 of 3 members online}
  - {name: Delivery, reason: ManualAck, state: Verified, summary: the dispatcher acks by hand}
  - {name: DeadLetter, reason: Kept, state: Verified, summary: kept for ever}
  - {name: Effect, reason: Handler, state: Declared, summary: the service takes repeats}
---
apiVersion: waybill.dev/v1alpha1
kind: DeliveryPolicy
metadata: {name: archive}
spec:
  connectionRef: {name: kafka}
  kafka: {topic: order.archived}
status:
  observedGeneration: 1
  lastAuditTime: NOW
  guarantee: {effective: AtLeastOnce, state: Verified}
  summary: The topic keeps what it has confirmed.
  boundaries:
  - {name: Storage, reason: Replicated, state: Verified, summary: 3 replicas}
