package relay

import (
	"cmp"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/waybill-operator/waybill/internal/relayspec"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

// problemKind is where a problem comes from. Status shows the first that is set.
type problemKind int

const (
	sessionProblem problemKind = iota
	// These three end with the engine.
	settleProblem
	parkingProblem
	brokerProblem
	configProblem
	problemKinds
)

const maxStatusTopics = 64

// state is what the relay knows of itself, for status, metrics and the log.
type state struct {
	log     *slog.Logger
	metrics *metrics

	mu       sync.Mutex
	status   relayspec.Status
	problems [problemKinds]*relayspec.Problem
	// waitingSince is when the batch at the broker was first sent.
	waitingSince time.Time
}

func newState(log *slog.Logger) *state {
	s := &state{log: log, status: relayspec.Status{Version: relayspec.Version, Role: relayspec.RoleStarting}}
	s.metrics = newMetrics(s)
	return s
}

func (s *state) snapshot() relayspec.Status {
	s.mu.Lock()
	defer s.mu.Unlock()
	status := s.status
	status.Topics, status.Problem = slices.Clone(status.Topics), cmp.Or(s.problems[:]...)
	return status
}

// restart forgets what was found under an earlier config.
func (s *state) restart() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.status = relayspec.Status{Version: relayspec.Version, Owner: s.status.Owner, Role: relayspec.RoleStarting, Topics: s.status.Topics}
	clear(s.problems[:configProblem])
}

func (s *state) configure(config *relayspec.Config) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.status.Owner, s.status.RoutesRevision = config.Owner, ""
	if config.Routes != nil {
		s.status.RoutesRevision = config.Routes.Revision
	}
}

func (s *state) found(table *Table) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.status.Table = table.Schema + "." + table.Name
}

// assume takes on a role, and drops what was known in the last one.
func (s *state) assume(role relayspec.Role, epoch int64, claimedBy string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if role != s.status.Role && s.problems[sessionProblem] == nil {
		s.log.Info("role changed", "role", role, "epoch", epoch)
	}
	if s.status.Role == relayspec.RoleConflicted && role != relayspec.RoleConflicted {
		s.problems[sessionProblem] = nil
	}
	s.status.Role, s.status.Epoch, s.status.ClaimedBy, s.status.Facts, s.status.Task = role, epoch, claimedBy, nil, nil
	clear(s.problems[settleProblem:configProblem])
}

// report sets or clears a problem, and logs only a change.
func (s *state) report(kind problemKind, problem *relayspec.Problem) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch last := s.problems[kind]; {
	case problem != nil && (last == nil || *last != *problem):
		s.log.Error(problem.Message, "reason", problem.Reason, "remedy", problem.Remedy)
	case problem == nil && last != nil:
		s.log.Info("recovered", "reason", last.Reason, "role", s.status.Role)
	}
	s.problems[kind] = problem
}

func (s *state) observed(facts *relayspec.Facts) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, group := range facts.Parked.Groups {
		known := s.status.Facts != nil && slices.ContainsFunc(s.status.Facts.Parked.Groups,
			func(old relayspec.ParkedGroup) bool { return old.Reason == group.Reason && old.Topic == group.Topic })
		if !known {
			s.log.Warn("rows are parked", "table", facts.Parked.Table, "topic", group.Topic, "reason", group.Reason, "detail", group.Detail)
		}
	}
	s.status.Facts = facts
}

func (s *state) tasked(task *relayspec.TaskStatus) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if last := s.status.Task; task != nil && task.Done && last != nil && !last.Done {
		s.log.Info("task done", "id", task.ID, "handled", task.Handled, "failure", task.Failure)
	}
	s.status.Task = task
}

// awaitConfirms starts the clock of unconfirmed publishes, and returns what stops it.
func (s *state) awaitConfirms() (done func()) {
	set := func(since time.Time) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.waitingSince = since
	}
	set(time.Now())
	return func() { set(time.Time{}) }
}

func (s *state) unconfirmedAge() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.waitingSince.IsZero() {
		return 0
	}
	return time.Since(s.waitingSince)
}

func (s *state) published(messages []delivery.Message, results []delivery.Result, took time.Duration) {
	s.metrics.published(results, took)
	s.mu.Lock()
	defer s.mu.Unlock()
	last := ""
	for i := 0; i < len(messages) && len(s.status.Topics) < maxStatusTopics; i++ {
		if topic := messages[i].Topic; topic != last && results[i].Outcome == delivery.Confirmed {
			if at, known := slices.BinarySearch(s.status.Topics, topic); !known {
				s.status.Topics = slices.Insert(s.status.Topics, at, topic)
			}
			last = topic
		}
	}
}
