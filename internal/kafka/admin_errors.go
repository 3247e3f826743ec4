package kafka

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/waybill-operator/waybill/internal/secret"
	"github.com/waybill-operator/waybill/internal/topology"
)

// refusal is the error of a response's code, with the broker's own words if it sent any.
func refusal(code int16, message *string) error {
	err := kerr.TypedErrorForCode(code)
	switch {
	case err == nil:
		return nil
	case text(message) == "":
		return err
	}
	return &refused{err, text(message)}
}

type refused struct {
	code    *kerr.Error
	message string
}

func (r *refused) Error() string { return r.code.Message + ": " + r.message }
func (r *refused) Unwrap() error { return r.code }

// explained shows as its problem, and still matches its cause.
type explained struct {
	*topology.Problem
	cause error
}

func (e explained) Unwrap() []error { return []error{e.Problem, e.cause} }

func denied(err error) bool {
	return isAny(err, kerr.TopicAuthorizationFailed, kerr.GroupAuthorizationFailed, kerr.ClusterAuthorizationFailed)
}

func isAny(err error, targets ...error) bool {
	for _, target := range targets {
		if errors.Is(err, target) {
			return true
		}
	}
	return false
}

// explain turns a failure to do what into a *topology.Problem with a cause and a remedy. The text
// is the same on every try, since status is written when it changes.
func explain(err error, what string) error {
	if _, done := errors.AsType[*topology.Problem](err); done {
		return err
	}
	reason, cause := diagnose(err)
	return explained{&topology.Problem{Reason: reason, Message: fmt.Sprintf("cannot %s: %s", what, cause)}, err}
}

func diagnose(err error) (reason, cause string) {
	said := strings.TrimSuffix(err.Error(), ".")
	switch {
	case denied(err):
		code, _ := errors.AsType[*kerr.Error](err)
		return topology.ReasonPermissionDenied, code.Message + ": give the connection's user the ACL for it (see docs/kafka.md)"
	case errors.Is(err, kerr.SaslAuthenticationFailed):
		return topology.ReasonAuthenticationFailed, "Kafka refused the login: check the user name, the Secret and sasl.mechanism"
	case errors.Is(err, errNoToken):
		return topology.ReasonAuthenticationFailed, said
	case isAny(err, kerr.UnsupportedSaslMechanism, kerr.IllegalSaslState):
		return topology.ReasonAuthenticationFailed, "the listener does not offer this SASL mechanism: check sasl.mechanism and the port"
	case errors.Is(err, kerr.InvalidReplicationFactor):
		return topology.ReasonClusterTooSmall, said + ": add brokers, or lower durability.replicas"
	case errors.Is(err, kerr.InvalidTopicException):
		return topology.ReasonRefused, said + ": choose another name (Kafka takes . and _ for the same character)"
	case isAny(err, kerr.PolicyViolation, kerr.InvalidConfig, kerr.TopicDeletionDisabled):
		return topology.ReasonRefused, said + ": declare what the cluster allows, or ask its administrator"
	}
	if cause := secret.TLSFailure(err); cause != "" {
		return topology.ReasonTLSFailed, cause
	}
	if cause := networkFailure(err); cause != "" {
		return topology.ReasonUnreachable, cause
	}
	return topology.ReasonRefused, said
}

func networkFailure(err error) string {
	const remedy = ": check bootstrapServers, the brokers' advertised listeners and the network path"
	if dns, ok := errors.AsType[*net.DNSError](err); ok {
		return "the name " + dns.Name + " does not resolve" + remedy
	}
	op, isNetwork := errors.AsType[*net.OpError](err)
	_, closedAtOnce := errors.AsType[*kgo.ErrFirstReadEOF](err)
	switch {
	case isAny(err, context.DeadlineExceeded, context.Canceled, os.ErrDeadlineExceeded, kerr.RequestTimedOut):
		return "no answer in time" + remedy
	case isNetwork && op.Op == "dial":
		// The address is left out, as it changes from try to try among the brokers.
		return op.Err.Error() + remedy
	case isNetwork, closedAtOnce, isAny(err, io.EOF, io.ErrUnexpectedEOF):
		return "the broker closed the connection: check that tls and sasl are what its listener asks for"
	}
	return ""
}
