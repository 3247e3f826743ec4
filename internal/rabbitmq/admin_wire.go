package rabbitmq

import (
	"encoding/json"
	"slices"
	"time"

	"github.com/waybill-operator/waybill/internal/topology"
)

// The management API's objects, and the columns to ask for.

// noStats reads the broker's records and not its samples, which are up to ten seconds old.
const noStats = "disable_stats=true"

const (
	queueQuery    = noStats + "&columns=name,type,state,durable,auto_delete,exclusive,arguments,members,online,policy,operator_policy"
	exchangeQuery = noStats + "&columns=name,type,durable,auto_delete,internal,arguments,policy"
	// A broker with statistics turned off still gives totals.
	countsQuery = "enable_queue_totals=true&columns=name,messages,message_bytes,messages_dlx,consumers"
)

// object decodes a JSON object, which Erlang writes as [] when it is empty.
type object[T any] struct{ value T }

func (o *object[T]) UnmarshalJSON(text []byte) error {
	if string(text) == "[]" {
		return nil
	}
	return json.Unmarshal(text, &o.value)
}

// optionalName tells a field that is null from one that is absent.
type optionalName struct {
	name    string
	present bool
}

func (o *optionalName) UnmarshalJSON(text []byte) error {
	o.present = true
	return json.Unmarshal(text, &o.name)
}

type wireQueue struct {
	Name, Type, State  string
	Durable, Exclusive bool
	AutoDelete         bool `json:"auto_delete"`
	Arguments          object[topology.Table]
	Members, Online    []string
	Policy             optionalName
	OperatorPolicy     optionalName `json:"operator_policy"`
}

func (w wireQueue) queue() *topology.RabbitQueue {
	q := &topology.RabbitQueue{
		Name:        w.Name,
		Type:        topology.QueueType(w.Type),
		Arguments:   w.Arguments.value,
		Transient:   !w.Durable || w.AutoDelete || w.Exclusive,
		Members:     w.Members,
		Online:      len(w.Online),
		Unavailable: slices.Contains([]string{"down", "minority", "crashed", "stopped"}, w.State),
	}
	if w.Policy.present && w.OperatorPolicy.present {
		q.Matched = &topology.MatchedPolicies{Policy: w.Policy.name, OperatorPolicy: w.OperatorPolicy.name}
	}
	return q
}

type wireCounts struct {
	Name      string
	Messages  *int64
	Bytes     int64 `json:"message_bytes"`
	Held      int64 `json:"messages_dlx"`
	Consumers int
	// Details come only with a single queue.
	Details []wireConsumer `json:"consumer_details"`
}

func (w wireCounts) counts() *topology.QueueCounts {
	if w.Messages == nil {
		return nil
	}
	return &topology.QueueCounts{Messages: *w.Messages, Bytes: w.Bytes, Held: w.Held, Consumers: w.Consumers}
}

type wireConsumer struct {
	Tag         string `json:"consumer_tag"`
	AckRequired bool   `json:"ack_required"`
	Prefetch    int    `json:"prefetch_count"`
	// Timeout is a number of milliseconds, or a word when there is none.
	Timeout any `json:"consumer_timeout"`
	Queue   struct{ Name string }
	Channel object[struct {
		User string
		Host any `json:"peer_host"`
	}] `json:"channel_details"`
}

func (w wireConsumer) consumer() topology.RabbitConsumer {
	c := topology.RabbitConsumer{Tag: w.Tag, User: w.Channel.value.User, AutoAck: !w.AckRequired, Prefetch: w.Prefetch}
	c.Host, _ = w.Channel.value.Host.(string)
	switch timeout := w.Timeout.(type) {
	case float64:
		c.Timeout = time.Duration(timeout) * time.Millisecond
	case string:
		c.Timeout = topology.Forever
	}
	return c
}

type wireExchange struct {
	Name, Type, Policy string
	Durable, Internal  bool
	AutoDelete         bool `json:"auto_delete"`
	Arguments          object[topology.Table]
}

func (w wireExchange) exchange() *topology.RabbitExchange {
	return &topology.RabbitExchange{
		Name: w.Name, Type: w.Type, Internal: w.Internal, Transient: !w.Durable || w.AutoDelete, Arguments: w.Arguments.value, Policy: w.Policy,
	}
}

type wireBinding struct {
	Source, Destination string
	Kind                string `json:"destination_type"`
	Key                 string `json:"routing_key"`
	Arguments           object[topology.Table]
	ID                  string `json:"properties_key"`
}

func (w wireBinding) binding() topology.RabbitBinding {
	b := topology.RabbitBinding{From: w.Source, To: topology.Object{Kind: topology.Kind(w.Kind), Name: w.Destination}, Key: w.Key}
	return b.WithArguments(w.Arguments.value, w.ID)
}
