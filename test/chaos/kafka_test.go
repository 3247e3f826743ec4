package chaos

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/waybill-operator/waybill/hack/sandbox"
	"github.com/waybill-operator/waybill/test/chaos/checker"
	"github.com/waybill-operator/waybill/test/testenv"
)

// kafkaBroker has logins only on a private cluster.
type kafkaBroker struct {
	*testenv.KafkaSpace
	private *sandbox.Kafka
}

const (
	kafkaUser     = "chaos"
	kafkaListener = "CLIENTS"
	kafkaSASL     = "SCRAM-SHA-256"
)

func sharedKafka(t *testing.T) broker { return &kafkaBroker{KafkaSpace: testenv.Kafka(t)} }

func privateKafka(t *testing.T) broker {
	cluster := testenv.StartKafka(t, sandbox.KafkaConfig{
		Nodes: brokerNodes, Listeners: []sandbox.KafkaListener{{Name: kafkaListener, Protocol: "SASL_PLAINTEXT"}},
		Properties: map[string]string{"broker.session.timeout.ms": "3000", "broker.heartbeat.interval.ms": "500", "replica.lag.time.max.ms": "5000"},
	})
	return &kafkaBroker{KafkaSpace: testenv.KafkaOn(t, cluster.Brokers()), private: cluster}
}

func (k *kafkaBroker) link(t *testing.T) *testenv.Proxy {
	if k.private != nil {
		return testenv.KafkaProxy(t, k.private.Listener(kafkaListener))
	}
	return testenv.KafkaProxy(t, k.Brokers)
}

func (k *kafkaBroker) connection(link *testenv.Proxy) string {
	spec := fmt.Sprintf(`bootstrapServers: ["%s"]`, strings.Join(link.Addrs(), `", "`))
	if k.private != nil {
		spec += ", sasl: {mechanism: " + kafkaSASL + ", secretRef: {name: kafka}}"
	}
	return "kafka: {" + spec + "}"
}

func (k *kafkaBroker) libraryConnection(link *testenv.Proxy, secretDir string) any {
	connection := object{"bootstrapServers": link.Addrs()}
	if k.private != nil {
		connection["sasl"] = object{"mechanism": kafkaSASL, "secret": object{"dir": secretDir}}
	}
	return object{kafka: connection}
}

func (k *kafkaBroker) relay(*flow) string { return "kafka: {}" }

func (k *kafkaBroker) subscription(r *route) string {
	return fmt.Sprintf("kafka: {topic: %s, partitions: 3, consumerGroup: %s}", k.topic(r), k.group(r))
}

func (k *kafkaBroker) topic(r *route) string { return k.Name(r.Name) }
func (k *kafkaBroker) group(r *route) string { return k.Name(r.Name + "-group") }

// witness has nothing to do, because a topic keeps what was consumed.
func (k *kafkaBroker) witness(*testing.T, *route) {}

func (k *kafkaBroker) readCopies(ctx context.Context, r *route, visit checker.Visit) error {
	return checker.ReadTopic(ctx, k.Brokers, k.topic(r), visit)
}

func (k *kafkaBroker) readDeadLetters(ctx context.Context, r *route, visit checker.Visit) error {
	return checker.ReadTopic(ctx, k.Brokers, k.group(r)+"."+k.topic(r)+".dlq", visit)
}

func (k *kafkaBroker) username() string { return kafkaUser }

func (k *kafkaBroker) setPassword(ctx context.Context, password string) error {
	if k.private == nil {
		return nil
	}
	altered, err := k.Admin.AlterUserSCRAMs(ctx, nil, []kadm.UpsertSCRAM{{User: kafkaUser, Mechanism: kadm.ScramSha256, Iterations: 4096, Password: password}})
	return errors.Join(err, altered.Error())
}

// weaken turns on compaction, which never touches a partition's newest segment.
func (k *kafkaBroker) weaken(ctx context.Context, r *route, weak bool) error {
	policy := map[bool]string{true: "compact,delete", false: "delete"}[weak]
	altered, err := k.Admin.AlterTopicConfigs(ctx, []kadm.AlterConfig{
		{Name: "cleanup.policy", Value: &policy},
	}, k.topic(r))
	for _, topic := range altered {
		err = errors.Join(err, topic.Err)
	}
	return err
}

func (k *kafkaBroker) weakHop() string { return "Storage" }

func (k *kafkaBroker) node(i int) *sandbox.Process { return k.private.Nodes[i].Process }

func (k *kafkaBroker) leader(ctx context.Context, r *route) (int, error) {
	topics, err := k.Admin.ListTopics(ctx, k.topic(r))
	if err := errors.Join(err, topics.Error()); err != nil {
		return 0, err
	}
	return nodeOfBroker(topics[k.topic(r)].Partitions[0].Leader)
}

func coordinator(s *strike, b broker) (int, error) {
	k := b.(*kafkaBroker)
	group := k.group(s.route())
	found := k.Admin.FindGroupCoordinators(s.ctx, group)[group]
	if found.Err != nil {
		return 0, found.Err
	}
	return nodeOfBroker(found.NodeID)
}

func nodeOfBroker(id int32) (int, error) {
	if id < 1 {
		return 0, errors.New("there is no leader")
	}
	return int(id - 1), nil
}

// avoid has nothing to do, because clients know every node.
func (k *kafkaBroker) avoid(int) {}

func (k *kafkaBroker) awaitWhole(ctx context.Context) error {
	return sandbox.Await(ctx, func(ctx context.Context) error {
		topics, err := k.Admin.ListTopicsWithInternal(ctx)
		topics.EachPartition(func(p kadm.PartitionDetail) {
			if len(p.ISR) < brokerNodes {
				err = fmt.Errorf("%s has only the replicas %v in sync", p.Topic, p.ISR)
			}
		})
		return err
	})
}
