package relay

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/waybill-operator/waybill/internal/relayspec"
	"github.com/waybill-operator/waybill/internal/source"
)

var errLeaseLost = errors.New("the lease has passed to another replica, or to another server")

// lease is one row that holds both the lasting claim of an owner and the
// short lease of one of its replicas. It is a row and not a session lock, so it
// works through PgBouncer and a frozen holder loses it. Only the database's
// clock is compared.
type lease struct {
	session *Session
	// holder names this replica, and is its connections' application_name.
	holder string
	length time.Duration
}

// claim is the lease's row at one moment.
type claim struct {
	owner, holder string
	// free says that this replica may take the lease, if the owner is its own.
	free bool
}

func (l *lease) read(ctx context.Context) (claim, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	var c claim
	err := l.session.DB.QueryRow(ctx, `SELECT owner, holder, holder = $1 OR expires_at <= clock_timestamp() FROM `+l.session.Table.leaseSQL(),
		l.holder).Scan(&c.owner, &c.holder, &c.free)
	if errors.Is(err, pgx.ErrNoRows) {
		return claim{owner: l.session.Config.Owner, free: true}, nil
	}
	return c, err
}

func (l *lease) awaitChange(ctx context.Context, from claim, every time.Duration) error {
	for source.Sleep(ctx, every) {
		if now, err := l.read(ctx); err != nil || now != from {
			return err
		}
	}
	return nil
}

func (l *lease) conflict(owner string) *relayspec.Problem {
	s := l.session
	return &relayspec.Problem{Reason: relayspec.ReasonConflicted,
		Message: fmt.Sprintf("table %s is claimed by relay %s", s.Table.SQL(), owner),
		Remedy: fmt.Sprintf("Give each relay its own table. To hand this one over, run: UPDATE %s SET owner = %s;",
			s.Table.leaseSQL(), literal(s.Config.Owner))}
}

// take reports whether it got the lease, and if so sets the session's Epoch and Fence.
func (l *lease) take(ctx context.Context, from claim) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	s, table := l.session, l.session.Table.leaseSQL()
	if from.holder != "" {
		// A frozen holder may have locks or a snapshot. A role may end its own backends.
		_, err := s.DB.Exec(ctx, `SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = $1
			AND datname = current_database() AND usename = session_user AND state <> 'idle' AND pid <> pg_backend_pid()`, from.holder)
		if err != nil {
			s.Log.Warn("could not end the last holder's transactions", "error", err)
		}
	}
	host, _ := os.Hostname() // only for people to read
	const serverRun = "(extract(epoch FROM pg_postmaster_start_time()) * 1000)::int8"
	var run int64
	err := s.DB.QueryRow(ctx, `INSERT INTO `+table+` AS l (owner, holder, host, epoch, expires_at)
		VALUES ($1, $2, $3, 1, clock_timestamp() + make_interval(secs => $4))
		ON CONFLICT (singleton) DO UPDATE SET holder = $2, host = $3, epoch = l.epoch + 1, expires_at = excluded.expires_at
		WHERE l.owner = $1 AND (l.holder = $2 OR l.expires_at <= clock_timestamp())
		RETURNING epoch, `+serverRun, s.Config.Owner, l.holder, host, l.length.Seconds()).Scan(&s.Epoch, &run)
	if errors.Is(err, pgx.ErrNoRows) {
		return false, nil
	}
	// A pooler can hide a failover, after which the same numbers name other rows.
	s.held = fmt.Sprintf("singleton AND epoch = %d AND holder = %s AND %s = %d", s.Epoch, literal(l.holder), serverRun, run)
	s.Fence = fmt.Sprintf("EXISTS (SELECT FROM %s WHERE %s)", table, s.held)
	return err == nil, err
}

// keep renews the lease until ctx ends, and fails as soon as it cannot.
func (l *lease) keep(ctx context.Context) error {
	s := l.session
	sql := `UPDATE ` + s.Table.leaseSQL() + ` SET expires_at = clock_timestamp() + make_interval(secs => $1) WHERE owner = $2 AND ` + s.held
	for source.Sleep(ctx, l.length/4) {
		bounded, cancel := context.WithTimeout(ctx, defaultTiming.lease*3/4)
		tag, err := s.DB.Exec(bounded, sql, l.length.Seconds(), s.Config.Owner)
		cancel()
		if err != nil {
			return fmt.Errorf("renew the lease: %w", err)
		}
		if tag.RowsAffected() == 0 {
			return errLeaseLost
		}
	}
	return nil
}

// release lets a standby take over at once. If it fails, the lease runs out.
func (l *lease) release(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	s := l.session
	if _, err := s.DB.Exec(ctx, `UPDATE `+s.Table.leaseSQL()+` SET expires_at = '-infinity' WHERE `+s.held); err != nil {
		s.Log.Warn("could not give up the lease, which will run out", "error", err)
	}
}
