// Command shop is every service of the demo. An order is placed in PostgreSQL,
// reserved from RabbitMQ, charged from Kafka, and gets its receipt through the
// dispatcher. Any of them may be killed at any moment.
package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/spf13/cobra"
)

// shop holds the flags of all commands, and the one database that they share.
type shop struct {
	db *pgxpool.Pool

	settingsDir, listen, providerURL string
	count, rate, poison, dead        int
	wait                             time.Duration
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	err := newCommand().ExecuteContext(ctx)
	stop()
	if err != nil {
		os.Exit(1)
	}
}

func newCommand() *cobra.Command {
	var s shop
	root := &cobra.Command{Use: "shop", Short: "The demo's services. They read POSTGRES_URL, AMQP_URL and KAFKA_BROKERS.", SilenceUsage: true}
	add := func(name, short string, run func(context.Context) error) *cobra.Command {
		command := &cobra.Command{Use: name, Short: short, Args: cobra.NoArgs, RunE: func(c *cobra.Command, _ []string) (err error) {
			url := os.Getenv("POSTGRES_URL")
			if url == "" {
				return errors.New("POSTGRES_URL is not set: run this through bin/sandbox exec")
			}
			if s.db, err = pgxpool.New(c.Context(), url); err != nil {
				return fmt.Errorf("POSTGRES_URL: %w", err)
			}
			defer s.db.Close()
			return run(c.Context())
		}}
		root.AddCommand(command)
		return command
	}

	add("setup", "Create the tables", s.setup)
	add("mend", "Add the product that the poison orders name", s.mend)
	order := add("order", "Place orders", s.order).Flags()
	order.IntVar(&s.count, "count", 200, "how many")
	order.IntVar(&s.rate, "rate", 50, "how many a second")
	order.IntVar(&s.poison, "poison", 0, "how many of the first name a product that is not in the catalogue")
	report := add("report", "Check that each order has one reservation, one charge and one receipt", s.report).Flags()
	report.DurationVar(&s.wait, "wait", 0, "how long to wait for orders that are under way")
	report.IntVar(&s.dead, "dead", 0, "how many poison orders are expected to have had no effect")

	provider := add("provider", "Serve the test card and mail provider", s.provider)
	inventory := add("inventory", "Reserve stock once for each order", s.inventory)
	payments := add("payments", "Charge once for each reservation", s.payments)
	notifications := add("notifications", "Send one receipt for each payment", s.notifications)
	for _, c := range []*cobra.Command{inventory, payments} {
		c.Flags().StringVar(&s.settingsDir, "settings-dir", "/etc/waybill/delivery", "the folder with the policy's ConfigMap")
	}
	for _, c := range []*cobra.Command{provider, notifications} {
		c.Flags().StringVar(&s.listen, "listen", "127.0.0.1:8080", "the address to serve on")
	}
	for _, c := range []*cobra.Command{payments, notifications} {
		c.Flags().StringVar(&s.providerURL, "provider", "http://127.0.0.1:8090", "the provider's URL")
	}
	return root
}

// serve stops abruptly when ctx ends, which every service here must survive anyway.
func (s *shop) serve(ctx context.Context, mux *http.ServeMux) error {
	mux.HandleFunc("GET /healthz", func(http.ResponseWriter, *http.Request) {})
	server := &http.Server{Addr: s.listen, Handler: http.MaxBytesHandler(mux, 1<<20), ReadHeaderTimeout: 10 * time.Second}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.ListenAndServe(); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}
