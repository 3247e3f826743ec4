// Command dispatcher consumes the messages of one DeliveryPolicy and POSTs each
// to an HTTP service.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/sync/errgroup"

	"github.com/waybill-operator/waybill/internal/dispatch"
	"github.com/waybill-operator/waybill/pkg/consumer"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

// Together with the program's code, these keep the process under 64 MiB.
const (
	memoryLimit      = 40 << 20
	maxInFlightBytes = 8 << 20
)

type options struct {
	settingsDir, connectionFile, target, tokenFile, listen string
}

func main() {
	var o options
	flag.StringVar(&o.settingsDir, "settings-dir", "/etc/waybill/delivery", "the `folder` in which the policy's -delivery ConfigMap is mounted")
	flag.StringVar(&o.connectionFile, "connection-file", "/etc/waybill/connection/connection.json", "the JSON `file` with the broker's address, TLS and login")
	flag.StringVar(&o.target, "target", "", "the `URL` to POST each message to (required)")
	flag.StringVar(&o.tokenFile, "token-file", "", "a `file` with a bearer token, read again when it changes")
	flag.StringVar(&o.listen, "listen", ":8080", "the `address` for /healthz, /readyz and /metrics")
	flag.Parse()
	if o.target == "" || flag.NArg() > 0 {
		fmt.Fprintln(os.Stderr, "dispatcher needs --target, and takes flags only")
		flag.Usage()
		os.Exit(2)
	}

	slog.SetDefault(slog.New(slog.NewJSONHandler(os.Stderr, nil)))
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(memoryLimit)
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	err := run(ctx, o)
	stop()
	if err != nil {
		slog.Error("the dispatcher cannot run", "error", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, o options) error {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	c, err := newConsumer(o, registry)
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", o.listen)
	if err != nil {
		return fmt.Errorf("--listen: %w", err)
	}

	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{DisableCompression: true}))
	mux.HandleFunc("GET /healthz", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if !c.Ready() {
			http.Error(w, "not subscribed to the broker", http.StatusServiceUnavailable)
		}
	})
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute}

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			return err
		}
		return nil
	})
	// The probes and the metrics are served to the end of the drain.
	group.Go(func() error { return errors.Join(c.Run(ctx), server.Close()) })
	return group.Wait()
}

func newConsumer(o options, registry prometheus.Registerer) (*consumer.Consumer, error) {
	settings, err := delivery.SettingsFromDir(o.settingsDir)
	if err != nil {
		return nil, err
	}
	connection, err := dispatch.ReadConnection(o.connectionFile)
	if err != nil {
		return nil, err
	}
	dispatcher, err := dispatch.New(dispatch.Config{Settings: settings, Target: o.target, TokenFile: o.tokenFile})
	if err != nil {
		return nil, err
	}
	return consumer.New(consumer.Config{
		Settings:         settings,
		Connection:       connection,
		Registerer:       registry,
		ClientID:         delivery.DispatcherClientID,
		MaxInFlightBytes: maxInFlightBytes,
	}, dispatcher.Handle)
}
