package cli

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/cli-runtime/pkg/genericclioptions"
)

func TestARequestHasAMinuteUnlessTheFlagSaysOtherwise(t *testing.T) {
	asked := make(chan string, 1)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		asked <- r.URL.Query().Get("timeout")
		w.WriteHeader(http.StatusForbidden)
	}))
	defer server.Close()
	for flag, timeout := range map[string]string{"": "1m0s", "--request-timeout=5m": "5m0s", "--request-timeout=0": ""} {
		plugin(t, "", strings.Fields("pause obr/orders -n shop --server "+server.URL+" "+flag)...).exits(t, exitError)
		assert.Equal(t, timeout, <-asked, flag)
	}
}

func TestARequestThatTimesOutIsCancelledWithoutAWarning(t *testing.T) {
	a := &app{kube: genericclioptions.NewConfigFlags(true)}
	a.kube.APIServer = new("http://127.0.0.1:1")
	c, err := a.connect(true)
	require.NoError(t, err)
	log := funcr.New(func(_, line string) { t.Error(line) }, funcr.Options{})
	// This is what net/http does when a client's timeout runs out.
	transport := c.client.Client.Transport.(interface{ CancelRequest(*http.Request) })
	transport.CancelRequest(httptest.NewRequestWithContext(logr.NewContext(t.Context(), log), http.MethodGet, c.server, nil))
}
