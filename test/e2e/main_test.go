// Package e2e installs what `make dist` packs, under the chart's own RBAC and restricted Pod
// Security, and follows rows from PostgreSQL to the brokers through real pods.
package e2e

import (
	"flag"
	"io"
	"log"
	"net/http"
	"os"
	"testing"

	"github.com/jackc/pgx/v5"
)

// With this flag the test program is the service behind the dispatcher, and runs in a pod.
var listen = flag.String("listen", "", "serve as the dispatcher's target on this address")

func TestMain(m *testing.M) {
	flag.Parse()
	if *listen != "" {
		mux := http.NewServeMux()
		mux.HandleFunc("GET /healthz", func(http.ResponseWriter, *http.Request) {})
		mux.HandleFunc("POST /events", func(w http.ResponseWriter, r *http.Request) {
			if err := record(r); err != nil {
				http.Error(w, err.Error(), http.StatusServiceUnavailable)
			}
		})
		log.Fatal(http.ListenAndServe(*listen, mux))
	}
	os.Exit(m.Run())
}

func record(r *http.Request) error {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return err
	}
	conn, err := pgx.Connect(r.Context(), os.Getenv("POSTGRES_URL"))
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close(r.Context()) }()
	_, err = conn.Exec(r.Context(), "INSERT INTO posts (idempotency_key, body) VALUES ($1, $2)", r.Header.Get("Idempotency-Key"), body)
	return err
}
