package controllers

import (
	"flag"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	rabbithole "github.com/michaelklishin/rabbit-hole/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/child"
	"github.com/waybill-operator/waybill/internal/policy"
	"github.com/waybill-operator/waybill/test/testenv"
)

var updateGolden = flag.Bool("update", false, "rewrite the pages in testdata")

const samplesDir = "../config/samples"

var kafkaName = regexp.MustCompile(`(?m)^(\s+(?:topic|consumerGroup): )`)

// applySamplePolicies applies the DeliveryPolicies of a sample as they are, but for a prefix that keeps
// their Kafka names apart from those of other tests. It returns their names.
func applySamplePolicies(h *harness, kafkaPrefix, path string) (names []string) {
	h.t.Helper()
	text, err := os.ReadFile(path)
	require.NoError(h.t, err)
	for document := range strings.SplitSeq(string(text), "\n---\n") {
		if strings.Contains(document, "\nkind: DeliveryPolicy\n") {
			out, err := h.Kube.TryKubectl(kafkaName.ReplaceAllString(document, "${1}"+kafkaPrefix), "-n", h.Namespace, "apply", "-o", "jsonpath={.metadata.name}", "-f", "-")
			require.NoError(h.t, err)
			names = append(names, out)
		}
	}
	return names
}

func TestEverySampleIsAdmittedAndItsPoliciesBecomeReady(t *testing.T) {
	t.Parallel()
	h, v, k := newStoppedHarness(t), testenv.RabbitMQ(t), testenv.Kafka(t)
	h.Options.Image = child.Image{Name: "waybill:test"}
	h.Start()
	h.Kube.Kubectl(t, "-n", h.Namespace, "create", "--dry-run=server", "--recursive", "-f", samplesDir)
	h.ConnectRabbitMQ(v)
	h.ConnectKafka(k.Brokers)

	var names []string
	for _, pattern := range []string{"*.yaml", "policies/*.yaml"} {
		paths, err := filepath.Glob(filepath.Join(samplesDir, pattern))
		require.NoError(t, err)
		for _, path := range paths {
			names = append(names, applySamplePolicies(h, k.Prefix, path)...)
		}
	}
	assert.Subset(t, names, []string{"inventory", "payments", "notifications", "refunds", "restock", "shipping-mail", "page-views", "catalog-cache"})
	for _, name := range names {
		status := h.WaitReady(name)
		assert.Empty(t, status.Incidents, name)
		assert.Empty(t, status.PendingChanges, name)
	}
	table := h.Kube.Kubectl(t, "-n", h.Namespace, "get", "dpol")
	assert.Regexp(t, `NAME +CONNECTION +GUARANTEE +BOUNDARY +STATE +READY +REASON +AGE`, table)
	// A queue can be Ready, and at risk, before its last member has started.
	testenv.Eventually(t, func(c *assert.CollectT) {
		table, err := h.Kube.TryKubectl("", "-n", h.Namespace, "get", "dpol")
		require.NoError(c, err)
		assert.Regexp(c, `inventory +rabbitmq +ExactlyOnce +PostgresTransaction +Declared +True +Ready`, table)
	})
}

// varying is what differs between two runs.
var varying = []struct {
	pattern *regexp.Regexp
	fixed   string
}{
	{regexp.MustCompile(`\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ`), "2027-01-02T05:30:00Z"},
	{regexp.MustCompile(`(Resource Version: +|UID: +).*`), "${1}..."},
	{regexp.MustCompile(`( Id: +|acknowledge=)[0-9a-f]{10}`), "${1}0123456789"},
	{regexp.MustCompile(`(?s)\nEvents:.*`), "\n"},
}

// checkPage waits for the page, whose lines come from statistics that each queue gives in its own time.
func checkPage(h *harness, name, golden string) {
	h.t.Helper()
	path := filepath.Join("testdata", golden)
	testenv.Eventually(h.t, func(c *assert.CollectT) {
		page, err := h.Kube.TryKubectl("", "-n", h.Namespace, "describe", "dpol", name)
		require.NoError(c, err)
		page = strings.ReplaceAll(page, h.Namespace, "demo")
		for _, part := range varying {
			page = part.pattern.ReplaceAllString(page, part.fixed)
		}
		if *updateGolden {
			require.NoError(c, os.WriteFile(path, []byte(page), 0o644))
		}
		want, err := os.ReadFile(path)
		require.NoError(c, err)
		assert.Equal(c, string(want), page, "if the new page is right, run this test with -update")
	})
}

func TestDescribeShowsTheVerdictLast(t *testing.T) {
	t.Parallel()
	h, v := newHarness(t), testenv.RabbitMQ(t)
	h.ConnectRabbitMQ(v)
	applySamplePolicies(h, "", filepath.Join(samplesDir, "rabbitmq-flow.yaml"))
	h.WaitReady("inventory")
	channel := v.Channel(t)
	require.NoError(t, channel.Qos(32, 0, false))
	_, err := channel.Consume("inventory.orders", "inventory", false, false, false, false, nil)
	require.NoError(t, err)
	h.WaitBoundary("inventory", policy.Delivery, policy.Verified)
	h.WaitBoundary("inventory", policy.Storage, policy.Verified)
	checkPage(h, "inventory", "describe-healthy.txt")

	_, err = v.Admin.PutPolicy(v.Name, "ha-all", rabbithole.Policy{
		Pattern: `\.dlq$`, ApplyTo: "queues", Definition: rabbithole.PolicyDefinition{"message-ttl": 86_400_000},
	})
	require.NoError(t, err)
	h.WaitBoundary("inventory", policy.DeadLetter, policy.Broken)
	checkPage(h, "inventory", "describe-broken.txt")

	_, err = v.Admin.DeletePolicy(v.Name, "ha-all")
	require.NoError(t, err)
	incidents := h.WaitReady("inventory").Incidents
	require.Len(t, incidents, 1)
	assert.NotNil(t, incidents[0].Until)
	h.WaitEvent("inventory", v1alpha1.ReasonReady, "Exactly once")
}
