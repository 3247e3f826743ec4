//go:build recipes

// Package recipes runs docs/recipes, as `make recipes` has built them, against real servers.
package recipes

import (
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/hack/sandbox"
	"github.com/waybill-operator/waybill/pkg/delivery"
	"github.com/waybill-operator/waybill/test/subscription"
	"github.com/waybill-operator/waybill/test/testenv"
)

// The faults live in the database, so the recipes carry no test hooks. Attempts are counted by
// sequences, which a rollback does not undo.
const faults = `
CREATE SEQUENCE poison; CREATE SEQUENCE flaky; CREATE SEQUENCE poison_first_ms; CREATE SEQUENCE poison_last_ms;
CREATE FUNCTION fault() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE ms bigint := extract(epoch FROM clock_timestamp()) * 1000;
BEGIN
  IF NEW.order_id = 'poison' THEN
    PERFORM setval(CASE nextval('poison') WHEN 1 THEN 'poison_first_ms' ELSE 'poison_last_ms' END::regclass, ms);
    RAISE 'poison';
  ELSIF NEW.order_id = 'flaky' THEN
    IF nextval('flaky') < 3 THEN RAISE 'flaky'; END IF;
  ELSIF current_setting('synchronous_commit') <> 'on' THEN
    RAISE 'the commit would not be durable';
  END IF;
  RETURN NEW;
END $$;
CREATE TRIGGER fault BEFORE INSERT ON reservations FOR EACH ROW EXECUTE FUNCTION fault();
DO $$ BEGIN EXECUTE format('ALTER DATABASE %I SET synchronous_commit = off', current_database()); END $$;`

type run struct {
	*subscription.Subscription
	db      *testenv.Database
	proxy   *testenv.Proxy
	process *sandbox.Process
}

func start(t *testing.T, language string, broker subscription.Broker, extraEnv ...string) run {
	settings := subscription.Settings()
	settings.Retry.Backoff = delivery.Backoff{Initial: 200 * time.Millisecond, Multiplier: 2, Max: time.Second}
	r := run{Subscription: subscription.New(t, broker, settings), db: testenv.Postgres(t)}
	dir := filepath.Join(testenv.Root(t), "bin", "recipes")
	schema, err := os.ReadFile(filepath.Join(dir, "schema.sql"))
	require.NoError(t, err, "run this test with make recipes")
	r.db.Exec(t, string(schema)+faults)

	var databaseURL string
	r.proxy, databaseURL = testenv.ProxyURL(t, r.db.URL)
	database, err := url.Parse(databaseURL)
	require.NoError(t, err)
	password, _ := database.User.Password()
	env := []string{
		"POSTGRES_URL=" + databaseURL, "SPRING_PROFILES_ACTIVE=" + string(broker),
		"SPRING_DATASOURCE_URL=jdbc:postgresql://" + database.Host + database.Path, "SPRING_DATASOURCE_HIKARI_CONNECTIONTIMEOUT=500",
		"SPRING_DATASOURCE_USERNAME=" + database.User.Username(), "SPRING_DATASOURCE_PASSWORD=" + password,
	}
	if r.VHost != nil {
		env = append(env, "AMQP_URL="+r.VHost.URL)
	}
	for key, value := range r.Settings.Keys() {
		env = append(env, key+"="+value)
	}
	command := map[string][]string{
		"python": {dir + "/python/venv/bin/python", fmt.Sprintf("%s/python/consume_%s.py", dir, broker)},
		"node":   {"node", fmt.Sprintf("%s/node/consume-%s.js", dir, broker)},
		"spring": {"java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx256m", "-jar", dir + "/spring/target/recipe.jar"},
	}[language]
	r.process = testenv.Start(t, append(env, extraEnv...), command[0], command[1:]...)
	return r
}

func orders(ids ...string) (messages []delivery.Message) {
	for _, id := range ids {
		messages = append(messages, delivery.Message{ID: id, Payload: fmt.Appendf(nil, `{"order": %q}`, id)})
	}
	return messages
}

func query[T any](t *testing.T, r run, sql string) (value T) {
	t.Helper()
	require.NoError(t, r.db.Pool.QueryRow(t.Context(), sql).Scan(&value))
	return value
}

