# Evicting twice is harmless and missing an eviction is not, so retries are quick and nothing
# removes duplicates. A dead letter matters only until the cache entry would have expired anyway.
apiVersion: waybill.dev/v1alpha1
kind: DeliveryPolicy
metadata:
  name: catalog-cache
spec:
  connectionRef: {name: rabbitmq}
  rabbitmq:
    exchange: catalog
    routingKeys: ["product.*"]
    queue: storefront.cache
  boundary:
    owner: team-storefront
    deduplication:
      strategy: Idempotent
  processing:
    timeout: 2s
    concurrency: 128
  retry:
    maxAttempts: 3
    backoff: {initial: 100ms, multiplier: 10}
  deadLetter:
    retention: 1d
