package chaos

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	rabbithole "github.com/michaelklishin/rabbit-hole/v3"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/hack/sandbox"
	"github.com/waybill-operator/waybill/test/chaos/checker"
	"github.com/waybill-operator/waybill/test/testenv"
)

// rabbitBroker is a virtual host with a user of the same name, whose password can change.
type rabbitBroker struct {
	*testenv.VHost
	private    *sandbox.RabbitMQ
	management *testenv.Proxy
	links      []*testenv.Proxy
}

func sharedRabbitMQ(t *testing.T) broker {
	b := newRabbitBroker(t, testenv.RabbitMQ(t))
	t.Cleanup(func() { assert.NoError(t, answered(b.Admin.DeleteUser(b.Name))) })
	return b
}

func privateRabbitMQ(t *testing.T) broker {
	cluster := testenv.StartRabbitMQ(t, sandbox.RabbitMQConfig{Nodes: brokerNodes, Config: map[string]string{"collect_statistics_interval": "5000"}})
	b := newRabbitBroker(t, testenv.RabbitMQOn(t, cluster.Endpoints()))
	b.private, b.Admin.Endpoint = cluster, "http://"+b.management.Addr()
	return b
}

func newRabbitBroker(t *testing.T, v *testenv.VHost) *rabbitBroker {
	b := &rabbitBroker{VHost: v}
	b.management, _ = testenv.ProxyURL(t, v.ManagementURL)
	require.NoError(t, b.setPassword(t.Context(), newPassword()))
	require.NoError(t, answered(v.Admin.UpdatePermissionsIn(v.Name, v.Name, rabbithole.Permissions{Configure: ".*", Write: ".*", Read: ".*"})))
	return b
}

func answered(response *http.Response, err error) error {
	if err != nil {
		return err
	}
	return response.Body.Close()
}

func (b *rabbitBroker) link(t *testing.T) *testenv.Proxy {
	link := testenv.NewProxy(t, b.Addrs[len(b.links)%len(b.Addrs)])
	b.links = append(b.links, link)
	return link
}

func (b *rabbitBroker) connection(link *testenv.Proxy) string {
	return fmt.Sprintf(`rabbitmq: {url: "amqp://%s", managementURL: "http://%s", vhost: %s, secretRef: {name: rabbitmq}}`, link.Addr(), b.management.Addr(), b.Name)
}

func (b *rabbitBroker) libraryConnection(link *testenv.Proxy, secretDir string) any {
	return object{rabbitMQ: object{"url": "amqp://" + link.Addr(), "secret": object{"dir": secretDir}}}
}

func (b *rabbitBroker) relay(f *flow) string { return "rabbitmq: {exchange: " + f.name + "}" }

func (b *rabbitBroker) subscription(r *route) string {
	return fmt.Sprintf("rabbitmq: {queue: %[1]s, exchange: %[2]s, routingKeys: [%[1]s]}", r.Name, r.flow.name)
}

func (b *rabbitBroker) topic(r *route) string { return r.Name }

func witnessQueue(r *route) string { return "witness." + r.Name }

// witness binds a second queue, because the consumer empties the first.
func (b *rabbitBroker) witness(t *testing.T, r *route) {
	channel := b.Channel(t)
	_, err := channel.QueueDeclare(witnessQueue(r), true, false, false, false, amqp.Table{"x-queue-type": "quorum"})
	require.NoError(t, err)
	require.NoError(t, channel.QueueBind(witnessQueue(r), r.Name, r.flow.name, false, nil))
}

func (b *rabbitBroker) readCopies(ctx context.Context, r *route, visit checker.Visit) error {
	return checker.TakeQueue(ctx, b.URL, witnessQueue(r), visit)
}

func (b *rabbitBroker) readDeadLetters(ctx context.Context, r *route, visit checker.Visit) error {
	return checker.TakeQueue(ctx, b.URL, r.Name+".dlq", visit)
}

func (b *rabbitBroker) username() string { return b.Name }

// setPassword tries the new password, because RabbitMQ also answers 204 when its write to a user has timed out.
func (b *rabbitBroker) setPassword(_ context.Context, password string) error {
	if err := answered(b.Admin.PutUser(b.Name, rabbithole.UserSettings{Password: password, Tags: []string{"monitoring", "policymaker"}})); err != nil {
		return err
	}
	user := *b.Admin
	user.Username, user.Password = b.Name, password
	_, err := user.Whoami()
	return err
}

// weaken has dead letters expire after a day.
func (b *rabbitBroker) weaken(_ context.Context, r *route, weak bool) error {
	if !weak {
		return answered(b.Admin.DeleteOperatorPolicy(b.Name, r.Name))
	}
	return answered(b.Admin.PutOperatorPolicy(b.Name, r.Name, rabbithole.OperatorPolicy{
		Pattern: "^" + regexp.QuoteMeta(r.Name+".dlq") + "$", ApplyTo: "queues", Definition: rabbithole.PolicyDefinition{"message-ttl": 86400000},
	}))
}

func (b *rabbitBroker) weakHop() string { return "DeadLetter" }

func (b *rabbitBroker) node(i int) *sandbox.Process { return b.private.Nodes[i].Process }

func (b *rabbitBroker) leader(_ context.Context, r *route) (int, error) {
	queue, err := b.Admin.GetQueue(b.Name, r.Name)
	if err != nil {
		return 0, err
	}
	node := slices.IndexFunc(b.private.Nodes, func(n *sandbox.RabbitMQNode) bool { return n.NodeName == queue.Leader })
	if node < 0 {
		return 0, fmt.Errorf("%s has no leader", r.Name)
	}
	return node, nil
}

func (b *rabbitBroker) avoid(node int) {
	var nodes []*sandbox.RabbitMQNode
	for i, n := range b.private.Nodes {
		if i != node {
			nodes = append(nodes, n)
		}
	}
	b.management.Retarget(strings.TrimPrefix(nodes[0].ManagementURL, "http://"))
	for i, link := range b.links {
		link.Retarget(nodes[i%len(nodes)].Addr)
	}
}

func (b *rabbitBroker) awaitWhole(ctx context.Context) error {
	return sandbox.Await(ctx, func(context.Context) error {
		queues, err := b.Admin.ListQueuesIn(b.Name)
		for _, queue := range queues {
			if queue.Type == "quorum" && len(queue.Online) < brokerNodes {
				err = fmt.Errorf("%s has only the members %v online", queue.Name, queue.Online)
			}
		}
		return err
	})
}

// alarm sets a limit of one node so that it is exceeded, which blocks publishers on all.
func alarm(command, exceeded, normal string) func(*strike) error {
	return func(s *strike) error {
		node := s.flow.broker.(*rabbitBroker).private.Nodes[s.variant%brokerNodes]
		_, err := node.Ctl(s.ctx, command, exceeded)
		s.hold()
		_, clearErr := node.Ctl(s.ctx, command, normal)
		return errors.Join(err, clearErr)
	}
}
