package kafka

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/waybill-operator/waybill/pkg/delivery"
)

// compressingProducer leaves the verdict on a record's size to the broker.
func compressingProducer() []kgo.Opt {
	return []kgo.Opt{
		kgo.RequiredAcks(kgo.AllISRAcks()),
		kgo.ProducerBatchCompression(kgo.ZstdCompression()),
		kgo.UnknownTopicRetries(2),
		kgo.MetadataMinAge(250 * time.Millisecond),
		kgo.DisableClientMetrics(),
	}
}

// packingOptions let a client that reads serve [publishPacked] as well.
func packingOptions() []kgo.Opt {
	return append(compressingProducer(), kgo.ProducerBatchMaxBytes(maxBatchLimit), kgo.AllowIdempotentProduceCancellation())
}

// publishPacked gives a second chance to a message that a [Publisher] found invalid. Kafka limits the
// compressed size, so a topic can hold what is too large as it is. A client takes one call at a time.
func publishPacked(ctx context.Context, client *kgo.Client, message *delivery.Message, invalid delivery.Result) delivery.Result {
	switch err := client.ProduceSync(ctx, Record(message)).FirstErr(); {
	case err == nil:
		return delivery.Result{Outcome: delivery.Confirmed}
	case blamesBatch(err):
		return invalid
	case topicIsGone(err):
		// Or the client would refuse for ever a topic that is made again.
		client.PurgeTopicsFromProducing(message.Topic)
		return delivery.Result{Outcome: delivery.Unroutable, Err: err}
	default:
		return delivery.Result{Outcome: delivery.Unknown, Err: err}
	}
}
