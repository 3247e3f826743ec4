package delivery_test

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/pkg/delivery"
)

func TestDurations(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"500ms": 500 * time.Millisecond, "1h30m": 90 * time.Minute, "7d": 168 * time.Hour,
		"1m5ms": time.Minute + 5*time.Millisecond, "Forever": delivery.Forever,
	} {
		got, err := delivery.ParseDuration(text)
		require.NoError(t, err)
		assert.Equal(t, want, got, text)
	}
	for _, text := range []string{"", "5", "1.5d", "-1s", "30m1h", "1 h", "1w", "forever", "106752d", "99999999999999999999s"} {
		_, err := delivery.ParseDuration(text)
		assert.ErrorContains(t, err, fmt.Sprintf("%q", text))
	}
	for d, want := range map[time.Duration]string{125 * time.Second: "125s", 600 * time.Second: "10m", 48 * time.Hour: "2d", 1500 * time.Millisecond: "1500ms", 0: "0s"} {
		assert.Equal(t, want, delivery.FormatDuration(d))
	}
}

func FuzzParseDuration(f *testing.F) {
	for _, seed := range []string{"1d2h3m4s5ms", "Forever", "106751d23h", "0s"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		parsed, err := delivery.ParseDuration(text)
		if err != nil {
			return
		}
		require.GreaterOrEqual(t, parsed, time.Duration(0))
		again, err := delivery.ParseDuration(delivery.FormatDuration(parsed))
		require.NoError(t, err)
		require.Equal(t, parsed, again)
	})
}

func TestDelaysGrowToTheCapWithoutOverflow(t *testing.T) {
	retry := delivery.DefaultSettings().Retry
	assert.Equal(t, []time.Duration{5 * time.Second, 25 * time.Second, 125 * time.Second, 10 * time.Minute}, retry.Delays())
	assert.Equal(t, 1000*delivery.Day, delivery.Backoff{Initial: delivery.Day, Multiplier: 100, Max: 1000 * delivery.Day}.Delay(19))
	assert.Empty(t, delivery.Retry{MaxAttempts: 1}.Delays())
}

func TestErrorClassesSurviveWrapping(t *testing.T) {
	permanent := fmt.Errorf("charge: %w", delivery.Permanent(io.EOF))
	assert.True(t, delivery.IsPermanent(permanent))
	assert.False(t, delivery.IsUnavailable(permanent))
	require.ErrorIs(t, permanent, io.EOF)
	assert.True(t, delivery.IsUnavailable(errors.Join(io.EOF, delivery.Unavailable(io.EOF))))
	require.NoError(t, delivery.Permanent(nil))
	require.NoError(t, delivery.Unavailable(nil))
}

func TestSettingsReadBackFromAFolderAsEditorsSaveIt(t *testing.T) {
	kafka, rabbit := delivery.DefaultSettings(), delivery.DefaultSettings()
	kafka.Policy, kafka.Guarantee, kafka.Boundary = "shop/payments", delivery.ExactlyOnce, delivery.KafkaTransaction
	kafka.Deduplication = delivery.Deduplication{Strategy: delivery.BusinessKey, Retention: delivery.Forever, KeyHeader: "operation"}
	kafka.Kafka = &delivery.KafkaSettings{
		BootstrapServers: []string{"a:1", "b:2"}, Topic: "t", Group: "g", StartFrom: delivery.Latest,
		RetryTopics: []string{"r1", "r2"}, RetiredRetryTopics: []string{"r0"}, DeadLetterTopic: "d", ReplayTopic: "p",
	}
	rabbit.Ordering, rabbit.Concurrency, rabbit.Timeout = delivery.PerKey, 7, 1500*time.Millisecond
	rabbit.RabbitMQ = &delivery.RabbitMQSettings{URL: "amqp://h", VHost: "/", Exchange: "x", Queue: "q", DeadLetterQueue: "d", ReplayExchange: "p"}

	for _, want := range []delivery.Settings{kafka, rabbit} {
		for _, saved := range []string{"%s", "%s\n", "\uFEFF%s\r\n"} {
			dir := t.TempDir()
			require.NoError(t, os.Symlink(t.TempDir(), filepath.Join(dir, "..data")))
			for key, value := range want.Keys() {
				require.NoError(t, os.WriteFile(filepath.Join(dir, key), fmt.Appendf(nil, saved, value), 0o600))
			}
			got, err := delivery.SettingsFromDir(dir)
			require.NoError(t, err)
			assert.Equal(t, want, got)
		}
	}
	assert.Equal(t, "5000,25000,125000,600000", kafka.Keys()["WAYBILL_RETRY_DELAYS_MS"])
}

func TestSettingsReadBackFromTheEnvironment(t *testing.T) {
	want := delivery.DefaultSettings()
	want.Concurrency, want.RabbitMQ = 7, &delivery.RabbitMQSettings{Queue: "q"}
	for key, value := range want.Keys() {
		t.Setenv(key, value)
	}
	got, err := delivery.SettingsFromEnv()
	require.NoError(t, err)
	assert.Equal(t, want, got)
}

func TestBadSettingsNameTheirRemedy(t *testing.T) {
	for _, tt := range []struct{ key, value, want string }{
		{"WAYBILL_BROKER", "", "give the pod the ConfigMap"},
		{"WAYBILL_FORMAT", "2", "newer Waybill"},
		{"WAYBILL_TIMEOUT", "1.5s", `WAYBILL_TIMEOUT: "1.5s" is no duration`},
		{"WAYBILL_CONCURRENCY", "many", `WAYBILL_CONCURRENCY: "many" is no whole number`},
		{"WAYBILL_MAX_ATTEMPTS", "21", "between 1 and 20"},
		{"WAYBILL_GUARANTEE", "ExactlyOnce", `boundary is ""`},
		{"WAYBILL_BOUNDARY", "KafkaTransaction", "needs Kafka"},
		{"WAYBILL_DEDUPLICATION_STRATEGY", "VersionCheck", "PerKey"},
		{"WAYBILL_RABBITMQ_QUEUE", "", "name the RabbitMQ queue"},
	} {
		keys := map[string]string{"WAYBILL_BROKER": "RabbitMQ", "WAYBILL_RABBITMQ_QUEUE": "q"}
		keys[tt.key] = tt.value
		_, err := delivery.ParseSettings(func(key string) string { return keys[key] })
		assert.ErrorContains(t, err, tt.want, tt.key)
	}
}
