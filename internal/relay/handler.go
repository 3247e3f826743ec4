package relay

import (
	"encoding/json"
	"io"
	"net/http"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/waybill-operator/waybill/internal/relayspec"
)

// Handler serves the relay's health, status and metrics.
func (r *Relay) Handler() http.Handler {
	mux := http.NewServeMux()
	ok := func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok\n") }
	mux.HandleFunc("GET "+relayspec.LivePath, ok)
	mux.HandleFunc("GET "+relayspec.ReadyPath, ok)
	mux.HandleFunc("GET "+relayspec.StatusPath, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		encoder := json.NewEncoder(w)
		encoder.SetIndent("", "  ")
		_ = encoder.Encode(r.Status()) // fails only if the client has gone
	})
	// A compressor would hold more memory than a page of metrics is worth.
	mux.Handle("GET "+relayspec.MetricsPath, promhttp.HandlerFor(r.state.metrics.registry, promhttp.HandlerOpts{DisableCompression: true}))
	return mux
}
