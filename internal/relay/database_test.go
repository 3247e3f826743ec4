package relay

import (
	"encoding/json"
	"net"
	"net/url"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/hack/sandbox"
	"github.com/waybill-operator/waybill/internal/relayspec"
	"github.com/waybill-operator/waybill/pkg/delivery"
	"github.com/waybill-operator/waybill/test/testenv"
)

func TestPasswordIsRotatedWithNoRestart(t *testing.T) {
	t.Parallel()
	r, _ := memoryRig(t)
	role := r.asPlainRole()
	r.db.Exec(t, "GRANT CREATE ON SCHEMA public TO "+role)
	address, err := url.Parse(r.db.URL)
	require.NoError(t, err)
	dir := t.TempDir()
	r.config.Postgres = relayspec.Postgres{SecretDir: dir, Database: r.db.Name}
	relay := r.start()
	assert.Contains(t, relay.awaitProblem(relayspec.ReasonInvalidSecret).Message, "no key uri")

	writeKeys(t, dir, map[string]string{"host": address.Hostname(), "port": address.Port() + "\n", "dbname": "*", "username": role, "password": "\uFEFFfirst-secret\r\n"})
	relay.awaitRole(relayspec.RoleActive)

	const rotated = "p@ss/w:rd?#% '"
	r.db.Exec(t, "ALTER ROLE "+role+" PASSWORD "+literal(rotated))
	r.db.Exec(t, "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = $1", role)
	r.insert("orders", "a", 1)
	problem := relay.awaitProblem(relayspec.ReasonDatabaseAuthFailed)
	assert.NotContains(t, problem.Error(), "first-secret")

	writeKeys(t, dir, map[string]string{"password": rotated})
	r.awaitMessages("orders", 1)
	relay.awaitRole(relayspec.RoleActive)
}

func TestWrongBrokerLoginShowsWithAnEmptyOutboxAndIsMendedInPlace(t *testing.T) {
	t.Parallel()
	broker := onVHost(t, testenv.RabbitMQ(t))
	r := newRig(t, testenv.Postgres(t), broker)
	dir := t.TempDir()
	writeKeys(t, dir, map[string]string{"username": broker.Username, "password": "mistyped"})
	r.config.Connection.RabbitMQ.Secret = &delivery.Secret{Dir: dir}
	relay := r.start()
	assert.Contains(t, relay.awaitProblem(relayspec.ReasonBrokerUnavailable).Message, "refused the login")

	writeKeys(t, dir, map[string]string{"password": broker.Password})
	relay.awaitRole(relayspec.RoleActive)
	require.NoError(t, broker.channel.ExchangeDeclarePassive(testExchange, "topic", true, false, false, false, nil), "the relay declares its exchange")
}

func TestDatabaseOutageIsWaitedOutAndHoldsUpNoStop(t *testing.T) {
	t.Parallel()
	r, _ := memoryRig(t)
	var proxy *testenv.Proxy
	proxy, r.config.Postgres.URI = testenv.ProxyURL(t, r.db.URL)
	r.withOutbox().insertMany("orders", 10, 1, 10_000)
	relay := r.start()
	testenv.WaitFor(t, "the first rows", func() bool { return len(r.broker.received("orders")) > 0 })
	proxy.Cut()
	relay.awaitProblem(relayspec.ReasonDatabaseUnreachable)
	r.insertMany("orders", 10, 10_001, 10_100)
	proxy.Heal()
	requireKeyOrder(t, r.awaitMessages("orders", 10_100))
	r.awaitCount("outbox", 0)

	proxy.Stall()
	relay.stop()
}

func TestCAFileHasTheServerVerified(t *testing.T) {
	t.Parallel()
	ca := testenv.NewCA(t)
	server := testenv.StartPostgres(t, sandbox.PostgresConfig{TLS: new(testenv.Issue(t, ca, "postgres")), Settings: map[string]string{"synchronous_commit": "off"}})
	r := newRig(t, testenv.DatabaseOn(t, server.URL()), newMemoryBroker())
	dir := t.TempDir() + "/it's a dir&"
	require.NoError(t, os.Mkdir(dir, 0o700))
	r.config.Postgres.CAFile = dir + "/ca.crt"
	relay := r.start()
	assert.Contains(t, relay.awaitProblem(relayspec.ReasonInvalidSecret).Message, "ca.crt")

	writeKeys(t, dir, map[string]string{"ca.crt": string(testenv.NewCA(t).PEM)})
	assert.Contains(t, relay.awaitProblem(relayspec.ReasonDatabaseUnreachable).Message, "unknown authority")

	writeKeys(t, dir, map[string]string{"ca.crt": strings.ReplaceAll(string(ca.PEM), "\n", "\r\n")})
	assert.Equal(t, "off", relay.awaitFacts("facts", func(*relayspec.Facts) bool { return true }).Database.SynchronousCommit)
	assert.Zero(t, r.count("pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE application_name LIKE 'waybill-relay%' AND NOT ssl"))

	host, port, err := net.SplitHostPort(server.Addr)
	require.NoError(t, err)
	config, err := connConfig(relayspec.Postgres{URI: "host=" + host + " port=" + port + " sslmode=disable", CAFile: dir + "/ca.crt"}, "test")
	require.NoError(t, err)
	assert.False(t, config.TLSConfig.InsecureSkipVerify, "keyword=value pairs are verified too")
	assert.Empty(t, config.Fallbacks)
}

func TestBadConnectionStringIsNotQuoted(t *testing.T) {
	t.Parallel()
	_, err := connConfig(relayspec.Postgres{URI: "postgres://app:hunter%zz2@127.0.0.1:x/app"}, "test")
	require.ErrorContains(t, err, "percent-encode")
	assert.NotContains(t, err.Error(), "hunter")
}

func TestBrokenConfigLeavesTheLastGoodOneInForce(t *testing.T) {
	t.Parallel()
	r, _ := memoryRig(t)
	relay := r.withOutbox().start()
	require.NoError(t, os.WriteFile(r.path, []byte("version: 2\n"), 0o600))
	assert.Contains(t, relay.awaitProblem(relayspec.ReasonInvalidConfig).Message, "upgrade the relay")
	r.insert("orders", "a", 1)
	r.awaitMessages("orders", 1)
	r.save()
	relay.awaitRole(relayspec.RoleActive)
}

func FuzzHeadersAgreeWithTheStandardDecoder(f *testing.F) {
	for _, seed := range []string{`{}`, ` { "a" : "b\\" , "c":[1,{"d":"}"}], "\u00e9":null,"n":-1e3 } `, `[]`, `null`, `{"a":"\ud83d\ude00"}`, `{"a"`, `{"":""}`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		text = strings.ToValidUTF8(text, "") // as PostgreSQL sends it
		headers, err := appendJSONHeaders(nil, []byte(text))
		var want map[string]json.RawMessage
		if json.Unmarshal([]byte(text), &want) != nil && strings.Trim(text, " \t\r\n") != "" {
			require.Error(t, err)
			return
		}
		require.NoError(t, err)
		for _, header := range headers {
			require.Contains(t, want, header.Key)
		}
		for name, raw := range want {
			got, found := headers.Lookup(name)
			require.True(t, found)
			var value *string
			switch {
			case json.Unmarshal(raw, &value) != nil:
				require.Equal(t, string(raw), string(got))
			case value == nil:
				require.Nil(t, got)
			default:
				require.NotNil(t, got)
				require.Equal(t, *value, string(got))
			}
		}
		again, err := appendJSONHeaders(nil, headersJSON(headers))
		require.NoError(t, err)
		require.Equal(t, headers, again)
	})
}
