"""Your code. It writes through db, and raises to have the message retried."""

import json


def reserve(db, body):
    db.execute("INSERT INTO reservations (order_id) VALUES (%s)", (json.loads(body)["order"],))
