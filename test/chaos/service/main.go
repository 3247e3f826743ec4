// Command service is the application of the fault suite. It writes a row of effects for each
// numbered message, either as a consumer with an inbox or as the dispatchers' HTTP target.
package main

import (
	"context"
	"flag"
	"log"
	"net/http"
	"os/signal"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

type service struct {
	db       *pgxpool.Pool
	failures failures
}

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() (err error) {
	var s service
	listen := flag.String("listen", "", "the address for /metrics and for the dispatchers' POSTs")
	database := flag.String("database", "", "the URL of the database with the effects")
	flag.StringVar(&s.failures.dir, "failures", "", "the folder with each route's log of failed attempts")
	settings := flag.String("settings", "", "a policy's mounted ConfigMap; without it, nothing is consumed")
	connection := flag.String("connection", "", "a file with the way to that policy's broker")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	if s.db, err = pgxpool.New(ctx, *database); err != nil {
		return err
	}
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.Handler())
	mux.HandleFunc("POST /{route}", s.receive)
	go func() {
		log.Fatal((&http.Server{Addr: *listen, Handler: mux, ReadHeaderTimeout: time.Minute}).ListenAndServe())
	}()
	if *settings != "" {
		return s.consume(ctx, *settings, *connection)
	}
	<-ctx.Done()
	return nil
}
