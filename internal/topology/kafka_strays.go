package topology

import (
	"crypto/sha256"
	"encoding/hex"
	"hash"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/waybill-operator/waybill/pkg/delivery"
)

const (
	// readableLength is what is left of a Kafka name that ends in a hash.
	readableLength = maxKafkaName - 1 - 2*hashBytes
	// The API's bounds on a backoff.
	longestDelay      = 30 * delivery.Day
	highestMultiplier = 100
)

// StrayTiers picks, from the sorted names of a cluster's topics, the route's retry topics outside its ladder.
func (r KafkaRoute) StrayTiers(sorted []string) (strays []string) {
	stem, known := r.Group+"."+r.Topic+".retry.", r.Topics()
	start := stem[:min(len(stem), readableLength)]
	hashed := map[[hashBytes]byte]string{}
	from, _ := slices.BinarySearch(sorted, start)
	for _, name := range sorted[from:] {
		if !strings.HasPrefix(name, start) {
			break
		}
		if slices.Contains(known, name) {
			continue
		}
		if delay, err := delivery.ParseDuration(strings.TrimPrefix(name, stem)); err == nil && name == RetryTopic(r.Group, r.Topic, delay) {
			strays = append(strays, name)
		} else if len(name) == maxKafkaName && name[readableLength] == '-' {
			if sum, err := hex.DecodeString(name[readableLength+1:]); err == nil {
				hashed[[hashBytes]byte(sum)] = name
			}
		}
	}
	return append(strays, hashedFrom(stem, hashed)...)
}

// hashedFrom returns those of the names whose hash is that of the stem and some delay. The delay was
// cut off, and another route's topics can begin the same, so only trying delays tells which are ours.
func hashedFrom(stem string, names map[[hashBytes]byte]string) (found []string) {
	// Whole blocks of the stem are hashed once.
	begun := sha256.New()
	begun.Write([]byte(stem))
	var sum []byte
	var try func(time.Duration)
	try = func(delay time.Duration) {
		h, _ := begun.(hash.Cloner).Clone() // SHA-256 always can
		h.Write([]byte(delivery.FormatDuration(delay)))
		sum = h.Sum(sum[:0])
		key := [hashBytes]byte(sum)
		if name, ours := names[key]; ours {
			found = append(found, name)
			delete(names, key)
			for multiplier := time.Duration(2); multiplier <= highestMultiplier; multiplier++ {
				try(delay * multiplier)
			}
		}
	}
	for delay := range firstDelays() {
		if len(names) == 0 {
			break
		}
		try(delay)
	}
	return found
}

// firstDelays has the values of backoff.initial and backoff.max that are looked for, the likeliest
// first. Every other delay is a multiple of the one before it.
func firstDelays() iter.Seq[time.Duration] {
	return func(yield func(time.Duration) bool) {
		for _, span := range []struct{ step, last time.Duration }{
			{time.Second, time.Hour}, {time.Minute, longestDelay}, {time.Millisecond, 10 * time.Minute}, {time.Second, longestDelay},
		} {
			for delay := span.step; delay <= span.last; delay += span.step {
				if !yield(delay) {
					return
				}
			}
		}
	}
}
