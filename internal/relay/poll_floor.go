package relay

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"
)

const (
	// The floor is raised after so many numbers, and no more often than this.
	floorStride   = 512
	floorInterval = 100 * time.Millisecond
	// A read from the very bottom is followed by this many times its length without one.
	bottomReadRest = 50
	maxBottomRest  = time.Minute
)

// floor is a number below which no row is left to find. Starting there saves
// walking the index entries of settled rows, which stay until a vacuum and, under
// an old snapshot, cost a visit to the heap each.
//
// A transaction locks the sequence from before it draws a number until it ends.
// So when all that held the lock at some moment have ended, no new row can appear
// at or below a number that had been seen by then. Unrelated transactions do not
// count. Rows that break the rules, with a number of their own or a cleared mark,
// are found by a read from the very bottom, which comes as often as it is cheap.
type floor struct {
	// users lists the transactions that hold the sequence's lock.
	users func(context.Context) ([]string, error)

	// level is the floor, final the number up to which no row can yet appear,
	// and highest the greatest that has been seen.
	level, final, highest int64
	// candidate becomes final once the awaited transactions have ended.
	candidate int64
	awaited   []string

	nextProbe, nextBottom time.Time
	// bottomBegan is set during a read from the bottom.
	bottomBegan time.Time
}

// preparedUser stands for any prepared transaction, which cannot be matched with its earlier name.
const preparedUser = "prepared"

func newFloor(users func(context.Context) ([]string, error)) *floor {
	return &floor{users: users, level: math.MinInt64, final: math.MinInt64, highest: math.MinInt64, candidate: math.MinInt64}
}

// begin returns the number from which to read. The read must follow it, since
// only a later snapshot sees all the rows that are final.
func (f *floor) begin(ctx context.Context, now time.Time) (int64, error) {
	if f.highest > f.final && uint64(f.highest-f.final) >= floorStride && !now.Before(f.nextProbe) {
		users, err := f.users(ctx)
		if err != nil {
			return 0, fmt.Errorf("list the outbox's writers: %w", err)
		}
		f.nextProbe = now.Add(floorInterval)
		switch {
		case len(users) == 0:
			f.final, f.candidate, f.awaited = f.highest, f.highest, nil
		case !slices.ContainsFunc(users, func(user string) bool { return user == preparedUser || slices.Contains(f.awaited, user) }):
			f.final, f.candidate, f.awaited = f.candidate, f.highest, users
		}
	}
	if now.Before(f.nextBottom) {
		return f.level, nil
	}
	f.bottomBegan = now
	return math.MinInt64, nil
}

// see takes note of a number that a committed row has.
func (f *floor) see(number int64) { f.highest = max(f.highest, number) }

// isFinal reports whether every snapshot from now on has all the rows up to a number.
func (f *floor) isFinal(number int64) bool { return number <= f.final }

// finish takes note of a read's rows, and of whether it was cut short.
func (f *floor) finish(rows []Row, more bool, now time.Time) {
	if !f.bottomBegan.IsZero() {
		f.nextBottom, f.bottomBegan = now.Add(min(bottomReadRest*now.Sub(f.bottomBegan), maxBottomRest)), time.Time{}
	}
	if more && len(rows) == 0 {
		return
	}
	covered := f.final
	if len(rows) > 0 {
		last := rows[len(rows)-1].Position
		if rows[0].Position < f.level {
			// Perhaps the sequence was restarted: trust nothing from before.
			*f = *newFloor(f.users)
			return
		}
		f.see(last)
		if more {
			covered = min(covered, last-1)
		}
	}
	// The level itself is read, so that no sum can overflow.
	f.level = max(f.level, covered)
}

func (s *Session) sequenceUsers(ctx context.Context) (users []string, err error) {
	_, err = s.run(ctx, query{
		sql: `SELECT CASE WHEN pid IS NULL THEN '` + preparedUser + `' ELSE virtualtransaction END FROM pg_locks
			WHERE locktype = 'relation' AND relation = $1::oid AND database = (SELECT oid FROM pg_database WHERE datname = current_database())`,
		args: []any{int64(s.Table.sequence)},
		each: func(values [][]byte) error { users = append(users, string(values[0])); return nil },
	})
	return users, err
}
