"""The broker delays, counts and dead-letters whatever is rejected without requeue."""

import logging
from os import environ as env

import pika

from handler import reserve
from inbox import Inbox

queue = env["WAYBILL_RABBITMQ_QUEUE"]
connection = pika.BlockingConnection(pika.URLParameters(env["AMQP_URL"]))
channel = connection.channel()
# Trap: with no prefetch bound, the broker sends this process the whole queue.
channel.basic_qos(prefetch_count=int(env["WAYBILL_CONCURRENCY"]))
# Trap: time.sleep would stop the heartbeats. connection.sleep sends them.
inbox = Inbox(f"rabbitmq:{env['WAYBILL_RABBITMQ_VHOST']}:{queue}", connection.sleep)

for delivery, properties, body in channel.consume(queue, auto_ack=False):
    try:
        inbox.once(properties.message_id, reserve, body)
    except Exception:
        logging.exception("message %s failed", properties.message_id)
        # Trap: requeue defaults to True, which redelivers at once with no delay.
        channel.basic_reject(delivery.delivery_tag, requeue=False)
    else:
        channel.basic_ack(delivery.delivery_tag)  # after the commit, and for a repeat too
raise SystemExit("the broker cancelled the subscription")
