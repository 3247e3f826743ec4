package rabbitmq

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/waybill-operator/waybill/internal/secret"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

const (
	dialTimeout = 10 * time.Second
	heartbeat   = 10 * time.Second
)

// Endpoint is a connection with its Secret read and its URL taken apart.
type Endpoint struct {
	// Address is the scheme, host and port, with no credentials.
	Address string
	VHost   string
	// Username is empty when the client certificate is the login.
	Username string
	Password string
}

// ResolveEndpoint reads the connection's URL and Secret as they are now.
func ResolveEndpoint(c *delivery.RabbitMQConnection) (Endpoint, error) {
	// Both parsers quote the URL in their errors, and it may hold a password.
	errURL := errors.New("the RabbitMQ URL cannot be read: write amqp://host:5672 or amqps://host:5671, and percent-encode any password in it")
	parsed, err := url.Parse(c.URL)
	if err != nil || parsed.Hostname() == "" {
		return Endpoint{}, errURL
	}
	uri, err := amqp.ParseURI(c.URL)
	if err != nil {
		return Endpoint{}, errURL
	}
	if c.TLS != nil && uri.Scheme != "amqps" {
		return Endpoint{}, errors.New("tls is set, but the RabbitMQ URL is not encrypted: write amqps://host:5671")
	}
	endpoint := Endpoint{
		Address: uri.Scheme + "://" + net.JoinHostPort(uri.Host, strconv.Itoa(uri.Port)),
		VHost:   cmp.Or(c.VHost, uri.Vhost),
	}
	switch {
	case c.Secret != nil:
		endpoint.Username, endpoint.Password, err = secret.Login(c.Secret, "")
	case parsed.User != nil:
		endpoint.Username, endpoint.Password = uri.Username, uri.Password
	case c.TLS == nil || c.TLS.ClientSecret == nil:
		err = errors.New("the RabbitMQ connection has no login: name a Secret with the keys username and password")
	}
	return endpoint, err
}

// Dial opens an AMQP connection that the broker lists under the given name. The
// client's own recovery stays off: it can report a refused publish as confirmed
// and ack the wrong delivery, so callers dial again and start afresh.
func Dial(ctx context.Context, c *delivery.RabbitMQConnection, name string) (*amqp.Connection, error) {
	return dialThrough(ctx, c, name, func(socket net.Conn) net.Conn { return socket })
}

// dialThrough is Dial with a wrapper around the socket.
func dialThrough(ctx context.Context, c *delivery.RabbitMQConnection, name string, wrap func(net.Conn) net.Conn) (*amqp.Connection, error) {
	endpoint, err := ResolveEndpoint(c)
	if err != nil {
		return nil, err
	}
	config := amqp.Config{
		Vhost:      endpoint.VHost,
		Heartbeat:  heartbeat,
		FrameSize:  amqp.FrameSizeUnlimited,
		SASL:       []amqp.Authentication{&amqp.PlainAuth{Username: endpoint.Username, Password: endpoint.Password}},
		Properties: amqp.NewConnectionProperties(),
	}
	config.Properties.SetClientConnectionName(name)
	if endpoint.Username == "" {
		config.SASL = []amqp.Authentication{&amqp.ExternalAuth{}}
	}
	trust, err := secret.TLSConfig(c.TLS)
	if err != nil {
		return nil, err
	}
	scheme, address, _ := strings.Cut(endpoint.Address, "://")
	var dialer interface {
		DialContext(ctx context.Context, network, address string) (net.Conn, error)
	} = &net.Dialer{}
	if scheme == "amqps" {
		dialer = &tls.Dialer{Config: trust}
	}

	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	opened, err := dialer.DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, explainDial(err, endpoint)
	}
	socket := &brokerSocket{Conn: opened}
	// The AMQP handshake takes no context, so closing the socket is what interrupts it.
	keepSocket := context.AfterFunc(ctx, func() { _ = socket.Close() })
	lenient := &lenientSocket{Conn: socket}
	config.Dial = func(string, string) (net.Conn, error) { return wrap(lenient), nil }
	conn, err := amqp.DialConfig("amqp://"+address, config)
	if !keepSocket() {
		err = ctx.Err()
	} else if alert := socket.alert.Load(); alert != nil {
		err = alert
	}
	if err != nil {
		return nil, explainDial(err, endpoint)
	}
	conn.Config.FrameSize = int(lenient.frameSize)
	return conn, nil
}

// brokerSocket remembers a TLS alert. Under TLS 1.3 the refusal of a client certificate comes
// with the first read, and the AMQP client reports it as a closed connection.
type brokerSocket struct {
	net.Conn
	alert atomic.Pointer[net.OpError]
}

func (s *brokerSocket) Read(p []byte) (int, error) {
	n, err := s.Conn.Read(p)
	if failure, ok := errors.AsType[*net.OpError](err); ok && failure.Op == "remote error" {
		s.alert.Store(failure)
	}
	return n, err
}

// Close skips TLS's farewell, which would wait on a broker that has stopped reading.
func (s *brokerSocket) Close() error {
	if secure, ok := s.Conn.(*tls.Conn); ok {
		return secure.NetConn().Close()
	}
	return s.Conn.Close()
}

func explainDial(err error, endpoint Endpoint) error {
	refusal, refused := errors.AsType[*amqp.Error](err)
	switch {
	case errors.Is(err, amqp.ErrCredentials):
		return fmt.Errorf("RabbitMQ at %s refused the login: check the username and password: %w", endpoint.Address, err)
	case errors.Is(err, amqp.ErrVhost), refused && refusal.Code == amqp.NotAllowed:
		return fmt.Errorf("RabbitMQ at %s refused virtual host %q: create it and give the user permissions on it: %w", endpoint.Address, endpoint.VHost, err)
	}
	return fmt.Errorf("cannot reach RabbitMQ at %s: %w", endpoint.Address, err)
}
