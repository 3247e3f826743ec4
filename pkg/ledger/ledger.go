// Package ledger protects side effects that no database transaction can undo,
// such as a card charge or an email.
//
// If the provider honours idempotency keys, give it [Key] and retry freely. If
// it does not, make the call through a [Ledger]. That records the intent before
// the call and the result after it. When a timeout or a crash leaves the result
// unknown, it asks the provider before any repeat; if the provider cannot say,
// the entry goes to review and the call is not repeated.
package ledger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/waybill-operator/waybill/internal/pgstore"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

const (
	defaultTimeout = 10 * time.Second
	defaultGrace   = 10 * time.Second
	// recheckInterval is how often Do looks at a call that another has under way.
	recheckInterval = 250 * time.Millisecond
)

// Call applies the side effect, passing key to the provider, and returns the
// provider's id for it. It must give up when ctx ends. An error counts as
// uncertain unless it wraps [ErrNotApplied] or [ErrDeclined].
type Call func(ctx context.Context, key string) (reference string, err error)

// Lookup asks the provider about key and returns its id for the effect. The
// error wraps [ErrNotApplied] if the provider has no such effect, [ErrDeclined]
// if it refused it, and [ErrNeedsReview] if it cannot tell. Any other error
// means that it could not be asked, and leaves the entry in doubt.
type Lookup func(ctx context.Context, key string) (reference string, err error)

// Config describes one kind of side effect.
type Config struct {
	// Effect names it, as in the policy's boundary.sideEffects. Required. It
	// is part of every key, so it must never change, and two services that
	// share a table or a provider account need different names.
	Effect string
	// Lookup settles uncertain results. Without it they all go to review.
	Lookup Lookup
	// Timeout bounds one Call or Lookup. The default is 10s.
	Timeout time.Duration
	// Grace is how long after Timeout the provider might still apply a call,
	// or still leave it out of a Lookup. "Not applied" is believed only after
	// that, so too short a Grace can repeat an effect. The default is 10s.
	Grace time.Duration
	// Table is "table" or "schema.table". The default is [DefaultTable].
	Table string
}

// Ledger records one kind of side effect. It is safe for concurrent use, in
// any number of processes.
type Ledger struct {
	config Config
	table  pgstore.Table
	pool   *pgxpool.Pool
}

// Open returns a ledger in the database of pool, creating its table if needed.
//
// The ledger opens connections of its own with the pool's settings. Its writes
// must outlast a rollback of the caller's transaction, and handlers that each
// held one connection of a pool and waited for a second would deadlock.
func Open(ctx context.Context, pool *pgxpool.Pool, config Config) (*Ledger, error) {
	if config.Effect == "" || pgstore.Key(config.Effect) != config.Effect {
		return nil, errors.New(`ledger: Config.Effect must be a short name, such as "card-charge"`)
	}
	if config.Timeout < 0 || config.Grace < 0 {
		return nil, errors.New("ledger: Config.Timeout and Config.Grace must not be negative")
	}
	config.Timeout = cmp.Or(config.Timeout, defaultTimeout)
	config.Grace = cmp.Or(config.Grace, defaultGrace)
	table, err := pgstore.NewTable(cmp.Or(config.Table, DefaultTable), format)
	if err != nil {
		return nil, fmt.Errorf("ledger: %w", err)
	}
	if err := table.Ensure(ctx, pool); err != nil {
		return nil, fmt.Errorf("ledger: %w", err)
	}
	own, err := pgxpool.NewWithConfig(context.WithoutCancel(ctx), pool.Config())
	if err != nil {
		return nil, fmt.Errorf("ledger: %w", err)
	}
	return &Ledger{config: config, table: table, pool: own}, nil
}

// Close closes the ledger's connections.
func (l *Ledger) Close() { l.pool.Close() }

// Do applies the side effect for operation unless it has been applied already,
// and returns the provider's reference either way. operation is a stable id,
// such as an order number or a message id.
//
// If an earlier call is in doubt, Do asks the provider, and waits up to Timeout
// plus Grace for that call to settle. A handler can return the error as it is:
// [ErrDeclined] and [ErrNeedsReview] are permanent, a database failure is an
// unavailable dependency, and the rest are retried.
func (l *Ledger) Do(ctx context.Context, operation string, call Call) (reference string, err error) {
	if operation == "" {
		return "", delivery.Permanent(errors.New("ledger: the operation id is empty, so a repeat could not be recognised"))
	}
	for {
		// Taken before the entry is written, so the call ends before the entry settles.
		deadline := time.Now().Add(l.config.Timeout)
		entry, started, err := l.start(ctx, operation)
		if err != nil {
			return "", err
		}
		if started {
			return l.call(ctx, entry, deadline, call)
		}
		if entry, err = l.await(ctx, Key(l.config.Effect, operation)); err != nil {
			return "", err
		}
		if entry.State != NotApplied {
			return l.result(entry, nil)
		}
	}
}

