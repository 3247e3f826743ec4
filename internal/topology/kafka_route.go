package topology

import (
	"slices"
	"strings"

	"github.com/waybill-operator/waybill/pkg/delivery"
)

// KafkaRoute is the names of one policy on Kafka. All but Topic may be empty.
type KafkaRoute struct {
	Topic, Group       string
	DeadLetter, Replay string
	// Tiers are the retry topics of the ladder, each once, and Retired those of earlier ladders.
	Tiers, Retired []string
	// Dormant are the dead-letter and replay topics of a policy that has since become AtMostOnce.
	Dormant []string
	// Unrecorded says that the policy has yet to see its dead-letter topic. If that exists, an
	// earlier policy made it, and may have left retry topics too.
	Unrecorded bool
}

// KafkaRouteOf gives the names that a policy declares, derives or remembers.
func KafkaRouteOf(p *Policy) KafkaRoute {
	k := p.Kafka
	route := KafkaRoute{
		Topic: k.Topic, Group: k.Group, DeadLetter: k.DeadLetterTopic, Replay: k.ReplayTopic,
		Tiers:      slices.Compact(slices.Clone(k.RetryTopics)),
		Unrecorded: k.DeadLetterTopic != "" && p.NotedTopic(k.DeadLetterTopic).ID == "",
	}
	current := route.Topics()
	for _, name := range p.notedTopics() {
		switch {
		case slices.Contains(current, name):
		case name == DeadLetterTopic(k.Group, k.Topic), name == ReplayTopic(k.Group, k.Topic):
			route.Dormant = append(route.Dormant, name)
		case route.beginsAsTier(name): // notes come from status, and must not reach any other topic
			route.Retired = append(route.Retired, name)
		}
	}
	return route
}

// Route is the policy's route with what this reading found of it.
func (s *KafkaState) Route(p *Policy) KafkaRoute { return KafkaRouteOf(p).WithStrays(s.Strays) }

// WithStrays counts the route's stray retry topics as retired.
func (r KafkaRoute) WithStrays(strays map[string][]string) KafkaRoute {
	if found := strays[r.DeadLetter]; len(found) > 0 {
		r.Retired = slices.Compact(slices.Sorted(slices.Values(slices.Concat(r.Retired, found))))
	}
	return r
}

// beginsAsTier reports whether the name begins as the route's retry topics do, even those that
// are cut to end in a hash.
func (r KafkaRoute) beginsAsTier(name string) bool {
	const uncut = 200
	stem := r.Group + "." + r.Topic + ".retry."
	return r.Group != "" && strings.HasPrefix(name, stem[:min(len(stem), uncut)])
}

// Feeds returns the topics beside the source that the group reads and that the policy wants.
func (r KafkaRoute) Feeds() []string {
	if r.Replay == "" {
		return nil
	}
	return append(slices.Clone(r.Tiers), r.Replay)
}

// Topics returns every topic of the route, the source first.
func (r KafkaRoute) Topics() []string {
	topics := slices.Concat([]string{r.Topic}, r.Feeds(), r.Retired, r.Dormant)
	if r.DeadLetter != "" {
		topics = append(topics, r.DeadLetter)
	}
	return topics
}

// KafkaClaims lists the names that a policy uses.
func KafkaClaims(p *Policy) []Claim {
	k := p.Kafka
	claims := []Claim{{Object: Object{Topic, k.Topic}, Shared: true}}
	if k.Group == "" {
		return claims
	}
	// The dead-letter name is what keeps a group on a topic to one policy, so it is always claimed.
	route := KafkaRouteOf(p)
	claims = append(claims, Claim{Object: Object{Group, k.Group}, Shared: true})
	for _, name := range slices.Concat([]string{DeadLetterTopic(k.Group, k.Topic), ReplayTopic(k.Group, k.Topic)}, route.Tiers, route.Retired) {
		claims = append(claims, Claim{Object: Object{Topic, name}})
	}
	return claims
}

// IsLibrary reports whether the member is Waybill's Go library.
func (m GroupMember) IsLibrary() bool { return strings.HasPrefix(m.ClientID, delivery.LibraryClientID) }

// IsDispatcher reports whether the member is Waybill's dispatcher.
func (m GroupMember) IsDispatcher() bool {
	return strings.HasPrefix(m.ClientID, delivery.DispatcherClientID)
}

// HasLadderOf reports whether the member writes exactly the retry topics of these settings.
func (m GroupMember) HasLadderOf(k *delivery.KafkaSettings) bool {
	return strings.HasSuffix(m.ClientID, "/"+delivery.LadderMark(k.RetryTopics))
}
