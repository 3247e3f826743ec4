# Gives the notifications that failed before a fix a new set of attempts.
apiVersion: waybill.dev/v1alpha1
kind: DeadLetterReplay
metadata:
  name: notifications-after-fix
spec:
  targetRef: {kind: DeliveryPolicy, name: notifications}
  action: Replay
  filter:
    before: "2027-01-02T12:00:00Z"
  maxMessages: 500
  ratePerSecond: 100
  reason: The mail template is fixed.
