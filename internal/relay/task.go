package relay

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/waybill-operator/waybill/internal/relayspec"
	"github.com/waybill-operator/waybill/internal/source"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

// taskProgress is how far a task has got. Unless the task is a preview, it is
// kept in the lease's row, and changes in one transaction with the parked rows.
type taskProgress struct {
	// Cursor is the last seq dealt with, and End the last that was parked at the start.
	Cursor   int64 `json:"cursor"`
	End      int64 `json:"end"`
	Total    int64 `json:"total"`
	Examined int64 `json:"examined"`
	Handled  int64 `json:"handled"`
	// Stayed counts the rows that a replay could not send, and Why explains the first.
	Stayed int64  `json:"stayed,omitempty"`
	Why    string `json:"why,omitempty"`
	Done   bool   `json:"done,omitempty"`
}

// taskRunner carries out the config's task, a page at a time.
type taskRunner struct {
	// sweep has no dispatcher while the relay is suspended.
	sweep  *sweep
	config func() *relayspec.Config
	state  *state

	id       string
	progress taskProgress
	// stored is progress as the database has it, or null.
	stored  []byte
	letters []delivery.LetterSummary
	next    time.Time
}

// step says whether a task is under way, and if so when to go on with it.
func (r *taskRunner) step(ctx, intake context.Context) (busy bool, pause time.Duration, err error) {
	task := r.config().Task
	if task == nil {
		r.id = ""
		r.state.tasked(nil)
		return false, 0, nil
	}
	if task.ID != r.id {
		if err := r.load(ctx, task); err != nil {
			return false, 0, fmt.Errorf("read the progress of task %s: %w", task.ID, err)
		}
	}
	able := task.Action != delivery.Replay || r.sweep.dispatcher != nil
	if able && !r.progress.Done && !time.Now().Before(r.next) {
		if err := r.page(ctx, intake, task); err != nil {
			return false, 0, fmt.Errorf("task %s: %w", task.ID, err)
		}
	}
	p := r.progress
	status := &relayspec.TaskStatus{ID: task.ID, Done: p.Done, Tally: delivery.Tally{Total: p.Total, Examined: p.Examined, Handled: p.Handled, Letters: r.letters}}
	if p.Done && p.Stayed > 0 {
		status.Failure = fmt.Sprintf("%d of the selected rows stay parked, the first because %s. They leave by themselves once the cause is mended", p.Stayed, p.Why)
	}
	r.state.tasked(status)
	return able && !p.Done, time.Until(r.next), nil
}

func (r *taskRunner) load(ctx context.Context, task *relayspec.Task) error {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	s := r.sweep
	s.rewind()
	r.id, r.letters, r.progress = task.ID, nil, taskProgress{Cursor: math.MinInt64}
	err := s.DB.QueryRow(ctx, `SELECT coalesce(tasks -> $1::text, 'null')::text, parked.* FROM `+s.Table.leaseSQL()+`,
		(SELECT count(*), coalesce(max(seq), 0) FROM `+s.name+`) parked`, task.ID).Scan(&r.stored, &r.progress.Total, &r.progress.End)
	if errors.Is(err, pgx.ErrNoRows) {
		r.progress.Done = true // no replica has ever been active, so nothing is parked
		return nil
	}
	if err != nil {
		return err
	}
	return json.Unmarshal(r.stored, &r.progress)
}

// selection lists the next rows, as many as the task's bounds allow, and says which of them it means.
func (r *taskRunner) selection(ctx context.Context, task *relayspec.Task) (entries []parkedEntry, selected map[int64]bool, err error) {
	room := int64(batchRows)
	if task.Select.Max > 0 {
		room = min(room, task.Select.Max-r.progress.Handled-r.progress.Stayed)
	}
	if task.Select.PerSecond > 0 && task.Action != delivery.Preview {
		room = min(room, int64(task.Select.PerSecond+9)/10)
	}
	r.sweep.cursor = r.progress.Cursor
	if entries, err = r.sweep.list(ctx); err != nil {
		return nil, nil, err
	}
	selected = map[int64]bool{}
	for i, entry := range entries {
		if entry.seq > r.progress.End || int64(len(selected)) >= room {
			return entries[:i], selected, nil
		}
		if task.Select.Matches(entry.summary()) {
			selected[entry.seq] = true
		}
	}
	return entries, selected, nil
}

func (e parkedEntry) summary() delivery.LetterSummary {
	return delivery.LetterSummary{ID: e.id, Reason: string(e.reason), FailedAt: e.parkedAt}
}

func (r *taskRunner) page(ctx, intake context.Context, task *relayspec.Task) error {
	entries, selected, err := r.selection(ctx, task)
	if err != nil {
		return err
	}
	p, s := r.progress, r.sweep
	var outcome pageOutcome
	switch p.Done = len(entries) == 0; {
	case p.Done:
	case task.Action == delivery.Replay:
		if outcome, err = s.sendPage(ctx, intake, entries, func(entry parkedEntry) bool { return selected[entry.seq] }); err != nil {
			return err
		}
		p.Cursor = s.cursor
	default:
		p.Cursor = entries[len(entries)-1].seq
		outcome.gone = selected
	}
	for _, entry := range entries {
		if entry.seq > p.Cursor {
			break
		}
		p.Examined++
		switch {
		case outcome.gone[entry.seq]:
			p.Handled++
			if task.Action == delivery.Preview && len(r.letters) < delivery.MaxListed {
				r.letters = append(r.letters, entry.summary())
			}
		case selected[entry.seq]:
			if p.Stayed++; p.Why == "" {
				p.Why = entry.detail
				if why, changed := outcome.changed[entry.seq]; changed {
					p.Why = why.detail
				}
			}
		}
	}
	if task.Action != delivery.Preview {
		if kept, err := r.store(ctx, outcome, p); err != nil || !kept {
			return err
		}
		if rate := task.Select.PerSecond; rate > 0 {
			r.next = time.Now().Add(time.Duration(p.Handled-r.progress.Handled) * time.Second / time.Duration(rate))
		}
	}
	r.progress = p
	return nil
}

// store applies a page only if nobody else has got further, since suspended replicas hold no lease.
func (r *taskRunner) store(ctx context.Context, outcome pageOutcome, progress taskProgress) (bool, error) {
	s := r.sweep
	next, err := json.Marshal(progress)
	if err != nil {
		return false, err
	}
	entitled := s.held
	if entitled == "" {
		entitled = "owner = " + literal(s.Config.Owner)
	}
	kept, err := s.apply(ctx, outcome, fmt.Sprintf(`UPDATE %s SET tasks = tasks || jsonb_build_object(%[2]s::text, %[3]s::jsonb)
		WHERE coalesce(tasks -> %[2]s::text, 'null') = %[4]s::jsonb AND %[5]s RETURNING true`,
		s.Table.leaseSQL(), literal(r.id), literal(string(next)), literal(string(r.stored)), entitled))
	if r.stored = next; !kept {
		r.id, r.next = "", time.Now().Add(time.Second) // to be loaded again then
	}
	return kept, err
}

// runTasks does for a suspended relay those tasks that send nothing.
func (r *Relay) runTasks(ctx context.Context, s *Session) error {
	runner := taskRunner{sweep: newSweep(&parkedTable{Session: s, name: s.Table.parkedSQL()}, nil), config: r.config.Load, state: r.state}
	for {
		busy, pause, err := runner.step(ctx, ctx)
		if !busy {
			pause = r.timing.watch
		}
		if err != nil || !source.Sleep(ctx, pause) {
			return err
		}
	}
}
