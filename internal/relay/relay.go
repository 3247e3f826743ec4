// Package relay moves rows from a PostgreSQL outbox table to a broker.
//
// A Relay follows its config file and runs one Session after another. A session
// checks the table, takes the lease and runs the engine, whose three stages
// overlap: a Source reads a batch, the dispatcher has each row confirmed or
// parked, and the Source settles it. Only one batch is at the broker at a time,
// which, with the Publisher's promise for one call, keeps each key in order.
package relay

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"reflect"
	"sync/atomic"
	"time"

	"github.com/waybill-operator/waybill/internal/relayspec"
	"github.com/waybill-operator/waybill/internal/source"
)

// timing holds the relay's delays, which only tests shorten.
type timing struct {
	// lease is how long a silent holder keeps the lease.
	lease time.Duration
	// watch is how often the config file, and by a standby the lease, is read. It is also
	// the first pause after a refusal.
	watch time.Duration
	// publish bounds one attempt at the broker.
	publish time.Duration
	// maxBackoff is the longest pause between attempts at anything.
	maxBackoff time.Duration
	// refusalPatience is how long a destination that refuses may hold up the
	// others, and maxRest the longest pause between attempts at it.
	refusalPatience, maxRest time.Duration
	// catchUpPatience is how long a round of a catch-up waits for the broker. Its queries hold back
	// vacuum in the whole database, and keep their files, so they must not last as long as an outage.
	catchUpPatience time.Duration
	// grace is how long a stop waits for the batch that is at the broker.
	grace time.Duration
	// observe is how often the facts are read.
	observe time.Duration
	// vacuumPatience is how long a snapshot may be held before it is reported.
	vacuumPatience time.Duration
}

var defaultTiming = timing{
	lease: 6 * time.Second, watch: 250 * time.Millisecond, publish: 15 * time.Second, maxBackoff: 3 * time.Second,
	grace: 5 * time.Second, observe: 3 * time.Second, vacuumPatience: time.Minute,
	refusalPatience: 3 * time.Second, maxRest: 30 * time.Second, catchUpPatience: 20 * time.Second,
}

// Relay is one replica.
type Relay struct {
	path   string
	log    *slog.Logger
	timing timing
	state  *state
	// connect makes a session's publisher.
	connect func(*Session) (brokerLink, error)

	// config is the latest valid one, and rerouted tells the engine of a change to it.
	config   atomic.Pointer[relayspec.Config]
	rerouted chan struct{}
	// applied and seen are the file as it was last parsed, and as it was last read.
	applied, seen []byte
}

// New reads the config file at path. It connects to nothing yet.
func New(path string, log *slog.Logger) (*Relay, error) {
	file, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("read the config: %w", err)
	}
	config, err := relayspec.Parse(file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	r := &Relay{
		path: path, log: log, timing: defaultTiming, state: newState(log), connect: publisherFor,
		rerouted: make(chan struct{}, 1), applied: file, seen: file,
	}
	r.config.Store(&config)
	r.state.configure(&config)
	return r, nil
}

// Status is the replica's state now.
func (r *Relay) Status() relayspec.Status { return r.state.snapshot() }

// Run relays until ctx ends, then finishes the batch at the broker and gives up
// the lease. It outlasts every fault, and reports it in Status.
func (r *Relay) Run(ctx context.Context) {
	for ctx.Err() == nil {
		config := r.config.Load()
		r.state.restart()
		r.state.configure(config)
		current, stop := context.WithCancel(ctx)
		stopped := make(chan struct{})
		go func() {
			defer close(stopped)
			r.runSessions(current, *config)
		}()
		next := r.followConfig(ctx)
		stop()
		<-stopped
		if next != nil {
			r.config.Store(next)
		}
	}
}

// followConfig applies the changes that need no restart. It returns a config that needs a
// restart, or nil when ctx ends.
func (r *Relay) followConfig(ctx context.Context) *relayspec.Config {
	for source.Sleep(ctx, r.timing.watch) {
		next := r.changedConfig()
		if next == nil {
			continue
		}
		rest := *r.config.Load()
		rest.Routes, rest.Destinations, rest.Task = next.Routes, next.Destinations, next.Task
		if !reflect.DeepEqual(&rest, next) {
			r.log.Info("the config has changed; restarting")
			return next
		}
		r.config.Store(next)
		r.state.configure(next)
		select {
		case r.rerouted <- struct{}{}:
		default:
		}
	}
	return nil
}

// changedConfig waits to read the same bytes twice, since half a file can be valid YAML.
func (r *Relay) changedConfig() *relayspec.Config {
	file, err := os.ReadFile(r.path)
	steady := bytes.Equal(file, r.seen)
	r.seen = file
	if !steady || bytes.Equal(file, r.applied) {
		return nil
	}
	r.applied = file
	config, parseErr := relayspec.Parse(file)
	if err := cmp.Or(err, parseErr); err != nil {
		r.state.report(configProblem, &relayspec.Problem{Reason: relayspec.ReasonInvalidConfig,
			Message: err.Error(), Remedy: "Mend the config file. Until then the last good one stays in force."})
		return nil
	}
	r.state.report(configProblem, nil)
	return &config
}

// backoff is the pause after so many failures in a row.
func (t timing) backoff(failures int) time.Duration {
	return min(50*time.Millisecond<<min(failures, 10), t.maxBackoff)
}
