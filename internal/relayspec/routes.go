package relayspec

import (
	"slices"
	"strings"
)

// Destinations lists the topics, or routing keys, that rows may name. A row
// that names another is parked. An empty list allows nothing.
type Destinations struct {
	Prefixes []string `json:"prefixes,omitempty"`
	Names    []string `json:"names,omitempty"`
}

// Allows reports whether a row may go to topic.
func (d *Destinations) Allows(topic string) bool {
	return d == nil || slices.Contains(d.Names, topic) ||
		slices.ContainsFunc(d.Prefixes, func(prefix string) bool { return strings.HasPrefix(topic, prefix) })
}

// Routes tells a relay what the operator knows of the policies behind it.
type Routes struct {
	// Held lists the routes that have a policy which is not yet Programmed.
	// Their rows are parked until the entry goes, so that no subscriber misses
	// them. An entry is a Kafka topic, or a RabbitMQ binding key in which *
	// stands for one word and # for any number.
	Held []string `json:"held,omitempty"`
	// Bound lists the binding keys that the exchange is known to have. Once a
	// routing key has had no route, its rows are parked without being tried until
	// it matches one of these. Since Held was read no earlier than Bound, they
	// cannot reach a binding whose hold is still on its way. Nil has them tried.
	Bound []string `json:"bound,omitzero"`
	// Revision is any text that changes when the Programmed policies do. A
	// change to it or to Held has parked rows tried again at once.
	Revision string `json:"revision,omitempty"`
}

// Holds reports whether rows for topic must wait.
func (r *Routes) Holds(topic string) bool { return r != nil && matchesAny(r.Held, topic) }

// Binds reports whether rows for a topic that had no route may be tried again.
func (r *Routes) Binds(topic string) bool {
	return r == nil || r.Bound == nil || matchesAny(r.Bound, topic)
}

func matchesAny(keys []string, topic string) bool {
	if len(keys) == 0 {
		return false
	}
	words := splitWords(topic)
	return slices.ContainsFunc(keys, func(key string) bool { return matchWords(splitWords(key), words) })
}

// splitWords follows RabbitMQ, for which the empty key has no words.
func splitWords(key string) []string {
	if key == "" {
		return nil
	}
	return strings.Split(key, ".")
}

// matchWords backtracks only to the latest #, which keeps it quadratic at worst.
func matchWords(pattern, words []string) bool {
	p, w, hash, hashWord := 0, 0, -1, 0
	for w < len(words) {
		switch {
		case p < len(pattern) && pattern[p] == "#":
			hash, hashWord = p, w
			p++
		case p < len(pattern) && (pattern[p] == "*" || pattern[p] == words[w]):
			p++
			w++
		case hash >= 0:
			hashWord++
			p, w = hash+1, hashWord
		default:
			return false
		}
	}
	return !slices.ContainsFunc(pattern[p:], func(word string) bool { return word != "#" })
}
