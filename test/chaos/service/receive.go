package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"time"
)

// storeTimeout is below the policies' processing timeout, so that a silent database is answered as an outage.
const storeTimeout = 10 * time.Second

// receive is what docs/dispatcher.md asks of a service: the marker and the effect commit together,
// and the answer follows the commit.
func (s *service) receive(w http.ResponseWriter, r *http.Request) {
	route := r.PathValue("route")
	var n int
	_, err := fmt.Fscan(r.Body, &n)
	attempt, attemptErr := strconv.Atoi(r.Header.Get("Waybill-Attempt"))
	if err = errors.Join(err, attemptErr); err == nil {
		err = s.failures.try(route, n, attempt)
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	ctx, cancel := context.WithTimeout(r.Context(), storeTimeout)
	defer cancel()
	// A repeat locks the marker, so its commit too waits for the standby.
	_, err = s.db.Exec(ctx, `WITH marker AS (
			INSERT INTO posts VALUES ($1, $2) ON CONFLICT (route, id) DO UPDATE SET id = excluded.id WHERE false RETURNING route)
		INSERT INTO effects (route, n, key) SELECT route, $3, $4 FROM marker`,
		route, r.Header.Get("Idempotency-Key"), n, r.Header.Get("Waybill-Key"))
	if err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
	}
}
