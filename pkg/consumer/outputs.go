package consumer

import (
	"fmt"
	"slices"

	"github.com/google/uuid"

	"github.com/waybill-operator/waybill/pkg/delivery"
)

// causedBy ties a transform's records to their message. Their ids are the same
// on every attempt, so a message that was sent twice gives recognisable repeats.
func causedBy(cause *Message, group string, outputs []delivery.Message) ([]delivery.Message, error) {
	outputs = slices.Clone(outputs)
	for i := range outputs {
		output := &outputs[i]
		if output.Topic == "" {
			return nil, Permanent(fmt.Errorf("record %d of the transform has no topic", i))
		}
		if output.ID == "" {
			output.ID = uuid.NewSHA1(uuid.Nil, fmt.Appendf(nil, "%q %q %q %d", group, cause.Destination, cause.ID, i)).String()
		}
		inherit := func(key string, value []byte) {
			if _, set := output.Headers.Lookup(key); !set && len(value) > 0 {
				output.Headers = append(slices.Clip(output.Headers), delivery.Header{Key: key, Value: value})
			}
		}
		inherit(delivery.HeaderCausationID, []byte(cause.ID))
		trace, _ := cause.Headers.Lookup(delivery.HeaderTraceParent)
		inherit(delivery.HeaderTraceParent, trace)
	}
	return outputs, nil
}
