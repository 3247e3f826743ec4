package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/hack/sandbox"
)

const pollPause = 10 * time.Millisecond

type kafka struct {
	brokers []string
	admin   *kadm.Client
	// prefix is new after each reset, so that no run meets a topic that is still being deleted.
	prefix string
}

func newKafka(brokers []string) (*kafka, error) {
	admin, err := kadm.NewOptClient(kgo.SeedBrokers(brokers...), kgo.MetadataMinAge(pollPause),
		kgo.RetryBackoffFn(func(int) time.Duration { return 5 * pollPause }), kgo.RequestTimeoutOverhead(time.Minute))
	if err != nil {
		return nil, err
	}
	admin.SetTimeoutMillis(int32(time.Minute.Milliseconds()))
	return &kafka{brokers: brokers, admin: admin, prefix: newPrefix()}, nil
}

func newPrefix() string { return "bench-" + strings.ToLower(rand.Text()[:8]) + "." }

func (k *kafka) reset(ctx context.Context) error {
	defer func() { k.prefix = newPrefix() }()
	return sandbox.Await(ctx, func(ctx context.Context) error {
		all, err := k.admin.ListTopics(ctx)
		if err != nil {
			return err
		}
		left := slices.DeleteFunc(all.Names(), func(name string) bool { return !strings.HasPrefix(name, k.prefix) })
		if len(left) == 0 {
			return k.settle(ctx)
		}
		if _, err := k.admin.DeleteTopics(ctx, left...); err != nil {
			return err
		}
		return fmt.Errorf("%d topics are left", len(left))
	})
}

// settle waits for the broker to finish earlier work: it opens and removes logs in order, after it has
// shown the change in its metadata.
func (k *kafka) settle(ctx context.Context) error {
	topic := k.prefix + "settle-" + rand.Text()
	if _, err := k.admin.CreateTopic(ctx, 1, 1, nil, topic); err != nil {
		return err
	}
	if err := k.awaitUsable(ctx, []string{topic}); err != nil {
		return err
	}
	_, err := k.admin.DeleteTopic(ctx, topic)
	return err
}

// awaitUsable asks for offsets, since metadata names a leader before that leader has made its log.
func (k *kafka) awaitUsable(ctx context.Context, topics []string) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		offsets, err := k.admin.ListEndOffsets(ctx, topics...)
		topics = slices.DeleteFunc(slices.Clone(topics), func(name string) bool {
			end, listed := offsets.Lookup(name, 0)
			return listed && end.Err == nil
		})
		if len(topics) == 0 {
			return nil
		}
		if ctx.Err() != nil {
			return errors.Join(fmt.Errorf("%d topics never got a leader", len(topics)), err, ctx.Err())
		}
		time.Sleep(pollPause)
	}
}

func (k *kafka) connection() v1alpha1.BrokerConnectionSpec {
	return v1alpha1.BrokerConnectionSpec{Kafka: &v1alpha1.KafkaConnection{BootstrapServers: k.brokers}}
}

func (k *kafka) policy(name string) v1alpha1.DeliveryPolicySpec {
	return v1alpha1.DeliveryPolicySpec{
		ConnectionRef: v1alpha1.ConnectionRef{Name: connectionName},
		Kafka:         &v1alpha1.KafkaSubscription{Topic: k.prefix + name, Partitions: 1},
		Durability:    &v1alpha1.Durability{Replicas: 1},
	}
}

// makeDirectly sends one request for each unit of concurrency, with the settings that the manager
// gives a topic, and waits until every topic can be read.
func (k *kafka) makeDirectly(ctx context.Context, names []string, concurrency int) (time.Duration, error) {
	config := map[string]*string{
		"min.insync.replicas": new("1"), "unclean.leader.election.enable": new("false"),
		"cleanup.policy": new("delete"), "retention.ms": new("-1"), "retention.bytes": new("-1"),
	}
	topics := make([]string, len(names))
	for i, name := range names {
		topics[i] = k.prefix + name
	}
	start := time.Now()
	var requests errgroup.Group
	for batch := range slices.Chunk(topics, (len(topics)+concurrency-1)/concurrency) {
		requests.Go(func() error {
			created, err := k.admin.CreateTopics(ctx, 1, 1, config, batch...)
			if err != nil {
				return err
			}
			return created.Error()
		})
	}
	if err := requests.Wait(); err != nil {
		return 0, err
	}
	err := k.awaitUsable(ctx, topics)
	return time.Since(start), err
}
