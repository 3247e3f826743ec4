CREATE TABLE IF NOT EXISTS products (name text PRIMARY KEY, cents integer NOT NULL);
INSERT INTO products VALUES ('kettle', 3500) ON CONFLICT DO NOTHING;

CREATE TABLE IF NOT EXISTS orders (id uuid PRIMARY KEY DEFAULT gen_random_uuid(), product text NOT NULL);

-- No table below is unique on order_id, so nothing but Waybill prevents a second row.
CREATE TABLE IF NOT EXISTS reservations (order_id uuid NOT NULL, product text NOT NULL);
CREATE TABLE IF NOT EXISTS payments (order_id uuid NOT NULL, charge text NOT NULL);

-- The provider's own records. It honours idempotency keys for charges, and not for mail.
CREATE TABLE IF NOT EXISTS provider_charges (
  id uuid PRIMARY KEY DEFAULT gen_random_uuid(), key text NOT NULL UNIQUE, order_id uuid NOT NULL, cents integer NOT NULL);
CREATE TABLE IF NOT EXISTS provider_mails (
  id uuid PRIMARY KEY DEFAULT gen_random_uuid(), key text NOT NULL, order_id uuid NOT NULL, cents integer NOT NULL);
