package dispatch

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/waybill-operator/waybill/pkg/delivery"
)

const (
	// headerEscaped carries, as name=value, a message header that cannot go as itself.
	headerEscaped = "Waybill-Escaped-Header"
	// maxHeaderBytes is more than any common server accepts by default.
	maxHeaderBytes = 64 << 10
)

// A producer must not be able to frame or route the request, log in, or speak
// for the dispatcher or a proxy.
var (
	reservedNames = []string{
		"authorization", "connection", "content-length", "content-range", "cookie", "expect", "forwarded", "host",
		"http2-settings", "idempotency-key", "keep-alive", "proxy", "range", "te", "trailer", "transfer-encoding",
		"upgrade", "user-agent", "via", "x-idempotency-key", "x-method-override", "x-real-ip", "x-rewrite-url",
	}
	reservedPrefixes = []string{
		"waybill-", "proxy-", "if-", "l5d-", "x-envoy-", "x-forwarded-", "x-http-method", "x-original-ur",
	}
	// CGI and WSGI servers do not tell these from a hyphen.
	hyphenate = strings.NewReplacer("_", "-", ".", "-")
)

// requestHeader returns all the request's headers but Authorization. Its errors are permanent.
func requestHeader(settings *delivery.Settings, message *delivery.Received) (http.Header, error) {
	operation, err := settings.OperationID(&message.Message)
	if err != nil {
		return nil, err
	}
	if operation == "" {
		// With no key at all, a service could take all such messages for one.
		operation = rand.Text()
	}
	header := http.Header{
		"User-Agent":           {delivery.DispatcherClientID},
		"Idempotency-Key":      {escape(operation)},
		"Waybill-Attempt":      {strconv.Itoa(message.Attempt)},
		"Waybill-Max-Attempts": {strconv.Itoa(settings.Retry.MaxAttempts)},
		"Waybill-Topic":        {escape(message.Topic)},
	}
	if message.ID != "" {
		header["Waybill-Message-Id"] = []string{escape(message.ID)}
	}
	if message.Key != nil {
		header["Waybill-Key"] = []string{escape(string(message.Key))}
	}
	if !message.Time.IsZero() {
		header["Waybill-Time"] = []string{message.Time.UTC().Format(time.RFC3339Nano)}
	}
	if message.Payload == nil && settings.Kafka != nil {
		header["Waybill-Tombstone"] = []string{"true"}
	}

	size := len(operation) + len(message.ID) + len(message.Key)
	for _, h := range message.Headers {
		if size += len(h.Key) + len(h.Value) + len(": \r\n"); size > maxHeaderBytes {
			break
		}
		addMessageHeader(header, h)
	}
	if size > maxHeaderBytes {
		return nil, delivery.Permanent(fmt.Errorf("the message's id, key and headers are over %d KiB, too much for an HTTP request: move the data to the payload", maxHeaderBytes>>10))
	}

	switch types := header["Content-Type"]; {
	case len(types) > 0:
		header["Content-Type"] = types[len(types)-1:]
	case json.Valid(message.Payload):
		header["Content-Type"] = []string{"application/json"}
	default:
		header["Content-Type"] = []string{"application/octet-stream"}
	}
	return header, nil
}

func addMessageHeader(header http.Header, h delivery.Header) {
	value := string(h.Value)
	switch {
	case h.Value == nil:
		header.Add(headerEscaped, escapeName(h.Key))
	case httpguts.ValidHeaderFieldName(h.Key) && !isReserved(h.Key) && arrivesIntact(value):
		header.Add(h.Key, value)
	default:
		header.Add(headerEscaped, escapeName(h.Key)+"="+escape(value))
	}
}

func isReserved(name string) bool {
	name = hyphenate.Replace(strings.ToLower(name))
	return slices.Contains(reservedNames, name) ||
		slices.ContainsFunc(reservedPrefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

// arrivesIntact is stricter than HTTP: servers trim spaces, and disagree on
// what bytes outside ASCII mean.
func arrivesIntact(value string) bool {
	return strings.Trim(value, " ") == value && !strings.ContainsFunc(value, func(r rune) bool { return r < ' ' || r > '~' })
}

// escape percent-encodes what is not visible ASCII. It also encodes "%", the
// comma with which servers join repeated headers, and the "+" that form
// decoders read as a space. An ordinary id stays as it is.
func escape(text string) string {
	const hex = "0123456789ABCDEF"
	escaped := make([]byte, 0, len(text))
	for _, b := range []byte(text) {
		if b <= ' ' || b > '~' || b == '%' || b == ',' || b == '+' {
			escaped = append(escaped, '%', hex[b>>4], hex[b&0xf])
		} else {
			escaped = append(escaped, b)
		}
	}
	return string(escaped)
}

func escapeName(name string) string { return strings.ReplaceAll(escape(name), "=", "%3D") }
