package wal_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/hack/sandbox"
	"github.com/waybill-operator/waybill/internal/relayspec"
	"github.com/waybill-operator/waybill/test/testenv"
)

func TestRelayNeverPassesForASynchronousStandby(t *testing.T) {
	t.Parallel()
	r := newRigOn(t, testenv.StartPostgres(t, sandbox.PostgresConfig{Settings: map[string]string{"synchronous_commit": "local"}}))
	nameStandbys := func(names string) {
		r.exec("ALTER SYSTEM SET synchronous_standby_names = '" + names + "'")
		r.exec("SELECT pg_reload_conf()")
	}
	relay := r.startStreaming()

	nameStandbys("FIRST 1 (*)")
	require.Contains(t, relay.awaitProblem(relayspec.ReasonWALUnavailable).Message, "synchronous_standby_names")
	r.await("SELECT count(*) = 0 FROM pg_stat_replication")
	r.insert("waited")

	nameStandbys("absent")
	r.expect("waited")
}
