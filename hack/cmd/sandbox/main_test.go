package main

import (
	"bytes"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/hack/sandbox"
	"github.com/waybill-operator/waybill/test/testenv"
)

const beSandbox = "WAYBILL_TEST_BE_SANDBOX"

func TestMain(m *testing.M) {
	if os.Getenv(beSandbox) != "" {
		main()
		return
	}
	os.Exit(m.Run())
}

// marked returns the live processes that inherited an environment variable. PostgreSQL overwrites
// its environment, so those that work in dir count too.
func marked(t *testing.T, variable, dir string) []int {
	entries, err := os.ReadDir("/proc")
	require.NoError(t, err)
	var pids []int
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		environment, _ := os.ReadFile(filepath.Join("/proc", entry.Name(), "environ"))
		folder, _ := os.Readlink(filepath.Join("/proc", entry.Name(), "cwd"))
		if (bytes.Contains(environment, []byte(variable)) || strings.HasPrefix(folder, dir)) && sandbox.Alive(pid) {
			pids = append(pids, pid)
		}
	}
	return pids
}

func TestEndingTheCommandEndsEveryServer(t *testing.T) {
	for _, c := range []struct {
		name, command string
		signal        syscall.Signal
	}{
		{"Ctrl-C during up", "up --nodes=1 --kubernetes=false", syscall.SIGINT},
		{"a crash of run", "run --nodes=1 --kubernetes=false -- sleep 600", syscall.SIGKILL},
	} {
		t.Run(c.name, func(t *testing.T) {
			// The test's own folder has too long a name for a socket.
			dir, err := os.MkdirTemp("", "waybill")
			require.NoError(t, err)
			t.Cleanup(func() { assert.NoError(t, os.RemoveAll(dir)) })
			mark := beSandbox + "=" + testenv.Name(t)
			command := testenv.Start(t, []string{mark, "WAYBILL_SANDBOX=" + dir, "TMPDIR=" + dir}, os.Args[0], strings.Fields(c.command)...)
			testenv.WaitFor(t, "the first server", func() bool { return strings.Contains(command.Log(), " is up after ") })
			require.Greater(t, len(marked(t, mark, dir)), 3)

			require.NoError(t, command.Signal(c.signal))
			require.Error(t, command.Wait(t.Context()))
			testenv.Eventually(t, func(c *assert.CollectT) { assert.Empty(c, marked(t, mark, dir)) })
		})
	}
}
