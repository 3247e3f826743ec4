package relay

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/waybill-operator/waybill/internal/relayspec"
)

// lookoutRows is how much of the backlog one look covers.
const lookoutRows = 20_000

// lookout tells whether refused rows are in the way of rows that could be sent. If
// they are not, the refusal is as good as an outage, and parking them gains nothing.
type lookout struct {
	*Session
	dispatcher *dispatcher

	// cursor is how far the outbox has been searched, and next when to go on.
	cursor int64
	next   time.Time
	// topic is that of a row that was found waiting, at position.
	topic    string
	position int64
}

func newLookout(s *Session, dispatcher *dispatcher) *lookout {
	return &lookout{Session: s, dispatcher: dispatcher, cursor: math.MinInt64, position: math.MinInt64}
}

// inTheWay is given the rows in hand, and the batch that follows them if one is read.
func (l *lookout) inTheWay(ctx context.Context, rows []Row, following *Batch) bool {
	now, refusals := time.Now(), l.dispatcher.refusals
	inHand := map[string]bool{}
	for i := range rows {
		inHand[rows[i].Topic] = true
	}
	// A topic that is not in hand cannot show that it has recovered unless it gets a turn.
	open := func(topic string) bool {
		paced := refusals.byTopic[topic]
		return paced == nil || paced.failures == 0 || !inHand[topic] && !now.Before(paced.restUntil)
	}
	switch {
	// Those in hand wait to be settled, and those that have refused may have parked rows.
	case slices.ContainsFunc(slices.AppendSeq(slices.Collect(maps.Keys(inHand)), maps.Keys(refusals.byTopic)), open):
		return true
	case following == nil:
		return false
	case slices.ContainsFunc(following.Rows, func(row Row) bool { return open(row.Topic) }):
		return true
	case l.Config.Postgres.Mode == relayspec.ModeWAL:
		// A slot cannot be searched, so a topic that has had rows is taken to have more.
		return slices.ContainsFunc(l.dispatcher.state.snapshot().Topics, open)
	}
	last := rows[len(rows)-1].Position
	found := func() bool { return l.position > last && open(l.topic) }
	if !found() && !now.Before(l.next) {
		if err := l.search(ctx, last, open); err != nil && ctx.Err() == nil {
			l.Log.Warn("could not look for rows behind the refused ones", "error", err)
		}
	}
	return found()
}

// search goes through the backlog a piece at a time and then starts over, in a tenth of the time.
func (l *lookout) search(ctx context.Context, after int64, open func(topic string) bool) error {
	t, began := l.Table, time.Now()
	order := "t." + t.Order.SQL()
	selected, formats := []string{order + "::int8"}, []int16{pgtype.BinaryFormatCode}
	for place, column := range t.Columns {
		expression := "NULL"
		if slices.ContainsFunc(t.topic, func(part topicPart) bool { return part.place == place }) {
			expression = "t." + column.SQL()
		}
		selected, formats = append(selected, expression), append(formats, pgtype.TextFormatCode)
	}
	seen, err := l.run(ctx, query{
		sql:  fmt.Sprintf("SELECT %s FROM %s t WHERE %[3]s > $1 AND %[4]s ORDER BY %[3]s LIMIT %[5]d", strings.Join(selected, ", "), t.SQL(), order, t.pendingSQL(), lookoutRows),
		args: []any{max(l.cursor, after)}, formats: formats,
		each: func(values [][]byte) error {
			l.cursor = int8Of(values[0])
			if topic := t.topicOf(values[1:]); open(topic) {
				l.topic, l.position = topic, l.cursor
			}
			return nil
		},
	})
	rest := 9 * time.Since(began)
	if seen < lookoutRows {
		l.cursor, rest = after, max(rest, l.dispatcher.timing.watch)
	}
	l.next = time.Now().Add(rest)
	return err
}
