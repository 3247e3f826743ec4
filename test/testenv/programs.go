package testenv

import (
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/hack/sandbox"
	"github.com/waybill-operator/waybill/hack/sandbox/tools"
)

var builds sync.Map

// Binary returns the path of bin/<name>, brought up to date from cmd/<name> once in each test process.
func Binary(t testing.TB, name string) string {
	t.Helper()
	root := Root(t)
	path := filepath.Join(root, "bin", name)
	build, _ := builds.LoadOrStore(name, sync.OnceValue(func() error {
		// The tests of several packages may want the same program at once.
		unlock, err := tools.Lock(t.Context(), filepath.Join(root, "bin", "."+name+".lock"))
		if err != nil {
			return err
		}
		defer unlock()
		cmd := exec.Command("go", "build", "-ldflags=-s -w", "-o", path, "./cmd/"+name)
		cmd.Dir = root
		return tools.Run(cmd)
	}))
	require.NoError(t, build.(func() error)())
	return path
}

// Start runs a program, with extra environment variables, until the test ends.
func Start(t testing.TB, env []string, path string, args ...string) *sandbox.Process {
	t.Helper()
	p := &sandbox.Process{
		Name: filepath.Base(path), Args: append([]string{path}, args...), Env: env,
		LogFile: filepath.Join(t.TempDir(), "log"),
	}
	require.NoError(t, p.Start(t.Context()))
	own(t, p)
	return p
}

// Tool installs a tool if need be and returns the path of one of its programs.
func Tool(t testing.TB, tool tools.Tool, program string) string {
	t.Helper()
	return must(tool.Program(t.Context(), program))(t)
}
