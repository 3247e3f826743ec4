"""Kafka retries nothing, so this retries in place and writes the dead letter itself."""

import logging
import time
from datetime import datetime, timezone
from os import environ as env

from confluent_kafka import Consumer, KafkaException, Producer

from handler import reserve
from inbox import Inbox

topic, group = env["WAYBILL_KAFKA_TOPIC"], env["WAYBILL_KAFKA_GROUP"]
delays_ms = [int(ms) for ms in env["WAYBILL_RETRY_DELAYS_MS"].split(",") if ms]
cluster = {"bootstrap.servers": env["WAYBILL_KAFKA_BOOTSTRAP_SERVERS"]}  # add TLS and SASL here

inbox = Inbox(f"kafka:{group}:{topic}", time.sleep)
# Trap: a dead letter is larger than its message, which may already be at the client's limit.
producer = Producer({**cluster, "enable.idempotence": True, "message.max.bytes": 8 << 20})
consumer = Consumer({
    **cluster,
    "group.id": group,
    "auto.offset.reset": "earliest",
    # Trap: by default an offset is stored, and soon committed, when poll returns its message.
    "enable.auto.offset.store": False,
    # Trap: a member that sleeps past this is expelled, and its attempts start again elsewhere.
    "max.poll.interval.ms": sum(delays_ms) + 300_000,
})
consumer.subscribe([topic, env["WAYBILL_KAFKA_REPLAY_TOPIC"]])


def dead_letter(record, message_id, error):
    letter = {
        "format": "1",
        "reason": "AttemptsExhausted",
        "attempts": str(len(delays_ms) + 1),
        "failed-at": datetime.now(timezone.utc).isoformat(),
        "error": type(error).__name__,
        "origin-topic": topic,
    }
    headers = [h for h in record.headers() or [] if h[0] != "id" and not h[0].startswith("waybill-letter-")]
    headers += [("id", message_id), *((f"waybill-letter-{name}", value) for name, value in letter.items())]
    results = []
    producer.produce(env["WAYBILL_KAFKA_DLQ_TOPIC"], record.value(), record.key(), headers=headers,
                     on_delivery=lambda failure, _: results.append(failure))
    producer.flush()
    # Trap: flush also returns after a failure. Exit, so that the offset stays where it is.
    if results != [None]:
        raise SystemExit(f"the dead letter was not stored: {results}")


def handle(record):
    position = f"{record.topic()}/{record.partition()}/{record.offset()}"
    message_id = dict(record.headers() or []).get("id") or position.encode()
    for delay_ms in [*delays_ms, None]:
        try:
            return inbox.once(message_id.decode(), reserve, record.value())
        except Exception as error:
            logging.exception("message %s failed", position)
            if delay_ms is None:
                return dead_letter(record, message_id, error)
            time.sleep(delay_ms / 1000)


while True:
    record = consumer.poll(1)
    if record is None:
        continue
    if record.error():
        raise KafkaException(record.error())
    handle(record)
    consumer.store_offsets(record)  # after the commit or the dead letter
