// Package dispatch is the consumer's handler that POSTs each message to an HTTP
// service, and turns the answer into an acknowledgement, a retry, a dead letter
// or a pause. Retries and ordering stay with the consumer.
package dispatch

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/waybill-operator/waybill/pkg/delivery"
)

const (
	connectTimeout = 5 * time.Second
	// idleTimeout is below the keep-alive of common servers (Gunicorn 2s, Node
	// 5s), so that a request does not cross the server's close of the connection.
	idleTimeout = time.Second
)

// Config says where to send the messages of one policy.
type Config struct {
	Settings delivery.Settings
	// Target is the http or https URL to POST to.
	Target string
	// TokenFile holds a bearer token, and may change at any time. Empty means none.
	TokenFile string
}

// Dispatcher sends messages to one service. It is safe for concurrent use.
type Dispatcher struct {
	settings  delivery.Settings
	target    *url.URL
	token     *tokenFile
	transport *http.Transport
	// unpooled opens a connection for each request, so that a break is that request's doing.
	unpooled *http.Transport
	requests atomic.Uint64
	hold     hold
	suspects *suspects
}

// New checks config and reads the token. It dials nothing.
func New(config Config) (*Dispatcher, error) {
	target, err := url.Parse(config.Target)
	switch {
	// The parser's error would repeat the URL, and any password in it.
	case err != nil || target.Scheme != "http" && target.Scheme != "https" || target.Hostname() == "":
		return nil, errors.New("the target is no HTTP URL: write it as http://host:port/path")
	case target.User != nil:
		return nil, errors.New("the target URL holds a login: remove it, and use a bearer token file")
	}
	if boundary := config.Settings.Boundary; boundary == delivery.PostgresTransaction || boundary == delivery.KafkaTransaction {
		return nil, fmt.Errorf("an HTTP request cannot take part in a %s: declare the boundary IdempotencyKey", boundary)
	}
	d := &Dispatcher{settings: config.Settings, target: target, suspects: newSuspects()}
	if config.TokenFile != "" {
		d.token = &tokenFile{path: config.TokenFile}
		if _, err := d.token.authorization(); err != nil {
			return nil, err
		}
	}
	// A bare Transport follows no redirect and keeps no cookie.
	d.transport = &http.Transport{
		Proxy:                  directAndOnce,
		DialContext:            (&net.Dialer{Timeout: connectTimeout}).DialContext,
		TLSHandshakeTimeout:    connectTimeout,
		MaxIdleConnsPerHost:    config.Settings.Concurrency,
		IdleConnTimeout:        idleTimeout,
		MaxResponseHeaderBytes: maxAnswer,
		DisableCompression:     true,
	}
	d.unpooled = d.transport.Clone()
	d.unpooled.DisableKeepAlives = true
	return d, nil
}

// Handle is a [delivery.Handler]. It makes one POST, and a second on a new
// connection if a pooled one broke, unless the guarantee is AtMostOnce.
func (d *Dispatcher) Handle(ctx context.Context, message *delivery.Received) error {
	header, err := requestHeader(&d.settings, message)
	if err != nil {
		return err
	}
	err = d.send(ctx, header, message)
	if errors.Is(err, errPooledConnectionBroke) && d.settings.Guarantee != delivery.AtMostOnce {
		// The message is a suspect now, and stays off the pool until the service has answered it.
		err = d.send(ctx, header, message)
	}
	return err
}

func (d *Dispatcher) send(ctx context.Context, header http.Header, message *delivery.Received) error {
	turn, err := d.suspects.await(ctx, message, d.settings.Timeout)
	if err != nil {
		return err
	}
	transport := d.transport
	if turn.inLane {
		transport = d.unpooled
	}
	if err = d.authorize(header); err == nil {
		err = d.post(ctx, transport, header, message.Payload)
	}
	turn.end(err)
	return err
}

func (d *Dispatcher) authorize(header http.Header) error {
	if d.token == nil {
		return nil
	}
	value, err := d.token.authorization()
	header["Authorization"] = []string{value}
	return delivery.Unavailable(err)
}
