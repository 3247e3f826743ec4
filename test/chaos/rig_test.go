package chaos

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/hack/sandbox"
	"github.com/waybill-operator/waybill/hack/sandbox/cluster"
	"github.com/waybill-operator/waybill/hack/sandbox/stack"
	"github.com/waybill-operator/waybill/test/chaos/checker"
	"github.com/waybill-operator/waybill/test/testenv"
)

type object = map[string]any

const (
	image       = "waybill:chaos"
	maxAttempts = 3
	// brokerTimeout must stay below checker.Notice.
	brokerTimeout = "10s"
	// The library's consumers use pkg/inbox; the dispatchers POST to the pod named target.
	library    = "library"
	dispatcher = "dispatcher"
	target     = "target"
)

// flow is an outbox table with its relay.
type flow struct {
	name, brokerName, mode string
	broker                 broker
	routes                 []*route
	// brokerLink carries the relay, the dispatcher and the manager. databaseLink carries the relay.
	brokerLink, databaseLink *testenv.Proxy
	// These carry the library's consumers.
	libraryBrokerLink, libraryDatabaseLink *testenv.Proxy
}

func (f *flow) table() string { return strings.ReplaceAll(f.name, "-", "_") }

// route is a policy of the same name, with its consumers.
type route struct {
	checker.Route
	flow     *flow
	consumer string
	writer   writer
	edits    int
	// deadLetters holds the numbers of those read so far.
	deadLetters map[int]bool
}

func newFlow(brokerName, mode string) *flow {
	return &flow{name: brokerName + "-" + strings.ToLower(mode), brokerName: brokerName, mode: mode}
}

func (f *flow) withRoute(consumer string, ordered bool) *flow {
	f.routes = append(f.routes, &route{
		Route: checker.Route{Name: f.name + "-" + consumer, Ordered: ordered, MaxAttempts: maxAttempts},
		flow:  f, consumer: consumer, deadLetters: map[int]bool{},
	})
	return f
}

// allFlows pairs each broker with each mode, and gives each kind of consumer an ordered and an
// unordered route on each broker.
func allFlows() []*flow {
	var flows []*flow
	for _, brokerName := range []string{kafka, rabbitMQ} {
		flows = append(flows,
			newFlow(brokerName, "Poll").withRoute(library, true).withRoute(dispatcher, false),
			newFlow(brokerName, "WAL").withRoute(library, false).withRoute(dispatcher, true))
	}
	return flows
}

// rig is a namespace with managers of its own, and all that runs in it.
type rig struct {
	flows   []*flow
	brokers map[string]broker
	// programs maps paths in the image to files.
	programs map[string]string
	// replicas is that of each relay, dispatcher and library consumer.
	replicas        int
	standbyManagers int
	databaseURL     string
	// postgres is nil if the database is on the shared server.
	postgres *replicated

	*namespace
	dir      string
	db       *pgxpool.Pool
	managers []*sandbox.Process
	pods     *cluster.HostPods
	// relayRole is the relays' login to PostgreSQL.
	relayRole string
}

func (r *rig) routes() (all []*route) {
	for _, f := range r.flows {
		all = append(all, f.routes...)
	}
	return all
}

// start returns once every resource is Ready.
func (r *rig) start(t *testing.T) {
	r.dir, r.namespace = t.TempDir(), newNamespace(t)
	r.prepareDatabase(t)
	r.startManagers(t, 1+r.standbyManagers)
	r.pods = r.kube.RunPods(t, r.name, image, r.programs)

	for name, b := range r.brokers {
		password := newPassword()
		require.NoError(t, b.setPassword(t.Context(), password))
		require.NoError(t, r.shareBrokerPassword(name, password))
	}
	var manifests strings.Builder
	for _, f := range r.flows {
		manifests.WriteString(r.connect(t, f))
	}
	r.keepLogs(t)
	password := newPassword()
	require.NoError(t, r.setDatabasePassword(t.Context(), password))
	require.NoError(t, r.shareDatabasePassword(password))
	require.NoError(t, r.apply(manifests.String()+r.workload(target, "", r.databaseURL+"?pool_max_conns=16")))
	r.awaitReady(t)
	for _, route := range r.routes() {
		route.flow.broker.witness(t, route)
	}
}

func (r *rig) prepareDatabase(t *testing.T) {
	var err error
	r.db, err = pgxpool.New(context.Background(), r.databaseURL+"?pool_max_conns=24&connect_timeout=5")
	require.NoError(t, err)
	t.Cleanup(r.db.Close)
	r.relayRole = strings.ReplaceAll(r.name, "-", "_")
	sql := checker.Schema + `CREATE TABLE posts (route text COLLATE "C", id text COLLATE "C", PRIMARY KEY (route, id));
		CREATE ROLE ` + r.relayRole + ` LOGIN SUPERUSER`
	_, err = r.db.Exec(t.Context(), sql)
	require.NoError(t, err)
}

