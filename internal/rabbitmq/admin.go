package rabbitmq

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/errgroup"

	"github.com/waybill-operator/waybill/internal/topology"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

// Admin reads and changes the objects of one virtual host. It is safe for concurrent use.
type Admin struct {
	connection *delivery.RabbitMQConnection
	api        *management
	vhost      string

	// dialing holds a token while conn is read or replaced. Unlike a mutex, it can be given up on.
	dialing chan struct{}
	conn    *amqp.Connection

	mu sync.Mutex
	// lastBulk is when the whole virtual host was last read, and queues how many it had.
	lastBulk time.Time
	queues   int
	held     map[string]heldLetters
	// declared holds when each queue was made that no reading has shown yet.
	declared map[string]time.Time
}

// NewAdmin does no network I/O.
func NewAdmin(c *delivery.RabbitMQConnection) (*Admin, error) {
	api, err := newManagement(c)
	if err != nil {
		return nil, err
	}
	return &Admin{
		connection: c, api: api, vhost: api.endpoint.VHost, dialing: make(chan struct{}, 1),
		held: map[string]heldLetters{}, declared: map[string]time.Time{},
	}, nil
}

// Close ends the admin's connections.
func (a *Admin) Close() {
	a.api.client.CloseIdleConnections()
	a.dialing <- struct{}{}
	defer func() { <-a.dialing }()
	if a.conn != nil {
		_ = a.conn.CloseDeadline(time.Now().Add(time.Second))
	}
}

// dial returns the open AMQP connection, making one if need be.
func (a *Admin) dial(ctx context.Context) (*amqp.Connection, error) {
	select {
	case a.dialing <- struct{}{}:
		defer func() { <-a.dialing }()
	case <-ctx.Done():
		return nil, a.explainAMQP(ctx.Err())
	}
	if a.conn == nil || a.conn.IsClosed() {
		conn, err := Dial(ctx, a.connection, "waybill-manager")
		if err != nil {
			return nil, a.explainAMQP(err)
		}
		a.conn = conn
	}
	return a.conn, nil
}

func (a *Admin) explainAMQP(err error) error {
	refused, isAMQP := errors.AsType[*amqp.Error](err)
	switch {
	case errors.Is(err, amqp.ErrCredentials):
		return &topology.Problem{
			Reason:  topology.ReasonAuthenticationFailed,
			Message: fmt.Sprintf("RabbitMQ at %s refused the login: check the username and password", a.api.endpoint.Address),
		}
	case isAMQP && refused.Code == amqp.NotAllowed && strings.Contains(refused.Reason, "limit"):
		return errors.New("RabbitMQ said " + refused.Reason)
	case errors.Is(err, amqp.ErrVhost), isAMQP && refused.Code == amqp.NotAllowed:
		return a.noVHost()
	case isAMQP && refused.Server && refused.Code == amqp.AccessRefused:
		return &topology.Problem{
			Reason:  topology.ReasonPermissionDenied,
			Message: refused.Reason + ": give the connection's user the permissions configure, write and read on these names",
		}
	case isAMQP && refused.Server && refused.Code != amqp.ConnectionForced:
		return errors.New("RabbitMQ said " + refused.Reason)
	}
	return connectionProblem(a.api.endpoint.Address, "url", err)
}

func (a *Admin) noVHost() error {
	return &topology.Problem{
		Reason:  topology.ReasonPermissionDenied,
		Message: fmt.Sprintf("RabbitMQ refused virtual host %q: create it, and give the connection's user permissions on it", a.vhost),
	}
}

// Cluster reads the broker's identity and health, and proves the login on both of its addresses.
func (a *Admin) Cluster(ctx context.Context) (topology.Cluster, error) {
	var state topology.RabbitState
	if err := a.readCluster(ctx, &state); err != nil {
		return topology.Cluster{}, err
	}
	if _, err := a.dial(ctx); err != nil {
		return topology.Cluster{}, err
	}
	state.Cluster.Addresses = []string{a.api.address}
	return state.Cluster, nil
}

// together runs the reads side by side. It returns the error of the earliest in the list that
// failed, so that one fault always reads the same.
func together(reads ...func() error) error {
	errs := make([]error, len(reads))
	var group errgroup.Group
	group.SetLimit(maxRequests)
	for i, read := range reads {
		group.Go(func() error {
			errs[i] = read()
			return nil
		})
	}
	_ = group.Wait()
	if i := slices.IndexFunc(errs, func(err error) bool { return err != nil }); i >= 0 {
		return errs[i]
	}
	return nil
}

func (a *Admin) readCluster(ctx context.Context, state *topology.RabbitState) error {
	cluster := &state.Cluster
	return together(
		func() (err error) {
			var overview struct {
				Version string `json:"rabbitmq_version"`
			}
			err = a.api.get(ctx, request{path: []string{"overview"}, query: noStats, needs: needsMonitoring}, &overview)
			if r, refused := errors.AsType[*refusal](err); refused && r.status < http.StatusInternalServerError || err == nil && overview.Version == "" {
				return a.api.notTheAPI()
			} else if err != nil {
				return err
			}
			cluster.Version = overview.Version
			state.Version, err = topology.ParseRabbitVersion(overview.Version)
			return err
		},
		func() error {
			type node struct {
				Name    string
				Running bool
			}
			err := each(ctx, a.api, request{path: []string{"nodes"}, query: noStats, needs: needsMonitoring}, func(n node) {
				cluster.Nodes++
				if n.Running {
					state.RunningNodes = append(state.RunningNodes, n.Name)
				}
			})
			slices.Sort(state.RunningNodes)
			cluster.NodesOnline = len(state.RunningNodes)
			return err
		},
		func() error {
			// The cluster's name will not do: it can differ between nodes, and be the same in two clusters.
			var id struct{ Value string }
			err := a.api.get(ctx, request{path: []string{"global-parameters", "internal_cluster_id"}, needs: needsPolicymaker}, &id)
			cluster.ID = id.Value
			return err
		},
		func() (err error) {
			cluster.Alarms, err = a.readAlarms(ctx)
			return err
		},
	)
}

// readAlarms asks the health check, since the alarms in the list of nodes are a sample.
func (a *Admin) readAlarms(ctx context.Context) ([]string, error) {
	var failed struct {
		Alarms []struct{ Node, Resource string }
	}
	if err := a.healthCheck(ctx, &failed, "alarms"); err != nil {
		return nil, err
	}
	var alarms []string
	for _, alarm := range failed.Alarms {
		alarms = append(alarms, alarm.Resource+" alarm on "+alarm.Node)
	}
	slices.Sort(alarms)
	return alarms, nil
}

// healthCheck decodes the answer of a check that fails, and leaves failure alone if it passes.
func (a *Admin) healthCheck(ctx context.Context, failure any, path ...string) error {
	err := a.api.call(ctx, request{method: http.MethodGet, path: append([]string{"health", "checks"}, path...), needs: needsMonitoring}, nil)
	var answer struct{ Status string }
	if r, failed := refusedWith(err, http.StatusServiceUnavailable); failed && json.Unmarshal(r.body, &answer) == nil && answer.Status == "failed" {
		return json.Unmarshal(r.body, failure)
	}
	return err
}
