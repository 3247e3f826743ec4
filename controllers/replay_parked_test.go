package controllers

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/test/testenv"
)

func TestParkedRowsArePreviewedDiscardedAndReplayed(t *testing.T) {
	t.Parallel()
	h, db := newRelayHarness(t)
	k := testenv.Kafka(t)
	h.Start()
	h.ConnectKafka(k.Brokers)
	db.Exec(t, outboxTable)
	topic := k.Name("orders")
	db.Exec(t, `INSERT INTO outbox (topic, key, payload) SELECT $1, 'hunter2-' || n, '"hunter2"' FROM generate_series(1, 3) n`, topic)
	h.CreateRelay("orders", "table: outbox", "connectionRef: {name: kafka}")
	h.WaitRelay("orders", func(c *assert.CollectT, s v1alpha1.OutboxRelayStatus) { assert.Equal(c, "3", s.Outbox.Parked) })
	parked := func() (ids []string) {
		require.NoError(t, db.Pool.QueryRow(t.Context(), "SELECT array_agg(id::text ORDER BY seq) FROM outbox_parked").Scan(&ids))
		return ids
	}
	ids := parked()
	const ofRelay = v1alpha1.KindOutboxRelay

	preview := h.RunReplay("look", ofRelay, "orders", "Preview", anyTime)
	assert.Equal(t, "Matched 3 of 3 parked rows.", preview.Summary)
	assert.NotContains(t, fmt.Sprint(preview), "hunter2")
	require.Len(t, preview.Letters, 3)
	for i, letter := range preview.Letters {
		assert.Equal(t, ids[i], letter.ID)
		assert.Contains(t, letter.Reason, "NoRoute")
	}

	assert.Zero(t, h.RunReplay("too-early", ofRelay, "orders", "Discard", "filter: {before: '2020-01-01T00:00:00Z'}").Handled)
	h.RunReplay("junk", ofRelay, "orders", "Discard", "filter: {before: '2100-01-01T00:00:00Z', messageIDs: ['"+ids[1]+"']}")
	h.WaitEvent("junk", "Complete", "Discarded 1 of 3 parked rows")

	h.CreateReplay("too-soon", ofRelay, "orders", "Replay", anyTime)
	assert.Contains(t, h.WaitReplayEnd("too-soon", v1alpha1.ReplayFailed).Summary, "2 of the selected rows stay parked")
	assert.Equal(t, []string{ids[0], ids[2]}, parked())

	// The relay's own retries may send the rows before the replay does. Either way each goes once.
	k.CreateTopic(t, "orders", 1, nil)
	h.RunReplay("mended", ofRelay, "orders", "Replay", anyTime)
	assert.Empty(t, parked())
	ends, err := k.Admin.ListEndOffsets(t.Context(), topic)
	require.NoError(t, err)
	assert.EqualValues(t, 2, ends[topic][0].Offset)
}
