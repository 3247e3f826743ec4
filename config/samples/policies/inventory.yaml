# Stock is returned once for each order: a unique key on the order id refuses a second copy.
apiVersion: waybill.dev/v1alpha1
kind: DeliveryPolicy
metadata:
  name: restock
spec:
  connectionRef: {name: rabbitmq}
  rabbitmq:
    exchange: orders
    routingKeys: [order.cancelled, order.returned]
    queue: inventory.restock
  guarantee: ExactlyOnce
  boundary:
    type: PostgresTransaction
    covers: table stock_movements
    owner: team-inventory
    deduplication:
      strategy: BusinessKey
  retry:
    maxAttempts: 3
    backoff: {initial: 2s, multiplier: 10}
