package main

import (
	"context"
	"io"
	"log/slog"
	"net/http"
	"time"

	"github.com/waybill-operator/waybill/pkg/delivery"
	"github.com/waybill-operator/waybill/pkg/ledger"
)

// notifications is a plain HTTP service behind the dispatcher. The provider
// sends a mail for every request, so a ledger stands between the two.
func (s *shop) notifications(ctx context.Context) error {
	receipts, err := ledger.Open(ctx, s.db, ledger.Config{
		Effect:  "receipt-email",
		Timeout: providerTimeout,
		Grace:   2 * time.Second,
		Lookup: func(ctx context.Context, key string) (string, error) {
			return s.callProvider(ctx, http.MethodGet, "/mails", key, event{})
		},
	})
	if err != nil {
		return err
	}
	defer receipts.Close()

	send := func(r *http.Request) error {
		payload, err := io.ReadAll(r.Body)
		if err != nil {
			return err
		}
		e, err := parseEvent(payload)
		if err != nil {
			return err
		}
		_, err = receipts.Do(r.Context(), r.Header.Get("Idempotency-Key"), func(ctx context.Context, key string) (string, error) {
			return s.callProvider(ctx, http.MethodPost, "/mails", key, e)
		})
		return err
	}

	mux := http.NewServeMux()
	mux.HandleFunc("POST /events", func(w http.ResponseWriter, r *http.Request) {
		status, err := http.StatusInternalServerError, send(r)
		switch {
		case err == nil:
			return
		case delivery.IsUnavailable(err):
			status = http.StatusServiceUnavailable
		case delivery.IsPermanent(err):
			status = http.StatusUnprocessableEntity
		}
		slog.Warn("no receipt yet", "message_id", r.Header.Get("Waybill-Message-Id"), "status", status, "error", err)
		w.Header().Set("Waybill-Error", err.Error())
		w.WriteHeader(status)
	})
	return s.serve(ctx, mux)
}