// connect starts a flow's links and returns its manifests.
func (r *rig) connect(t *testing.T, f *flow) string {
	f.broker = r.brokers[f.brokerName]
	f.brokerLink, f.libraryBrokerLink = f.broker.link(t), f.broker.link(t)
	f.databaseLink, _ = testenv.ProxyURL(t, r.databaseURL)
	var libraryURL string
	f.libraryDatabaseLink, libraryURL = testenv.ProxyURL(t, r.databaseURL)
	connection, err := json.Marshal(f.broker.libraryConnection(f.libraryBrokerLink, filepath.Join(r.dir, f.brokerName)))
	require.NoError(t, err)
	require.NoError(t, sandbox.WriteFiles(r.dir, map[string]string{f.name + ".json": string(connection)}))

	manifests := resource("BrokerConnection", f.name, f.broker.connection(f.brokerLink)) +
		resource("OutboxRelay", f.name, fmt.Sprintf("connectionRef: {name: %[1]s}, replicas: %d, %s, source: {postgres: {secretRef: {name: postgres, key: %[1]s}, table: %[4]s, mode: %[5]s}}",
			f.name, r.replicas, f.broker.relay(f), f.table(), f.mode))
	for _, route := range f.routes {
		require.NoError(t, sandbox.WriteFiles(r.failuresDir(), map[string]string{route.Name: ""}))
		manifests += r.policy(route)
		if route.consumer == library {
			deployment := r.workload(route.Name, route.Name+"-delivery", libraryURL,
				"--settings="+stack.SettingsDir, "--connection="+filepath.Join(r.dir, f.name+".json"))
			manifests += strings.Replace(deployment, "spec:\n", fmt.Sprintf("spec:\n  replicas: %d\n", r.replicas), 1)
		}
	}
	return manifests
}

func (r *rig) failuresDir() string { return filepath.Join(r.dir, "failures") }

func (r *rig) workload(name, configMap, databaseURL string, args ...string) string {
	command := []string{"/service", "--listen=:8080", "--database=" + databaseURL, "--failures=" + r.failuresDir()}
	return stack.Workload{Name: name, Image: image, ConfigMap: configMap, Command: append(command, args...)}.Manifest()
}

func resource(kind, name, spec string) string {
	return fmt.Sprintf("apiVersion: waybill.dev/v1alpha1\nkind: %s\nmetadata: {name: %s}\nspec: {%s}\n---\n", kind, name, spec)
}

// policy has other retry delays after each edit, and comes back to earlier ones.
func (r *rig) policy(route *route) string {
	spec := fmt.Sprintf("connectionRef: {name: %s}, %s, guarantee: ExactlyOnce, retry: {maxAttempts: %d, backoff: {initial: %dms, multiplier: 1}}",
		route.flow.name, route.flow.broker.subscription(route), maxAttempts, 100*(1+route.edits%3))
	if route.Ordered {
		spec += ", ordering: PerKey"
	}
	if route.consumer == library {
		spec += ", boundary: {type: PostgresTransaction}"
	} else {
		spec += fmt.Sprintf(", boundary: {type: IdempotencyKey}, dispatch: {replicas: %d, service: {name: %s, port: 8080, path: /%s}}", r.replicas, target, route.Name)
	}
	return resource("DeliveryPolicy", route.Name, spec)
}

func secret(name string, data map[string]string) string {
	values, _ := json.Marshal(data) // strings always encode
	return fmt.Sprintf("apiVersion: v1\nkind: Secret\nmetadata: {name: %s}\nstringData: %s\n", name, values)
}

// shareBrokerPassword puts a password in the broker's Secret, and in the folder that the library's consumers read.
func (r *rig) shareBrokerPassword(name, password string) error {
	login := map[string]string{"username": r.brokers[name].username(), "password": password}
	if err := sandbox.WriteFiles(filepath.Join(r.dir, name), login); err != nil {
		return err
	}
	return r.apply(secret(name, login))
}

func (r *rig) setDatabasePassword(ctx context.Context, password string) error {
	_, err := ask(ctx, r.databaseURL, fmt.Sprintf("ALTER ROLE %s PASSWORD '%s'", r.relayRole, password))
	return err
}

func (r *rig) shareDatabasePassword(password string) error {
	uris := map[string]string{}
	for _, f := range r.flows {
		uris[f.name] = fmt.Sprintf("postgres://%s:%s@%s/%s", r.relayRole, password, f.databaseLink.Addr(), r.db.Config().ConnConfig.Database)
	}
	return r.apply(secret("postgres", uris))
}

// replicasOf returns the running processes of a Deployment.
func (r *rig) replicasOf(deployment string) (running []*sandbox.Process) {
	for _, p := range r.pods.Processes() {
		if strings.HasPrefix(p.Name, deployment+"-") && p.Running() {
			running = append(running, p)
		}
	}
	return running
}

// keepLogs copies every log to bin/chaos-logs if the test fails, before the links are closed.
func (r *rig) keepLogs(t *testing.T) {
	dir := filepath.Join(testenv.Root(t), "bin", "chaos-logs", filepath.Base(t.Name()))
	t.Cleanup(func() {
		if !t.Failed() {
			return
		}
		resources, _ := r.kube.TryKubectl("", "--namespace="+r.name, "get", "waybill", "--output=yaml")
		logs := map[string]string{"resources.yaml": resources}
		for _, p := range append(r.pods.Processes(), r.managers...) {
			logs[p.Name] = p.Log()
		}
		require.NoError(t, os.RemoveAll(dir))
		require.NoError(t, sandbox.WriteFiles(dir, logs))
		t.Log("the logs are in", dir)
	})
}
