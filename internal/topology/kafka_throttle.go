package topology

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
)

// Kafka has no labels on topics, and its throttle rates belong to brokers and are shared with
// other tools. So that a manager which starts in the middle of a move knows what to remove, the
// topic's list of throttled leaders carries entries for partitions that cannot exist.
const (
	// markPartition:<version> says that Waybill wrote both lists of the topic.
	markPartition = math.MaxInt32
	// ratePartition:<broker> says that the rates of that broker go when this topic's move ends.
	ratePartition = math.MaxInt32 - 1

	throttleMarkVersion = 1
)

// ThrottleMark is Waybill's record on a topic whose replicas it moves.
type ThrottleMark struct {
	Version int
	// Rated are the brokers whose rates Waybill set.
	Rated []int32
}

// Present reports whether there is a mark.
func (m ThrottleMark) Present() bool { return m.Version > 0 }

// ThrottleMark reads the mark.
func (c TopicConfig) ThrottleMark() ThrottleMark {
	var mark ThrottleMark
	if c.LeaderThrottle == "" {
		return mark
	}
	for entry := range strings.SplitSeq(c.LeaderThrottle, ",") {
		partition, value, _ := strings.Cut(strings.TrimSpace(entry), ":")
		n, err := strconv.ParseInt(value, 10, 32)
		if err != nil {
			continue
		}
		switch partition {
		case strconv.Itoa(markPartition):
			mark.Version = int(n)
		case strconv.Itoa(ratePartition):
			mark.Rated = append(mark.Rated, int32(n))
		}
	}
	return mark
}

// WithRated adds brokers to the mark in a list of throttled leaders.
func WithRated(leaders string, brokers []int32) string {
	entries := strings.Split(leaders, ",")
	for _, id := range brokers {
		if entry := throttleEntry(ratePartition, id); !slices.Contains(entries, entry) {
			entries = append(entries, entry)
		}
	}
	return strings.Join(entries, ",")
}

// Throttle is what slows one move.
type Throttle struct {
	// Leaders and Followers are the topic's two lists. The first holds the mark.
	Leaders, Followers string
	// Brokers send or receive the copies.
	Brokers []int32
}

// throttleFor throttles the present replicas as senders and the new ones as receivers. It returns
// nil for a topic whose administrator throttles every replica already.
func throttleFor(t *TopicState, placed map[int32][]int32) *Throttle {
	if t.Config.LeaderThrottle == "*" || t.Config.FollowerThrottle == "*" {
		return nil
	}
	var leaders, followers []string
	brokers := map[int32]bool{}
	for _, partition := range slices.Sorted(maps.Keys(placed)) {
		for _, id := range placed[partition] {
			brokers[id] = true
			if slices.Contains(t.Partitions[partition].Replicas, id) {
				leaders = append(leaders, throttleEntry(partition, id))
			} else {
				followers = append(followers, throttleEntry(partition, id))
			}
		}
	}
	leaders = append(leaders, throttleEntry(markPartition, throttleMarkVersion))
	return &Throttle{
		Leaders:   WithRated(strings.Join(leaders, ","), t.Config.ThrottleMark().Rated),
		Followers: strings.Join(followers, ","),
		Brokers:   slices.Sorted(maps.Keys(brokers)),
	}
}

func throttleEntry(partition, broker int32) string { return fmt.Sprintf("%d:%d", partition, broker) }
