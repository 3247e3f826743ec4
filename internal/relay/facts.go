package relay

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/waybill-operator/waybill/internal/relayspec"
	"github.com/waybill-operator/waybill/internal/source"
)

// observe reads the facts again and again until ctx ends. Now and then it
// checks the table too, and ends the session if that has changed.
func (r *Relay) observe(ctx context.Context, s *Session, mode mode) error {
	const roundsPerInspection = 4
	var horizon horizonWatch
	for round := 1; ; round++ {
		began := time.Now()
		bounded, cancel := context.WithTimeout(ctx, queryTimeout)
		facts, err := s.readFacts(bounded, mode)
		if err == nil {
			facts.Database.VacuumBlocker, err = horizon.blocker(bounded, s, r.timing.vacuumPatience)
		}
		if err == nil && round%roundsPerInspection == 0 {
			err = s.checkUnchanged(bounded)
		}
		cancel()
		if err != nil {
			return err
		}
		r.state.observed(facts)
		// Counting a large table must not become the relay's main work.
		if !source.Sleep(ctx, min(max(r.timing.observe, 20*time.Since(began)), 10*r.timing.observe)) {
			return nil
		}
	}
}

func (s *Session) checkUnchanged(ctx context.Context) error {
	now, err := s.inspect(ctx)
	if errors.Is(err, errNoTable) || err == nil && !reflect.DeepEqual(now, s.Table) {
		return mismatch(fmt.Sprintf("table %s has been altered or replaced", s.Table.SQL()), "The relay is checking it afresh.")
	}
	return err
}

func (s *Session) readFacts(ctx context.Context, mode mode) (*relayspec.Facts, error) {
	facts := &relayspec.Facts{ObservedAt: time.Now().UTC(), Parked: relayspec.Parked{Table: s.Table.Schema + "." + s.Table.suffixed("_parked")}}
	if err := mode.observe(ctx, s, facts); err != nil {
		return nil, fmt.Errorf("measure the backlog: %w", err)
	}

	rows, _ := s.DB.Query(ctx, `SELECT reason, left(topic, 256), count(*), min(detail), min(parked_at), (sum(count(*)) OVER ())::int8
		FROM `+s.Table.parkedSQL()+` GROUP BY 1, 2 ORDER BY reason = $1, 3 DESC, 1, 2 LIMIT 10`, string(relayspec.ParkQueued))
	var group relayspec.ParkedGroup
	_, err := pgx.ForEachRow(rows, []any{&group.Reason, &group.Topic, &group.Rows, &group.Detail, &group.Since, &facts.Parked.Rows}, func() error {
		facts.Parked.Groups = append(facts.Parked.Groups, group)
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("count the parked rows: %w", err)
	}

	// Only what any role may read is used. A physical walsender has no database.
	db := &facts.Database
	err = s.DB.QueryRow(ctx, `SELECT current_setting('server_version_num')::int, current_setting('fsync')::boolean, current_setting('synchronous_commit'),
		current_setting('synchronous_standby_names') <> '' AND current_setting('synchronous_commit') NOT IN ('off', 'local'),
		(SELECT count(*) FROM pg_stat_replication JOIN pg_stat_activity a USING (pid) WHERE a.datid IS NULL)`,
	).Scan(&db.Version, &db.Fsync, &db.SynchronousCommit, &db.SynchronousReplication, &db.Standbys)
	if err != nil {
		return nil, fmt.Errorf("read the server's settings: %w", err)
	}
	return facts, nil
}

// horizonWatch times the oldest snapshot itself, since the start of another
// role's transaction is hidden from an ordinary one.
type horizonWatch struct {
	holder, xmin string
	since        time.Time
}

func (w *horizonWatch) blocker(ctx context.Context, s *Session, patience time.Duration) (*relayspec.VacuumBlocker, error) {
	var found relayspec.VacuumBlocker
	var xmin string
	err := s.DB.QueryRow(ctx, `SELECT holder, remedy, horizon::text, coalesce(extract(epoch FROM clock_timestamp() - began), 0)::float8 FROM (
			SELECT format('backend %s (user %s, application %s)', pid, usename, coalesce(NULLIF(application_name, ''), 'unnamed')),
				format('End its transaction, or run: SELECT pg_terminate_backend(%s);', pid), coalesce(backend_xmin, backend_xid), xact_start
			FROM pg_stat_activity WHERE (datname = current_database() OR datid IS NULL) AND usename IS NOT NULL AND pid <> pg_backend_pid()
			UNION ALL SELECT format('prepared transaction %L', gid), 'Commit it or roll it back.', transaction, prepared
			FROM pg_prepared_xacts WHERE database = current_database()
			UNION ALL SELECT format('replication slot %s', slot_name), 'End the long query on its standby, or drop the slot if it is unused.', xmin, NULL
			FROM pg_replication_slots
		) held(holder, remedy, horizon, began) WHERE horizon IS NOT NULL ORDER BY age(horizon) DESC, began, holder LIMIT 1`,
	).Scan(&found.Holder, &found.Remedy, &xmin, &found.AgeSeconds)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("look for old snapshots: %w", err)
	}
	if found.Holder != w.holder || xmin != w.xmin {
		*w = horizonWatch{found.Holder, xmin, time.Now()}
	}
	if found.AgeSeconds = max(found.AgeSeconds, time.Since(w.since).Seconds()); found.AgeSeconds < patience.Seconds() {
		return nil, nil
	}
	return &found, nil
}
