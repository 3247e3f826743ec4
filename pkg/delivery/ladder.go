package delivery

import (
	"fmt"
	"hash/fnv"
	"slices"
	"strings"
)

// LadderMark stands for the retry topics that a Kafka consumer may write. The
// consumer's client id ends in a slash and this mark, so that the manager can
// tell when no member of the group still writes to a retired topic.
func LadderMark(retryTopics []string) string {
	sum := fnv.New32a()
	_, _ = sum.Write([]byte(strings.Join(slices.Compact(slices.Sorted(slices.Values(retryTopics))), ",")))
	return fmt.Sprintf("%08x", sum.Sum32())
}
