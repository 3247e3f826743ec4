package main

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/topology"
	"github.com/waybill-operator/waybill/test/testenv"
)

const policiesOfATopic = 10

// amongPolicies applies n Kafka policies, and then does each thing to one more, or to all.
func amongPolicies(m *meter, n int) {
	k := testenv.Kafka(m)
	c := newCluster(m, k)
	step := func(name string, items int, work func()) {
		m.measure(name, items, c.manager, func() func() { work(); return nil })
	}
	// The first tenth have a topic each, and delete it when they go.
	var all strings.Builder
	var doomed []string
	for i := range n {
		name, topic, rest := fmt.Sprint("p", i), fmt.Sprint("shared", i/policiesOfATopic), ""
		if i < n/10 {
			doomed, topic, rest = append(doomed, name), name, "deletionPolicy: Delete"
		}
		all.WriteString(kafkaPolicy(name, "partitions: 1, topic: "+k.Name(topic), rest))
	}
	step("apply all to Ready", n, func() {
		c.apply(all.String())
		for i := range n {
			c.awaitPolicy(fmt.Sprint("p", i), 1, v1alpha1.ReasonReady)
		}
	})
	m.command("get", n, "\np", c.env.Command("get", "dpol"))
	m.command("describe one", 1, "Kind:         DeliveryPolicy", c.env.Command("describe", "dpol", "p0"))
	m.command("audit one", 1, "DeliveryPolicy default/", c.plugin("audit", "p0"))
	m.command("audit", n, "DeliveryPolicy default/", c.plugin("audit", "-A"))
	m.command("audit as JSON", n, `"kind": "DeliveryPolicy"`, c.plugin("audit", "-A", "-o", "json"))
	m.command("audit as HTML", n, "manages the topic alone", c.plugin("audit", "-A", "-o", "html"))
	m.command("graph", n, "manages the topic alone", c.plugin("graph", "-A"))

	topic, group := k.Name("orders"), k.Name("billing")
	declare := func(name, retention string, attempts int, generation int64, reason string) {
		c.apply(kafkaPolicy(name, fmt.Sprintf("topic: %s, consumerGroup: %s, partitions: 1, retention: %s", topic, group, retention),
			fmt.Sprintf("deletionPolicy: Delete, retry: {maxAttempts: %d}", attempts)))
		c.awaitPolicy(name, generation, reason)
	}
	step("apply one to Ready", 1, func() { declare("one", "7d", 2, 1, v1alpha1.ReasonReady) })
	step("edit one", 1, func() { declare("one", "7d", 3, 2, v1alpha1.ReasonReady) })
	declare("one", "1d", 3, 3, v1alpha1.ReasonApprovalRequired)
	step("approve one", 1, func() {
		c.runPlugin("approve", "one", "--yes")
		c.awaitPolicy("one", 3, v1alpha1.ReasonReady)
	})
	step("repair one", 1, func() {
		_, err := k.Admin.AlterTopicConfigs(m.Context(), []kadm.AlterConfig{{Name: topology.ConfigRetention, Value: new("3600000")}}, topic)
		m.check(err)
		m.await("an incident that has ended", func() bool {
			var p v1alpha1.DeliveryPolicy
			return c.exists("one", &p) && len(p.Status.Incidents) > 0 && p.Status.Incidents[0].Until != nil
		})
	})
	remove := func(name, topic string, policies ...string) {
		m.measure(name, len(policies), c.manager, func() func() {
			// Given names and not a file, kubectl keeps itself to five a second.
			var file strings.Builder
			for _, policy := range policies {
				file.WriteString(manifest("DeliveryPolicy", policy, ""))
			}
			_, err := c.env.TryKubectl(file.String(), "delete", "--wait=false", "-f", "-")
			m.check(err)
			for _, policy := range policies {
				m.await(policy+" to go", func() bool { return !c.exists(policy, &v1alpha1.DeliveryPolicy{}) })
			}
			return func() {
				m.await(topic+" to go", func() bool {
					topics, err := k.Admin.ListTopics(m.Context())
					m.check(err)
					return !topics.Has(topic)
				})
			}
		})
	}
	remove("delete one", topic, "one")
	remove("delete a tenth", k.Name("p0"), doomed...)

	// No pod runs for these, so the manager asks again every second, as it does in an outage.
	relays := cmp.Or(n/50, 1)
	c.env.Kubectl(m, "create", "secret", "generic", "postgres", "--from-literal=uri=postgres://")
	all.Reset()
	for i := range relays {
		all.WriteString(manifest("OutboxRelay", fmt.Sprint("r", i), "connectionRef: {name: kafka}, source: {postgres: {secretRef: {name: postgres}, table: outbox%d}}", i))
	}
	m.measure("apply relays", relays, c.manager, func() func() {
		c.apply(all.String())
		for i := range relays {
			c.awaitRelay(fmt.Sprint("r", i), 1, "")
		}
		return func() { require.Len(m, strings.Fields(c.env.Kubectl(m, "get", "deployments", "-o", "name")), relays) }
	})
	topic, group = k.Name("refunds"), k.Name("support")
	step("apply one among the relays", 1, func() { declare("two", "7d", 2, 1, v1alpha1.ReasonReady) })
}
