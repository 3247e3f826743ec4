package stack

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/waybill-operator/waybill/hack/image"
	"github.com/waybill-operator/waybill/hack/sandbox"
	"github.com/waybill-operator/waybill/hack/sandbox/cluster"
)

// podRunner is a real node, or the stand-in for one.
type podRunner interface {
	Load(ctx context.Context, spec image.Spec) error
	Import(ctx context.Context, archive string) error
	KillPod(ctx context.Context, namespace, name string) error
}

type supervisor struct {
	*Sandbox
	status  Status
	servers sandbox.Group
	// kubernetes starts the cluster on its first call.
	kubernetes func() (podRunner, error)
	// started is closed once status and servers are filled in.
	started chan struct{}
}

// Serve is the supervisor's main function, given the argument that Up passes after `serve`. All
// that it starts dies with the process.
func (s *Sandbox) Serve(ctx context.Context, encodedOptions string) error {
	for _, fd := range []int{progressFD, lockFD, hostNetworkFD} {
		syscall.CloseOnExec(fd)
	}
	progress := os.NewFile(progressFD, "progress")
	err := s.serve(ctx, encodedOptions, progress)
	if err != nil {
		_, _ = fmt.Fprintln(progress, err)
	}
	return err
}

func (s *Sandbox) serve(ctx context.Context, encodedOptions string, progress io.Writer) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	sv := &supervisor{Sandbox: s, status: Status{Isolated: isRoot(), Host: sandbox.Loopback}, started: make(chan struct{})}
	if err := json.Unmarshal([]byte(encodedOptions), &sv.status.Options); err != nil {
		return err
	}
	if sv.status.Isolated {
		sv.status.Host = cluster.NodeIP
		if err := cluster.Isolate(ctx); err != nil {
			return err
		}
	}
	sv.kubernetes = sync.OnceValues(func() (podRunner, error) { return sv.startKubernetes(ctx) })
	listener, err := net.Listen("unix", s.socket())
	if err != nil {
		return err
	}
	server := &http.Server{Handler: sv.routes(stop), ReadHeaderTimeout: time.Minute}
	go func() { _ = server.Serve(listener) }()
	if err := sv.start(ctx, progress); err != nil {
		return err
	}
	close(sv.started)
	_, _ = fmt.Fprintln(progress, readyLine)
	<-ctx.Done()
	return errors.Join(server.Close(), sv.servers.Kill())
}

func (sv *supervisor) start(ctx context.Context, progress io.Writer) error {
	options, host, began := sv.status.Options, sv.status.Host, time.Now()
	starts, ctx := errgroup.WithContext(ctx)
	step := func(what string, start func() error) {
		_, _ = fmt.Fprintf(progress, "starting %s\n", what)
		starts.Go(func() error {
			if err := start(); err != nil {
				return err
			}
			_, _ = fmt.Fprintf(progress, "%s is up after %.0f s\n", what, time.Since(began).Seconds())
			return nil
		})
	}
	var postgres *sandbox.Postgres
	var kafka *sandbox.Kafka
	var rabbitMQ *sandbox.RabbitMQ
	step("PostgreSQL", func() (err error) {
		postgres, err = sandbox.StartPostgres(ctx, filepath.Join(sv.stateDir(), "postgres"), sandbox.PostgresConfig{
			Host: host, FullSpeed: options.FullSpeed,
			Settings: map[string]string{"max_connections": "1000", "max_wal_senders": "100", "max_replication_slots": "200"},
		})
		return err
	})
	step(fmt.Sprintf("Kafka (%d)", options.Nodes), func() (err error) {
		kafka, err = sandbox.StartKafka(ctx, filepath.Join(sv.stateDir(), "kafka"),
			sandbox.KafkaConfig{Host: host, Nodes: options.Nodes, FullSpeed: options.FullSpeed})
		return err
	})
	step(fmt.Sprintf("RabbitMQ (%d)", options.Nodes), func() (err error) {
		rabbitMQ, err = sandbox.StartRabbitMQ(ctx, filepath.Join(sv.stateDir(), "rabbitmq"),
			sandbox.RabbitMQConfig{Host: host, Nodes: options.Nodes, FullSpeed: options.FullSpeed})
		return err
	})
	if options.Kubernetes {
		step("Kubernetes", func() error {
			_, err := sv.kubernetes()
			return err
		})
	}
	if err := starts.Wait(); err != nil {
		return err
	}
	sv.status.Endpoints = sandbox.Endpoints{PostgresURL: postgres.URL(), KafkaBrokers: kafka.Brokers(), RabbitMQ: rabbitMQ.Endpoints()}
	sv.servers = append(sandbox.Group{postgres.Process}, kafka.Processes()...)
	for _, node := range rabbitMQ.Nodes {
		sv.servers = append(sv.servers, node.Process)
	}
	return nil
}

func (sv *supervisor) startKubernetes(ctx context.Context) (podRunner, error) {
	plane, err := cluster.StartControlPlane(ctx, sv.kubernetesDir(), sv.status.Host)
	if err != nil {
		return nil, err
	}
	if err := plane.StartControllers(ctx); err != nil {
		return nil, err
	}
	if !sv.status.Isolated {
		return plane.StartHostPods(ctx, ""), nil
	}
	return plane.StartNode(ctx, sv.cgroup())
}
