apiVersion: kafka.strimzi.io/v1beta2
kind: KafkaConnector
metadata:
  name: legacy
  namespace: shop
spec:
  class: io.debezium.connector.postgresql.PostgresConnector
  tasksMax: 1
  config:
    database.port: 5432
    database.password: ${secrets:shop/db:password}
    plugin.name: pgoutput
    table.include.list: public.outboxevent
    key.converter: org.apache.kafka.connect.json.JsonConverter
    value.converter: org.apache.kafka.connect.json.JsonConverter
    value.converter.schemas.enable: false
    transforms: router
    transforms.router.type: io.debezium.transforms.outbox.EventRouter
    transforms.router.table.expand.json.payload: true
