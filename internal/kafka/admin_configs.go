package kafka

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/waybill-operator/waybill/internal/topology"
)

// configsPerRequest keeps an answer within readTimeout. A broker works out every setting of each
// topic, however few are asked for, which makes this the dearest request of a reading.
const configsPerRequest = 1000

var topicConfigKeys = []string{
	topology.ConfigMinInSync, topology.ConfigUncleanElection, topology.ConfigCleanupPolicy,
	topology.ConfigRetention, topology.ConfigRetentionBytes, topology.ConfigMaxMessageBytes,
	topology.ConfigLeaderThrottle, topology.ConfigFollowerThrottle,
}

// readConfigs reads the settings of those of the topics that exist. It may alter names.
func (r *reading) readConfigs(ctx context.Context, names []string) error {
	names = slices.DeleteFunc(names, func(name string) bool { return !r.Topics[name].Exists() })
	for batch := range slices.Chunk(names, configsPerRequest) {
		if err := r.describeConfigs(ctx, batch); err != nil {
			return err
		}
	}
	return nil
}

func (r *reading) describeConfigs(ctx context.Context, names []string) error {
	for _, name := range names {
		r.Topics[name].Err = errNotAnswered
	}
	resp, err := configsRequest(names).RequestWith(ctx, r.broker(r.via.id))
	if err != nil {
		return err
	}
	for _, answer := range resp.Resources {
		t := r.Topics[answer.ResourceName]
		if t == nil {
			continue
		}
		if t.Config, t.Err = parseConfigs(answer); t.Err != nil {
			continue
		}
		for _, config := range answer.Configs {
			if config.Source != kmsg.ConfigSourceDynamicTopicConfig && slices.Contains(topology.LossSettings, config.Name) {
				r.inherited[config.Name] = append(r.inherited[config.Name], t)
			}
		}
	}
	return nil
}

func configsRequest(topics []string) *kmsg.DescribeConfigsRequest {
	req := kmsg.NewPtrDescribeConfigsRequest()
	for _, name := range topics {
		req.Resources = append(req.Resources, kmsg.DescribeConfigsRequestResource{
			ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: name, ConfigNames: topicConfigKeys,
		})
	}
	return req
}

func parseConfigs(answer kmsg.DescribeConfigsResponseResource) (topology.TopicConfig, error) {
	if err := kerr.ErrorForCode(answer.ErrorCode); err != nil {
		return topology.TopicConfig{}, explain(err, "describe the configs of topic "+answer.ResourceName)
	}
	return topology.ParseTopicConfig(func(key string) string {
		for _, config := range answer.Configs {
			if config.Name == key {
				return text(config.Value)
			}
		}
		return ""
	})
}

// readDefaults gives each topic the weakest of the settings that its replicas inherit. A broker
// answers with its own defaults, and applies those to the replicas that it holds. One topic that
// inherits a setting shows the default for all.
func (r *reading) readDefaults(ctx context.Context) {
	probes := map[string]bool{}
	for _, topics := range r.inherited {
		probes[topics[0].Name] = true
	}
	requests := map[int32]kmsg.Request{}
	for _, b := range r.OnlineBrokers() {
		if b.ID != r.via.id && len(probes) > 0 {
			requests[b.ID] = configsRequest(slices.Collect(maps.Keys(probes)))
		}
	}
	for id, resp := range r.askEach(ctx, requests) {
		for _, answer := range resp.(*kmsg.DescribeConfigsResponse).Resources {
			theirs, err := parseConfigs(answer)
			for key, topics := range r.inherited {
				if topics[0].Name == answer.ResourceName {
					weaken(topics, id, key, theirs, err)
				}
			}
		}
	}
	for id := range r.silent {
		for key, topics := range r.inherited {
			weaken(topics, id, key, topology.TopicConfig{}, fmt.Errorf("broker %d does not answer, and the topic has settings from its defaults", id))
		}
	}
}

// weaken takes in one broker's default, or the failure to read it, for the topics that it has a replica of.
func weaken(topics []*topology.TopicState, broker int32, key string, theirs topology.TopicConfig, unread error) {
	for _, t := range topics {
		switch {
		case t.Count(func(p *topology.PartitionState) bool { return slices.Contains(p.Replicas, broker) }) == 0:
		case unread != nil:
			t.Err = unread
		default:
			t.Config = t.Config.Weakest(key, theirs)
		}
	}
}
