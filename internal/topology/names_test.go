package topology_test

import (
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"

	"github.com/waybill-operator/waybill/internal/topology"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

func TestDerivedNamesAreFixed(t *testing.T) {
	settings := delivery.DefaultSettings()
	settings.Kafka = &delivery.KafkaSettings{Topic: "orders", Group: "pay"}
	named := topology.WithDerivedNames(settings).Kafka
	assert.Equal(t, []string{"pay.orders.retry.5s", "pay.orders.retry.25s", "pay.orders.retry.125s", "pay.orders.retry.10m"}, named.RetryTopics)
	assert.Equal(t, "pay.orders.dlq", named.DeadLetterTopic)
	assert.Equal(t, "pay.orders.replay", named.ReplayTopic)
	assert.Empty(t, settings.Kafka.DeadLetterTopic, "the argument is left alone")

	assert.Equal(t, "q.retry.2.1500ms", topology.RetryQueue("q", 2, 1500*time.Millisecond))
	assert.Equal(t, "q.back.2", topology.BackExchange("q", 2))
	assert.Equal(t, "q.dlq", topology.DeadLetterQueue("q"))
	assert.Equal(t, "q.replay", topology.ReplayExchange("q"))
}

func TestNamesThatABrokerWouldRefuseEndInAHash(t *testing.T) {
	long := strings.Repeat("t", 249)
	assert.Len(t, topology.DeadLetterTopic("g", long), 249)
	assert.NotEqual(t, topology.DeadLetterTopic("g", long), topology.ReplayTopic("g", long))

	assert.Regexp(t, `^team-a\.t\.dlq-[0-9a-f]{16}$`, topology.DeadLetterTopic("team/a", "t"))
	assert.NotEqual(t, topology.DeadLetterTopic("team/a", "t"), topology.DeadLetterTopic("team:a", "t"))

	queue := topology.DeadLetterQueue(strings.Repeat("€", 85))
	assert.LessOrEqual(t, len(queue), 255)
	assert.True(t, utf8.ValidString(queue))
}
