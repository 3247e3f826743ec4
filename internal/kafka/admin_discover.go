package kafka

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/waybill-operator/waybill/internal/topology"
)

// strayTiers finds, by dead-letter topic, the retry topics of routes that take over from an earlier
// policy with another ladder. They may hold messages that nothing else would lead a consumer to.
// This is the only read of every topic's name, and a policy needs it once.
func (r *reading) strayTiers(ctx context.Context, routes []topology.KafkaRoute) (map[string][]string, error) {
	adopting := slices.DeleteFunc(slices.Clone(routes), func(route topology.KafkaRoute) bool {
		return !route.Unrecorded || !r.Topics[route.DeadLetter].Exists()
	})
	if len(adopting) == 0 {
		return nil, nil
	}
	req := kmsg.NewPtrMetadataRequest()
	meta, err := req.RequestWith(ctx, r.broker(r.via.id))
	if err != nil {
		return nil, explain(err, "list the topics")
	}
	names := make([]string, len(meta.Topics))
	for i, t := range meta.Topics {
		names[i] = text(t.Topic)
	}
	slices.Sort(names)
	strays := map[string][]string{}
	for _, route := range adopting {
		if found := route.StrayTiers(names); len(found) > 0 {
			strays[route.DeadLetter] = found
		}
	}
	return strays, nil
}
