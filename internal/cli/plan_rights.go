package cli

import (
	"cmp"
	"slices"
	"strings"

	"github.com/waybill-operator/waybill/internal/relayspec"
	"github.com/waybill-operator/waybill/internal/topology"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

// right is what one party must be allowed on the broker.
type right struct {
	Who   string   `json:"who"`
	Allow []string `json:"allow"`
	On    []string `json:"on"`
}

type rights []right

// grant leaves out empty names, and a right on nothing.
func (r *rights) grant(who, allow string, on ...string) {
	if on = slices.DeleteFunc(on, func(name string) bool { return name == "" }); len(on) > 0 {
		*r = append(*r, right{who, strings.Fields(allow), on})
	}
}

func named(kind topology.Kind, name string) string {
	if name == "" {
		return ""
	}
	return topology.Object{Kind: kind, Name: name}.String()
}

func policyRights(p *topology.Policy) []right {
	consumer := "consumer"
	if p.Dispatched {
		consumer = "dispatcher"
	}
	if p.Kafka != nil {
		return kafkaRights(p, consumer)
	}
	return rabbitMQRights(p, consumer)
}

func kafkaRights(p *topology.Policy, consumer string) (r rights) {
	k, route := p.Kafka, topology.KafkaRouteOf(p)
	source, group := named(topology.Topic, k.Topic), named(topology.Group, k.Group)
	derived := underPrefix("topic ", k.Group+"."+k.Topic+".", slices.DeleteFunc(route.Topics(), func(name string) bool { return name == k.Topic }))
	topics := append([]string{source}, derived...)
	r.grant("manager", "Describe DescribeConfigs Read", topics...)
	r.grant("manager", "Describe Read", group)
	if p.OwnsSource {
		r.grant("manager", "Create AlterConfigs Alter Delete", topics...)
	} else if p.Management != topology.Observe {
		r.grant("manager", "Create AlterConfigs Alter Delete", derived...)
	}
	r.grant("manager", "Describe", "the cluster")
	if p.Management != topology.Observe && p.Durability.Replicas > 0 {
		r.grant("manager", "Alter DescribeConfigs AlterConfigs", "the cluster (only to raise the replicas of a topic that exists)")
	}
	if k.Group == "" {
		return r
	}
	r.grant(consumer, "Read", source, group)
	r.grant(consumer, "Read Write", derived...)
	if p.Boundary == delivery.KafkaTransaction {
		r.grant(consumer, "Write", "transactional id "+k.Group+".waybill.*", "its output topics")
	}
	if p.Management != topology.Observe {
		r.grant("replays", "Read Write Delete DescribeConfigs", named(topology.Topic, k.DeadLetterTopic))
		r.grant("replays", "Write DescribeConfigs", named(topology.Topic, k.ReplayTopic))
	}
	return r
}

// underPrefix is one pattern for the names that start with the prefix, and then those that end in a hash instead.
func underPrefix(kind, prefix string, names []string) (patterns []string) {
	for _, name := range names {
		if strings.HasPrefix(name, prefix) {
			name = prefix + "*"
		}
		if !slices.Contains(patterns, kind+name) {
			patterns = append(patterns, kind+name)
		}
	}
	return patterns
}

func rabbitMQRights(p *topology.Policy, consumer string) (r rights) {
	queue := p.RabbitMQ.Queue
	r.grant("manager", "monitoring policymaker", "its user, as tags")
	if p.Management != topology.Observe {
		var names []string
		for _, claim := range topology.RabbitMQClaims(p) {
			names = append(names, claim.Name)
		}
		r.grant("manager", "configure write read", underPrefix("", queue+".", names)...)
	}
	r.grant(consumer, "read", queue)
	if p.Guarantee == delivery.AtMostOnce {
		return r
	}
	if !p.Dispatched {
		consumer = "Go library"
	}
	r.grant(consumer, "configure write read", topology.AttemptJournal(queue))
	r.grant(consumer, "write", topology.ParkExchange(queue), p.RabbitMQ.ReplayExchange)
	if p.Management != topology.Observe {
		r.grant("replays", "read", p.RabbitMQ.DeadLetterQueue)
		r.grant("replays", "write", p.RabbitMQ.ReplayExchange)
	}
	return r
}

func relayRights(config relayspec.Config) (r rights) {
	if exchange := config.RabbitMQ.Exchange; exchange != "" {
		r.grant("relay", "configure write", exchange)
		return r
	}
	columns, topics := config.Postgres.Columns, "the topics that its rows name"
	if template := cmp.Or(columns.TopicTemplate, config.Postgres.Format.DefaultColumns().TopicTemplate); template != "" && columns.Topic == "" {
		if start, _, varies := strings.Cut(template, "{"); !varies {
			topics = named(topology.Topic, start)
		} else if start != "" {
			topics = named(topology.Topic, start+"*")
		}
	}
	r.grant("relay", "Write DescribeConfigs", topics)
	return r
}
