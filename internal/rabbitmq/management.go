package rabbitmq

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"syscall"
	"time"

	"github.com/waybill-operator/waybill/internal/secret"
	"github.com/waybill-operator/waybill/internal/topology"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

const (
	// requestTimeout bounds one request to the broker, by HTTP or by AMQP.
	requestTimeout = 30 * time.Second
	// maxRequests bounds the HTTP requests in flight to one broker.
	maxRequests = 16
	// maxErrorBody bounds what is read of a refusal, which can list every queue.
	maxErrorBody = 8 << 20
)

// management calls the HTTP API. rabbit-hole is not used for this: it takes no context, and cannot
// ask for a list without statistics, the only kind that is current.
type management struct {
	// base ends in /api and holds no credentials.
	base string
	// address is base without what leaves the server the same: its scheme, and a Service's usual domain.
	address  string
	endpoint Endpoint
	client   *http.Client
}

func newManagement(c *delivery.RabbitMQConnection) (*management, error) {
	endpoint, err := ResolveEndpoint(c)
	if err != nil {
		return nil, err
	}
	base, err := url.Parse(c.ManagementURL)
	if err != nil || base.Host == "" || base.Scheme != "http" && base.Scheme != "https" {
		return nil, errors.New("rabbitmq.managementURL cannot be read: write http://host:15672 or https://host:15671")
	}
	if endpoint.Username == "" {
		return nil, &topology.Problem{
			Reason:  topology.ReasonAuthenticationFailed,
			Message: "RabbitMQ's management API takes no certificate as a login: name a Secret with the keys username and password",
		}
	}
	config, err := secret.TLSConfig(c.TLS)
	if err != nil {
		return nil, err
	}
	prefix := strings.TrimSuffix(strings.TrimRight(base.EscapedPath(), "/"), "/api")
	host := strings.TrimSuffix(strings.TrimSuffix(strings.ToLower(base.Hostname()), "."), ".cluster.local")
	return &management{
		address:  net.JoinHostPort(host, cmp.Or(base.Port(), base.Scheme)) + prefix,
		base:     base.Scheme + "://" + base.Host + prefix + "/api",
		endpoint: endpoint,
		client: &http.Client{
			Timeout: requestTimeout,
			Transport: &http.Transport{
				DialContext:         (&net.Dialer{Timeout: dialTimeout}).DialContext,
				TLSClientConfig:     config,
				TLSHandshakeTimeout: dialTimeout,
				MaxConnsPerHost:     maxRequests,
				MaxIdleConnsPerHost: maxRequests,
				IdleConnTimeout:     45 * time.Second,
				// Compressing a long list costs the broker more than sending it.
				DisableCompression: true,
			},
			// A redirect would take the credentials to an address that nobody declared.
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
	}, nil
}

// request is one call. Each element of path is escaped, so names stay names.
type request struct {
	method string
	path   []string
	query  string
	body   any
	// needs is the right that a refusal lacks.
	needs string
}

// The rights that requests need.
const (
	needsVHost         = "permissions on the virtual host"
	needsMonitoring    = "the tag monitoring"
	needsPolicymaker   = "the tag policymaker"
	needsAdministrator = "the tag administrator"
)

// refusal is an answer other than success.
type refusal struct {
	what   string
	status int
	reason string
	body   []byte
}

func (r *refusal) Error() string {
	return strings.TrimSuffix(fmt.Sprintf("RabbitMQ answered %d to %s: %s", r.status, r.what, r.reason), ": ")
}

func refusedWith(err error, status int) (*refusal, bool) {
	r, ok := errors.AsType[*refusal](err)
	return r, ok && r.status == status
}

func isNotFound(err error) bool {
	_, ok := refusedWith(err, http.StatusNotFound)
	return ok
}

// call sends the request, and passes a successful answer to read unless that is nil.
func (m *management) call(ctx context.Context, r request, read func(*json.Decoder) error) error {
	var path strings.Builder
	for _, element := range r.path {
		path.WriteString("/" + url.PathEscape(element))
	}
	var body bytes.Buffer
	if r.body != nil {
		if err := json.NewEncoder(&body).Encode(r.body); err != nil {
			return err
		}
	}
	req, err := http.NewRequestWithContext(ctx, r.method, m.base+path.String(), &body)
	if err != nil {
		return err
	}
	req.URL.RawQuery = r.query
	req.SetBasicAuth(m.endpoint.Username, m.endpoint.Password)
	req.Header.Set("Content-Type", "application/json")
	resp, err := m.client.Do(req)
	if err != nil {
		return connectionProblem(m.base, "managementURL", err)
	}
	defer func() {
		// Reading to the end keeps the connection for the next request.
		_, _ = io.CopyN(io.Discard, resp.Body, 1<<10)
		_ = resp.Body.Close()
	}()
	if resp.StatusCode >= http.StatusMultipleChoices {
		return m.explain(r, r.method+" /api"+path.String(), resp)
	}
	if read == nil {
		return nil
	}
	if err := read(json.NewDecoder(resp.Body)); err != nil {
		if _, broken := errors.AsType[net.Error](err); broken || ctx.Err() != nil || errors.Is(err, io.ErrUnexpectedEOF) {
			return connectionProblem(m.base, "managementURL", err)
		}
		return m.notTheAPI()
	}
	return nil
}

func (m *management) notTheAPI() error {
	return &topology.Problem{
		Reason:  topology.ReasonUnreachable,
		Message: m.base + " does not answer as RabbitMQ's management API: check managementURL, and enable the plugin rabbitmq_management",
	}
}

func (m *management) explain(r request, what string, resp *http.Response) error {
	body, _ := io.ReadAll(io.LimitReader(resp.Body, maxErrorBody))
	var answer struct{ Reason string }
	// A proxy's error page has no reason, and is not quoted.
	_ = json.Unmarshal(body, &answer)
	if resp.StatusCode != http.StatusUnauthorized && resp.StatusCode != http.StatusForbidden {
		return &refusal{what: what, status: resp.StatusCode, reason: strings.TrimSpace(answer.Reason), body: body}
	}
	reason := strings.ToLower(answer.Reason)
	switch {
	case strings.Contains(reason, "not management user"):
		r.needs = "the tags monitoring and policymaker"
	case reason == "", strings.Contains(reason, "login failed"), strings.Contains(reason, "not_authori"), strings.Contains(reason, "localhost"):
		return &topology.Problem{
			Reason:  topology.ReasonAuthenticationFailed,
			Message: fmt.Sprintf("RabbitMQ at %s refused the login: check the username and password", m.base),
		}
	}
	return &topology.Problem{
		Reason:  topology.ReasonPermissionDenied,
		Message: fmt.Sprintf("RabbitMQ refused %s: give the connection's user %s", what, r.needs),
	}
}

// get reads one object.
func (m *management) get(ctx context.Context, r request, into any) error {
	r.method = http.MethodGet
	return m.call(ctx, r, func(d *json.Decoder) error { return d.Decode(into) })
}

// each reads a list one element at a time, so that its text is never held whole.
func each[T any](ctx context.Context, m *management, r request, visit func(T)) error {
	r.method = http.MethodGet
	return m.call(ctx, r, func(d *json.Decoder) error {
		if open, err := d.Token(); err != nil {
			return err
		} else if open != json.Delim('[') {
			return errors.New("the answer is no list")
		}
		for d.More() {
			var element T
			if err := d.Decode(&element); err != nil {
				return err
			}
			visit(element)
		}
		// A list that is cut short must not pass for a shorter one.
		if _, err := d.Token(); err != nil {
			return errors.Join(err, io.ErrUnexpectedEOF)
		}
		return nil
	})
}

// connectionProblem words a network failure the same way each time, since status is written when it
// changes and the network's own messages hold port numbers.
func connectionProblem(address, field string, err error) *topology.Problem {
	if cause := secret.TLSFailure(err); cause != "" {
		return &topology.Problem{
			Reason:  topology.ReasonTLSFailed,
			Message: fmt.Sprintf("TLS with RabbitMQ at %s, the connection's %s, failed: %s", address, field, cause),
		}
	}
	cause := "the connection was closed"
	netErr, isNetErr := errors.AsType[net.Error](err)
	if _, ok := errors.AsType[*net.DNSError](err); ok {
		cause = "the host name does not resolve"
	} else if errors.Is(err, syscall.ECONNREFUSED) {
		cause = "the connection was refused"
	} else if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) || isNetErr && netErr.Timeout() {
		cause = "no answer came in time"
	}
	return &topology.Problem{
		Reason:  topology.ReasonUnreachable,
		Message: fmt.Sprintf("cannot reach RabbitMQ at %s (%s): check %s, the network and the broker", address, cause, field),
	}
}
