package tools

import (
	"context"
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestMissingPrerequisiteIsNamedWithItsSource(t *testing.T) {
	t.Setenv(CacheEnv, t.TempDir())
	t.Setenv("PATH", t.TempDir())
	_, err := PostgreSQL.Install(t.Context())
	assert.ErrorContains(t, err, "micromamba is not on PATH")
	assert.ErrorContains(t, err, "micromamba-installation")
}

func TestInterruptedInstallationStartsAgainAndOnlyOnce(t *testing.T) {
	t.Setenv(CacheEnv, t.TempDir())
	var fills atomic.Int32
	tool := Tool{Name: "sample", Fill: func(_ context.Context, dir string) error {
		// This fails if the first attempt's folder is still there.
		if err := os.Mkdir(dir, 0o755); err != nil {
			return err
		}
		if fills.Add(1) == 1 {
			return errors.New("interrupted")
		}
		return nil
	}}
	_, err := tool.Install(t.Context())
	require.ErrorContains(t, err, "interrupted")

	var installs sync.WaitGroup
	for range 4 {
		installs.Go(func() {
			_, err := tool.Install(t.Context())
			assert.NoError(t, err)
		})
	}
	installs.Wait()
	assert.EqualValues(t, 2, fills.Load())
}
