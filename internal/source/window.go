package source

import "slices"

// Window is the offsets or delivery tags that are not yet settled, in rising
// order. Its size does not depend on how far the rest have moved past the oldest.
type Window []int64

// Add appends a position that is above all the others.
func (w *Window) Add(position int64) { *w = append(*w, position) }

// Remove reports whether the position was there.
func (w *Window) Remove(position int64) bool {
	s := *w
	i, found := slices.BinarySearch(s, position)
	if !found {
		return false
	}
	// Most positions leave from near the front, so the shorter side is the one to move.
	if i < len(s)/2 {
		copy(s[1:], s[:i])
		*w = s[1:]
	} else {
		*w = slices.Delete(s, i, i+1)
	}
	return true
}