// reserved returns every reservation, once those named are among them.
func (r run) reserved(t *testing.T, awaited ...string) (all []string) {
	t.Helper()
	testenv.WaitFor(t, fmt.Sprint("the reservations ", awaited), func() bool {
		require.True(t, r.process.Running(), "the recipe has exited")
		all = query[[]string](t, r, `SELECT ARRAY(SELECT order_id FROM reservations)`)
		return !slices.ContainsFunc(awaited, func(id string) bool { return !slices.Contains(all, id) })
	})
	return all
}

// awaitSettled waits until the broker would deliver nothing again after a restart.
func (r run) awaitSettled(t *testing.T) {
	t.Helper()
	testenv.Eventually(t, func(c *assert.CollectT) {
		if r.VHost != nil {
			queue, err := r.VHost.Admin.GetQueue(r.VHost.Name, r.Settings.RabbitMQ.Queue)
			require.NoError(c, err)
			require.NotNil(c, queue.MessageStats, "the counts are not in yet")
			assert.Positive(c, queue.MessageStats.Ack)
			assert.Zero(c, queue.Messages)
			return
		}
		group := r.Settings.Kafka.Group
		lags, err := r.Kafka.Admin.Lag(t.Context(), group)
		require.NoError(c, err)
		lag, found := lags[group].Lag.Lookup(r.Settings.Kafka.Topic, 0)
		assert.True(c, found && lag.Lag == 0)
	})
}

func TestRecipe(t *testing.T) {
	for _, language := range []string{"python", "node", "spring"} {
		t.Run(language, func(t *testing.T) {
			subscription.OnEachBroker(t, func(t *testing.T, broker subscription.Broker) {
				r := start(t, language, broker)
				malformed := delivery.Message{ID: "malformed", Payload: []byte("\xff{")}
				r.Publish(t, append(orders("a", "a", "poison", "flaky", "b", "a"), malformed)...)
				r.reserved(t, "a", "b", "flaky")
				r.DeadLetters(t, 2)
				assert.Equal(t, 3, query[int](t, r, `SELECT last_value FROM poison`), "attempts at a message that always fails")
				assert.Equal(t, 3, query[int](t, r, `SELECT last_value FROM flaky`), "attempts at a message that fails twice")
				assert.GreaterOrEqual(t, query[int](t, r, `SELECT l.last_value - f.last_value FROM poison_first_ms f, poison_last_ms l`), 200+400, "the delays")

				r.proxy.Cut()
				r.Publish(t, orders("outage")...)
				testenv.WaitFor(t, "more tries than the policy allows attempts", func() bool {
					return strings.Count(r.process.Log(), "waiting for the database") > r.Settings.Retry.MaxAttempts
				})
				r.proxy.Heal()
				r.reserved(t, "outage")
				r.awaitSettled(t)

				assert.ElementsMatch(t, []string{"a", "b", "flaky", "outage"}, r.reserved(t))
				letters := r.DeadLetters(t, 2)
				assert.ElementsMatch(t, append(orders("poison"), malformed), letters)
				assert.Equal(t, []string{r.Settings.Subscription()}, query[[]string](t, r, `SELECT ARRAY(SELECT DISTINCT consumer FROM waybill_inbox)`),
					"a Go consumer could take over these markers")
			})
		})
	}
}

func TestSpringAMQPRequeuesByDefault(t *testing.T) {
	t.Parallel()
	r := start(t, "spring", subscription.RabbitMQ, "SPRING_RABBITMQ_LISTENER_SIMPLE_DEFAULTREQUEUEREJECTED=true")
	r.Publish(t, orders("poison")...)
	r.DeadLetters(t, 1)
	attempts := query[int](t, r, `SELECT last_value FROM poison`)
	t.Logf("%d attempts, where the policy allows %d: only the queue's delivery limit ended them", attempts, r.Settings.Retry.MaxAttempts)
	assert.Greater(t, attempts, 20)
}

func TestSpringKafkaSkipsAfterTenTriesByDefault(t *testing.T) {
	t.Parallel()
	r := start(t, "spring", subscription.Kafka, "SPRING_PROFILES_ACTIVE=kafka,spring-defaults")
	r.Publish(t, orders("poison", "a")...)
	assert.Equal(t, []string{"a"}, r.reserved(t, "a"))
	r.awaitSettled(t)
	assert.Equal(t, 10, query[int](t, r, `SELECT last_value FROM poison`))
	assert.Empty(t, r.DeadLetters(t, 0), "the message is neither handled nor dead-lettered")
}
