package dispatch

import (
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/waybill-operator/waybill/pkg/delivery"
)

const (
	// headerError lets the service say why it failed. The body is not used for
	// that, since error pages often repeat the payload, which must stay out of logs.
	headerError = "Waybill-Error"
	maxReason   = 512
	// maxRetryAfter keeps one mistaken answer from stopping a subscription for long.
	maxRetryAfter = 5 * time.Minute
)

// judge is the table of status codes.
func (d *Dispatcher) judge(response *http.Response) error {
	status := response.StatusCode
	if status/100 == 2 {
		return nil
	}
	text := fmt.Sprintf("the service answered %d %s", status, http.StatusText(status))
	if reason := response.Header.Get(headerError); reason != "" {
		text += ": " + reason[:min(len(reason), maxReason)]
	}
	switch {
	case status == http.StatusUnprocessableEntity:
		return delivery.Permanent(errors.New(text))
	case status == http.StatusTooManyRequests || status == http.StatusServiceUnavailable:
		d.hold.extend(retryAfter(response.Header.Get("Retry-After"), time.Now()))
		return delivery.Unavailable(errors.New(text))
	case status/100 == 3:
		return errors.New(text + "; redirects are not followed, so set the path that takes the POST")
	default:
		return errors.New(text)
	}
}

// retryAfter reads seconds or an HTTP date. Anything else asks for no wait.
func retryAfter(value string, now time.Time) time.Duration {
	if seconds, err := strconv.ParseUint(value, 10, 32); err == nil || errors.Is(err, strconv.ErrRange) {
		return min(time.Duration(seconds)*time.Second, maxRetryAfter)
	}
	if date, err := http.ParseTime(value); err == nil {
		return min(max(date.Sub(now), 0), maxRetryAfter)
	}
	return 0
}

// hold keeps every request back until the time that Retry-After asked for. The
// consumer is paused then, and its probes are answered here.
type hold struct{ until atomic.Pointer[time.Time] }

func (h *hold) extend(wait time.Duration) {
	until := time.Now().Add(wait)
	for {
		old := h.until.Load()
		if old != nil && old.After(until) || h.until.CompareAndSwap(old, &until) {
			return
		}
	}
}

func (h *hold) check() error {
	if until := h.until.Load(); until != nil && time.Now().Before(*until) {
		return delivery.Unavailable(fmt.Errorf("the service asked for no requests until %s", until.UTC().Format(time.RFC3339)))
	}
	return nil
}
