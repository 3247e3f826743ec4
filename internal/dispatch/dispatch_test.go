package dispatch

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/pkg/delivery"
	"github.com/waybill-operator/waybill/test/testenv"
)

func serve(t *testing.T, handler http.HandlerFunc, edits ...func(*Config)) *Dispatcher {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	config := Config{Settings: delivery.DefaultSettings(), Target: server.URL + "/events?from=waybill"}
	for _, edit := range edits {
		edit(&config)
	}
	d, err := New(config)
	require.NoError(t, err)
	return d
}

// capture returns a function that dispatches a message and returns the request's headers.
func capture(t *testing.T, edits ...func(*Config)) func(*delivery.Received) http.Header {
	seen := make(chan http.Header, 1)
	d := serve(t, func(_ http.ResponseWriter, r *http.Request) { seen <- r.Header }, edits...)
	return func(m *delivery.Received) http.Header {
		require.NoError(t, d.Handle(t.Context(), m))
		return <-seen
	}
}

func message(id string, headers ...string) *delivery.Received {
	m := &delivery.Received{Message: delivery.Message{ID: id, Topic: "orders", Payload: []byte(`{}`)}, Attempt: 1}
	for i := 0; i < len(headers); i += 2 {
		m.Headers = append(m.Headers, delivery.Header{Key: headers[i], Value: []byte(headers[i+1])})
	}
	return m
}

func verdict(err error) string {
	switch {
	case err == nil:
		return "ack"
	case delivery.IsUnavailable(err):
		return "pause"
	case delivery.IsPermanent(err):
		return "dead letter"
	default:
		return "retry"
	}
}

func TestEveryStatusCodeHasItsVerdict(t *testing.T) {
	t.Parallel()
	d := serve(t, func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, "POST /events?from=waybill", r.Method+" "+r.RequestURI, "no redirect is followed")
		status, _ := strconv.Atoi(r.Header.Get("Idempotency-Key"))
		w.Header().Set("Location", "/login")
		w.Header().Set("Waybill-Error", "no such order")
		http.Error(w, "the card number", status)
	})
	special := map[int]string{422: "dead letter", 429: "pause", 503: "pause"}
	for status := 200; status < 600; status++ {
		want, isSpecial := special[status]
		if status < 300 {
			want = "ack"
		} else if !isSpecial {
			want = "retry"
		}
		err := d.Handle(t.Context(), message(strconv.Itoa(status)))
		require.Equal(t, want, verdict(err), status)
		if err != nil {
			require.ErrorContains(t, err, "no such order")
			require.NotContains(t, err.Error(), "card")
		}
	}
}

func TestAServiceThatCannotBeReachedSpendsNoAttempt(t *testing.T) {
	t.Parallel()
	untrusted := httptest.NewTLSServer(http.NotFoundHandler())
	defer untrusted.Close()
	for _, target := range []string{"http://" + testenv.FreeAddr(t), untrusted.URL} {
		d, err := New(Config{Settings: delivery.DefaultSettings(), Target: target})
		require.NoError(t, err)
		assert.Equal(t, "pause", verdict(d.Handle(t.Context(), message("a"))), target)
	}
}

func TestATimeoutSpendsAnAttempt(t *testing.T) {
	t.Parallel()
	ctx, expire := context.WithCancelCause(t.Context())
	err := serve(t, func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.ReadAll(r.Body)
		expire(delivery.ErrLeaseExpired)
		<-r.Context().Done()
	}).Handle(ctx, message("a"))
	require.ErrorIs(t, err, delivery.ErrLeaseExpired)
	assert.Equal(t, "retry", verdict(err))
}

func TestAnEndlessAnswerStillAcks(t *testing.T) {
	t.Parallel()
	require.NoError(t, serve(t, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.ReadAll(r.Body)
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	}).Handle(t.Context(), message("a")))
}

// pooled returns a dispatcher whose next request finds a connection in the pool. Its service closes
// a connection at the requests that drops picks, and posts counts those that are not to fill the pool.
func pooled(t *testing.T, guarantee delivery.Guarantee, drops func(reused bool) bool) (d *Dispatcher, posts *atomic.Int32) {
	var clients sync.Map
	posts = new(atomic.Int32)
	d = serve(t, func(_ http.ResponseWriter, r *http.Request) {
		_, reused := clients.LoadOrStore(r.RemoteAddr, nil)
		if r.Header.Get("Idempotency-Key") == "fill" {
			return
		}
		if posts.Add(1); drops(reused) {
			panic(http.ErrAbortHandler)
		}
		_, _ = io.Copy(io.Discard, r.Body)
	}, func(c *Config) { c.Settings.Guarantee = guarantee })
	d.transport.IdleConnTimeout = 0
	var kept atomic.Bool
	ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{PutIdleConn: func(err error) { kept.Store(err == nil) }})
	testenv.WaitFor(t, "a connection in the pool", func() bool {
		require.NoError(t, d.Handle(ctx, message("fill")))
		return kept.Load()
	})
	return d, posts
}

