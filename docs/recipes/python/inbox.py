"""Runs a handler in the transaction that stores the message's marker."""

import logging
import os

import psycopg

MARK = """INSERT INTO waybill_inbox (consumer, key) VALUES (%s, %s)
          ON CONFLICT (consumer, key) DO NOTHING"""


class Inbox:
    def __init__(self, consumer, sleep):
        self.consumer, self.sleep, self.db = consumer, sleep, None

    def once(self, message_id, handler, body):
        """Returns when the effect has committed, now or earlier. Waits out a database outage."""
        if not message_id:
            raise ValueError("the message has no id, so a repeat could not be recognised")
        while True:
            try:
                self.db = self.db or psycopg.connect(os.environ["POSTGRES_URL"], autocommit=True, connect_timeout=5)
                with self.db.transaction():
                    self.db.execute("SET LOCAL synchronous_commit = on")
                    if self.db.execute(MARK, (self.consumer, message_id)).rowcount == 1:
                        handler(self.db, body)
                return
            except psycopg.OperationalError as error:
                if self.db and not self.db.closed:
                    raise  # the database is there, so this is the message's failure
                logging.warning("waiting for the database: %s", error)
                self.db = None
                self.sleep(1)
