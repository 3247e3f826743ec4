package delivery

import "time"

// MaxAttemptsLimit is the most deliveries that a policy can ask for.
const MaxAttemptsLimit = 20

// Retry bounds how often, and how far apart, a failed message is delivered.
type Retry struct {
	// MaxAttempts counts deliveries, the first included.
	MaxAttempts int
	Backoff     Backoff
}

// Backoff is a delay that grows by Multiplier from Initial up to Max. It has no
// jitter, since each delay names a queue or a topic.
type Backoff struct {
	Initial    time.Duration
	Multiplier int
	Max        time.Duration
}

// Delay is the wait after the given attempt has failed. Attempts count from 1.
func (b Backoff) Delay(attempt int) time.Duration {
	delay, multiplier := b.Initial, time.Duration(max(b.Multiplier, 1))
	for range attempt - 1 {
		if delay > b.Max/multiplier {
			return b.Max
		}
		delay *= multiplier
	}
	return min(delay, b.Max)
}

// Delays lists the wait before each retry, so it is one shorter than MaxAttempts.
func (r Retry) Delays() []time.Duration {
	var delays []time.Duration
	for attempt := 1; attempt < r.MaxAttempts; attempt++ {
		delays = append(delays, r.Backoff.Delay(attempt))
	}
	return delays
}