func TestAPooledConnectionThatTheServiceClosesCostsNoAttempt(t *testing.T) {
	t.Parallel()
	for _, payload := range []string{"", "body", strings.Repeat("x", 8<<20)} {
		d, posts := pooled(t, delivery.AtLeastOnce, func(reused bool) bool { return reused })
		m := message("a")
		m.Payload = []byte(payload)
		require.NoError(t, d.Handle(t.Context(), m))
		assert.EqualValues(t, 2, posts.Load())
		assert.Empty(t, d.suspects.ids)
	}
}

func TestAtMostOnceNeverSendsAgain(t *testing.T) {
	t.Parallel()
	for _, payload := range []string{"", "body"} {
		d, posts := pooled(t, delivery.AtMostOnce, func(reused bool) bool { return reused })
		m := message("a")
		m.Payload = []byte(payload)
		require.ErrorIs(t, d.Handle(t.Context(), m), errConnectionBroke)
		assert.EqualValues(t, 1, posts.Load())
	}
}

func TestAMessageThatBreaksEveryConnectionGetsOnePostMoreThanItsAttempts(t *testing.T) {
	t.Parallel()
	d, posts := pooled(t, delivery.AtLeastOnce, func(bool) bool { return true })
	for attempts := 1; attempts <= 3; attempts++ {
		assert.Equal(t, "retry", verdict(d.Handle(t.Context(), message("a"))))
		assert.EqualValues(t, attempts+1, posts.Load())
		require.NoError(t, d.Handle(t.Context(), message("fill")))
	}
}

func TestMessagesThatDiedTogetherReturnOneAtATime(t *testing.T) {
	t.Parallel()
	var inFlight atomic.Int32
	d := serve(t, func(_ http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Waybill-Attempt") == "1" {
			panic(http.ErrAbortHandler)
		}
		assert.EqualValues(t, 1, inFlight.Add(1))
		time.Sleep(5 * time.Millisecond)
		inFlight.Add(-1)
	})
	for attempt, want := range []string{"retry", "ack"} {
		var wg sync.WaitGroup
		for i := range 16 {
			m := message(strconv.Itoa(i))
			m.Attempt += attempt
			wg.Go(func() { assert.Equal(t, want, verdict(d.Handle(t.Context(), m))) })
		}
		wg.Wait()
	}
	assert.Empty(t, d.suspects.ids)
}

func TestRetryAfterHoldsEveryRequest(t *testing.T) {
	t.Parallel()
	arrivals := make(chan time.Time, 2)
	d := serve(t, func(w http.ResponseWriter, r *http.Request) {
		arrivals <- time.Now()
		if r.Header.Get("Idempotency-Key") == "first" {
			w.Header().Set("Retry-After", "1")
			w.WriteHeader(http.StatusTooManyRequests)
		}
	})
	require.Equal(t, "pause", verdict(d.Handle(t.Context(), message("first"))))
	testenv.WaitFor(t, "the hold to end", func() bool { return verdict(d.Handle(t.Context(), message("second"))) != "pause" })
	first := <-arrivals
	assert.GreaterOrEqual(t, (<-arrivals).Sub(first), time.Second)

	now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	for value, want := range map[string]time.Duration{
		"": 0, "-1": 0, "soon": 0, "7": 7 * time.Second, "99999999999999999999": maxRetryAfter,
		"Tue, 01 Jan 2030 00:00:09 GMT": 9 * time.Second, "Mon, 01 Jan 2029 00:00:00 GMT": 0, "Wed, 01 Jan 2031 00:00:00 GMT": maxRetryAfter,
	} {
		assert.Equal(t, want, retryAfter(value, now), value)
	}
}

func TestTheRequestCarriesTheMessage(t *testing.T) {
	t.Parallel()
	m := message("id 1", "traceparent", "00-ab-cd-01", "tag", "a", "tag", "b, c", "greeting", "héllo", "bad name", "x\r\nHost: y",
		"Idempotency_Key", "forged", "authorization", "forged", "Waybill-Attempt", "9", "Content-Length", "0")
	m.Key, m.Attempt, m.Time = []byte("k\x00"), 2, time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	m.Headers = append(m.Headers, delivery.Header{Key: "null"})
	assert.Equal(t, http.Header{
		"User-Agent": {"waybill-dispatcher"}, "Content-Type": {"application/json"}, "Content-Length": {"2"},
		"Idempotency-Key": {"id%201"}, "Waybill-Message-Id": {"id%201"}, "Waybill-Attempt": {"2"}, "Waybill-Max-Attempts": {"5"},
		"Waybill-Topic": {"orders"}, "Waybill-Key": {"k%00"}, "Waybill-Time": {"2030-01-01T00:00:00Z"},
		"Traceparent": {"00-ab-cd-01"}, "Tag": {"a", "b, c"},
		"Waybill-Escaped-Header": {
			"greeting=h%C3%A9llo", "bad%20name=x%0D%0AHost:%20y", "Idempotency_Key=forged", "authorization=forged",
			"Waybill-Attempt=9", "Content-Length=0", "null",
		},
	}, capture(t)(m))
}

