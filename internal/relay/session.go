package relay

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/waybill-operator/waybill/internal/relayspec"
	"github.com/waybill-operator/waybill/internal/source"
)

// Session is one stretch of work on a checked table. Whatever goes wrong with
// the database ends it, and the next one remembers nothing.
type Session struct {
	Config relayspec.Config
	// DB prepares no named statement and keeps no session state, for PgBouncer.
	DB *pgxpool.Pool
	// ConnConfig reads the Secret as it is now, for a connection outside DB.
	ConnConfig func() (*pgx.ConnConfig, error)
	Table      *Table
	// Epoch is that of the lease, and Fence an SQL condition that is true only
	// while it is still the latest, on the same run of the same server.
	Epoch int64
	Fence string
	Log   *slog.Logger

	// held is Fence as a condition on the lease's own row.
	held string
}

// runSessions runs one session after another until ctx ends.
func (r *Relay) runSessions(ctx context.Context, config relayspec.Config) {
	holder := "waybill-relay-" + rand.Text()[:12]
	for failures := 0; ctx.Err() == nil; {
		began := time.Now()
		err := r.runSession(ctx, config, holder)
		if err == nil || ctx.Err() != nil {
			continue
		}
		r.state.assume(relayspec.RoleStarting, 0, "")
		if errors.Is(err, errLeaseLost) {
			r.log.Warn("the lease is lost; starting afresh")
		} else {
			r.state.report(sessionProblem, problemOf(err))
		}
		if time.Since(began) > 2*r.timing.maxBackoff {
			failures = 0
		}
		source.Sleep(ctx, r.timing.backoff(failures))
		failures++
	}
}

// runSession returns nil when ctx ends, or when the next session should begin at once.
func (r *Relay) runSession(ctx context.Context, config relayspec.Config, holder string) error {
	s := &Session{Config: config, Log: r.log, ConnConfig: func() (*pgx.ConnConfig, error) { return connConfig(config.Postgres, holder) }}
	var err error
	if s.DB, err = openPool(ctx, s.ConnConfig); err != nil {
		return err
	}
	defer closePool(s.DB)
	if err := s.prepareTables(ctx); err != nil {
		return err
	}
	r.state.found(s.Table)

	lease := &lease{session: s, holder: holder, length: r.timing.lease}
	claim, err := lease.read(ctx)
	switch {
	case err != nil:
		return err
	case claim.owner != config.Owner:
		r.state.assume(relayspec.RoleConflicted, 0, claim.owner)
		r.state.report(sessionProblem, lease.conflict(claim.owner))
		return lease.awaitChange(ctx, claim, r.timing.watch*4)
	case config.Suspend:
		r.state.assume(relayspec.RoleSuspended, 0, "")
		defer r.forgiveSoon()()
		group, ctx := errgroup.WithContext(ctx)
		group.Go(func() error { return r.observe(ctx, s, r.modeFor(config)) })
		group.Go(func() error { return r.runTasks(ctx, s) })
		return group.Wait()
	case !claim.free:
		r.state.assume(relayspec.RoleStandby, 0, "")
		r.state.report(sessionProblem, nil)
		return lease.awaitChange(ctx, claim, r.timing.watch)
	}
	if taken, err := lease.take(ctx, claim); err != nil || !taken {
		return err
	}
	defer lease.release(ctx)
	return r.lead(ctx, s, lease)
}

// forgiveSoon clears the last session's problem once this one has lasted a
// little, so that a fault which strikes on every attempt does not flicker.
func (r *Relay) forgiveSoon() (cancel func() bool) {
	return time.AfterFunc(r.timing.observe/3, func() { r.state.report(sessionProblem, nil) }).Stop
}

// lead does the active replica's work until stopping ends or something fails.
func (r *Relay) lead(stopping context.Context, s *Session, lease *lease) error {
	// Work outlives the request to stop by the grace period.
	ctx, finish := context.WithCancel(context.WithoutCancel(stopping))
	defer finish()
	defer context.AfterFunc(stopping, func() {
		if source.Sleep(ctx, r.timing.grace) {
			finish()
		}
	})()
	r.state.assume(relayspec.RoleActive, s.Epoch, "")

	mode := r.modeFor(s.Config)
	group, working := errgroup.WithContext(ctx)
	group.Go(func() error { return lease.keep(working) })
	group.Go(func() error { return r.observe(working, s, mode) })
	group.Go(func() error { return s.cleanUp(working) })
	group.Go(func() error {
		err := r.runEngine(working, stopping, s, mode)
		if err == nil {
			finish()
		}
		return err
	})
	return group.Wait()
}
