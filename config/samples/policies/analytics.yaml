# Page views feed a dashboard. Losing a few in a crash is better than counting them twice.
apiVersion: waybill.dev/v1alpha1
kind: DeliveryPolicy
metadata:
  name: page-views
spec:
  connectionRef: {name: kafka}
  kafka:
    topic: web.page-viewed
    partitions: 6
    retention: 1d
    consumerGroup: analytics
    startFrom: Latest
  guarantee: AtMostOnce
  rationale: the dashboard shows trends, and the nightly job recounts from the access logs
  processing:
    concurrency: 512
