package e2e

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/waybill-operator/waybill/hack/image"
	"github.com/waybill-operator/waybill/hack/sandbox"
	"github.com/waybill-operator/waybill/hack/sandbox/stack"
	"github.com/waybill-operator/waybill/test/testenv"
)

const demo = stack.DemoNamespace

// cluster is the sandbox with the packaged chart installed.
type cluster struct {
	*stack.Sandbox
	endpoints sandbox.Endpoints
	db        *testenv.Database
	kafka     *testenv.KafkaSpace
	packages  packages
	// logged has the ids committed so far for each topic, and posted those for the dispatcher.
	logged map[string][]string
	posted []string
	// taken has the ids that have been read from any queue.
	taken firstCopies
}

func install(t *testing.T) *cluster {
	endpoints := testenv.Endpoints(t)
	box, err := stack.FromEnv()
	require.NoError(t, err)
	pool, err := pgxpool.New(t.Context(), endpoints.PostgresURL)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	c := &cluster{
		Sandbox: box, endpoints: endpoints, logged: map[string][]string{},
		db: &testenv.Database{URL: endpoints.PostgresURL, Pool: pool}, kafka: testenv.Kafka(t),
	}
	started := make(chan error, 1)
	go func() { started <- box.StartKubernetes(t.Context()) }()
	c.packages = makePackages(t)
	require.NoError(t, <-started)
	require.Empty(t, c.kubectl(t, demo, "get", "namespace", demo, "--ignore-not-found"),
		"this test installs and uninstalls the chart, so it needs a new sandbox: run `make test PKGS=./test/e2e`")
	t.Cleanup(func() {
		if t.Failed() {
			box.Diagnose(context.Background(), t.Output())
		}
	})
	require.NoError(t, box.Import(t.Context(), c.packages.file(t, "waybill-image-*.tar")))
	require.NoError(t, box.InstallChart(t.Context(), c.packages.chart(t), "--set=image.repository="+repository, "--set=image.tag="+packagedTag))
	return c
}

func (c *cluster) kubectl(t *testing.T, namespace string, args ...string) string {
	t.Helper()
	out, err := c.Kubectl(t.Context(), append([]string{"--namespace=" + namespace}, args...)...)
	require.NoError(t, err)
	return strings.TrimSpace(out)
}

func (c *cluster) helm(t *testing.T, args ...string) {
	t.Helper()
	_, err := c.Helm(t.Context(), append(args, "--namespace="+stack.ReleaseNamespace, "--wait", "--timeout=5m")...)
	require.NoError(t, err)
}

func (c *cluster) apply(t *testing.T, namespace, format string, args ...any) {
	t.Helper()
	require.NoError(t, c.Apply(t.Context(), namespace, fmt.Sprintf(format, args...)))
}

func (c *cluster) awaitReady(t *testing.T, namespace string, resources ...string) {
	t.Helper()
	c.kubectl(t, namespace, append([]string{"wait", "--for=condition=Ready", "--timeout=" + testenv.Patience.String()}, resources...)...)
}

func (c *cluster) managerLog(t *testing.T) string {
	pod := c.kubectl(t, stack.ReleaseNamespace, "get", "pods", "--output=jsonpath={.items[0].metadata.name}")
	log, err := c.PodLog(stack.ReleaseNamespace, pod)
	require.NoError(t, err)
	require.NotEmpty(t, log)
	return log
}

func sample(t *testing.T, name string) string {
	return "--filename=" + filepath.Join(testenv.Root(t), "config", "samples", name+".yaml")
}

// deployReceiver runs this program as the Service that the dispatcher sample posts to.
func (c *cluster) deployReceiver(t *testing.T) {
	self, err := os.Executable()
	require.NoError(t, err)
	c.db.Exec(t, "CREATE TABLE posts (n serial, idempotency_key text, body bytea)")
	require.NoError(t, c.Load(t.Context(), image.Spec{Tags: []string{"receiver:e2e"}, Files: map[string]string{"/receiver": self}}))
	c.apply(t, demo, "%s", stack.Workload{
		Name: "notifications", Image: "receiver:e2e", Command: []string{"/receiver", "--listen=:8080"},
		Env: map[string]string{"POSTGRES_URL": c.db.URL}, ReadyPath: "/healthz",
	}.Manifest())
}

// commit inserts rows of one key into an outbox table, and returns their ids in order.
func (c *cluster) commit(t *testing.T, table, topic string, n int) []string {
	t.Helper()
	return c.column(t, "INSERT INTO "+table+` (topic, key, payload)
		SELECT $1, 'customer-7', jsonb_build_object('n', n) FROM generate_series(1, $2) n RETURNING id::text`, topic, n)
}

func (c *cluster) column(t *testing.T, sql string, args ...any) []string {
	t.Helper()
	rows, _ := c.db.Pool.Query(t.Context(), sql, args...)
	values, err := pgx.CollectRows(rows, pgx.RowTo[string])
	require.NoError(t, err)
	return values
}

func (c *cluster) channel(t *testing.T) *amqp.Channel {
	return (&testenv.VHost{URL: c.endpoints.RabbitMQ.URL("/")}).Channel(t)
}

// take acknowledges messages of a queue until it has seen n ids that it never took before, and
// returns those in the order of their first copies.
func (c *cluster) take(t *testing.T, queue string, n int) []string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	defer cancel()
	channel, before := c.channel(t), len(c.taken)
	require.NoError(t, channel.Qos(500, 0, false))
	messages, err := channel.Consume(queue, "", false, false, false, false, nil)
	require.NoError(t, err)
	for len(c.taken) < before+n {
		select {
		case message := <-messages:
			require.NoError(t, message.Ack(false))
			c.taken.add(message.MessageId)
		case <-ctx.Done():
			t.Fatalf("%d of %d messages are in %s", len(c.taken)-before, n, queue)
		}
	}
	require.NoError(t, channel.Close())
	return c.taken[before:]
}

// awaitTopic checks that a topic holds, in order, what it held before and then the given ids. It
// returns the last record.
func (c *cluster) awaitTopic(t *testing.T, topic string, committed []string) (last *kgo.Record) {
	t.Helper()
	c.logged[topic] = append(c.logged[topic], committed...)
	n := len(c.logged[topic])
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	defer cancel()
	client, seen := c.kafka.Client(t, kgo.ConsumeTopics(topic)), firstCopies{}
	for len(seen) < n {
		fetches := client.PollFetches(ctx)
		require.NoError(t, fetches.Err(), "%d of %d messages are in %s", len(seen), n, topic)
		for _, last = range fetches.Records() {
			for _, header := range last.Headers {
				if header.Key == "id" {
					seen.add(string(header.Value))
				}
			}
		}
	}
	assert.Equal(t, c.logged[topic], []string(seen), topic)
	return last
}

// awaitPosts does the same for the Idempotency-Keys that the dispatcher has posted.
func (c *cluster) awaitPosts(t *testing.T, committed []string) {
	t.Helper()
	c.posted = append(c.posted, committed...)
	var firstPosts []string
	testenv.WaitFor(t, "a POST for every row", func() bool {
		firstPosts = c.column(t, "SELECT idempotency_key FROM posts GROUP BY 1 ORDER BY min(n)")
		return len(firstPosts) >= len(c.posted)
	})
	assert.Equal(t, c.posted, firstPosts, "through the dispatcher")
}

// firstCopies lists ids without the duplicates that at-least-once delivery allows.
type firstCopies []string

func (f *firstCopies) add(id string) {
	if !slices.Contains(*f, id) {
		*f = append(*f, id)
	}
}
