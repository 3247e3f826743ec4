package topology

import (
	"slices"
	"strings"
)

// Kafka keeps no labels on a topic, so what a policy must remember is in its notes.
const (
	// topicNote + name holds the topic's id, and createdSuffix if the policy made that very topic.
	topicNote     = "topic/"
	createdSuffix = " created"
	// sealedNote + name holds when a retired retry topic was first seen to refuse writes.
	sealedNote = "sealed/"
	// offsetsNote holds the id of the source topic on which the group was seen to have offsets.
	offsetsNote = "offsets/source"
)

// TopicNote is what a policy remembers of a topic. The zero value means that it never saw one.
type TopicNote struct {
	ID      string
	Created bool
}

// NoteTopic puts a topic in the notes.
func NoteTopic(notes map[string]string, name, id string, created bool) {
	if created {
		id += createdSuffix
	}
	notes[topicNote+name] = id
}

// NotedTopic reads the note on a topic.
func (p *Policy) NotedTopic(name string) TopicNote {
	id, created := strings.CutSuffix(p.Notes[topicNote+name], createdSuffix)
	return TopicNote{ID: id, Created: created}
}

// Made reports whether the policy created this very topic, and not an earlier one of its name.
func (p *Policy) Made(t *TopicState) bool { return p.NotedTopic(t.Name) == TopicNote{t.ID, true} }

// Replaced reports whether the topic is a new one in place of the one that the policy last saw.
func (p *Policy) Replaced(t *TopicState) bool {
	noted := p.NotedTopic(t.Name).ID
	return t.Exists() && noted != "" && noted != t.ID
}

// Retiring reports whether a retired retry topic may go at any time: it was drained and sealed,
// or it is not the policy's to delete.
func (p *Policy) Retiring(name string) bool {
	return p.Notes[sealedNote+name] != "" || !p.NotedTopic(name).Created
}

// LostOffsets reports whether the group once had offsets on this very topic, and now has none.
func (p *Policy) LostOffsets(source *TopicState, group *GroupState) bool {
	return source.Exists() && group.Err == nil && p.Notes[offsetsNote] == source.ID && !group.HasOffsets(source.Name)
}

func (p *Policy) notedTopics() []string {
	var names []string
	for key := range p.Notes {
		if name, ok := strings.CutPrefix(key, topicNote); ok {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}
