# Choose a broker with SPRING_PROFILES_ACTIVE=rabbitmq or kafka, and the database with SPRING_DATASOURCE_URL.
spring.config.activate.on-profile: rabbitmq
recipe.consumer: rabbitmq:${WAYBILL_RABBITMQ_VHOST}:${WAYBILL_RABBITMQ_QUEUE}
spring.rabbitmq:
  addresses: ${AMQP_URL}
  listener.simple:
    # Trap: by default a failed message is requeued, and comes back at once with no delay.
    default-requeue-rejected: false
    # AUTO acks when the listener has returned. It is NONE that acks on delivery.
    acknowledge-mode: auto
    prefetch: ${WAYBILL_CONCURRENCY}
---
spring.config.activate.on-profile: kafka
recipe.consumer: kafka:${WAYBILL_KAFKA_GROUP}:${WAYBILL_KAFKA_TOPIC}
spring.kafka:
  bootstrap-servers: ${WAYBILL_KAFKA_BOOTSTRAP_SERVERS}
  consumer:
    group-id: ${WAYBILL_KAFKA_GROUP}
    # Trap: by default a group with no offsets skips all that is already there.
    auto-offset-reset: earliest
    # Trap: by default records of aborted transactions are read too.
    isolation-level: read_committed
    # Bytes in and bytes out, so that a dead letter is the original and no deserializer can fail.
    key-deserializer: org.apache.kafka.common.serialization.ByteArrayDeserializer
    value-deserializer: org.apache.kafka.common.serialization.ByteArrayDeserializer
    # Trap: this must exceed the longest retry delay, or the member is expelled and the attempts start again.
    properties.max.poll.interval.ms: 1800000
  producer:
    key-serializer: org.apache.kafka.common.serialization.ByteArraySerializer
    value-serializer: org.apache.kafka.common.serialization.ByteArraySerializer
    # Trap: a dead letter is larger than its message, which may already be at the client's limit.
    properties.max.request.size: 8388608
