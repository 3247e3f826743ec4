package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/waybill-operator/waybill/internal/relayspec"
	"github.com/waybill-operator/waybill/test/relayproc"
)

// mover starts something that moves a database's rows to a destination.
type mover func(context.Context, *database, *destination) (*moving, error)

// moving is a mover at work.
type moving struct {
	// pid is zero for one that runs in this process, whose CPU and memory are then not reported.
	pid int
	// db is the database that it reads.
	db *database
	// began starts its clock. If it is zero the clock, and the count of CPU, start when ready returns.
	began time.Time
	ready func(*tally) error
	// settled says that the backlog is settled in the database. Nil leaves that out of the time.
	settled func() (bool, error)
	// failure says why nothing is coming, if it knows.
	failure func() error
	stop    func() error
}

// waybill runs the relay on its defaults: the config says only where things are.
func (b *bench) waybill(mode relayspec.Mode) mover {
	return func(ctx context.Context, db *database, to *destination) (_ *moving, err error) {
		config := relayspec.Config{Owner: "bench", Connection: to.connection, Postgres: relayspec.Postgres{
			Table: "outboxevent", Format: relayspec.FormatDebezium, Mode: mode, Columns: relayspec.Columns{TopicTemplate: to.name},
		}}
		if to.connection.RabbitMQ != nil {
			config.RabbitMQ.Exchange = to.name
		}
		var (
			settledSQL string
			release    func() error
		)
		if mode == relayspec.ModePoll {
			if db, err = b.clone(ctx, db); err != nil {
				return nil, err
			}
			release = func() error { return b.drop(db) }
			settledSQL = fmt.Sprintf("SELECT NOT EXISTS (SELECT FROM outboxevent WHERE seq = %d)", db.rows)
		} else {
			slot, dropSlot, err := b.copySlot(ctx, db)
			if err != nil {
				return nil, err
			}
			config.Postgres.WAL = relayspec.WAL{Slot: slot, Publication: "outbox"}
			release = func() error {
				_, err := db.pool.Exec(context.Background(), "DROP TABLE IF EXISTS waybill_slots")
				return errors.Join(err, dropSlot())
			}
			settledSQL = fmt.Sprintf("SELECT confirmed_flush_lsn >= '%s' FROM pg_replication_slots WHERE slot_name = '%s'", db.end, slot)
		}
		config.Postgres.URI = db.url

		name := b.newName()
		flags, err := b.profileFlags(fmt.Sprintf("%s-%d.pprof", mode, b.names))
		if err != nil {
			return nil, errors.Join(err, release())
		}
		began := time.Now()
		relay, err := relayproc.Start(ctx, b.relayBuild, filepath.Join(b.dir, name), config, flags...)
		if err != nil {
			return nil, errors.Join(err, release())
		}
		return &moving{
			pid: relay.PID(), db: db, began: began,
			settled: func() (settled bool, err error) {
				err = db.pool.QueryRow(ctx, settledSQL).Scan(&settled)
				return settled, err
			},
			failure: func() error {
				status, err := relay.Status(ctx)
				if !relay.Running() || err == nil && status.Problem != nil {
					return fmt.Errorf("the relay is stuck:\n%s", relay.LogTail())
				}
				return nil
			},
			stop: func() error {
				err := relay.Stop()
				if err == nil && mode == relayspec.ModePoll {
					err = db.checkSettled()
				}
				return errors.Join(err, release())
			},
		}, nil
	}
}

// checkSettled proves what the clock took from the last row alone, as a scan would have added to the time.
func (db *database) checkSettled() error {
	var left int
	err := db.pool.QueryRow(context.Background(), "SELECT count(*) FROM outboxevent WHERE seq <= $1", db.rows).Scan(&left)
	if err == nil && left > 0 {
		return fmt.Errorf("%d rows of the backlog are still in the table", left)
	}
	return err
}

func (b *bench) profileFlags(file string) ([]string, error) {
	if b.profiles == "" {
		return nil, nil
	}
	path, err := filepath.Abs(filepath.Join(b.profiles, file))
	if err != nil {
		return nil, err
	}
	progress("   profile: %s", path)
	return []string{"--cpu-profile", path}, os.MkdirAll(b.profiles, 0o750)
}
