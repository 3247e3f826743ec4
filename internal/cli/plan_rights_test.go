package cli

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// grants spells rights out, one party, operation and resource at a time.
func grants(all []right) (lines []string) {
	for _, r := range all {
		for _, operation := range r.Allow {
			for _, resource := range r.On {
				resource, _, _ = strings.Cut(resource, " (")
				lines = append(lines, r.Who+": "+operation+" on "+resource)
			}
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(lines)))
}

var inCode = regexp.MustCompile("`([^`]+)`")

// documentedRights reads the table whose columns are who, operations and resources.
func documentedRights(t *testing.T, page string) (all []right) {
	_, table, found := strings.Cut(readFile(t, page), "| Who | Needs | On | For |\n|---|---|---|---|\n")
	require.True(t, found, "%s has no table of rights", page)
	table, _, _ = strings.Cut(table, "\n\n")
	words := func(cell string) (words []string) {
		for _, match := range inCode.FindAllStringSubmatch(cell, -1) {
			words = append(words, match[1])
		}
		return words
	}
	for row := range strings.Lines(table) {
		cells := strings.Split(row, "|")
		on := words(cells[3])
		if on == nil {
			on = []string{strings.TrimSpace(cells[3])}
		}
		for _, who := range items(cells[1]) {
			all = append(all, right{who, words(cells[2]), on})
		}
	}
	return all
}

func TestPlanAndTheManualGiveTheSameRights(t *testing.T) {
	const (
		relay    = "connectionRef: {name: %s}, source: {postgres: {secretRef: {name: s}, table: outbox}}"
		dispatch = ", dispatch: {service: {name: s, port: 80}}"
		kafka    = "connectionRef: {name: %s}, kafka: {topic: T, consumerGroup: G}, durability: {replicas: 3}"
		rabbitMQ = "connectionRef: {name: %s}, rabbitmq: {queue: Q, exchange: X, routingKeys: [k]}"
	)
	for page, manifests := range map[string]string{
		"kafka.md": resourceText("OutboxRelay", "r", relay, "a") + resourceText("DeliveryPolicy", "b", kafka+dispatch, "b") +
			resourceText("DeliveryPolicy", "a", kafka+", guarantee: ExactlyOnce, boundary: {type: KafkaTransaction}", "a"),
		"rabbitmq.md": resourceText("OutboxRelay", "r", relay+", rabbitmq: {exchange: X}", "a") +
			resourceText("DeliveryPolicy", "a", rabbitMQ, "a") + resourceText("DeliveryPolicy", "b", rabbitMQ+dispatch, "b"),
	} {
		var planned []right
		for _, resource := range decode[plan](t, planOf(t, manifests, "-o", "json").exits(t, 0)).Resources {
			planned = append(planned, resource.Rights...)
		}
		assert.Equal(t, grants(planned), grants(documentedRights(t, "../../docs/"+page)), page)
	}
}
