package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/topology"
	"github.com/waybill-operator/waybill/pkg/delivery"
	"github.com/waybill-operator/waybill/test/bench/apiserver"
)

type kafkaTarget struct {
	brokers           []string
	name, dlq, replay string
	client            *kgo.Client
	admin             *kadm.Client
	// arrived is the sum of the replay topic's end offsets at the last check.
	arrived int64
}

func newKafka(brokers []string, name string) (*kafkaTarget, error) {
	k := &kafkaTarget{brokers: brokers, name: name, dlq: topology.DeadLetterTopic(name, name), replay: topology.ReplayTopic(name, name)}
	var err error
	if k.client, err = kgo.NewClient(kgo.SeedBrokers(brokers...), kgo.ProducerBatchCompression(kgo.NoCompression())); err != nil {
		return nil, err
	}
	k.admin = kadm.NewClient(k.client)
	return k, nil
}

func (k *kafkaTarget) close() error {
	defer k.client.Close()
	topics, err := k.admin.ListTopics(context.Background())
	for _, topic := range topics.Names() {
		if strings.HasPrefix(topic, k.name) {
			_, deleteErr := k.admin.DeleteTopic(context.Background(), topic)
			err = errors.Join(err, deleteErr)
		}
	}
	return err
}

func (k *kafkaTarget) resources() []client.Object {
	return []client.Object{
		&v1alpha1.BrokerConnection{ObjectMeta: apiserver.Named("kafka"), Spec: v1alpha1.BrokerConnectionSpec{Kafka: &v1alpha1.KafkaConnection{BootstrapServers: k.brokers}}},
		&v1alpha1.DeliveryPolicy{ObjectMeta: apiserver.Named(policyName), Spec: v1alpha1.DeliveryPolicySpec{
			ConnectionRef: v1alpha1.ConnectionRef{Name: "kafka"}, Durability: &v1alpha1.Durability{Replicas: 1},
			Kafka: &v1alpha1.KafkaSubscription{Topic: k.name, ConsumerGroup: k.name, Partitions: 3},
		}},
	}
}

func (k *kafkaTarget) fill(ctx context.Context, letters int) error {
	promise, letter := kgo.AbortingFirstErrPromise(k.client), letterHeaders()
	for i := range letters {
		id := []byte(strconv.Itoa(i))
		record := &kgo.Record{Topic: k.dlq, Key: id, Value: payload(), Headers: []kgo.RecordHeader{{Key: delivery.HeaderID, Value: id}}}
		for _, header := range letter {
			record.Headers = append(record.Headers, kgo.RecordHeader(header))
		}
		k.client.Produce(ctx, record, promise.Promise())
	}
	return promise.Err()
}

// tunings are bounds on the records that wait for a confirm.
func (k *kafkaTarget) tunings() []int { return []int{2_000, 10_000, 100_000} }

func (k *kafkaTarget) copyBare(ctx context.Context, letters, inFlight int) error {
	starts, err := k.admin.ListStartOffsets(ctx, k.dlq)
	if err != nil {
		return err
	}
	c, err := kgo.NewClient(kgo.SeedBrokers(k.brokers...), kgo.ConsumePartitions(starts.KOffsets()), kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.FetchMaxPartitionBytes(4<<20), kgo.FetchMaxWait(100*time.Millisecond), kgo.DisableClientMetrics(),
		kgo.RequiredAcks(kgo.AllISRAcks()), kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.ProducerLinger(0), kgo.MaxBufferedRecords(inFlight))
	if err != nil {
		return err
	}
	defer c.Close()
	promise, next := kgo.AbortingFirstErrPromise(c), map[int32]int64{}
	for read := 0; read < letters; {
		fetches := c.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return err
		}
		for record := range fetches.RecordsAll() {
			read, next[record.Partition] = read+1, record.Offset+1
			c.Produce(ctx, &kgo.Record{Topic: k.replay, Key: record.Key, Value: record.Value, Headers: record.Headers}, promise.Promise())
		}
	}
	if err := promise.Err(); err != nil {
		return err
	}
	var done kadm.Offsets
	for partition, offset := range next {
		done.AddOffset(k.dlq, partition, offset, -1)
	}
	deleted, err := kadm.NewClient(c).DeleteRecords(ctx, done)
	return errors.Join(err, deleted.Error())
}

func (k *kafkaTarget) check(ctx context.Context, letters int) error {
	starts, startErr := k.admin.ListStartOffsets(ctx, k.dlq)
	ends, endErr := k.admin.ListEndOffsets(ctx, k.dlq, k.replay)
	if err := errors.Join(startErr, endErr, starts.Error(), ends.Error()); err != nil {
		return err
	}
	sum := func(partitions map[int32]kadm.ListedOffset) (total int64) {
		for _, partition := range partitions {
			total += partition.Offset
		}
		return total
	}
	arrived, left := sum(ends[k.replay])-k.arrived, sum(ends[k.dlq])-sum(starts[k.dlq])
	if k.arrived += arrived; arrived != int64(letters) || left != 0 {
		return fmt.Errorf("of %d letters on Kafka, %d arrived and %d are left", letters, arrived, left)
	}
	return nil
}
