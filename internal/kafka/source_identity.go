package kafka

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func errMadeAgain(topic string) error {
	return fmt.Errorf("topic %s was deleted and made again", topic)
}

// exists asks a broker, and not the client's cache.
func (g *groupSession) exists(ctx context.Context, topic string) bool {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	response, err := metadataRequest([]string{topic}).RequestWith(ctx, g.client)
	return err == nil && len(response.Topics) == 1 && response.Topics[0].ErrorCode == 0
}

func (g *groupSession) noteTopicIDs(fetches kgo.Fetches) {
	if !g.Transactional {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, fetch := range fetches {
		for _, topic := range fetch.Topics {
			if topic.TopicID != [16]byte{} {
				g.topicIDs[topic.Topic] = topic.TopicID
			}
		}
	}
}

// checkSameTopics ends the session if a transaction's offsets, which go by name, have landed on the
// successor of the topic that was read: its first records would be skipped. It must follow the
// offsets' request, since only a later deletion removes them again.
func (g *groupSession) checkSameTopics(ctx context.Context, offsets []kmsg.TxnOffsetCommitRequestTopic) error {
	names := make([]string, len(offsets))
	for i, topic := range offsets {
		names[i] = topic.Topic
	}
	response, err := metadataRequest(names).RequestWith(ctx, g.writer)
	if err != nil {
		return err
	}
	for _, topic := range response.Topics {
		name, err := text(topic.Topic), kerr.ErrorForCode(topic.ErrorCode)
		g.mu.Lock()
		fetched, known := g.topicIDs[name]
		g.mu.Unlock()
		switch {
		case err != nil && !g.tierIsGone(name, err):
			return fmt.Errorf("look up topic %s: %w", name, err)
		case err == nil && known && topic.TopicID != fetched:
			g.startOver(errMadeAgain(name))
			return errMadeAgain(name)
		}
	}
	return nil
}
