package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/waybill-operator/waybill/pkg/delivery"
	"github.com/waybill-operator/waybill/pkg/ledger"
)

const (
	providerTimeout = 5 * time.Second
	// loseEvery is how often the provider does the work and then loses the reply.
	loseEvery = 25
)

// provider stands in for a card processor and a mail service. Its records are in
// the database only so that they outlive it and the report can count them.
func (s *shop) provider(ctx context.Context) error {
	mux := http.NewServeMux()
	mux.Handle("POST /charges", s.providerWrite(`
		INSERT INTO provider_charges (key, order_id, cents) VALUES ($1, $2, $3)
		ON CONFLICT (key) DO UPDATE SET key = excluded.key RETURNING id::text, xmax = 0`))
	mux.Handle("POST /mails", s.providerWrite(`INSERT INTO provider_mails (key, order_id, cents) VALUES ($1, $2, $3) RETURNING id::text, true`))
	mux.HandleFunc("GET /mails", func(w http.ResponseWriter, r *http.Request) {
		var id string
		err := s.db.QueryRow(r.Context(), `SELECT id::text FROM provider_mails WHERE key = $1`, r.URL.Query().Get("key")).Scan(&id)
		reply(w, id, err)
	})
	return s.serve(ctx, mux)
}

func (s *shop) providerWrite(sql string) http.HandlerFunc {
	var requests atomic.Int64
	return func(w http.ResponseWriter, r *http.Request) {
		var e event
		if err := json.NewDecoder(r.Body).Decode(&e); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		var id string
		var created bool
		err := s.db.QueryRow(r.Context(), sql, r.URL.Query().Get("key"), e.Order, e.Cents).Scan(&id, &created)
		// Losing a repeat's reply too would leave a few orders waiting minutes for their next attempt.
		if created && requests.Add(1)%loseEvery == 0 {
			panic(http.ErrAbortHandler)
		}
		reply(w, id, err)
	}
}

func reply(w http.ResponseWriter, id string, err error) {
	switch {
	case errors.Is(err, pgx.ErrNoRows):
		w.WriteHeader(http.StatusNoContent)
	case err != nil:
		http.Error(w, err.Error(), http.StatusInternalServerError)
	default:
		_, _ = io.WriteString(w, id)
	}
}

// The key travels in the URL because net/http silently resends a POST that has
// an Idempotency-Key header, which the mail service would take for a new mail.
var providerClient = &http.Client{Timeout: providerTimeout, Transport: &http.Transport{}}

// callProvider returns the provider's id for a charge or a mail.
func (s *shop) callProvider(ctx context.Context, method, path, key string, e event) (string, error) {
	body, err := json.Marshal(e)
	if err != nil {
		return "", err
	}
	request, err := http.NewRequestWithContext(ctx, method, s.providerURL+path+"?key="+url.QueryEscape(key), bytes.NewReader(body))
	if err != nil {
		return "", err
	}
	response, err := providerClient.Do(request)
	if netErr, ok := errors.AsType[*net.OpError](err); ok && netErr.Op == "dial" {
		// That this call never left says nothing of an earlier one that a GET asks about.
		if method == http.MethodPost {
			err = fmt.Errorf("%w: %w", ledger.ErrNotApplied, err)
		}
		return "", delivery.Unavailable(err)
	} else if err != nil {
		return "", err
	}
	defer func() { _ = response.Body.Close() }()
	id, err := io.ReadAll(response.Body)
	switch response.StatusCode {
	case http.StatusOK:
		return string(id), err
	case http.StatusNoContent:
		return "", ledger.ErrNotApplied
	default:
		return "", fmt.Errorf("the provider answered %s", response.Status)
	}
}
