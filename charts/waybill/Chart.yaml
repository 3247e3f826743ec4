apiVersion: v2
name: waybill
description: Builds delivery guarantees on RabbitMQ and Kafka, and keeps checking that they hold.
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.31.0-0"
keywords: [kafka, rabbitmq, outbox, operator]
