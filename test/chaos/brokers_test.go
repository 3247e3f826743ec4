package chaos

import (
	"context"
	"crypto/rand"
	"fmt"
	"testing"

	"github.com/waybill-operator/waybill/hack/sandbox"
	"github.com/waybill-operator/waybill/test/chaos/checker"
	"github.com/waybill-operator/waybill/test/testenv"
)

// The brokers' names, which are also those of their Secrets and of their fields in a spec.
const (
	kafka    = "kafka"
	rabbitMQ = "rabbitmq"
)

// broker is what differs between the two kinds.
type broker interface {
	// link starts a proxy for clients.
	link(t *testing.T) *testenv.Proxy
	// connection is the broker's part of a BrokerConnection, and libraryConnection that of a delivery.Connection.
	connection(link *testenv.Proxy) string
	libraryConnection(link *testenv.Proxy, secretDir string) any
	// relay and subscription are the broker's parts of an OutboxRelay and a DeliveryPolicy.
	relay(f *flow) string
	subscription(r *route) string
	// topic goes into the outbox's column of that name.
	topic(r *route) string
	// witness makes sure that readCopies will see all that is published.
	witness(t *testing.T, r *route)
	readCopies(ctx context.Context, r *route, visit checker.Visit) error
	// readDeadLetters may leave out those that it has visited before.
	readDeadLetters(ctx context.Context, r *route, visit checker.Visit) error

	username() string
	setPassword(ctx context.Context, password string) error
	// weaken makes a hop unsafe in a way that the manager does not repair and that loses nothing during a run.
	weaken(ctx context.Context, r *route, weak bool) error
	weakHop() string

	// The rest need a private cluster.
	node(i int) *sandbox.Process
	leader(ctx context.Context, r *route) (node int, err error)
	// avoid sends new connections to other nodes than this one, as a Service does; -1 avoids none.
	avoid(node int)
	awaitWhole(ctx context.Context) error
}

const (
	brokerNodes = 3
	noNode      = -1
)

func newPassword() string { return rand.Text() }

// onNode does harm to one node, and then waits until the cluster could lose another.
func onNode(pick func(*strike, broker) (int, error), harm func(*strike, *sandbox.Process) error) func(*strike) error {
	return func(s *strike) error {
		b := s.flow.broker
		var node int
		if err := s.insist(func(context.Context) (err error) { node, err = pick(s, b); return err }); err != nil {
			return err
		}
		b.avoid(node)
		if err := harm(s, b.node(node)); err != nil {
			return fmt.Errorf("%s: %w", b.node(node).Name, err)
		}
		s.end()
		defer b.avoid(noNode)
		return b.awaitWhole(s.ctx)
	}
}

func leader(s *strike, b broker) (int, error) { return b.leader(s.ctx, s.route()) }

func follower(s *strike, b broker) (int, error) {
	node, err := leader(s, b)
	return (node + 1 + s.variant%(brokerNodes-1)) % brokerNodes, err
}

func killNode(s *strike, node *sandbox.Process) error {
	if err := node.Kill(); err != nil {
		return err
	}
	s.hold()
	return node.Start(s.ctx)
}
