package rabbitmq

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/internal/topology"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

// The tests of Admin on a real broker are in test/ladder.

func TestHeldDeadLettersCountAsStuckOnlyWhileTheyDoNotFall(t *testing.T) {
	t.Parallel()
	a, now := &Admin{held: map[string]heldLetters{}}, time.Now()
	for i, step := range []struct {
		held    int64
		heldFor time.Duration
	}{{5, 0}, {5, time.Minute}, {9, 2 * time.Minute}, {8, 0}, {8, time.Minute}, {0, 0}, {8, 0}} {
		counts := &topology.QueueCounts{Held: step.held}
		a.remember(&topology.RabbitState{Complete: true, Queues: []*topology.RabbitQueue{{Name: "q", Counts: counts}}}, 1, now.Add(time.Duration(i)*time.Minute))
		assert.Equal(t, step.heldFor, counts.HeldFor, "reading %d", i)
	}
}

// A shorter list would read as objects that were deleted.
func TestOnlyAWholeListIsBelieved(t *testing.T) {
	t.Parallel()
	for body, whole := range map[string]bool{`[{}, {}]`: true, `[]`: true, `[{}`: false, `[{},`: false, `[`: false, ``: false, `{}`: false, `null`: false} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte(body)) }))
		api, err := newManagement(&delivery.RabbitMQConnection{URL: "amqp://user:password@127.0.0.1", ManagementURL: server.URL})
		require.NoError(t, err)
		err = each(t.Context(), api, request{path: []string{"queues"}}, func(wireQueue) {})
		assert.Equal(t, whole, err == nil, "%q gave %v", body, err)
		server.Close()
	}
}
