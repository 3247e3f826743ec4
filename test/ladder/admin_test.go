package ladder_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	rabbithole "github.com/michaelklishin/rabbit-hole/v3"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/internal/policy"
	"github.com/waybill-operator/waybill/internal/topology"
	"github.com/waybill-operator/waybill/pkg/delivery"
	"github.com/waybill-operator/waybill/test/ladder"
	"github.com/waybill-operator/waybill/test/testenv"
)

// recordRequests puts a proxy before the flow's management API. The result gives the requests since
// it was last called.
func (f *flow) recordRequests() func() []string {
	target, err := url.Parse(f.vhost.ManagementURL)
	require.NoError(f.t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.Transport = &http.Transport{DisableKeepAlives: true}
	var mu sync.Mutex
	var requests []string
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		requests = append(requests, r.Method+" "+r.URL.Path)
		mu.Unlock()
		proxy.ServeHTTP(w, r)
	}))
	f.t.Cleanup(server.Close)
	f.admin = newAdmin(f.t, &delivery.RabbitMQConnection{URL: f.vhost.URL, ManagementURL: server.URL + "/api/"})
	return func() (since []string) {
		mu.Lock()
		defer mu.Unlock()
		since, requests = requests, nil
		return since
	}
}

func TestAnAuditCostsTheSameRequestsForAnyNumberOfPolicies(t *testing.T) {
	t.Parallel()
	f := newFlow(t, retry(1, time.Second))
	requests := f.recordRequests()
	var policies []*topology.Policy
	var jobs []*topology.Job
	empty := f.read()
	for i := range 10 {
		p := newPolicy(fmt.Sprint("q", i), retry(1, time.Second))
		policies, jobs = append(policies, p), append(jobs, &topology.Job{Policy: p, Changes: empty.Plan(p, time.Now()).Changes})
	}
	f.admin.Apply(t.Context(), jobs)
	for _, job := range jobs {
		require.NoError(t, job.Err)
	}

	// The first sight of new queues is cheaper than an audit.
	_, err := f.admin.Read(t.Context(), policies)
	require.NoError(t, err)
	requests()
	_, err = f.admin.Read(t.Context(), policies[:1])
	require.NoError(t, err)
	forOne := requests()
	live, err := f.admin.Read(t.Context(), policies)
	require.NoError(t, err)
	assert.ElementsMatch(t, forOne, requests())
	for _, p := range policies {
		assert.Empty(t, live.Plan(p, time.Now()).Changes)
	}
}

func TestOnePolicyAmongManyQueuesIsReadByNameWithTheSameResult(t *testing.T) {
	t.Parallel()
	f := newFlow(t, retry(3, time.Hour))
	for i := range 101 {
		f.declareQueue(fmt.Sprint("other", i), amqp.Table{"x-queue-type": "classic"})
	}
	requests := f.recordRequests()
	agree := func() {
		t.Helper()
		// Nine policies are never read by name.
		all, err := f.admin.Read(t.Context(), []*topology.Policy{f.policy, f.policy, f.policy, f.policy, f.policy, f.policy, f.policy, f.policy, f.policy})
		require.NoError(t, err)
		requests()
		named, now := f.read(), time.Now()
		require.True(t, all.Complete)
		require.False(t, named.Complete)
		assert.NotContains(t, requests(), "GET /api/queues/"+f.vhost.Name)
		assert.Equal(t, all.Plan(f.policy, now), named.Plan(f.policy, now))
		for _, hop := range []policy.Hop{policy.Storage, policy.Delivery, policy.Retry, policy.DeadLetter} {
			assert.Equal(t, worst(policy.AuditRabbitMQ(all, f.policy, now), hop), worst(policy.AuditRabbitMQ(named, f.policy, now), hop))
		}
	}
	agree()
	f.converge()
	agree()
	f.policy.Retry = retry(2, time.Minute)
	agree()
	f.converge()
	agree()
	require.NoError(t, f.ch.ExchangeDelete("q.guard", false, false))
	f.putPolicy("ttl", "dlq", 0, rabbithole.PolicyDefinition{"message-ttl": 1000})
	agree()

	_, err := f.vhost.Channel(t).Consume("q", "careless", true, false, false, false, nil)
	require.NoError(t, err)
	f.comesToShow(policy.Delivery, policy.Broken, `consumer "careless"`)
}

func requireProblem(t *testing.T, err error, reason, message string) {
	t.Helper()
	var problem *topology.Problem
	require.ErrorAs(t, err, &problem)
	assert.Equal(t, reason, problem.Reason, problem.Message)
	assert.Contains(t, problem.Message, message)
	assert.NotContains(t, problem.Message, "s3cret")
}

// as gives the connection of a new user, whose permissions cover the names that match.
func (f *flow) as(names string, tags ...string) *delivery.RabbitMQConnection {
	user := testenv.Name(f.t)
	f.ok(f.vhost.Admin.PutUser(user, rabbithole.UserSettings{Password: "s3cret", Tags: tags}))
	f.t.Cleanup(func() { f.ok(f.vhost.Admin.DeleteUser(user)) })
	f.ok(f.vhost.Admin.UpdatePermissionsIn(f.vhost.Name, user, rabbithole.Permissions{Configure: names, Write: names, Read: names}))
	return &delivery.RabbitMQConnection{
		URL: "amqp://" + user + ":s3cret@" + f.vhost.Addrs[0], VHost: f.vhost.Name, ManagementURL: f.vhost.ManagementURL,
	}
}

