package topology

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/dlclark/regexp2"
)

// Keys of a broker policy. A queue argument is the same key after "x-".
const (
	keyAlternate       = "alternate-exchange"
	keyDeadLetterTo    = "dead-letter-exchange"
	keyDeadLetterKey   = "dead-letter-routing-key"
	keyStrategy        = "dead-letter-strategy"
	keyOverflow        = "overflow"
	keyDeliveryLimit   = "delivery-limit"
	keyMessageTTL      = "message-ttl"
	keyExpires         = "expires"
	keyMaxLength       = "max-length"
	keyMaxBytes        = "max-length-bytes"
	keyConsumerTimeout = "consumer-timeout"
)

// Values of those keys.
const (
	atLeastOnce   = "at-least-once"
	rejectPublish = "reject-publish"
	noLimit       = int64(-1)
	// defaultDeliveryLimit is RabbitMQ's own from 4.0 on.
	defaultDeliveryLimit = int64(20)
)

// A policy that holds one of these keys is ignored whole for a queue of that type.
var unsupportedKeys = map[QueueType][]string{
	Quorum: {
		"max-priority", "queue-mode", "ha-mode", "ha-params", "ha-sync-mode", "ha-promote-on-shutdown",
		"ha-promote-on-failure", "queue-master-locator", "max-age", "stream-max-segment-size-bytes", "initial-cluster-size",
	},
	Classic: {
		keyDeliveryLimit, keyStrategy, "max-in-memory-length", "max-in-memory-bytes", "target-group-size",
		"max-age", "stream-max-segment-size-bytes", "initial-cluster-size",
	},
}

// patternTimeout bounds one match of someone else's pattern, which may backtrack without end.
const patternTimeout = 100 * time.Millisecond

// RabbitPolicy is a broker policy or an operator policy, with the management API's field names.
type RabbitPolicy struct {
	Name       string `json:"name"`
	Pattern    string `json:"pattern"`
	ApplyTo    string `json:"apply-to"`
	Priority   int64  `json:"priority"`
	Definition Table  `json:"definition"`
}

// ExactPattern is the pattern that matches this name and no other.
func ExactPattern(name string) string { return "^" + regexp.QuoteMeta(name) + "$" }

func (p RabbitPolicy) suits(queueType QueueType) bool {
	if p.ApplyTo != "all" && p.ApplyTo != "queues" && p.ApplyTo != string(queueType)+"_queues" {
		return false
	}
	return !slices.ContainsFunc(unsupportedKeys[queueType], func(key string) bool { return p.Definition[key] != nil })
}

func sameTable(a, b Table) bool {
	return len(a) == len(b) && !slices.ContainsFunc(slices.Collect(maps.Keys(a)), func(key string) bool { return !sameValue(a, b, key) })
}

func sameValue(a, b Table, key string) bool {
	if n, ok := a.Number(key); ok {
		m, ok := b.Number(key)
		return ok && n == m
	}
	return reflect.DeepEqual(a[key], b[key])
}

// policyIndex finds the policies that match a queue without trying one pattern for each other queue.
type policyIndex struct {
	byName map[string]RabbitPolicy
	// exact holds, by that name, the policies whose pattern matches a single name.
	exact map[string][]RabbitPolicy
	broad []broadPolicy
}

type broadPolicy struct {
	RabbitPolicy
	// pattern is nil if it uses PCRE syntax that is not understood here.
	pattern *regexp2.Regexp
}

var escaped = regexp.MustCompile(`\\(.)`)

func indexPolicies(policies []RabbitPolicy) policyIndex {
	index := policyIndex{byName: make(map[string]RabbitPolicy, len(policies)), exact: map[string][]RabbitPolicy{}}
	for _, p := range policies {
		index.byName[p.Name] = p
		name := escaped.ReplaceAllString(strings.TrimSuffix(strings.TrimPrefix(p.Pattern, "^"), "$"), "$1")
		if ExactPattern(name) == p.Pattern {
			index.exact[name] = append(index.exact[name], p)
			continue
		}
		broad := broadPolicy{RabbitPolicy: p}
		if pattern, err := regexp2.Compile(p.Pattern, regexp2.RE2); err == nil {
			pattern.MatchTimeout = patternTimeout
			broad.pattern = pattern
		}
		index.broad = append(index.broad, broad)
	}
	return index
}

// winner gives the one policy that applies to a queue, leaving out those named, or the zero
// policy. doubt says why the broker may have chosen another.
func (x policyIndex) winner(queue string, queueType QueueType, except ...string) (winner RabbitPolicy, doubt string) {
	candidate := func(p RabbitPolicy) bool { return p.suits(queueType) && !slices.Contains(except, p.Name) }
	var matching, unreadable []RabbitPolicy
	for _, p := range x.exact[queue] {
		if candidate(p) {
			matching = append(matching, p)
		}
	}
	for _, p := range x.broad {
		if !candidate(p.RabbitPolicy) {
			continue
		}
		if matches, ok := p.matches(queue); !ok {
			unreadable = append(unreadable, p.RabbitPolicy)
		} else if matches {
			matching = append(matching, p.RabbitPolicy)
		}
	}
	slices.SortFunc(matching, func(a, b RabbitPolicy) int {
		return cmp.Or(cmp.Compare(b.Priority, a.Priority), cmp.Compare(a.Name, b.Name))
	})
	if len(matching) > 0 {
		winner = matching[0]
	}
	if len(matching) > 1 && matching[1].Priority == winner.Priority {
		doubt = fmt.Sprintf("policies %s and %s both match %s at priority %d", winner.Name, matching[1].Name, queue, winner.Priority)
	}
	for _, p := range unreadable {
		if winner.Name == "" || p.Priority >= winner.Priority {
			doubt = fmt.Sprintf("the pattern of policy %s could not be tried on %s", p.Name, queue)
		}
	}
	return winner, doubt
}

func (p broadPolicy) matches(name string) (matches, ok bool) {
	if p.pattern == nil {
		return false, false
	}
	matches, err := p.pattern.MatchString(name)
	return matches, err == nil
}

// applied prefers the broker's own word. That can name a policy made since the list was read.
func (x policyIndex) applied(q *RabbitQueue, reported *string) (RabbitPolicy, string) {
	if reported != nil {
		if p, known := x.byName[*reported]; known || *reported == "" {
			return p, ""
		}
	}
	return x.winner(q.Name, q.Type)
}
