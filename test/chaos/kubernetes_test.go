package chaos

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"

	"github.com/waybill-operator/waybill/test/chaos/checker"
	"github.com/waybill-operator/waybill/test/testenv"
	"github.com/waybill-operator/waybill/test/testenv/kube"
)

// apiServer is shared by the tests of this package.
var apiServer = sync.OnceValues(kube.Start)

func TestMain(m *testing.M) {
	// It starts while the tests build their programs.
	go func() { _, _ = apiServer() }()
	code := m.Run()
	if env, err := apiServer(); err == nil {
		if err := env.Stop(); err != nil {
			log.Fatal(err)
		}
	}
	os.Exit(code)
}

// namespace reads and writes resources as text, without the product's types.
type namespace struct {
	name   string
	kube   *kube.Env
	client *http.Client
}

func newNamespace(t *testing.T) *namespace {
	env, err := apiServer()
	require.NoError(t, err)
	n := &namespace{name: testenv.Name(t), kube: env}
	n.client, err = rest.HTTPClientFor(env.Config)
	require.NoError(t, err)
	env.Kubectl(t, "create", "namespace", n.name)
	return n
}

func (n *namespace) apply(manifests string) error {
	_, err := n.kube.TryKubectl(manifests, "apply", "--server-side", "--validate=false", "--namespace="+n.name, "--filename=-")
	return err
}

func (n *namespace) get(ctx context.Context, path string, into any) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, n.kube.Config.Host+"/apis/waybill.dev/v1alpha1/namespaces/"+n.name+"/"+path, nil)
	if err != nil {
		return err
	}
	response, err := n.client.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("get %s: %s", path, response.Status)
	}
	return json.NewDecoder(response.Body).Decode(into)
}

type stored struct {
	Metadata struct {
		Name       string
		Generation int
	}
	Status struct {
		AppliedGeneration int
		LastAuditTime     time.Time
		Conditions        []struct{ Type, Status, Message string }
		Boundaries        []struct{ Name, State, Summary string }
	}
}

func (s stored) audit(hop string) checker.Audit {
	audit := checker.Audit{Stated: s.Status.LastAuditTime, Seen: time.Now()}
	for _, boundary := range s.Status.Boundaries {
		if boundary.Name == hop {
			audit.State = boundary.State
		}
	}
	return audit
}

func (s stored) ready() error {
	for _, condition := range s.Status.Conditions {
		if condition.Type == "Ready" && condition.Status == "True" {
			return nil
		}
	}
	return fmt.Errorf("%s is not Ready: %+v", s.Metadata.Name, s.Status.Conditions)
}

func (n *namespace) awaitReady(t *testing.T) {
	n.awaitAll(t, "outboxrelays", stored.ready)
	n.awaitAll(t, "deliverypolicies", stored.ready)
}

// awaitVerified waits until the audit vouches for every hop that a fault breaks.
func (n *namespace) awaitVerified(t *testing.T) {
	n.awaitAll(t, "deliverypolicies", func(policy stored) error {
		for _, hop := range []string{"Publish", "Storage", "DeadLetter"} {
			if policy.audit(hop).State != "Verified" {
				return fmt.Errorf("%s of %s is not Verified: %+v", hop, policy.Metadata.Name, policy.Status.Boundaries)
			}
		}
		return nil
	})
}

func (n *namespace) awaitAll(t *testing.T, plural string, check func(stored) error) {
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		var list struct{ Items []stored }
		require.NoError(c, n.get(t.Context(), plural, &list))
		require.NotEmpty(c, list.Items)
		for _, item := range list.Items {
			assert.NoError(c, check(item))
		}
	}, testenv.Patience, pollEvery)
}
