-- The marker table, format version 1. Consumers in any language can share it.
CREATE TABLE "waybill_inbox" (
  consumer     text COLLATE "C" NOT NULL,
  key          text COLLATE "C" NOT NULL,
  processed_at timestamptz NOT NULL DEFAULT now(),
  PRIMARY KEY (consumer, key)
);
CREATE INDEX ON "waybill_inbox" (consumer, processed_at);
COMMENT ON TABLE "waybill_inbox" IS 'waybill inbox, version 1';

-- The recipes' own effect. It has no unique key, so a repeat would show.
CREATE TABLE reservations (order_id text NOT NULL);
