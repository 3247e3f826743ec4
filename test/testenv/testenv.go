// Package testenv gives tests real servers: a fresh database, virtual host or topic prefix on the
// sandbox's shared ones, and private ones for tests that kill or reconfigure. Every helper fails
// the test on error and cleans up when the test ends. The package links neither Kubernetes nor
// any part of the product.
package testenv

import (
	"context"
	"crypto/rand"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/hack/sandbox"
)

// Patience bounds every wait. It is long so that a loaded machine fails no test.
const Patience = 2 * time.Minute

var notInName = regexp.MustCompile(`[^a-z0-9]+`)

// Name returns a new name that recalls the test. It is a DNS label of at most 40 bytes that starts
// with a letter.
func Name(t testing.TB) string {
	hint := notInName.ReplaceAllString(strings.ToLower(strings.TrimPrefix(t.Name(), "Test")), "-")
	return strings.TrimRight("t"+strings.ToLower(rand.Text()[:8])+"-"+hint[:min(len(hint), 24)], "-")
}

// Eventually repeats check until its assertions hold, and reports the last failures if they never do.
func Eventually(t testing.TB, check func(c *assert.CollectT), msgAndArgs ...any) {
	t.Helper()
	require.EventuallyWithT(t, check, Patience, 50*time.Millisecond, msgAndArgs...)
}

// WaitFor polls done, on the calling goroutine, until it returns true.
func WaitFor(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited %s for: %s", Patience, what)
		}
	}
}

// Endpoints returns the addresses of the shared servers.
func Endpoints(t testing.TB) sandbox.Endpoints {
	t.Helper()
	return must(sandbox.EndpointsFromEnv())(t)
}

// Root returns the top folder of the checkout.
func Root(t testing.TB) string {
	t.Helper()
	return must(sandbox.RepoRoot())(t)
}

// FreeAddr returns a loopback address that nothing listens on and that no other test is given.
func FreeAddr(t testing.TB) string {
	t.Helper()
	return sandbox.Addr(sandbox.Loopback, must(sandbox.FreePorts(1))(t)[0])
}

func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		require.NoError(t, err)
		return value
	}
}

// tidy removes a test's leavings from a server. A failure is only logged: the test may have killed
// that server, and the names are never used again.
func tidy(t testing.TB, what string, remove func(context.Context) error) {
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), 20*time.Second)
		defer cancel()
		if err := remove(ctx); err != nil {
			t.Logf("could not remove %s: %v", what, err)
		}
	})
}