func TestTheDocumentedRightsAreEnough(t *testing.T) {
	t.Parallel()
	f := newFlow(t, retry(2, 10*time.Millisecond))
	f.declareQueue("q", quorum(amqp.Table{}))
	f.admin = newAdmin(t, f.as("^$", "monitoring", "policymaker"))
	f.shows(policy.DeadLetter, policy.Broken, "drops rejected messages")
	job := &topology.Job{Changes: f.plan().Changes}
	f.admin.Apply(t.Context(), []*topology.Job{job})
	requireProblem(t, job.Err, topology.ReasonPermissionDenied, "cannot create queue q.dlq")
	assert.Empty(t, job.Applied)

	f.admin = newAdmin(t, f.as(`^(orders|q|q\..*)$`, "monitoring", "policymaker"))
	f.converge().requireAllAttempts()
	f.apply(f.read().PlanDeletion(f.policy, nobodyElse).Changes)
}

func TestABadConnectionNamesItsCauseTheSameWayEachTime(t *testing.T) {
	t.Parallel()
	f := newFlow(t, retry(1, time.Second))
	serve := func(start func(http.Handler) *httptest.Server, handler http.HandlerFunc) string {
		server := start(handler)
		t.Cleanup(server.Close)
		return server.URL
	}
	page := func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte("<html>")) }
	redirect := func(w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, f.vhost.ManagementURL+r.URL.Path, http.StatusFound)
	}
	good := *f.as(".*", "monitoring", "policymaker")
	for name, c := range map[string]struct {
		change          func(*delivery.RabbitMQConnection)
		reason, message string
	}{
		"password":      {func(c *delivery.RabbitMQConnection) { c.URL = strings.Replace(c.URL, "s3cret", "s3cret2", 1) }, topology.ReasonAuthenticationFailed, "check the username and password"},
		"no tag":        {func(c *delivery.RabbitMQConnection) { *c = *f.as(".*") }, topology.ReasonPermissionDenied, "the tags monitoring and policymaker"},
		"no monitoring": {func(c *delivery.RabbitMQConnection) { *c = *f.as(".*", "policymaker") }, topology.ReasonPermissionDenied, "the tag monitoring"},
		"no policies":   {func(c *delivery.RabbitMQConnection) { *c = *f.as(".*", "monitoring") }, topology.ReasonPermissionDenied, "the tag policymaker"},
		"virtual host":  {func(c *delivery.RabbitMQConnection) { c.VHost += "-absent" }, topology.ReasonPermissionDenied, "-absent\": create it"},
		"amqp port": {func(c *delivery.RabbitMQConnection) {
			c.URL = strings.Replace(c.URL, f.vhost.Addrs[0], testenv.FreeAddr(t), 1)
		}, topology.ReasonUnreachable, "refused): check url"},
		"http port":    {func(c *delivery.RabbitMQConnection) { c.ManagementURL = "http://" + testenv.FreeAddr(t) }, topology.ReasonUnreachable, "refused): check managementURL"},
		"other server": {func(c *delivery.RabbitMQConnection) { c.ManagementURL = serve(httptest.NewServer, page) }, topology.ReasonUnreachable, "does not answer as RabbitMQ's"},
		"redirect":     {func(c *delivery.RabbitMQConnection) { c.ManagementURL = serve(httptest.NewServer, redirect) }, topology.ReasonUnreachable, "does not answer as RabbitMQ's"},
		"unknown CA":   {func(c *delivery.RabbitMQConnection) { c.ManagementURL = serve(httptest.NewTLSServer, page) }, topology.ReasonTLSFailed, "unknown authority"},
	} {
		connection := good
		c.change(&connection)
		t.Run(name, func(t *testing.T) {
			admin := newAdmin(t, &connection)
			_, err := admin.Cluster(t.Context())
			requireProblem(t, err, c.reason, c.message)
			_, again := admin.Cluster(t.Context())
			assert.Equal(t, err, again)
		})
	}
}

func TestApplyGivesUpOnAStalledBrokerAndRecovers(t *testing.T) {
	t.Parallel()
	f := newFlow(t, retry(1, time.Second))
	connection := ladder.Connection(f.vhost)
	var proxy *testenv.Proxy
	proxy, connection.URL = testenv.ProxyURL(t, connection.URL)
	f.admin = newAdmin(t, connection)
	cluster, err := f.admin.Cluster(t.Context())
	require.NoError(t, err)
	assert.Contains(t, cluster.ID, "rabbitmq-cluster-id-")
	assert.Equal(t, len(f.vhost.Addrs), cluster.Nodes)

	job := &topology.Job{Changes: f.plan().Changes}
	proxy.Stall()
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	f.admin.Apply(ctx, []*topology.Job{job})
	requireProblem(t, job.Err, topology.ReasonUnreachable, "no answer came in time")
	proxy.Heal()
	f.converge()
}
