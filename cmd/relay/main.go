// Command relay moves rows from a PostgreSQL outbox table to Kafka or RabbitMQ.
// It needs a config file and no cluster.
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
	"runtime"
	"runtime/debug"
	"runtime/pprof"
	"syscall"
	"time"

	"github.com/waybill-operator/waybill/internal/relay"
	"github.com/waybill-operator/waybill/internal/relayspec"
)

// memoryLimit is soft. It makes the collector work harder only for rows of many megabytes.
const memoryLimit = 44 << 20

func main() {
	config := flag.String("config", "/etc/waybill/relay/config.json", "the config `file`, in YAML or JSON; changes are followed")
	listen := flag.String("listen", fmt.Sprintf(":%d", relayspec.Port), "the `address` for /status, /metrics, /healthz and /readyz")
	profile := flag.String("cpu-profile", "", "write a CPU profile of the whole run to this `file`")
	flag.Parse()
	if flag.NArg() > 0 {
		fmt.Fprintf(os.Stderr, "relay: unexpected argument %q: name the config file with --config\n", flag.Arg(0))
		os.Exit(2)
	}
	tuneRuntime()
	if err := run(*config, *listen, *profile); err != nil {
		fmt.Fprintln(os.Stderr, "relay:", err)
		os.Exit(1)
	}
}

// tuneRuntime sets what the environment leaves open.
func tuneRuntime() {
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(memoryLimit)
	}
	if os.Getenv("GOGC") == "" {
		// The heap is mostly batches' bytes, which cost nothing to scan, so collecting early is cheap.
		debug.SetGCPercent(30)
	}
	if os.Getenv("GOMAXPROCS") == "" {
		// One thread sends faster than PostgreSQL reads, and more would only look for work.
		runtime.GOMAXPROCS(1)
	}
}

func run(config, listen, profile string) error {
	if profile != "" {
		file, err := os.Create(profile)
		if err != nil {
			return err
		}
		defer func() { _ = file.Close() }()
		if err := pprof.StartCPUProfile(file); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	log := slog.New(slog.NewJSONHandler(os.Stderr, nil))
	r, err := relay.New(config, log)
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", listen)
	if err != nil {
		return fmt.Errorf("%w: choose another address with --listen", err)
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal ends the process at once

	server := &http.Server{Handler: r.Handler(), ReadHeaderTimeout: 10 * time.Second, WriteTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute}
	served := make(chan error, 1)
	go func() {
		served <- server.Serve(listener)
		stop()
	}()
	log.Info("started", "listen", listener.Addr().String())
	r.Run(ctx)
	_ = server.Close()
	if err := <-served; !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	log.Info("stopped")
	return nil
}
