package testenv

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/waybill-operator/waybill/hack/sandbox"
)

// StartPostgres starts a private server.
func StartPostgres(t testing.TB, cfg sandbox.PostgresConfig) *sandbox.Postgres {
	t.Helper()
	server := must(sandbox.StartPostgres(t.Context(), t.TempDir(), cfg))(t)
	own(t, server.Process)
	return server
}

// StartStandby starts a streaming replica of a private server.
func StartStandby(t testing.TB, primary *sandbox.Postgres, cfg sandbox.PostgresConfig) *sandbox.Postgres {
	t.Helper()
	server := must(primary.StartStandby(t.Context(), t.TempDir(), cfg))(t)
	own(t, server.Process)
	return server
}

// StartPgBouncer starts a pooler in front of a database.
func StartPgBouncer(t testing.TB, postgresURL string, cfg sandbox.PgBouncerConfig) *sandbox.PgBouncer {
	t.Helper()
	server := must(sandbox.StartPgBouncer(t.Context(), t.TempDir(), postgresURL, cfg))(t)
	own(t, server.Process)
	return server
}

// StartValkey starts a private server with extra command-line arguments.
func StartValkey(t testing.TB, args ...string) *sandbox.Valkey {
	t.Helper()
	server := must(sandbox.StartValkey(t.Context(), t.TempDir(), args...))(t)
	own(t, server.Process)
	return server
}

// StartKafka starts a private cluster.
func StartKafka(t testing.TB, cfg sandbox.KafkaConfig) *sandbox.Kafka {
	t.Helper()
	cluster := must(sandbox.StartKafka(t.Context(), t.TempDir(), cfg))(t)
	own(t, cluster.Processes()...)
	return cluster
}

// StartRabbitMQ starts a private cluster.
func StartRabbitMQ(t testing.TB, cfg sandbox.RabbitMQConfig) *sandbox.RabbitMQ {
	t.Helper()
	cluster := must(sandbox.StartRabbitMQ(t.Context(), t.TempDir(), cfg))(t)
	own(t, cluster.Processes()...)
	return cluster
}

// NewCA makes a certificate authority.
func NewCA(t testing.TB) *sandbox.CA {
	t.Helper()
	return must(sandbox.NewCA(t.TempDir()))(t)
}

// Issue signs a certificate for servers and clients, by default for localhost and 127.0.0.1.
func Issue(t testing.TB, ca *sandbox.CA, commonName string, hosts ...string) sandbox.Cert {
	t.Helper()
	return must(ca.Issue(commonName, hosts...))(t)
}

// own kills the processes when the test ends, and shows their logs if it failed.
func own(t testing.TB, processes ...*sandbox.Process) {
	t.Cleanup(func() {
		assert.NoError(t, sandbox.Group(processes).Kill())
		if t.Failed() {
			for _, p := range processes {
				t.Logf("end of the log of %s:\n%s", p.Name, p.LogTail())
			}
		}
	})
}
