package controllers

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/waybill-operator/waybill/test/testenv"
	"github.com/waybill-operator/waybill/test/testenv/kube"
)

// One API server serves the whole package. Each test has its own namespaces, and its own manager that
// watches only those, so tests run in parallel and restart managers freely.
var apiServer struct {
	once   sync.Once
	env    *kube.Env
	client client.Client
	err    error
}

func TestMain(m *testing.M) {
	ctrl.SetLogger(logr.Discard())
	klog.SetLogger(logr.Discard())
	code := m.Run()
	if apiServer.env != nil {
		if err := apiServer.env.Stop(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			code = 1
		}
	}
	os.Exit(code)
}

func startAPIServer() (err error) {
	if apiServer.env, err = kube.Start(); err != nil {
		return err
	}
	scheme, err := NewScheme()
	if err != nil {
		return err
	}
	apiServer.client, err = client.New(apiServer.env.Config, client.Options{Scheme: scheme, FieldValidation: metav1.FieldValidationStrict})
	return err
}

// harness is a namespace on the API server, and a manager in this process.
type harness struct {
	// Client is the administrator's, and has no cache.
	client.Client
	t         *testing.T
	Kube      *kube.Env
	Namespace string
	*managerUnderTest
}

type managerUnderTest struct {
	// Options apply at the next Start.
	Options Options
	Metrics *prometheus.Registry
	cache   client.Reader
	stop    func() error

	mu     sync.Mutex
	writes []string
	log    strings.Builder
}

// newHarness starts a manager that audits twice a second.
func newHarness(t *testing.T) *harness {
	t.Helper()
	h := newStoppedHarness(t)
	h.Start()
	return h
}

// newStoppedHarness leaves time to set Options and add namespaces before Start.
func newStoppedHarness(t *testing.T) *harness {
	t.Helper()
	apiServer.once.Do(func() { apiServer.err = startAPIServer() })
	require.NoError(t, apiServer.err)
	root := &harness{Client: apiServer.client, t: t, Kube: apiServer.env, managerUnderTest: &managerUnderTest{
		Options: Options{AuditInterval: 500 * time.Millisecond, BrokerTimeout: time.Minute},
	}}
	h := root.AddNamespace(nil)
	t.Cleanup(func() {
		h.Stop()
		if t.Failed() {
			t.Logf("the manager's log:\n%s", h.Log())
			for _, namespace := range h.Options.Namespaces {
				page, _ := h.Kube.TryKubectl("", "-n", namespace, "describe", "waybill")
				t.Log(page[:min(len(page), 12000)])
			}
		}
	})
	return h
}

// AddNamespace gives the same harness in a new namespace, which the manager watches from its next Start.
func (h *harness) AddNamespace(labels map[string]string) *harness {
	h.t.Helper()
	other := *h
	other.Namespace = testenv.Name(h.t)
	require.NoError(h.t, h.Create(h.t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: other.Namespace, Labels: labels}}))
	h.Options.Namespaces = append(h.Options.Namespaces, other.Namespace)
	return &other
}

// In gives the same harness to a subtest.
func (h *harness) In(t *testing.T) *harness {
	other := *h
	other.t = t
	return &other
}

// Start runs a new manager, which knows nothing of an earlier one.
func (h *harness) Start() {
	h.t.Helper()
	require.Nil(h.t, h.stop, "the manager is running")
	config := rest.CopyConfig(h.Kube.Config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return writeRecorder{next, h.managerUnderTest} })
	h.Metrics = prometheus.NewPedanticRegistry()
	options := h.Options
	options.Metrics = h.Metrics
	options.Manager.Metrics.BindAddress = "0"
	options.Manager.Controller.SkipNameValidation = new(true)
	options.Manager.Logger = logr.FromSlogHandler(slog.NewTextHandler(logWriter{h.managerUnderTest}, &slog.HandlerOptions{Level: slog.LevelWarn}))
	mgr, err := NewManager(config, options)
	require.NoError(h.t, err)

	h.cache = mgr.GetCache()
	ctx, cancel := context.WithCancel(context.Background())
	stopped := make(chan error)
	go func() { stopped <- mgr.Start(ctx) }()
	h.stop = func() error {
		cancel()
		return <-stopped
	}
}

// Stop ends the manager, wherever it is in its work, and waits for it.
func (h *harness) Stop() {
	if h.stop != nil {
		assert.NoError(h.t, h.stop())
		h.stop = nil
	}
}

func (h *harness) Restart() {
	h.t.Helper()
	h.Stop()
	h.Start()
}

// Writes lists the manager's requests to Kubernetes that were no reads, as "PUT /apis/...".
func (m *managerUnderTest) Writes() []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.writes)
}

// Log has the manager's warnings and errors.
func (m *managerUnderTest) Log() string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.log.String()
}

type logWriter struct{ m *managerUnderTest }

func (w logWriter) Write(line []byte) (int, error) {
	w.m.mu.Lock()
	defer w.m.mu.Unlock()
	return w.m.log.Write(line)
}

type writeRecorder struct {
	next http.RoundTripper
	m    *managerUnderTest
}

func (r writeRecorder) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.Method != http.MethodGet {
		r.m.mu.Lock()
		r.m.writes = append(r.m.writes, request.Method+" "+request.URL.Path)
		r.m.mu.Unlock()
	}
	return r.next.RoundTrip(request)
}
