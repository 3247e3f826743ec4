package chaos

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/hack/sandbox"
	"github.com/waybill-operator/waybill/test/testenv"
)

// replicated is a PostgreSQL primary with a synchronous standby, set up as docs/wal.md asks.
type replicated struct {
	// service always leads to the primary, and url through it.
	service *testenv.Proxy
	url     string

	dir string
	// mu is held for as long as a fault changes the servers.
	mu               sync.Mutex
	primary, standby *sandbox.Postgres
	standbys         int
}

// standbySlot is also the standby's name.
const standbySlot = "standby"

var postgresConfig = sandbox.PostgresConfig{Settings: map[string]string{
	"cluster_name": standbySlot, "primary_slot_name": standbySlot, "hot_standby_feedback": "on", "sync_replication_slots": "on",
	"wal_retrieve_retry_interval": "200ms", "wal_receiver_status_interval": "1s", "shared_buffers": "256MB",
	// This keeps recovery from a crash short.
	"checkpoint_timeout": "30s",
}}

func startReplicated(t *testing.T) *replicated {
	p := &replicated{dir: t.TempDir(), primary: testenv.StartPostgres(t, postgresConfig)}
	t.Cleanup(func() {
		for _, server := range []*sandbox.Postgres{p.primary, p.standby} {
			if server != nil {
				assert.NoError(t, server.Kill())
			}
		}
	})
	p.service, p.url = testenv.ProxyURL(t, p.primary.URL())
	require.NoError(t, p.addStandby(t.Context()))
	return p
}

// ask runs statements on a connection of their own, and returns the last one's single value if it has one.
func ask(ctx context.Context, url string, statements ...string) (value string, err error) {
	conn, err := pgx.Connect(ctx, url)
	if err != nil {
		return "", err
	}
	defer func() { _ = conn.Close(ctx) }()
	for _, statement := range statements {
		results, err := conn.PgConn().Exec(ctx, statement).ReadAll()
		if err != nil {
			return "", fmt.Errorf("%s: %w", statement, err)
		}
		if rows := results[0].Rows; len(rows) > 0 {
			value = string(rows[0][0])
		}
	}
	return value, nil
}

func (p *replicated) addStandby(ctx context.Context) (err error) {
	if _, err := ask(ctx, p.primary.URL(), "SELECT pg_create_physical_replication_slot('"+standbySlot+"', true)"); err != nil {
		return err
	}
	p.standbys++
	if p.standby, err = p.primary.StartStandby(ctx, filepath.Join(p.dir, fmt.Sprint(p.standbys)), postgresConfig); err != nil {
		return err
	}
	// These come after the copy, so the standby has neither when it is promoted.
	_, err = ask(ctx, p.primary.URL(), "ALTER SYSTEM SET synchronous_standby_names = '"+standbySlot+"'",
		"ALTER SYSTEM SET synchronized_standby_slots = '"+standbySlot+"'", "SELECT pg_reload_conf()")
	return errors.Join(err, p.awaitStandby(ctx))
}

// awaitStandby waits until the standby has every commit that the primary has made so far.
func (p *replicated) awaitStandby(ctx context.Context) error {
	position, err := ask(ctx, p.primary.URL(), "SELECT pg_current_wal_flush_lsn()")
	if err != nil {
		return err
	}
	return sandbox.Await(ctx, func(ctx context.Context) error {
		ready, err := ask(ctx, p.primary.URL(), "SELECT count(*) FROM pg_stat_replication JOIN pg_replication_slots ON pid = active_pid"+
			" WHERE slot_name = '"+standbySlot+"' AND sync_state = 'sync' AND flush_lsn >= '"+position+"'")
		if err == nil && ready != "1" {
			err = errors.New("the standby is not yet synchronous")
		}
		return err
	})
}

// awaitSlots waits until the relays' slots would survive a failover. Before that, one is a gap, which needs a person.
func (p *replicated) awaitSlots(ctx context.Context) error {
	const slots = "SELECT count(*) FROM pg_replication_slots WHERE failover AND NOT temporary AND invalidation_reason IS NULL"
	return sandbox.Await(ctx, func(ctx context.Context) error {
		// The snapshot lets the slots move past the standby's start, and the reload wakes its worker.
		want, err := ask(ctx, p.primary.URL(), "SELECT pg_log_standby_snapshot()", slots)
		have, standbyErr := ask(ctx, p.standby.URL(), "SELECT pg_reload_conf()", slots)
		if err = errors.Join(err, standbyErr); err == nil && have != want {
			err = fmt.Errorf("the standby has %s of %s slots", have, want)
		}
		return err
	})
}

func (p *replicated) crash(s *strike) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.primary.Kill(); err != nil {
		return err
	}
	s.hold()
	if err := p.primary.Start(s.ctx); err != nil {
		return err
	}
	s.end()
	return p.awaitStandby(s.ctx)
}

func (p *replicated) failOver(s *strike) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.awaitSlots(s.ctx); err != nil {
		return err
	}
	if err := errors.Join(p.primary.Kill(), os.RemoveAll(p.primary.DataDir)); err != nil {
		return err
	}
	p.primary, p.standby = p.standby, nil
	if err := p.primary.Promote(s.ctx); err != nil {
		return err
	}
	p.service.Retarget(p.primary.Addr)
	s.end()
	return p.addStandby(s.ctx)
}
