package relay

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/internal/relayspec"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

// parkedRig has rows 1 to 12 parked on the keys k0, k1 and k2, and a relay that
// retries them only when its config changes.
func parkedRig(t *testing.T) (*rig, *memoryBroker, *replica) {
	r, broker := memoryRig(t)
	r.config.RetryParked = relayspec.Duration(time.Hour)
	broker.setJudge(func(context.Context, *delivery.Message) (delivery.Outcome, bool) { return delivery.Unroutable, false })
	r.withOutbox().insertMany("orders", 3, 1, 12)
	relay := r.start()
	r.awaitCount("outbox", 0)
	return r, broker, relay
}

func (r *rig) setTask(id string, action delivery.Action, selection delivery.Selection) {
	if selection.Before.IsZero() {
		selection.Before = time.Now().Add(time.Hour)
	}
	r.config.Task = &relayspec.Task{ID: id, Action: action, Select: selection}
	r.save()
}

func (p *replica) awaitTask(id string) *relayspec.TaskStatus {
	p.t.Helper()
	return p.await("task "+id, func(s relayspec.Status) bool { return s.Task != nil && s.Task.ID == id && s.Task.Done }).Task
}

const parkedNumbers = "SELECT convert_from(payload, 'UTF8')::jsonb ->> 'n' FROM outbox_parked ORDER BY seq"

func TestPreviewListsTheSelectedRowsAndChangesNothing(t *testing.T) {
	t.Parallel()
	r, _, relay := parkedRig(t)
	r.db.Exec(t, "UPDATE outbox_parked SET parked_at = '2020-01-01Z'::timestamptz + seq * interval '24 hours'")
	day := func(n int) time.Time { return time.Date(2020, 1, 1+n, 0, 0, 0, 0, time.UTC) }
	r.setTask("look", delivery.Preview, delivery.Selection{After: day(3), Before: day(5)})
	ids := r.texts("SELECT id FROM outbox_parked ORDER BY seq")
	assert.Equal(t, delivery.Tally{Total: 12, Examined: 12, Handled: 2, Letters: []delivery.LetterSummary{
		{ID: ids[2], Reason: "NoRoute", FailedAt: day(3)},
		{ID: ids[3], Reason: "Queued", FailedAt: day(4)},
	}}, relay.awaitTask("look").Tally)
	assert.Equal(t, 12, r.count("outbox_parked"))
}

func TestDiscardIsDoneOnceAcrossReplicasAndRestartsAndFreesTheRowsBehind(t *testing.T) {
	t.Parallel()
	r, broker, relay := parkedRig(t)
	relay.stop()
	r.config.Suspend = true
	r.setTask("it's junk", delivery.Discard, delivery.Selection{Max: 4, PerSecond: 10})
	first, second := r.start(), r.start()
	assert.EqualValues(t, 4, first.awaitTask("it's junk").Handled)
	assert.EqualValues(t, 4, second.awaitTask("it's junk").Handled)
	first.stop()
	second.stop()

	r.config.Suspend = false
	relay = r.start()
	assert.Equal(t, delivery.Tally{Total: 12, Examined: 4, Handled: 4}, relay.awaitTask("it's junk").Tally)
	assert.Equal(t, []string{"5", "6", "7", "8", "9", "10", "11", "12"}, r.texts(parkedNumbers))
	relay.stop()

	// Rows 8 and 11 could go as soon as 5 has, and must not.
	broker.setJudge(nil)
	r.setTask("more", delivery.Discard, delivery.Selection{IDs: r.texts("SELECT id FROM outbox_parked WHERE key = 'k2'"), PerSecond: 10})
	assert.EqualValues(t, 3, r.start().awaitTask("more").Handled)
	assert.Equal(t, []int{6, 7, 9, 10, 12}, numbersOf(t, r.awaitMessages("orders", 5)))
}

func TestReplayNeverPassesAnEarlierRowAndSaysWhatStays(t *testing.T) {
	t.Parallel()
	r, broker, relay := parkedRig(t)
	relay.stop()
	broker.setJudge(func(_ context.Context, m *delivery.Message) (delivery.Outcome, bool) {
		if string(m.Payload) == `{"n": 2}` {
			return delivery.Invalid, false
		}
		return delivery.Confirmed, true
	})
	// Row 1 is left out, so 4 waits; 2 fails, so 5 waits; 3 and 6 go.
	r.setTask("again", delivery.Replay, delivery.Selection{IDs: r.texts("SELECT id FROM outbox_parked WHERE seq BETWEEN 2 AND 6")})
	task := r.start().awaitTask("again")
	assert.EqualValues(t, 2, task.Handled)
	assert.Contains(t, task.Failure, "3 of the selected rows stay parked, the first because so the test has it")

	sent := r.awaitMessages("orders", 8) // the sweep goes on afterwards
	require.Equal(t, []int{3, 6}, numbersOf(t, sent[:2]))
	requireKeyOrder(t, sent)
}
