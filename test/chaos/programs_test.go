package chaos

import (
	"cmp"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/hack/sandbox"
	"github.com/waybill-operator/waybill/hack/sandbox/tools"
	"github.com/waybill-operator/waybill/test/testenv"
)

const (
	relayPackage   = "./cmd/relay"
	servicePackage = "./test/chaos/service"
)

// mutation replaces the one place in a file that reads old. The checkout stays as it is.
type mutation struct{ file, old, new string }

// programs returns the sound ones, by their paths in the image.
func programs(t *testing.T) map[string]string {
	return map[string]string{
		"/relay": testenv.Binary(t, "relay"), "/dispatcher": testenv.Binary(t, "dispatcher"),
		"/service": build(t, servicePackage, filepath.Join(testenv.Root(t), "bin", "chaos-service")),
	}
}

// build compiles a program, with an overlay that holds the mutations.
func build(t *testing.T, pkg, program string, mutations ...mutation) string {
	root, dir, replaced := testenv.Root(t), t.TempDir(), map[string]string{}
	for _, m := range mutations {
		path, name := filepath.Join(root, m.file), filepath.Base(m.file)
		text, err := os.ReadFile(cmp.Or(replaced[path], path))
		require.NoError(t, err)
		require.Equal(t, 1, strings.Count(string(text), m.old), "%s has changed: find a new place for the mutation of %q", m.file, m.old)
		require.NoError(t, sandbox.WriteFiles(dir, map[string]string{name: strings.Replace(string(text), m.old, m.new, 1)}))
		replaced[path] = filepath.Join(dir, name)
	}
	overlay, err := json.Marshal(object{"Replace": replaced})
	require.NoError(t, err)
	require.NoError(t, sandbox.WriteFiles(dir, map[string]string{"overlay.json": string(overlay)}))
	unlock, err := tools.Lock(t.Context(), filepath.Join(filepath.Dir(program), "."+filepath.Base(program)+".lock"))
	require.NoError(t, err)
	defer unlock()
	cmd := exec.CommandContext(t.Context(), "go", "build", "-overlay="+filepath.Join(dir, "overlay.json"), "-ldflags=-s -w", "-o", program, pkg)
	cmd.Dir = root
	require.NoError(t, tools.Run(cmd))
	return program
}
