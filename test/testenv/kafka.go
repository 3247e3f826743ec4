package testenv

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// KafkaSpace is one test's share of a Kafka cluster: the topics and groups whose names hold Prefix.
type KafkaSpace struct {
	Brokers []string
	// Prefix ends in a dot.
	Prefix string
	Admin  *kadm.Client

	client *kgo.Client
}

// Kafka gives the test a prefix on the shared cluster.
func Kafka(t testing.TB) *KafkaSpace {
	t.Helper()
	k := KafkaOn(t, Endpoints(t).KafkaBrokers)
	tidy(t, "the topics and groups of "+k.Prefix, k.deleteAll)
	return k
}

// KafkaOn gives the test a prefix on a private cluster, where its topics stay until that cluster ends.
func KafkaOn(t testing.TB, brokers []string) *KafkaSpace {
	t.Helper()
	k := &KafkaSpace{Brokers: brokers, Prefix: Name(t) + "."}
	k.client = k.Client(t)
	k.Admin = kadm.NewClient(k.client)
	k.Admin.SetTimeoutMillis(int32(time.Minute.Milliseconds()))
	return k
}

// Name puts the prefix before a topic's or group's name.
func (k *KafkaSpace) Name(name string) string { return k.Prefix + name }

// Client returns a client of the cluster that notices new topics and leaders quickly.
func (k *KafkaSpace) Client(t testing.TB, opts ...kgo.Opt) *kgo.Client {
	t.Helper()
	defaults := []kgo.Opt{kgo.SeedBrokers(k.Brokers...), kgo.MetadataMinAge(50 * time.Millisecond)}
	client := must(kgo.NewClient(append(defaults, opts...)...))(t)
	t.Cleanup(client.Close)
	return client
}

// CreateTopic creates Name(name) with up to three replicas, waits until it is served, and returns
// its full name.
func (k *KafkaSpace) CreateTopic(t testing.TB, name string, partitions int, configs map[string]string) string {
	t.Helper()
	topic := k.Name(name)
	values := map[string]*string{}
	for key, value := range configs {
		values[key] = &value
	}
	must(k.Admin.CreateTopic(t.Context(), int32(partitions), int16(min(3, len(k.Brokers))), values, topic))(t)
	k.AwaitTopic(t, topic)
	return topic
}

// AwaitTopic waits until every live broker knows a topic, given by its full name, and the leaders
// of all its partitions answer.
func (k *KafkaSpace) AwaitTopic(t testing.TB, topic string) {
	t.Helper()
	Eventually(t, func(c *assert.CollectT) {
		request := kmsg.NewPtrMetadataRequest()
		request.Topics = []kmsg.MetadataRequestTopic{{Topic: &topic}}
		cluster, err := request.RequestWith(t.Context(), k.client)
		require.NoError(c, err)
		for _, broker := range cluster.Brokers {
			view, err := request.RequestWith(t.Context(), k.client.Broker(int(broker.NodeID)))
			require.NoError(c, err)
			require.NoError(c, kerr.ErrorForCode(view.Topics[0].ErrorCode))
		}
		offsets, err := k.Admin.ListEndOffsets(t.Context(), topic)
		require.NoError(c, err)
		require.NoError(c, offsets.Error())
	})
}

func (k *KafkaSpace) deleteAll(ctx context.Context) error {
	foreign := func(name string) bool { return !strings.Contains(name, strings.TrimSuffix(k.Prefix, ".")) }
	topics, topicsErr := k.Admin.ListTopics(ctx)
	if names := slices.DeleteFunc(topics.Names(), foreign); len(names) > 0 {
		_, topicsErr = k.Admin.DeleteTopics(ctx, names...)
	}
	groups, groupsErr := k.Admin.ListGroups(ctx)
	if names := slices.DeleteFunc(groups.Groups(), foreign); len(names) > 0 {
		_, groupsErr = k.Admin.DeleteGroups(ctx, names...)
	}
	return errors.Join(topicsErr, groupsErr)
}
