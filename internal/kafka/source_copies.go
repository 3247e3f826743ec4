package kafka

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"

	"github.com/waybill-operator/waybill/internal/source"
)

const (
	seriesLength = 32
	// rememberedRetries is the size of one generation of [firstRetries].
	rememberedRetries = 1 << 13
)

// seriesOf names the run of attempts that d belongs to. A run starts at a record of the source or
// the replay topic, and has the same name however often that record is delivered.
func seriesOf(d *source.Delivery) string {
	receipt := receiptOf(d)
	if receipt.series != "" {
		return receipt.series
	}
	// The content tells it from a record at the same place in a topic that was made again.
	sum := sha256.New()
	_, _ = fmt.Fprintf(sum, "%s %d %d %d %q %q ", receipt.partition.topic, receipt.partition.partition, receipt.offset, d.Time.UnixMilli(), d.ID, d.Key)
	_, _ = sum.Write(d.Payload)
	return hex.EncodeToString(sum.Sum(nil))[:seriesLength]
}

// firstRetries knows the copies of a retry. A lost commit or a lost confirm writes a retry twice,
// and were both handled, each would have attempts of its own and could be doubled again.
//
// Only a record that lies after another of its series and count is a copy. So whatever any member
// has seen, the earliest is handled. What is forgotten costs attempts and loses nothing.
type firstRetries struct {
	recent, older map[retryName]retryPlace
}

type retryName struct {
	series   string
	attempts int
}

type retryPlace struct {
	assignment
	offset int64
}

func (p retryPlace) compare(other retryPlace) int {
	return cmp.Or(cmp.Compare(p.topic, other.topic), cmp.Compare(p.partition, other.partition), cmp.Compare(p.offset, other.offset))
}

// isCopy takes note of an arrival, and reports whether another record stands for it.
func (f *firstRetries) isCopy(where assignment, a arrival) bool {
	if a.series == "" {
		return false
	}
	name, place := retryName{a.series, a.delivery.Note.Failures}, retryPlace{where, a.offset}
	first, seen := f.recent[name]
	if !seen {
		first, seen = f.older[name]
	}
	if seen && first.compare(place) < 0 {
		return true
	}
	if f.recent == nil || len(f.recent) >= rememberedRetries {
		f.older, f.recent = f.recent, map[retryName]retryPlace{}
	}
	f.recent[name] = place
	return false
}
