package sandbox

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/waybill-operator/waybill/hack/sandbox/tools"
)

// KafkaConfig describes a KRaft cluster in which every node is a broker and a controller. Node n
// has id n and rack rack-n. Topics are not created on first use.
type KafkaConfig struct {
	Host string
	// Nodes is 1 if omitted.
	Nodes int
	// Properties override server.properties. An empty value leaves Kafka's default.
	Properties map[string]string
	// Listeners are opened beside PLAINTEXT, which the brokers use among themselves.
	Listeners []KafkaListener
	// TLS is the brokers' certificate. Its authority is trusted for client certificates.
	TLS *Cert
	// Users maps names to passwords for PLAIN, SCRAM-SHA-256 and SCRAM-SHA-512.
	Users map[string]string
	// FullSpeed gives the JVM its optimising compiler and Kafka's usual heap and threads.
	FullSpeed bool
}

// KafkaListener is a named listener with the protocol PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL.
type KafkaListener struct {
	Name, Protocol string
}

// Kafka is a running cluster.
type Kafka struct {
	Nodes []*KafkaNode
}

// KafkaNode is one broker.
type KafkaNode struct {
	*Process
	ID int32
	// Addr is the PLAINTEXT listener's address.
	Addr string

	listeners map[string]string
}

// Brokers returns the PLAINTEXT addresses.
func (k *Kafka) Brokers() []string { return k.Listener("PLAINTEXT") }

// Listener returns every node's address for one listener.
func (k *Kafka) Listener(name string) []string {
	var addrs []string
	for _, node := range k.Nodes {
		addrs = append(addrs, node.listeners[name])
	}
	return addrs
}

// Processes returns the nodes' processes.
func (k *Kafka) Processes() Group {
	var group Group
	for _, node := range k.Nodes {
		group = append(group, node.Process)
	}
	return group
}

// StartKafka makes a new cluster in dir and waits until every node sees all the others.
func StartKafka(ctx context.Context, dir string, cfg KafkaConfig) (*Kafka, error) {
	jvm, err := kafkaJVM(ctx, cfg.FullSpeed)
	if err != nil {
		return nil, err
	}
	return startKafka(ctx, dir, cfg, jvm)
}

func startKafka(ctx context.Context, dir string, cfg KafkaConfig, jvm []string) (*Kafka, error) {
	cfg.Nodes = cmp.Or(cfg.Nodes, 1)
	cfg.Listeners = append([]KafkaListener{{"PLAINTEXT", "PLAINTEXT"}, {"CONTROLLER", "PLAINTEXT"}}, cfg.Listeners...)
	k := &Kafka{}
	for i := range cfg.Nodes {
		node, err := newKafkaNode(dir, cfg, int32(i+1), jvm)
		if err != nil {
			return nil, err
		}
		k.Nodes = append(k.Nodes, node)
	}
	id := make([]byte, 16)
	_, _ = rand.Read(id)
	starts, ctx := errgroup.WithContext(ctx)
	for _, node := range k.Nodes {
		starts.Go(func() error {
			if err := WriteFiles(node.Dir, map[string]string{"server.properties": cfg.properties(k, node)}); err != nil {
				return err
			}
			if err := node.format(ctx, base64.RawURLEncoding.EncodeToString(id), cfg.Users); err != nil {
				return err
			}
			if err := node.Start(ctx); err != nil {
				return err
			}
			return Await(ctx, func(ctx context.Context) error { return node.sees(ctx, k.Nodes...) })
		})
	}
	if err := starts.Wait(); err != nil {
		return nil, errors.Join(err, k.Processes().Kill())
	}
	return k, nil
}

func newKafkaNode(dir string, cfg KafkaConfig, id int32, jvm []string) (*KafkaNode, error) {
	ports, err := FreePorts(len(cfg.Listeners))
	if err != nil {
		return nil, err
	}
	node := &KafkaNode{ID: id, Addr: Addr(cfg.Host, ports[0]), listeners: map[string]string{}}
	for i, listener := range cfg.Listeners {
		node.listeners[listener.Name] = Addr(cfg.Host, ports[i])
	}
	name := fmt.Sprintf("kafka-%d", id)
	node.Process = &Process{
		Name: name, Args: slices.Concat(jvm, []string{"kafka.Kafka", "server.properties"}),
		Dir: filepath.Join(dir, name), LogFile: filepath.Join(dir, name, "log"),
		Ready: func(ctx context.Context) error { return node.sees(ctx, node) },
	}
	return node, nil
}

