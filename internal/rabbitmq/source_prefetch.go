package rabbitmq

import "time"

// prefetchWindow bounds the bytes in flight by the count, since RabbitMQ has no
// prefetch in bytes. The count is fixed for a subscription, so a change is a new one.
type prefetchWindow struct {
	wanted, bytes, count int

	// largest is the largest message since the given time.
	largest int
	since   time.Time
}

// regrowAfter is how long messages must stay small before the prefetch grows back.
const regrowAfter = time.Minute

func (w *prefetchWindow) restart(now time.Time) { w.largest, w.since = 0, now }

// resize takes in a delivery and what is held with it, and reports whether count has changed.
func (w *prefetchWindow) resize(size, heldCount, heldBytes int, now time.Time) bool {
	w.largest = max(w.largest, size)
	if heldBytes > w.bytes && heldCount > 1 && w.count > 1 {
		w.count = max(min(heldCount*3/4, w.count/2), 1)
		return true
	}
	if w.count == w.wanted || now.Sub(w.since) < regrowAfter {
		return false
	}
	fits := min(w.bytes/w.largest*3/4, w.wanted)
	if w.restart(now); fits < 2*w.count && fits < w.wanted {
		return false
	}
	w.count = fits
	return true
}
