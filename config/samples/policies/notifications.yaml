# A service in any language gets each message as an HTTP POST. Mail cannot be taken back, so a ledger
# keeps a redelivery from sending it twice. A notice that failed a week ago is not worth sending.
apiVersion: waybill.dev/v1alpha1
kind: DeliveryPolicy
metadata:
  name: shipping-mail
spec:
  connectionRef: {name: rabbitmq}
  rabbitmq:
    exchange: orders
    routingKeys: [order.shipped]
    queue: notifications.shipping
  boundary:
    owner: team-notifications
    sideEffects:
    - name: shipping-email
      protection: Ledger
      recovery: search the mail provider's log for the message id
  retry:
    maxAttempts: 3
    backoff: {initial: 1m, multiplier: 10}
  deadLetter:
    retention: 7d
  dispatch:
    service: {name: notifications, port: 8080, path: /shipped}
