package controllers

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/test/testenv"
)

func TestARelayWithNoPodStillHasASeries(t *testing.T) {
	t.Parallel()
	h := newHarness(t)
	spec := relayOf("table: t")
	require.NoError(t, h.Create(t.Context(), h.rawResource(relayKind, "paused", spec+"suspend: true")))
	require.NoError(t, h.Create(t.Context(), h.rawResource(relayKind, "orders", spec)))
	testenv.Eventually(t, func(c *assert.CollectT) {
		ready, found := h.Metric("waybill_outboxrelay_ready", "relay", "orders")
		assert.True(c, found)
		assert.Zero(c, ready)
	})
	_, found := h.Metric("waybill_outboxrelay_ready", "relay", "paused")
	assert.False(t, found)
}
