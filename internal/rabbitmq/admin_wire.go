package rabbitmq

import (
	"bytes"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"github.com/waybill-operator/waybill/internal/topology"
)

// The management API's objects, and the columns to ask for.

// noStats reads the broker's records and not its samples, which are up to ten seconds old.
const noStats = "disable_stats=true"

const (
	queueQuery = noStats + "&columns=name,type,state,durable,auto_delete,exclusive,arguments,members,online,policy,operator_policy"
	// An exchange has little else, and to leave that out costs the broker more than to send it.
	exchangeQuery = noStats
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

// wireTable is the text of an object's arguments, which is decoded only if the object is kept.
type wireTable []byte

func (w *wireTable) UnmarshalJSON(text []byte) error {
	// Erlang writes an empty object as [].
	switch {
	case string(text) == "[]", string(text) == "{}", string(text) == "null":
	case text[0] == '{':
		*w = bytes.Clone(text)
	default:
		return errors.New("the arguments are no object")
	}
	return nil
}

// tables decodes the arguments of one reading. The objects of a ladder repeat each other's keys, values
// and names, so each is held once.
type tables struct {
	texts  map[string]any
	shared map[string]topology.Table
}

// text returns the reading's one copy of s.
func (t *tables) text(s string) string { return t.boxed(s).(string) }

func (t *tables) boxed(s string) any {
	known, ok := t.texts[s]
	if !ok {
		if known = s; t.texts == nil {
			t.texts = map[string]any{}
		}
		t.texts[s] = known
	}
	return known
}

func (t *tables) decode(w wireTable) topology.Table {
	var decoded topology.Table
	// The text has been through a decoder once. A number past float64 is all that can fail, and is left out.
	if _ = json.Unmarshal(w, &decoded); decoded == nil {
		return nil
	}
	table := make(topology.Table, len(decoded))
	for key, value := range decoded {
		if s, isText := value.(string); isText {
			value = t.boxed(s)
		}
		table[t.text(key)] = value
	}
	return table
}

// share gives one table for all objects that have these arguments.
func (t *tables) share(w wireTable) topology.Table {
	table, ok := t.shared[string(w)]
	if !ok {
		if table = t.decode(w); t.shared == nil {
			t.shared = map[string]topology.Table{}
		}
		t.shared[string(w)] = table
	}
	return table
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
	Arguments          wireTable
	Members, Online    []string
	Policy             optionalName
	OperatorPolicy     optionalName `json:"operator_policy"`
}

func (w wireQueue) queue(t *tables) *topology.RabbitQueue {
	for i, node := range w.Members {
		w.Members[i] = t.text(node)
	}
	q := &topology.RabbitQueue{
		Name:        t.text(w.Name),
		Type:        topology.QueueType(t.text(w.Type)),
		Arguments:   t.decode(w.Arguments),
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
	Arguments          wireTable
}

func (w wireExchange) exchange(t *tables) *topology.RabbitExchange {
	return &topology.RabbitExchange{
		Name: t.text(w.Name), Type: t.text(w.Type), Internal: w.Internal, Transient: !w.Durable || w.AutoDelete,
		Arguments: t.share(w.Arguments), Policy: w.Policy,
	}
}

type wireBinding struct {
	Source, Destination string
	Kind                string `json:"destination_type"`
	Key                 string `json:"routing_key"`
	Arguments           wireTable
	ID                  string `json:"properties_key"`
}

func (w wireBinding) to() topology.Object {
	return topology.Object{Kind: topology.Kind(w.Kind), Name: w.Destination}
}

func (w wireBinding) binding(t *tables) topology.RabbitBinding {
	to := topology.Object{Kind: topology.Kind(t.text(w.Kind)), Name: t.text(w.Destination)}
	return topology.RabbitBinding{From: t.text(w.Source), To: to, Key: w.Key}.WithArguments(t.decode(w.Arguments), w.ID)
}
