package kafka

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/waybill-operator/waybill/internal/source"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

// topicRefresh is how soon a new retry tier, or a new partition, is noticed.
const topicRefresh = 30 * time.Second

// topics are those that must exist.
func (g *groupSession) topics() []string {
	topics := []string{g.kafka.Topic}
	if g.kafka.ReplayTopic != "" {
		topics = append(topics, g.kafka.ReplayTopic)
	}
	return topics
}

// patterns also match the tiers of any earlier or later retry setting, which other members may write.
func (g *groupSession) patterns() []string {
	var patterns []string
	for _, topic := range slices.Concat(g.topics(), g.kafka.RetryTopics, g.kafka.RetiredRetryTopics) {
		patterns = append(patterns, "^"+regexp.QuoteMeta(topic)+"$")
	}
	if g.kafka.DeadLetterTopic != "" {
		patterns = append(patterns, "^"+regexp.QuoteMeta(g.kafka.Group+"."+g.kafka.Topic)+`\.retry\.\d+(ms|s|m|h|d)$`)
	}
	return patterns
}

// watchTopics says why nothing arrives, since a pattern that matches no topic is no error to the client.
func (g *groupSession) watchTopics(ctx context.Context) {
	pauses := delivery.Backoff{Initial: time.Second, Multiplier: 2, Max: topicRefresh}
	for round := 1; source.Sleep(ctx, pauses.Delay(round)); round++ {
		known := g.client.GetConsumeTopics()
		missing := slices.DeleteFunc(g.topics(), func(topic string) bool { return slices.Contains(known, topic) })
		if len(missing) == 0 {
			continue
		}
		pingCtx, cancel := context.WithTimeout(ctx, dialTimeout)
		err := g.client.Ping(pingCtx)
		cancel()
		switch {
		case ctx.Err() != nil:
		case err != nil:
			g.Logger.Warn("Cannot reach Kafka, and trying again", "error", err)
		default:
			g.Logger.Warn("Waiting for topics: check that the policy is Ready and that this user may read them", "topics", missing)
			g.client.ForceMetadataRefresh()
		}
	}
}

// tierIsGone reports whether err is only that of a retired tier which has been deleted.
func (g *groupSession) tierIsGone(topic string, err error) bool {
	return topic != g.kafka.Topic && topicIsGone(err)
}

func topicIsGone(err error) bool {
	return errors.Is(err, kerr.UnknownTopicOrPartition) || errors.Is(err, kerr.UnknownTopicID)
}