func (n *KafkaNode) format(ctx context.Context, clusterID string, users map[string]string) error {
	jvm, err := kafkaClasspath(ctx)
	if err != nil {
		return err
	}
	args := slices.Concat(jvm[1:], FrugalJVM, []string{
		"kafka.tools.StorageTool", "format", "--config=server.properties", "--cluster-id=" + clusterID,
	})
	for name, password := range users {
		for _, mechanism := range []string{"SCRAM-SHA-256", "SCRAM-SHA-512"} {
			args = append(args, "--add-scram", fmt.Sprintf("%s=[name=%s,password=%s]", mechanism, name, password))
		}
	}
	cmd := exec.CommandContext(ctx, jvm[0], args...)
	cmd.Dir = n.Dir
	return tools.Run(cmd)
}

// sees fails unless this node answers and lists the given ones as live brokers.
func (n *KafkaNode) sees(ctx context.Context, nodes ...*KafkaNode) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(n.Addr))
	if err != nil {
		return err
	}
	defer client.Close()
	request := kmsg.NewPtrMetadataRequest()
	request.Topics = []kmsg.MetadataRequestTopic{}
	metadata, err := request.RequestWith(ctx, client.SeedBrokers()[0])
	if err != nil {
		return err
	}
	for _, node := range nodes {
		if !slices.ContainsFunc(metadata.Brokers, func(b kmsg.MetadataResponseBroker) bool { return b.NodeID == node.ID }) {
			return fmt.Errorf("%s does not list %s yet", n.Name, node.Name)
		}
	}
	return nil
}

// frugalKafka keeps an idle broker small and off the CPU.
var frugalKafka = map[string]string{
	"num.network.threads": "1", "num.io.threads": "2", "background.threads": "2",
	"group.coordinator.threads": "1", "share.coordinator.threads": "1",
	"log.cleaner.dedupe.buffer.size": "4194304", "log.index.size.max.bytes": "262144",
}

func (cfg KafkaConfig) properties(k *Kafka, node *KafkaNode) string {
	var voters, listeners, protocols []string
	for _, n := range k.Nodes {
		voters = append(voters, fmt.Sprintf("%d@%s", n.ID, n.listeners["CONTROLLER"]))
	}
	for _, l := range cfg.Listeners {
		listeners = append(listeners, l.Name+"://"+node.listeners[l.Name])
		protocols = append(protocols, l.Name+":"+l.Protocol)
	}
	replicas := strconv.Itoa(min(3, cfg.Nodes))
	properties := map[string]string{
		"process.roles": "broker,controller", "node.id": fmt.Sprint(node.ID), "broker.rack": fmt.Sprintf("rack-%d", node.ID),
		"controller.quorum.voters": strings.Join(voters, ","), "controller.listener.names": "CONTROLLER",
		"listeners": strings.Join(listeners, ","), "listener.security.protocol.map": strings.Join(protocols, ","),
		"inter.broker.listener.name": "PLAINTEXT", "log.dirs": "data",
		"auto.create.topics.enable": "false", "default.replication.factor": replicas,
		"group.initial.rebalance.delay.ms": "0", "group.min.session.timeout.ms": "500",
		"offsets.topic.num.partitions": "3", "offsets.topic.replication.factor": replicas,
		"transaction.state.log.num.partitions": "3", "transaction.state.log.replication.factor": replicas,
		"transaction.state.log.min.isr":                               strconv.Itoa(min(3, cfg.Nodes)/2 + 1),
		"transaction.abort.timed.out.transaction.cleanup.interval.ms": "500",
		"log.segment.delete.delay.ms":                                 "1000",
		// The nodes of a cluster can start far apart on a loaded machine.
		"initial.broker.registration.timeout.ms": "300000",
	}
	if !cfg.FullSpeed {
		maps.Copy(properties, frugalKafka)
	}
	return keyValues("%s=%s", properties, cfg.security(), cfg.Properties)
}

func (cfg KafkaConfig) security() map[string]string {
	properties := map[string]string{}
	if cfg.TLS != nil {
		properties["ssl.keystore.type"], properties["ssl.keystore.location"] = "PEM", cfg.TLS.BundleFile
		properties["ssl.truststore.type"], properties["ssl.truststore.location"] = "PEM", cfg.TLS.CAFile
	}
	plain := "org.apache.kafka.common.security.plain.PlainLoginModule required"
	for name, password := range cfg.Users {
		plain += fmt.Sprintf(" user_%s=%q", name, password)
	}
	const scram = "org.apache.kafka.common.security.scram.ScramLoginModule required;"
	for _, l := range cfg.Listeners {
		if strings.HasPrefix(l.Protocol, "SASL_") {
			prefix := "listener.name." + strings.ToLower(l.Name)
			properties["sasl.enabled.mechanisms"] = "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512"
			properties[prefix+".plain.sasl.jaas.config"] = plain + ";"
			properties[prefix+".scram-sha-256.sasl.jaas.config"] = scram
			properties[prefix+".scram-sha-512.sasl.jaas.config"] = scram
		}
	}
	return properties
}
