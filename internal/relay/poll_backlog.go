package relay

import (
	"context"
	"fmt"
	"time"

	"github.com/waybill-operator/waybill/internal/relayspec"
)

// countLimit is the backlog beyond which it is estimated from the range of numbers.
const countLimit = 50_000

// pollMode is mode Poll.
type pollMode struct {
	// head is the first pending row at the last look, and since when it has been.
	head  int64
	since time.Time
}

func (m *pollMode) observe(ctx context.Context, s *Session, facts *relayspec.Facts) error {
	t := s.Table
	age := "0"
	if t.CreatedAt != nil {
		age = fmt.Sprintf("CASE WHEN isfinite(t.%[1]s) THEN extract(epoch FROM clock_timestamp() - t.%[1]s) * 1000 ELSE 0 END", t.CreatedAt.SQL())
	}
	order := "t." + t.Order.SQL()
	pending := fmt.Sprintf("FROM %s t WHERE %s", t.SQL(), t.pendingSQL())
	_, err := s.run(ctx, query{
		sql: fmt.Sprintf(`SELECT head.seq, head.age, (SELECT count(*) FROM (SELECT %[2]s AND %[1]s >= head.seq ORDER BY %[1]s LIMIT %[4]d) counted),
			(SELECT %[1]s::int8 %[2]s ORDER BY %[1]s DESC LIMIT 1)
			FROM (SELECT %[1]s::int8 AS seq, (%[3]s)::int8 AS age %[2]s ORDER BY %[1]s LIMIT 1) head`, order, pending, age, countLimit+1),
		each: func(values [][]byte) error {
			head, age, rows, tail := int8Of(values[0]), time.Duration(int8Of(values[1]))*time.Millisecond, int8Of(values[2]), int8Of(values[3])
			if head != m.head || m.since.IsZero() {
				m.head, m.since = head, time.Now()
			}
			facts.Backlog = relayspec.Backlog{Rows: rows, OldestAgeSeconds: max(age, time.Since(m.since)).Seconds()}
			if rows > countLimit {
				facts.Backlog.Rows, facts.Backlog.Estimated = max(rows, tail-head+1), true
			}
			return nil
		},
	})
	return err
}
