// Package layers checks that a package imports only lower layers, and that only the marked ones
// link Kubernetes.
package layers

import (
	"fmt"
	"maps"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const module = "github.com/waybill-operator/waybill/"

// reach is how much of Kubernetes a package may link.
type reach int

const (
	none reach = iota
	// types allows API types and their helpers, but no client.
	types
	clients
)

type place struct {
	layer      int
	kubernetes reach
}

var places = map[string]place{
	"cmd/manager":         {5, clients},
	"cmd/kubectl-waybill": {5, clients},
	"cmd/relay":           {5, none},
	"cmd/dispatcher":      {5, none},

	"controllers":       {4, clients},
	"internal/cli":      {4, clients},
	"internal/dispatch": {4, none},

	"internal/child":   {3, types},
	"internal/observe": {3, clients},
	"internal/relay":   {3, none},
	"internal/replay":  {3, none},
	"pkg/consumer":     {3, none},

	"internal/policy":   {2, types},
	"internal/kafka":    {2, none},
	"internal/rabbitmq": {2, none},
	"pkg/inbox":         {2, none},
	"pkg/ledger":        {2, none},
	"pkg/outbox":        {2, none},
	"pkg/ttlcache":      {2, none},

	"internal/letters":        {1, none},
	"internal/manifest":       {1, types},
	"internal/pgstore":        {1, none},
	"internal/publish":        {1, none},
	"internal/relay/debezium": {1, none},
	"internal/relay/pgoutput": {1, none},
	"internal/relayspec":      {1, none},
	"internal/secret":         {1, none},
	"internal/source":         {1, none},
	"internal/topology":       {1, none},

	"api/v1alpha1": {0, types},
	"config/crd":   {0, none},
	"pkg/delivery": {0, none},
}

// supportsTests reports whether a package is outside the product, and so outside the layers.
func supportsTests(pkg string) bool {
	return strings.HasPrefix(pkg, "hack/") || strings.HasPrefix(pkg, "test/") || strings.HasSuffix(pkg, "test")
}

// reachOf says how much of Kubernetes an import from another module brings.
func reachOf(path string) reach {
	switch {
	case path == "sigs.k8s.io/yaml", !strings.HasPrefix(path, "k8s.io/") && !strings.HasPrefix(path, "sigs.k8s.io/"):
		return none
	case strings.HasPrefix(path, "k8s.io/client-go/applyconfigurations/"):
		return types
	case strings.HasPrefix(path, "k8s.io/client-go"), strings.HasPrefix(path, "k8s.io/cli-runtime"),
		strings.HasPrefix(path, "sigs.k8s.io/controller-runtime"):
		return clients
	}
	return types
}

func violations(imports map[string][]string) []string {
	var found []string
	report := func(format string, args ...any) { found = append(found, fmt.Sprintf(format, args...)) }
	for _, pkg := range slices.Sorted(maps.Keys(imports)) {
		if supportsTests(pkg) {
			continue
		}
		from, ok := places[pkg]
		if !ok {
			report("%s has no layer: give it one in test/layers", pkg)
			continue
		}
		for _, path := range imports[pkg] {
			target, ours := strings.CutPrefix(path, module)
			to, placed := places[target]
			switch {
			case ours && supportsTests(target):
				report("%s imports %s, which is for tests", pkg, target)
			case placed && to.layer >= from.layer:
				report("%s (layer %d) imports %s (layer %d)", pkg, from.layer, target, to.layer)
			case max(to.kubernetes, reachOf(path)) > from.kubernetes:
				report("%s links more of Kubernetes than it may, through %s", pkg, target)
			}
		}
	}
	return found
}

// list returns a list field of `go list`, such as Imports, for each package of the module.
func list(t *testing.T, field string) map[string][]string {
	// A pattern of import paths would need every module's go.mod, and the sandbox has no network.
	command := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .`+field+` " "}}`, "./...")
	command.Dir, command.Stderr = "../..", t.Output()
	out, err := command.Output()
	require.NoError(t, err)
	packages := map[string][]string{}
	for line := range strings.Lines(string(out)) {
		fields := strings.Fields(line)
		packages[strings.TrimPrefix(fields[0], module)] = fields[1:]
	}
	require.Contains(t, packages, "cmd/manager")
	return packages
}

func TestPackagesImportOnlyLowerLayers(t *testing.T) {
	for _, violation := range violations(list(t, "Imports")) {
		t.Error(violation)
	}
}

func TestNoLibraryBringsKubernetesIn(t *testing.T) {
	for pkg, dependencies := range list(t, "Deps") {
		if place, ok := places[pkg]; ok && place.kubernetes == none || pkg == "test/testenv" {
			assert.Empty(t, slices.DeleteFunc(dependencies, func(path string) bool { return reachOf(path) == none }), pkg)
		}
	}
}

func TestRuleCatchesEachKindOfViolation(t *testing.T) {
	for _, c := range []struct{ name, pkg, imports, want string }{
		{"upwards", "internal/kafka", module + "pkg/consumer", "(layer 2) imports pkg/consumer (layer 3)"},
		{"sideways", "internal/kafka", module + "internal/rabbitmq", "(layer 2) imports internal/rabbitmq (layer 2)"},
		{"Kubernetes in the relay", "internal/relay", "k8s.io/api/core/v1", "more of Kubernetes"},
		{"Kubernetes through the API types", "pkg/consumer", module + "api/v1alpha1", "more of Kubernetes"},
		{"a client in a pure package", "internal/policy", "sigs.k8s.io/controller-runtime/pkg/client", "more of Kubernetes"},
		{"test support in the product", "cmd/relay", module + "test/testenv", "is for tests"},
		{"a new package", "internal/misc", "fmt", "has no layer"},
	} {
		t.Run(c.name, func(t *testing.T) {
			found := violations(map[string][]string{c.pkg: {c.imports}})
			require.Len(t, found, 1)
			assert.Contains(t, found[0], c.want)
		})
	}
}
