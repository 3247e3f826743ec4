package main

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"
)

// shape describes a backlog. Row n has an id that ends in n, and the key n modulo keys.
type shape struct{ rows, bytes, keys int }

func standard(rows int) shape { return shape{rows: rows, bytes: 1024, keys: 10_000} }

// schema is Debezium's table with the order column that Poll needs, so that all read the same rows.
const schema = `
	CREATE TABLE outboxevent (seq bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, id uuid NOT NULL,
		aggregatetype varchar(255) NOT NULL, aggregateid varchar(255) NOT NULL, type varchar(255) NOT NULL, payload jsonb);
	CREATE PUBLICATION outbox FOR TABLE outboxevent WITH (publish = 'insert');
	CREATE TABLE payloads (n integer PRIMARY KEY, payload jsonb NOT NULL);
	ALTER TABLE payloads ALTER payload SET STORAGE EXTERNAL;
	CREATE PROCEDURE fill(first bigint, last bigint, step integer, keys integer, variety integer) LANGUAGE plpgsql AS $$
	BEGIN
		FOR i IN first..last BY step LOOP
			INSERT INTO outboxevent (id, aggregatetype, aggregateid, type, payload)
			SELECT (left(md5(i::text), 20) || lpad(to_hex(i), 12, '0'))::uuid, 'Order', 'order-' || i % keys, 'OrderPlaced', payload
			FROM payloads WHERE n = i % variety;
			IF i < last THEN COMMIT; END IF;
		END LOOP;
	END $$`

// database holds a backlog twice: in its table, and in a slot of the same name that readers copy.
type database struct {
	shape
	name, url string
	pool      *pgxpool.Pool
	variety   int
	// end is the WAL position after the backlog.
	end string
}

func (b *bench) createDatabase(ctx context.Context, template string) (*database, error) {
	address, err := url.Parse(b.servers.PostgresURL)
	if err != nil {
		return nil, err
	}
	db := &database{name: b.newName()}
	address.Path = "/" + db.name
	db.url = address.String()
	if _, err := b.postgres.Exec(ctx, "CREATE DATABASE "+db.name+" TEMPLATE "+template+" STRATEGY file_copy"); err != nil {
		return nil, err
	}
	db.pool, err = pgxpool.New(context.WithoutCancel(ctx), db.url)
	return db, err
}

// backlog returns a database that is shared, and so must not be changed.
func (b *bench) backlog(ctx context.Context, s shape) (db *database, err error) {
	if b.backlogs[s] == nil {
		if db, err = b.load(ctx, s); err != nil {
			return nil, err
		}
		b.backlogs[s] = db
	}
	return b.backlogs[s], nil
}

// load writes a backlog, one row a transaction.
func (b *bench) load(ctx context.Context, s shape) (_ *database, err error) {
	began := time.Now()
	db, err := b.createDatabase(ctx, "template0")
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, b.drop(db))
		}
	}()
	orders := payloads(s.bytes)
	db.shape, db.variety = s, len(orders)
	if _, err := db.pool.Exec(ctx, schema); err != nil {
		return nil, err
	}
	if _, err := db.pool.Exec(ctx, `INSERT INTO payloads SELECT n - 1, p::jsonb FROM unnest($1::text[]) WITH ORDINALITY u (p, n)`, orders); err != nil {
		return nil, err
	}
	if _, err := db.pool.Exec(ctx, `SELECT pg_create_logical_replication_slot($1, 'pgoutput')`, db.name); err != nil {
		return nil, err
	}
	// Each key has one writer, so that its rows commit in the order of their numbers.
	writers := 2 - s.keys%2
	var group errgroup.Group
	for first := range writers {
		group.Go(func() error {
			conn, err := db.pool.Acquire(ctx)
			if err != nil {
				return err
			}
			defer conn.Release()
			if _, err := conn.Exec(ctx, "SET synchronous_commit = off"); err != nil {
				return err
			}
			_, err = conn.Exec(ctx, fmt.Sprintf("CALL fill(%d, %d, %d, %d, %d)", first, s.rows-1, writers, s.keys, db.variety))
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	db.pool.Reset()
	if err := db.pool.QueryRow(ctx, `SELECT pg_current_wal_insert_lsn()::text`).Scan(&db.end); err != nil {
		return nil, err
	}
	if s.rows == 0 {
		return db, nil
	}
	// Otherwise the server would do these in the middle of someone's round.
	for _, sql := range []string{"VACUUM (ANALYZE) outboxevent", "CHECKPOINT"} {
		if _, err := db.pool.Exec(ctx, sql); err != nil {
			return nil, err
		}
	}
	progress("   loaded %d rows of %d bytes in %s", s.rows, s.bytes, time.Since(began).Round(time.Second))
	return db, nil
}

// insert commits row n.
func (db *database) insert(ctx context.Context, n int) error {
	_, err := db.pool.Exec(ctx, "CALL fill($1, $1, 1, $2, $3)", n, db.keys, db.variety)
	return err
}

// clone copies the table, for a reader that deletes what it has sent.
func (b *bench) clone(ctx context.Context, db *database) (*database, error) {
	db.pool.Reset() // a template must have no connection
	copied, err := b.createDatabase(ctx, db.name)
	if err == nil {
		copied.shape, copied.variety = db.shape, db.variety
	}
	return copied, err
}

// copySlot gives a reader a slot of its own at the start of the backlog.
func (b *bench) copySlot(ctx context.Context, db *database) (slot string, drop func() error, err error) {
	slot = b.newName()
	_, err = db.pool.Exec(ctx, `SELECT pg_copy_logical_replication_slot($1, $2)`, db.name, slot)
	return slot, func() error {
		return await(context.Background(), func() (gone bool, err error) {
			err = b.postgres.QueryRow(context.Background(), `SELECT count(CASE WHEN NOT active THEN pg_drop_replication_slot(slot_name)::text END) = count(*)
				FROM pg_replication_slots WHERE slot_name = $1`, slot).Scan(&gone)
			return gone, err
		})
	}, err
}

func (b *bench) drop(db *database) error {
	db.pool.Close()
	_, err := b.postgres.Exec(context.Background(), "DROP DATABASE "+db.name+" WITH (FORCE)")
	return err
}

func (b *bench) dropBacklog(s shape) error {
	db := b.backlogs[s]
	if db == nil {
		return nil
	}
	delete(b.backlogs, s)
	return b.drop(db)
}

// dropSlots leaves one backlog, in its table alone. Poll has no slot, and another reader's would keep
// the server from reusing its WAL files, so that each of Poll's deletes paid for new ones.
func (b *bench) dropSlots(ctx context.Context, keep shape) error {
	for s := range b.backlogs {
		if s != keep {
			if err := b.dropBacklog(s); err != nil {
				return err
			}
		}
	}
	db, err := b.backlog(ctx, keep)
	if err == nil {
		_, err = db.pool.Exec(ctx, "SELECT pg_drop_replication_slot($1)", db.name)
	}
	return err
}

func (b *bench) dropBacklogs() (err error) {
	for s := range b.backlogs {
		err = errors.Join(err, b.dropBacklog(s))
	}
	return err
}