func (l *Ledger) call(ctx context.Context, entry Entry, deadline time.Time, call Call) (string, error) {
	callCtx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	var reference string
	cause := callCtx.Err()
	if cause != nil {
		cause = fmt.Errorf("%w: no time was left to call: %w", ErrNotApplied, cause)
	} else {
		reference, cause = call(callCtx, entry.Key)
	}
	state, detail := interpret(cause)
	entry, err := l.record(ctx, entry, state, reference, detail)
	if err != nil {
		return "", err
	}
	if entry.State == Uncertain && ctx.Err() == nil {
		// Often only the reply was lost. If the lookup fails too, the next attempt asks again.
		if settled, err := l.settle(ctx, entry); err == nil {
			entry = settled
		}
	}
	return l.result(entry, cause)
}

// await returns the entry once it is no longer in doubt.
func (l *Ledger) await(ctx context.Context, key string) (Entry, error) {
	for asked := false; ; asked = true {
		entry, err := l.get(ctx, key)
		if err == nil && entry.State.inDoubt() && (!asked || entry.settlesIn <= 0) {
			entry, err = l.settle(ctx, entry)
		}
		if ctx.Err() == nil && (err != nil || !entry.State.inDoubt()) {
			return entry, err
		}
		select {
		case <-ctx.Done():
			return Entry{}, fmt.Errorf("%s: %w: an earlier call has not settled: %w", l.config.Effect, ErrUncertain, ctx.Err())
		case <-time.After(min(entry.settlesIn, recheckInterval)):
		}
	}
}

// settle asks the provider about an entry in doubt and records the answer.
// Until the call can no longer take effect, only a yes or a refusal counts. The
// entry was read before the question, so it errs on the side of waiting.
func (l *Ledger) settle(ctx context.Context, entry Entry) (Entry, error) {
	reference, cause := l.lookup(ctx, entry.Key)
	state, detail := interpret(cause)
	if state == Uncertain {
		return entry, fmt.Errorf("%s: %w: ask the provider: %w", l.config.Effect, ErrUncertain, cause)
	}
	if entry.settlesIn > 0 && state != Succeeded && state != Declined {
		return entry, nil
	}
	return l.record(ctx, entry, state, reference, detail)
}

func (l *Ledger) lookup(ctx context.Context, key string) (string, error) {
	if l.config.Lookup == nil {
		return "", fmt.Errorf("%w: a call ended without an answer and there is no Lookup", ErrNeedsReview)
	}
	ctx, cancel := context.WithTimeout(ctx, l.config.Timeout)
	defer cancel()
	return l.config.Lookup(ctx, key)
}

func interpret(err error) (state State, detail string) {
	switch {
	case err == nil:
		return Succeeded, ""
	case errors.Is(err, ErrNeedsReview):
		return Review, err.Error()
	case errors.Is(err, ErrDeclined):
		return Declined, err.Error()
	case errors.Is(err, ErrNotApplied):
		return NotApplied, err.Error()
	default:
		return Uncertain, err.Error()
	}
}

// result turns an entry into what Do returns. cause is the error of the call
// just made, if there was one.
func (l *Ledger) result(entry Entry, cause error) (string, error) {
	describe := func(kind error) error {
		switch {
		case cause == nil:
			return fmt.Errorf("%s %s: %w (recorded: %s)", l.config.Effect, entry.Key, kind, entry.Detail)
		case errors.Is(cause, kind):
			return fmt.Errorf("%s %s: %w", l.config.Effect, entry.Key, cause)
		default:
			return fmt.Errorf("%s %s: %w: %w", l.config.Effect, entry.Key, kind, cause)
		}
	}
	switch entry.State {
	case Succeeded:
		return entry.Reference, nil
	case Declined:
		return "", delivery.Permanent(describe(ErrDeclined))
	case Review:
		return "", delivery.Permanent(describe(ErrNeedsReview))
	case NotApplied:
		return "", describe(ErrNotApplied)
	default:
		return "", describe(ErrUncertain)
	}
}
