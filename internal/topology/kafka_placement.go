package topology

import (
	"cmp"
	"hash/crc32"
	"slices"
)

// PlaceReplicas returns a longer replica list for each partition of the topic that has fewer than
// want. Every replica stays where it is, so no leader changes and no copy is dropped. A new one
// goes to an online broker: in the rack that the partition uses least, and there to the broker
// with the fewest replicas of the topic. Kafka itself checks no racks in a reassignment.
func PlaceReplicas(t *TopicState, brokers []KafkaBroker, want int) map[int32][]int32 {
	rackOf := make(map[int32]string, len(brokers))
	var online []int32
	for _, b := range brokers {
		rackOf[b.ID] = b.Rack
		if b.Online {
			online = append(online, b.ID)
		}
	}
	load := make(map[int32]int, len(brokers))
	for i := range t.Partitions {
		for _, id := range t.Partitions[i].Replicas {
			load[id]++
		}
	}
	// Ties start at a broker chosen by name, or every small topic would fill the same brokers.
	first := int(crc32.ChecksumIEEE([]byte(t.Name)) >> 1)

	placed := map[int32][]int32{}
	for i := range t.Partitions {
		replicas := slices.Clone(t.Partitions[i].Replicas)
		for len(replicas) < want {
			inRack := map[string]int{}
			for _, id := range replicas {
				inRack[rackOf[id]]++
			}
			var free []int32
			for n := range online {
				if id := online[(first+i+n)%len(online)]; !slices.Contains(replicas, id) {
					free = append(free, id)
				}
			}
			if len(free) == 0 {
				break
			}
			best := slices.MinFunc(free, func(a, b int32) int {
				return cmp.Or(inRack[rackOf[a]]-inRack[rackOf[b]], load[a]-load[b])
			})
			load[best]++
			replicas = append(replicas, best)
			placed[int32(i)] = replicas
		}
	}
	return placed
}
