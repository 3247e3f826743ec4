package dispatch

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/waybill-operator/waybill/pkg/delivery"
)

const (
	// A Service balances connections, not requests. Ending one now and then
	// lets new pods take a share of a steady load.
	requestsPerConnection = 1000

	// An answer's body is read only so that its connection can be used again.
	maxAnswer     = 64 << 10
	answerTimeout = time.Second
)

var (
	errConnectionBroke = errors.New("the service closed the connection without an answer")
	// errPooledConnectionBroke may mean no more than that the request crossed the close of an idle connection.
	errPooledConnectionBroke = fmt.Errorf("%w, after it had served another request", errConnectionBroke)
)

// connectedKey finds, in a request's context, the *atomic.Bool that says
// whether it has had a connection, and so may have reached the service.
type connectedKey struct{}

// directAndOnce is asked before each try of a request, and never names a proxy.
// It refuses a second try: net/http would resend a request that has an
// Idempotency-Key on every pooled connection in turn, unseen and uncounted.
func directAndOnce(request *http.Request) (*url.URL, error) {
	if request.Context().Value(connectedKey{}).(*atomic.Bool).Load() {
		return nil, io.ErrUnexpectedEOF
	}
	return nil, nil
}

func (d *Dispatcher) post(ctx context.Context, transport *http.Transport, header http.Header, payload []byte) error {
	if err := d.hold.check(); err != nil {
		return err
	}
	var connected, reused, answering atomic.Bool
	requestCtx, cancel := context.WithCancel(context.WithValue(ctx, connectedKey{}, &connected))
	defer cancel()
	requestCtx = httptrace.WithClientTrace(requestCtx, &httptrace.ClientTrace{
		GotConn: func(conn httptrace.GotConnInfo) {
			connected.Store(true)
			reused.Store(conn.Reused)
		},
		GotFirstResponseByte: func() { answering.Store(true) },
	})
	request := &http.Request{
		Method: http.MethodPost, URL: d.target, Header: header,
		Close: d.requests.Add(1)%requestsPerConnection == 0,
	}
	if len(payload) > 0 {
		request.ContentLength = int64(len(payload))
		request.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(payload)), nil }
		request.Body = io.NopCloser(bytes.NewReader(payload))
	}

	response, err := transport.RoundTrip(request.WithContext(requestCtx))
	switch {
	case err == nil:
	case !connected.Load():
		return delivery.Unavailable(fmt.Errorf("connect to the service: %w", err))
	case ctx.Err() != nil:
		return fmt.Errorf("the service did not answer: %w", context.Cause(ctx))
	case reused.Load() && !answering.Load():
		return fmt.Errorf("%w: %w", errPooledConnectionBroke, err)
	default:
		return fmt.Errorf("%w: %w", errConnectionBroke, err)
	}
	// The status line is the whole answer, so nothing that goes wrong below changes it.
	defer func() { _ = response.Body.Close() }()
	if response.ContentLength != 0 && response.StatusCode >= http.StatusOK {
		timer := time.AfterFunc(answerTimeout, cancel)
		_, _ = io.CopyN(io.Discard, response.Body, maxAnswer)
		timer.Stop()
	}
	return d.judge(response)
}
