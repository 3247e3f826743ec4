package kafka

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

// fixLatest gives a group with no offsets its starting point before it joins.
// Left to the client, "latest" would move with each restart and skip messages.
func (g *groupSession) fixLatest(ctx context.Context) error {
	client, err := kgo.NewClient(g.dialing...)
	if err != nil {
		return err
	}
	defer client.Close()
	admin := kadm.NewClient(client)
	committed, err := admin.FetchOffsets(ctx, g.kafka.Group)
	if err != nil && !errors.Is(err, kerr.GroupIDNotFound) || len(committed[g.kafka.Topic]) > 0 {
		return err
	}
	if g.latest, err = admin.ListCommittedOffsets(ctx, g.kafka.Topic); err != nil {
		return err
	}
	if err := g.latest.Error(); err != nil {
		return err
	}
	// A group with members refuses this. The offsets are then committed with the first record.
	_, err = admin.CommitOffsets(ctx, g.kafka.Group, g.latest.Offsets())
	return err
}

func (g *groupSession) startAtLatest(_ context.Context, offsets map[string]map[int32]kgo.Offset) (map[string]map[int32]kgo.Offset, error) {
	for partition, offset := range offsets[g.kafka.Topic] {
		if end, known := g.latest.Lookup(g.kafka.Topic, partition); known && offset.EpochOffset().Offset < 0 {
			offsets[g.kafka.Topic][partition] = kgo.NewOffset().At(end.Offset)
		}
	}
	return offsets, nil
}
