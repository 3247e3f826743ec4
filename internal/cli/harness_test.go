package cli

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/yaml"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/manifest"
	"github.com/waybill-operator/waybill/test/testenv"
	"github.com/waybill-operator/waybill/test/testenv/kube"
)

var (
	apiServer    *kube.Env
	startServer  = sync.OnceValue(func() (err error) { apiServer, err = kube.Start(); return err })
	registerOnce = sync.OnceValue(func() error { return v1alpha1.AddToScheme(scheme.Scheme) })
)

func TestMain(m *testing.M) {
	log.SetLogger(logr.Discard())
	err := os.Setenv("KUBECONFIG", os.DevNull)
	code := m.Run()
	if apiServer != nil {
		err = apiServer.Stop()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

// result is what a user sees of one command.
type result struct {
	code     int
	out, err string
}

func plugin(t *testing.T, stdin string, args ...string) result {
	var out, errOut strings.Builder
	code := Run(t.Context(), args, genericiooptions.IOStreams{In: strings.NewReader(stdin), Out: &out, ErrOut: &errOut})
	return result{code, out.String(), errOut.String()}
}

func (r result) exits(t *testing.T, code int) result {
	t.Helper()
	require.Equal(t, code, r.code, "output:\n%s\nerrors:\n%s", r.out, r.err)
	return r
}

func decode[T any](t *testing.T, r result) (value T) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(r.out), &value), r.out)
	return value
}

// space is a namespace of a real API server.
type space struct {
	client.Client
	t    *testing.T
	name string
}

func newSpace(t *testing.T) *space {
	t.Parallel()
	require.NoError(t, startServer())
	require.NoError(t, registerOnce())
	c, err := client.New(apiServer.Config, client.Options{})
	require.NoError(t, err)
	s := &space{c, t, testenv.Name(t)}
	require.NoError(t, c.Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: s.name}}))
	return s
}

func (s *space) run(args ...string) result { return s.answer("", args...) }

func (s *space) answer(stdin string, args ...string) result {
	return plugin(s.t, stdin, append(args, "--kubeconfig", apiServer.Kubeconfig, "-n", s.name)...)
}

// create makes the resources of a manifest, each with its status if it has one.
func (s *space) create(text string) {
	s.t.Helper()
	documents, err := manifest.Read("fixture", strings.NewReader(text))
	require.NoError(s.t, err)
	for _, d := range documents {
		status, resource := d.Object["status"], &unstructured.Unstructured{Object: d.Object}
		resource.SetNamespace(s.name)
		require.NoError(s.t, s.Create(s.t.Context(), resource))
		if status != nil {
			resource.Object["status"] = status
			require.NoError(s.t, s.Status().Update(s.t.Context(), resource))
		}
	}
}

func resourceText(kind, name, spec string, args ...any) string {
	return fmt.Sprintf("---\napiVersion: waybill.dev/v1alpha1\nkind: %s\nmetadata: {name: %s}\nspec: {%s}\n", kind, name, fmt.Sprintf(spec, args...))
}

func (s *space) policy(name string) *v1alpha1.DeliveryPolicy {
	var p v1alpha1.DeliveryPolicy
	require.NoError(s.t, s.Get(s.t.Context(), client.ObjectKey{Namespace: s.name, Name: name}, &p))
	return &p
}

func (s *space) editPolicy(name, patch string) {
	text, err := yaml.YAMLToJSON([]byte(patch))
	require.NoError(s.t, err)
	require.NoError(s.t, s.Patch(s.t.Context(), s.policy(name), client.RawPatch(types.MergePatchType, text)))
}

func (s *space) waitPolicy(name string, reached func(*v1alpha1.DeliveryPolicy) bool) {
	s.t.Helper()
	testenv.Eventually(s.t, func(c *assert.CollectT) {
		var p v1alpha1.DeliveryPolicy
		require.NoError(c, s.Get(s.t.Context(), client.ObjectKey{Namespace: s.name, Name: name}, &p))
		assert.True(c, reached(&p), "%+v", p.Status)
	})
}

func (s *space) replays() []v1alpha1.DeadLetterReplay {
	var replays v1alpha1.DeadLetterReplayList
	require.NoError(s.t, s.List(s.t.Context(), &replays, client.InNamespace(s.name)))
	return replays.Items
}

// allow lets the user alice do the verbs to the resources.
func (s *space) allow(verbs, resources string) {
	s.create(fmt.Sprintf(`
{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: alice}, rules: [{apiGroups: [waybill.dev], resources: [%s], verbs: [%s]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: alice}, subjects: [{kind: User, name: alice}], roleRef: {kind: Role, name: alice}}`, resources, verbs))
	testenv.WaitFor(s.t, "the role to apply", func() bool {
		return !strings.Contains(s.run("audit", "dpol/any", "--as=alice").err, "forbidden")
	})
}

const testImage = "waybill:test"

func (s *space) startManager() {
	testenv.Start(s.t, nil, testenv.Binary(s.t, "manager"), "-kubeconfig="+apiServer.Kubeconfig, "-watch-namespaces="+s.name, "-image="+testImage,
		"-leader-elect=false", "-metrics-bind-address=0", "-health-probe-bind-address=0", "-audit-interval=500ms")
}

func (s *space) connectRabbitMQ() *testenv.VHost {
	v := testenv.RabbitMQ(s.t)
	s.create(fmt.Sprintf("{apiVersion: v1, kind: Secret, metadata: {name: rabbitmq}, stringData: {username: %q, password: %q}}\n", v.Username, v.Password) +
		resourceText("BrokerConnection", "rabbitmq", `rabbitmq: {url: "amqp://%s", managementURL: %q, vhost: %q, secretRef: {name: rabbitmq}}`, v.Addrs[0], v.ManagementURL, v.Name))
	return v
}