func TestKeysTypesAndTombstones(t *testing.T) {
	t.Parallel()
	send := capture(t, func(c *Config) { c.Settings.Kafka = &delivery.KafkaSettings{} })
	assert.NotEqual(t, send(message("")).Get("Idempotency-Key"), send(message("")).Get("Idempotency-Key"), "messages with no id")
	assert.Equal(t, "text/csv", send(message("a", "content-type", "text/csv")).Get("Content-Type"))
	tombstone := send(&delivery.Received{})
	assert.Equal(t, []string{"true", "0", "application/octet-stream"},
		[]string{tombstone.Get("Waybill-Tombstone"), tombstone.Get("Content-Length"), tombstone.Get("Content-Type")})

	send = capture(t, func(c *Config) { c.Settings.Deduplication.KeyHeader = "operation" })
	assert.Equal(t, "refund-7", send(message("a", "operation", "refund-7")).Get("Idempotency-Key"))
}

func TestHeadersTooLargeForHTTPAreADeadLetter(t *testing.T) {
	t.Parallel()
	d := serve(t, func(http.ResponseWriter, *http.Request) { t.Error("the request was sent") })
	assert.Equal(t, "dead letter", verdict(d.Handle(t.Context(), message("a", "big", strings.Repeat("x", maxHeaderBytes)))))
}

func FuzzAnyHeaderArrivesIntactAndOverridesNothing(f *testing.F) {
	for _, seed := range [][2]string{
		{"a", "b"}, {"", ""}, {"a=b", "%41+,"}, {"HOST", "x"}, {"x", " padded "}, {"\xff", "\x00\n"},
		{"transfer-encoding", "chunked"}, {"waybill.attempt", "7"}, {"expect", "nothing"}, {"connection", "Idempotency-Key"},
	} {
		f.Add(seed[0], seed[1])
	}
	seen := make(chan http.Header, 1)
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { seen <- r.Header }))
	f.Cleanup(server.Close)
	d, err := New(Config{Settings: delivery.DefaultSettings(), Target: server.URL})
	require.NoError(f, err)
	f.Fuzz(func(t *testing.T, name, value string) {
		if len(name)+len(value) > maxHeaderBytes/2 {
			return
		}
		require.NoError(t, d.Handle(t.Context(), message("id", name, value)))
		header := <-seen
		require.Equal(t, []string{"id"}, header["Idempotency-Key"])
		require.Equal(t, []string{"1"}, header["Waybill-Attempt"])
		escaped, found := header[headerEscaped]
		if !found {
			require.Equal(t, []string{value}, header.Values(name))
			return
		}
		gotName, gotValue, _ := strings.Cut(escaped[0], "=")
		for want, got := range map[string]string{"name " + name: "name " + gotName, "value " + value: "value " + gotValue} {
			got, err := url.QueryUnescape(got)
			require.NoError(t, err)
			require.Equal(t, want, got)
		}
	})
}

func write(t *testing.T, path, content string) string {
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func TestTheTokenIsReadAgainWhenItChanges(t *testing.T) {
	t.Parallel()
	file := write(t, filepath.Join(t.TempDir(), "token"), "\uFEFFfirst\r\n")
	var last atomic.Value
	d := serve(t, func(_ http.ResponseWriter, r *http.Request) { last.Store(r.Header.Get("Authorization")) }, func(c *Config) { c.TokenFile = file })
	require.NoError(t, d.Handle(t.Context(), message("a")))
	assert.Equal(t, "Bearer first", last.Load())

	require.NoError(t, os.Remove(file))
	testenv.WaitFor(t, "a pause while there is no token", func() bool { return verdict(d.Handle(t.Context(), message("a"))) == "pause" })
	write(t, file, "second")
	require.NoError(t, d.Handle(t.Context(), message("a")))
	assert.Equal(t, "Bearer second", last.Load())
}

func TestNewRefusesBadConfigWithoutShowingSecrets(t *testing.T) {
	t.Parallel()
	for want, config := range map[string]Config{
		"no HTTP URL":           {Target: "http://user:hunter2@[bad"},
		"write it as":           {Target: "localhost:8080"},
		"holds a login":         {Target: "http://user:hunter2@localhost"},
		"holds no bearer token": {Target: "http://localhost", TokenFile: write(t, filepath.Join(t.TempDir(), "token"), "Bearer hunter2")},
		"cannot take part":      {Target: "http://localhost", Settings: delivery.Settings{Boundary: delivery.PostgresTransaction}},
	} {
		_, err := New(config)
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestReadConnection(t *testing.T) {
	t.Parallel()
	read := func(format string, args ...any) (delivery.Connection, error) {
		return ReadConnection(write(t, filepath.Join(t.TempDir(), "connection.json"), fmt.Sprintf(format, args...)))
	}
	connection, err := read("\uFEFF{\r\n%s\r\n}\r\n", `"version": 1, "rabbitmq": {"url": "amqp://localhost"}`)
	require.NoError(t, err)
	assert.Equal(t, "amqp://localhost", connection.RabbitMQ.URL)
	_, err = read(`{"kafka": {"ssl": {}}}`)
	require.ErrorContains(t, err, `unknown field "ssl"`)
	_, err = read(`{"pulsar": {}, "version": 2}`)
	require.ErrorContains(t, err, "upgrade")
}
