// Package chart tests what Helm renders from the chart. The end-to-end test installs it.
package chart

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/waybill-operator/waybill/hack/sandbox/tools"
	"github.com/waybill-operator/waybill/test/testenv"
)

type object struct {
	Kind     string
	Metadata struct {
		Name, Namespace string
		Annotations     map[string]string
	}
	Rules []struct{ Resources, Verbs []string }
	Spec  yaml.Node
	Data  map[string]string
}

func template(t *testing.T, values ...string) (string, error) {
	args := []string{"template", "waybill", filepath.Join(testenv.Root(t), "charts", "waybill"), "--namespace=system"}
	for _, value := range values {
		args = append(args, "--set="+value)
	}
	out, err := exec.CommandContext(t.Context(), testenv.Tool(t, tools.Kubernetes, "helm"), args...).CombinedOutput()
	return string(out), err
}

// render returns the chart's objects by kind.
func render(t *testing.T, values ...string) map[string][]object {
	t.Helper()
	out, err := template(t, values...)
	require.NoError(t, err, out)
	objects := map[string][]object{}
	for document := range strings.SplitSeq(out, "\n---\n") {
		var o object
		require.NoError(t, yaml.Unmarshal([]byte(document), &o))
		objects[o.Kind] = append(objects[o.Kind], o)
	}
	return objects
}

func TestCRDsOutliveTheRelease(t *testing.T) {
	t.Parallel()
	crds := render(t)["CustomResourceDefinition"]
	require.Len(t, crds, 4)
	for _, crd := range crds {
		assert.Equal(t, "keep", crd.Metadata.Annotations["helm.sh/resource-policy"], crd.Metadata.Name)
	}
	assert.Empty(t, render(t, "crds.install=false")["CustomResourceDefinition"])
}

func TestWatchedNamespacesGiveNoClusterWideRight(t *testing.T) {
	t.Parallel()
	objects := render(t, "watchNamespaces={a,b}", "crds.install=false")
	assert.Empty(t, objects["ClusterRoleBinding"])
	var namespaces []string
	for _, role := range objects["Role"] {
		namespaces = append(namespaces, role.Metadata.Namespace)
		for _, rule := range role.Rules {
			assert.NotContains(t, append(rule.Resources, rule.Verbs...), "*")
			if rule.Resources[0] == "secrets" {
				assert.Equal(t, []string{"get"}, rule.Verbs)
			}
		}
	}
	assert.ElementsMatch(t, []string{"a", "b", "system"}, namespaces)
}

func TestAMisspeltValueIsRefused(t *testing.T) {
	t.Parallel()
	for value, named := range map[string]string{"watchNamespace={a}": "watchNamespace", "image.tags=1": "tags", "auditInterval=15": "auditInterval"} {
		out, err := template(t, value)
		require.Error(t, err, value)
		assert.Contains(t, out, named)
	}
}
